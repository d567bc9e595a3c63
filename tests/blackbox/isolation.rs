//! A lock, a slow statement or a failing event in `crm` holds up no other source.

use serde_json::Value;

use crate::rig::{CRM, Event, Rig, Server, eventually, wait_until};
use crate::tables::{CUSTOMERS, SCHEMA};

const LETTERS: &str =
    "select event_id, step, right(reason, 7) from hookgate.dead_letters order by 1";

/// `crm` with more config, and a source `healthy` that has a table of its own.
pub fn with_neighbour(crm_config: &str, schema: &str) -> Rig {
    let healthy =
        format!("{CRM}{CUSTOMERS}").replace(".crm", ".healthy").replace("customers", "others");
    let rig = Rig::new(&format!("{CRM}{crm_config}\n{healthy}"));
    rig.rows(&format!("{}; {schema}", SCHEMA.replace("customers", "others")));
    rig
}

/// Sends `healthy` an event, and waits until it is stored and published.
#[track_caller]
pub fn healthy_gets_through(rig: &Rig, edge: &Server, version: i64) {
    assert_eq!(edge.post_signed("healthy", &Event::update("h", version).body()).status, 200);
    rig.settle("healthy");
    assert_eq!(rig.rows("select version from others"), [version.to_string()]);
}

pub fn stored(rig: &Rig) -> usize {
    rig.rows("select count(*) from hookgate.events where source = 'crm'")[0].parse().unwrap()
}

fn sql(statement: &str, params: &str) -> String {
    format!("[[sources.crm.sql]]\nname = 'work'\nstatement = '{statement}'\nparams = [{params}]\n")
}

fn updates(count: usize) -> impl Iterator<Item = Event> {
    (0..count).map(|n| Event::update(&n.to_string(), 1))
}

fn stall_of_crm(rig: &Rig) -> Value {
    let status: Value = serde_json::from_slice(&rig.run(&["status", "--json"]).stdout).unwrap();
    status["sources"][0]["stalled"].clone()
}

#[test]
fn only_the_source_behind_a_lock_waits_and_status_names_the_holder() {
    let rig = with_neighbour(CUSTOMERS, SCHEMA);
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 1)]);
    rig.settle("crm");
    for (version, lock, what) in [
        (2, "lock table customers", "the table customers"),
        (3, "select from customers for update", "a row of customers"),
    ] {
        let holder = rig.database();
        let pid = holder
            .run(&format!(
                "set application_name = 'report'; begin; {lock}; select pg_backend_pid()"
            ))
            .pop()
            .unwrap();
        edge.deliver([Event::update("a", version)]);
        // More than the consumer keeps in memory.
        let padded = |event: Event| event.with("/padding", "x".repeat(500_000));
        edge.deliver((0..50).map(|n| padded(Event::update("a", -(100 * version + n)))));
        healthy_gets_through(&rig, &edge, 10 * version);

        wait_until(|| {
            stall_of_crm(&rig)["reason"]
                .to_string()
                .contains(&format!("{what}, held by pid {pid} "))
        });
        let said = rig.text("status", 1);
        assert!(said.contains("crm is locked") && said.contains("application report"), "{said}");
        let series =
            format!("consumer_source_stalled_seconds{{cause=\"locked\",holder=\"pid {pid} ");
        assert!(consumer.metric(&series) >= 5.0);
        assert_eq!(consumer.admin("/readyz").status, 200);
        healthy_gets_through(&rig, &edge, 10 * version + 1);

        holder.run("rollback");
        rig.settle("crm");
        assert_eq!(rig.rows("select version from customers"), [version.to_string()]);
        eventually(&Value::Null, || stall_of_crm(&rig));
        assert_eq!(consumer.metric("consumer_source_stalled_seconds"), 0.0);
    }
    assert_eq!(consumer.metric("consumer_recoveries_total"), 0.0);
    assert!(rig.rows(LETTERS).is_empty());
}

#[test]
fn more_locked_sources_than_connections_leave_one_for_the_others() {
    let locked = (0..6).map(|n| format!("{CRM}{CUSTOMERS}").replace(".crm", &format!(".s{n}")));
    let rig = with_neighbour(&locked.collect::<String>(), SCHEMA);
    let holder = rig.database();
    holder.run("begin; lock table customers");
    let (edge, consumer) = (rig.edge(), rig.start("consume", "consumer.connections = 2").ready());
    for n in 0..6 {
        assert_eq!(
            edge.post_signed(&format!("s{n}"), &Event::update(&n.to_string(), 1).body()).status,
            200
        );
    }
    rig.until_rows("select count(*) from hookgate.pauses where cause = 'locked'", &["6"]);
    let waiting = "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    for version in 1..=10 {
        healthy_gets_through(&rig, &edge, version);
        assert!(rig.rows(waiting).len() <= 1);
    }
    holder.run("rollback");
    rig.until_rows("select count(*) from customers", &["6"]);
    consumer.stop();
}

