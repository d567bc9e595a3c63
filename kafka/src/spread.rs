//! Over how many partitions each source spreads its keys.
//!
//! That must never change by itself. So a source that sets no count has that of its `.records`
//! topic, to which hookgate then adds no partitions.

use std::collections::HashMap;

use rdkafka::metadata::Metadata;

use crate::{Kafka, Topic, Topics, native};

/// One for each broker of the smallest cluster. More make every batch smaller.
pub const NEW_PARTITIONS: i32 = 3;
/// The first release's default. It added partitions to `.records` without spreading keys over them.
const MOST_KEPT_PARTITIONS: i32 = 12;
/// In place of a partition: librdkafka then spreads keys over all that the topic has.
pub const ANY_PARTITION: i32 = -1;

/// How many partitions the cluster's topics have.
#[derive(Default)]
pub struct PartitionCounts(HashMap<String, i32>);

impl PartitionCounts {
    pub(crate) fn new(metadata: &Metadata) -> Self {
        let counts = metadata.topics().iter();
        let counts = counts.map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32));
        Self(counts.filter(|(_, count)| *count > 0).collect())
    }

    /// `None` for a missing topic.
    pub fn of(&self, topics: &Topics, topic: Topic) -> Option<i32> {
        self.0.get(topics.name(topic)).copied()
    }

    /// `None` if it is not set, and the source has no topics yet.
    pub(crate) fn spread(&self, topics: &Topics) -> Option<i32> {
        let existing = || self.of(topics, Topic::Records).or(self.of(topics, Topic::Raw));
        topics.partitions.or_else(|| Some(existing()?.min(MOST_KEPT_PARTITIONS)))
    }

    /// How many partitions of `.raw` the consumer works on. An event is published to the partition
    /// that it came from, so the other three topics need as many.
    pub fn served(&self, topics: &Topics) -> Option<i32> {
        match topics.partitions {
            Some(_) => self.of(topics, Topic::Raw),
            None => self.of(topics, Topic::Records).or(self.spread(topics)),
        }
    }
}

/// By raw topic.
#[derive(Debug, Clone)]
pub struct Spreads(HashMap<String, i32>);

impl Spreads {
    pub(crate) fn new(kafka: &Kafka, counts: &PartitionCounts) -> Self {
        let entry =
            |topics: &Topics| Some((topics.name(Topic::Raw).to_owned(), counts.spread(topics)?));
        Self(kafka.topics.iter().filter_map(entry).collect())
    }

    /// `None` for a source that sets no count and has no topics.
    pub fn of(&self, topics: &Topics) -> Option<i32> {
        self.0.get(topics.name(Topic::Raw)).copied()
    }

    /// `ANY_PARTITION` if the count is not known, as for a source that has left the config.
    pub fn partition_of(&self, raw_topic: &str, key: &str) -> i32 {
        self.0
            .get(raw_topic)
            .map_or(ANY_PARTITION, |&count| native::partition_of(key.as_bytes(), count))
    }
}

#[cfg(test)]
mod tests {
    use hookgate_core::config::Config;

    use super::*;

    /// The spread and the served count, given the counts of `.raw` and `.records`.
    fn judge(setting: &str, raw: i32, records: i32) -> (Option<i32>, Option<i32>) {
        let text = format!("[sources.a]\nprovider = 'stripe'\nsecrets = 'x'\n{setting}");
        let kafka = Kafka::new(&Config::parse("a.toml".as_ref(), &text).unwrap()).unwrap();
        let counts = [("hookgate.a.raw".into(), raw), ("hookgate.a.records".into(), records)];
        let counts = PartitionCounts(counts.into_iter().filter(|(_, count)| *count > 0).collect());
        (counts.spread(&kafka.topics[0]), counts.served(&kafka.topics[0]))
    }

    #[test]
    fn a_source_keeps_its_spread_whatever_is_added_to_its_raw_topic() {
        assert_eq!(judge("", 0, 0), (None, None));
        assert_eq!(judge("", 3, 3), (Some(3), Some(3)));
        assert_eq!(judge("", 24, 3), (Some(3), Some(3)));
        assert_eq!(judge("", 0, 3), (Some(3), Some(3)));
        assert_eq!(judge("", 12, 12), (Some(12), Some(12)));
        assert_eq!(judge("", 13, 13), (Some(12), Some(13)));
        assert_eq!(judge("", 12, 0), (Some(12), Some(12)));
        assert_eq!(judge("partitions = 24", 30, 24), (Some(24), Some(30)));
    }
}
