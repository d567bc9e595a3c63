//! The system under test: real Kafka and Postgres, and the `hookgate` binary in both roles.

mod cluster;
mod database;
mod disk;
mod node;
mod wire;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
pub use cluster::{Cluster, Offsets, live_brokers};
pub use database::Database;
use disk::Disk;
use hookgate_devstack::{KafkaOptions, PostgresOptions, ScratchDir, Services};
pub use node::Node;
pub use wire::{Caught, Point, Wire};

use crate::check::work;
use crate::workload::Source;

const PREFIX: &str = "chaos";
pub const PARTITIONS: i32 = 3;

pub fn topic(source: Source, kind: &str) -> String {
    format!("{PREFIX}.{}.{kind}", source.name())
}

fn raw_topic(source: &str) -> String {
    format!("{PREFIX}.{source}.raw")
}

#[derive(Debug, Clone)]
pub struct Setup {
    pub binary: PathBuf,
    pub seed: u64,
    pub brokers: usize,
    /// New events a second.
    pub rate: u32,
    /// Lines of `[kafka.client]`.
    pub kafka_client: String,
    /// Whether to try a tmpfs for the spools.
    pub may_mount: bool,
    /// A new folder in which data and logs are to stay after the run.
    pub keep: Option<PathBuf>,
}

pub struct System {
    pub edges: Vec<Node>,
    /// One for each edge.
    pub disks: Vec<Disk>,
    /// The third starts out empty.
    pub consumers: Vec<Node>,
    pub cluster: Cluster,
    pub database: Database,
    pub services: Services,
    _scratch: ScratchDir,
}

impl System {
    pub fn start(setup: &Setup, edges: usize, handler_url: &str) -> Result<Self> {
        let scratch = ScratchDir::new()?;
        let dir = std::path::absolute(setup.keep.as_deref().unwrap_or(scratch.path()))?;
        if setup.keep.is_some() {
            fs::create_dir(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        let services = Services::start(&dir, &kafka_options(setup), &PostgresOptions::default())?;
        let (brokers, postgres) = (services.kafka.brokers(), &services.postgres);
        let ports =
            brokers.split(',').map(|address| address.trim_start_matches("127.0.0.1:").parse());
        let ports = ports.collect::<Result<Vec<u16>, _>>()?;

        let node = |role, name: String, own_keys: String| -> Result<Node> {
            let wire = Wire::new(postgres.port(), &ports)?;
            let node = Node::new(&setup.binary, role, dir.join(name + ".toml"), wire)?;
            let [direct, proxied] =
                [postgres.port(), node.wire.postgres_port].map(|port| format!(":{port}/"));
            let config = config(setup, &node, &postgres.url().replace(&direct, &proxied));
            fs::write(&node.config, own_keys + &config + &work::config(handler_url))?;
            Ok(node)
        };
        let disks = (0..edges).map(|n| Disk::new(&dir.join(format!("spool-{n}")), setup.may_mount));
        let disks = disks.collect::<Result<Vec<_>>>()?;
        let edges = disks.iter().enumerate().map(|(n, disk)| {
            node("edge", format!("edge-{n}"), format!("edge.spool_dir = {:?}\n", disk.path))
        });
        let consumers = (0..3).map(|n| node("consume", format!("consumer-{n}"), String::new()));
        let mut system = Self {
            edges: edges.collect::<Result<_>>()?,
            consumers: consumers.collect::<Result<_>>()?,
            disks,
            cluster: Cluster::new(&brokers)?,
            database: Database { url: postgres.url() },
            services,
            _scratch: scratch,
        };
        system.database.run(work::SCHEMA)?;
        for step in [Node::start, Node::until_ready] {
            system.edges.iter_mut().chain(&mut system.consumers[..2]).try_for_each(step)?;
        }
        Ok(system)
    }

    /// Fails if any server has exited by itself.
    pub fn ensure_running(&mut self) -> Result<()> {
        self.edges.iter_mut().chain(&mut self.consumers).try_for_each(Node::ensure_running)?;
        self.services.ensure_running()
    }

    pub fn running_consumers(&self) -> Vec<usize> {
        (0..self.consumers.len()).filter(|&index| self.consumers[index].is_running()).collect()
    }

    /// Spooled events, handler calls, waiting rows, and deliveries not yet stored or published.
    pub fn backlog(&self) -> Result<i64> {
        let spooled = self.edges.iter().map(|edge| edge.metric("edge_spool_events"));
        let spooled = spooled.sum::<Result<f64>>()? as i64;
        let ends = self.cluster.raw_ends()?;
        let (stored, published) = (self.database.stored(None)?, self.cluster.published()?);
        let calls = self.database.number("select count(*) from hookgate.jobs")?;
        let waiting = match self.database.has_waiting_rows_table()? {
            true => self.database.number("select count(*) from hookgate.waiting_rows")?,
            false => 0,
        };
        Ok(spooled + calls + waiting + lead(&ends, &stored) + lead(&ends, &published))
    }
}

/// By how many deliveries `front` is ahead of `back`, in the partitions where it is.
pub fn lead(front: &Offsets, back: &Offsets) -> i64 {
    front.iter().map(|(key, offset)| (offset - back.get(key).unwrap_or(&0)).max(0)).sum()
}

fn kafka_options(setup: &Setup) -> KafkaOptions {
    // Kafka notices failures sooner than by default, so that more of them fit in a run.
    let properties = [
        ("broker.heartbeat.interval.ms", "500"),
        ("broker.session.timeout.ms", "4000"),
        ("group.min.session.timeout.ms", "1000"),
    ];
    let properties = properties.map(|(key, value)| (key.into(), value.into())).into();
    KafkaOptions { brokers: setup.brokers, properties, ..KafkaOptions::default() }
}

fn config(setup: &Setup, node: &Node, postgres_url: &str) -> String {
    let (listen, admin) = (node.listen.number(), node.admin.number());
    let brokers = node.wire.broker_ports.iter().map(|port| format!("127.0.0.1:{port}"));
    let (brokers, client) = (brokers.collect::<Vec<_>>().join(","), &setup.kafka_client);
    format!(
        "edge.listen = '127.0.0.1:{listen}'\nedge.admin = '127.0.0.1:{admin}'\n\
         consumer.admin = '127.0.0.1:{admin}'\npostgres.url = '{postgres_url}'\n\
         [kafka]\nbrokers = '{brokers}'\nprefix = '{PREFIX}'\npartitions = {PARTITIONS}\n\
         [kafka.client]\n{client}\n{}",
        Source::ALL.map(Source::config).concat()
    )
}
