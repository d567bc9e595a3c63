//! A backlog for a consumer, and the timing of how fast it is drained.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::events::Events;
use crate::lab::{Gate, Lab, Meter, Offsets, Server, Site};
use crate::load::{Load, Pace};
use crate::plan::{Cell, Contender};
use crate::report::Sample;

/// A transaction per event is so much slower that it gets this fraction of each backlog.
const PER_EVENT_SHARE: u64 = 8;

/// A site and hookgate's edge, which writes every contender's backlog and then stands idle.
pub struct Feed<'a> {
    pub contender: Contender,
    pub edge: Server,
    pub site: Site<'a>,
    pub lab: &'a Lab<'a>,
}

pub struct Backlog {
    pub gate: Gate,
    pub starts: Offsets,
    /// Only of the partitions that got something.
    pub ends: Offsets,
    pub numbers: Vec<u64>,
}

impl<'a> Feed<'a> {
    pub fn start(lab: &'a Lab<'a>, site: Site<'a>, contender: Contender) -> Result<Self> {
        Ok(Self { contender, edge: site.start_edge(Contender::Hookgate)?, site, lab })
    }

    /// How many events make a backlog for `time`.
    pub fn size(&self, cell: &Cell, time: Duration) -> u64 {
        let share = if self.contender == Contender::PerEvent { PER_EVENT_SHARE } else { 1 };
        ((cell.backlog_rate as f64 * time.as_secs_f64()) as u64 / share).max(cell.backlog_rate / 4)
    }

    pub fn fill(&self, cell: &Cell, events: &Events, count: u64) -> Result<Backlog> {
        let topics = &self.site.topics;
        let gate = topics.close_gate(&topics.ends(events, "raw")?)?;
        let starts = topics.ends(events, "raw")?;
        let mut load = Load::connect(self.edge.port, cell.connections, events)?;
        let run = self.edge.explain(self.lab.send(&mut load, Pace::Count(count)))?;
        let ends = self.written_since(events, &starts)?;
        Ok(Backlog { gate, starts, ends, numbers: run.events(events) })
    }

    /// The ends of the `.raw` partitions that have grown.
    pub fn written_since(&self, events: &Events, starts: &Offsets) -> Result<Offsets> {
        let mut ends = self.site.topics.ends(events, "raw")?;
        ends.retain(|partition, end| starts[partition] < *end);
        Ok(ends)
    }
}

pub trait Drain {
    fn feed(&self) -> &Feed<'_>;

    /// Takes `count` deliveries at once. What it made of them is checked.
    fn drain(&mut self, cell: &Cell, events: &Events, count: u64) -> Result<(Sample, Duration)>;

    /// Drains small backlogs, at least one, until that has taken the contender's warm-up time.
    fn warm_up(&mut self, cell: &Cell, events: &Events) -> Result<()> {
        let feed = self.feed();
        let time = feed.lab.warm_up_time(feed.contender);
        let count = feed.size(cell, time.min(Duration::from_secs(2)));
        let mut spent = self.drain(cell, events, count)?.1;
        while spent < time {
            spent += self.drain(cell, events, count)?.1;
        }
        Ok(())
    }
}

/// A feed and its running consumer.
pub struct Rig<'a> {
    pub consumer: Server,
    pub feed: Feed<'a>,
}

impl<'a> Rig<'a> {
    pub fn start(feed: Feed<'a>) -> Result<Self> {
        Ok(Self { consumer: feed.site.start_consumer(feed.contender)?, feed })
    }

    pub fn await_drained(&mut self, ends: &Offsets) -> Result<()> {
        let process = &mut self.consumer.process;
        let alive = || {
            ensure!(process.exit_status()?.is_none(), "it exited");
            Ok(())
        };
        let outcome = self.feed.site.topics.await_group(ends, alive);
        self.consumer.explain(outcome)
    }

    /// `published` is where `.events` ended before, and `consumed` where `.raw` ends now.
    pub fn check_and_trim(
        &self,
        events: &Events,
        mut numbers: Vec<u64>,
        published: &Offsets,
        consumed: &Offsets,
    ) -> Result<()> {
        let Feed { site: Site { topics, database, .. }, contender, .. } = &self.feed;
        numbers.sort_unstable();
        numbers.dedup();
        self.consumer.explain(database.check(*contender, events, &numbers))?;
        if contender.publishes() {
            let ends = topics.ends(events, "events")?;
            self.consumer.explain(topics.check(published, &ends, events, &numbers))?;
            topics.trim(&ends)?;
        }
        topics.trim(consumed)
    }
}

impl Drain for Rig<'_> {
    fn feed(&self) -> &Feed<'_> {
        &self.feed
    }

    fn drain(&mut self, cell: &Cell, events: &Events, count: u64) -> Result<(Sample, Duration)> {
        let published = self.feed.site.topics.ends(events, "events")?;
        let backlog = self.feed.fill(cell, events, count)?;

        let meter = Meter::start(self.feed.lab, &[self.consumer.process.pid()])?;
        let start = Instant::now();
        backlog.gate.open()?;
        self.await_drained(&backlog.ends)?;
        let elapsed = start.elapsed();
        let sample = meter.stop(count, elapsed)?;

        self.check_and_trim(events, backlog.numbers, &published, &backlog.ends)?;
        Ok((sample, elapsed))
    }
}
