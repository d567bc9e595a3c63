//! `hookgate.records`: the newest state of each record.

use std::collections::HashMap;

use hookgate_core::envelope::Action;
use hookgate_core::envelope::Shape;
use hookgate_core::order::{Row, Stamp, State};
use hookgate_core::record::Record;
use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::{Delivery, Held, Position};
use hookgate_store::{Column, Db, Jsonb, column, micros_of, time_of};

/// A source's index, and a record's tenant, kind and ID. An empty part is `None`, since comparing
/// empty strings, whose pointers dangle, takes memcmp's slowest path.
pub type Key<'a> = (usize, Option<&'a str>, Option<&'a str>, &'a str);

pub fn key_of<'a>(delivery: &Delivery<'_>, record: &'a Record<'_>) -> Key<'a> {
    let part = |text: &'a str| (!text.is_empty()).then_some(text);
    (delivery.lane.source_index, part(&record.tenant), part(&record.kind), &record.id)
}

pub struct Found {
    pub held: Held<'static>,
    /// The offset and time of the delivery that last changed it.
    pub changed_by: (i64, i64),
}

pub struct Write<'a> {
    pub source: &'a str,
    pub record: &'a Record<'a>,
    pub held: &'a Held<'a>,
    pub changed_by: Position,
}

/// The stored rows of the batch's records. A state is read only where the batch may need it.
pub async fn find<'a>(
    db: &Db,
    batch: &'a [Delivery<'_>],
) -> Result<HashMap<Key<'a>, Found>, Failure> {
    let mut wanted: HashMap<Key<'a>, (&str, i64, i64)> = HashMap::with_capacity(batch.len());
    for delivery in batch.iter().filter(|delivery| !delivery.known_duplicate) {
        let Some(record) = &delivery.envelope.record else { continue };
        let action = delivery.envelope.action();
        let (low, high) = match delivery.envelope.event().change() {
            _ if delivery.is_stored() || !action.is_none_or(Action::offers_event) => {
                (i64::MIN, i64::MAX)
            }
            // It replaces the row or leaves it alone.
            _ if action == Some(&Action::Correct) => (i64::MAX, i64::MIN),
            Some((_, change)) if change.shape == Shape::Partial => (i64::MIN, i64::MAX),
            Some((_, change)) => (change.version, change.version),
            // Only to learn whether it is erased.
            None => (i64::MAX, i64::MIN),
        };
        let span =
            wanted.entry(key_of(delivery, record)).or_insert((&delivery.lane.source, low, high));
        (span.1, span.2) = (span.1.min(low), span.2.max(high));
    }
    if wanted.is_empty() {
        return Ok(HashMap::new());
    }
    let wanted: Vec<_> = wanted.into_iter().collect();
    let sql = "select k.n, r.* from unnest($1, $2, $3, $4, $5, $6)
                   with ordinality k (source, tenant, kind, id, low, high, n),
               lateral (select version, rank, deleted, ambiguous, event_id, raw_offset, updated_at, patches,
                               case when version between low and high or patches is not null
                                    then state::text end,
                               case when version between low and high then previous end, event_type, epoch
                        from hookgate.records r
                        where (r.source, r.tenant, r.kind, r.id) = (k.source, k.tenant, k.kind, k.id)
                        limit 1) r";
    let rows = db
        .query(
            sql,
            &[
                (&column(&wanted, |(_, span)| span.0), Type::TEXT_ARRAY),
                (&column(&wanted, |(key, _)| key.1.unwrap_or_default()), Type::TEXT_ARRAY),
                (&column(&wanted, |(key, _)| key.2.unwrap_or_default()), Type::TEXT_ARRAY),
                (&column(&wanted, |(key, _)| key.3), Type::TEXT_ARRAY),
                (&column(&wanted, |(_, span)| span.1), Type::INT8_ARRAY),
                (&column(&wanted, |(_, span)| span.2), Type::INT8_ARRAY),
            ],
        )
        .await?;
    let read = |stored: tokio_postgres::Row| {
        let patches = stored.get::<_, Option<&str>>(8).map(serde_json::from_str).transpose();
        let row = Row {
            stamp: Stamp(stored.get(1), stored.get(2)),
            deleted: stored.get(3),
            ambiguous: stored.get(4),
            patches: patches.map_err(|error| {
                Failure::Data(format!("the row's patches are damaged: {error}"))
            })?,
            state: stored
                .get::<_, Option<&str>>(9)
                .map(|json| State::Text(without_spaces(json).into())),
            previous: stored.get::<_, Option<String>>(10).map(Into::into),
        };
        let held = Held {
            row,
            epoch: stored.get(12),
            event_id: stored.get::<_, String>(5).into(),
            event_type: stored.get::<_, String>(11).into(),
        };
        let found = Found { held, changed_by: (stored.get(6), micros_of(stored.get(7))) };
        Ok((wanted[stored.get::<_, i64>(0) as usize - 1].0, found))
    };
    rows.into_iter().map(read).collect()
}

