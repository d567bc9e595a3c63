//! A healthy source's latency, beside a neighbour that is well, locked, slow or failing.

use std::time::Duration;

use anyhow::{Result, ensure};
use toml::toml;

use super::backlog::{Feed, Rig};
use super::consumer::{create_invoice_table, invoice_mapping};
use super::neighbour::{self, Condition, Neighbour};
use super::steady::Steady;
use super::turns;
use crate::events::Events;
use crate::lab::{Lab, Meter, Site};
use crate::plan::{Cell, Contender, name};
use crate::report::{Metric, Results, Sample};

const HEALTHY_RATE: f64 = 500.0;

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let (mut pair, mut starts, mut failed) = (None, 0, vec![false; cells.len()]);
    for turn in turns(lab, cells[0], cells.len()) {
        let cell = cells[turn];
        if failed[turn] {
            continue;
        }
        let running = match &mut pair {
            Some(running) => running,
            None => {
                starts += 1;
                pair.insert(Pair::start(lab, &format!("isolation{starts}"), cell, starts == 1)?)
            }
        };
        let condition = match cell.name {
            name::LOCKED => Condition::Locked,
            name::SLOW => Condition::Slow,
            name::FAILING => Condition::Failing,
            _ => Condition::Well,
        };
        // Twice the usual length, so that a sample holds the consumer's timeouts and retries.
        let samples = running.measure(cell, condition, 2 * lab.plan.sample_time(cell));
        match results.or_note(&format!("isolation {} hookgate", cell.name), samples) {
            Some([healthy, neighbour]) => {
                results.add(cell, Contender::Hookgate, healthy);
                results.add_part(cell, "its neighbour", neighbour);
            }
            // A stalled consumer would spoil the other cells.
            None => (pair, failed[turn]) = (None, true),
        }
    }
    Ok(())
}

/// Two sources in one consumer.
struct Pair<'a> {
    healthy: Events,
    neighbour: Neighbour,
    rig: Rig<'a>,
}

impl<'a> Pair<'a> {
    fn start(lab: &'a Lab<'a>, prefix: &str, cell: &Cell, is_first: bool) -> Result<Self> {
        let (healthy, other) = (lab.events(cell)?.of_source(0), lab.events(cell)?.of_source(1));
        let site = Site::create_each(lab, prefix, &[cell], |source| {
            if source == healthy.sources()[0] {
                return invoice_mapping("public.invoices");
            }
            let mut keys = invoice_mapping(neighbour::TABLE);
            keys.extend(toml! {
                // With the default, a failing source would pause, and then cost nothing.
                max_dead_letters = 1_000_000
                sql = [{ name = "work", statement = (neighbour::STATEMENT) }]
            });
            keys
        })?;
        create_invoice_table(&site, "public.invoices")?;
        create_invoice_table(&site, neighbour::TABLE)?;
        let neighbour = Neighbour::create(&site, other)?;
        let rig = Rig::start(Feed::start(lab, site, Contender::HookgateTable)?)?;

        // The broker's code for small transactions takes long to be compiled, but only once.
        let warm_up = Duration::from_secs(if is_first { 2 * lab.plan.warm_up } else { 0 }.into());
        let mut pair = Self { healthy, neighbour, rig };
        pair.measure(cell, Condition::Well, warm_up.max(lab.plan.sample_time(cell)))?;
        Ok(pair)
    }

    /// A sample of the healthy source, and one of the neighbour.
    fn measure(
        &mut self,
        cell: &Cell,
        condition: Condition,
        length: Duration,
    ) -> Result<[Sample; 2]> {
        let Self { healthy, neighbour, rig } = self;
        let spell = neighbour.prepare(rig, cell, condition)?;
        let mut steady = Steady::prepare(rig, cell, healthy)?;
        let meter = Meter::start(rig.feed.lab, &[rig.consumer.process.pid()])?;
        let (timings, traffic) =
            neighbour.beside(rig, &spell, || steady.send(rig, HEALTHY_RATE, length))?;
        let run = timings.run;
        let mut sample = meter.stop(run.acks.len() as u64, run.elapsed)?;
        // These would charge the healthy source's events with the neighbour's work.
        for metric in [Metric::Cpu, Metric::KafkaCpu, Metric::PostgresCpu, Metric::HarnessCpu] {
            sample.unset(metric);
        }
        ensure!(
            run.refused == 0,
            "the edge refused {} of the healthy source's events",
            run.refused
        );
        sample.set_latencies(timings.from_post);

        let mut beside = Sample::default();
        beside.set(Metric::Rate, traffic.stored_per_second);
        neighbour.recover(rig, spell, traffic)?;
        steady.check(rig, &run)?;
        Ok([sample, beside])
    }
}
