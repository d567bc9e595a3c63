//! What can be measured, and the part of it that a run chooses.

use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::events::{Mix, Shape};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    Edge,
    Consumer,
    Pipeline,
    Stripe,
    Scale,
    Jobs,
    Isolation,
    Tables,
    Idle,
}

impl Suite {
    pub fn name(self) -> String {
        value_name(&self)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Contender {
    Hookgate,
    HookgateTable,
    Baseline,
    BaselineTable,
    Go,
    Camel,
    CamelArrays,
    Express,
    Debezium,
    WholeJob,
    StripeSync,
    PerEvent,
    PerJob,
    Bare,
    SqlLimit,
}

impl Contender {
    pub fn name(self) -> String {
        value_name(&self)
    }

    /// An alternative that someone could deploy, unlike a limit.
    pub fn is_peer(self) -> bool {
        !self.is_hookgate() && !matches!(self, Self::Bare | Self::SqlLimit)
    }

    pub fn is_hookgate(self) -> bool {
        matches!(self, Self::Hookgate | Self::HookgateTable | Self::Baseline | Self::BaselineTable)
    }

    /// Whether it writes `.events`, `.records` and `.seen`.
    pub fn publishes(self) -> bool {
        self.is_hookgate() || self == Self::WholeJob
    }

    pub fn has_table(self) -> bool {
        matches!(self, Self::HookgateTable | Self::BaselineTable)
    }
}

fn value_name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

#[derive(Debug)]
pub struct Cell {
    pub suite: Suite,
    pub name: &'static str,
    pub title: &'static str,
    pub shape: Shape,
    pub connections: usize,
    /// How many events a backlog holds for each second of a sample.
    pub backlog_rate: u64,
    /// Of each source, in place of hookgate's default.
    pub partitions: Option<u16>,
    /// Events come at a fixed rate, and what counts is their latency.
    pub is_steady: bool,
    rank: Rank,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Rank {
    /// Each write waits for replicas, as it does for users. The main targets rest on these.
    Headline,
    /// The same load on a broker that answers at once.
    Loopback,
    Other,
}

/// Events a second in the cells that measure latency, but for the edge's on loopback.
pub const STEADY_RATE: f64 = 1000.0;

/// Names of the cells that code treats in a way of their own.
pub mod name {
    pub const MAIN: &str = "main";
    pub const LATENCY: &str = "latency";
    /// With the wait for replicas, for 1, 10 and 100 sources.
    pub const RATES: [&str; 3] = ["rate-1", "rate-10", "rate-100"];
    pub const LATENCIES: [&str; 3] = ["latency-1", "latency-10", "latency-100"];
    pub const BACKLOG: &str = "backlog";
    pub const SMALL_LEDGER: &str = "ledger-1m";
    pub const LARGE_LEDGER: &str = "ledger-10m";
    pub const DELIVERY: &str = "delivery";
    pub const DEEP_DELIVERY: &str = "delivery-1m";
    pub const INGESTION: &str = "ingest";
    pub const DEEP_INGESTION: &str = "ingest-1m";
    pub const WELL: &str = "well";
    pub const LOCKED: &str = "locked";
    pub const SLOW: &str = "slow";
    pub const FAILING: &str = "failing";
    pub const UNRELATED: &str = "unrelated";
    pub const RELATED: &str = "related";
    pub const IDLE_SOURCES: &str = "1000-sources";
}

const fn cell(suite: Suite, name: &'static str, title: &'static str) -> Cell {
    let shape = Shape { bytes: 2400, mix: Mix::NewRecords, sources: 1 };
    Cell {
        suite,
        name,
        title,
        shape,
        connections: 256,
        backlog_rate: 20_000,
        partitions: None,
        is_steady: false,
        rank: Rank::Other,
    }
}

impl Cell {
    const fn headline(self) -> Self {
        Self { rank: Rank::Headline, ..self }
    }

    const fn loopback(self) -> Self {
        Self { rank: Rank::Loopback, ..self }
    }

    const fn steady(self) -> Self {
        Self { is_steady: true, ..self }
    }

    const fn partitions(self, partitions: u16) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    const fn connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    const fn bytes(self, bytes: usize) -> Self {
        Self { shape: Shape { bytes, ..self.shape }, ..self }
    }

    const fn mix(self, mix: Mix) -> Self {
        Self { shape: Shape { mix, ..self.shape }, ..self }
    }

    const fn sources(self, sources: u64) -> Self {
        Self { shape: Shape { sources, ..self.shape }, ..self }
    }

    const fn backlog_rate(self, backlog_rate: u64) -> Self {
        Self { backlog_rate, ..self }
    }

    /// Of the many cells in which the only target is that no peer be ahead. They get less time.
    pub fn is_variant(&self) -> bool {
        self.rank == Rank::Other && matches!(self.suite, Suite::Edge | Suite::Consumer)
    }

    pub fn is_replicated(&self) -> bool {
        self.rank == Rank::Headline
    }

    /// Contenders stay up, and so warm, through the cells for which this is the same.
    pub fn site_name(&self) -> String {
        let brokers = if self.is_replicated() { "wait" } else { "" };
        format!("{}-{brokers}{}", self.suite.name(), self.shape.sources)
    }

    pub fn is(&self, suite: Suite, name: &str) -> bool {
        self.suite == suite && self.name == name
    }
}

/// Cells that leave a process with more memory come after those with a memory target.
pub static CELLS: [Cell; 49] = {
    use Suite::{Consumer, Edge, Idle, Isolation, Jobs, Pipeline, Scale, Stripe, Tables};
    use name::{LATENCIES, RATES};
    [
        cell(Edge, RATES[0], "Replicated, 256 connections").headline(),
        cell(Edge, LATENCIES[0], "Replicated, 1,000 events/s").headline().steady(),
        cell(Edge, RATES[1], "Replicated, 256 connections, 10 sources").headline().sources(10),
        cell(Edge, LATENCIES[1], "Replicated, 1,000 events/s, 10 sources")
            .headline()
            .steady()
            .sources(10),
        cell(Edge, RATES[2], "Replicated, 256 connections, 100 sources").headline().sources(100),
        cell(Edge, LATENCIES[2], "Replicated, 1,000 events/s, 100 sources")
            .headline()
            .steady()
            .sources(100),
        cell(Edge, name::MAIN, "2.4 KB, 256 connections").loopback(),
        cell(Edge, name::LATENCY, "2.4 KB, at half the fastest peer's rate").loopback().steady(),
        cell(Edge, "1-conn", "2.4 KB, 1 connection").connections(1),
        cell(Edge, "16-conn", "2.4 KB, 16 connections").connections(16),
        cell(Edge, "300b", "300 B, 256 connections").bytes(300),
        cell(Edge, "25kb", "25 KB, 256 connections").bytes(25_000),
        cell(Edge, "4096-conn", "2.4 KB, 4,096 connections").connections(4096),
        cell(Edge, "1mb", "1 MB, 16 connections").bytes(1_000_000).connections(16),
        cell(Edge, "sendgrid", "SendGrid batches of 500, 16 connections")
            .bytes(400)
            .mix(Mix::SendGridBatch)
            .connections(16),
        cell(Edge, "100-sources", "2.4 KB, 256 connections, 100 sources")
            .sources(100)
            .partitions(1),
        cell(Consumer, RATES[0], "Replicated, all new records").headline(),
        cell(Consumer, RATES[1], "Replicated, 10 sources").headline().sources(10),
        cell(Consumer, RATES[2], "Replicated, 100 sources").headline().sources(100),
        cell(Consumer, name::MAIN, "2.4 KB, all new records").loopback(),
        cell(Consumer, "hot", "2.4 KB, 500 hot records").mix(Mix::HotRecords),
        cell(Consumer, "duplicates", "2.4 KB, 50% duplicates").mix(Mix::Duplicates),
        cell(Consumer, "300b", "300 B").bytes(300).backlog_rate(40_000),
        cell(Consumer, "25kb", "25 KB").bytes(25_000).backlog_rate(2000),
        cell(Consumer, "1mb", "1 MB").bytes(1_000_000).connections(16).backlog_rate(50),
        cell(Consumer, "100-sources", "2.4 KB, 100 sources").sources(100).partitions(1),
        cell(Pipeline, LATENCIES[0], "Replicated, 1,000 events/s").headline().steady(),
        cell(Pipeline, RATES[0], "Replicated, 256 connections, until all is published").headline(),
        cell(Pipeline, LATENCIES[1], "Replicated, 1,000 events/s, 10 sources")
            .headline()
            .steady()
            .sources(10),
        cell(Pipeline, RATES[1], "Replicated, until all is published, 10 sources")
            .headline()
            .sources(10),
        cell(Pipeline, LATENCIES[2], "Replicated, 1,000 events/s, 100 sources")
            .headline()
            .steady()
            .sources(100),
        cell(Pipeline, RATES[2], "Replicated, until all is published, 100 sources")
            .headline()
            .sources(100),
        cell(Pipeline, name::LATENCY, "2.4 KB, at 1,000 events/s").loopback().steady(),
        cell(Pipeline, name::MAIN, "2.4 KB, 256 connections, until all is published").loopback(),
        cell(Stripe, RATES[0], "Replicated, 256 connections, until every row is there")
            .headline()
            .mix(Mix::Stripe)
            .backlog_rate(10_000),
        cell(Scale, name::BACKLOG, "2.4 KB, a backlog of a million events"),
        cell(Scale, name::SMALL_LEDGER, "2.4 KB, 1 million ledger rows"),
        cell(Scale, name::LARGE_LEDGER, "2.4 KB, 10 million ledger rows"),
        cell(Jobs, name::DELIVERY, "Delivery, 16 calls at a time").backlog_rate(12_000),
        cell(Jobs, name::DEEP_DELIVERY, "Delivery, a million jobs waiting").backlog_rate(12_000),
        cell(Jobs, name::INGESTION, "Ingestion, a job for each event").backlog_rate(12_000),
        cell(Jobs, name::DEEP_INGESTION, "Ingestion, a million jobs waiting").backlog_rate(12_000),
        cell(Isolation, name::WELL, "500 events/s, the neighbour well").sources(2),
        cell(Isolation, name::LOCKED, "500 events/s, the neighbour's table locked").sources(2),
        cell(Isolation, name::SLOW, "500 events/s, the neighbour's statement slow").sources(2),
        cell(Isolation, name::FAILING, "500 events/s, the neighbour's events failing").sources(2),
        cell(Tables, name::UNRELATED, "Three tables, no foreign keys")
            .mix(Mix::Related)
            .backlog_rate(12_000),
        cell(Tables, name::RELATED, "Three tables, a chain of foreign keys")
            .mix(Mix::Related)
            .backlog_rate(12_000),
        // Last, since the broker takes long to delete its topics.
        cell(Idle, name::IDLE_SOURCES, "1,000 idle sources, 1 partition each")
            .sources(1000)
            .partitions(1),
    ]
};

#[derive(clap::Args)]
pub struct Plan {
    /// Only the cells in which writes wait for replicas
    #[arg(long)]
    headline: bool,
    /// Only these suites
    #[arg(long, value_delimiter = ',')]
    suite: Vec<Suite>,
    /// Only these cells; --list names them
    #[arg(long, value_delimiter = ',')]
    cell: Vec<String>,
    /// Only these contenders
    #[arg(long, value_delimiter = ',')]
    contender: Vec<Contender>,
    /// Samples of each contender in each cell. Variants take one less
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// The length of a sample. Variants of the edge's and consumer's main cells take a third
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=60))]
    pub seconds: u32,
    /// Seconds of load before a JVM is measured, be it a peer's or the broker's
    #[arg(long, default_value_t = 15)]
    pub warm_up: u32,
    /// Events/s in the edge's latency cell on loopback, instead of half the fastest peer's
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// With more than one, every cell runs on that many real brokers and none behind the proxy
    #[arg(long, default_value = "1")]
    pub brokers: NonZeroU8,
    /// The binary to measure [default: the one beside this program]
    #[arg(long)]
    pub hookgate: Option<PathBuf>,
    /// Another hookgate, which takes turns with it in the suites consumer, pipeline and jobs
    #[arg(long)]
    pub baseline: Option<PathBuf>,
    /// TOML to merge into hookgate's config, such as edge.workers=1. May be repeated
    #[arg(long, value_name = "TOML")]
    pub set: Vec<toml::Table>,
    /// Where results.md and chart.svg go
    #[arg(long, default_value = "target/bench")]
    pub out: PathBuf,
}

