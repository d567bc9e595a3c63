//! `hookgate.records`: the newest state of each record.

use std::borrow::Cow;

use hookgate_core::order::{ERASED_EPOCH, Patches, Row, Stamp, State};
use hookgate_core::record::Record;
use tokio_postgres::types::Type;

use crate::db::{Db, column, micros_of, time_of};
use crate::error::Error;
use crate::insert::{Column, Jsonb};

/// A source's name, and one of its records.
pub type Key<'a> = (&'a str, &'a Record<'a>);

/// A row, with the event whose state it holds.
#[derive(Debug, Clone)]
pub struct StoredRow<'a> {
    pub row: Row<'a>,
    /// Outranks the version, so that a corrected or erased row replaces any earlier one.
    pub epoch: i64,
    pub event_id: Cow<'a, str>,
    pub event_type: Cow<'a, str>,
    /// The offset and the time of receipt of the delivery that last changed it.
    pub changed_by: (i64, i64),
}

impl StoredRow<'_> {
    pub fn into_owned(self) -> StoredRow<'static> {
        let Self { row, epoch, event_id, event_type, changed_by } = self;
        let own = |text: Cow<'_, str>| text.into_owned().into();
        let (event_id, event_type) = (own(event_id), own(event_type));
        StoredRow { row: row.into_owned(), epoch, event_id, event_type, changed_by }
    }

    pub fn is_erased(&self) -> bool {
        self.epoch == ERASED_EPOCH
    }
}

/// A row without its content: its state, previous values and patches, which can be large.
pub struct Found {
    /// Of the key that it was asked for by.
    pub index: usize,
    pub stored: StoredRow<'static>,
    pub has_patches: bool,
}

pub async fn find(db: &Db, keys: &[Key<'_>]) -> Result<Vec<Found>, Error> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "select k.n, r.* from unnest($1, $2, $3, $4) with ordinality k (source, tenant, kind, id, n),
               lateral (select version, rank, deleted, ambiguous, epoch, event_id, event_type, raw_offset,
                               updated_at, patches is not null
                        from hookgate.records r
                        where (r.source, r.tenant, r.kind, r.id) = (k.source, k.tenant, k.kind, k.id)
                        limit 1) r";
    let rows = db
        .query(
            sql,
            &[
                (&column(keys, |key| key.0), Type::TEXT_ARRAY),
                (&column(keys, |key| &key.1.tenant), Type::TEXT_ARRAY),
                (&column(keys, |key| &key.1.kind), Type::TEXT_ARRAY),
                (&column(keys, |key| &key.1.id), Type::TEXT_ARRAY),
            ],
        )
        .await?;
    Ok(column(&rows, |found| {
        let stamp = Stamp(found.get(1), found.get(2));
        let stored = StoredRow {
            row: Row { deleted: found.get(3), ambiguous: found.get(4), ..Row::empty(stamp) },
            epoch: found.get(5),
            event_id: found.get::<_, String>(6).into(),
            event_type: found.get::<_, String>(7).into(),
            changed_by: (found.get(8), micros_of(found.get(9))),
        };
        Found { index: found.get::<_, i64>(0) as usize - 1, stored, has_patches: found.get(10) }
    }))
}

pub struct Content {
    state: Option<String>,
    previous: Option<String>,
    patches: Option<String>,
}

impl Content {
    pub fn put_into(self, row: &mut Row<'_>) -> Result<(), String> {
        let patches = self.patches.as_deref().map(serde_json::from_str).transpose();
        row.patches = patches.map_err(|error| format!("the row's patches are damaged: {error}"))?;
        row.state = self.state.map(|json| State::Text(without_spaces(json).into()));
        row.previous = self.previous.map(Into::into);
        Ok(())
    }
}

/// The contents of the first of these rows, as many as fit in `max_bytes`. With `at_least_one`,
/// the first is returned whatever its size.
pub async fn contents(
    db: &Db,
    keys: &[Key<'_>],
    max_bytes: usize,
    at_least_one: bool,
) -> Result<Vec<Content>, Error> {
    // A state's size shows only once it is unpacked, so the rows are read one after another. The
    // keys are JSON because Postgres finds an element of a text array by walking to it.
    let sql = "with recursive read (n, total, state, previous, patches) as (
                   select 0, 0::bigint, null::text, null::text, null::text
                   union all
                   select n + 1, total + coalesce(octet_length(r.state), 0) + coalesce(octet_length(r.previous), 0)
                                       + coalesce(octet_length(r.patches), 0), r.*
                   from read left join lateral (
                       select state::text, previous, patches from hookgate.records
                       where (source, tenant, kind, id) = ($1->n->>0, $1->n->>1, $1->n->>2, $1->n->>3) limit 1
                   ) r on true
                   where n < jsonb_array_length($1) and total <= $2
               )
               select state, previous, patches from read where n > 0 and (total <= $2 or (n = 1 and $3))";
    let keys = column(keys, |(source, record)| [source, &*record.tenant, &record.kind, &record.id]);
    let keys = Jsonb(serde_json::to_string(&keys).expect("texts serialize"));
    let params = [
        (&keys as _, Type::JSONB),
        (&(max_bytes as i64) as _, Type::INT8),
        (&at_least_one as _, Type::BOOL),
    ];
    let rows = db.query(sql, &params).await?.into_iter();
    Ok(rows
        .map(|row| Content { state: row.get(0), previous: row.get(1), patches: row.get(2) })
        .collect())
}

/// jsonb prints a space after each `:` and `,`, which could take a state past its topic's limit.
fn without_spaces(mut json: String) -> String {
    let (mut in_string, mut escaped) = (false, false);
    json.retain(|c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || c != ' '
    });
    json
}

