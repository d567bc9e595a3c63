//! One Kafka transaction: messages to `.events`, `.records` and `.seen`, and the group's offsets.

mod ids;

use std::sync::Arc;
use std::time::Duration;

use hookgate_core::envelope::{Outcome, header};
use hookgate_kafka::{Headers, Kafka, Message, Producer, Receipt, Topic};
pub use ids::PublisherIds;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use crate::delivery::{Delivery, Lane};
use crate::failure::Failure;
use crate::formats::{Seen, record_headers};

const TIMEOUT: Duration = Duration::from_secs(10);
const TOO_LARGE: &str = "an event is larger than max_body or its topics allow now; raise them again until it has passed";
const ABORT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Publisher {
    kafka: Kafka,
    producer: Producer,
    /// Captured before the offsets were read. A fresher one would let an evicted consumer publish.
    generation: Arc<ConsumerGroupMetadata>,
}

impl Publisher {
    fn new(
        kafka: &Kafka,
        id: &str,
        generation: Arc<ConsumerGroupMetadata>,
    ) -> Result<Self, Failure> {
        let producer = Producer::transactional(&kafka.transactional_producer(id), TIMEOUT)?;
        Ok(Self { kafka: kafka.clone(), producer, generation })
    }

    /// Publishes the deliveries and moves the group's offsets, all or nothing. It can be used again
    /// after `Failure::Deployment`, which means that Kafka refuses something of one of the sources.
    pub async fn commit(
        &self,
        next: &[(&Lane, i64)],
        batch: &[Delivery<'_>],
    ) -> Result<(), Failure> {
        if next.is_empty() {
            return Ok(());
        }
        let mut offsets = TopicPartitionList::new();
        for (lane, offset) in next {
            let topic = self.kafka.topics[lane.source_index].name(Topic::Raw);
            offsets.add_partition(topic, lane.partition).set_offset(Offset::Offset(*offset))?;
        }
        let send_all = |receipt: &Receipt| {
            let mut scratch = Vec::new();
            batch.iter().for_each(|delivery| self.send(delivery, receipt, &mut scratch));
        };
        let transact =
            async || self.producer.transact(&offsets, &self.generation, TIMEOUT, send_all).await;
        let mut may_repeat = true;
        while let Err(error) = transact().await {
            // If this fails too, the next producer ends the transaction.
            let is_usable = self.producer.abort(ABORT_TIMEOUT).is_ok();
            let cause = match error.rdkafka_error_code().filter(|_| is_usable) {
                // A message that was refused earlier has left a gap in the sequence numbers.
                Some(Code::OutOfOrderSequenceNumber | Code::PurgeQueue)
                    if std::mem::take(&mut may_repeat) =>
                {
                    continue;
                }
                Some(Code::MessageSizeTooLarge) => TOO_LARGE.into(),
                Some(Code::TopicAuthorizationFailed) => format!("Kafka: {error}"),
                _ => return Err(error.into()),
            };
            return Err(Failure::Deployment(cause));
        }
        Ok(())
    }

    fn send(&self, delivery: &Delivery<'_>, receipt: &Receipt, scratch: &mut Vec<u8>) {
        let Delivery { lane, envelope, body, outcome: Some(outcome), row, .. } = delivery else {
            return;
        };
        let send = |topic, key, value: Option<&[u8]>, headers| {
            let topic = self.kafka.topics[lane.source_index].name(topic);
            self.producer
                .send(Message { topic, partition: lane.partition, key, value, headers }, receipt);
        };

        if envelope.action().is_none() && *outcome != Outcome::Erased {
            let mut headers = Headers::default();
            envelope.write_headers(&lane.source, |name, value| headers.put(name, value));
            headers.put(header::OUTCOME, outcome.name().as_bytes());
            send(Topic::Events, envelope.key(), Some(body), headers);
        }

        if let Some(stored) = row {
            let state = stored.row.state.as_ref().map(|state| state.json());
            let state = state.as_deref().map(str::as_bytes);
            send(Topic::Records, envelope.key(), state, record_headers(delivery, stored));
        }

        scratch.clear();
        serde_json::to_writer(&mut *scratch, &Seen::of(delivery, *outcome))
            .expect("texts and numbers serialize");
        send(Topic::Seen, &envelope.event_id, Some(scratch), Headers::default());
    }
}
