//! `hookgate.pauses`: which sources make no progress and why, and who holds a lock.

use std::time::Duration;

use tokio_postgres::types::Type;

use crate::db::{Db, column};
use crate::error::Error;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stall<'a> {
    pub source: &'a str,
    pub age: Duration,
    pub cause: &'static str,
    pub reason: String,
}

/// Replaces all that `consumer` has reported. A report lapses unless it is repeated within 10 s.
pub async fn report(db: &Db, consumer: &str, stalls: &[Stall<'_>]) -> Result<(), Error> {
    let sql = "with ended as (delete from hookgate.pauses where consumer = $1 and source <> all($2))
               insert into hookgate.pauses as p (consumer, source, since, cause, reason, until)
               select $1, unnest($2), now() - make_interval(secs => unnest($3)), unnest($4), unnest($5),
                      now() + interval '10 seconds'
               on conflict (source) do update
               set consumer = $1, cause = excluded.cause, reason = excluded.reason, until = excluded.until,
                   since = case when p.until > now() then least(p.since, excluded.since) else excluded.since end";
    db.execute(
        sql,
        &[
            (&consumer, Type::TEXT),
            (&column(stalls, |stall| stall.source), Type::TEXT_ARRAY),
            (&column(stalls, |stall| stall.age.as_secs_f64()), Type::FLOAT8_ARRAY),
            (&column(stalls, |stall| stall.cause), Type::TEXT_ARRAY),
            (&column(stalls, |stall| &stall.reason), Type::TEXT_ARRAY),
        ],
    )
    .await
    .map(drop)
}

/// The server process of the running transaction.
pub async fn own_process(db: &Db) -> Result<i32, Error> {
    Ok(db.query("select pg_backend_pid()", &[]).await?[0].get(0))
}

/// The session at the head of a queue for a lock. Its query is left out, since it may quote rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    /// Such as `pid 4711 (user ops, application psql)`.
    pub session: String,
    /// Such as `the table customers`.
    pub lock: String,
}

/// Who keeps this server process waiting, if it is waiting for a lock right now.
pub async fn holder(db: &Db, process: i32) -> Result<Option<Holder>, Error> {
    let sql = "with recursive ahead (pid) as (
                   select unnest(pg_blocking_pids($1)) union select unnest(pg_blocking_pids(pid)) from ahead
               )
               select case pid when 0 then 'a prepared transaction' else
                          format('pid %s (user %s, application %s)', pid, usename,
                                 coalesce(nullif(application_name, ''), 'unnamed')) end,
                      coalesce((select case locktype when 'tuple' then 'a row of ' else 'the table ' end || relation::regclass
                                from pg_locks where pid = $1 and relation is not null
                                  and (not granted or locktype = 'tuple') limit 1),
                               (select 'an advisory key' from pg_locks
                                where pid = $1 and locktype = 'advisory' and not granted limit 1), 'a row')
               from ahead left join pg_stat_activity using (pid)
               order by cardinality(pg_blocking_pids(pid)), pid limit 1";
    let found = db.query(sql, &[(&process, Type::INT4)]).await?;
    Ok(found.first().map(|row| Holder { session: row.get(0), lock: row.get(1) }))
}
