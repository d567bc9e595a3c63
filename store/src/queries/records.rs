//! Finds rows of `hookgate.records`.

use hookgate_core::config::SourceConfig;
use hookgate_core::order::ERASED_EPOCH;
use hookgate_core::record::Record;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::timestamp;
use crate::db::{Db, column};
use crate::error::Error;

/// How many pairs of tenant and kind a bare ID is looked for under.
const MAX_GROUPS: i64 = 2000;

#[derive(Serialize)]
pub struct RecordRow {
    /// As text, since a JSON number cannot hold every version.
    pub version: String,
    pub deleted: bool,
    pub erased: bool,
    pub ambiguous: bool,
    pub event_id: String,
    pub event_type: String,
    pub updated_at: Timestamp,
    pub state: Option<String>,
}

/// What decides whether an event can change a row.
pub struct RowVersion {
    pub version: i64,
    pub event_id: String,
    pub erased: bool,
    /// Partial events have given some of its fields versions of their own.
    pub has_patches: bool,
}

pub async fn find(db: &Db, source: &str, record: &Record<'_>) -> Result<Option<RecordRow>, Error> {
    let sql = "select version::text, deleted, epoch, ambiguous, event_id, event_type, updated_at,
                      jsonb_pretty(state) as state
               from hookgate.records where (source, tenant, kind, id) = ($1, $2, $3, $4)";
    let key = [source, &record.tenant, &record.kind, &record.id];
    let params = column(&key, |part| (part as _, Type::TEXT));
    Ok(db.query(sql, &params).await?.first().map(|row| RecordRow {
        version: row.get("version"),
        deleted: row.get("deleted"),
        erased: is_erased(row),
        ambiguous: row.get("ambiguous"),
        event_id: row.get("event_id"),
        event_type: row.get("event_type"),
        updated_at: timestamp(row.get("updated_at")),
        state: row.get("state"),
    }))
}

/// Up to five records that have this ID, under any tenant and kind.
pub async fn with_id(
    db: &Db,
    source: &SourceConfig,
    id: &str,
) -> Result<Vec<Record<'static>>, Error> {
    // The ID is last in the primary key, so this lists the tenants and kinds and looks in each.
    let sql = "with recursive groups as (
                   (select tenant, kind from hookgate.records where source = $1 order by source, 1, 2 limit 1)
                   union all
                   select n.* from groups g, lateral (select tenant, kind from hookgate.records
                       where (source, tenant, kind) > ($1, g.tenant, g.kind) and source = $1
                       order by source, 1, 2 limit 1) n
               )
               select g.* from (table groups limit $3) g, lateral (select from hookgate.records r
                   where (r.source, r.tenant, r.kind, r.id) = ($1, g.tenant, g.kind, $2) limit 1) r limit 5";
    let params =
        [(&source.name as _, Type::TEXT), (&id as _, Type::TEXT), (&MAX_GROUPS as _, Type::INT8)];
    let record = |row: &Row| {
        let part = |name| row.get::<_, String>(name).into();
        Record::new(part("tenant"), part("kind"), id.to_owned().into(), source.work.has_kinds)
    };
    Ok(db.query(sql, &params).await?.iter().map(record).collect())
}

/// One answer for each place in `records`, in their order. Empty places are not looked up.
pub async fn versions(
    db: &Db,
    source: &str,
    records: &[Option<&Record<'_>>],
) -> Result<Vec<Option<RowVersion>>, Error> {
    let asked: Vec<_> =
        records.iter().zip(0_i64..).filter_map(|(record, n)| Some((n, (*record)?))).collect();
    let sql = "select k.n, r.* from unnest($2, $3, $4, $5) k (n, tenant, kind, id),
               lateral (select epoch, version, event_id, patches is not null as has_patches from hookgate.records r
                        where (r.source, r.tenant, r.kind, r.id) = ($1, k.tenant, k.kind, k.id) limit 1) r";
    let rows = db
        .query(
            sql,
            &[
                (&source, Type::TEXT),
                (&column(&asked, |(n, _)| n), Type::INT8_ARRAY),
                (&column(&asked, |(_, record)| &record.tenant), Type::TEXT_ARRAY),
                (&column(&asked, |(_, record)| &record.kind), Type::TEXT_ARRAY),
                (&column(&asked, |(_, record)| &record.id), Type::TEXT_ARRAY),
            ],
        )
        .await?;
    let mut found: Vec<_> = records.iter().map(|_| None).collect();
    for row in rows {
        found[row.get::<_, i64>("n") as usize] = Some(RowVersion {
            version: row.get("version"),
            event_id: row.get("event_id"),
            erased: is_erased(&row),
            has_patches: row.get("has_patches"),
        });
    }
    Ok(found)
}

fn is_erased(row: &Row) -> bool {
    row.get::<_, i64>("epoch") == ERASED_EPOCH
}
