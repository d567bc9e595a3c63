//! Finds mapped rows that a foreign key or a unique index holds back.

use std::collections::HashMap;

use hookgate_core::envelope::Step;
use hookgate_core::record::Record;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::timestamp;
use crate::db::{Db, column};
use crate::error::Error;

const COLUMNS: &str = "source, step, tenant, kind, id, awaits, since";

pub struct WaitingRecord {
    pub source: String,
    pub step: Step,
    pub tenant: String,
    pub kind: String,
    pub id: String,
    /// In words, which quote a sender's values.
    pub awaits: String,
    pub since: Timestamp,
}

#[derive(Default, Serialize)]
pub struct WaitingTotal {
    pub count: i64,
    pub oldest_since: Option<Timestamp>,
}

impl WaitingRecord {
    fn of(row: &Row) -> Self {
        Self {
            source: row.get("source"),
            step: row.get::<_, String>("step").into(),
            tenant: row.get("tenant"),
            kind: row.get("kind"),
            id: row.get("id"),
            awaits: row.get("awaits"),
            since: timestamp(row.get("since")),
        }
    }
}

/// Oldest first.
pub async fn list(
    db: &Db,
    sources: &[&str],
    step: Option<&Step>,
    limit: i64,
) -> Result<Vec<WaitingRecord>, Error> {
    let sql = format!(
        "select {COLUMNS} from hookgate.waiting_rows where source = any($1) and ($2 is null or step = $2)
         order by since, source, step, tenant, kind, id limit $3"
    );
    let step = step.map(Step::to_string);
    let params =
        [(&sources as _, Type::TEXT_ARRAY), (&step as _, Type::TEXT), (&limit as _, Type::INT8)];
    Ok(db.query(&sql, &params).await?.iter().map(WaitingRecord::of).collect())
}

/// One for each table in which the record's row waits.
pub async fn of_record(
    db: &Db,
    source: &str,
    record: &Record<'_>,
) -> Result<Vec<WaitingRecord>, Error> {
    let sql = format!(
        "select {COLUMNS} from hookgate.waiting_rows where (source, tenant, kind, id) = ($1, $2, $3, $4)
         order by step"
    );
    let key = [source, &record.tenant, &record.kind, &record.id];
    let params = column(&key, |part| (part as _, Type::TEXT));
    Ok(db.query(&sql, &params).await?.iter().map(WaitingRecord::of).collect())
}

/// By source, for those that have any.
pub async fn totals(db: &Db, sources: &[&str]) -> Result<HashMap<String, WaitingTotal>, Error> {
    let sql = "select source, count(*), min(since) from hookgate.waiting_rows
               where source = any($1) group by 1";
    let total =
        |row: &Row| WaitingTotal { count: row.get(1), oldest_since: Some(timestamp(row.get(2))) };
    let rows = db.query(sql, &[(&sources, Type::TEXT_ARRAY)]).await?;
    Ok(rows.iter().map(|row| (row.get(0), total(row))).collect())
}
