//! The queries and operations behind the operator's commands and the console.
//!
//! Queries read Postgres and Kafka. Operations write to neither table nor published topic: they put
//! messages on `.raw`, and the consumers apply them. Calls to Kafka block their thread.

pub mod dead_letters;
mod diff;
mod erase;
pub mod history;
mod import;
mod messages;
mod outbox;
mod reading;
mod rebuild;
mod records;
mod redrive;
pub mod replay;
pub mod status;
pub mod tail;
pub mod trace;

use std::time::SystemTime;

use anyhow::{Result, ensure};
use hookgate_core::config::{Config, SourceConfig};
use hookgate_kafka::{Kafka, Reader, Topics};
use hookgate_store::{Db, Postgres, micros_of};
use jiff::Timestamp;
pub use outbox::{Manner, Report};

pub struct Toolbox {
    pub config: Config,
    pub db: Db,
    kafka: Kafka,
    reader: Reader,
}

impl Toolbox {
    pub async fn open(config: Config) -> Result<Self> {
        let kafka = Kafka::new(&config)?;
        // First, so that it connects while Postgres does.
        let reader = Reader::for_lookups(&kafka)?;
        let db = Postgres::new(&config)?.connect("hookgate toolbox").await?;
        let sql = "select from pg_tables where schemaname = 'hookgate' and tablename = 'tallies'";
        ensure!(
            !db.query(sql, &[]).await?.is_empty(),
            "this database lacks hookgate's tables; start a consumer or run `hookgate migrate`"
        );
        Ok(Self { config, db, kafka, reader })
    }

    fn topics(&self, source: &SourceConfig) -> &Topics {
        let topics = self.kafka.topics.iter().find(|topics| topics.source == source.name);
        topics.expect("both come from one config")
    }
}

fn now_us() -> i64 {
    micros_of(SystemTime::now())
}

fn timestamp(unix_us: i64) -> Timestamp {
    Timestamp::from_microsecond(unix_us).unwrap_or_default()
}

fn time_in(row: &tokio_postgres::Row, column: &str) -> Timestamp {
    timestamp(micros_of(row.get(column)))
}
