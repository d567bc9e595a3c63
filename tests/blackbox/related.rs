//! Tables with foreign keys and unique columns end equal to the records, and a backlog gives what
//! live traffic gives.

use serde_json::{Value, json};

use crate::rig::{CRM, Event, Rig, eventually};
use crate::tables::CUSTOMERS;

pub const SHOP: &str = "
    create table customers (id text primary key, version int, mail text unique);
    create table subscriptions (id text primary key, version int, parent text not null references customers);
    create table invoices (id text primary key, version int, parent text not null references subscriptions)";
const COUNTS: &str =
    "select (select count(*) from customers), (select count(*) from subscriptions),
                             (select count(*) from invoices)";
pub const LEFT_OVER: &str =
    "select id from hookgate.waiting_rows union all select reason from hookgate.dead_letters";

pub fn table(source: &str, kind: &str) -> String {
    let column = if kind == "customer" { "mail" } else { "parent" };
    format!(
        "[[sources.{source}.tables]]\nname = '{kind}s'\nkind = '{kind}'\nkey = 'id'\nversion = 'version'
         columns = {{ {column} = '/{column}' }}\n"
    )
}

/// Children come first in the config, which must not matter.
pub fn shop_tables() -> String {
    ["invoice", "subscription", "customer"].map(|kind| table("crm", kind)).concat()
}

pub fn with_kinds(more_config: &str, schema: &str) -> Rig {
    let rig = Rig::new(&format!("{CRM}kind = '/kind'\n{more_config}"));
    rig.rows(schema);
    rig
}

/// `value` is a customer's mail address, or another record's parent.
pub fn put(kind: &str, id: &str, version: i64, value: &str) -> Event {
    let event = Event::update(id, version).with("/id", format!("{kind}-{id}-{version}"));
    event.with("/kind", kind).with("/data/mail", value).with("/data/parent", value)
}

pub fn remove(kind: &str, id: &str, version: i64) -> Event {
    put(kind, id, version, "").with("/type", "record.deleted")
}

fn sign_ups(count: usize) -> Vec<Event> {
    let kinds = ["customer", "subscription", "invoice"];
    (0..count)
        .flat_map(|n| kinds.map(|kind| put(kind, &n.to_string(), 1, &n.to_string())))
        .collect()
}

/// Sends each list while no consumer runs, and lets one work it off.
pub fn in_backlogs<const N: usize>(rig: &Rig, backlogs: [Vec<Event>; N]) {
    let edge = rig.edge();
    for events in backlogs {
        edge.deliver(events);
        let consumer = rig.consumer();
        rig.settle("crm");
        rig.until_rows(LEFT_OVER, &[]);
        consumer.stop();
    }
}

fn statement(name: &str, on: &str, sql: &str) -> String {
    format!(
        "[[sources.crm.sql]]\nname = '{name}'\non = '{on}'\nstatement = '{sql}'\nparams = ['record_id']\n"
    )
}

#[test]
fn statements_run_event_by_event_in_the_order_of_arrival_across_partitions() {
    let config = [
        statement("grant", "*.created", "insert into access values ($1)"),
        statement("revoke", "*.deleted", "delete from access where id = $1"),
        statement("log", "*", "insert into log (id) values ($1)"),
    ];
    let rig = Rig::new(&format!("{CRM}partitions = 8\n{}", config.concat()));
    rig.rows("create table access (id text); create table log (place serial, id text)");
    let created = |version| Event::update("a", version).with("/type", "customer.created");
    let mut events = vec![created(1), Event::delete("a", 2), created(3)];
    // Several fetches from each partition.
    events.extend(
        (0..500).map(|n| Event::update(&n.to_string(), 1).with("/padding", "x".repeat(30_000))),
    );
    let arrivals: Vec<_> =
        events.iter().map(|event| event.0["data"]["id"].as_str().unwrap().to_owned()).collect();
    rig.edge().deliver(events);
    let _consumer = rig.consumer();
    rig.until_rows("select count(*) from log", &["503"]);
    assert_eq!(rig.rows("table access"), ["a"]);
    assert_eq!(rig.rows("select id from log order by place"), arrivals);
}

