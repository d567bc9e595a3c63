//! The queries and operations behind the operator's commands and the console.
//!
//! Queries read Postgres and Kafka. Operations write to neither table nor published topic: they put
//! messages on `.raw`, and the consumers apply them. Calls to Kafka block their thread.

mod backlog;
pub mod dead_letters;
mod diff;
mod erase;
pub mod history;
pub mod import;
mod messages;
mod outbox;
mod reading;
mod rebuild;
mod records;
mod redrive;
pub mod replay;
mod report;
pub mod status;
pub mod tail;
pub mod trace;
pub mod waiting;

use std::borrow::Cow;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use hookgate_core::config::{Config, SourceConfig};
use hookgate_kafka::{Kafka, Reader, Spreads, Topics};
use hookgate_store::{Db, Postgres, is_current};
use jiff::Timestamp;
pub use outbox::RunOptions;
pub use report::Report;

pub struct Toolbox {
    pub config: Config,
    db: Db,
    kafka: Kafka,
    reader: Reader,
    /// Asked for when first needed, since some queries work without Kafka.
    spreads: OnceLock<Spreads>,
}

impl Toolbox {
    pub async fn open(config: Config) -> Result<Self> {
        let kafka = Kafka::new(&config)?;
        // First, so that it connects while Postgres does.
        let reader = Reader::for_lookups(&kafka)?;
        let db = Postgres::new(&config)?.connect("hookgate toolbox").await?;
        ensure!(
            is_current(&db).await?,
            "this database lacks hookgate's tables, or has those of an older version; start a \
             consumer of this version or run `hookgate migrate`"
        );
        Ok(Self { config, db, kafka, reader, spreads: OnceLock::new() })
    }

    fn spreads(&self) -> Result<Cow<'_, Spreads>> {
        if let Some(spreads) = self.spreads.get() {
            return Ok(Cow::Borrowed(spreads));
        }
        let spreads = messages::spreads(&self.reader, &self.kafka)?;
        // The console keeps a toolbox, and a source's topics may be made later.
        if self.kafka.topics.iter().any(|topics| spreads.of(topics).is_none()) {
            return Ok(Cow::Owned(spreads));
        }
        Ok(Cow::Borrowed(self.spreads.get_or_init(|| spreads)))
    }

    fn topics(&self, source: &SourceConfig) -> &Topics {
        let topics = self.kafka.topics.iter().find(|topics| topics.source == source.name);
        topics.expect("both come from one config")
    }
}

fn names_of<'a>(sources: &[&'a SourceConfig]) -> Vec<&'a str> {
    sources.iter().map(|source| &source.name[..]).collect()
}

fn now_us() -> i64 {
    Timestamp::now().as_microsecond()
}

fn timestamp(unix_us: i64) -> Timestamp {
    Timestamp::from_microsecond(unix_us).unwrap_or_default()
}
