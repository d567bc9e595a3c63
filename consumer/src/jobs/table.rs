//! `hookgate.jobs` and `hookgate.queues`.
//!
//! The jobs of one record form a chain, and only its first has a `run_at`. So finding due jobs
//! costs the same however many wait behind them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hookgate_core::envelope::Envelope;
pub use hookgate_store::jobs::digest;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Queue;
use crate::Failure;
use crate::store::dead_letters::headers_json;
use hookgate_store::{Db, Param, column};

pub const LEASE: Duration = Duration::from_secs(10);

/// The table swings between empty and huge faster than its statistics follow.
pub const PLAN_BY_INDEX: &str = "set local enable_seqscan = off; set local enable_bitmapscan = off; \
                                 set local enable_sort = off";

pub struct NewJob<'a> {
    pub source: &'a str,
    pub queue: &'a str,
    pub delay: Duration,
    pub envelope: &'a Envelope<'a>,
    pub body: &'a [u8],
}

pub struct Job {
    pub id: i64,
    pub chain: Vec<u8>,
    pub attempts: i32,
    /// The event's Kafka headers.
    pub headers: BTreeMap<String, String>,
    pub body: Bytes,
}

impl Job {
    fn of(row: &Row) -> Self {
        Self {
            id: row.get("id"),
            chain: row.get("chain"),
            attempts: row.get("attempts"),
            headers: serde_json::from_str(row.get("headers")).unwrap_or_default(),
            body: row.get::<_, Vec<u8>>("body").into(),
        }
    }

    pub fn envelope(&self) -> Result<Envelope<'_>, String> {
        let headers = self.headers.iter().map(|(name, value)| (&name[..], value.as_bytes()));
        Envelope::from_headers(headers).map_err(|error| error.to_string())
    }
}

