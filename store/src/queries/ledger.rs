//! Finds events in `hookgate.events`, which has the first delivery of each.

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::timestamp;
use crate::db::Db;
use crate::error::Error;

#[derive(Serialize)]
pub struct LedgerEvent {
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub record_key: Option<String>,
    pub outcome: String,
    pub received_at: Timestamp,
    /// Where it is on the raw topic.
    pub partition: i32,
    pub offset: i64,
}

impl LedgerEvent {
    fn of(row: &Row) -> Self {
        Self {
            id: row.get("id"),
            event_type: row.get("type"),
            record_key: row.get("record_key"),
            outcome: row.get("outcome"),
            received_at: timestamp(row.get("received_at")),
            partition: row.get("raw_partition"),
            offset: row.get("raw_offset"),
        }
    }
}

/// One answer for each ID, in their order.
pub async fn find(db: &Db, source: &str, ids: &[&str]) -> Result<Vec<Option<LedgerEvent>>, Error> {
    // The lateral limit makes each ID one index probe, whatever the statistics say.
    let sql = "select k.n, e.* from unnest($2) with ordinality k (id, n),
               lateral (select * from hookgate.events e where (e.source, e.id) = ($1, k.id) limit 1) e";
    let mut found: Vec<_> = ids.iter().map(|_| None).collect();
    for row in db.query(sql, &[(&source, Type::TEXT), (&ids, Type::TEXT_ARRAY)]).await? {
        found[row.get::<_, i64>("n") as usize - 1] = Some(LedgerEvent::of(&row));
    }
    Ok(found)
}

/// A record's latest events, newest first.
pub async fn of_record(
    db: &Db,
    source: &str,
    key: &str,
    limit: i64,
) -> Result<Vec<LedgerEvent>, Error> {
    // The index starts with the day, so this lists the days and looks for the record in each.
    // `source || ''` keeps the planner from the primary key, which would read the whole source.
    let sql = "with recursive indexed as not materialized (
                   select *, date(received_at at time zone 'UTC') as day from hookgate.events
                   where record_key is not null
               ), days (day) as (
                   (select day from indexed order by day limit 1)
                   union all
                   select n.day from days d,
                       lateral (select day from indexed where day > d.day order by day limit 1) n
               )
               select e.* from days d, lateral (
                   select * from indexed where day = d.day and hashtext(record_key) = hashtext($2)
                      and record_key = $2 and source || '' = $1
                   order by received_at desc limit $3) e
               order by received_at desc limit $3";
    let rows =
        db.query(sql, &[(&source, Type::TEXT), (&key, Type::TEXT), (&limit, Type::INT8)]).await?;
    Ok(rows.iter().map(LedgerEvent::of).collect())
}
