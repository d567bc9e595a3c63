//! What went wrong in Postgres. What to do about it is for the caller to decide.

use tokio_postgres::error::{DbError, Severity};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The connection failed or fell silent, so a commit may or may not have happened.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(Refusal),
    /// The database does not fit the config, and an operator must mend one of them.
    #[error("{0}")]
    Misfit(String),
    #[error("a newer hookgate has upgraded these tables; upgrade this one too")]
    NewerSchema,
    /// Postgres no longer holds what this consumer last left there.
    #[error("{0}")]
    Changed(&'static str),
}

/// A statement that Postgres answered with an error. The connection is still good.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Postgres: {message} ({code})")]
pub struct Refusal {
    /// The SQLSTATE.
    pub code: String,
    /// Without the error's detail, which quotes rows.
    pub message: String,
    pub cause: Cause,
    /// A function raised it on purpose, with whatever SQLSTATE its author chose.
    pub is_raised: bool,
}

/// What a refusal's SQLSTATE suggests. In the user's SQL that is no proof of whose fault it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Another session holds a lock, won a deadlock, or stored the same event first.
    Contention,
    /// A foreign key, unique index or exclusion constraint: it depends on other rows.
    Obstacle,
    /// A value does not fit, or is past a limit.
    Data,
    Timeout,
    /// The server is short of something, or has become read-only.
    Outage,
    Other,
}

impl Refusal {
    /// For logs. A message about a value, or one that a function made, may quote a sender anywhere,
    /// and many others end with the value.
    pub fn without_value(&self) -> String {
        let message = match self.is_raised || self.code.starts_with("22") {
            true => "an error whose text may quote the event",
            false => self.message.split(": \"").next().unwrap_or_default(),
        };
        Self { message: message.to_owned(), ..self.clone() }.to_string()
    }
}

impl From<&DbError> for Refusal {
    fn from(error: &DbError) -> Self {
        let (code, is_raised) = (error.code().code(), error.routine() == Some("exec_stmt_raise"));
        let in_own_key = error.schema() == Some("hookgate")
            && error.constraint().is_some_and(|name| name.ends_with("_pkey"));
        let cause = match (code.get(..2).unwrap_or_default(), code) {
            (_, "23505") if in_own_key => Cause::Contention,
            (_, "55P03" | "40P01" | "40001") if !is_raised => Cause::Contention,
            (_, "23001" | "23503" | "23505" | "23P01") if !is_raised => Cause::Obstacle,
            (_, "57014") => Cause::Timeout,
            ("21" | "22" | "23" | "27" | "44" | "54" | "P0", _) | (_, "53400") => Cause::Data,
            ("08" | "25" | "40" | "53" | "57" | "58", _) => Cause::Outage,
            _ => Cause::Other,
        };
        Self { code: code.into(), message: error.message().into(), cause, is_raised }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            let detail = std::error::Error::source(&error).map(|source| format!(": {source}"));
            return Self::Unreachable(format!("Postgres: {error}{}", detail.unwrap_or_default()));
        };
        let refusal = Refusal::from(answer);
        match (answer.parsed_severity(), refusal.cause) {
            (Some(Severity::Error), _) => Self::Refused(refusal),
            // A wrong password, or a database that does not exist.
            (_, Cause::Other) => Self::Misfit(refusal.to_string()),
            _ => Self::Unreachable(refusal.to_string()),
        }
    }
}

impl Error {
    /// Whether trying the same again is futile.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Changed(_) => false,
            Self::Misfit(_) | Self::NewerSchema => true,
            Self::Refused(Refusal { cause, .. }) => {
                matches!(cause, Cause::Obstacle | Cause::Data | Cause::Other)
            }
        }
    }

    /// While a step is being checked, whatever lasts means that it does not fit the database.
    pub(crate) fn about(self, step: &impl std::fmt::Display) -> Self {
        if self.is_lasting() { Self::Misfit(format!("{step}: {self}")) } else { self }
    }
}
