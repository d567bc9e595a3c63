//! Several producers keep what one did: a record's order, and each event once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_executor::block_on;
use hookgate_chaos::Wire;
use hookgate_core::config::Config;
use hookgate_kafka::{Headers, Kafka, Message, Pool, Receipt};

use crate::rig::{CRM, Event, Rig, eventually, wait_until};

const KEYS: [&str; 3] = ["a", "b", "c"];

#[test]
fn a_records_order_survives_lost_requests_and_their_retries() {
    let rig = Rig::new(CRM);
    rig.topics.create("crm.raw", 2, &[]);
    let broker_port = rig.brokers.rsplit_once(':').unwrap().1.parse().unwrap();
    let wire = Wire::new(0, &[broker_port]).unwrap();
    let config = format!("[kafka]\nbrokers = '127.0.0.1:{}'\n{CRM}", wire.broker_ports[0]);
    let kafka = Kafka::new(&Config::parse("a.toml".as_ref(), &config).unwrap()).unwrap();
    let pool = Arc::new(Pool::new(&kafka, 1 << 20, &Arc::default()).unwrap());
    let (served, has_ended) = (pool.clone(), Arc::new(AtomicBool::new(false)));
    let ended = has_ended.clone();
    std::thread::spawn(move || {
        while !ended.load(Relaxed) {
            served.serve_reports();
            std::thread::sleep(Duration::from_millis(1));
        }
    });

    let (topic, mut sent) = (rig.topics.name("crm.raw"), 0);
    // Nobody waits for an answer before the next message, as with a provider's many connections.
    let mut send = |count: usize, receipt: &Receipt| {
        for number in sent..sent + count {
            let (key, value) = (KEYS[number % KEYS.len()], number.to_string());
            let (value, headers) = (Some(value.as_bytes()), Headers::default());
            pool.send([Message { topic: &topic, partition: 0, key, value, headers }], receipt);
        }
        sent += count;
    };
    for round in 0..12 {
        let (receipt, lost) = (Receipt::default(), wire.lost_writes());
        // The first round lets the producers connect.
        wire.cut_kafka(round > 0);
        send(6 + 5 * round, &receipt);
        wait_until(|| round == 0 || wire.lost_writes() > lost);
        wire.cut_kafka(false);
        send(6, &receipt);
        block_on(receipt.confirmed()).unwrap();
    }
    has_ended.store(true, Relaxed);

    let stored = rig.topics.read("crm.raw");
    for (index, key) in KEYS.into_iter().enumerate() {
        let values = stored.iter().filter(|message| message.key == key);
        let numbers = values.map(|message| serde_json::from_slice(message.value.as_ref().unwrap()));
        let numbers: Vec<usize> = numbers.map(Result::unwrap).collect();
        assert_eq!(numbers, Vec::from_iter((index..sent).step_by(KEYS.len())), "key {key}");
    }
}

#[test]
fn when_one_publisher_is_fenced_every_event_is_still_published_once() {
    let rig = Rig::new(&format!("{CRM}partitions = 6"));
    let (edge, consumer) = (rig.edge(), rig.consumer());
    let updates = |version| (0..60).map(move |record| Event::update(&record.to_string(), version));
    edge.deliver(updates(1));
    rig.settle("crm");
    let owner = rig.rows("select owner from hookgate.offsets limit 1").remove(0);
    rig.topics.fence(&format!("{owner}-2"));

    edge.deliver(updates(2));
    rig.settle("crm");
    eventually(&true, || consumer.metric("consumer_recoveries_total") >= 1.0);
    let mut expected = Vec::from_iter(
        updates(1)
            .chain(updates(2))
            .map(|event| format!("{} applied", event.0["id"].as_str().unwrap())),
    );
    expected.sort();
    assert_eq!(rig.topics.outcomes("crm"), expected);
}
