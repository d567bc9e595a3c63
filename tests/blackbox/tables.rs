//! The user's own tables.

use serde_json::json;

use crate::rig::{CRM, Event, Rig, StandIn, eventually};

pub const CUSTOMERS: &str = "
[[sources.crm.tables]]
name = 'public.customers'
key = 'id'
version = 'version'
columns = { name = '/name' }
";
pub const SCHEMA: &str =
    "create table customers (id text primary key, name varchar(10), version int not null)";
const ROWS: &str = "select * from customers order by id";

#[test]
fn the_billing_example_stays_right_under_duplicates_and_reordering() {
    let mail = StandIn::accepting();
    let example = include_str!("../../examples/billing/hookgate.toml");
    let sources = example[example.find("[sources.crm]").unwrap()..]
        .replace(r#"{ env = "CRM_SECRET" }"#, "'the-crm-secret'")
        .replace(r#"{ env = "MAIL_URL" }"#, &format!("'{}'", mail.url))
        .replace(r#"{ env = "MAIL_SECRET" }"#, "'whsec_c2VjcmV0'");
    let rig = Rig::new(&sources);
    rig.rows(include_str!("../../examples/billing/schema.sql"));
    let (edge, _consumer) = (rig.edge(), rig.consumer());

    let mut events = vec![Event::delete("c", 3)];
    for record in ["a", "b", "c"] {
        events.extend([
            Event::update(record, 1).with("/type", "customer.created"),
            Event::update(record, 2),
        ]);
        let payment = |cents| json!({"id": format!("{record}{cents}"), "type": "payment.received", "data": {"id": record, "cents": cents}});
        events.extend([100, 20, 3].map(payment).map(Event));
    }
    let mut arrivals = [&events[..], &events, &events].concat();
    fastrand::Rng::with_seed(6).shuffle(&mut arrivals);
    edge.deliver(arrivals);
    rig.finish_jobs("crm");

    assert_eq!(rig.rows(ROWS), ["a a-v2 2", "b b-v2 2"]);
    assert_eq!(rig.rows("select * from balances order by 1"), ["a 123", "b 123", "c 123"]);
    let mut mailed = mail.event_ids();
    mailed.sort();
    assert_eq!(mailed, ["a-v1", "b-v1", "c-v1"]);
}

#[test]
fn a_late_event_brings_back_neither_a_removed_row_nor_a_flagged_one() {
    let flagged = CUSTOMERS.replace("public.customers", "flagged") + "deleted = 'gone'";
    let rig = Rig::new(&format!("{CRM}{CUSTOMERS}{flagged}"));
    rig.rows(&format!(
        "{SCHEMA}; create table flagged (like customers including all, gone boolean not null)"
    ));
    rig.rows("insert into customers values ('newer', 'by hand', 9)");
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    for events in [
        [Event::update("a", 1), Event::update("newer", 1)],
        [Event::delete("a", 3), Event::delete("newer", 2)],
    ] {
        edge.deliver(events);
        rig.settle("crm");
    }
    edge.deliver([Event::update("a", 2)]);
    rig.settle("crm");
    assert_eq!(rig.rows(ROWS), ["newer by hand 9"]);
    assert_eq!(rig.rows("select * from flagged where id = 'a'"), ["a a-v1 3 t"]);
}

#[test]
fn columns_take_their_own_types_and_a_value_that_does_not_fit_is_dead_lettered_alone() {
    let table = r#"
        [[sources.crm.tables]]
        name = '"Odd name"'
        key = "Key"
        version = "at"
        columns = { name = "/name", n = "/n", tags = "/tags", doc = "/a~1b", seconds = "/s", millis = "/ms", day = "/day" }"#;
    let rig = Rig::new(&(CRM.replace("version =", "timestamp =") + table));
    rig.rows(r#"create table "Odd name" ("Key" bigint primary key, at timestamptz, name varchar(5), n numeric,
                tags text[], doc jsonb, seconds timestamptz, millis timestamptz, day date)"#);
    let edge = rig.edge();
    let body = r#"{"id":"e","data":{"id":9007199254740993,"version":"2024-01-02T03:04:05.678901+01:00","name":"a\u0000'",
        "n":1.10,"tags":["x","y"],"a/b":{"c":1},"s":1700000000,"ms":"1700000000123","day":"2024-05-06"}}"#;
    edge.deliver([
        Event::update("1", 1).with("/data/name", "too long"),
        Event::update("no number", 1),
    ]);
    assert_eq!(edge.post_signed("crm", body.as_bytes()).status, 200);
    let _consumer = rig.consumer();
    rig.settle("crm");

    let expected = "9007199254740993 2024-01-02 02:04:05.678901+00 a\u{fffd}' 1.10 {x,y} {\"c\": 1} \
                    2023-11-14 22:13:20+00 2023-11-14 22:13:20.123+00 2024-05-06";
    assert_eq!(rig.rows(r#"set timezone = 'UTC'; table "Odd name""#), [expected]);
    let letters = rig.rows("select event_id, step from hookgate.dead_letters order by 1");
    assert_eq!(letters, [r#"1-v1 table:"Odd name""#, r#"no number-v1 table:"Odd name""#]);
    assert_eq!(rig.rows("select count(*) from hookgate.records"), ["3"]);
}

#[test]
fn a_table_added_later_is_filled_from_the_current_rows() {
    let mut rig = Rig::new(CRM);
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 1), Event::update("a", 2), Event::delete("b", 1)]);
    rig.settle("crm");
    rig.rows(&format!(
        "{SCHEMA}; insert into hookgate.records
         select 1, now(), 0, 0, false, false, 'crm', '', '', 'more' || n, 'e', 't', '{{}}' from generate_series(1, 2500) n"
    ));
    consumer.stop();
    rig.config += CUSTOMERS;
    let _consumer = rig.consumer();
    rig.until_rows("select count(*), max(name) from customers", &["2501 a-v2"]);
}

#[test]
fn a_table_that_does_not_fit_pauses_its_source_with_the_cause_until_mended() {
    let rig = Rig::new(&format!("{CRM}{CUSTOMERS}"));
    let (edge, consumer) = (rig.edge(), rig.start("consume", ""));
    edge.deliver([Event::update("a", 1)]);
    for (cause, next) in [
        (
            "table:public.customers: there is no such table",
            "create table customers (id text, version int, mail text not null)",
        ),
        (
            r#"it has no column "name", only id, version, mail"#,
            "alter table customers add name text",
        ),
        ("mail is NOT NULL and has no default", "alter table customers drop mail"),
        ("needs a primary key or unique index", "alter table customers add primary key (id)"),
    ] {
        consumer.until_logged(cause);
        eventually(&503, || consumer.admin("/readyz").status);
        rig.rows(next);
    }
    rig.until_rows(ROWS, &["a 1 a-v1"]);
}

#[test]
fn tenants_never_share_a_row_unless_the_config_says_so() {
    let tables = ["", "tenant = 'shop'"].map(|key| format!("{CUSTOMERS}{key}"));
    let rig = Rig::new(&format!(
        "{CRM}tenant = '/shop'{}{}",
        tables[0],
        tables[1].replace("public.customers", "by_shop")
    ));
    rig.rows(&format!(
        "{SCHEMA}; create table by_shop (shop text, like customers, primary key (shop, id))"
    ));
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver(
        ["x", "y"].map(|shop| Event::update("a", 1).with("/shop", shop).with("/id", shop)),
    );
    rig.settle("crm");
    assert_eq!(rig.rows("select shop, id from by_shop order by 1"), ["x a", "y a"]);
    assert!(rig.rows(ROWS).is_empty());
    assert_eq!(
        rig.rows("select count(*) from hookgate.dead_letters where reason like '%has a tenant%'"),
        ["2"]
    );
}
