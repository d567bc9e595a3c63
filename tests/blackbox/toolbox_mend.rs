//! `rebuild`, `import` and `erase`, each followed by the loss of Postgres.

use serde_json::json;

use crate::rig::{Event, Response, Rig, StandIn};
use crate::toolbox::{AUDIT, CUSTOMERS, ROWS, working_rig};

/// Checks now, after a restore that `.raw` covers, and after one that it does not.
fn through_restores(rig: &Rig, restore: &str, check: impl Fn()) {
    check();
    rig.rows(restore);
    rig.finish_jobs("crm");
    check();
    rig.topics.expire("crm.raw");
    rig.rows(restore);
    rig.finish_jobs("crm");
    check();
}

/// The last message of `.records` with this key: its version and value.
fn published(rig: &Rig, key: &str) -> (String, Option<Vec<u8>>) {
    let last = rig.topics.read("crm.records").into_iter().rfind(|message| message.key == key);
    last.map(|message| (message.headers["ce_recordversion"].clone(), message.value)).unwrap()
}

/// Delivers through an edge whose config has `right` replaced by `wrong`.
fn deliver_misread(rig: &mut Rig, (right, wrong): (&str, &str), events: Vec<Event>) {
    let config = rig.config.clone();
    rig.config = config.replace(right, wrong);
    assert_ne!(rig.config, config);
    rig.edge().deliver(events);
    rig.config = config;
    rig.finish_jobs("crm");
}

#[test]
fn rebuild_lowers_a_version_that_was_too_high_and_repeats_no_work() {
    let mail = StandIn::accepting();
    let mut rig = working_rig(&mail);
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let sized = |record, version, size: i64| Event::update(record, version).with("/size", size);
    let events = vec![sized("a", 1, 900), sized("a", 2, 800), sized("b", 2, 1), sized("b", 1, 2)];
    deliver_misread(&mut rig, ("/data/version", "/size"), events);
    edge.deliver([Event::update("a", 3), Event::update("c", 1)]);
    rig.finish_jobs("crm");
    let (wrong, restore) = (rig.rows(ROWS), rig.back_up());
    assert_eq!(wrong, ["a 900 f a-v1", "b 2 f b-v1", "c 1 f c-v1"]);
    let work = || (rig.rows(AUDIT), mail.event_ids(), rig.topics.outcomes("crm"));
    let before = work();

    assert_eq!(rig.json("rebuild --source crm --dry-run", 0)["misread"], 4);
    assert_eq!(rig.rows(ROWS), wrong);
    rig.text("rebuild --source crm", 0);
    assert_eq!(rig.json("rebuild --source crm", 0)["sent"], 0);
    assert_eq!(published(&rig, "a").0, "3");
    through_restores(&rig, &restore, || {
        assert_eq!(rig.rows(ROWS), ["a 3 f a-v3", "b 2 f b-v2", "c 1 f c-v1"]);
        rig.until_rows(CUSTOMERS, &["a a-v3 3 f", "b b-v2 2 f", "c c-v1 1 f"]);
        assert_eq!(work(), before);
    });
}

