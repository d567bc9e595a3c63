//! What an earlier release stored is whole for this one. `tests/formats/record.rs` made the files,
//! and shows the history behind each record's name.

use std::fs::{self, File};
use std::path::PathBuf;

use flate2::read::GzDecoder;

use crate::rig::{Event, Recording, Response, Rig, Server, StandIn, eventually};

const CUSTOMERS: &str = "select id, name, version from customers order by id";
const LETTERS: &str = "select step from hookgate.dead_letters order by step collate \"C\"";
const RECORDED_OUTCOMES: [&str; 11] = [
    "deleted-v1 applied",
    "deleted-v5 applied",
    "doomed-v1 applied",
    "erased-v1 applied",
    "kept-v1 stale",
    "kept-v5 applied",
    "refused-v1 applied",
    "unaudited-v1 applied",
    "unmailed-v1 applied",
    "waiting-v1 applied",
    "waiting-v2 applied",
];

fn file(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/formats/1", name].iter().collect()
}

fn text(name: &str) -> String {
    fs::read_to_string(file(name)).unwrap()
}

/// The recorded deployment without its spool, and the handler and API that it calls.
fn restore(prefix: &str) -> (Rig, Recording, StandIn) {
    let outside = StandIn::start(|_, _| Response::new(200, r#"{"version": 2, "name": "fetched"}"#));
    let rig = Rig::named(prefix, &text("sources.toml").replace("{url}", &outside.url));
    let recording: Recording = serde_json::from_str(&text("topics.json")).unwrap();
    recording.restore(&rig, text("database.sql"));
    // An upgrade keeps the table's OID, and its clock is never behind that of the recording.
    rig.rows(
        "update hookgate.table_fills set relation = 'customers'::regclass;
         update hookgate.jobs set run_at = now() where run_at > now();
         update hookgate.queues set lease_until = now()",
    );
    (rig, recording, outside)
}

/// The events that the handler got, with those of each record in the order of their calls.
fn mailed(outside: &StandIn) -> Vec<String> {
    let mut calls = outside.calls();
    calls.retain(|call| call.path == "/mail");
    calls.sort_by_key(|call| call.header("ce-subject").to_owned());
    calls.iter().map(|call| call.header("ce-id").to_owned()).collect()
}

/// What `.events` has got since the recording.
fn new_outcomes(rig: &Rig) -> Vec<String> {
    let mut outcomes = rig.topics.outcomes("crm");
    for old in RECORDED_OUTCOMES {
        let index = outcomes.iter().position(|outcome| outcome == old);
        outcomes.remove(index.unwrap_or_else(|| panic!("{old} is not among {outcomes:?}")));
    }
    outcomes
}

/// Sends events that only what was stored before can keep from changing a row.
fn check_guards(rig: &Rig, edge: &Server) {
    let rows = "select id, version, deleted, state from hookgate.records
                where source = 'crm' order by id";
    let (before, mut outcomes) = ((rig.rows(rows), rig.rows(CUSTOMERS)), new_outcomes(rig));
    let old_ids = ["kept-v1", "kept-v5", "deleted-v1", "imported-v1"];
    edge.deliver(old_ids.map(|id| Event::update("kept", 9).with("/id", id)));
    edge.deliver([Event::update("kept", 4), Event::update("deleted", 4)]);
    edge.deliver([Event::update("erased", 9), Event::update("doomed", 9)]);
    rig.finish_jobs("crm");
    assert_eq!((rig.rows(rows), rig.rows(CUSTOMERS)), before);
    outcomes.extend(["deleted-v4 stale".into(), "kept-v4 stale".into()]);
    outcomes.sort();
    assert_eq!(new_outcomes(rig), outcomes);

    // Each field of a partial record has its own version.
    let late = Event::update("p", 3).with("/data/city", "Rome").with("/data/phone", "123");
    assert_eq!(edge.post_signed("profiles", &late.body()).status, 200);
    rig.settle("profiles");
    let profile = "select state->>'name', state->>'city', state->>'phone' from hookgate.records
                   where source = 'profiles'";
    assert_eq!(rig.rows(profile), ["p-v5 Oslo 123"]);
}

#[test]
fn what_the_first_release_stored_is_whole_and_its_unfinished_work_is_done() {
    let (rig, _, outside) = restore(Recording::PREFIX);
    let spool = rig.dir.path().join("hookgate-spool");
    fs::create_dir(&spool).unwrap();
    let mut packed = GzDecoder::new(File::open(file("spool.redb.gz")).unwrap());
    std::io::copy(&mut packed, &mut File::create(spool.join("0.redb")).unwrap()).unwrap();
    let audit = "select event from audit order by event collate \"C\"";
    let mut audited = rig.rows(audit);

    // The backlog, the spool and the jobs are finished, and nothing else runs again.
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    eventually(&2.0, || edge.metric("edge_spool_drained_total"));
    rig.finish_jobs("crm");
    let customers = [
        "backlog backlog-v1 1",
        "kept kept-v5 5",
        "spooled spooled-v1 1",
        "unaudited unaudited-v1 1",
        "unmailed unmailed-v1 1",
        "waiting waiting-v2 2",
    ];
    assert_eq!(rig.rows(CUSTOMERS), customers);
    rig.until_rows("select state->>'name' from hookgate.records where id = 'n'", &["fetched"]);
    assert_eq!(mailed(&outside), ["backlog-v1", "spooled-v1", "waiting-v1", "waiting-v2"]);
    assert_eq!(new_outcomes(&rig), ["backlog-v1 applied", "spooled-v1 applied"]);
    audited.extend(["backlog-v1".into(), "spooled-v1".into()]);
    audited.sort();
    assert_eq!(rig.rows(audit), audited);
    assert!(rig.text("trace kept", 0).contains("kept-v1"));

    check_guards(&rig, &edge);

    assert_eq!(rig.rows(LETTERS), ["handler:mail", "parse", "sql:audit", "table:customers"]);
    rig.rows(
        "alter table customers drop constraint refuses; alter table audit drop constraint refuses",
    );
    assert_eq!(rig.json("dead-letters redrive --source crm --all", 1)["still_unparseable"], 1);
    rig.finish_jobs("crm");
    let letters = "select step, convert_from(body, 'utf8') from hookgate.dead_letters";
    assert_eq!(rig.rows(letters), [r#"parse {"id": "cut off"#]);
    assert_eq!(rig.rows("select name from customers where id = 'refused'"), ["refused-v1"]);
    assert_eq!(rig.rows("select outcome from audit where event = 'unaudited-v1'"), ["applied"]);
    assert_eq!(mailed(&outside).iter().filter(|id| *id == "unmailed-v1").count(), 1);
}

#[test]
fn the_topics_of_the_first_release_fill_a_lost_database_again() {
    let (rig, recording, _outside) = restore("refilled");
    let live = "select source, id, version, state from hookgate.records
                where not deleted and id not in ('backlog', 'doomed') order by source, id";
    let before = rig.rows(live);
    recording.expire_consumed(&rig);
    rig.rows("drop schema hookgate cascade");

    let (edge, _consumer) = (rig.edge(), rig.consumer());
    rig.finish_jobs("crm");
    rig.settle("profiles");
    assert_eq!(rig.rows(live), before);
    assert_eq!(new_outcomes(&rig), ["backlog-v1 applied"]);
    check_guards(&rig, &edge);
}
