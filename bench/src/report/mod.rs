//! Samples, their medians, and the report made of them.

mod chart;
mod table;
mod targets;

use std::collections::BTreeMap;
use std::time::Duration;

pub use chart::chart;
pub use table::markdown;

use crate::plan::{Cell, Contender, Suite};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    /// Events per second; the only metric in which more is better.
    Rate,
    /// Milliseconds.
    P50,
    P99,
    /// Microseconds per event.
    Cpu,
    KafkaCpu,
    PostgresCpu,
    /// Of the benchmark itself, which is mostly the load generator.
    HarnessCpu,
    /// Replicated writes for 1,000 events.
    KafkaWrites,
    /// Produced for each event, which is what Kafka stores before replication.
    KafkaBytes,
    /// Percent of one core, where there are no events to divide by.
    CoreShare,
    /// Peak resident MiB.
    Memory,
    Refused,
    /// Percent of the machine's time that went to anything else, or was stolen from it.
    Noise,
}

#[derive(Debug, Default, Clone)]
pub struct Sample(BTreeMap<Metric, f64>);

impl Sample {
    pub fn set(&mut self, metric: Metric, value: f64) {
        self.0.insert(metric, value);
    }

    pub fn unset(&mut self, metric: Metric) {
        self.0.remove(&metric);
    }

    pub fn set_latencies(&mut self, mut latencies: Vec<Duration>) {
        latencies.sort_unstable();
        for (metric, percent) in [(Metric::P50, 50), (Metric::P99, 99)] {
            let rank = (latencies.len() * percent).div_ceil(100);
            self.set(metric, latencies[rank - 1].as_secs_f64() * 1e3);
        }
    }
}

pub struct Row {
    cell: &'static Cell,
    /// `None` for a part of the contender above it.
    contender: Option<Contender>,
    label: String,
    samples: Vec<Sample>,
}

#[derive(Clone, Copy)]
struct Spread {
    low: f64,
    median: f64,
    high: f64,
}

impl Row {
    fn spread(&self, metric: Metric) -> Option<Spread> {
        let mut values: Vec<_> =
            self.samples.iter().filter_map(|s| s.0.get(&metric)).copied().collect();
        values.sort_by(f64::total_cmp);
        let (low, high) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Spread { low, median, high })
    }
}

#[derive(Default)]
pub struct Results {
    rows: Vec<Row>,
    pub failures: Vec<String>,
}

impl Results {
    /// The value, or else a note for the report of what failed.
    pub fn or_note<T>(&mut self, what: &str, outcome: anyhow::Result<T>) -> Option<T> {
        let note = |error: &anyhow::Error| {
            eprintln!("FAILED {what}: {error:#}");
            self.failures.push(format!("{what}: {error:#}"));
        };
        outcome.inspect_err(note).ok()
    }

    /// Adds a sample or notes its failure, and says which.
    pub fn record(
        &mut self,
        cell: &'static Cell,
        contender: Contender,
        sample: anyhow::Result<Sample>,
    ) -> bool {
        let what = format!("{} {} {}", cell.suite.name(), cell.name, contender.name());
        self.or_note(&what, sample).map(|sample| self.add(cell, contender, sample)).is_some()
    }

    pub fn add(&mut self, cell: &'static Cell, contender: Contender, sample: Sample) {
        self.push(cell, Some(contender), contender.name(), sample);
    }

    pub fn add_part(&mut self, cell: &'static Cell, label: &str, sample: Sample) {
        self.push(cell, None, label.to_owned(), sample);
    }

    fn push(
        &mut self,
        cell: &'static Cell,
        contender: Option<Contender>,
        label: String,
        sample: Sample,
    ) {
        let figures =
            sample.0.iter().map(|(metric, &value)| format!(" {metric:?}={}", number(value)));
        eprintln!("{} {} {label}:{}", cell.suite.name(), cell.name, figures.collect::<String>());
        match self
            .rows
            .iter_mut()
            .find(|row| row.cell.is(cell.suite, cell.name) && row.label == label)
        {
            Some(row) => row.samples.push(sample),
            None => self.rows.push(Row { cell, contender, label, samples: vec![sample] }),
        }
    }

    pub fn cell(&self, suite: Suite, name: &str) -> Rows<'_> {
        Rows(self.rows.iter().filter(|row| row.cell.is(suite, name)).collect())
    }

    /// Each measured cell, in the order of the run.
    fn cells(&self) -> impl Iterator<Item = (&'static Cell, Rows<'_>)> {
        let cells = crate::plan::CELLS.iter().map(|cell| (cell, self.cell(cell.suite, cell.name)));
        cells.filter(|(_, rows)| !rows.0.is_empty())
    }
}

/// The rows of one cell.
pub struct Rows<'a>(Vec<&'a Row>);

impl Rows<'_> {
    fn spread(&self, contender: Contender, metric: Metric) -> Option<Spread> {
        self.0.iter().find(|row| row.contender == Some(contender))?.spread(metric)
    }

    pub fn median(&self, contender: Contender, metric: Metric) -> Option<f64> {
        Some(self.spread(contender, metric)?.median)
    }

    pub fn best_peer(&self, metric: Metric) -> Option<(Contender, f64)> {
        let peers = self.0.iter().filter_map(|row| row.contender).filter(|who| who.is_peer());
        let badness = |value: f64| if metric == Metric::Rate { -value } else { value };
        let medians = peers.filter_map(|peer| Some((peer, self.median(peer, metric)?)));
        medians.min_by(|a, b| badness(a.1).total_cmp(&badness(b.1)))
    }
}

/// Whole from 100 up, with thousands marked, and three digits below.
fn number(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let mut digits = format!("{value:.0}");
            for at in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
                digits.insert(at, ',');
            }
            digits
        }
    }
}
