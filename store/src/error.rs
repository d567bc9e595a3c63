//! The one place that sorts failures by what is done about them.

use hookgate_kafka::SetupError;
use rdkafka::error::KafkaError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Read both offsets again and retry, for ever.
    #[error("{0}")]
    Transient(String),
    /// Another connection stored the same event first, or won a deadlock. Transient, but the
    /// transaction is known to have rolled back, so it can simply be tried again.
    #[error("{0}")]
    Raced(String),
    /// Some event's fault: find it, dead-letter it and go on.
    #[error("{0}")]
    Data(String),
    /// A statement ran out of time: an event's fault in the user's SQL, and else transient.
    #[error("{0}")]
    Cancelled(String),
    /// An operator must mend it. With a source, that source alone pauses.
    #[error("{cause}")]
    Deployment { source_index: Option<usize>, cause: String },
    /// The assignment changed, or the consumer is stopping.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub fn deployment(cause: impl Into<String>) -> Self {
        Self::Deployment { source_index: None, cause: cause.into() }
    }

    /// Blames a table or statement for whatever retrying would not mend.
    pub fn about(self, step: &str) -> Self {
        match self {
            Self::Data(cause) | Self::Deployment { cause, .. } => {
                Self::deployment(format!("{step}: {cause}"))
            }
            other => other,
        }
    }

    /// Blames a source for whatever retrying would not mend.
    pub fn in_source(self, index: usize) -> Self {
        match self {
            Self::Data(cause) | Self::Deployment { cause, .. } => {
                Self::Deployment { source_index: Some(index), cause }
            }
            other => other,
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let detail = std::error::Error::source(&error)
                .map(|source| format!(": {source}"))
                .unwrap_or_default();
            return Self::Transient(format!("Postgres: {error}{detail}"));
        };
        let code = refusal.code().code();
        // The detail is left out, since it quotes rows.
        let cause = format!("Postgres: {} ({code})", refusal.message());
        let in_own_key = refusal.schema() == Some("hookgate")
            && refusal.constraint().is_some_and(|name| name.ends_with("_pkey"));
        match (&code[..2], code) {
            (_, "23505") if in_own_key => Self::Raced(cause),
            (_, "40P01") => Self::Raced(cause),
            (_, "57014") => Self::Cancelled(cause),
            ("21" | "22" | "23" | "27" | "44" | "54" | "P0", _) => Self::Data(cause),
            ("08" | "25" | "40" | "53" | "57" | "58", _) | (_, "55P03") => Self::Transient(cause),
            _ => Self::deployment(cause),
        }
    }
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        Self::Transient(format!("Kafka: {error}"))
    }
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Unavailable(_) => Self::Transient(error.to_string()),
            SetupError::Refused(cause) => Self::deployment(cause),
        }
    }
}
