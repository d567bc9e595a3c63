//! Membership of the consumer group.
//!
//! This client only learns which partitions are ours; a separate one reads them. So it polls
//! however long Postgres keeps the pipeline waiting.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hookgate_kafka::{Kafka, Logged, Member};
use parking_lot::Mutex;
use prometheus::IntGauge;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult};

use crate::signals::{Phase, Signals};

const POLL: Duration = Duration::from_millis(100);

/// Partitions, and the group generation that gave them. Publishing under it fails once the group
/// has moved on, which is what keeps an evicted consumer out.
#[derive(Clone)]
pub struct Assignment {
    /// Each a source's index and a partition.
    pub partitions: BTreeSet<(usize, i32)>,
    pub generation: Arc<ConsumerGroupMetadata>,
}

pub struct Membership {
    assignment: Mutex<Option<Assignment>>,
    wants_generation: AtomicBool,
    /// The index of each raw topic's source.
    sources: HashMap<String, usize>,
    signals: Signals,
    partitions: IntGauge,
}

impl Membership {
    /// It reports the size of its assignment to `partitions`.
    pub fn new(kafka: &Kafka, signals: Signals, partitions: IntGauge) -> Self {
        let sources = kafka.raw_topics().into_iter().map(String::from).zip(0..).collect();
        Self {
            assignment: Mutex::default(),
            wants_generation: false.into(),
            sources,
            signals,
            partitions,
        }
    }

    pub fn assignment(&self) -> Option<Assignment> {
        self.assignment.lock().clone()
    }

    /// A generation can pass without a change of partitions to announce it.
    pub fn refresh_generation(&self) {
        self.wants_generation.store(true, Relaxed);
    }

    /// Stays in the group until the consumer leaves, with a new client if one fails for good.
    pub fn keep(self: &Arc<Self>, kafka: &Kafka, name: &str) {
        while self.signals.phase() != Phase::Leaving {
            if self.signals.phase() == Phase::StandingAside {
                std::thread::sleep(POLL);
            } else if let Err(error) = self.be_member(kafka, name) {
                tracing::warn!("joining the consumer group again: {error}");
                std::thread::sleep(Duration::from_secs(1));
            }
            *self.assignment.lock() = None;
            self.partitions.set(0);
        }
    }

    /// The client leaves the group as it is dropped.
    fn be_member(self: &Arc<Self>, kafka: &Kafka, name: &str) -> KafkaResult<()> {
        let context = Logged(Rebalances(self.clone()));
        let member: BaseConsumer<_> =
            kafka.consumer().set("client.id", name).create_with_context(context)?;
        member.subscribe(&kafka.raw_topics())?;
        while matches!(self.signals.phase(), Phase::Working | Phase::Stopping) {
            if let Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) = member.poll(POLL) {
                return Err(error);
            }
            if self.wants_generation.swap(false, Relaxed)
                && let (Some(assignment), Some(generation)) =
                    (&mut *self.assignment.lock(), member.group_metadata())
            {
                assignment.generation = Arc::new(generation);
            }
        }
        Ok(())
    }
}

struct Rebalances(Arc<Membership>);

impl Member for Rebalances {
    fn rebalance(
        &self,
        gains: bool,
        delta: &TopicPartitionList,
        group: Option<ConsumerGroupMetadata>,
    ) {
        let membership = &self.0;
        let mut assignment = membership.assignment.lock();
        let mut partitions = assignment.take().map(|old| old.partitions).unwrap_or_default();
        for element in delta.elements() {
            let Some(&source_index) = membership.sources.get(element.topic()) else { continue };
            match gains {
                true => partitions.insert((source_index, element.partition())),
                false => partitions.remove(&(source_index, element.partition())),
            };
        }
        if delta.count() > 0 {
            tracing::info!(
                partitions = partitions.len(),
                "the group changed this consumer's share"
            );
        }
        membership.partitions.set(partitions.len() as i64);
        *assignment =
            group.map(|generation| Assignment { partitions, generation: Arc::new(generation) });
        drop(assignment);
        membership.signals.interrupt();
    }
}
