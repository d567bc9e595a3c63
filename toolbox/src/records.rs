//! Finds a record by what an operator types.

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_core::order::ERASED_EPOCH;
use hookgate_core::record::Record;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::types::Type;

use crate::{Toolbox, time_in};

/// How many pairs of tenant and kind a bare ID is looked for under.
const MAX_GROUPS: i64 = 2000;

#[derive(Serialize)]
pub struct Row {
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

/// The record with this key, if the source could make such a key.
pub fn of_key(source: &SourceConfig, key: &str) -> Option<Record<'static>> {
    let has_kinds = source.work.has_kinds;
    let parts: Vec<_> = key.split('/').map(|part| Record::from_key(part, "", "").id).collect();
    let (tenant, kind, id) = match &parts[..] {
        [id] => ("", "", id),
        [kind, id] if has_kinds => ("", &**kind, id),
        [tenant, id] => (&**tenant, "", id),
        [tenant, kind, id] if has_kinds => (&**tenant, &**kind, id),
        _ => return None,
    };
    let record = Record::new(tenant.into(), kind.into(), id.clone(), has_kinds);
    (!id.is_empty()).then(|| record.into_owned())
}

impl Toolbox {
    /// The record whose key is `text`, if anything is known of it; else those whose ID it is.
    pub(crate) async fn find_records(
        &self,
        source: &SourceConfig,
        text: &str,
    ) -> Result<Vec<Record<'static>>> {
        if let Some(record) = of_key(source, text)
            && (self.row(source, &record).await?.is_some()
                || !self.ledger_of(source, &record, 1).await?.is_empty())
        {
            return Ok(vec![record]);
        }
        // It hops through the primary key from one tenant and kind to the next.
        let sql = "with recursive groups as (
                       (select tenant, kind from hookgate.records where source = $1 order by source, 1, 2 limit 1)
                       union all
                       select n.* from groups g, lateral (select tenant, kind from hookgate.records
                           where (source, tenant, kind) > ($1, g.tenant, g.kind) and source = $1
                           order by source, 1, 2 limit 1) n
                   )
                   select g.* from (table groups limit $3) g, lateral (select from hookgate.records r
                       where (r.source, r.tenant, r.kind, r.id) = ($1, g.tenant, g.kind, $2) limit 1) r limit 5";
        let params = [
            (&source.name as _, Type::TEXT),
            (&text as _, Type::TEXT),
            (&MAX_GROUPS as _, Type::INT8),
        ];
        let record = |row: &tokio_postgres::Row| {
            let part = |index| row.get::<_, String>(index).into();
            Record::new(part(0), part(1), text.to_owned().into(), source.work.has_kinds)
        };
        Ok(self.db.query(sql, &params).await?.iter().map(record).collect())
    }

    pub(crate) async fn row(
        &self,
        source: &SourceConfig,
        record: &Record<'_>,
    ) -> Result<Option<Row>> {
        let sql = "select version::text, deleted, epoch, ambiguous, event_id, event_type, updated_at, jsonb_pretty(state)
                   from hookgate.records where (source, tenant, kind, id) = ($1, $2, $3, $4)";
        let key = [&source.name[..], &record.tenant, &record.kind, &record.id];
        let params = hookgate_store::column(&key, |part| (part as _, Type::TEXT));
        Ok(self.db.query(sql, &params).await?.first().map(|row| Row {
            version: row.get(0),
            deleted: row.get(1),
            erased: row.get::<_, i64>(2) == ERASED_EPOCH,
            ambiguous: row.get(3),
            event_id: row.get(4),
            event_type: row.get(5),
            updated_at: time_in(row, "updated_at"),
            state: row.get(7),
        }))
    }
}