/// The backlog would take minutes, so this only sees it move.
fn goes_on_steadily_beside_the_other(rig: &Rig, backlog: usize) {
    let edge = rig.edge();
    edge.deliver(updates(backlog));
    let consumer = rig.consumer();
    for version in 1..=5 {
        let before = stored(rig);
        healthy_gets_through(rig, &edge, version);
        wait_until(|| stored(rig) > before);
    }
    assert!(stored(rig) < backlog / 4, "the other source has waited");
    assert_eq!(stall_of_crm(rig), Value::Null);
    assert_eq!(consumer.metric("consumer_recoveries_total"), 0.0);
    assert!(rig.rows(LETTERS).is_empty());
}

#[test]
fn a_backlog_for_a_slow_statement_moves_steadily_and_others_go_on() {
    goes_on_steadily_beside_the_other(&with_neighbour(&sql("select pg_sleep(0.3)", ""), ""), 1000);
}

fn slow_trigger(condition: &str) -> String {
    format!(
        "{SCHEMA}; create function slow() returns trigger language plpgsql
             as 'begin perform pg_sleep(0.05); return new; end';
         create trigger slow before insert on customers for each row when ({condition}) execute function slow()"
    )
}

#[test]
fn a_backlog_for_a_slow_trigger_moves_steadily_and_others_go_on() {
    goes_on_steadily_beside_the_other(&with_neighbour(CUSTOMERS, &slow_trigger("true")), 4000);
}

#[test]
fn a_large_batch_that_turns_out_slow_comes_back_smaller() {
    let rig = with_neighbour(CUSTOMERS, &slow_trigger("new.id::int >= 2040"));
    let edge = rig.edge();
    edge.deliver(updates(4000));
    let _consumer = rig.consumer();
    wait_until(|| stored(&rig) > 2050);
    healthy_gets_through(&rig, &edge, 1);
    assert!(stored(&rig) < 3000 && rig.rows(LETTERS).is_empty());
}

#[test]
fn whatever_one_events_value_raises_it_is_one_dead_letter() {
    let schema = "
        create table log (name text);
        alter table log enable row level security;
        create policy polite on log using (name <> 'barred');
        create role limited; grant all on log to limited;
        create function work(name text) returns void language plpgsql security definer as $$
        begin
            perform to_tsquery(name);
            case name
                when 'absent' then execute 'table absent';
                when 'custom' then raise using errcode = 'XY123';
                when 'deadlock' then raise using errcode = '40P01';
                when 'outage' then raise using errcode = '08006';
                when 'spill' then perform count(*) from (select from generate_series(1, 1000000) n order by -n offset 0) all_of;
                else insert into log values (name);
            end case;
        end $$;
        alter function work owner to limited";
    let rig = with_neighbour(&sql("select work($1)", "'/data/name'"), schema);
    rig.rows(&format!("alter database {} set temp_file_limit = '1MB'", rig.prefix));
    let names =
        ["two words", "fine", "absent", "barred", "custom", "deadlock", "outage", "spill", "last"];
    let edge = rig.edge();
    edge.deliver(
        names
            .iter()
            .zip(1..)
            .map(|(name, version)| Event::update("a", version).with("/data/name", *name)),
    );
    let consumer = rig.consumer();
    rig.settle("crm");
    let codes = [
        (1, "42601"),
        (3, "42P01"),
        (4, "42501"),
        (5, "XY123"),
        (6, "40P01"),
        (7, "08006"),
        (8, "53400"),
    ];
    assert_eq!(
        rig.rows(LETTERS),
        codes.map(|(version, code)| format!("a-v{version} sql:work ({code})"))
    );
    assert_eq!(rig.rows("table log"), ["fine", "last"]);
    assert_eq!(consumer.metric("consumer_recoveries_total"), 0.0);
}

#[test]
fn a_trigger_that_fails_for_one_row_makes_one_dead_letter() {
    let trigger = "create function index() returns trigger language plpgsql as 'begin perform to_tsquery(new.name); return new; end';
                   create trigger index before insert on customers for each row execute function index()";
    let rig = with_neighbour(CUSTOMERS, &format!("{SCHEMA}; {trigger}"));
    rig.edge().deliver(
        updates(50).chain([
            Event::update("bad", 1).with("/data/name", "two words"),
            Event::update("z", 1),
        ]),
    );
    let _consumer = rig.consumer();
    rig.settle("crm");
    assert_eq!(rig.rows(LETTERS), ["bad-v1 table:public.customers (42601)"]);
    assert_eq!(rig.rows("select count(*) from customers"), ["51"]);
}

