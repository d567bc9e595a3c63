//! Nothing that a broker, a foreign message or an open console does ends the process.

use std::collections::HashSet;
use std::ffi::OsString;

use hookgate_devstack::{Kafka, KafkaOptions, ScratchDir};
use rdkafka::message::{Header, OwnedHeaders};
use serde_json::Value;

use crate::rig::{CRM, Connection, Event, Rig, Server, eventually};

const TOKEN: &str = "a-token-for-these-tests";

#[test]
fn a_header_name_that_is_not_utf8_makes_a_foreign_message_like_any_other() {
    let rig = Rig::new(CRM);
    let (edge, mut consumer) = (rig.edge(), rig.consumer());
    let name = b"caf\xe9".to_vec();
    #[allow(unsafe_code)]
    // SAFETY: rdkafka passes only the pointer and the length on to C.
    let key = unsafe { str::from_utf8_unchecked(&name) };
    let headers = OwnedHeaders::new()
        .insert(Header { key, value: Some("value") })
        .insert(Header { key: "null", value: None::<&str> });
    rig.topics.produce_with("crm.raw", "foreign", headers);
    edge.deliver([Event::update("a", 1)]);

    let letters = "select step, convert_from(body, 'utf8') from hookgate.dead_letters";
    eventually(&vec!["parse foreign".to_owned()], || {
        consumer.process.ensure_running().unwrap();
        rig.rows(letters)
    });
    rig.settle("crm");
    assert_eq!(rig.topics.outcomes("crm"), ["a-v1 applied"]);
    // The commands read the same topic.
    assert!(rig.text("trace a", 0).contains("a-v1"));
    rig.text("rebuild --source crm --dry-run", 0);
}

/// What the console's first page asks for; null if it gets no answer.
fn console_status(consumer: &Server) -> Value {
    let authorization = [("Authorization", &format!("Bearer {TOKEN}")[..])];
    let response = Connection::open(consumer.admin_port()).and_then(|mut connection| {
        connection.request("GET /console/api?view=status", &authorization, b"")
    });
    response.ok().and_then(|response| response.body.parse().ok()).unwrap_or_default()
}

/// Waits for it to show one consumer and no lag.
#[track_caller]
fn until_console_is_well(consumer: &mut Server) {
    eventually(&(Some(1), Some(0)), || {
        consumer.process.ensure_running().unwrap();
        let status = console_status(consumer);
        (status["consumers"].as_i64(), status["sources"][0]["lag"].as_i64())
    });
}

#[test]
fn a_consumer_whose_console_is_open_outlives_a_frozen_broker() {
    let dir = ScratchDir::new().unwrap();
    let kafka = Kafka::start(dir.path(), &KafkaOptions::default()).unwrap();
    let rig = Rig::on(Some(&kafka), None, CRM);
    let edge = rig.edge();
    let mut consumer = rig.start("consume", &format!("consumer.console_token = '{TOKEN}'")).ready();

    // The console connects at its first question, so these time out while it has no coordinator.
    // A console that was connected gets there too, once its connection has timed out.
    kafka.freeze(0).unwrap();
    for _ in 0..3 {
        let status = console_status(&consumer);
        assert!(status["problems"].to_string().contains("Kafka does not answer"), "{status}");
    }
    kafka.thaw(0).unwrap();

    until_console_is_well(&mut consumer);
    edge.deliver([Event::update("a", 1)]);
    rig.settle("crm");
    assert_eq!(rig.topics.outcomes("crm"), ["a-v1 applied"]);
    consumer.stop();
}

#[test]
fn the_console_finds_the_coordinator_among_three_brokers_also_after_one_dies() {
    let dir = ScratchDir::new().unwrap();
    let options = KafkaOptions { brokers: 3, ..KafkaOptions::default() };
    let mut kafka = Kafka::start(dir.path(), &options).unwrap();
    let rig = Rig::on(Some(&kafka), None, CRM);
    let edge = rig.edge();
    let mut consumer = rig.start("consume", &format!("consumer.console_token = '{TOKEN}'")).ready();
    edge.deliver([Event::update("a", 1)]);
    rig.settle("crm");
    until_console_is_well(&mut consumer);
    kafka.kill(0).unwrap();
    until_console_is_well(&mut consumer);
}

fn threads(server: &Server) -> HashSet<OsString> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", server.process.pid())).unwrap();
    tasks.flatten().map(|task| task.file_name()).collect()
}

#[test]
fn transactions_start_no_threads() {
    const TRANSACTIONS: i64 = 60;
    let rig = Rig::new(CRM);
    let (edge, consumer) = (rig.edge(), rig.consumer());
    let transact = |version| {
        edge.deliver([Event::update("a", version)]);
        rig.settle("crm");
    };
    transact(0);

    let before = threads(&consumer);
    let mut seen = HashSet::new();
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| (1..=TRANSACTIONS).for_each(transact));
        // Such a thread would last for one round trip to the broker, so this looks without pause.
        while !sender.is_finished() {
            seen.extend(threads(&consumer));
        }
    });
    let started = seen.difference(&before).count() as i64;
    assert!(started < TRANSACTIONS / 6, "{TRANSACTIONS} transactions started {started} threads");
}
