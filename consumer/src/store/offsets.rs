//! `hookgate.offsets`: who owns each partition, and how far it is stored.

use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::Lane;
use hookgate_store::{Db, column};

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
pub async fn owners(db: &Db, keys: &[Key<'_>]) -> Result<Vec<String>, Failure> {
    let sql = "select distinct owner from hookgate.offsets
               where (source, partition) in (select * from unnest($1, $2))";
    let (sources, partitions) = (column(keys, |key| key.0), column(keys, |key| key.1));
    let rows =
        db.query(sql, &[(&sources, Type::TEXT_ARRAY), (&partitions, Type::INT4_ARRAY)]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// Takes the partitions over, after which no earlier owner can store. Results follow `keys`.
pub async fn claim(db: &Db, owner: &str, keys: &[Key<'_>]) -> Result<Vec<Claimed>, Failure> {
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

/// Moves each lane's stored offset, if Postgres still has it where this consumer left it.
pub async fn advance(db: &Db, owner: &str, next: &[(&Lane, i64)]) -> Result<(), Failure> {
    let sql = "update hookgate.offsets o
               set stored = v.next, published = v.published, topic_id = v.topic_id,
                   gap = null, gap_accepted = false
               from unnest($1, $2, $3, $4, $5, $6) v (source, partition, expected, next, published, topic_id)
               where (o.source, o.partition, o.stored, o.owner) = (v.source, v.partition, v.expected, $7)";
    let moved = db
        .execute(
            sql,
            &[
                (&column(next, |(lane, _)| &lane.source), Type::TEXT_ARRAY),
                (&column(next, |(lane, _)| lane.partition), Type::INT4_ARRAY),
                (&column(next, |(lane, _)| lane.stored.get()), Type::INT8_ARRAY),
                (&column(next, |(_, offset)| offset), Type::INT8_ARRAY),
                (&column(next, |(lane, _)| lane.published.get()), Type::INT8_ARRAY),
                (&column(next, |(lane, _)| &lane.topic_id), Type::TEXT_ARRAY),
                (&owner, Type::TEXT),
            ],
        )
        .await;
    // Without this table no source can go on, so none is to blame.
    let moved = moved.map_err(|failure| Failure::Transient(failure.to_string()))?;
    still_ours(moved as usize == next.len())
}

/// Fails as `advance` would, without writing. Returns the lanes whose published offset is behind.
pub async fn check<'a>(db: &Db, owner: &str, lanes: &[&'a Lane]) -> Result<Vec<&'a Lane>, Failure> {
    let sql = "select o.published
               from unnest($1, $2, $3) with ordinality v (source, partition, stored, n)
               join hookgate.offsets o using (source, partition, stored)
               where o.owner = $4 order by n";
    let rows = db
        .query(
            sql,
            &[
                (&column(lanes, |lane| &lane.source), Type::TEXT_ARRAY),
                (&column(lanes, |lane| lane.partition), Type::INT4_ARRAY),
                (&column(lanes, |lane| lane.stored.get()), Type::INT8_ARRAY),
                (&owner, Type::TEXT),
            ],
        )
        .await?;
    still_ours(rows.len() == lanes.len())?;
    let behind =
        lanes.iter().zip(rows).filter(|(lane, row)| row.get::<_, i64>(0) < lane.published.get());
    Ok(behind.map(|(lane, _)| *lane).collect())
}

fn still_ours(holds: bool) -> Result<(), Failure> {
    let cause =
        "the stored offsets changed: Postgres went back in time, or another consumer took over";
    holds.then_some(()).ok_or_else(|| Failure::Transient(cause.into()))
}

/// Records a partition's gap, or that it has none.
pub async fn set_gaps(db: &Db, gaps: &[(Key<'_>, Option<String>)]) -> Result<(), Failure> {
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
pub async fn stopped_sources(db: &Db) -> Result<Vec<(String, String)>, Failure> {
    let sql = "select distinct on (source) source, gap from hookgate.offsets
               where gap is not null and not gap_accepted order by source, partition";
    Ok(db.query(sql, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// Lets a stopped source go on past its gaps, and returns them.
pub async fn accept_gaps(db: &Db, source: &str, dry_run: bool) -> Result<Vec<String>, Failure> {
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
