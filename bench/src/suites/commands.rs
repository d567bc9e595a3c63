//! Each of the operator's commands, on a small source and on a large one.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use toml::toml;

use super::backlog::{Feed, Rig};
use super::toolbox::fill_letters;
use crate::events::{Events, filler};
use crate::lab::{Handler, Lab, Site};
use crate::load::{Load, Pace};
use crate::plan::{CELLS, Contender, Suite, name};

const SMALL_RECORDS: u64 = 1000;
/// One record in this many has a dead letter.
const RECORDS_FOR_A_LETTER: u64 = 100;
const IMPORTED: usize = 1000;

pub fn run(lab: &Lab, records: u64) -> Result<()> {
    let (small, large) = (time_each(lab, SMALL_RECORDS)?, time_each(lab, records)?);
    println!("| Command | ms with {SMALL_RECORDS} records | ms with {records} |\n|---|---|---|");
    for ((command, small), (_, large)) in small.into_iter().zip(large) {
        println!("| {command} | {} | {} |", small.as_millis(), large.as_millis());
    }
    Ok(())
}

fn time_each(lab: &Lab, records: u64) -> Result<Vec<(&'static str, Duration)>> {
    let cell = CELLS.iter().find(|cell| cell.is(Suite::Consumer, name::MAIN)).context("no cell")?;
    let (events, url) = (lab.events(cell)?, Handler::start(0)?.url);
    // No event has this type, so a replay only searches.
    let source = toml! {
        handlers = [{ name = "rare", on = "rare", url = url, secret = "whsec_YmVuY2htYXJr" }]
    };
    let site = Site::create_with(lab, &format!("commands{records}"), &[cell], &source)?;
    let mut rig = Rig::start(Feed::start(lab, site, Contender::Hookgate)?)?;
    // Not behind a gate, whose marker would end `.raw` with an offset that no consumer passes.
    let starts = rig.feed.site.topics.ends(&events, "raw")?;
    let mut load = Load::connect(rig.feed.edge.port, cell.connections, &events)?;
    let numbers = lab.send(&mut load, Pace::Count(records))?.events(&events);
    rig.await_drained(&rig.feed.written_since(&events, &starts)?)?;
    let site = &rig.feed.site;
    fill_letters(site, records / RECORDS_FOR_A_LETTER)?;
    site.database.execute("analyze")?;

    let (file, mut rng) = (site.config.with_extension("jsonl"), fastrand::Rng::with_seed(1));
    let lines = (0..IMPORTED).map(|_| filler::line_to_import(&mut rng) + "\n");
    fs::write(&file, lines.collect::<String>())?;
    let time = |(title, line, code): (_, String, _)| {
        let mut words = line.split(' ');
        let mut command = site.hookgate(words.next().unwrap_or_default());
        let began = Instant::now();
        let output = command.args(words).output()?;
        ensure!(output.status.code() == Some(code), "{line} ended so: {output:?}");
        eprintln!("{title}: {:.0?}", began.elapsed());
        Ok((title, began.elapsed()))
    };
    commands(&events, &numbers, &file.to_string_lossy()).into_iter().map(time).collect()
}

/// Each with a title, and with the exit code that is right.
fn commands(events: &Events, numbers: &[u64], file: &str) -> Vec<(&'static str, String, i32)> {
    let [oldest, newest] = [numbers[0], numbers[numbers.len() - 1]];
    let (event, record) = (events.event_id(oldest), events.record_id(oldest));
    let (recent, source) = (events.record_id(newest), "--source crm0");
    vec![
        ("`check`", "check".into(), 0),
        ("`migrate`", "migrate".into(), 0),
        ("`status`", "status".into(), 1),
        ("`waiting`", "waiting".into(), 0),
        ("`trace`, the oldest event", format!("trace {event}"), 0),
        ("`trace`, the oldest record", format!("trace {record}"), 0),
        ("`tail`, to the newest record", format!("tail --since 1d -n 1 --record {recent}"), 0),
        ("`dead-letters list`", "dead-letters list".into(), 0),
        ("`dead-letters show`", "dead-letters show 1".into(), 0),
        ("`dead-letters discard`, one", format!("dead-letters discard 1 {source}"), 0),
        (
            "`dead-letters redrive`, 1% of the records",
            format!("dead-letters redrive --all {source}"),
            0,
        ),
        ("`replay`, searching all", format!("replay --handler rare --since 1d {source}"), 1),
        ("`rebuild`, finding no fault", format!("rebuild {source}"), 0),
        ("`import`, 1,000 records", format!("import --records {file} {source}"), 0),
        ("`erase`", format!("erase {record} {source}"), 0),
    ]
}
