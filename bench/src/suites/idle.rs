//! What a consumer costs while its many sources have nothing to do.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::backlog::{Feed, Rig};
use crate::lab::{Lab, Site};
use crate::load::{Load, Pace};
use crate::plan::{Cell, Contender};
use crate::report::{Metric, Results, Sample};
use crate::usage;

/// A window is this many samples long, so that it holds the consumer's periodic work.
const WINDOW: u32 = 4;

pub fn run(lab: &Lab, cell: &'static Cell, results: &mut Results) -> Result<()> {
    let site = Site::create(lab, "idle", &[cell])?;
    let mut rig = Rig::start(Feed::start(lab, site, Contender::Hookgate)?)?;
    store_an_event_of_each(&mut rig, cell)?;
    rig.feed.edge.process.kill()?;
    for _ in 0..lab.plan.rounds {
        let sample = watch(rig.consumer.process.pid(), WINDOW * lab.plan.sample_time(cell));
        rig.consumer.process.ensure_running()?;
        results.add(cell, Contender::Hookgate, sample?);
    }
    Ok(())
}

/// A consumer that had not taken up its sources would be cheap for the wrong reason.
fn store_an_event_of_each(rig: &mut Rig, cell: &Cell) -> Result<()> {
    let (feed, events) = (&rig.feed, rig.feed.lab.events(cell)?);
    let starts = feed.site.topics.ends(&events, "raw")?;
    let mut load = Load::connect(feed.edge.port, cell.connections, &events)?;
    let run = feed.edge.explain(feed.lab.send(&mut load, Pace::Count(cell.shape.sources)))?;
    let ends = feed.written_since(&events, &starts)?;
    rig.await_drained(&ends)?;
    let stored = rig.feed.site.database.check(Contender::Hookgate, &events, &run.events(&events));
    rig.consumer.explain(stored)
}

fn watch(pid: u32, window: Duration) -> Result<Sample> {
    usage::reset_peak_memory(&[pid])?;
    let (before, start) = (usage::cpu(&[pid])?, Instant::now());
    std::thread::sleep(window);
    let used = usage::cpu(&[pid])?.saturating_sub(before);
    let mut sample = Sample::default();
    sample.set(Metric::CoreShare, 100.0 * used.div_duration_f64(start.elapsed()));
    sample.set(Metric::Memory, usage::peak_memory_mib(&[pid])?);
    Ok(sample)
}