#[test]
fn a_row_that_was_taken_and_then_refused_does_not_count_against_the_next() {
    let trigger = "create function index() returns trigger language plpgsql as 'begin perform to_tsquery(new.name); return new; end';
                   create trigger index before insert on customers for each row execute function index()";
    let rig = with_neighbour(CUSTOMERS, &format!("{SCHEMA}; {trigger}"));
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let bad = |record, version| Event::update(record, version).with("/data/name", "two words");
    for event in [Event::update("a", 1), bad("a", 2), bad("b", 1)] {
        edge.deliver([event]);
        rig.settle("crm");
    }
    assert_eq!(rig.rows(LETTERS).len(), 2);
}

#[test]
fn a_table_name_that_postgres_cannot_look_up_pauses_only_its_source() {
    let rig = with_neighbour(&CUSTOMERS.replace("public.customers", "a.b.c.d"), "");
    let (edge, consumer) = (rig.edge(), rig.consumer());
    eventually(&Value::from("paused"), || stall_of_crm(&rig)["cause"].clone());
    // Long enough for the monitor to have looked for chores.
    wait_until(|| consumer.metric("consumer_source_stalled_seconds") >= 3.0);
    healthy_gets_through(&rig, &edge, 1);
    assert_eq!(consumer.metric("consumer_recoveries_total"), 0.0);
}

#[test]
fn the_log_of_a_pause_quotes_no_value() {
    let config = "max_dead_letters = 1\n".to_owned() + &sql("select $1::int", "'/data/name'");
    let rig = with_neighbour(&config, "");
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver(
        [1, 2].map(|version| Event::update("a", version).with("/data/name", "4242424242424242")),
    );
    consumer.until_logged("(22003)");
    assert!(!consumer.process.log().contains("4242424242424242"));
}

#[test]
fn an_event_that_ends_its_connection_is_one_dead_letter_too() {
    let rig = with_neighbour(
        &sql("select pg_terminate_backend(pg_backend_pid()) where $1 = 3", "'version'"),
        "",
    );
    let edge = rig.edge();
    edge.deliver((1..=6).map(|version| Event::update("a", version)));
    let _consumer = rig.start("consume", "");
    rig.settle("crm");
    assert_eq!(rig.rows("select event_id, step from hookgate.dead_letters"), ["a-v3 sql:work"]);
    healthy_gets_through(&rig, &edge, 1);
}

#[test]
fn a_step_that_breaks_for_every_event_pauses_its_source_and_loses_none() {
    let schema = "create table log (n int);
                  create function work(n int) returns void language plpgsql as 'begin insert into log values (n); end'";
    let rig = with_neighbour(&sql("select work($1)", "'version'"), schema);
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 1)]);
    rig.settle("crm");
    rig.rows("alter table log rename to away");
    edge.deliver([Event::update("a", 2), Event::update("a", 3)]);
    eventually(&Value::from("paused"), || stall_of_crm(&rig)["cause"].clone());
    assert!(
        rig.text("status", 1)
            .contains("sql:work now fails even for an event that succeeded earlier")
    );
    healthy_gets_through(&rig, &edge, 1);

    rig.rows("alter table away rename to log");
    rig.settle("crm");
    assert_eq!(rig.rows("table log"), ["1", "2", "3"]);
    assert!(rig.rows(LETTERS).is_empty());
    assert_eq!(consumer.process.log().matches(" consuming ").count(), 1);
}

#[test]
fn a_source_whose_topic_refuses_an_event_waits_alone() {
    let rig = with_neighbour("", "");
    let (edge, consumer) = (rig.edge(), rig.consumer());
    rig.topics.configure("crm.events", "max.message.bytes", "2000");
    // Random, since Kafka measures it compressed.
    let padding: String = std::iter::repeat_with(fastrand::alphanumeric).take(5000).collect();
    edge.deliver([Event::update("a", 1).with("/padding", padding), Event::update("a", 2)]);
    eventually(&Value::from("paused"), || stall_of_crm(&rig)["cause"].clone());
    healthy_gets_through(&rig, &edge, 1);

    rig.topics.configure("crm.events", "max.message.bytes", "2000000");
    rig.settle("crm");
    assert_eq!(rig.topics.outcomes("crm"), ["a-v1 applied", "a-v2 applied"]);
    assert_eq!(consumer.process.log().matches(" consuming ").count(), 1);
}

#[test]
fn a_consumer_that_is_older_than_the_tables_gives_up_its_partitions() {
    let rig = Rig::new(CRM);
    let (edge, mut consumer) = (rig.edge(), rig.consumer());
    rig.rows("insert into hookgate.migrations values (1000)");
    consumer.until_logged("giving up this consumer's partitions");
    eventually(&0, || rig.topics.member_count());
    assert!(consumer.admin("/readyz").body.contains("upgrade this one too"));
    consumer.process.ensure_running().unwrap();

    edge.deliver([Event::update("a", 1)]);
    rig.rows("delete from hookgate.migrations where version = 1000");
    rig.settle("crm");
}