impl Plan {
    pub fn cells(&self) -> Result<Vec<&'static Cell>> {
        for name in &self.cell {
            ensure!(CELLS.iter().any(|cell| cell.name == name), "no cell is called `{name}`");
        }
        let chosen = |cell: &Cell| {
            (cell.is_replicated() || !self.headline)
                && allows(&self.suite, &cell.suite)
                && allows(&self.cell, &cell.name.to_owned())
                && !self.contenders(cell).is_empty()
        };
        let needs_top_rate = self.rate.is_none()
            && CELLS.iter().any(|cell| cell.is(Suite::Edge, name::LATENCY) && chosen(cell));
        // A cell brings the one that its target is relative to.
        let needed = |cell: &Cell| match (cell.suite, cell.name) {
            (Suite::Edge, name::MAIN) => needs_top_rate,
            (Suite::Isolation, name::WELL) | (Suite::Tables, name::UNRELATED) => {
                CELLS.iter().any(|other| other.suite == cell.suite && chosen(other))
            }
            _ => false,
        };
        let cells: Vec<_> = CELLS.iter().filter(|cell| chosen(cell) || needed(cell)).collect();
        ensure!(!cells.is_empty(), "the filters leave nothing to measure");
        Ok(cells)
    }

    pub fn contenders(&self, cell: &Cell) -> Vec<Contender> {
        let has_baseline = self.baseline.is_some()
            && matches!(cell.suite, Suite::Consumer | Suite::Pipeline | Suite::Jobs);
        let with_baseline = |&contender| {
            let baseline = match contender {
                Contender::Hookgate => Some(Contender::Baseline),
                Contender::HookgateTable => Some(Contender::BaselineTable),
                _ => None,
            };
            [contender].into_iter().chain(baseline.filter(|_| has_baseline))
        };
        entrants(cell)
            .iter()
            .filter(|contender| allows(&self.contender, contender))
            .flat_map(with_baseline)
            .collect()
    }

    pub fn sample_time(&self, cell: &Cell) -> Duration {
        Duration::from_secs(self.seconds.into()) / if cell.is_variant() { 3 } else { 1 }
    }

    pub fn rounds_of(&self, cell: &Cell) -> u32 {
        if cell.is_variant() { (self.rounds - 1).max(1) } else { self.rounds }
    }
}

