//! The callbacks of every client: librdkafka's messages go to the log.

use hookgate_core::throttle::Throttle;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

/// A client context that logs, and holds what the client's callbacks need. While a broker is away,
/// every client repeats itself many times a second, so they share one throttle.
#[derive(Default)]
pub struct Logged<T = ()>(pub T);

impl<T: Send + Sync> ClientContext for Logged<T> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        static THROTTLE: Throttle = Throttle::new();
        // Settings are shared between roles, which CONFWARN remarks on.
        let notable = level as i32 <= RDKafkaLogLevel::Warning as i32 && facility != "CONFWARN";
        if notable && THROTTLE.allows() {
            tracing::warn!(facility, "Kafka client: {message}");
        } else {
            tracing::debug!(facility, "Kafka client: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::PartitionEOF) {
            self.log(RDKafkaLogLevel::Error, "ERROR", reason);
        }
    }
}

impl ConsumerContext for Logged {}

/// What a member of a group does when the group changes its share.
pub trait Member: Send + Sync {
    /// `delta` is what it has gained, or else lost.
    fn rebalance(
        &self,
        gains: bool,
        delta: &TopicPartitionList,
        group: Option<ConsumerGroupMetadata>,
    );
}

impl<T: Member> ConsumerContext for Logged<T> {
    fn rebalance(
        &self,
        client: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        delta: &mut TopicPartitionList,
    ) {
        let gains = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        self.0.rebalance(gains, delta, client.group_metadata());
        // An empty list lets the rebalance go on, and leaves this client nothing to fetch.
        let nothing = TopicPartitionList::new();
        let answered = if gains {
            client.incremental_assign(&nothing)
        } else {
            client.incremental_unassign(&nothing)
        };
        if let Err(error) = answered {
            tracing::warn!("cannot finish the rebalance: {error}");
        }
    }
}
