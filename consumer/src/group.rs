//! Membership of the consumer group.
//!
//! This client only learns which partitions are ours; a separate one reads them. So it polls
//! however long Postgres keeps the pipeline waiting, and nothing has to pause or seek.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hookgate_kafka::{Logged, Member, Topic};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult};

use crate::shared::Shared;

const POLL: Duration = Duration::from_millis(100);

/// Partitions, and the group generation that gave them. Publishing under it fails once the group
/// has moved on, which is what keeps an evicted consumer out.
#[derive(Clone)]
pub struct Grant {
    /// Each a source's index and a partition.
    pub partitions: BTreeSet<(usize, i32)>,
    pub generation: Arc<ConsumerGroupMetadata>,
}

/// Stays in the group until told to leave, with a new client if one fails for good.
pub fn stay_in_group(shared: &Arc<Shared>) {
    while !shared.leaving.load(Relaxed) {
        if let Err(error) = be_member(shared) {
            tracing::warn!("joining the consumer group again: {error}");
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

fn be_member(shared: &Arc<Shared>) -> KafkaResult<()> {
    let mut settings = shared.kafka.consumer();
    let member: BaseConsumer<_> = settings
        .set("client.id", &shared.name)
        .create_with_context(Logged(Grantee(shared.clone())))?;
    let topics = shared.kafka.raw_topics();
    *shared.grant.lock() = None;
    member.subscribe(&topics)?;
    while !shared.leaving.load(Relaxed) {
        if let Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) = member.poll(POLL) {
            return Err(error);
        }
        // A generation can pass without a change of partitions to announce it.
        if shared.wants_generation.swap(false, Relaxed)
            && let (Some(grant), Some(generation)) =
                (&mut *shared.grant.lock(), member.group_metadata())
        {
            grant.generation = Arc::new(generation);
        }
    }
    Ok(())
}

struct Grantee(Arc<Shared>);

impl Member for Grantee {
    fn rebalance(
        &self,
        gains: bool,
        delta: &TopicPartitionList,
        group: Option<ConsumerGroupMetadata>,
    ) {
        let shared = &self.0;
        let mut grant = shared.grant.lock();
        let mut partitions = grant.take().map(|grant| grant.partitions).unwrap_or_default();
        for element in delta.elements() {
            let is_its =
                |topics: &hookgate_kafka::Topics| topics.name(Topic::Raw) == element.topic();
            let Some(source_index) = shared.kafka.topics.iter().position(is_its) else { continue };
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
        shared.metrics.partitions.set(partitions.len() as i64);
        *grant = group.map(|generation| Grant { partitions, generation: Arc::new(generation) });
        drop(grant);
        shared.interrupt();
    }
}
