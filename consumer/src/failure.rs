//! Why a pipeline has ended. What becomes of a failed batch or event is decided in `policy`.

use hookgate_kafka::{ScanError, SetupError};
use hookgate_store::Error;
use rdkafka::error::KafkaError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Read both offsets again and retry, for ever.
    #[error("{0}")]
    Transient(String),
    /// An operator must mend it.
    #[error("{0}")]
    Deployment(String),
    /// The same, and the next pipeline can run without this source.
    #[error("{cause}")]
    Source { index: usize, cause: String },
    #[error("{}", Error::NewerSchema)]
    NewerSchema,
    /// The assignment changed, or the consumer is stopping.
    #[error("interrupted")]
    Interrupted,
}

impl Failure {
    /// Blames a source for whatever retrying would not mend.
    pub(crate) fn in_source(self, index: usize) -> Self {
        if let Self::Deployment(cause) = self { Self::Source { index, cause } } else { self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NewerSchema => Self::NewerSchema,
            error if error.is_lasting() => Self::Deployment(error.to_string()),
            error => Self::Transient(error.to_string()),
        }
    }
}

impl From<KafkaError> for Failure {
    fn from(error: KafkaError) -> Self {
        Self::Transient(format!("Kafka: {error}"))
    }
}

impl From<ScanError> for Failure {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Stopped => Self::Interrupted,
            error => Self::Transient(error.to_string()),
        }
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Unavailable(_) => Self::Transient(error.to_string()),
            SetupError::Refused(cause) => Self::Deployment(cause),
        }
    }
}
