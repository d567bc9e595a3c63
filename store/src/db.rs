//! Connections to Postgres. Statements are unnamed and settings last one transaction, so a pooler
//! in transaction mode may stand in between.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::task::JoinHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, Statement};

use crate::error::Error;

/// Past the server's own limit, so this only catches a server that has stopped answering.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);

/// The idle limit frees the locks of a process that froze.
const BEGIN: &str = "begin isolation level read committed; set local statement_timeout = '60s'; \
                     set local idle_in_transaction_session_timeout = '20s'; set local jit = off";

/// Undoes other limits within a transaction.
pub const RESET_LIMITS: &str = "set local statement_timeout = '60s'; set local lock_timeout = 0";

pub type Param<'a> = (&'a (dyn ToSql + Sync), Type);

/// A connection, closed on drop whatever it is doing. Statements that are awaited together share
/// a round trip, in the order in which they are first polled.
pub struct Db {
    pub(crate) client: Client,
    pub(crate) connection: JoinHandle<()>,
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

    /// For work that grows with the tables, outside a transaction.
    pub async fn execute_without_limit(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<u64, Error> {
        Ok(self.client.execute_typed(sql, params).await?)
    }

    /// The statement must be dropped within the transaction that prepared it.
    pub async fn prepare(&self, sql: &str) -> Result<Statement, Error> {
        within(ANSWER_TIMEOUT, self.client.prepare(sql)).await
    }

    pub async fn run_prepared(
        &self,
        statement: &Statement,
        values: Vec<impl ToSql>,
    ) -> Result<u64, Error> {
        within(ANSWER_TIMEOUT, self.client.execute_raw(statement, values)).await
    }

    pub async fn script(&self, sql: &str) -> Result<(), Error> {
        within(ANSWER_TIMEOUT, self.client.batch_execute(sql)).await
    }

    /// Commits what `work` does, or rolls it back if it fails.
    pub async fn transaction<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        match tokio::try_join!(biased; self.script(BEGIN), work) {
            Ok(((), value)) => self.script("commit").await.map(|()| value),
            Err(failure) => {
                // A dead connection has rolled back by itself, and fails its next statement too.
                let _ = tokio::time::timeout(Duration::from_secs(1), self.script("rollback")).await;
                Err(failure)
            }
        }
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Error> {
    let silent = |_| Error::Transient(format!("Postgres did not answer within {limit:?}"));
    Ok(tokio::time::timeout(limit, request).await.map_err(silent)??)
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
