//! A connection to Postgres. Statements are unnamed and settings last one transaction, so a pooler
//! in transaction mode may stand in between.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use postgres_openssl::MakeTlsConnector;
use tokio::task::JoinHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::error::{Cause, Error, Refusal};

/// Past the server's own limit, so this only catches a server that has stopped answering.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);
pub(crate) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
/// For a rollback or a cancel request, neither of which has to succeed.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// The idle limit frees the locks of a process that froze.
const BEGIN: &str = "begin isolation level read committed; set local statement_timeout = '60s'; \
                     set local idle_in_transaction_session_timeout = '20s'; set local jit = off";

/// Runs the deferred checks now, while a failure can still be traced to what caused it.
pub(crate) const CHECK_CONSTRAINTS: &str =
    "set constraints all immediate; set constraints all deferred";
const UNDO: &str = "rollback to savepoint step; release savepoint step";

pub type Param<'a> = (&'a (dyn ToSql + Sync), Type);

/// A connection, closed on drop whatever it is doing. Statements that are awaited together share
/// a round trip, in the order in which they are first polled.
pub struct Db {
    pub(crate) client: Client,
    pub(crate) connection: JoinHandle<()>,
    pub(crate) tls: MakeTlsConnector,
}

impl Drop for Db {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl Db {
    pub async fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Error> {
        within(ANSWER_TIMEOUT, self.client.query_typed(sql, params)).await
    }

    /// Returns the number of rows changed.
    pub async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<u64, Error> {
        within(ANSWER_TIMEOUT, self.client.execute_typed(sql, params)).await
    }

    pub(crate) async fn script(&self, sql: &str) -> Result<(), Error> {
        within(ANSWER_TIMEOUT, self.client.batch_execute(sql)).await
    }

    /// Whether the server has closed it, as some do with idle connections.
    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Starts a transaction in which no lock is waited for longer than `lock_timeout`.
    pub async fn begin(&self, lock_timeout: Duration) -> Result<(), Error> {
        self.script(&format!("{BEGIN}; {}", limit_locks(lock_timeout))).await
    }

    pub async fn commit(&self) -> Result<(), Error> {
        self.script("commit").await
    }

    /// Returns whether the connection is still fit for use.
    pub async fn rollback(&self) -> bool {
        matches!(tokio::time::timeout(CLEAN_UP_TIMEOUT, self.script("rollback")).await, Ok(Ok(())))
    }

    /// Stops the running statement and closes the connection, which rolls its transaction back.
    pub async fn abandon(self) {
        let token = self.client.cancel_token();
        let _ = tokio::time::timeout(CLEAN_UP_TIMEOUT, token.cancel_query(self.tls.clone())).await;
    }

    /// Commits what `work` does, or rolls it back if it fails.
    pub async fn transaction<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        match tokio::try_join!(biased; self.script(BEGIN), work) {
            Ok(((), value)) => self.commit().await.map(|()| value),
            Err(error) => {
                // A dead connection has rolled back by itself, and fails its next statement too.
                self.rollback().await;
                Err(error)
            }
        }
    }

    /// Runs `work` under a savepoint. If Postgres refuses it, it is undone and the transaction
    /// goes on. Contention is the exception: only a whole rollback frees the locks that others need.
    pub(crate) async fn attempt<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Refusal>, Error> {
        self.under_savepoint(work, "release savepoint step").await
    }

    /// As `attempt`, and undoes `work` even if it succeeds.
    pub(crate) async fn rehearse<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Refusal>, Error> {
        self.under_savepoint(work, UNDO).await
    }

    async fn under_savepoint<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
        end: &str,
    ) -> Result<Result<T, Refusal>, Error> {
        let result = async {
            let ((), value) = tokio::try_join!(biased; self.script("savepoint step"), work)?;
            self.script(&format!("{CHECK_CONSTRAINTS}; {end}")).await.map(|()| value)
        };
        match result.await {
            Err(Error::Refused(refusal)) if refusal.cause != Cause::Contention => {
                self.script(UNDO).await.map(|()| Err(refusal))
            }
            Err(misfit @ Error::Misfit(_)) => self.script(UNDO).await.and(Err(misfit)),
            result => result.map(Ok),
        }
    }
}

pub(crate) fn limit_locks(timeout: Duration) -> String {
    format!("set local lock_timeout = {}", timeout.as_millis())
}

/// The request is boxed, since its future is large and every caller's would hold it several times.
pub(crate) fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> impl Future<Output = Result<T, Error>> {
    let silent = move |_| Error::Unreachable(format!("Postgres did not answer within {limit:?}"));
    let answer = Box::pin(tokio::time::timeout(limit, request));
    async move { Ok(answer.await.map_err(silent)??) }
}

pub fn time_of(unix_us: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(unix_us.max(0) as u64)
}

pub fn micros_of(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

/// One value of each item, as an array for `unnest`.
pub fn column<'a, T, V>(items: &'a [T], value: impl FnMut(&'a T) -> V) -> Vec<V> {
    items.iter().map(value).collect()
}
