//! The librdkafka settings of each kind of client.

use hookgate_core::config::{Config, ConfigError, ExposeSecret, Fingerprint};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::{Partition, Topic, Topics};

type Settings = &'static [(&'static str, &'static str)];

/// What the promises rest on. `[kafka.client]` may repeat these, and not change them.
const PROMISED: Settings = &[
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("delivery.report.only.error", "false"),
    ("enable.gapless.guarantee", "false"),
    ("allow.auto.create.topics", "false"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
];

/// Settings that differ from client to client, and what decides them.
const DERIVED: Settings = &[
    ("bootstrap.servers", "kafka.brokers"),
    ("metadata.broker.list", "kafka.brokers"),
    ("group.id", "kafka.prefix"),
    ("client.id", "kafka.prefix"),
    ("transactional.id", "kafka.prefix"),
    ("partitioner", "the record key"),
    ("enable.partition.eof", "the kind of client"),
    ("message.max.bytes", "max_body"),
    ("batch.size", "max_body"),
];

const TUNED: Settings = &[
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.connection.setup.timeout.ms", "5000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("enable.metrics.push", "false"),
];

const TUNED_PRODUCER: Settings = &[
    // A broker serves one request of a connection at a time, so one more keeps it busy. A message
    // leaves at once when the connection is idle, and batches form while it is not.
    ("linger.ms", "0"),
    ("max.in.flight.requests.per.connection", "2"),
    ("request.timeout.ms", "10000"),
    ("socket.timeout.ms", "10000"),
    ("queue.buffering.max.messages", "250000"),
];

const TUNED_CONSUMER: Settings = &[
    ("session.timeout.ms", "8000"),
    ("heartbeat.interval.ms", "500"),
    ("socket.timeout.ms", "10000"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "100"),
    ("fetch.max.bytes", "8388608"),
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "20000"),
];

/// The cluster, and hookgate's names in it.
#[derive(Clone, PartialEq)]
pub struct Kafka {
    brokers: String,
    /// The consumer group, and the start of every other name.
    pub prefix: String,
    /// In the order of the config's sources.
    pub topics: Vec<Topics>,
    pub(crate) accept_weak_replication: bool,
    overrides: Vec<(String, String)>,
    /// A client reads its certificates only when it is made, so new ones make this unequal.
    certificates: Vec<Fingerprint>,
}

impl Kafka {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Self::read(config, false)
    }

    /// Leaves out the settings whose values this machine lacks, so it is not fit to connect with.
    pub fn offline(config: &Config) -> Result<Self, ConfigError> {
        Self::read(config, true)
    }

    fn read(config: &Config, is_offline: bool) -> Result<Self, ConfigError> {
        let prefix = &config.kafka.prefix;
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=40).contains(&prefix.len()) || !prefix.chars().all(legal) {
            let cause = "kafka.prefix takes 1 to 40 letters, digits, `.`, `_` and `-`";
            return Err(config.origin.error(cause));
        }
        let (mut overrides, mut certificates) = (Vec::new(), Vec::new());
        for (key, value) in &config.kafka.client {
            let name = format!("kafka.client.\"{key}\"");
            let refused = |cause| config.origin.error_at(value.span(), format!("{name}: {cause}"));
            let mut text = match config.origin.secret(&name, value) {
                Err(error) if is_offline && error.is_absence => {
                    check_key(key).map_err(refused)?;
                    continue;
                }
                read => read?.expose_secret().to_owned(),
            };
            check_override(key, &text).map_err(refused)?;
            if is_certificate_path(key, &text) {
                let path = config.origin.directory().join(&text);
                certificates.push(config.origin.inputs.watch(&path));
                text = path.display().to_string();
            }
            overrides.push((key.clone(), text));
        }
        Ok(Self {
            brokers: config.kafka.brokers.clone(),
            prefix: prefix.clone(),
            topics: config.sources.iter().map(|source| Topics::new(config, source)).collect(),
            accept_weak_replication: config.kafka.accept_weak_replication,
            overrides,
            certificates,
        })
    }

    /// In the order of the config's sources.
    pub fn raw_topics(&self) -> Vec<&str> {
        self.topics.iter().map(|topics| topics.name(Topic::Raw)).collect()
    }

    /// A partition of one of a source's topics. The source is given by its place in the config.
    pub fn partition(&self, topic: Topic, (source_index, partition): (usize, i32)) -> Partition {
        (self.topics[source_index].name(topic).to_owned(), partition)
    }

    fn client(&self, tuned: &[(&str, &str)]) -> ClientConfig {
        let mut client = ClientConfig::new();
        client.set("bootstrap.servers", &self.brokers).set("client.id", &self.prefix);
        let overrides = self.overrides.iter().map(|(key, value)| (&key[..], &value[..]));
        let all =
            TUNED.iter().chain(tuned).copied().chain(overrides).chain(PROMISED.iter().copied());
        for (key, value) in all {
            client.set(canonical(key), value);
        }
        client
    }

    pub(crate) fn admin(&self) -> ClientConfig {
        let mut client = self.client(&[]);
        client.set("enable.idempotence", "false");
        client
    }

    fn producer(&self, tuned: &[(&str, &str)]) -> ClientConfig {
        let largest = self.topics.iter().map(Topics::max_message_bytes).max().unwrap_or(1_000_000);
        let mut client = self.client(&[TUNED_PRODUCER, tuned].concat());
        client.set("message.max.bytes", largest.to_string());
        client
    }

    /// For the raw topics. It queues at most `queue_bytes`.
    pub fn idempotent_producer(&self, queue_bytes: usize) -> ClientConfig {
        self.raw_producer(queue_bytes, "0")
    }

    /// The same, but it gives a batch a moment to arrive whole.
    pub(crate) fn lingering_producer(&self, queue_bytes: usize) -> ClientConfig {
        self.raw_producer(queue_bytes, "1")
    }

    /// It does not compress: the consumer's memory is bounded by the bytes that it fetches.
    fn raw_producer(&self, queue_bytes: usize, linger_ms: &str) -> ClientConfig {
        let queue_kib = queue_bytes.div_ceil(1024).to_string();
        self.producer(&[
            // Longer than senders wait, since one expired message stalls every partition.
            ("message.timeout.ms", "30000"),
            ("queue.buffering.max.kbytes", &queue_kib),
            ("linger.ms", linger_ms),
        ])
    }

    pub fn transactional_producer(&self, id: &str) -> ClientConfig {
        // The back-off applies when a transaction starts before the last one's markers are written.
        let mut client = self.producer(&[
            ("transaction.timeout.ms", "20000"),
            ("retry.backoff.ms", "5"),
            ("compression.type", "lz4"),
        ]);
        client.set("transactional.id", id);
        client
    }

    pub fn consumer(&self) -> ClientConfig {
        self.tuned_consumer(&[])
    }

    /// It fetches nothing more until all that it has fetched is polled.
    pub(crate) fn paced_consumer(&self) -> ClientConfig {
        self.tuned_consumer(&[("queued.min.messages", "1")])
    }

    /// It fetches little at a time, since all of a fetch is inflated at once, up to 255 times.
    pub(crate) fn inflating_consumer(&self) -> ClientConfig {
        // librdkafka wants the first to be at least the second. A larger message is still read.
        self.tuned_consumer(&[("fetch.max.bytes", "262144"), ("message.max.bytes", "262144")])
    }

    fn tuned_consumer(&self, tuned: &[(&str, &str)]) -> ClientConfig {
        // A newly assigned partition waits behind an idle fetch, so that should be short. But
        // librdkafka's work on each grows with the square of the number of topics.
        let wait_ms = (self.topics.len() / 2).clamp(100, 500).to_string();
        let mut client =
            self.client(&[TUNED_CONSUMER, &[("fetch.wait.max.ms", &wait_ms)], tuned].concat());
        client.set("group.id", &self.prefix);
        client
    }
}