#[test]
fn a_statement_sees_the_rows_as_they_were_at_its_event() {
    let log = statement(
        "log",
        "*",
        "insert into log (mail) select (select mail from customers where id = $1)",
    );
    let rig = with_kinds(
        &(table("crm", "customer") + &log),
        &format!("{SHOP}; create table log (place serial, mail text)"),
    );
    let mut events: Vec<_> =
        (1..=50).map(|version| put("customer", "a", version, &version.to_string())).collect();
    events.push(remove("customer", "a", 51));
    in_backlogs(&rig, [events]);
    let expected: Vec<_> =
        (1..=50).map(|version| version.to_string()).chain(["null".into()]).collect();
    assert_eq!(rig.rows("select mail from log order by place"), expected);
}

#[test]
fn a_backlog_of_sign_ups_fills_a_chain_of_tables_and_deletes_empty_it() {
    let rig = with_kinds(&shop_tables(), SHOP);
    in_backlogs(&rig, [sign_ups(100)]);
    assert_eq!(rig.rows(COUNTS), ["100 100 100"]);
    let kinds = ["invoice", "subscription", "customer"];
    in_backlogs(
        &rig,
        [(1..100).flat_map(|n| kinds.map(|kind| remove(kind, &n.to_string(), 2))).collect()],
    );
    assert_eq!(rig.rows(COUNTS), ["1 1 1"]);
}

#[test]
fn a_row_waits_in_plain_sight_until_its_parent_comes_from_another_source() {
    let other = CRM.replace("crm]", "people]") + "kind = '/kind'\n" + &table("people", "customer");
    let rig = with_kinds(&(table("crm", "subscription") + &table("crm", "invoice") + &other), SHOP);
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver([put("invoice", "i", 1, "s"), put("subscription", "s", 1, "c")]);
    rig.settle("crm");
    let waiting = rig.json("waiting --table subscriptions", 0);
    assert_eq!(waiting[0]["awaits"], "a row of customers with (id) = (c)");
    assert_eq!(rig.json("status", 0)["sources"][0]["waiting_rows"]["count"], 2);
    eventually(&2.0, || consumer.metric("consumer_rows_waiting{"));

    // So only the parent's arrival can end the wait.
    rig.until_rows(
        "with late as (update hookgate.waiting_rows set since = since - interval '1 day', retry_at = now() + interval '1 day' returning 1)
         select count(*) from late",
        &["2"],
    );
    assert_eq!(edge.post_signed("people", &put("customer", "c", 1, "m").body()).status, 200);
    rig.until_rows(COUNTS, &["1 1 1"]);
    assert!(rig.rows(LEFT_OVER).is_empty());
}

#[test]
fn a_parent_that_is_deleted_before_its_child_goes_once_the_child_has() {
    let rig = with_kinds(&shop_tables(), SHOP);
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver(sign_ups(1));
    rig.until_rows(COUNTS, &["1 1 1"]);
    for (kind, counts) in [("customer", "1 1 1"), ("subscription", "1 1 1"), ("invoice", "0 0 0")] {
        edge.deliver([remove(kind, "0", 2)]);
        rig.settle("crm");
        assert_eq!(rig.rows(COUNTS), [counts]);
    }
    assert!(rig.rows(LEFT_OVER).is_empty());
}

#[test]
fn one_import_of_related_records_gives_every_row() {
    let rig = with_kinds(&shop_tables(), SHOP);
    let _consumer = rig.consumer();
    let line = |kind: &str, n: usize| {
        let state = json!({"mail": n.to_string(), "parent": n.to_string()});
        json!({"kind": kind, "id": n.to_string(), "version": 1, "state": state}).to_string() + "\n"
    };
    let lines: String = ["customer", "subscription", "invoice"]
        .iter()
        .flat_map(|kind| (0..500).map(|n| line(kind, n)))
        .collect();
    let path = rig.dir.path().join("records.jsonl");
    std::fs::write(&path, lines).unwrap();
    assert_eq!(
        rig.json(&format!("import --source crm --records {}", path.display()), 0)["applied"],
        1500
    );
    rig.until_rows(COUNTS, &["500 500 500"]);
    rig.until_rows(LEFT_OVER, &[]);
}

