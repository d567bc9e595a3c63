//! The sections that say where the servers listen and what they connect to.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use crate::values::{List, Network, Period, SecretRef, Size};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EdgeConfig {
    pub listen: String,
    pub admin: String,
    /// HTTP threads; by default it follows the number of cores.
    pub workers: Option<NonZeroU16>,
    /// Past this many, new connections wait.
    pub max_connections: NonZeroU32,
    /// How long a sender may take over a body.
    pub body_timeout: Period,
    /// The limit on the total size of the bodies that are being read or are waiting for Kafka.
    pub max_in_flight: Size,
    /// How long to keep serving after readiness fails, so that balancers move away first.
    pub drain_delay: Option<Period>,
    pub spool_dir: PathBuf,
    pub spool_max: Size,
    /// Only these peers are believed when they send `X-Forwarded-For`.
    pub trusted_proxies: List<Network>,
    pub tls: Option<TlsConfig>,
}

/// Paths of PEM files.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// The server's certificate, then those that lead to its root.
    pub certificate: Spanned<PathBuf>,
    pub key: Spanned<PathBuf>,
}

impl Default for EdgeConfig {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8080".into(),
            admin: "127.0.0.1:9464".into(),
            workers: None,
            max_connections: NonZeroU32::new(16_384).expect("that is not zero"),
            body_timeout: Period::seconds(10),
            max_in_flight: Size::mib(128),
            drain_delay: None,
            spool_dir: "hookgate-spool".into(),
            spool_max: Size::gib(1),
            trusted_proxies: List::default(),
            tls: None,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsumerConfig {
    pub admin: String,
    /// How many Postgres connections store events side by side.
    pub connections: NonZeroU8,
    /// What the console asks its users for. Without it, the console is off.
    pub console_token: Option<Spanned<SecretRef>>,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        let connections = NonZeroU8::new(4).expect("that is not zero");
        Self { admin: "127.0.0.1:9465".into(), connections, console_token: None }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: String,
    /// Starts the names of topics and transactional IDs, and is the consumer group's name.
    pub prefix: String,
    pub partitions: Option<NonZeroU16>,
    /// Accepts topics with fewer than 3 replicas, or 2 in sync, on a cluster that could have them.
    pub accept_weak_replication: bool,
    /// Passed to librdkafka.
    pub client: BTreeMap<String, Spanned<SecretRef>>,
}

impl Default for KafkaConfig {
    fn default() -> Self {
        Self {
            brokers: "127.0.0.1:9092".into(),
            prefix: "hookgate".into(),
            partitions: None,
            accept_weak_replication: false,
            client: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PostgresConfig {
    pub url: Option<Spanned<SecretRef>>,
}
