//! Finds unfinished handler calls and fetches.

use hookgate_core::config::{FETCH_QUEUE, SourceConfig};
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::timestamp;
use crate::db::Db;
use crate::error::Error;
use crate::jobs::digest;

#[derive(Serialize)]
pub struct UnfinishedJob {
    pub queue: String,
    pub event_id: String,
    pub attempts: i32,
    /// `None` while an earlier job of its record is unfinished.
    pub run_at: Option<Timestamp>,
    pub last_error: Option<String>,
}

/// The first ten jobs of each queue under a Kafka key, of one event or of all.
pub async fn of_key(
    db: &Db,
    source: &SourceConfig,
    key: &str,
    event_id: Option<&str>,
) -> Result<Vec<UnfinishedJob>, Error> {
    let queues = source.work.handlers.iter().map(|handler| &handler.name[..]);
    let chain = |queue| digest([&source.name, queue, key]).to_vec();
    let chains: Vec<_> = queues.chain([FETCH_QUEUE]).map(chain).collect();
    let sql = "select j.* from unnest($1) k (chain),
               lateral (select queue, event_id, attempts, run_at, last_error from hookgate.jobs j
                        where j.chain = k.chain and coalesce(event_id = $2, true) order by id limit 10) j";
    let rows = db.query(sql, &[(&chains, Type::BYTEA_ARRAY), (&event_id, Type::TEXT)]).await?;
    let job = |row: &Row| UnfinishedJob {
        queue: row.get("queue"),
        event_id: row.get("event_id"),
        attempts: row.get("attempts"),
        run_at: row.get::<_, Option<_>>("run_at").map(timestamp),
        last_error: row.get("last_error"),
    };
    Ok(rows.iter().map(job).collect())
}
