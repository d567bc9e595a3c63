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

#[test]
fn connections_that_race_for_an_event_id_store_it_once_without_a_recovery() {
    // Each connection counts in a shard of its own, whichever backend a pooler gives it.
    assert!(store_backlog("", "").rows("select distinct shard from hookgate.tallies").len() > 1);
}

#[test]
fn statements_that_share_rows_between_records_run_in_one_transaction_at_a_time() {
    // The lock is refused while another transaction has it.
    let statement = "update total set n = n + 1 where pg_try_advisory_xact_lock(1)";
    let counter = format!("[[sources.crm.sql]]\nname = 'count'\nstatement = '{statement}'");
    let rig = store_backlog(&counter, "create table total as select 0 n");
    assert_eq!(rig.rows("table total"), [IDS.to_string()]);
}

#[test]
fn related_tables_are_written_side_by_side_without_a_deadlock() {
    store_backlog("", "alter table customers add parent text references customers");
}
