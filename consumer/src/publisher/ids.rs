//! How many publishers a consumer has, and their transactional IDs.
//!
//! A transaction makes a request for each partition that it writes, one after another, and each
//! waits for replicas. So lanes are spread over several publishers, whose transactions overlap.

use std::sync::Arc;
use std::time::Duration;

use hookgate_kafka::{Kafka, Producer};
use rdkafka::consumer::ConsumerGroupMetadata;

use super::Publisher;
use crate::failure::Failure;

/// Each costs memory and connections, and twice as many were no faster with 100 sources.
const MAX_PUBLISHERS: usize = 12;
const FENCE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct PublisherIds<'a> {
    kafka: &'a Kafka,
    size: usize,
}

impl<'a> PublisherIds<'a> {
    /// `lanes` are those of all consumers together, so each knows the IDs that any other has used.
    pub fn new(kafka: &'a Kafka, lanes: usize) -> Self {
        // More of them make each transaction shorter, but each transaction takes four requests of
        // its own. The best number grows as the root of the lanes'.
        let size = (1.5 * (lanes as f64).sqrt()).ceil() as usize;
        Self { kafka, size: size.min(lanes).min(MAX_PUBLISHERS) }
    }

    /// `owner` is a consumer's name.
    fn of(&self, owner: &str) -> Vec<String> {
        let others = (1..self.size).map(|number| format!("{owner}-{number}"));
        [owner.to_owned()].into_iter().chain(others).collect()
    }

    /// Also settles the transactions of the owner's earlier publishers, whose ends it may not have
    /// heard.
    pub fn open(
        &self,
        owner: &str,
        generation: &Arc<ConsumerGroupMetadata>,
    ) -> Result<Vec<Publisher>, Failure> {
        let open = |id: &str| Publisher::new(self.kafka, id, generation.clone());
        side_by_side(&self.of(owner), open).into_iter().collect()
    }

    /// Ends the transactions that another consumer has left open.
    pub fn fence(&self, owner: &str) {
        side_by_side(&self.of(owner), |id| {
            let settings = self.kafka.transactional_producer(id);
            if let Err(error) = Producer::transactional(&settings, FENCE_TIMEOUT) {
                tracing::debug!(id, "cannot fence the last owner: {error}");
            }
        });
    }
}

fn side_by_side<T: Send>(ids: &[String], work: impl Fn(&str) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = ids.iter().map(|id| scope.spawn(|| work(id))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