pub type Write<'a> = (Key<'a>, &'a StoredRow<'a>);

/// Writes rows that were judged to win, so one that the guard holds back is a surprise.
pub async fn write_all(db: &Db, new: &[Write<'_>], existing: &[Write<'_>]) -> Result<(), Error> {
    if insert(db, new, "").await? + write(db, existing).await? < new.len() + existing.len() {
        return Err(Error::Changed("another consumer changed a record meanwhile"));
    }
    Ok(())
}

/// Writes each row unless a newer one is stored, and returns how many were written.
pub async fn write(db: &Db, rows: &[Write<'_>]) -> Result<usize, Error> {
    let guard = "on conflict (source, tenant, kind, id) do update
                 set version = excluded.version, rank = excluded.rank, deleted = excluded.deleted,
                     ambiguous = excluded.ambiguous, event_id = excluded.event_id,
                     event_type = excluded.event_type, epoch = excluded.epoch,
                     raw_offset = excluded.raw_offset, updated_at = excluded.updated_at,
                     state = excluded.state, previous = excluded.previous, patches = excluded.patches
                 where (records.epoch, records.version) <= (excluded.epoch, excluded.version)";
    insert(db, rows, guard).await
}

async fn insert(db: &Db, writes: &[Write<'_>], on_conflict: &str) -> Result<usize, Error> {
    let (records, stored) = (column(writes, |(key, _)| key.1), column(writes, |write| write.1));
    let rows = column(&stored, |stored| &stored.row);
    let states = column(&rows, |row| row.state.as_ref().map(|state| Jsonb(state.json())));
    let columns: &[Column<'_>] = &[
        ("source", &column(writes, |(key, _)| key.0), Type::TEXT_ARRAY),
        ("tenant", &column(&records, |record| &record.tenant), Type::TEXT_ARRAY),
        ("kind", &column(&records, |record| &record.kind), Type::TEXT_ARRAY),
        ("id", &column(&records, |record| &record.id), Type::TEXT_ARRAY),
        ("epoch", &column(&stored, |stored| stored.epoch), Type::INT8_ARRAY),
        ("version", &column(&rows, |row| row.stamp.0), Type::INT8_ARRAY),
        ("rank", &column(&rows, |row| row.stamp.1), Type::INT2_ARRAY),
        ("deleted", &column(&rows, |row| row.deleted), Type::BOOL_ARRAY),
        ("ambiguous", &column(&rows, |row| row.ambiguous), Type::BOOL_ARRAY),
        ("event_id", &column(&stored, |stored| &stored.event_id), Type::TEXT_ARRAY),
        ("event_type", &column(&stored, |stored| &stored.event_type), Type::TEXT_ARRAY),
        ("state", &states, Type::JSONB_ARRAY),
        ("previous", &column(&rows, |row| &row.previous), Type::TEXT_ARRAY),
        (
            "patches",
            &column(&rows, |row| row.patches.as_ref().map(Patches::json)),
            Type::TEXT_ARRAY,
        ),
        ("raw_offset", &column(&stored, |stored| stored.changed_by.0), Type::INT8_ARRAY),
        ("updated_at", &column(&stored, |s| time_of(s.changed_by.1)), Type::TIMESTAMPTZ_ARRAY),
    ];
    db.insert("records", columns, on_conflict).await
}

#[cfg(test)]
mod tests {
    #[test]
    fn spaces_stay_inside_strings() {
        let printed = r#"{"a b": ["c \" d", "e\\", " "], "f": 1}"#;
        assert_eq!(super::without_spaces(printed.into()), r#"{"a b":["c \" d","e\\"," "],"f":1}"#);
    }
}
