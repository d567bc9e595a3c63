//! `hookgate.waiting_rows`: records whose rows other rows hold back.

use hookgate_core::envelope::Step;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::target::{Fate, Keys, RowKey};
use crate::db::{Db, Param, column};
use crate::error::Error;
use crate::insert::Jsonb;

/// Any further rows that await the same facts are found by their regular retries.
const MAX_HURRIED: i64 = 10_000;

/// Joins each row `w` to its record, once its bracket is closed. Lateral queries with limits make
/// each key one index probe, whatever the statistics say.
const RECORD: &str = "left join lateral (select deleted, epoch, version from hookgate.records r
                          where (r.source, r.tenant, r.kind, r.id) = (w.source, w.tenant, w.kind, w.id) limit 1";

pub(super) struct Waiting {
    pub source: String,
    pub step: Step,
    pub key: RowKey,
    pub fate: Fate,
    pub needs: Vec<String>,
    pub gives: Vec<String>,
}

fn read(row: &Row) -> Waiting {
    Waiting {
        source: row.get("source"),
        step: row.get::<_, String>("step").into(),
        key: RowKey::read(row),
        fate: Fate::read(row),
        needs: row.get("needs"),
        gives: row.get("gives"),
    }
}

/// Lists rows of one table, each with the facts that it needs and gives. A row that needs none is
/// due at once. Others are tried again after a quarter of their wait so far, from 1 s up to 60 s.
pub(super) async fn list(
    db: &Db,
    (source, step): (&str, &Step),
    rows: &[(&RowKey, &[String], &[String])],
) -> Result<(), Error> {
    if rows.is_empty() {
        return Ok(());
    }
    let sql = "insert into hookgate.waiting_rows as w (source, step, tenant, kind, id, awaits, needs, gives, retry_at)
               select $4, $5, tenant, kind, id, coalesce(needs->>0, 'its turn'),
                      array(select jsonb_array_elements_text(needs)), array(select jsonb_array_elements_text(gives)),
                      case when needs = '[]' then '-infinity' else now() + interval '1 second' end
               from unnest($1, $2, $3, $6, $7) k (tenant, kind, id, needs, gives)
               on conflict (id, source, step, tenant, kind) do update
               set awaits = excluded.awaits, needs = excluded.needs, gives = excluded.gives,
                   retry_at = excluded.retry_at + least(now() - w.since, interval '236 seconds') / 4";
    let json = |facts: &[String]| Jsonb(serde_json::to_string(facts).expect("texts serialize"));
    let (needs, gives) = (column(rows, |row| json(row.1)), column(rows, |row| json(row.2)));
    let (keys, step) = (Keys::new(rows.iter().map(|row| row.0)), step.to_string());
    let rest: [Param<'_>; 4] = [
        (&source, Type::TEXT),
        (&step, Type::TEXT),
        (&needs, Type::JSONB_ARRAY),
        (&gives, Type::JSONB_ARRAY),
    ];
    db.execute(sql, &[&keys.params()[..], &rest].concat()).await.map(drop)
}

pub(super) async fn unlist(
    db: &Db,
    (source, step): (&str, &Step),
    keys: &[&RowKey],
) -> Result<(), Error> {
    if keys.is_empty() {
        return Ok(());
    }
    let sql = "delete from hookgate.waiting_rows where ctid = any(array(
                   select w.ctid from unnest($1, $2, $3) k (tenant, kind, id), lateral (select ctid from hookgate.waiting_rows w
                   where (w.id, w.source, w.step, w.tenant, w.kind) = (k.id, $4, $5, k.tenant, k.kind) limit 1) w))";
    let (keys, step) = (Keys::new(keys.iter().copied()), step.to_string());
    let rest: [Param<'_>; 2] = [(&source, Type::TEXT), (&step, Type::TEXT)];
    db.execute(sql, &[&keys.params()[..], &rest].concat()).await.map(drop)
}

/// Rows of any source that await one of these facts.
pub(super) async fn awaiting(
    db: &Db,
    facts: &[String],
    limit: usize,
) -> Result<Vec<Waiting>, Error> {
    let sql = format!(
        "select w.*, r.* from unnest($1) fact,
         lateral (select * from hookgate.waiting_rows where awaits = fact limit $2) w {RECORD}) r on true limit $2"
    );
    let rows = db.query(&sql, &[(&facts, Type::TEXT_ARRAY), (&(limit as i64), Type::INT8)]).await?;
    Ok(column(&rows, read))
}

/// Makes the rows that await one of these facts due at once. It waits for no lock.
pub async fn hurry(db: &Db, facts: &[String]) -> Result<(), Error> {
    let sql = "update hookgate.waiting_rows set retry_at = '-infinity' where ctid = any(array(
                   select w.ctid from unnest($1) fact, lateral (select ctid from hookgate.waiting_rows
                   where awaits = fact and retry_at > '-infinity' limit $2 for update skip locked) w limit $2))";
    db.execute(sql, &[(&facts, Type::TEXT_ARRAY), (&MAX_HURRIED, Type::INT8)]).await.map(drop)
}

/// The rows of these tables whose next try is due. `holds_records` keeps their records from
/// changing until the transaction ends.
pub(super) async fn due(
    db: &Db,
    (source, steps): (&str, &[String]),
    limit: usize,
    holds_records: bool,
) -> Result<Vec<Waiting>, Error> {
    let lock = if holds_records { "for share" } else { "" };
    let sql = format!(
        "select w.*, r.* from (select * from hookgate.waiting_rows
                               where source = $1 and retry_at <= now() and step = any($2)
                               order by retry_at limit $3) w {RECORD} {lock}) r on true"
    );
    let params: [Param<'_>; 3] =
        [(&source, Type::TEXT), (&steps, Type::TEXT_ARRAY), (&(limit as i64), Type::INT8)];
    Ok(column(&db.query(&sql, &params).await?, read))
}

/// Rows that may be in a knot with those that give these facts: all that await them, and so on, and
/// as many others as `limit` allows.
pub(super) async fn around(db: &Db, facts: &[String], limit: usize) -> Result<Vec<Waiting>, Error> {
    let sql = format!(
        "with recursive behind as (
             select w.* from unnest($1) fact, lateral (select * from hookgate.waiting_rows where awaits = fact limit $2) w
             union
             select w.* from behind, unnest(behind.gives) fact,
                    lateral (select * from hookgate.waiting_rows where awaits = fact limit $2) w
         )
         select w.*, r.* from ((table behind limit $2)
                               union (select * from hookgate.waiting_rows where gives <> '{{}}' limit $2 / 4)) w
         {RECORD}) r on true"
    );
    let rows = db.query(&sql, &[(&facts, Type::TEXT_ARRAY), (&(limit as i64), Type::INT8)]).await?;
    Ok(column(&rows, read))
}

/// For each source: how many rows wait, counted up to 100,000, and the longest wait among those
/// in seconds.
pub async fn count(db: &Db, sources: &[&str]) -> Result<Vec<(i64, i64)>, Error> {
    let sql = "select w.* from unnest($1) with ordinality as sources (name, place), lateral (
                   select count(*), coalesce(extract(epoch from now() - min(since)), 0)::bigint
                   from (select since from hookgate.waiting_rows where source = name limit 100000) w) w
               order by place";
    let rows = db.query(sql, &[(&sources, Type::TEXT_ARRAY)]).await?;
    Ok(column(&rows, |row| (row.get(0), row.get(1))))
}
