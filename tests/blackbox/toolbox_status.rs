//! How the commands show stalls and rows that wait, and `status` with many sources.

use serde_json::{Value, json};

use crate::console::browse;
use crate::rig::{CRM, Event, Rig, StandIn, eventually};
use crate::toolbox::working_rig;

const SINCE: &str = "2026-03-01T14:00:00Z";

/// As a consumer notes it, but never due for another try.
pub fn add_waiting_row(rig: &Rig, step: &str, id: &str, awaits: &str) {
    rig.rows(&format!(
        "insert into hookgate.waiting_rows (since, retry_at, source, step, tenant, kind, id, awaits, needs, gives)
         select timestamptz '{SINCE}' + count(*) * interval '1 minute', now() + interval '1 day',
                'crm', '{step}', '', '', '{id}', '{awaits}', '{{}}', '{{}}'
         from hookgate.waiting_rows"
    ));
}

#[test]
fn a_row_that_waits_is_shown_as_text_and_is_no_fault() {
    let rig = working_rig(&StandIn::accepting());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("z/1", 1), Event::update("b", 1)]);
    rig.finish_jobs("crm");
    assert_eq!(rig.text("waiting", 0), "No row waits.\n");
    let none = json!({"count": 0, "oldest_since": null});
    assert_eq!(rig.json("status", 0)["sources"][0]["waiting_rows"], none);

    let awaits = "a row of plans with (id) = (\u{1b}[2J\n)";
    let escaped = r"a row of plans with (id) = (\u{1b}[2J\n)";
    add_waiting_row(&rig, "table:customers", "z/1", awaits);
    add_waiting_row(&rig, "table:orders", "a", "a row of customers with (id) = (c)");
    let oldest = json!({
        "source": "crm", "table": "customers", "record_key": "z%2F1", "awaits": awaits, "since": SINCE
    });
    assert_eq!(rig.json("waiting --source crm --limit 1", 0), json!([oldest]));
    assert_eq!(rig.json("waiting --table customers", 0), json!([oldest]));
    assert_eq!(rig.json("waiting", 0)[1]["record_key"], "a");
    assert!(rig.text("waiting --table customer", 2).contains("table named \"customer\""));
    for command in ["waiting", "trace z%2F1", "trace z/1-v1"] {
        let said = rig.text(command, 0);
        assert!(said.contains(escaped) && said.contains(SINCE), "{said}");
    }
    assert_eq!(rig.json("trace b", 0)["records"][0]["waiting_rows"], json!([]));

    let both = json!({"count": 2, "oldest_since": SINCE});
    assert_eq!(rig.json("status", 0)["sources"][0]["waiting_rows"], both);
    assert!(rig.text("status", 0).contains(&format!("rows that wait, the oldest since {SINCE}")));

    rig.text("erase b --source crm", 0);
    add_waiting_row(&rig, "table:customers", "b", awaits);
    assert!(rig.text("erase b --source crm", 1).contains(&format!("waits for {escaped}")));
}

#[test]
fn status_says_since_when_and_why_a_source_makes_no_progress() {
    let rig = Rig::new(CRM);
    let _consumer = rig.consumer();
    eventually(&Some(0), || rig.run(&["status"]).status.code());
    for cause in ["paused", "locked", "slow"] {
        rig.rows(&format!(
            "delete from hookgate.pauses;
             insert into hookgate.pauses (source, reason, until, since, cause)
             values ('crm', 'by session 7', now() + interval '1 hour', '{SINCE}', '{cause}')"
        ));
        let source = &rig.json("status", 1)["sources"][0];
        let stalled = json!({"since": SINCE, "cause": cause, "reason": "by session 7"});
        assert_eq!(source["stalled"], stalled);
        assert_eq!(source["paused"], json!((cause == "paused").then_some("by session 7")));
        let said = rig.text("status", 1);
        assert!(said.contains(&format!("crm     {cause}")), "{said}");
        assert!(said.contains(&format!("crm is {cause}: by session 7 (since {SINCE})")), "{said}");
    }
    rig.rows("update hookgate.pauses set until = now()");
    assert_eq!(rig.json("status", 0)["sources"][0]["stalled"], Value::Null);
}

#[test]
fn status_keeps_many_sources_apart_and_a_broken_one_hides_no_others_lag() {
    let mut rig = Rig::new(CRM);
    assert!(rig.text("status", 2).contains("hookgate migrate"));
    rig.text("migrate", 0);
    // More than one request to Kafka covers. The first has no topic, and the next lacks a partition.
    for number in 0..105 {
        rig.config += &CRM.replace("crm]", &format!("s{number:03}]"));
        if number != 1 {
            rig.config += "partitions = 1\n";
        }
        if number != 0 {
            rig.topics.create(&format!("s{number:03}.raw"), 1, &[]);
        }
    }
    for topic in ["s002.raw", "s104.raw", "s104.raw"] {
        rig.topics.produce(topic, "unread");
    }
    rig.rows(
        "insert into hookgate.dead_letters (received_at, source, event_id, step, reason, headers, body)
         values (now(), 's003', 'e', 'parse', '', '{}', '')",
    );
    let nonzero = |status: &Value, field: &str| {
        let sources = status["sources"].as_array().unwrap().iter().filter(|it| it[field] != 0);
        Value::from_iter(sources.map(|it| json!([it["name"], it[field]])))
    };
    let lags = json!([["s000", null], ["s001", null], ["s002", 1], ["s104", 2]]);
    eventually(&lags, || nonzero(&rig.json("status", 1), "lag"));
    let status = rig.json("status", 1);
    assert_eq!(nonzero(&status, "dead_letters"), json!([["s003", 1]]));
    let problems = status["problems"].to_string();
    assert!(problems.contains("\"s000: Kafka has no topic"), "{problems}");
    assert!(problems.contains("\"s001: "), "{problems}");
}

#[test]
fn the_console_shows_a_stall_and_rows_that_wait_as_text() {
    let (rig, token) = (Rig::new(CRM), "a-token-for-these-tests");
    let consumer = rig.start("consume", &format!("consumer.console_token = '{token}'")).ready();
    rig.edge().deliver([Event::update("a", 1)]);
    rig.settle("crm");
    add_waiting_row(&rig, "table:customers", "a", "a row of plans with (id) = (<img src=x>)");
    rig.rows(
        "insert into hookgate.pauses (source, reason, until, since, cause)
         values ('crm', 'by <script>', now() + interval '1 hour', '2026-03-02T09:00Z', 'locked')",
    );
    let page = browse(&rig, &consumer, "stalled", &format!("token={token}"));
    let stall = ["locked</span>", "by &lt;script&gt;", "2026-03-02 09:00:00"];
    for expected in stall.into_iter().chain(["Waiting rows</dt><dd>1", "2026-03-01 14:00:00"]) {
        assert!(page.contains(expected), "{expected}: {page}");
    }
    let page = browse(&rig, &consumer, "waiting", &format!("token={token}&view=trace&id=a"));
    assert!(page.contains("(id) = (&lt;img src=x&gt;)"), "{page}");
}
