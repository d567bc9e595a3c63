//! What `import` reports, and `import --force`.

use serde_json::{Value, json};

use crate::rig::{CRM, Event, Rig, StandIn};
use crate::toolbox::{CUSTOMERS, ROWS, working_rig};
use crate::toolbox_status::add_waiting_row;

/// The command that imports these IDs and versions. Each record's name is `imported`.
fn import_of(rig: &Rig, records: &[(&str, i64)]) -> String {
    let line = |(id, version): &(&str, i64)| {
        json!({"id": id, "version": version, "state": {"name": "imported"}}).to_string() + "\n"
    };
    let path = rig.dir.path().join(format!("{}.jsonl", fastrand::u32(..)));
    std::fs::write(&path, records.iter().map(line).collect::<String>()).unwrap();
    format!("import --source crm --records {}", path.display())
}

fn counts<const N: usize>(report: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| report[name].as_u64().unwrap_or(0))
}

#[test]
fn import_counts_this_runs_outcomes_and_fails_for_its_own_dead_letters() {
    let rig = working_rig(&StandIn::accepting());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("newer", 5), Event::update("gone", 1)]);
    rig.finish_jobs("crm");
    rig.text("erase gone --source crm", 0);
    rig.rows(
        "alter table customers add check (id <> 'unmapped');
         alter table hookgate.records add check (id <> 'unstored')",
    );
    let import = import_of(&rig, &[("unmapped", 1)]);
    assert_eq!(counts(&rig.json(&import, 1), ["applied", "new_dead_letters"]), [1, 1]);

    let ids = ["unmapped", "a", "newer", "b", "a", "gone", "unstored"];
    let report = rig.json(&import_of(&rig, &ids.map(|id| (id, 1))), 1);
    assert_eq!(counts(&report, ["already_done", "sent", "new_dead_letters"]), [1, 6, 1]);
    let outcomes = ["applied", "stale", "erased", "dead_letter", "duplicate"];
    assert_eq!(counts(&report, outcomes), [2, 1, 1, 1, 1]);

    add_waiting_row(&rig, "table:elsewhere", "a", "a row of plans with (id) = (1)");
    let said = rig.text(&import_of(&rig, &[("c", 1)]), 0);
    let words: Vec<_> = said.split_whitespace().collect();
    for expected in ["applied 1", "waiting rows 1", "hookgate waiting --source crm"] {
        assert!(words.join(" ").contains(expected), "{said}");
    }
    assert!(!said.contains("--force"), "{said}");
}

#[test]
fn import_counts_a_file_of_several_chunks_exactly() {
    let rig = Rig::new(CRM);
    let _consumer = rig.consumer();
    let ids: Vec<_> = (0..5000).map(|id| id.to_string()).collect();
    let versions = [2, 1].into_iter().flat_map(|v| ids.iter().map(move |id| (&id[..], v)));
    let lines: Vec<_> = versions.chain([("0", 2)]).collect();
    let report = rig.json(&import_of(&rig, &lines), 0);
    assert_eq!(counts(&report, ["applied", "stale"]), [5000, 5000]);
    assert_eq!(counts(&report, ["already_done", "duplicate"]).iter().sum::<u64>(), 1);
}

#[test]
fn force_overrules_a_wrong_version_each_time_that_it_is_run() {
    let rig = working_rig(&StandIn::accepting());
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 900)]);
    rig.finish_jobs("crm");
    let import = import_of(&rig, &[("a", 3)]);
    let report = rig.json(&import, 0);
    assert_eq!(counts(&report, ["applied", "stale"]), [0, 1]);
    assert!(report["notes"][0].as_str().unwrap().contains("--force"), "{report}");

    let force = format!("{import} --force");
    assert_eq!(rig.json(&format!("{force} --dry-run"), 0)["sent"], 1);
    assert_eq!(rig.rows(CUSTOMERS), ["a a-v900 900 f"]);
    for next in [4, 5] {
        assert_eq!(counts(&rig.json(&force, 0), ["applied", "already_done"]), [1, 0]);
        assert_eq!(rig.rows(CUSTOMERS), ["a imported 3 f"]);
        edge.deliver([Event::update("a", next)]);
        rig.until_rows(CUSTOMERS, &[&format!("a a-v{next} {next} f")]);
    }
    assert_eq!(rig.json(&import, 0)["already_done"], 1);
}

#[test]
fn rebuild_does_not_bring_back_a_version_that_force_overruled() {
    let mut rig = Rig::new(CRM);
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("a", 900).with("/revision", 900)]);
    rig.text(&format!("{} --force", import_of(&rig, &[("a", 3)])), 0);
    edge.deliver([Event::update("a", 1).with("/revision", 4)]);
    rig.settle("crm");
    assert_eq!(rig.rows(ROWS), ["a 3 f imported"]);

    rig.config = rig.config.replace("/data/version", "/revision");
    rig.text("rebuild --source crm", 0);
    assert_eq!(rig.rows(ROWS), ["a 4 f a-v1"]);
}