/// librdkafka knows some settings under two names, and would take either at random.
fn canonical(key: &str) -> &str {
    match key
        .strip_prefix("topic.")
        .filter(|rest| !rest.starts_with("metadata.") && *rest != "blacklist")
    {
        Some(rest) => canonical(rest),
        None => match key {
            "request.required.acks" => "acks",
            "queue.buffering.max.ms" => "linger.ms",
            "max.in.flight" => "max.in.flight.requests.per.connection",
            "compression.codec" => "compression.type",
            "delivery.timeout.ms" => "message.timeout.ms",
            "auto.commit.enable" => "enable.auto.commit",
            _ => key,
        },
    }
}

/// `probe` asks librdkafka to look for the system's certificates.
fn is_certificate_path(key: &str, value: &str) -> bool {
    let kinds = ["ca", "certificate", "key", "crl", "keystore"];
    value != "probe" && kinds.iter().any(|kind| key == format!("ssl.{kind}.location"))
}

/// For a setting whose value is not at hand: any value shows whether librdkafka knows the key.
fn check_key(key: &str) -> Result<(), String> {
    check_override(key, "0").err().filter(|cause| cause.starts_with("No such")).map_or(Ok(()), Err)
}

fn check_override(key: &str, value: &str) -> Result<(), String> {
    let find = |settings: Settings| settings.iter().find(|(name, _)| *name == canonical(key));
    if let Some((_, decider)) = find(DERIVED) {
        return Err(format!("it cannot be set, since it follows from {decider}"));
    }
    if let Some((_, promised)) = find(PROMISED) {
        let same = value.eq_ignore_ascii_case(promised) || (*promised == "all" && value == "-1");
        if !same {
            return Err(format!("only \"{promised}\" keeps events from being lost or repeated"));
        }
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        // The error's own text would add the value, which may be a password.
        Err(KafkaError::ClientConfig(_, cause, ..)) if !cause.contains("value \"") => Err(cause),
        Err(_) => Err("librdkafka refuses this value".into()),
        Ok(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_client(line: &str) -> Result<Kafka, String> {
        let config = Config::parse("a.toml".as_ref(), &format!("[kafka.client]\n{line}")).unwrap();
        Kafka::new(&config).map_err(|error| error.to_string())
    }

    #[test]
    fn a_setting_that_breaks_a_promise_is_refused_under_any_name() {
        for line in [
            "acks = 1",
            "'request.required.acks' = '0'",
            "'topic.acks' = 1",
            "'enable.idempotence' = false",
        ] {
            let error = with_client(line).err().unwrap();
            assert!(error.starts_with("a.toml:2: ") && error.contains("being lost"), "{error}");
        }
        assert!(with_client("acks = -1").is_ok());
    }

    #[test]
    fn a_mistyped_key_is_named_without_its_value() {
        let error = with_client("'sasl.pasword' = 'hunter2'").err().unwrap();
        assert!(error.contains("sasl.pasword") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn tuning_can_be_overridden_under_any_name() {
        let kafka = with_client("'queue.buffering.max.ms' = 7").unwrap();
        assert_eq!(kafka.idempotent_producer(1).get("linger.ms"), Some("7"));
    }
}
