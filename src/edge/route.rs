//! A source, as the edge serves it.

use std::sync::Arc;
use std::time::Duration;

use hookgate_core::config::{Api, Config, ConfigError, List, Network, SourceConfig};
use hookgate_core::source::{Event, Source};
use hookgate_kafka::{FIRST_PARTITIONS, Topics, partition_of};

use super::limiter::Limiter;
use super::metrics::{Metrics, SourceMetrics};

/// Kafka normally confirms within milliseconds, so by then it is in trouble.
const LONGEST_WAIT_BEFORE_SPOOLING: Duration = Duration::from_secs(1);

pub struct Route {
    pub source: Source,
    pub topics: Topics,
    pub allow: Option<List<Network>>,
    pub limiter: Option<Arc<Limiter>>,
    pub spools: bool,
    pub api: Option<Api>,
    /// How soon the sender must have its answer, leaving time for the network.
    pub deadline: Duration,
    pub metrics: SourceMetrics,
}

impl Route {
    pub fn new(
        config: &Config,
        source: &SourceConfig,
        topics: &Topics,
        metrics: &Metrics,
    ) -> Result<Self, ConfigError> {
        let verifier = verifier(config, source)?;
        Ok(Self {
            metrics: metrics.of_source(&source.name, verifier.secret_count()),
            source: verifier,
            topics: topics.clone(),
            allow: source.access.allow.clone(),
            limiter: source.access.rate_limit.map(|limit| Arc::new(Limiter::new(limit))),
            spools: source.spool,
            api: source.work.api.clone(),
            deadline: source.timeout.mul_f64(0.8),
        })
    }

    /// A reload must not hand out a fresh burst.
    pub fn inherit_limiter(&mut self, old: &Self) {
        let limit = |route: &Self| route.limiter.as_ref().map(|limiter| limiter.limit);
        if limit(self) == limit(old) {
            self.limiter = old.limiter.clone();
        }
    }

    pub fn wait_before_spooling(&self) -> Duration {
        LONGEST_WAIT_BEFORE_SPOOLING.min(self.deadline / 3)
    }

    /// For the spool's format. Only an edge of the first release goes by it; later ones ask Kafka.
    pub fn partition(&self, event: &Event<'_>) -> i32 {
        let key = event.envelope.key().as_bytes();
        partition_of(key, self.topics.partitions.unwrap_or(FIRST_PARTITIONS))
    }
}

pub fn verifier(config: &Config, source: &SourceConfig) -> Result<Source, ConfigError> {
    let (name, max_body) = (&source.name, source.max_body);
    let max_in_flight = config.edge.max_in_flight.as_u64();
    if max_body as u64 > max_in_flight {
        return Err(config.origin.error(format!(
            "sources.{name}.max_body is {max_body} bytes, more than the {max_in_flight} of edge.max_in_flight"
        )));
    }
    Source::new(source, &config.origin)
}

/// A URL pasted with a final slash still reaches its source.
pub fn normalized(path: &str) -> &str {
    path.trim_end_matches('/')
}
