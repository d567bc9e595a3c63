//! Finds dead letters.

use std::collections::BTreeMap;

use anyhow::Result;
use hookgate_store::time_of;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::{Toolbox, time_in};

/// A letter must meet every condition that is set.
#[derive(Debug, Default, Clone)]
pub struct Filter {
    pub ids: Vec<i64>,
    pub source: Option<String>,
    pub step: Option<String>,
    pub event: Option<String>,
    pub record: Option<String>,
    /// A part of the reason, in any letter case.
    pub reason: Option<String>,
    /// When it failed, in Unix microseconds.
    pub since_us: Option<i64>,
    pub until_us: Option<i64>,
}

/// Of a letter `d`. Unnamed statements are planned with their values, so unset ones drop out.
pub(crate) const MATCHES: &str = "(cardinality($1) = 0 or d.id = any($1)) and ($2 is null or d.source = $2)
    and ($3 is null or step = $3) and ($4 is null or event_id = $4)
    and ($5 is null or headers->>'ce_subject' = $5) and ($6 is null or strpos(lower(reason), lower($6)) > 0)
    and ($7 is null or failed_at >= $7) and ($8 is null or failed_at < $8)";

const COLUMNS: &str = "id, source, event_id, step, reason, received_at, failed_at,
                       headers->>'ce_type' as type, headers->>'ce_subject' as record_key";

#[derive(Serialize)]
pub struct Letter {
    pub id: i64,
    pub source: String,
    pub event_id: String,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub record_key: Option<String>,
    pub step: String,
    pub reason: String,
    pub received_at: Timestamp,
    pub failed_at: Timestamp,
}

#[derive(Serialize)]
pub struct WholeLetter {
    #[serde(flatten)]
    pub letter: Letter,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Letter {
    fn of(row: &Row) -> Self {
        Self {
            id: row.get("id"),
            source: row.get("source"),
            event_id: row.get("event_id"),
            event_type: row.get("type"),
            record_key: row.get("record_key"),
            step: row.get("step"),
            reason: row.get("reason"),
            received_at: time_in(row, "received_at"),
            failed_at: time_in(row, "failed_at"),
        }
    }
}

impl Toolbox {
    /// Runs a query that uses `MATCHES`, and has the numbers as its parameters from `$9` on.
    pub(crate) async fn query_letters(
        &self,
        sql: &str,
        filter: &Filter,
        numbers: &[i64],
    ) -> Result<Vec<Row>> {
        let Filter { ids, source, step, event, record, reason, since_us, until_us } = filter;
        let times = [since_us.map(time_of), until_us.map(time_of)];
        let mut params: Vec<hookgate_store::Param<'_>> = vec![(ids, Type::INT8_ARRAY)];
        params.extend([source, step, event, record, reason].map(|text| (text as _, Type::TEXT)));
        params.extend(times.iter().map(|time| (time as _, Type::TIMESTAMPTZ)));
        params.extend(numbers.iter().map(|number| (number as _, Type::INT8)));
        Ok(self.db.query(sql, &params).await?)
    }

    /// Newest first.
    pub async fn dead_letters(&self, filter: &Filter, limit: i64) -> Result<Vec<Letter>> {
        let sql = format!(
            "select {COLUMNS} from hookgate.dead_letters d where {MATCHES} order by id desc limit $9"
        );
        Ok(self.query_letters(&sql, filter, &[limit]).await?.iter().map(Letter::of).collect())
    }

    pub async fn dead_letter(&self, id: i64) -> Result<Option<WholeLetter>> {
        let sql = format!(
            "select {COLUMNS}, headers::text, body from hookgate.dead_letters where id = $1"
        );
        let Some(row) = self.db.query(&sql, &[(&id, Type::INT8)]).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(WholeLetter {
            letter: Letter::of(&row),
            headers: serde_json::from_str(row.get("headers"))?,
            body: String::from_utf8_lossy(row.get("body")).into_owned(),
        }))
    }
}