/// Adds each job to the end of its chain.
pub async fn open(db: &Db, jobs: &[NewJob<'_>]) -> Result<(), Failure> {
    if jobs.is_empty() {
        return Ok(());
    }
    let chains = column(jobs, |job| digest([job.source, job.queue, job.envelope.key()]));
    let mut is_started: HashMap<&[u8], bool> =
        chains.iter().map(|chain| (&chain[..], false)).collect();
    // The lock keeps a chain's last job from finishing before it can see its successor.
    let sql = "select chain from unnest($1) k (chain),
               lateral (select from hookgate.jobs j where j.chain = k.chain order by id desc limit 1 for key share) j";
    let distinct: Vec<_> = is_started.keys().copied().collect();
    for row in db.query(sql, &[(&distinct, Type::BYTEA_ARRAY)]).await? {
        *is_started.get_mut(row.get::<_, &[u8]>(0)).expect("it was asked for") = true;
    }
    let delay = |(job, chain): (&NewJob<'_>, &[u8; 16])| {
        let started = std::mem::replace(is_started.get_mut(&chain[..])?, true);
        (!started).then_some(job.delay.as_secs_f64())
    };
    let delays: Vec<_> = jobs.iter().zip(&chains).map(delay).collect();
    let sql = "insert into hookgate.jobs (chain, run_at, source, queue, event_id, headers, body)
               select unnest($1), now() + make_interval(secs => unnest($2)), unnest($3), unnest($4),
                      unnest($5), unnest($6), unnest($7)";
    db.execute(
        sql,
        &[
            (&column(&chains, |chain| &chain[..]), Type::BYTEA_ARRAY),
            (&delays, Type::FLOAT8_ARRAY),
            (&column(jobs, |job| job.source), Type::TEXT_ARRAY),
            (&column(jobs, |job| job.queue), Type::TEXT_ARRAY),
            (&column(jobs, |job| &job.envelope.event_id), Type::TEXT_ARRAY),
            (&column(jobs, |job| headers_json(job.source, job.envelope)), Type::TEXT_ARRAY),
            (&column(jobs, |job| job.body), Type::BYTEA_ARRAY),
        ],
    )
    .await
    .map(drop)
}

/// Takes or renews the lease for `lease`, unless another runner has it.
pub(super) async fn lease(
    db: &Db,
    queue: &Queue,
    runner: &str,
    lease: Duration,
) -> Result<bool, Failure> {
    let sql = "insert into hookgate.queues as q
               select $1, $2, $3, now() + make_interval(secs => $4)
               where not exists (select from hookgate.queues
                                 where (source, name) = ($1, $2) and runner <> $3 and lease_until > now())
               on conflict (source, name) do update set runner = $3, lease_until = excluded.lease_until
               where q.runner = $3 or q.lease_until <= now()";
    let seconds = lease.as_secs_f64();
    let params = [
        (&queue.source as _, Type::TEXT),
        (&queue.name as _, Type::TEXT),
        (&runner as _, Type::TEXT),
        (&seconds as _, Type::FLOAT8),
    ];
    // A frozen runner's lock must not hold up the other queues on this connection.
    let impatient = db.script("set local lock_timeout = '1s'");
    Ok(tokio::try_join!(biased; impatient, db.execute(sql, &params))?.1 == 1)
}

/// Where the last search ended, so that the next skips the index entries of finished jobs.
#[derive(Clone, Copy)]
pub(super) struct Cursor(SystemTime, i64);

impl Cursor {
    pub const START: Self = Self(SystemTime::UNIX_EPOCH, 0);
}

/// Up to `count` due jobs other than those `in_hand`, and about `bytes` of bodies.
pub(super) async fn due(
    db: &Db,
    queue: &Queue,
    cursor: &mut Cursor,
    in_hand: &[i64],
    (count, bytes): (i64, i64),
) -> Result<Vec<Job>, Failure> {
    let sql = "select id, chain, attempts, headers, body, run_at from (
                   select *, sum(octet_length(body)) over (order by run_at, id) - octet_length(body) as before
                   from (select * from hookgate.jobs
                         where source = $1 and queue = $2 and (run_at, id) > ($3, $4) and run_at <= now()
                           and id <> all($5)
                         order by run_at, id limit $6) j
               ) j where before < $7";
    let Cursor(run_at, id) = *cursor;
    let rows = db
        .query(
            sql,
            &[
                (&queue.source, Type::TEXT),
                (&queue.name, Type::TEXT),
                (&run_at, Type::TIMESTAMPTZ),
                (&id, Type::INT8),
                (&in_hand, Type::INT8_ARRAY),
                (&count, Type::INT8),
                (&bytes, Type::INT8),
            ],
        )
        .await?;
    if let Some(last) = rows.last() {
        *cursor = Cursor(last.get("run_at"), last.get("id"));
    }
    Ok(column(&rows, Job::of))
}

/// Removes each chain's jobs up to an ID, and makes the next one due. Returns the IDs that are
/// locked by a batch adding to their chain, which must be tried again.
pub(super) async fn finish(
    db: &Db,
    queue: &Queue,
    finished: &[(&[u8], i64)],
) -> Result<Vec<i64>, Failure> {
    if finished.is_empty() {
        return Ok(Vec::new());
    }
    let remove = "with k as (select * from unnest($1, $2) k (chain, id)),
                  free as (select k.* from k, lateral (select from hookgate.jobs j
                           where (j.chain, j.id) = (k.chain, k.id) for update skip locked) j),
                  removed as (delete from hookgate.jobs where ctid = any(array(
                      select j.ctid from free, lateral (select ctid from hookgate.jobs j
                      where j.chain = free.chain and j.id <= free.id offset 0) j)))
                  select k.id from (table k except table free) k, lateral (select from hookgate.jobs j
                      where (j.chain, j.id) = (k.chain, k.id) limit 1) j";
    // A statement of its own, to see a successor that was committed during the first.
    let promote = "update hookgate.jobs set run_at = now() + make_interval(secs => $2) where ctid = any(array(
                       select j.ctid from unnest($1) k (chain), lateral (select ctid, run_at from hookgate.jobs j
                       where j.chain = k.chain order by id limit 1) j where j.run_at is null))";
    let (chains, ids, delay) =
        (column(finished, |job| job.0), column(finished, |job| job.1), queue.delay.as_secs_f64());
    let chains: Param<'_> = (&chains, Type::BYTEA_ARRAY);
    let (by_id, delayed) =
        ([chains.clone(), (&ids, Type::INT8_ARRAY)], [chains, (&delay, Type::FLOAT8)]);
    let (locked, _) =
        tokio::try_join!(biased; db.query(remove, &by_id), db.execute(promote, &delayed))?;
    Ok(column(&locked, |row| row.get(0)))
}

