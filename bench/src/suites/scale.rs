//! Whether the consumer's rate and memory depend on its backlog or its ledger.

use anyhow::Result;

use super::backlog::{Drain, Feed, Rig};
use super::turns;
use crate::lab::{Lab, Site};
use crate::plan::{Cell, Contender, name};
use crate::report::Results;

const BACKLOG_EVENTS: u64 = 1_000_000;

/// It leaves Postgres nothing to catch up on during the samples.
pub fn fill_ledger(site: &Site, rows: u64) -> Result<()> {
    eprintln!("Filling a ledger with {rows} rows");
    site.database.execute(&include_str!("fill_ledger.sql").replace(":rows", &rows.to_string()))?;
    site.database.execute("vacuum (freeze, analyze) hookgate.events")?;
    site.database.execute("checkpoint")
}

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let events = lab.events(cells[0])?;
    let start = |cell: &Cell, ledger_rows: u64| {
        let site = Site::create(lab, cell.name, &[cell])?;
        if ledger_rows > 0 {
            fill_ledger(&site, ledger_rows)?;
        }
        Rig::start(Feed::start(lab, site, Contender::Hookgate)?)
    };
    let (backlog, ledgers): (Vec<_>, Vec<_>) =
        cells.iter().partition(|cell| cell.name == name::BACKLOG);

    for cell in backlog {
        let sample = start(cell, 0).and_then(|mut rig| {
            rig.warm_up(cell, &events)?;
            Ok(rig.drain(cell, &events, BACKLOG_EVENTS)?.0)
        });
        results.record(cell, Contender::Hookgate, sample);
    }

    let rows = |cell: &Cell| if cell.name == name::LARGE_LEDGER { 10_000_000 } else { 1_000_000 };
    let mut rigs: Vec<_> =
        ledgers.iter().map(|cell| start(cell, rows(cell))).collect::<Result<_>>()?;
    for (rig, cell) in rigs.iter_mut().zip(&ledgers) {
        rig.warm_up(cell, &events)?;
    }
    for turn in turns(lab, cells[0], rigs.len()) {
        let (rig, cell) = (&mut rigs[turn], ledgers[turn]);
        let count = rig.feed.size(cell, lab.plan.sample_time(cell));
        results.add(cell, Contender::Hookgate, rig.drain(cell, &events, count)?.0);
    }
    Ok(())
}
