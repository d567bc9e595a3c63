//! What happens when Postgres, the group's offsets or the raw topic are lost.

use crate::rig::{CRM, Event, Rig, Server, eventually};

const ROWS: &str = "select id, version, deleted, event_id, state from hookgate.records order by id";
const LEDGER: &str = "select * from hookgate.events order by id";
const OUTCOMES: [&str; 4] = ["a-v1 stale", "a-v2 applied", "b-v1 applied", "b-v2 applied"];

/// A rig that has applied the events of `OUTCOMES`; `b` is deleted.
fn with_history() -> (Rig, Server, Server) {
    let rig = Rig::new(CRM);
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 2), Event::update("b", 1)]);
    rig.settle("crm");
    rig.rows(
        "create table backup_events as table hookgate.events;
              create table backup_records as table hookgate.records;
              create table backup_offsets as table hookgate.offsets",
    );
    edge.deliver([Event::update("a", 1), Event::delete("b", 2), Event::update("a", 2)]);
    rig.settle("crm");
    (rig, edge, consumer)
}

fn restore_backup(rig: &Rig) {
    rig.rows(
        "truncate hookgate.offsets, hookgate.events, hookgate.records;
              insert into hookgate.events table backup_events;
              insert into hookgate.records table backup_records;
              insert into hookgate.offsets table backup_offsets",
    );
}

#[test]
fn an_idle_consumer_notices_a_restored_database_and_stores_again_without_publishing() {
    let (rig, _edge, _consumer) = with_history();
    let before = (rig.rows(ROWS), rig.rows(LEDGER));
    restore_backup(&rig);
    rig.settle("crm");
    assert_eq!((rig.rows(ROWS), rig.rows(LEDGER)), before);
    assert_eq!(rig.topics.outcomes("crm"), OUTCOMES);
}

#[test]
fn a_database_older_than_raw_is_refilled_from_the_compacted_topics() {
    let (rig, _edge, consumer) = with_history();
    let before = (rig.rows(ROWS), rig.rows(LEDGER));
    rig.topics.expire("crm.raw");
    restore_backup(&rig);
    rig.settle("crm");
    assert_eq!((rig.rows(ROWS), rig.rows(LEDGER)), before);
    consumer.until_logged("are not recovered");
}

#[test]
fn with_postgres_wiped_and_raw_emptied_rows_duplicates_and_deletes_all_come_back() {
    let (rig, edge, consumer) = with_history();
    let before = rig.rows(ROWS);
    consumer.stop();
    rig.topics.expire("crm.raw");
    rig.rows("drop schema hookgate cascade");
    edge.deliver([
        Event::update("a", 9).with("/id", "a-v1"),
        Event::update("b", 1).with("/id", "late"),
    ]);

    let _consumer = rig.consumer();
    rig.settle("crm");
    assert_eq!(rig.rows(ROWS), before);
    assert_eq!(rig.topics.outcomes("crm"), [&OUTCOMES[..], &["late stale"]].concat());
}

#[test]
fn lost_group_offsets_are_taken_from_seen_even_without_postgres() {
    let (rig, edge, consumer) = with_history();
    consumer.stop();
    rig.topics.delete_group();
    rig.rows("drop schema hookgate cascade");
    edge.deliver([Event::update("c", 1)]);

    let _consumer = rig.consumer();
    rig.settle("crm");
    assert_eq!(rig.topics.outcomes("crm"), [&OUTCOMES[..], &["c-v1 applied"]].concat());
}

fn accept_gap(rig: &Rig, consumer: &Server, cause: &str) {
    consumer.until_logged("hookgate accept-gap --source crm");
    consumer.until_logged(cause);
    eventually(&1.0, || consumer.metric("consumer_source_paused"));
    assert_eq!(rig.topics.outcomes("crm"), OUTCOMES);
    assert_eq!(rig.json("accept-gap --source crm --dry-run", 0)["dry_run"], true);
    assert_eq!(rig.rows("select from hookgate.offsets where gap_accepted").len(), 0);
    let accepted = rig.run(&["accept-gap", "--source", "crm"]);
    assert!(
        accepted.status.success() && String::from_utf8(accepted.stdout).unwrap().contains(cause)
    );
    rig.settle("crm");
    assert_eq!(rig.topics.outcomes("crm"), [&OUTCOMES[..], &["c-v1 applied"]].concat());
    assert_eq!(rig.run(&["accept-gap", "--source", "crm"]).status.code(), Some(1));
}

#[test]
fn events_that_expired_unread_stop_the_source_until_the_gap_is_accepted() {
    let (rig, edge, consumer) = with_history();
    consumer.stop();
    edge.deliver([Event::update("lost", 1)]);
    rig.topics.expire("crm.raw");
    edge.deliver([Event::update("c", 1)]);
    accept_gap(&rig, &rig.consumer(), "expired before they were published");
}

#[test]
fn a_recreated_topic_stops_the_source_until_the_gap_is_accepted() {
    let (rig, edge, consumer) = with_history();
    rig.topics.delete("crm.raw");
    edge.until_logged("replacing the Kafka producer");
    let edge = edge.ready();
    // The first lands on the very offset that its original had.
    edge.deliver([Event::update("a", 2), Event::update("c", 1)]);
    accept_gap(&rig, &consumer, "deleted and created again");
}

#[test]
fn partitions_added_behind_the_edge_move_no_key() {
    let (rig, _, consumer) = with_history();
    consumer.stop();
    rig.topics.grow("crm.raw", 5);
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver((0..20).map(|record| Event::update(&record.to_string(), 1)));
    rig.settle("crm");
    assert_eq!(rig.topics.ends("crm")[2..], [0, 0, 0]);
    assert_eq!(rig.topics.outcomes("crm").len(), 24);
}
