//! The four topics of a source: their names and settings.

use std::time::Duration;

use hookgate_core::config::{Config, SourceConfig};
use hookgate_core::envelope::MAX_ENVELOPE_BYTES;

/// Kafka's default limit, which also fits librdkafka's largest batch of small messages.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
const BATCH_OVERHEAD_BYTES: usize = 1024;
/// For ever, in effect: Kafka adds this to the clock, so the largest number would overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
/// Compaction and retention skip the segment being written.
pub const SEGMENT: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Raw,
    Events,
    Records,
    Seen,
}

impl Topic {
    pub const ALL: [Self; 4] = [Self::Raw, Self::Events, Self::Records, Self::Seen];

    fn suffix(self) -> &'static str {
        match self {
            Self::Raw => ".raw",
            Self::Events => ".events",
            Self::Records => ".records",
            Self::Seen => ".seen",
        }
    }

    /// Its name in the source that has this raw topic.
    pub(crate) fn beside(self, raw_topic: &str) -> Option<String> {
        Some([raw_topic.strip_suffix(Self::Raw.suffix())?, self.suffix()].concat())
    }

    pub(crate) fn cleanup_policy(self) -> &'static str {
        match self {
            Self::Raw | Self::Events => "delete",
            Self::Records => "compact",
            Self::Seen => "compact,delete",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Topics {
    pub source: String,
    /// As configured. `Spreads` has the count that is in force.
    pub partitions: Option<i32>,
    pub max_body: usize,
    names: [String; 4],
    retention: Duration,
    dedup_window: Duration,
}

impl Topics {
    pub(crate) fn new(config: &Config, source: &SourceConfig) -> Self {
        let name =
            |topic: Topic| format!("{}.{}{}", config.kafka.prefix, source.name, topic.suffix());
        Self {
            source: source.name.clone(),
            partitions: source.partitions,
            max_body: source.max_body,
            names: Topic::ALL.map(name),
            retention: source.retention,
            dedup_window: source.dedup_window,
        }
    }

    pub fn name(&self, topic: Topic) -> &str {
        &self.names[topic as usize]
    }

    /// How long event IDs are remembered: a duplicate may wait in `.raw` for all of its retention.
    pub fn memory(&self) -> Duration {
        self.dedup_window + self.retention
    }

    pub fn max_message_bytes(&self) -> usize {
        (self.max_body + MAX_ENVELOPE_BYTES + BATCH_OVERHEAD_BYTES).max(DEFAULT_MAX_MESSAGE_BYTES)
    }

    /// What `topic` is created with, apart from replication.
    pub fn settings(&self, topic: Topic) -> Vec<(&'static str, String)> {
        let millis = |duration: Duration| duration.as_millis().to_string();
        let mut settings = vec![
            ("cleanup.policy", topic.cleanup_policy().to_owned()),
            ("segment.ms", millis(SEGMENT)),
            match topic {
                Topic::Raw | Topic::Events => ("retention.ms", millis(self.retention)),
                Topic::Seen => ("retention.ms", millis(self.memory())),
                // A tombstone holds the version that keeps its record deleted.
                Topic::Records => ("delete.retention.ms", millis(CENTURY)),
            },
        ];
        if topic == Topic::Records {
            // Or an erased record's earlier states could stay for ever.
            settings.push(("max.compaction.lag.ms", millis(self.retention)));
        }
        if topic != Topic::Seen {
            settings.push(("max.message.bytes", self.max_message_bytes().to_string()));
        }
        settings
    }
}
