//! Work outside the transaction: HTTP handlers and fetches.
//!
//! A job is opened in the transaction that stores its event, and removed when it is done. One
//! consumer at a time holds a queue's lease, which makes its caps exact; another takes over when the
//! lease runs out. A queue without jobs has no runner, and costs next to nothing.

mod fetch;
mod handler;
mod http;
mod pacer;
mod queue;
mod runner;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use hookgate_core::config::{Config, ConfigError};
use hookgate_kafka::Kafka;
use hookgate_store::{Postgres, SharedDb, column, jobs};
use parking_lot::Mutex;
use queue::Queue;
pub use queue::check_queues;
use runner::Site;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::metrics::Metrics;
use crate::signals::{Phase, Signals};

/// For the jobs that no batch of this consumer has opened.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_PATIENCE: Duration = Duration::from_secs(2);

/// Tells the queues of a source that a batch has opened jobs.
pub struct Doorbells {
    /// By source, for the runners that are at work.
    runners: Vec<watch::Sender<()>>,
    /// The sources whose runners are to be started.
    rung: Mutex<HashSet<usize>>,
    starter: Notify,
}

impl Doorbells {
    pub fn ring(&self, source_index: usize) {
        self.runners[source_index].send_replace(());
        self.rung.lock().insert(source_index);
        self.starter.notify_one();
    }
}

pub struct Jobs {
    queues: Vec<Arc<Queue>>,
    site: Arc<Site>,
    doorbells: Doorbells,
}

impl Jobs {
    /// `runner` is the consumer's name.
    pub fn new(
        config: &Config,
        (runner, kafka, postgres): (&str, &Kafka, &Postgres),
        signals: Signals,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ConfigError> {
        let queues = Queue::all(config, kafka, &metrics)?.into_iter().map(Arc::new).collect();
        let site = Site {
            runner: runner.into(),
            db: SharedDb::new(postgres, "hookgate jobs"),
            signals,
            metrics,
        };
        let runners = column(&config.sources, |_| watch::Sender::new(()));
        let doorbells = Doorbells { runners, rung: Mutex::default(), starter: Notify::new() };
        Ok(Self { queues, site: Arc::new(site), doorbells })
    }

    pub fn doorbells(&self) -> &Doorbells {
        &self.doorbells
    }

    /// Gives each queue that has jobs a runner, until the consumer stops and they have finished.
    pub async fn run(&self) {
        let (mut runners, mut running) = (JoinSet::new(), HashSet::new());
        let mut clock = tokio::time::interval(LOOK_EVERY);
        clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !self.queues.is_empty() && !self.site.signals.is_stopping() {
            let with_jobs = tokio::select! {
                _ = clock.tick() => self.queues_with_jobs().await,
                () = self.doorbells.starter.notified() => self.rung_queues(),
                Some(ended) = runners.join_next() => {
                    running.remove(&ended.expect("a runner does not panic"));
                    continue;
                }
            };
            for index in
                with_jobs.into_iter().filter(|_| self.site.signals.phase() == Phase::Working)
            {
                if running.insert(index) {
                    let (site, queue) = (self.site.clone(), self.queues[index].clone());
                    let opened = self.doorbells.runners[queue.source_index].subscribe();
                    runners.spawn(async move {
                        runner::run(&site, &queue, opened).await;
                        index
                    });
                }
            }
        }
        runners.join_all().await;
    }

    fn rung_queues(&self) -> Vec<usize> {
        let rung = std::mem::take(&mut *self.doorbells.rung.lock());
        (0..self.queues.len())
            .filter(|&index| rung.contains(&self.queues[index].source_index))
            .collect()
    }

    /// None during an outage, which the pipeline reports.
    async fn queues_with_jobs(&self) -> Vec<usize> {
        let queues = column(&self.queues, |queue| &queue.stored);
        let looking = self.site.db.transaction(async |db| jobs::with_jobs(db, &queues).await);
        tokio::time::timeout(LOOK_PATIENCE, looking)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }
}
