//! The last stage: one Kafka transaction to `.events`, `.records`, `.seen` and the group's offsets.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hookgate_core::envelope::{Outcome, header};
use hookgate_kafka::{Headers, Message, Producer, Receipt, Topic};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use crate::Failure;
use crate::delivery::{Delivery, Lane, next_offsets};
use crate::formats::{Seen, record_headers};
use crate::group::Grant;
use crate::shared::Shared;
use hookgate_store::micros_of;

const TIMEOUT: Duration = Duration::from_secs(10);
const ABORT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Publisher {
    producer: Producer,
    /// Captured before the offsets were read. A fresher one would let an evicted consumer publish.
    generation: Arc<ConsumerGroupMetadata>,
}

impl Publisher {
    pub fn new(shared: &Shared, grant: &Grant) -> Result<Self, Failure> {
        let producer =
            Producer::transactional(&shared.kafka.transactional_producer(&shared.name), TIMEOUT)?;
        Ok(Self { producer, generation: grant.generation.clone() })
    }

    pub async fn publish(
        &self,
        shared: &Shared,
        mut batch: Vec<Delivery<'_>>,
    ) -> Result<(), Failure> {
        batch.retain(|delivery| !delivery.is_published());
        if batch.is_empty() {
            return Ok(());
        }
        let timer = shared.metrics.publish_seconds.start_timer();
        let next = next_offsets(&batch);
        self.commit(shared, &next, &batch).await.map_err(|failure| match &next[..] {
            [(first, _), .., (last, _)] if first.source_index != last.source_index => failure,
            _ => failure.in_source(batch[0].lane.source_index),
        })?;
        timer.observe_duration();
        next.iter().for_each(|(lane, offset)| lane.published.set(*offset));

        let firsts = batch.iter().filter(|delivery| delivery.outcome.is_some());
        shared.filter.remember(
            firsts.map(|first| {
                (first.lane.source_index, &*first.envelope.event_id, first.position())
            }),
        );
        let now_us = micros_of(SystemTime::now());
        batch.iter().for_each(|delivery| shared.metrics.published(delivery, now_us));
        Ok(())
    }

    /// Publishes the deliveries and moves the group's offsets, all or nothing.
    pub async fn commit(
        &self,
        shared: &Shared,
        next: &[(&Lane, i64)],
        batch: &[Delivery<'_>],
    ) -> Result<(), Failure> {
        if next.is_empty() {
            return Ok(());
        }
        let mut offsets = TopicPartitionList::new();
        for (lane, offset) in next {
            let topic = shared.kafka.topics[lane.source_index].name(Topic::Raw);
            offsets.add_partition(topic, lane.partition).set_offset(Offset::Offset(*offset))?;
        }
        let send_all = |receipt: &Receipt| {
            let mut scratch = Vec::new();
            batch.iter().for_each(|delivery| self.send(shared, delivery, receipt, &mut scratch));
        };
        let Err(error) =
            self.producer.transact(&offsets, &self.generation, TIMEOUT, send_all).await
        else {
            return Ok(());
        };
        // If this fails too, the next producer ends the transaction.
        let _ = self.producer.abort(ABORT_TIMEOUT);
        Err(match error {
            KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge) => {
                Failure::deployment(
                    "an event is larger than max_body or its topics allow now; raise them again until it has passed",
                )
            }
            error => error.into(),
        })
    }

    fn send(
        &self,
        shared: &Shared,
        delivery: &Delivery<'_>,
        receipt: &Receipt,
        scratch: &mut Vec<u8>,
    ) {
        let Delivery { lane, envelope, body, outcome: Some(outcome), row, .. } = delivery else {
            return;
        };
        let send = |topic, key, value: Option<&[u8]>, headers| {
            let topic = shared.kafka.topics[lane.source_index].name(topic);
            self.producer
                .send(Message { topic, partition: lane.partition, key, value, headers }, receipt);
        };

        if envelope.action().is_none() && *outcome != Outcome::Erased {
            let mut headers = Headers::default();
            envelope.write_headers(&lane.source, |name, value| headers.put(name, value));
            headers.put(header::OUTCOME, outcome.name().as_bytes());
            send(Topic::Events, envelope.key(), Some(body), headers);
        }

        if let Some(held) = row {
            let state = held.row.state.as_ref().map(|state| state.json());
            let state = state.as_deref().map(str::as_bytes);
            send(Topic::Records, envelope.key(), state, record_headers(delivery, held));
        }

        scratch.clear();
        serde_json::to_writer(&mut *scratch, &Seen::of(delivery, *outcome))
            .expect("texts and numbers serialize");
        send(Topic::Seen, &envelope.event_id, Some(scratch), Headers::default());
    }
}
