//! The steps that an event goes through. Each can fail, and be run again, by itself.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Its text, such as `table:customers`, names it in dead letters, metrics and operations.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Step {
    /// Reading the body.
    Parse,
    /// Storing the state in `hookgate.records`.
    Record,
    /// Asking the provider's API for the record.
    Fetch,
    Table(String),
    Sql(String),
    Handler(String),
    /// A name that this version does not know. Its dead letters can only be discarded.
    Unknown(String),
}

impl From<String> for Step {
    fn from(text: String) -> Self {
        match (&text[..], text.split_once(':')) {
            ("parse", _) => Self::Parse,
            ("record", _) => Self::Record,
            ("fetch", _) => Self::Fetch,
            (_, Some(("table", name))) => Self::Table(name.into()),
            (_, Some(("sql", name))) => Self::Sql(name.into()),
            (_, Some(("handler", name))) => Self::Handler(name.into()),
            _ => Self::Unknown(text),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parse => out.write_str("parse"),
            Self::Record => out.write_str("record"),
            Self::Fetch => out.write_str("fetch"),
            Self::Table(name) => write!(out, "table:{name}"),
            Self::Sql(name) => write!(out, "sql:{name}"),
            Self::Handler(name) => write!(out, "handler:{name}"),
            Self::Unknown(text) => out.write_str(text),
        }
    }
}

impl From<Step> for String {
    fn from(step: Step) -> Self {
        step.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_read_back_from_its_name() {
        for name in ["parse", "record", "fetch", "table:\"a:b\"", "sql:fetch", "handler:a", "a:b"] {
            let step = Step::from(name.to_owned());
            assert_eq!(step.to_string(), name);
            assert_eq!(matches!(step, Step::Unknown(_)), name == "a:b");
        }
    }
}
