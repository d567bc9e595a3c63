//! The spool, on a disk that hangs.

use std::fs;

use hookgate_devstack::Port;
use nix::sys::stat::Mode;

use crate::rig::{CRM, Event, Rig, eventually, wait_until};

#[test]
fn a_hanging_disk_holds_back_a_bounded_queue_and_the_rest_get_503() {
    let mut rig = Rig::new(&format!("{CRM}spool = true\ntimeout = '1s'\nmax_body = '1 MiB'"));
    let no_broker = Port::reserve().unwrap();
    let brokers = std::mem::replace(&mut rig.brokers, format!("127.0.0.1:{}", no_broker.number()));
    let edge = rig.start("edge", "edge.max_in_flight = '2 MiB'").ready();
    // The spool's first write opens this name, and opening a pipe waits for a reader.
    let (first_file, pipe) =
        (rig.dir.path().join("hookgate-spool/0.partial"), rig.dir.path().join("pipe"));
    nix::unistd::mkfifo(&first_file, Mode::S_IRWXU).unwrap();

    for record in 0..8 {
        let event = Event::update(&record.to_string(), 1).with("/data/name", "x".repeat(600_000));
        let refused = edge.post_signed("crm", &event.body());
        assert_eq!((refused.status, refused.header("retry-after")), (503, Some("5")));
    }
    assert_eq!(edge.metric("edge_spool_errors_total"), 5.0);
    assert!(edge.process.log().contains("waiting for the disk"));

    fs::rename(&first_file, &pipe).unwrap();
    fs::File::open(&pipe).unwrap();
    eventually(&3.0, || edge.metric("edge_spool_events"));
    let acknowledged = Event::update("acknowledged", 1).with("/data/name", "x".repeat(600_000));
    wait_until(|| edge.post_signed("crm", &acknowledged.body()).status == 200);
    edge.kill();

    rig.brokers = brokers;
    let (_edge, _consumer) = (rig.edge(), rig.consumer());
    rig.until_rows("select id from hookgate.records order by id", &["0", "1", "2", "acknowledged"]);
}

#[test]
fn without_kafka_an_edge_is_ready_only_while_its_spool_has_room() {
    let mut rig = Rig::new(&format!("{CRM}spool = true"));
    let no_broker = Port::reserve().unwrap();
    rig.brokers = format!("127.0.0.1:{}", no_broker.number());
    let edge = rig.start("edge", "edge.spool_max = '200 kB'").ready();
    edge.deliver([Event::update("a", 1).with("/data/name", "x".repeat(190_000))]);
    assert_eq!(edge.admin("/readyz").status, 200);
    edge.deliver([Event::update("b", 1).with("/data/name", "x".repeat(8_000))]);
    assert_eq!(edge.admin("/readyz").status, 503);
}
