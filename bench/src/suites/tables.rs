//! Three mapped tables, with foreign keys and without, filled from a backlog in random order.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use toml::{Table, toml};

use super::backlog::{Feed, Rig};
use super::turns;
use crate::events::{Events, KINDS, Shuffle};
use crate::lab::{Database, Lab, Meter, Site};
use crate::plan::{Cell, Contender, name};
use crate::report::{Results, Sample};

/// How long the waiting rows may go without getting fewer.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(15);

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let (mut rigs, mut events) = (Vec::new(), lab.events(cells[0])?);
    for cell in cells {
        let rig = start(lab, cell, &mut events);
        rigs.push(results.or_note(&format!("tables {} hookgate", cell.name), rig));
    }
    for turn in turns(lab, cells[0], rigs.len()) {
        let (Some(rig), cell) = (&mut rigs[turn], cells[turn]) else { continue };
        let sample = drain(rig, cell, &mut events, lab.plan.sample_time(cell));
        if !results.record(cell, Contender::Hookgate, sample) {
            rigs[turn] = None;
        }
    }
    Ok(())
}

fn start<'a>(lab: &'a Lab<'a>, cell: &Cell, events: &mut Events) -> Result<Rig<'a>> {
    // Children come first, so that the config's order is no help.
    let tables: Vec<_> = KINDS.into_iter().rev().map(mapping).collect();
    let source = toml! {
        kind = "{type:1}"
        tables = tables
    };
    let site = Site::create_with(lab, cell.name, &[cell], &source)?;
    for (index, kind) in KINDS.into_iter().enumerate() {
        let key = match index {
            1.. if cell.name == name::RELATED => format!("references {}s", KINDS[index - 1]),
            _ => String::new(),
        };
        site.database.execute(&format!(
            "create table public.{kind}s (id text primary key, version bigint not null,
                                          parent text not null {key}, status text, total bigint)"
        ))?;
    }
    let mut rig = Rig::start(Feed::start(lab, site, Contender::Hookgate)?)?;
    let (warm_up, began) = (lab.warm_up_time(Contender::Hookgate), Instant::now());
    loop {
        drain(&mut rig, cell, events, warm_up.min(Duration::from_secs(1)))?;
        if began.elapsed() >= warm_up {
            return Ok(rig);
        }
    }
}

fn mapping(kind: &str) -> Table {
    toml! {
        name = (format!("public.{kind}s"))
        kind = kind
        key = "id"
        version = "version"
        columns = { parent = "/parent", status = "/status", total = "/total" }
    }
}

/// Times a backlog for `time`, checks the rows, and leaves the tables empty.
fn drain(rig: &mut Rig, cell: &Cell, events: &mut Events, time: Duration) -> Result<Sample> {
    let (lab, customers) = (rig.feed.lab, rig.feed.size(cell, time) / KINDS.len() as u64);
    let count = customers * KINDS.len() as u64;
    events.shuffle = Shuffle::new(lab.next_number(), customers);
    let published = rig.feed.site.topics.ends(events, "events")?;
    let backlog = rig.feed.fill(cell, events, count)?;

    let meter = Meter::start(lab, &[rig.consumer.process.pid()])?;
    let start = Instant::now();
    backlog.gate.open()?;
    rig.await_drained(&backlog.ends)?;
    let database = &rig.feed.site.database;
    rig.consumer.explain(await_waiting_rows(database))?;
    let sample = meter.stop(count, start.elapsed())?;

    rig.consumer.explain(check_rows(database, events, &backlog.numbers))?;
    rig.check_and_trim(events, backlog.numbers, &published, &backlog.ends)?;
    database.execute(&format!("truncate {}", KINDS.map(|kind| format!("{kind}s")).join(", ")))?;
    database.clear(Contender::Hookgate)?;
    Ok(sample)
}

/// Offsets are committed past a row that waits for its parent, so they do not show the end.
fn await_waiting_rows(database: &Database) -> Result<()> {
    // `--hookgate` may name a binary that has no such table.
    if database.count("select count(to_regclass('hookgate.waiting_rows'))", &[])? == 0 {
        return Ok(());
    }
    let mut fewest = (usize::MAX, Instant::now());
    loop {
        match database.count("select count(*) from hookgate.waiting_rows", &[])? {
            0 => return Ok(()),
            rows if rows < fewest.0 => fewest = (rows, Instant::now()),
            rows => ensure!(fewest.1.elapsed() < PATIENCE, "stuck with {rows} waiting rows"),
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Fails unless each table has exactly its kind's records, and nothing was dead-lettered.
fn check_rows(database: &Database, events: &Events, numbers: &[u64]) -> Result<()> {
    let letters = database.count("select count(*) from hookgate.dead_letters", &[])?;
    ensure!(letters == 0, "{letters} dead letters for {} events", numbers.len());
    for (index, kind) in KINDS.into_iter().enumerate() {
        let numbers = numbers.iter().copied().filter(|&n| events.member(n).kind == index);
        let (ids, versions, parents): (Vec<_>, Vec<_>, Vec<_>) =
            numbers.map(|n| (events.record_id(n), n.cast_signed(), events.parent_id(n))).collect();
        let matching = format!(
            "select count(*) from unnest($1::text[], $2::int8[], $3::text[]) sent (id, version, parent)
             join {kind}s using (id, version, parent) where status is not null and total is not null"
        );
        let right = database.count(&matching, &[&ids, &versions, &parents])?;
        let all = database.count(&format!("select count(*) from {kind}s"), &[])?;
        let due = ids.len();
        ensure!(
            right == due && all == due,
            "{kind}s has {all} rows, with {right} of {due} records"
        );
    }
    Ok(())
}
