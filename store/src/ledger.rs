//! `hookgate.events`, the ledger: the first delivery of each event.

use std::time::Duration;

use hookgate_core::envelope::Outcome;
use tokio_postgres::types::Type;

use crate::db::{Db, column, limit_locks, micros_of, time_of};
use crate::error::Error;
use crate::insert::Column;

const PURGE_STEP_PAGES: i64 = 128;
/// So the ledger stays within about 2% of its size without expired rows.
const PURGES_PER_WINDOW: u32 = 50;

/// Tells one delivery of an event from another. The time does so across a recreated topic, whose
/// offsets start again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub partition: i32,
    pub offset: i64,
    pub received_us: i64,
}

pub struct Entry<'a> {
    pub source: &'a str,
    pub event_id: &'a str,
    pub event_type: &'a str,
    pub record_key: Option<&'a str>,
    pub outcome: &'a str,
    pub position: Position,
}

pub enum OnConflict {
    Fail,
    Skip,
}

/// Looks up pairs of a source and an event ID. Each find starts with the index of its pair.
pub async fn find(
    db: &Db,
    events: &[(&str, &str)],
) -> Result<Vec<(usize, Position, Outcome)>, Error> {
    // The lateral limit makes each key one index probe, whatever the statistics say.
    let sql = "select k.n, e.* from unnest($1, $2) with ordinality k (source, id, n),
               lateral (select raw_partition, raw_offset, received_at, outcome from hookgate.events e
                        where (e.source, e.id) = (k.source, k.id) limit 1) e";
    let (sources, ids) = (column(events, |event| event.0), column(events, |event| event.1));
    let rows = db.query(sql, &[(&sources, Type::TEXT_ARRAY), (&ids, Type::TEXT_ARRAY)]).await?;
    Ok(column(&rows, |row| {
        let position = Position {
            partition: row.get(1),
            offset: row.get(2),
            received_us: micros_of(row.get(3)),
        };
        let outcome = Outcome::from_name(row.get(4)).unwrap_or(Outcome::NoRecord);
        (row.get::<_, i64>(0) as usize - 1, position, outcome)
    }))
}

pub async fn insert(db: &Db, entries: &[Entry<'_>], on_conflict: OnConflict) -> Result<(), Error> {
    let positions = column(entries, |entry| entry.position);
    let columns: &[Column<'_>] = &[
        ("source", &column(entries, |entry| entry.source), Type::TEXT_ARRAY),
        ("id", &column(entries, |entry| entry.event_id), Type::TEXT_ARRAY),
        ("type", &column(entries, |entry| entry.event_type), Type::TEXT_ARRAY),
        ("record_key", &column(entries, |entry| entry.record_key), Type::TEXT_ARRAY),
        ("outcome", &column(entries, |entry| entry.outcome), Type::TEXT_ARRAY),
        ("received_at", &column(&positions, |at| time_of(at.received_us)), Type::TIMESTAMPTZ_ARRAY),
        ("raw_partition", &column(&positions, |at| at.partition), Type::INT4_ARRAY),
        ("raw_offset", &column(&positions, |at| at.offset), Type::INT8_ARRAY),
    ];
    let on_conflict = match on_conflict {
        OnConflict::Fail => "",
        OnConflict::Skip => "on conflict do nothing",
    };
    db.insert("events", columns, on_conflict).await.map(drop)
}

/// Makes every delivery from `offset` on a duplicate, if the ledger knows its event.
pub async fn forget_positions(
    db: &Db,
    (source, partition): (&str, i32),
    offset: i64,
) -> Result<(), Error> {
    let sql = "update hookgate.events set raw_offset = -1
               where source = $1 and raw_partition = $2 and raw_offset >= $3";
    let params =
        [(&source as _, Type::TEXT), (&partition as _, Type::INT4), (&offset as _, Type::INT8)];
    // It reads the whole ledger, so it has no time limit.
    db.client.execute_typed(sql, &params).await?;
    Ok(())
}

/// Removes the entries that are older than their source's window, from the next few pages of the
/// table. That needs no index on the time, which every insert would pay for.
///
/// Returns how many went and when the next step is due, or `None` if this one was not.
pub async fn purge_step(
    db: &Db,
    windows: &[(&str, Duration)],
) -> Result<Option<(u64, Duration)>, Error> {
    let shortest = windows.iter().map(|(_, window)| *window).min().unwrap_or(Duration::MAX);
    let pass = shortest / PURGES_PER_WINDOW;
    db.script(&limit_locks(Duration::from_millis(200))).await?;
    // A step due later than a whole pass was planned under a longer window.
    let sql = "select next_page, pg_relation_size('hookgate.events') / current_setting('block_size')::int
               from hookgate.purge where now() not between due_at - make_interval(secs => $1) and due_at
               for update skip locked";
    let Some(due) = db.query(sql, &[(&pass.as_secs_f64(), Type::FLOAT8)]).await?.pop() else {
        return Ok(None);
    };
    let (first, pages): (i64, i64) = (due.get(0), due.get(1));
    let end = first + PURGE_STEP_PAGES;
    let sql = "delete from hookgate.events
               where ctid >= $1::tid and ctid < $2::tid
                 and received_at < now() - make_interval(secs => $4[array_position($3, source::text collate \"default\")])";
    let purged = db
        .execute(
            sql,
            &[
                (&format!("({first},0)"), Type::TEXT),
                (&format!("({end},0)"), Type::TEXT),
                (&column(windows, |(source, _)| source), Type::TEXT_ARRAY),
                (&column(windows, |(_, window)| window.as_secs_f64()), Type::FLOAT8_ARRAY),
            ],
        )
        .await?;

    let wait = pass
        .mul_f64(PURGE_STEP_PAGES as f64 / pages.max(PURGE_STEP_PAGES) as f64)
        .max(Duration::from_millis(20));
    let sql =
        "update hookgate.purge set next_page = $1, due_at = now() + make_interval(secs => $2)";
    let next = if end >= pages { 0 } else { end };
    db.execute(sql, &[(&next, Type::INT8), (&wait.as_secs_f64(), Type::FLOAT8)]).await?;
    Ok(Some((purged, wait)))
}
