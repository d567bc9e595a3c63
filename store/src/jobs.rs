//! `hookgate.jobs` and `hookgate.queues`.
//!
//! The jobs of one record form a chain, and only its first has a `run_at`. So finding due jobs
//! costs the same however many wait behind them.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hookgate_core::config::{FETCH_QUEUE, Work};
use hookgate_core::envelope::Envelope;
use sha2::{Digest, Sha256};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::db::{Db, Param, column, limit_locks};
use crate::error::Error;

/// The jobs of one handler, or a source's fetches.
pub struct Queue {
    pub source: String,
    pub name: String,
    /// How long a job waits once it is first in its chain.
    pub delay: Duration,
}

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
    /// As `Envelope::to_json` wrote it.
    pub headers: String,
    pub body: Bytes,
}

impl Job {
    fn of(row: &Row) -> Self {
        Self {
            id: row.get("id"),
            chain: row.get("chain"),
            attempts: row.get("attempts"),
            headers: row.get("headers"),
            body: row.get::<_, Vec<u8>>("body").into(),
        }
    }

    pub fn envelope(&self) -> Result<Envelope<'static>, String> {
        Envelope::from_json(&self.headers).map_err(|error| error.to_string())
    }
}

/// A digest of names that hold no NUL.
pub fn digest(names: [&str; 3]) -> [u8; 16] {
    let hasher = names
        .iter()
        .fold(Sha256::new(), |hasher, name| hasher.chain_update(name).chain_update([0]));
    hasher.finalize()[..16].try_into().expect("SHA-256 is longer")
}

/// For the rest of the transaction. The table swings between empty and huge faster than its
/// statistics follow, so the planner must not go by them.
pub async fn plan_by_index(db: &Db) -> Result<(), Error> {
    db.script("set local enable_seqscan = off; set local enable_bitmapscan = off; set local enable_sort = off").await
}

/// Removes the jobs of records, given by their keys.
pub async fn remove_of(db: &Db, source: &str, work: &Work, keys: &[&str]) -> Result<(), Error> {
    // A handler that has left the config may still have jobs.
    let sql = "select name from hookgate.queues where source = $1";
    let known = db.query(sql, &[(&source, Type::TEXT)]).await?;
    let configured = work.handlers.iter().map(|handler| &handler.name[..]).chain([FETCH_QUEUE]);
    let queues: BTreeSet<&str> = known.iter().map(|row| row.get(0)).chain(configured).collect();
    let chains = queues
        .iter()
        .flat_map(|queue| keys.iter().map(|key| digest([source, queue, key]).to_vec()));
    let sql = "delete from hookgate.jobs where chain = any($1)";
    db.execute(sql, &[(&chains.collect::<Vec<_>>(), Type::BYTEA_ARRAY)]).await.map(drop)
}

/// Adds each job to the end of its chain.
pub async fn open(db: &Db, jobs: &[NewJob<'_>]) -> Result<(), Error> {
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
            (&column(jobs, |job| job.envelope.to_json(job.source)), Type::TEXT_ARRAY),
            (&column(jobs, |job| job.body), Type::BYTEA_ARRAY),
        ],
    )
    .await
    .map(drop)
}

/// Takes or renews the lease for `lease`, unless another runner has it.
pub async fn lease(db: &Db, queue: &Queue, runner: &str, lease: Duration) -> Result<bool, Error> {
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
    let impatient = limit_locks(Duration::from_secs(1));
    Ok(tokio::try_join!(biased; db.script(&impatient), db.execute(sql, &params))?.1 == 1)
}

/// Where the last search ended, so that the next skips the index entries of finished jobs.
#[derive(Clone, Copy)]
pub struct Bookmark(SystemTime, i64);

impl Bookmark {
    pub const START: Self = Self(SystemTime::UNIX_EPOCH, 0);
}