/// A record's version, and whether it is deleted.
pub async fn version_of(
    db: &Db,
    source: &str,
    record: &Record<'_>,
) -> Result<Option<(i64, bool)>, Failure> {
    let sql = "select version, deleted from hookgate.records where (source, tenant, kind, id) = ($1, $2, $3, $4)";
    let key = [source, &record.tenant, &record.kind, &record.id];
    let rows = db.query(sql, &column(&key, |part| (part as _, Type::TEXT))).await?;
    Ok(rows.first().map(|row| (row.get(0), row.get(1))))
}

/// jsonb prints a space after each `:` and `,`, which could take a state past its topic's limit.
fn without_spaces(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let mut compact = json.to_owned();
    compact.retain(|c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || c != ' '
    });
    compact
}

/// Writes rows that the fold has judged to win, so one that the guard holds back is a surprise.
pub async fn write_all(db: &Db, new: &[Write<'_>], existing: &[Write<'_>]) -> Result<(), Failure> {
    if insert(db, new, "").await? + write(db, existing).await? < new.len() + existing.len() {
        return Err(Failure::Transient("another consumer changed a record meanwhile".into()));
    }
    Ok(())
}

/// Writes each row unless a newer one is stored, and returns how many were written.
pub async fn write(db: &Db, rows: &[Write<'_>]) -> Result<usize, Failure> {
    let guard = "on conflict (source, tenant, kind, id) do update
                 set version = excluded.version, rank = excluded.rank, deleted = excluded.deleted,
                     ambiguous = excluded.ambiguous, event_id = excluded.event_id,
                     event_type = excluded.event_type, epoch = excluded.epoch,
                     raw_offset = excluded.raw_offset, updated_at = excluded.updated_at,
                     state = excluded.state, previous = excluded.previous, patches = excluded.patches
                 where (records.epoch, records.version) <= (excluded.epoch, excluded.version)";
    insert(db, rows, guard).await
}

async fn insert(db: &Db, rows: &[Write<'_>], on_conflict: &str) -> Result<usize, Failure> {
    let (records, held) = (column(rows, |write| write.record), column(rows, |write| write.held));
    let changed = column(rows, |write| write.changed_by);
    let columns: &[Column<'_>] = &[
        ("source", &column(rows, |write| write.source), Type::TEXT_ARRAY),
        ("tenant", &column(&records, |record| &record.tenant), Type::TEXT_ARRAY),
        ("kind", &column(&records, |record| &record.kind), Type::TEXT_ARRAY),
        ("id", &column(&records, |record| &record.id), Type::TEXT_ARRAY),
        ("epoch", &column(&held, |held| held.epoch), Type::INT8_ARRAY),
        ("version", &column(&held, |held| held.row.stamp.0), Type::INT8_ARRAY),
        ("rank", &column(&held, |held| held.row.stamp.1), Type::INT2_ARRAY),
        ("deleted", &column(&held, |held| held.row.deleted), Type::BOOL_ARRAY),
        ("ambiguous", &column(&held, |held| held.row.ambiguous), Type::BOOL_ARRAY),
        ("event_id", &column(&held, |held| &held.event_id), Type::TEXT_ARRAY),
        ("event_type", &column(&held, |held| &held.event_type), Type::TEXT_ARRAY),
        (
            "state",
            &column(&held, |held| held.row.state.as_ref().map(|state| Jsonb(state.json()))),
            Type::JSONB_ARRAY,
        ),
        ("previous", &column(&held, |held| &held.row.previous), Type::TEXT_ARRAY),
        ("patches", &column(&held, |held| held.patches_json()), Type::TEXT_ARRAY),
        ("raw_offset", &column(&changed, |by| by.offset), Type::INT8_ARRAY),
        ("updated_at", &column(&changed, |by| time_of(by.received_us)), Type::TIMESTAMPTZ_ARRAY),
    ];
    db.insert("records", columns, on_conflict).await
}

#[cfg(test)]
mod tests {
    #[test]
    fn spaces_stay_inside_strings() {
        let printed = r#"{"a b": ["c \" d", "e\\", " "], "f": 1}"#;
        assert_eq!(super::without_spaces(printed), r#"{"a b":["c \" d","e\\"," "],"f":1}"#);
    }
}
