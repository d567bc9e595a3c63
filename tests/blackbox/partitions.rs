//! A source that sets no `partitions` gets few, and then keeps its keys where they are.

use std::collections::BTreeMap;

use crate::rig::{CRM, Event, Rig, eventually};

fn updates(version: i64) -> impl Iterator<Item = Event> {
    (0..60).map(move |record| Event::update(&record.to_string(), version))
}

fn without_count(rig: &mut Rig) {
    rig.config = rig.config.replace("partitions = 2\n", "").replace("partitions = 12\n", "");
}

/// How many partitions of `.raw` hold keys. It fails if any key is in two.
fn spread(rig: &Rig) -> usize {
    let mut places = BTreeMap::new();
    for message in rig.topics.read("crm.raw") {
        let first = *places.entry(message.key.clone()).or_insert(message.partition);
        assert_eq!(first, message.partition, "key {} has moved", message.key);
    }
    rig.topics.ends("crm").into_iter().filter(|end| *end > 0).count()
}

#[test]
fn a_new_source_gets_three_and_keeps_them_when_its_raw_topic_grows() {
    let mut rig = Rig::new(CRM);
    without_count(&mut rig);
    rig.edge().deliver(updates(1));
    assert_eq!(rig.topics.ends("crm").len(), 3);

    rig.topics.grow("crm.raw", 12);
    eventually(&12, || rig.topics.ends("crm").len());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver(updates(2));
    rig.until_rows("select count(*) from hookgate.records where version = 2", &["60"]);
    eventually(&120, || rig.topics.outcomes("crm").len());
    assert_eq!(spread(&rig), 3);
    rig.text("status", 0);
}

#[test]
fn an_existing_source_keeps_its_twelve_in_the_edge_the_spool_and_the_toolbox() {
    let mut rig = Rig::new(&format!("{CRM}spool = true\npartitions = 12\n"));
    rig.edge().deliver(updates(1));
    without_count(&mut rig);

    let brokers = std::mem::replace(&mut rig.brokers, "127.0.0.1:1".into());
    let cut_off = rig.edge();
    cut_off.deliver(updates(2));
    cut_off.stop();
    rig.brokers = brokers;
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    eventually(&60.0, || edge.metric("edge_spool_drained_total"));
    edge.deliver(updates(3));
    rig.settle("crm");
    for record in 0..6 {
        rig.text(&format!("erase {record} --source crm"), 0);
    }
    assert_eq!(spread(&rig), 12);
}
