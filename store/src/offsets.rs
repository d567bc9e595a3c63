//! `hookgate.offsets`: who owns each partition, and how far it is stored.

use tokio_postgres::types::Type;

use crate::db::{Db, column};
use crate::error::Error;

/// A source's name and a partition.
pub type Key<'a> = (&'a str, i32);

#[derive(Debug, Clone, Default)]
pub struct Claimed {
    /// `None` until the partition has been started in this database.
    pub topic_id: Option<String>,
    pub stored: i64,
    /// At most the group's offset.
    pub published: i64,
    pub gap_accepted: bool,
}

/// The consumers that own the partitions now.
pub async fn owners(db: &Db, keys: &[Key<'_>]) -> Result<Vec<String>, Error> {
    let sql = "select distinct owner from hookgate.offsets
               where (source, partition) in (select * from unnest($1, $2))";
    let (sources, partitions) = (column(keys, |key| key.0), column(keys, |key| key.1));
    let rows =
        db.query(sql, &[(&sources, Type::TEXT_ARRAY), (&partitions, Type::INT4_ARRAY)]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// Takes the partitions over, after which no earlier owner can store. Results follow `keys`.
pub async fn claim(db: &Db, owner: &str, keys: &[Key<'_>]) -> Result<Vec<Claimed>, Error> {
    let sql =
        "with wanted as (select * from unnest($1, $2) with ordinality w (source, partition, n)),
               claimed as (
                   insert into hookgate.offsets (source, partition, owner)
                   select source, partition, $3 from wanted order by 1, 2
                   on conflict (source, partition) do update set owner = excluded.owner
                   returning *
               )
               select topic_id, stored, published, gap_accepted
               from wanted join claimed using (source, partition) order by n";
    let (sources, partitions) = (column(keys, |key| key.0), column(keys, |key| key.1));
    let params = [
        (&sources as _, Type::TEXT_ARRAY),
        (&partitions as _, Type::INT4_ARRAY),
        (&owner as _, Type::TEXT),
    ];
    let rows = db.transaction(db.query(sql, &params)).await?;
    let read = |row: &tokio_postgres::Row| Claimed {
        topic_id: row.get(0),
        stored: row.get(1),
        published: row.get(2),
        gap_accepted: row.get(3),
    };
    Ok(rows.iter().map(read).collect())
}

/// Ends the transactions that these consumers have left open, as far as this user may.
pub async fn end_transactions_of(db: &Db, owners: &[String]) -> Result<(), Error> {
    let sql = "select pg_terminate_backend(pid) from pg_stat_activity
               where application_name = any($1) and usename = current_user
                 and xact_start is not null and pid <> pg_backend_pid()";
    match db.query(sql, &[(&owners, Type::TEXT_ARRAY)]).await {
        Err(error) if !error.is_lasting() => Err(error),
        _ => Ok(()),
    }
}

/// Where a consumer has left a partition.
pub struct Progress<'a> {
    pub key: Key<'a>,
    pub topic_id: &'a str,
    pub stored: i64,
    pub published: i64,
}

/// Moves each stored offset to the number beside it, if Postgres still has it where it was left.
pub async fn advance(db: &Db, owner: &str, moves: &[(Progress<'_>, i64)]) -> Result<(), Error> {
    let sql = "update hookgate.offsets o
               set stored = v.next, published = v.published, topic_id = v.topic_id,
                   gap = null, gap_accepted = false
               from unnest($1, $2, $3, $4, $5, $6) v (source, partition, expected, next, published, topic_id)
               where (o.source, o.partition, o.stored, o.owner) = (v.source, v.partition, v.expected, $7)";
    let moved = db
        .execute(
            sql,
            &[
                (&column(moves, |(left, _)| left.key.0), Type::TEXT_ARRAY),
                (&column(moves, |(left, _)| left.key.1), Type::INT4_ARRAY),
                (&column(moves, |(left, _)| left.stored), Type::INT8_ARRAY),
                (&column(moves, |(_, next)| next), Type::INT8_ARRAY),
                (&column(moves, |(left, _)| left.published), Type::INT8_ARRAY),
                (&column(moves, |(left, _)| left.topic_id), Type::TEXT_ARRAY),
                (&owner, Type::TEXT),
            ],
        )
        .await?;
    still_ours(moved as usize == moves.len())
}

/// Fails if a partition has another owner or has gone back, and saves the published offsets.
/// Batches may be moving the partitions meanwhile, and it waits for none of them.
pub async fn check(db: &Db, owner: &str, left: &[Progress<'_>]) -> Result<(), Error> {
    let sql = "with ours as (
                   select o.source, o.partition, o.published < v.published as is_behind, v.published
                   from unnest($1, $2, $3, $4) v (source, partition, stored, published)
                   join hookgate.offsets o using (source, partition)
                   where o.owner = $5 and o.stored >= v.stored
               ), free as (
                   select source, partition, ours.published from ours join hookgate.offsets o using (source, partition)
                   where is_behind and o.owner = $5 for update of o skip locked
               ), saved as (
                   update hookgate.offsets o set published = greatest(o.published, free.published) from free
                   where (o.source, o.partition) = (free.source, free.partition)
               )
               select count(*) from ours";
    let rows = db
        .query(
            sql,
            &[
                (&column(left, |left| left.key.0), Type::TEXT_ARRAY),
                (&column(left, |left| left.key.1), Type::INT4_ARRAY),
                (&column(left, |left| left.stored), Type::INT8_ARRAY),
                (&column(left, |left| left.published), Type::INT8_ARRAY),
                (&owner, Type::TEXT),
            ],
        )
        .await?;
    still_ours(rows[0].get::<_, i64>(0) as usize == left.len())
}

fn still_ours(holds: bool) -> Result<(), Error> {
    let cause =
        "the stored offsets changed: Postgres went back in time, or another consumer took over";
    holds.then_some(()).ok_or(Error::Changed(cause))
}

/// Records a partition's gap, or that it has none.
pub async fn set_gaps(db: &Db, gaps: &[(Key<'_>, Option<String>)]) -> Result<(), Error> {
    let sql = "update hookgate.offsets o set gap = v.gap
               from unnest($1, $2, $3) v (source, partition, gap)
               where (o.source, o.partition) = (v.source, v.partition)
                 and o.gap is distinct from v.gap and not o.gap_accepted";
    db.execute(
        sql,
        &[
            (&column(gaps, |((source, _), _)| source), Type::TEXT_ARRAY),
            (&column(gaps, |((_, partition), _)| partition), Type::INT4_ARRAY),
            (&column(gaps, |(_, gap)| gap), Type::TEXT_ARRAY),
        ],
    )
    .await?;
    Ok(())
}

/// Each source that a gap has stopped, with the first of its gaps.
pub async fn stopped_sources(db: &Db) -> Result<Vec<(String, String)>, Error> {
    let sql = "select distinct on (source) source, gap from hookgate.offsets
               where gap is not null and not gap_accepted order by source, partition";
    Ok(db.query(sql, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// Lets a stopped source go on past its gaps, and returns them.
pub async fn accept_gaps(db: &Db, source: &str, dry_run: bool) -> Result<Vec<String>, Error> {
    let sql = "with accepted as (
                   update hookgate.offsets set gap_accepted = gap_accepted or not $2
                   where source = $1 and gap is not null returning partition, gap
               )
               select gap from accepted order by partition";
    Ok(db
        .query(sql, &[(&source, Type::TEXT), (&dry_run, Type::BOOL)])
        .await?
        .iter()
        .map(|row| row.get(0))
        .collect())
}
