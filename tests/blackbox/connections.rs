//! A backlog is stored through several connections, with the same results as through one.

use crate::rig::{CRM, Event, Rig};
use crate::tables::{CUSTOMERS, SCHEMA};

const IDS: usize = 300;

/// Each event ID comes for two records, which are often in different partitions.
fn store_backlog(more_config: &str, more_schema: &str) -> Rig {
    let rig = Rig::new(&format!("{CRM}{CUSTOMERS}{more_config}"));
    rig.rows(&format!("{SCHEMA}; {more_schema}"));
    let padding = "x".repeat(20_000);
    rig.edge().deliver((0..2 * IDS).map(|n| {
        let event = Event::update(&n.to_string(), 1).with("/id", format!("e{}", n / 2));
        event.with("/padding", &padding[..])
    }));
    let consumer = rig.consumer();
    rig.settle("crm");

    let counts =
        "select count(*), count(distinct event_id) from hookgate.records join customers using (id)";
    assert_eq!(rig.rows(counts), [format!("{IDS} {IDS}")]);
    assert_eq!(rig.topics.outcomes("crm").len(), IDS);
    let log = consumer.process.log();
    assert!(!log.contains("23505") && !log.contains("40P01"), "{log}");
    rig
}

/// Each connection counts in a shard of its own, whichever backend a pooler gives it.
fn writers(rig: &Rig) -> usize {
    rig.rows("select distinct shard from hookgate.tallies").len()
}

#[test]
fn connections_that_race_for_an_event_id_store_it_once_without_a_recovery() {
    assert!(writers(&store_backlog("", "")) > 1);
}

#[test]
fn work_that_may_share_rows_between_records_keeps_to_one_connection() {
    let counter = "[[sources.crm.sql]]\nname = 'count'\nstatement = 'update total set n = n + 1'";
    let rig = store_backlog(counter, "create table total as select 0 n");
    assert_eq!((writers(&rig), rig.rows("table total")), (1, vec![IDS.to_string()]));

    let foreign_key = "alter table customers add parent text references customers";
    assert_eq!(writers(&store_backlog("", foreign_key)), 1);
}
