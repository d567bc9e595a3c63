//! `hookgate.events`: the first delivery of each event.

use std::collections::HashMap;

use hookgate_core::envelope::Outcome;
use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::{Delivery, Lane, Position};
use crate::formats::Seen;
use hookgate_store::{Column, Db, column, micros_of, time_of};

/// Entries by source index and event ID.
pub type Known<'a> = HashMap<(usize, &'a str), (Position, Outcome)>;

pub struct Entry<'a> {
    pub source: &'a str,
    pub event_id: &'a str,
    pub seen: Seen<'a>,
}

pub enum OnConflict {
    Fail,
    Skip,
}

pub async fn find<'a>(db: &Db, batch: &'a [Delivery<'_>]) -> Result<Known<'a>, Failure> {
    // The lateral limit makes each key one index probe, whatever the statistics say.
    let sql = "select k.n, e.* from unnest($1, $2) with ordinality k (source, id, n),
               lateral (select raw_partition, raw_offset, received_at, outcome from hookgate.events e
                        where (e.source, e.id) = (k.source, k.id) limit 1) e";
    let asked: Vec<_> = batch.iter().filter(|delivery| !delivery.known_duplicate).collect();
    let rows = db
        .query(
            sql,
            &[
                (&column(&asked, |delivery| &delivery.lane.source), Type::TEXT_ARRAY),
                (&column(&asked, |delivery| &delivery.envelope.event_id), Type::TEXT_ARRAY),
            ],
        )
        .await?;
    let mut known = Known::with_capacity(asked.len());
    for row in rows {
        let delivery = asked[row.get::<_, i64>(0) as usize - 1];
        let position = Position {
            partition: row.get(1),
            offset: row.get(2),
            received_us: micros_of(row.get(3)),
        };
        let outcome = Outcome::from_name(row.get(4)).unwrap_or(Outcome::NoRecord);
        known
            .insert((delivery.lane.source_index, &delivery.envelope.event_id), (position, outcome));
    }
    Ok(known)
}

pub async fn insert(
    db: &Db,
    entries: &[Entry<'_>],
    on_conflict: OnConflict,
) -> Result<(), Failure> {
    let seen = column(entries, |entry| &entry.seen);
    let columns: &[Column<'_>] = &[
        ("source", &column(entries, |entry| entry.source), Type::TEXT_ARRAY),
        ("id", &column(entries, |entry| entry.event_id), Type::TEXT_ARRAY),
        ("type", &column(&seen, |seen| &seen.event_type), Type::TEXT_ARRAY),
        ("record_key", &column(&seen, |seen| &seen.record_key), Type::TEXT_ARRAY),
        ("outcome", &column(&seen, |seen| &seen.outcome), Type::TEXT_ARRAY),
        ("received_at", &column(&seen, |seen| time_of(seen.received_us)), Type::TIMESTAMPTZ_ARRAY),
        ("raw_partition", &column(&seen, |seen| seen.partition), Type::INT4_ARRAY),
        ("raw_offset", &column(&seen, |seen| seen.offset), Type::INT8_ARRAY),
    ];
    let on_conflict = match on_conflict {
        OnConflict::Fail => "",
        OnConflict::Skip => "on conflict do nothing",
    };
    db.insert("events", columns, on_conflict).await.map(drop)
}

/// Makes every delivery from `offset` on a duplicate, if the ledger knows its event.
pub async fn forget_positions(db: &Db, lane: &Lane, offset: i64) -> Result<(), Failure> {
    let sql = "update hookgate.events set raw_offset = -1
               where source = $1 and raw_partition = $2 and raw_offset >= $3";
    let params = [
        (&lane.source as _, Type::TEXT),
        (&lane.partition as _, Type::INT4),
        (&offset as _, Type::INT8),
    ];
    db.execute_without_limit(sql, &params).await.map(drop)
}
