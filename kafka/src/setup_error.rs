//! Why the cluster cannot be used yet, or not at all.

use rdkafka::error::KafkaError;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// Worth trying again.
    #[error("Kafka is not ready: {0}")]
    Unavailable(String),
    /// Needs an operator.
    #[error("{0}")]
    Refused(String),
}

impl From<KafkaError> for SetupError {
    fn from(error: KafkaError) -> Self {
        match error {
            KafkaError::ClientCreation(cause) => Self::Refused(format!("[kafka.client]: {cause}")),
            error => Self::Unavailable(error.to_string()),
        }
    }
}
