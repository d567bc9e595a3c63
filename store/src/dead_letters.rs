//! `hookgate.dead_letters`: events that a step could not apply, kept whole.

use std::borrow::Cow;
use std::collections::HashSet;

use hookgate_core::envelope::{ERASURE_ID_PREFIX, Envelope, Step};
use tokio_postgres::types::Type;

use crate::db::{Db, column, time_of};
use crate::error::Error;
use crate::insert::{Column, Jsonb};

pub struct DeadLetter<'a> {
    pub source: &'a str,
    pub envelope: Cow<'a, Envelope<'static>>,
    pub body: &'a [u8],
    pub step: Step,
    pub reason: String,
}

pub async fn insert(db: &Db, letters: &[DeadLetter<'_>]) -> Result<(), Error> {
    let events = column(letters, |letter| &letter.envelope);
    let headers = column(letters, |letter| Jsonb(letter.envelope.to_json(letter.source)));
    let times = column(&events, |event| time_of(event.received_us));
    let columns: &[Column<'_>] = &[
        ("source", &column(letters, |letter| letter.source), Type::TEXT_ARRAY),
        ("step", &column(letters, |letter| letter.step.to_string()), Type::TEXT_ARRAY),
        ("reason", &column(letters, |letter| &letter.reason), Type::TEXT_ARRAY),
        ("body", &column(letters, |letter| letter.body), Type::BYTEA_ARRAY),
        ("headers", &headers, Type::JSONB_ARRAY),
        ("event_id", &column(&events, |event| &event.event_id), Type::TEXT_ARRAY),
        ("received_at", &times, Type::TIMESTAMPTZ_ARRAY),
    ];
    db.insert("dead_letters", columns, "on conflict do nothing").await.map(drop)
}

/// Removes letters, each given by its event's ID and its step, and returns those that were there.
pub async fn take(
    db: &Db,
    source: &str,
    letters: &[(&str, &Step)],
) -> Result<HashSet<(String, Step)>, Error> {
    if letters.is_empty() {
        return Ok(HashSet::new());
    }
    let sql = "delete from hookgate.dead_letters where id = any(array(
                   select d.id from unnest($2, $3) k (event_id, step), lateral (select id from hookgate.dead_letters d
                   where (d.source, d.event_id, d.step) = ($1, k.event_id, k.step) limit 1) d))
               returning event_id, step";
    let (ids, steps) = (column(letters, |letter| letter.0), column(letters, |l| l.1.to_string()));
    let params = [
        (&source as _, Type::TEXT),
        (&ids as _, Type::TEXT_ARRAY),
        (&steps as _, Type::TEXT_ARRAY),
    ];
    let taken = db.query(sql, &params).await?;
    Ok(taken.iter().map(|row| (row.get(0), row.get::<_, String>(1).into())).collect())
}

/// Removes the letters of records, given by their keys. An erasure's own letter stays: it holds no
/// data, and says that a table still does.
pub async fn remove_of(db: &Db, source: &str, keys: &[&str]) -> Result<(), Error> {
    let sql = "delete from hookgate.dead_letters
               where source = $1 and headers->>'ce_subject' = any($2) and not starts_with(event_id, $3)";
    let params = [
        (&source as _, Type::TEXT),
        (&keys as _, Type::TEXT_ARRAY),
        (&ERASURE_ID_PREFIX as _, Type::TEXT),
    ];
    db.execute(sql, &params).await.map(drop)
}

/// For each source, counted up to 10,000.
pub async fn count(db: &Db, sources: &[&str]) -> Result<Vec<i64>, Error> {
    let sql = "select (select count(*) from (
                   select from hookgate.dead_letters where source = name collate \"C\" limit 10000) letters)
               from unnest($1) with ordinality as sources (name, place) order by place";
    Ok(column(&db.query(sql, &[(&sources, Type::TEXT_ARRAY)]).await?, |row| row.get(0)))
}
