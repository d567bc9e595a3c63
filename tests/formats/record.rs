//! Runs a release's binary, and records all that it stores for `tests/blackbox/upgrade.rs`.
//!
//! Usage: `record-formats BINARY FOLDER`

#[allow(dead_code, unused_imports)]
#[path = "../blackbox/rig/mod.rs"]
mod rig;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use flate2::Compression;
use flate2::write::GzEncoder;
use hookgate_devstack::Port;
use rig::{Event, Recording, Response, Rig, Server, StandIn};

const SOURCES: &str = include_str!("sources.toml");
/// Each check makes one dead letter.
const TABLES: &str = "
    create table customers (id text primary key, name text, version bigint not null,
                            constraint refuses check (id <> 'refused'));
    create table audit (event text, outcome text, constraint refuses check (event <> 'unaudited-v1'))";

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let [binary, folder] = &arguments[..] else {
        eprintln!("usage: record-formats BINARY FOLDER");
        return ExitCode::FAILURE;
    };
    rig::BINARY.set(binary.clone()).unwrap();
    let outside = StandIn::start(|call, _| {
        // These calls never end, so their jobs stay.
        while call.path != "/mail" || call.header("ce-subject") == "waiting" {
            std::thread::park();
        }
        Response::new(if call.header("ce-subject") == "unmailed" { 500 } else { 200 }, "")
    });
    let mut rig = Rig::named(Recording::PREFIX, &SOURCES.replace("{url}", &outside.url));
    rig.rows(TABLES);

    let (edge, consumer) = (rig.edge(), rig.consumer());
    store_history(&rig, &edge);
    open_jobs(&rig, &edge);
    consumer.kill();
    leave_backlog(&rig, &edge);
    edge.stop();
    leave_spool(&mut rig);
    save(&rig, folder);
    ExitCode::SUCCESS
}

fn store_history(rig: &Rig, edge: &Server) {
    edge.deliver([Event::update("kept", 5), Event::update("kept", 1), Event::update("kept", 5)]);
    edge.deliver([Event::update("deleted", 1), Event::delete("deleted", 5)]);
    let records = ["erased", "doomed", "refused", "unaudited", "unmailed"];
    edge.deliver(records.map(|record| Event::update(record, 1)));
    assert_eq!(edge.post_signed("crm", br#"{"id": "cut off"#).status, 400);
    for event in [Event::update("p", 1), Event::update("p", 5).with("/data/city", "Oslo")] {
        assert_eq!(edge.post_signed("profiles", &event.body()).status, 200);
    }
    rig.settle("profiles");
    rig.finish_jobs("crm");

    let ids = rig.dir.path().join("ids");
    fs::write(&ids, "imported-v1\n").unwrap();
    run(rig, &["import", "--source", "crm", "--event-ids", ids.to_str().unwrap()], 0);
    run(rig, &["erase", "erased", "--source", "crm"], 0);
    rig.finish_jobs("crm");
}

/// Two calls of one record, and a fetch.
fn open_jobs(rig: &Rig, edge: &Server) {
    edge.deliver([Event::update("waiting", 1), Event::update("waiting", 2)]);
    assert_eq!(edge.post_signed("notices", &Event::update("n", 1).body()).status, 200);
    rig.settle("notices");
    rig.settle("crm");
    rig.until_rows("select count(*) from hookgate.jobs", &["3"]);
}

fn leave_backlog(rig: &Rig, edge: &Server) {
    edge.deliver([Event::update("backlog", 1), Event::update("kept", 5)]);
    // It exits 1, since no consumer is there to finish it.
    run(rig, &["erase", "doomed", "--source", "crm", "--wait", "0"], 1);
}

fn leave_spool(rig: &mut Rig) {
    let no_broker = Port::reserve().unwrap();
    let brokers = std::mem::replace(&mut rig.brokers, format!("127.0.0.1:{}", no_broker.number()));
    let edge = rig.edge();
    edge.deliver([Event::update("spooled", 1), Event::update("kept", 5)]);
    edge.kill();
    rig.brokers = brokers;
}

fn run(rig: &Rig, arguments: &[&str], code: i32) {
    let output = rig.run(arguments);
    assert_eq!(output.status.code(), Some(code), "{arguments:?}: {output:?}");
}

fn save(rig: &Rig, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("sources.toml"), SOURCES).unwrap();
    fs::write(folder.join("database.sql"), dump(rig)).unwrap();
    let topics =
        serde_json::to_string_pretty(&Recording::of(rig, &["crm", "notices", "profiles"])).unwrap();
    fs::write(folder.join("topics.json"), topics + "\n").unwrap();

    let mut spool = File::open(rig.dir.path().join("hookgate-spool/0.redb")).unwrap();
    let packed = File::create(folder.join("spool.redb.gz")).unwrap();
    let mut packed = GzEncoder::new(packed, Compression::best());
    std::io::copy(&mut spool, &mut packed).unwrap();
    packed.finish().unwrap();
}

/// Plain statements, without what only psql or one version of Postgres understands.
fn dump(rig: &Rig) -> String {
    let output = Command::new(Rig::postgres_program("pg_dump"))
        .args(["--inserts", "--no-owner", "--no-toast-compression", &rig.postgres_url])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let is_needed = |line: &&str| {
        !line.is_empty() && !["--", "\\", "SET "].iter().any(|start| line.starts_with(start))
    };
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().filter(is_needed).flat_map(|line| [line, "\n"]).collect()
}
