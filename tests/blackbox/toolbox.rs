//! The commands that look: status, tail and trace. Also what the other toolbox tests share.

use serde_json::{Value, json};

use crate::rig::{CRM, Event, Response, Rig, StandIn, eventually, wait_until};

pub const ROWS: &str =
    "select id, version, deleted, state->>'name' from hookgate.records order by id";
pub const CUSTOMERS: &str = "select * from customers order by id";
pub const AUDIT: &str = "select event from audit order by 1";

/// A source with a table, a statement and a handler.
pub fn working_rig(mail: &StandIn) -> Rig {
    let rig = Rig::new(&format!(
        "{CRM}
        [[sources.crm.tables]]
        name = 'customers'
        key = 'id'
        version = 'version'
        deleted = 'gone'
        columns = {{ name = '/name' }}
        [[sources.crm.sql]]
        name = 'audit'
        statement = 'insert into audit values ($1, $2)'
        params = ['event_id', 'outcome']
        [[sources.crm.handlers]]
        name = 'mail'
        url = '{}'
        secret = 'whsec_c2VjcmV0'
        attempts = 1",
        mail.url
    ));
    rig.rows(
        "create table customers (id text primary key, name text, version bigint not null, gone bool);
         create table audit (event text, outcome text)",
    );
    rig
}

impl Rig {
    /// Runs a command whose words hold no space, checks its exit code, and returns its output.
    #[track_caller]
    pub fn text(&self, command: &str, code: i32) -> String {
        let output = self.run(&command.split(' ').collect::<Vec<_>>());
        let [out, errors] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        assert_eq!(output.status.code(), Some(code), "{command}:\n{out}{errors}");
        if code == 2 { errors } else { out }
    }

    #[track_caller]
    pub fn json(&self, command: &str, code: i32) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --json"), code)).unwrap()
    }

    /// Copies hookgate's tables and those of `working_rig`, and returns the SQL that restores them.
    pub fn back_up(&self) -> String {
        let own = [
            "offsets",
            "events",
            "records",
            "dead_letters",
            "jobs",
            "table_fills",
            "waiting_rows",
            "additions",
        ];
        let tables = own.map(|table| format!("hookgate.{table}")).into_iter();
        let mut restore = String::new();
        for (index, table) in tables.chain(["customers".into(), "audit".into()]).enumerate() {
            self.rows(&format!("create table backup{index} as table {table}"));
            restore += &format!(
                "delete from {table}; insert into {table} overriding system value table backup{index};"
            );
        }
        restore
    }
}

#[test]
fn status_shows_lag_outcomes_dead_letters_and_why_a_source_is_paused() {
    let mail = StandIn::start(|call, _| {
        Response::new(if call.header("ce-id") == "a-v1" { 500 } else { 200 }, "")
    });
    let rig = working_rig(&mail);
    let (edge, consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 2), Event::update("a", 2)]);
    rig.finish_jobs("crm");
    assert_eq!(rig.json("status", 0)["sources"][0]["lag"], 0);
    edge.deliver([Event::update("a", 1)]);
    rig.finish_jobs("crm");
    let source = &rig.json("status", 1)["sources"][0];
    assert_eq!(source["outcomes"], json!({"applied": 1, "duplicate": 1, "stale": 1}));
    assert_eq!((&source["dead_letters"], &source["last_event_id"]), (&json!(1), &json!("a-v1")));

    rig.rows("alter table customers drop name");
    edge.deliver([Event::update("b", 1)]);
    wait_until(|| rig.text("status", 1).contains("crm is paused: table:customers"));
    assert_eq!(rig.json("status", 1)["sources"][0]["lag"], 1);
    assert!(rig.text("trace b-v1", 0).contains("waits for a consumer"));
    rig.rows("alter table customers add name text");
    eventually(&Value::Null, || rig.json("status", 1)["sources"][0]["paused"].clone());
    consumer.stop();
    wait_until(|| rig.text("status", 1).contains("No consumer is running"));
}

#[test]
fn tail_filters_deliveries_and_escapes_a_senders_control_characters() {
    let rig = Rig::new(CRM);
    rig.edge().deliver([
        Event::update("a", 1),
        Event::delete("b", 1),
        Event::delete("a", 2).with("/id", "\u{1b}[2J\u{9b}"),
    ]);
    let command = "tail --since 1h --type *.deleted --record a -n 1";
    let line = rig.text(command, 0);
    assert!(line.contains(r"\u{1b}[2J\u{9b}  a  2"), "{line}");
    assert!(rig.text(&format!("{command} --json"), 0).contains(r#""id":"\u001b[2J\u009b""#));
    assert!(rig.text("tail --since 5", 2).contains("expected a time"));
}

#[test]
fn trace_explains_an_event_and_a_records_history() {
    let rig = Rig::new(&CRM.replace("state =", "kind = 'customer'\nstate ="));
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([1, 3, 2, 2].map(|version| Event::update("a", version)));
    edge.deliver([Event::update("b", 1).with("/data/version", Value::Null)]);
    rig.settle("crm");

    let event = &rig.json("trace a-v2", 0)["events"][0];
    let reason = "Its version, 2, did not beat the row's. The row now has version 3, from a-v3.";
    assert_eq!(event["reason"], reason);
    assert_eq!(event["deliveries"].as_array().unwrap().len(), 2);
    assert_eq!(event["body"].as_str().unwrap().as_bytes(), Event::update("a", 2).body());
    assert!(rig.text("trace b-v1", 0).contains("finds no version"));

    let history = rig.text("trace a", 0);
    assert_eq!(history, rig.text("trace customer/a", 0));
    assert!(history.contains(r#"/name: "a-v1" → "a-v3", /version: 1 → 3"#), "{history}");
    rig.topics.expire("crm.raw");
    assert!(rig.text("trace a-v2", 0).contains("no longer has it"));
    assert_eq!(rig.json("trace a", 0)["records"][0]["events"][2]["outcome"], "stale");
    assert!(rig.text("trace nobody'--", 1).contains("No event or record"));
}

#[test]
fn a_records_history_reaches_across_days_and_keeps_the_latest() {
    let rig = Rig::new(CRM);
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver((1..=5).map(|version| Event::update("a", version)));
    edge.deliver([Event::update("b", 3)]);
    rig.settle("crm");
    rig.rows(
        "update hookgate.events
         set received_at = received_at - (5 - right(id, 1)::int) * interval '7 days'",
    );
    let history = |length: u8| {
        let record = &rig.json(&format!("trace a --history {length}"), 0)["records"][0];
        let ids = record["events"].as_array().unwrap().iter().map(|event| event["id"].clone());
        (Value::from_iter(ids), record["has_earlier_events"] == true)
    };
    assert_eq!(history(2), (json!(["a-v4", "a-v5"]), true));
    assert_eq!(history(5), (json!(["a-v1", "a-v2", "a-v3", "a-v4", "a-v5"]), false));
}
