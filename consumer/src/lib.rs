//! The hookgate consumer: each event of the raw topics takes effect once, and in version order, in
//! Postgres and on the topics that subscribers read.

pub mod apply;
pub mod delivery;
mod failure;
mod filter;
mod formats;
mod group;
mod health;
mod jobs;
mod metrics;
mod pipeline;
pub mod policy;
mod publisher;
mod purge;
mod recovery;
mod schedule;
mod signals;
mod supervisor;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use failure::Failure;
use group::Membership;
use health::Health;
use hookgate_core::config::{Config, ConfigError, SourceConfig};
use hookgate_kafka::Kafka;
use hookgate_store::{Postgres, SharedDb, migrate};
use jobs::Jobs;
pub use jobs::check_queues;
use metrics::Metrics;
use prometheus::Registry;
use signals::{Phase, Signals};
use supervisor::Supervisor;
use tokio::sync::oneshot;
use watch::KafkaWatch;

/// How long the batches in hand may take to finish at a stop. The next owner redoes what does not.
const FINISH: Duration = Duration::from_millis(1500);
/// How long it may take to leave the group, and to finish the calls under way.
const LEAVE: Duration = Duration::from_secs(7);

/// It owns what its threads have in common, and lends each only its part.
pub struct Consumer {
    /// Unique to this process: its transactional ID, its client ID in the group, its
    /// `application_name` and its name in `hookgate.offsets`.
    name: String,
    kafka: Kafka,
    postgres: Postgres,
    connections: usize,
    /// For purging, counting and the pipeline's monitor.
    chores_db: SharedDb,
    sources: Vec<SourceConfig>,
    membership: Arc<Membership>,
    jobs: Jobs,
    signals: Signals,
    health: Health,
    metrics: Arc<Metrics>,
}

impl Consumer {
    pub fn new(config: &Config, registry: &Registry) -> Result<Arc<Self>, ConfigError> {
        let name = format!("{}-{:016x}", config.kafka.prefix, fastrand::u64(..));
        let (postgres, kafka, signals) =
            (Postgres::new(config)?, Kafka::new(config)?, Signals::new());
        let metrics = Arc::new(Metrics::new(registry, &config.sources));
        Ok(Arc::new(Self {
            jobs: Jobs::new(config, (&name, &kafka, &postgres), signals.clone(), metrics.clone())?,
            membership: Arc::new(Membership::new(
                &kafka,
                signals.clone(),
                metrics.partitions.clone(),
            )),
            chores_db: SharedDb::new(&postgres, "hookgate chores"),
            connections: config.consumer.connections.get().into(),
            sources: config.sources.clone(),
            health: Health::new(),
            name,
            kafka,
            postgres,
            signals,
            metrics,
        }))
    }

    /// Why it is not consuming, if it is not.
    pub fn readiness(&self) -> Result<(), String> {
        self.health.readiness()
    }

    /// Consumes until `stop` ends, through any outage. The topics must exist.
    pub async fn run(self: &Arc<Self>, stop: impl Future<Output = ()>) -> Result<(), Failure> {
        // A wrong password or a missing right is best reported by not starting.
        let first_contact = async { migrate(&self.postgres.connect(&self.name).await?).await };
        if let Err(error) = first_contact.await
            && error.is_lasting()
        {
            return Err(error.into());
        }

        let mut working = self.spawn("supervisor", Self::supervise)?;
        let in_group = self.spawn("group", |own, _| own.membership.keep(&own.kafka, &own.name))?;
        self.spawn("watch", Self::watch_kafka)?;
        let own = self.clone();
        let jobs = tokio::spawn(async move { own.jobs.run().await });
        tokio::select! {
            () = stop => {}
            () = watch::count_waiting_for_ever(&self.chores_db, &self.sources, &self.metrics) => {}
            () = purge::purge_for_ever(&self.chores_db, &self.kafka.topics, &self.metrics) => {}
            _ = &mut working => return Err(Failure::Deployment("the pipeline panicked".into())),
        }

        self.signals.enter(Phase::Stopping);
        self.signals.interrupt();
        let _ = tokio::time::timeout(FINISH, working).await;
        self.signals.enter(Phase::Leaving);
        let _ = tokio::time::timeout(LEAVE, async { tokio::join!(in_group, jobs) }).await;
        Ok(())
    }

    fn supervise(&self, runtime: tokio::runtime::Handle) {
        let Self {
            name,
            kafka,
            postgres,
            chores_db,
            sources,
            membership,
            signals,
            health,
            metrics,
            ..
        } = self;
        let (owner, connections, doorbells) = (&name[..], self.connections, self.jobs.doorbells());
        Supervisor {
            owner,
            kafka,
            postgres,
            connections,
            chores_db,
            sources,
            membership,
            doorbells,
            signals,
            health,
            metrics,
            runtime,
        }
        .run();
    }

    fn watch_kafka(&self, runtime: tokio::runtime::Handle) {
        let Self { kafka, membership, signals, health, metrics, .. } = self;
        KafkaWatch { kafka, membership, signals, health, metrics, runtime }.run();
    }

    /// The receiver ends when the thread does.
    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: fn(&Self, tokio::runtime::Handle),
    ) -> Result<oneshot::Receiver<()>, Failure> {
        let (own, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let (ended, end) = oneshot::channel();
        let started = std::thread::Builder::new().name(name.into()).spawn(move || {
            work(&own, runtime);
            drop(ended);
        });
        started
            .map(|_| end)
            .map_err(|error| Failure::Deployment(format!("cannot start a thread: {error}")))
    }
}
