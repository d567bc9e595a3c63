//! Reads `.seen` and `.records` to their ends.

use std::collections::{BTreeSet, HashMap};

use hookgate_kafka::{Kafka, Partition, Reader, Scan, Topic};
use rdkafka::Message;

use crate::failure::Failure;
use crate::formats::Seen;
use crate::signals::Interrupt;

pub struct Readers<'a> {
    pub committed: Reader,
    pub uncommitted: Reader,
    kafka: &'a Kafka,
    interrupt: &'a Interrupt,
}

impl<'a> Readers<'a> {
    pub fn new(kafka: &'a Kafka, interrupt: &'a Interrupt) -> Result<Self, Failure> {
        let (committed, uncommitted) =
            (Reader::committed_to_the_end(kafka)?, Reader::uncommitted(kafka)?);
        Ok(Self { committed, uncommitted, kafka, interrupt })
    }

    /// Those of the keys, each a source's index and a partition, under which `topic` has anything.
    /// One question for all spares a scan of each empty one.
    pub fn filled(
        &self,
        topic: Topic,
        keys: &[(usize, i32)],
    ) -> Result<BTreeSet<(usize, i32)>, Failure> {
        let partitions: Vec<_> = keys.iter().map(|&key| self.kafka.partition(topic, key)).collect();
        let all = keys.iter().zip(self.uncommitted.bounds(&partitions)?);
        Ok(all.filter(|(_, bounds)| bounds.low < bounds.high).map(|(key, _)| *key).collect())
    }

    /// Partitions of one topic: their `last` offsets or all of them, up to at least their present ends.
    pub fn scan(&self, partitions: &[Partition], last: Option<i64>) -> Result<Scan<'_>, Failure> {
        let should_stop = || self.interrupt.has_fired();
        let spans =
            self.committed.settled_spans(&self.uncommitted, partitions, last, should_stop)?;
        Ok(Scan::new(&self.committed, &spans)?.stop_when(should_stop))
    }

    /// The last entry of each partition of one `.seen` topic that has any.
    pub fn last_seen(
        &self,
        mut partitions: Vec<Partition>,
    ) -> Result<HashMap<i32, Seen<'static>>, Failure> {
        let mut last = HashMap::new();
        // Aborted transactions can fill the tail, so it widens until it finds an entry.
        for tail in [Some(256), Some(65_536), None] {
            let mut scan = self.scan(&partitions, tail)?;
            while let Some(message) = scan.next_message()? {
                last.extend(Seen::read(&message).map(|(_, seen)| (message.partition(), seen)));
            }
            partitions.retain(|(_, partition)| !last.contains_key(partition));
            if partitions.is_empty() || tail.is_some_and(|tail| scan.length < tail) {
                break;
            }
        }
        Ok(last)
    }
}
