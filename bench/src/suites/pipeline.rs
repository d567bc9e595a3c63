//! Edge and consumer at work together.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::backlog::{Feed, Rig};
use super::steady::{Steady, Timings};
use super::turns;
use crate::events::Events;
use crate::lab::{Lab, Meter, Site};
use crate::load::{Load, Pace, Run};
use crate::plan::{Cell, Contender, STEADY_RATE};
use crate::report::{Metric, Results, Sample};

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let mut rigs = Vec::new();
    for contender in lab.plan.contenders(cells[0]) {
        let site =
            Site::create(lab, &format!("{}-{}", contender.name(), cells[0].site_name()), cells)?;
        rigs.push(Rig::start(Feed::start(lab, site, contender)?)?);
    }
    for cell in cells {
        let events = lab.events(cell)?;
        let measure = if cell.is_steady { at_steady_rate } else { at_full_speed };
        // The broker's code for small transactions is cold even after the other suites, and at
        // this rate it takes long to be compiled.
        let warm_up = match cell.is_steady {
            true => 4 * Duration::from_secs(lab.plan.warm_up.into()),
            false => lab.warm_up_time(Contender::Hookgate),
        };
        let warm_up = (warm_up / rigs.len() as u32).max(lab.plan.sample_time(cell));
        for rig in &mut rigs {
            measure(lab, rig, cell, &events, warm_up)?;
        }
        for turn in turns(lab, cell, rigs.len()) {
            let rig = &mut rigs[turn];
            let contender = rig.feed.contender;
            rig.feed.site.database.clear(contender)?;
            let [both, edge, consumer] =
                measure(lab, rig, cell, &events, lab.plan.sample_time(cell))?;
            results.add(cell, contender, both);
            if contender == Contender::Hookgate {
                results.add_part(cell, "its edge", edge);
                results.add_part(cell, "its consumer", consumer);
            }
        }
    }
    Ok(())
}

/// For both together, the edge and the consumer.
struct Meters<'a>([Meter<'a>; 3]);

impl<'a> Meters<'a> {
    fn start(lab: &'a Lab, rig: &Rig) -> Result<Self> {
        let (edge, consumer) = (rig.feed.edge.process.pid(), rig.consumer.process.pid());
        let meter = |pids: &[u32]| Meter::start(lab, pids);
        Ok(Self([meter(&[edge, consumer])?, meter(&[edge])?, meter(&[consumer])?]))
    }

    fn stop(self, run: &Run, elapsed: Duration) -> Result<[Sample; 3]> {
        ensure!(!run.acks.is_empty(), "all {} requests were refused", run.refused);
        let [both, edge, consumer] = self.0.map(|meter| meter.stop(run.acks.len() as u64, elapsed));
        let [mut both, mut edge, mut consumer] = [both?, edge?, consumer?];
        for shared in [
            Metric::Rate,
            Metric::KafkaCpu,
            Metric::KafkaWrites,
            Metric::KafkaBytes,
            Metric::PostgresCpu,
            Metric::HarnessCpu,
            Metric::Noise,
        ] {
            edge.unset(shared);
            consumer.unset(shared);
        }
        both.set(Metric::Refused, run.refused as f64);
        edge.set_latencies(run.latencies());
        Ok([both, edge, consumer])
    }
}

fn at_full_speed(
    lab: &Lab,
    rig: &mut Rig,
    cell: &Cell,
    events: &Events,
    time: Duration,
) -> Result<[Sample; 3]> {
    let (starts, published) =
        (rig.feed.site.topics.ends(events, "raw")?, rig.feed.site.topics.ends(events, "events")?);
    let mut load = Load::connect(rig.feed.edge.port, cell.connections, events)?;
    let meters = Meters::start(lab, rig)?;
    let start = Instant::now();
    let run = rig.feed.edge.explain(lab.send(&mut load, Pace::Count(rig.feed.size(cell, time))))?;
    let ends = rig.feed.written_since(events, &starts)?;
    rig.await_drained(&ends)?;
    let samples = meters.stop(&run, start.elapsed())?;
    rig.check_and_trim(events, run.events(events), &published, &ends)?;
    Ok(samples)
}

fn at_steady_rate(
    lab: &Lab,
    rig: &mut Rig,
    cell: &Cell,
    events: &Events,
    length: Duration,
) -> Result<[Sample; 3]> {
    let mut steady = Steady::prepare(rig, cell, events)?;
    let meters = Meters::start(lab, rig)?;
    let Timings { run, from_post, from_ack } = steady.send(rig, STEADY_RATE, length)?;
    let [mut both, edge, mut consumer] = meters.stop(&run, run.elapsed)?;
    both.set_latencies(from_post);
    consumer.set_latencies(from_ack);
    steady.check(rig, &run)?;
    Ok([both, edge, consumer])
}