/// Everyone who takes part in a cell when no filter is given.
pub fn entrants(cell: &Cell) -> &'static [Contender] {
    use Contender::*;
    match cell.suite {
        Suite::Edge if cell.rank == Rank::Loopback => &[Hookgate, Go, Camel, Express, Bare],
        Suite::Edge => &[Hookgate, Go, Camel, Express],
        Suite::Consumer if cell.is_replicated() => &[Hookgate, WholeJob, CamelArrays],
        Suite::Consumer if cell.rank == Rank::Loopback => {
            &[Hookgate, HookgateTable, WholeJob, Camel, CamelArrays, Debezium, PerEvent, SqlLimit]
        }
        // Other sources mean starting and warming up every JVM again.
        Suite::Consumer if cell.shape.sources > 1 => &[Hookgate, WholeJob, CamelArrays, PerEvent],
        Suite::Consumer => &[Hookgate, WholeJob, CamelArrays, Debezium, PerEvent],
        Suite::Stripe => &[Hookgate, StripeSync],
        Suite::Jobs if cell.name == name::DELIVERY => &[Hookgate, PerJob],
        Suite::Pipeline | Suite::Scale | Suite::Jobs => &[Hookgate],
        Suite::Isolation | Suite::Tables | Suite::Idle => &[Hookgate],
    }
}

fn allows<T: PartialEq>(filter: &[T], value: &T) -> bool {
    filter.is_empty() || filter.contains(value)
}