#[test]
fn rebuild_moves_events_to_their_records_and_can_itself_be_undone() {
    let mut rig = working_rig(&StandIn::accepting());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let owned = |record, version, owner| Event::update(record, version).with("/owner", owner);
    edge.deliver([owned("a", 1, "a")]);
    let selector = ("/data/id", "/owner");
    deliver_misread(&mut rig, selector, vec![owned("b", 7, "a"), owned("c", 1, "nobody")]);
    deliver_misread(&mut rig, (r#"state = "/data""#, "state = ''"), vec![owned("d", 1, "d")]);
    assert_eq!(rig.rows(CUSTOMERS), ["a b-v7 7 f", "d null 1 f", "nobody c-v1 1 f"]);

    let (right, mended) =
        (rig.config.clone(), ["a a-v1 1 f", "b b-v7 7 f", "c c-v1 1 f", "d d-v1 1 f"]);
    rig.text("rebuild --source crm", 0);
    assert_eq!(rig.rows(CUSTOMERS), mended);
    assert_eq!(published(&rig, "nobody").1, None);

    rig.config = right.replace("/data/id", "/typo");
    assert_eq!(rig.json("rebuild --source crm", 1)["unreadable"], 4);
    assert_eq!(rig.rows(CUSTOMERS), mended);
    rig.config = right.replace(selector.0, selector.1);
    rig.text("rebuild --source crm", 0);
    assert_eq!(rig.rows(CUSTOMERS), ["a b-v7 7 f", "d d-v1 1 f", "nobody c-v1 1 f"]);
    rig.config = right;
    rig.text("rebuild --source crm", 0);
    assert_eq!(rig.rows(CUSTOMERS), mended);
}

#[test]
fn after_a_wrong_event_id_a_resend_runs_only_what_was_dropped() {
    let mut rig = working_rig(&StandIn::accepting());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let events = vec![Event::update("a", 1), Event::update("a", 2)];
    deliver_misread(&mut rig, (r#""/id""#, r#""/data/id""#), events.clone());
    assert_eq!(rig.json("rebuild --source crm", 1)["dropped_under_wrong_id"], 1);
    assert_eq!(rig.rows(CUSTOMERS), ["a a-v2 2 f"]);
    edge.deliver(events);
    rig.settle("crm");
    assert_eq!(rig.rows(AUDIT), ["a", "a-v2"]);
}

#[test]
fn imported_ids_repeat_no_work_and_imported_records_meet_the_guard() {
    let mail = StandIn::accepting();
    let rig = working_rig(&mail);
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 5)]);
    rig.finish_jobs("crm");
    let restore = rig.back_up();
    let file = |name, text: String| {
        std::fs::write(rig.dir.path().join(name), text).unwrap();
        rig.dir.path().join(name).display().to_string()
    };
    let ids: String = (1..=20).map(|record| format!("old{record}-v1\r\n")).collect();
    let ids = file("ids", format!("\u{feff}{ids}\r\n"));
    let lines = [
        json!({"id": "a", "version": 4, "state": {"name": "older"}}),
        json!({"id": 7, "version": "2", "state": {"name": "seven"}}),
        json!({"id": "b", "version": 3, "deleted": true}),
    ];
    let lines = lines.map(|line| line.to_string()).join("\n");
    let bad = file("bad", format!("{lines}\n{}", json!({"id": "c", "timestamp": 1, "state": {}})));
    let import = |records| format!("import --source crm --event-ids {ids} --records {records}");
    assert!(rig.text(&import(bad), 2).contains("bad:4: this source needs `version`"));

    let import = import(file("records", lines));
    assert_eq!(rig.json(&import, 0)["sent"], 23);
    assert_eq!(rig.json(&import, 0)["sent"], 0);
    edge.deliver(
        (1..=20)
            .map(|record| Event::update(&format!("old{record}"), 1))
            .chain([Event::update("b", 2)]),
    );
    rig.finish_jobs("crm");
    through_restores(&rig, &restore, || {
        assert_eq!(rig.rows(ROWS), ["7 2 f seven", "a 5 f a-v5", "b 3 t null"]);
        rig.until_rows(CUSTOMERS, &["7 seven 2 f", "a a-v5 5 f"]);
        assert!(mail.event_ids().iter().all(|id| id == "a-v5" || id == "b-v2"));
        assert_eq!(rig.topics.outcomes("crm"), ["a-v5 applied", "b-v2 stale"]);
    });
}

#[test]
fn an_erased_record_stays_erased_through_late_events_replays_and_restores() {
    // The first call becomes a dead letter. The second holds up the third, and fails too late.
    let gate = std::sync::Arc::new(std::sync::OnceLock::<()>::new());
    let opened = gate.clone();
    let mail = StandIn::start(move |call, _| {
        if call.header("ce-id") == "a-v2" {
            opened.wait();
        }
        Response::new(if call.header("ce-subject") == "a" { 500 } else { 200 }, "")
    });
    let rig = working_rig(&mail);
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let private = |version| Event::update("a", version).with("/data/name", "Private");
    edge.deliver([private(1), Event::update("b", 1)]);
    rig.finish_jobs("crm");
    let restore = rig.back_up();
    edge.deliver([private(2), private(3)]);
    mail.until_called(3);
    rig.settle("crm");
    let traces = "select 'record' from hookgate.records r where r::text like '%Private%'
                  union all select 'table' from customers where id = 'a'
                  union all select 'letter' from hookgate.dead_letters
                  union all select 'job' from hookgate.jobs";
    rig.text("erase a --source crm --dry-run", 0);
    assert_eq!(rig.rows(traces), ["record", "table", "letter", "job", "job"]);
    assert!(rig.text("erase nobody --source crm", 2).contains("--unseen"));
    assert!(rig.text("erase a --source crm", 0).contains("remove the last bytes of a by 2"));
    gate.set(()).unwrap();

    edge.deliver([private(9), private(10).with("/data/version", "none"), Event::update("b", 2)]);
    rig.text("replay --source crm --handler mail --since 1h", 0);
    rig.text("rebuild --source crm", 0);
    rig.finish_jobs("crm");
    assert!(
        !rig.text("trace a-v9", 0).contains("Private")
            && !rig.text("trace a", 0).contains("Private")
    );
    // What the user's statement wrote is theirs to remove, and a restore must not write it again.
    rig.rows("delete from audit where event in ('a-v2', 'a-v3')");
    through_restores(&rig, &restore, || {
        rig.until_rows(traces, &[]);
        assert_eq!(
            rig.rows("select event from audit where event between 'a-v2' and 'a-v9'"),
            [""; 0]
        );
        rig.until_rows(CUSTOMERS, &["b b-v2 2 f"]);
        assert_eq!(mail.event_ids().iter().filter(|id| id.starts_with('a')).count(), 2);
        assert_eq!(published(&rig, "a").1, None);
        assert_eq!(rig.topics.outcomes("crm").len(), 5);
    });
}

#[test]
fn an_erasure_that_a_foreign_key_holds_back_says_so_and_finishes_by_itself() {
    let rig = working_rig(&StandIn::accepting());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 1)]);
    rig.finish_jobs("crm");
    rig.rows(
        "create table orders (customer text references customers); insert into orders values ('a')",
    );
    let said = rig.text("erase a --source crm", 1);
    assert!(said.contains("still in customers"), "{said}");
    assert!(said.contains("waits for no row of orders with (customer) = (a)"), "{said}");
    assert_eq!(rig.rows("select state from hookgate.records"), ["null"]);
    assert_eq!(rig.rows("select step from hookgate.dead_letters"), [""; 0]);
    assert_eq!(rig.json("erase a --source crm", 1)["waiting_rows"], 1);

    rig.rows("delete from orders");
    rig.until_rows("select id from customers union all select id from hookgate.waiting_rows", &[]);
    rig.text("erase a --source crm", 0);
}

#[test]
fn an_erasure_that_a_trigger_refuses_says_so_and_is_finished_by_a_redrive() {
    let rig = working_rig(&StandIn::accepting());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 1)]);
    rig.finish_jobs("crm");
    rig.rows(
        "create function refuse() returns trigger language plpgsql as $$begin raise 'no'; end$$;
         create trigger keep before delete on customers for each row execute function refuse()",
    );
    assert_eq!(rig.json("erase a --source crm", 1)["tables_refusing"], 1);
    assert_eq!(rig.rows("select step from hookgate.dead_letters"), ["table:customers"]);

    rig.rows("drop trigger keep on customers");
    rig.text("dead-letters redrive --source crm --all", 0);
    assert_eq!(
        rig.rows("select from customers union all select from hookgate.dead_letters").len(),
        0
    );
}
