//! The jobs of one handler, or a source's fetches, and whom they call.

use std::sync::Arc;
use std::time::Duration;

use hookgate_core::config::{Config, ConfigError, FETCH_QUEUE, Pace};
use hookgate_core::envelope::Step;
use hookgate_kafka::Kafka;
use hookgate_store::SharedDb;
use hookgate_store::jobs::{self, Job};

use super::fetch::{Fetcher, RawProducer};
use super::handler::Handler;
use super::http::{self, FailedCall};
use crate::metrics::{Metrics, QueueMetrics};

pub struct Queue {
    pub source_index: usize,
    pub stored: jobs::Queue,
    /// What its dead letters say has failed.
    pub step: Step,
    pub pace: Pace,
    pub metrics: QueueMetrics,
    callee: Callee,
}

enum Callee {
    Handler(Box<Handler>),
    Fetcher(Box<Fetcher>, Arc<RawProducer>),
}

/// Each handler and API by name, and whether its settings and secrets are fit for use.
pub fn check_queues(config: &Config) -> Vec<(String, Result<(), ConfigError>)> {
    let (mut results, client) = (Vec::new(), http::client(&config.origin));
    for (index, source) in config.sources.iter().enumerate() {
        let name = &source.name;
        for handler in &source.work.handlers {
            let result = client
                .clone()
                .and_then(|client| Handler::new(&config.origin, name, handler, client));
            results.push((format!("handler {} of {name}", handler.name), result.map(drop)));
        }
        if let Some(api) = &source.work.api {
            let result = client.clone().and_then(|client| Fetcher::new(config, index, api, client));
            results.push((format!("API of {name}"), result.map(drop)));
        }
    }
    results
}

impl Queue {
    /// The queues of every source, with their secrets read. They share one HTTP client and one producer.
    pub fn all(
        config: &Config,
        kafka: &Kafka,
        metrics: &Metrics,
    ) -> Result<Vec<Self>, ConfigError> {
        let client = std::cell::LazyCell::new(|| http::client(&config.origin));
        let (mut queues, producer) = (Vec::new(), Arc::new(RawProducer::new(kafka)));
        for (source_index, source) in config.sources.iter().enumerate() {
            let mut add = |name: &str, step, pace, delay, callee| {
                let stored = jobs::Queue { source: source.name.clone(), name: name.into(), delay };
                let metrics = metrics.of_queue(&source.name, name);
                queues.push(Self { source_index, stored, step, pace, metrics, callee });
            };
            for handler in &source.work.handlers {
                let callee = Handler::new(&config.origin, &source.name, handler, client.clone()?)?;
                let (step, callee) =
                    (Step::Handler(handler.name.clone()), Callee::Handler(callee.into()));
                add(&handler.name, step, handler.pace(), Duration::ZERO, callee);
            }
            if let Some(api) = &source.work.api {
                let fetcher = Fetcher::new(config, source_index, api, client.clone()?)?;
                add(
                    FETCH_QUEUE,
                    Step::Fetch,
                    api.pace,
                    api.delay,
                    Callee::Fetcher(fetcher.into(), producer.clone()),
                );
            }
        }
        Ok(queues)
    }

    /// Returns the last job of the chain that the call has finished.
    pub async fn call(&self, db: &SharedDb, job: &Job) -> Result<i64, FailedCall> {
        match &self.callee {
            Callee::Handler(handler) => handler.call(&self.stored, job).await.map(|()| job.id),
            Callee::Fetcher(fetcher, producer) => fetcher.call(db, producer, job).await,
        }
    }
}