/// The IDs of those jobs that no erasure has removed. None can until the transaction ends.
pub(super) async fn hold(db: &Db, jobs: &[&Job]) -> Result<Vec<i64>, Failure> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "select k.id from unnest($1, $2) k (chain, id), lateral (select from hookgate.jobs j
               where (j.chain, j.id) = (k.chain, k.id) for key share) j";
    let (chains, ids) = (column(jobs, |job| &job.chain), column(jobs, |job| job.id));
    let rows = db.query(sql, &[(&chains, Type::BYTEA_ARRAY), (&ids, Type::INT8_ARRAY)]).await?;
    Ok(column(&rows, |row| row.get(0)))
}

/// Counts an attempt of each job, and sets its wait and reason.
pub(super) async fn postpone(db: &Db, jobs: &[(Job, Duration, String)]) -> Result<(), Failure> {
    if jobs.is_empty() {
        return Ok(());
    }
    let sql = "update hookgate.jobs j
               set attempts = attempts + 1, run_at = now() + make_interval(secs => k.wait), last_error = k.reason
               from unnest($1, $2, $3, $4) k (chain, id, wait, reason)
               where (j.chain, j.id) = (k.chain, k.id) and j.chain = any($1)";
    db.execute(
        sql,
        &[
            (&column(jobs, |(job, ..)| &job.chain), Type::BYTEA_ARRAY),
            (&column(jobs, |(job, ..)| job.id), Type::INT8_ARRAY),
            (&column(jobs, |(_, wait, _)| wait.as_secs_f64()), Type::FLOAT8_ARRAY),
            (&column(jobs, |(.., reason)| reason), Type::TEXT_ARRAY),
        ],
    )
    .await
    .map(drop)
}

/// The last job of the chain that is at least `age` old, and the highest version up to it.
pub(super) async fn last_aged(
    db: &Db,
    first: &Job,
    age: Duration,
) -> Result<Option<(Job, Option<i64>)>, Failure> {
    let sql = "with aged as not materialized (
                   select * from hookgate.jobs
                   where chain = $1 and (id = $2 or created_at <= now() - make_interval(secs => $3))
               )
               select id, chain, attempts, headers, body,
                      (select max((headers::json->>'ce_recordversion')::bigint) from aged) as version
               from aged order by id desc limit 1";
    let params = [
        (&first.chain as _, Type::BYTEA),
        (&first.id as _, Type::INT8),
        (&age.as_secs_f64() as _, Type::FLOAT8),
    ];
    Ok(db.query(sql, &params).await?.first().map(|row| (Job::of(row), row.get("version"))))
}

/// How many records have jobs, counted up to 100,000, and how overdue the first is, in seconds.
pub(super) async fn backlog(db: &Db, queue: &Queue) -> Result<(i64, i64), Failure> {
    let sql = "select count(*), coalesce(greatest(0, extract(epoch from now() - min(run_at))), 0)::bigint
               from (select run_at from hookgate.jobs where source = $1 and queue = $2 and run_at is not null
                     order by run_at limit 100000) j";
    let row =
        db.query(sql, &[(&queue.source, Type::TEXT), (&queue.name, Type::TEXT)]).await?.remove(0);
    Ok((row.get(0), row.get(1)))
}