#[test]
fn related_tables_that_are_mapped_later_are_filled() {
    let mut rig = with_kinds("", SHOP);
    in_backlogs(&rig, [sign_ups(100)]);
    rig.config += &shop_tables();
    let _consumer = rig.consumer();
    rig.until_rows(COUNTS, &["100 100 100"]);
    rig.until_rows(LEFT_OVER, &[]);
}

#[test]
fn a_unique_value_passes_from_one_row_to_another_and_two_rows_trade_theirs() {
    let rig = with_kinds(
        &shop_tables(),
        &format!("{SHOP}; alter table customers alter mail set not null"),
    );
    let customers = |version, pairs: &[(&str, &str)]| -> Vec<_> {
        pairs.iter().map(|(id, mail)| put("customer", id, version, mail)).collect()
    };
    let before = customers(1, &[("z", "taken"), ("b", "one"), ("c", "two")]);
    in_backlogs(
        &rig,
        [before, customers(2, &[("z", "new"), ("a", "taken"), ("b", "two"), ("c", "one")])],
    );
    assert_eq!(
        rig.rows("select id, mail from customers order by 1"),
        ["a taken", "b two", "c one", "z new"]
    );
}

#[test]
fn a_table_that_flags_deletes_has_the_last_values_of_a_record_that_came_and_went_in_a_backlog() {
    let rig = with_kinds(
        &(table("crm", "customer") + "deleted = 'gone'"),
        &format!("{SHOP}; alter table customers add gone bool"),
    );
    in_backlogs(
        &rig,
        [vec![
            put("customer", "a", 1, "first"),
            put("customer", "a", 2, "last"),
            remove("customer", "a", 3),
        ]],
    );
    assert_eq!(rig.rows("table customers"), ["a 3 last t"]);
}

#[test]
fn an_empty_text_is_null_unless_the_column_is_text_and_a_missing_field_is_the_default() {
    let config = "[[sources.crm.rules]]\non = ['*.patched']\npayload = 'partial'
                  [[sources.crm.tables]]\nname = 'deals'\nkey = 'id'\nversion = 'version'
                  columns = { amount = '/amount', due = '/due', note = '/note', won = '/won', stage = '/stage' }";
    let rig = Rig::new(&format!("{CRM}{config}"));
    rig.rows(
        "create table deals (id text primary key, version int, amount numeric, due date, note text,
                             won bool not null default false, stage text default 'new')",
    );
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let patch = |version| Event::update("a", version).with("/type", "deal.patched");
    for (event, row) in [
        (
            patch(1).with("/data/amount", "").with("/data/due", "").with("/data/note", ""),
            "a 1 null null  f new",
        ),
        (
            patch(2).with("/data/won", true).with("/data/stage", Value::Null),
            "a 2 null null  t null",
        ),
        (Event::update("a", 3).with("/data/amount", "1.5"), "a 3 1.5 null null f new"),
    ] {
        edge.deliver([event]);
        rig.settle("crm");
        assert_eq!(rig.rows("table deals"), [row]);
    }
    assert!(rig.rows(LEFT_OVER).is_empty());
}

#[test]
fn an_event_from_the_far_future_does_not_freeze_its_row_whichever_comes_first() {
    let rig = Rig::new(&(CRM.replace("version =", "timestamp =") + CUSTOMERS));
    rig.rows("create table customers (id text primary key, name text, version timestamptz)");
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let dated = |id: &str, year: i64| {
        Event::update(id, year).with("/data/version", format!("{year}-01-01T00:00:00Z"))
    };
    let rows = "select name, ambiguous from customers join hookgate.records using (id) order by id";
    for (events, expected) in [
        ([dated("a", 2099), dated("b", 2020)], ["a-v2099 t", "b-v2020 f"]),
        ([dated("a", 2020), dated("b", 2099)], ["a-v2020 f", "b-v2020 t"]),
        ([dated("a", 2021), dated("b", 2021)], ["a-v2021 f", "b-v2021 f"]),
    ] {
        edge.deliver(events);
        rig.settle("crm");
        assert_eq!(rig.rows(rows), expected);
    }
    assert!(rig.text("trace b-v2099", 0).contains("more than a day after its arrival"));
}
