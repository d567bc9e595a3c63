//! A source's spread: over how many partitions its keys are dealt.
//!
//! That must never change by itself. So a source that sets no count has that of its published
//! topics, to which hookgate then adds no partitions.

use std::collections::HashMap;

use rdkafka::metadata::Metadata;

use crate::{Kafka, Topic, Topics, native};

/// One for each broker of the smallest cluster. More make every batch smaller.
pub const NEW_PARTITIONS: i32 = 3;
/// The first release's default. That release made the published topics follow `.raw` when it grew,
/// and spread no keys over the new partitions. So a larger spread holds only while it is set.
pub const FIRST_PARTITIONS: i32 = 12;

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

    /// The count that the published topics agree on, so that one of them can be grown, lost or
    /// made again with another. Without any of them, it is that of `.raw`.
    fn published(&self, raw_topic: &str) -> Option<i32> {
        let count = |topic: Topic| self.0.get(&topic.beside(raw_topic)?).copied();
        let counts = [Topic::Events, Topic::Records, Topic::Seen].into_iter().filter_map(count);
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable();
        counts.get(counts.len() / 2).copied().or(count(Topic::Raw))
    }

    fn kept_spread(&self, raw_topic: &str) -> Option<i32> {
        Some(self.published(raw_topic)?.min(FIRST_PARTITIONS))
    }

    /// `None` if it is not set, and the source has no topics yet.
    pub(crate) fn spread(&self, topics: &Topics) -> Option<i32> {
        topics.partitions.or_else(|| self.kept_spread(topics.name(Topic::Raw)))
    }

    /// How many partitions of `.raw` the consumers read. An event is published to the partition
    /// that it came from, so the other three topics need as many.
    pub fn lanes(&self, topics: &Topics) -> Option<i32> {
        let raw = self.of(topics, Topic::Raw)?;
        let published = self.published(topics.name(Topic::Raw))?;
        Some(if topics.partitions.is_some() { raw } else { raw.min(published) })
    }
}

/// By raw topic. It has those that the config does not name too, since a spool may.
#[derive(Debug, Clone)]
pub struct Spreads(HashMap<String, i32>);

impl Spreads {
    pub(crate) fn new(kafka: &Kafka, counts: &PartitionCounts) -> Self {
        let kept = counts.0.keys().map(|name| (&name[..], counts.kept_spread(name)));
        let own = kafka.topics.iter().map(|own| (own.name(Topic::Raw), counts.spread(own)));
        let known = kept.chain(own).filter_map(|(name, count)| Some((name.to_owned(), count?)));
        Self(known.collect())
    }

    /// `None` for a source that sets no count and has no topics.
    pub fn of(&self, topics: &Topics) -> Option<i32> {
        self.0.get(topics.name(Topic::Raw)).copied()
    }

    pub fn partition_of(&self, raw_topic: &str, key: &str) -> i32 {
        let count = self.0.get(raw_topic).copied().unwrap_or(NEW_PARTITIONS);
        native::partition_of(key.as_bytes(), count)
    }
}

#[cfg(test)]
mod tests {
    use hookgate_core::config::Config;

    use super::*;

    /// The spread and the lanes, given the counts of `.raw`, `.events`, `.records` and `.seen`.
    fn judge(setting: &str, counts: [i32; 4]) -> [i32; 2] {
        let text = format!("[sources.a]\nprovider = 'stripe'\nsecrets = 'x'\n{setting}");
        let kafka = Kafka::new(&Config::parse("a.toml".as_ref(), &text).unwrap()).unwrap();
        let topics = &kafka.topics[0];
        let counts = Topic::ALL.map(|topic| topics.name(topic).to_owned()).into_iter().zip(counts);
        let counts = PartitionCounts(counts.filter(|(_, count)| *count > 0).collect());
        [Spreads::new(&kafka, &counts).of(topics), counts.lanes(topics)].map(|n| n.unwrap_or(0))
    }

    #[test]
    fn a_source_keeps_its_spread_whatever_happens_to_one_published_topic_and_to_raw() {
        assert_eq!(judge("", [0; 4]), [0, 0]);
        assert_eq!(judge("", [0, 3, 3, 3]), [3, 0]);
        assert_eq!(judge("", [12, 0, 0, 0]), [12, 12]);
        for (count, raw) in [(3, 3), (3, 24), (12, 12), (12, 24)] {
            for (place, changed) in (1..4).flat_map(|place| [0, 3, 24].map(|to| (place, to))) {
                let mut counts = [raw, count, count, count];
                counts[place] = changed;
                assert_eq!(judge("", counts), [count, count], "{counts:?}");
            }
        }
    }

    #[test]
    fn every_partition_that_the_first_release_or_a_setting_may_have_filled_is_read() {
        assert_eq!(judge("", [13; 4]), [12, 13]);
        assert_eq!(judge("partitions = 24", [30, 24, 24, 24]), [24, 30]);
    }
}