/// Up to `count` due jobs other than those `in_hand`, and about `bytes` of bodies.
pub async fn due(
    db: &Db,
    queue: &Queue,
    bookmark: &mut Bookmark,
    in_hand: &[i64],
    (count, bytes): (i64, i64),
) -> Result<Vec<Job>, Error> {
    let sql = "select id, chain, attempts, headers, body, run_at from (
                   select *, sum(octet_length(body)) over (order by run_at, id) - octet_length(body) as before
                   from (select * from hookgate.jobs
                         where source = $1 and queue = $2 and (run_at, id) > ($3, $4) and run_at <= now()
                           and id <> all($5)
                         order by run_at, id limit $6) j
               ) j where before < $7";
    let Bookmark(run_at, id) = *bookmark;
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
        *bookmark = Bookmark(last.get("run_at"), last.get("id"));
    }
    Ok(column(&rows, Job::of))
}

/// Removes each chain's jobs up to an ID, and makes the next one due. Returns the IDs that are
/// locked by a batch adding to their chain, which must be tried again.
pub async fn finish(db: &Db, queue: &Queue, finished: &[(&[u8], i64)]) -> Result<Vec<i64>, Error> {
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
pub async fn hold(db: &Db, jobs: &[&Job]) -> Result<Vec<i64>, Error> {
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
pub async fn postpone(db: &Db, jobs: &[(Job, Duration, String)]) -> Result<(), Error> {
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

/// The last job of the chain that is at least `age` old, and the highest version up to it. One
/// above `plausible` is left out, unless it is that of a final delete.
pub async fn last_aged(
    db: &Db,
    first: &Job,
    age: Duration,
    plausible: i64,
) -> Result<Option<(Job, Option<i64>)>, Error> {
    let sql = "with aged as not materialized (
                   select * from hookgate.jobs
                   where chain = $1 and (id = $2 or created_at <= now() - make_interval(secs => $3))
               )
               select id, chain, attempts, headers, body,
                      (select max(v) from aged, cast(headers::json->>'ce_recordversion' as bigint) v
                       where v <= $4 or v = 9223372036854775807) as version
               from aged order by id desc limit 1";
    let params = [
        (&first.chain as _, Type::BYTEA),
        (&first.id as _, Type::INT8),
        (&age.as_secs_f64() as _, Type::FLOAT8),
        (&plausible as _, Type::INT8),
    ];
    Ok(db.query(sql, &params).await?.first().map(|row| (Job::of(row), row.get("version"))))
}

/// The indexes of the queues that have any job, due or not.
pub async fn with_jobs(db: &Db, queues: &[&Queue]) -> Result<Vec<usize>, Error> {
    let sql = "select q.n from unnest($1, $2) with ordinality q (source, name, n),
               lateral (select from hookgate.jobs j where (j.source, j.queue) = (q.source, q.name)
                        and run_at is not null order by run_at limit 1) j";
    let (sources, names) =
        (column(queues, |queue| &queue.source), column(queues, |queue| &queue.name));
    let params = [(&sources as _, Type::TEXT_ARRAY), (&names as _, Type::TEXT_ARRAY)];
    let ((), rows) = tokio::try_join!(biased; plan_by_index(db), db.query(sql, &params))?;
    Ok(column(&rows, |row| row.get::<_, i64>(0) as usize - 1))
}

/// How many records have jobs, counted up to 100,000, and how overdue the first is, in seconds.
pub async fn backlog(db: &Db, queue: &Queue) -> Result<(i64, i64), Error> {
    let sql = "select count(*), coalesce(greatest(0, extract(epoch from now() - min(run_at))), 0)::bigint
               from (select run_at from hookgate.jobs where source = $1 and queue = $2 and run_at is not null
                     order by run_at limit 100000) j";
    let row =
        db.query(sql, &[(&queue.source, Type::TEXT), (&queue.name, Type::TEXT)]).await?.remove(0);
    Ok((row.get(0), row.get(1)))
}
