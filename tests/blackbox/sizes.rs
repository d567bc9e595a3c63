//! Large bodies and large records stay within the consumer's memory, and take turns.
//!
//! Without optimisation the inputs are smaller. `cargo test --release` runs them whole. The rig
//! checks each consumer's memory when it ends.

use serde_json::{Map, Value};

use crate::isolation::{healthy_gets_through, stored, with_neighbour};
use crate::rig::{Event, Rig, Server, wait_until};

const PARTIAL: &str =
    "max_body = '25MiB'\n[[sources.crm.rules]]\non = ['*.patched']\npayload = 'partial'";

fn scaled(count: usize) -> usize {
    if cfg!(debug_assertions) { count / 4 } else { count }
}

fn patch(record: usize, version: usize) -> Event {
    Event::update(&record.to_string(), version as i64).with("/type", "customer.patched")
}

#[track_caller]
fn has_gone_smoothly(rig: &Rig, consumer: &Server) {
    assert_eq!(consumer.metric("consumer_recoveries_total"), 0.0);
    assert!(rig.rows("select reason from hookgate.dead_letters").is_empty());
}

#[test]
fn small_changes_to_a_record_of_many_fields_are_stored() {
    let rig = with_neighbour(PARTIAL, "");
    let mut whole = Event::update("0", 0);
    let fields = Map::from_iter((0..50_000).map(|n| (format!("field{n}"), Value::from(n))));
    whole.0["data"].as_object_mut().unwrap().extend(fields);
    let edge = rig.edge();
    edge.deliver([whole]);
    edge.deliver(
        (1..=4000)
            .map(|version| patch(0, version).with(&format!("/data/field{version}"), "changed")),
    );
    let consumer = rig.consumer();
    rig.settle("crm");
    let changed = "select version, count(*), count(*) filter (where value = 'changed')
                   from hookgate.records, jsonb_each_text(state) group by 1";
    assert_eq!(rig.rows(changed), ["4000 50003 4000"]);
    has_gone_smoothly(&rig, &consumer);
}

#[test]
fn a_backlog_of_small_changes_to_many_large_records_loads_few_at_a_time() {
    let (rig, count) = (with_neighbour(PARTIAL, ""), scaled(3000));
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver(
        (0..count)
            .map(|n| Event::update(&n.to_string(), 1).with("/data/text", "x".repeat(200_000))),
    );
    rig.settle("crm");
    has_gone_smoothly(&rig, &consumer);
    consumer.stop();

    edge.deliver((0..count).map(|n| patch(n, 2)));
    let consumer = rig.consumer();
    rig.settle("crm");
    let whole = "select count(*) from hookgate.records where version = 2 and length(state->>'text') = 200000";
    assert_eq!(rig.rows(whole), [count.to_string()]);
    has_gone_smoothly(&rig, &consumer);
}

#[test]
fn a_backlog_of_huge_bodies_takes_turns() {
    let (rig, count) = (with_neighbour(&format!("partitions = 12\n{PARTIAL}"), ""), scaled(40));
    let edge = rig.edge();
    edge.deliver(
        (0..count)
            .map(|n| Event::update(&n.to_string(), 1).with("/data/text", "x".repeat(24 << 20))),
    );
    edge.deliver([patch(0, 2)]);
    let consumer = rig.consumer();
    wait_until(|| stored(&rig) > 0);
    healthy_gets_through(&rig, &edge, 1);
    assert!(stored(&rig) < count * 2 / 3, "the other source has waited");
    wait_until(|| stored(&rig) > count / 2);
    rig.settle("crm");
    let sizes = "select count(*), sum(version) from hookgate.records where length(state->>'text') = 24 << 20";
    assert_eq!(rig.rows(sizes), [format!("{count} {}", count + 1)]);
    has_gone_smoothly(&rig, &consumer);
}
