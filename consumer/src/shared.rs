//! What the consumer's threads have in common.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hookgate_core::config::{Config, ConfigError, SourceConfig};
use hookgate_kafka::{Kafka, Partition, Topic};
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::watch;

use crate::Failure;
use crate::filter::Filter;
use crate::group::Grant;
use crate::metrics::Metrics;
use hookgate_store::{Postgres, SharedDb};

/// How long the pipeline may go without hearing from Postgres and still count as ready.
const SILENCE: Duration = Duration::from_secs(10);

pub struct Shared {
    /// Unique to this process: its transactional ID, its client ID in the group, its
    /// `application_name` and its name in `hookgate.offsets`.
    pub name: String,
    pub kafka: Kafka,
    pub sources: Vec<SourceConfig>,
    pub postgres: Postgres,
    /// How many the pipeline stores through.
    pub connections: usize,
    /// For the job queues.
    pub jobs: SharedDb,
    /// For purging the ledger and filling tables.
    pub chores: SharedDb,
    /// By source: wakes its queues after a batch.
    pub jobs_opened: Vec<watch::Sender<()>>,
    pub metrics: Metrics,
    pub filter: Filter,
    pub grant: Mutex<Option<Grant>>,
    pub wants_generation: AtomicBool,
    pub all_paused: AtomicBool,
    /// Set first: finish the batches in hand.
    pub stopping: AtomicBool,
    /// Set last: leave the group.
    pub leaving: AtomicBool,
    /// When the running pipeline last heard from Postgres, or why none runs.
    health: Mutex<Result<Instant, String>>,
    interrupts: watch::Sender<()>,
}

impl Shared {
    pub fn new(config: &Config, registry: &Registry) -> Result<Self, ConfigError> {
        let postgres = Postgres::new(config)?;
        Ok(Self {
            name: format!("{}-{:016x}", config.kafka.prefix, fastrand::u64(..)),
            kafka: Kafka::new(config)?,
            sources: config.sources.clone(),
            jobs: SharedDb::new(&postgres, "hookgate jobs"),
            chores: SharedDb::new(&postgres, "hookgate chores"),
            jobs_opened: config.sources.iter().map(|_| watch::Sender::new(())).collect(),
            postgres,
            connections: config.consumer.connections.get().into(),
            metrics: Metrics::new(registry, config.sources.iter().map(|source| &source.name[..])),
            filter: Filter::new(config.sources.iter().map(|source| source.dedup_window)),
            grant: Mutex::default(),
            wants_generation: AtomicBool::default(),
            all_paused: AtomicBool::default(),
            stopping: AtomicBool::default(),
            leaving: AtomicBool::default(),
            health: Mutex::new(Err("joining the consumer group".into())),
            interrupts: watch::Sender::new(()),
        })
    }

    pub fn source(&self, index: usize) -> &str {
        &self.kafka.topics[index].source
    }

    pub fn partition(&self, topic: Topic, (source_index, partition): (usize, i32)) -> Partition {
        (self.kafka.topics[source_index].name(topic).to_owned(), partition)
    }

    /// Ends the running pipeline, so that the next starts from both offsets read afresh.
    pub fn interrupt(&self) {
        self.interrupts.send_replace(());
    }

    /// Fires at the next call of `interrupt`.
    pub fn next_interrupt(&self) -> Interrupt {
        Interrupt(self.interrupts.subscribe())
    }

    pub fn set_health(&self, health: Result<(), String>) {
        *self.health.lock() = health.map(|()| Instant::now());
    }

    pub fn readiness(&self) -> Result<(), String> {
        if self.health.lock().clone()?.elapsed() > SILENCE {
            return Err("the pipeline is waiting for Postgres or Kafka".into());
        }
        if self.all_paused.load(Relaxed) {
            return Err("every source is paused; the log says why".into());
        }
        if self.metrics.kafka_up.get() == 0 {
            return Err("Kafka does not answer".into());
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<()>);

impl Interrupt {
    pub fn has_fired(&self) -> bool {
        self.0.has_changed().unwrap_or(true)
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.has_fired() { Err(Failure::Interrupted) } else { Ok(()) }
    }

    pub async fn fired(&self) {
        let _ = self.0.clone().changed().await;
    }

    /// Runs `work`, which gets a moment to finish after an interrupt.
    pub async fn allowing<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let grace = async {
            self.fired().await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        tokio::select! {
            biased;
            result = work => result,
            () = grace => Err(Failure::Interrupted),
        }
    }
}
