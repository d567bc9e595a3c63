//! From a signed POST to its 200, with no consumer running.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::turns;
use crate::events::{Events, FIRST_NUMBER};
use crate::lab::{Lab, Meter, Server, Site};
use crate::load::{Load, Pace};
use crate::plan::{Cell, Contender, STEADY_RATE, Suite, name};
use crate::report::{Metric, Results, Sample};

/// Unmeasured load before each sample, which lets new connections settle.
const LEAD_IN: Duration = Duration::from_millis(250);
/// Warm-up comes in pieces this long, between which the disk is freed.
const WARM_UP_PIECE: Duration = Duration::from_secs(5);

struct Edge<'a> {
    lab: &'a Lab<'a>,
    site: &'a Site<'a>,
    contender: Contender,
    server: Server,
}

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let site = Site::create(lab, &cells[0].site_name(), cells)?;
    let mut edges = Vec::new();
    for contender in lab.plan.contenders(cells[0]) {
        let server =
            results.or_note(&format!("edge {}", contender.name()), site.start_edge(contender));
        edges.extend(server.map(|server| Edge { lab, site: &site, contender, server }));
    }

    for (index, cell) in cells.iter().enumerate() {
        let events = lab.events(cell)?;
        edges.retain(|edge| lab.plan.contenders(cell).contains(&edge.contender));
        let length = lab.plan.sample_time(cell);
        let pace = match cell.name {
            name::LATENCY => {
                let rate = latency_rate(lab, results);
                let Some(per_second) = results.or_note("edge latency", rate) else { continue };
                Pace::Fixed { per_second, length }
            }
            _ if cell.is_steady => Pace::Fixed { per_second: STEADY_RATE, length },
            _ => Pace::Closed(length),
        };
        // One that fails sits out the rest of this cell only.
        let mut fit = Vec::new();
        for edge in &edges {
            let time = lab.warm_up_time(edge.contender) / if index == 0 { 1 } else { 10 };
            let outcome = edge.server.explain(edge.warm_up(cell, &events, time));
            fit.push(results.or_note(&format!("edge {}", cell.name), outcome).is_some());
        }
        // The broker is slow for the suite's first sample, whoever takes it.
        for (edge, fit) in edges.iter().zip(&mut fit).filter(|(_, fit)| **fit && index == 0) {
            let discarded = edge.server.explain(edge.sample(cell, &events, pace));
            *fit = results.or_note(&format!("edge {}", cell.name), discarded).is_some();
        }
        for turn in turns(lab, cell, edges.len()) {
            let edge = &edges[turn];
            if fit[turn] {
                let sample = edge.server.explain(edge.sample(cell, &events, pace));
                fit[turn] = results.record(cell, edge.contender, sample);
            }
        }
    }
    Ok(())
}

fn latency_rate(lab: &Lab, results: &Results) -> Result<f64> {
    let main = results.cell(Suite::Edge, name::MAIN);
    let top = main.best_peer(Metric::Rate).map(|(_, rate)| rate);
    let top = top.or(main.median(Contender::Hookgate, Metric::Rate));
    let rate = lab.plan.rate.map(f64::from).or(top.map(|top| top / 2.0));
    rate.context("without hookgate or a peer, the latency cell needs --rate")
}

impl Edge<'_> {
    fn warm_up(&self, cell: &Cell, events: &Events, mut time: Duration) -> Result<()> {
        if self.contender != Contender::Bare {
            let status = Load::connect(self.server.port, 1, events)?.forge(FIRST_NUMBER)?;
            ensure!(status == 401, "a forged request got {status}");
        }
        while !time.is_zero() {
            let piece = time.min(WARM_UP_PIECE);
            let mut load = Load::connect(self.server.port, cell.connections, events)?;
            self.lab.send(&mut load, Pace::Closed(piece))?;
            self.site.topics.trim(&self.site.topics.ends(events, "raw")?)?;
            time -= piece;
        }
        Ok(())
    }

    fn sample(&self, cell: &Cell, events: &Events, pace: Pace) -> Result<Sample> {
        let topics = &self.site.topics;
        let mut load = Load::connect(self.server.port, cell.connections, events)?;
        self.lab.send(&mut load, Pace::Closed(LEAD_IN))?;
        let starts = topics.ends(events, "raw")?;

        let meter = Meter::start(self.lab, &[self.server.process.pid()])?;
        let run = self.lab.send(&mut load, pace)?;
        let mut sample = meter.stop(run.acks.len() as u64 * events.per_request(), run.elapsed)?;
        ensure!(!run.acks.is_empty(), "all {} requests were refused", run.refused);
        drop(load);
        sample.set_latencies(run.latencies());
        sample.set(Metric::Refused, run.refused as f64);
        sample.unset(Metric::PostgresCpu);

        if self.contender != Contender::Bare {
            let ends = topics.ends(events, "raw")?;
            topics.check(&starts, &ends, events, &run.events(events))?;
            topics.trim(&ends)?;
        }
        Ok(sample)
    }
}
