//! Postgres, as a user with `psql` sees it. Each call connects anew, since the server comes and goes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::Offsets;
use crate::wait::{self, PATIENCE};

pub struct Database {
    pub url: String,
}

/// A session with an open transaction. Its locks go when it is dropped.
pub struct LockHolder {
    pub pid: i32,
    client: Client,
}

impl LockHolder {
    pub fn run(&self, sql: &str) -> Result<()> {
        wait::within(PATIENCE, self.client.batch_execute(sql))
    }

    /// Fails if the session has not lasted.
    pub fn release(self) -> Result<()> {
        self.run("rollback")
    }
}

impl Database {
    async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Runs `sql` in a transaction that stays open.
    pub fn hold(&self, sql: &str) -> Result<LockHolder> {
        wait::within(PATIENCE, async {
            let client = self.connect().await?;
            let pid = client.query_one("select pg_backend_pid()", &[]).await?.get(0);
            client.batch_execute(&format!("begin; {sql}")).await?;
            anyhow::Ok(LockHolder { pid, client })
        })
    }

    pub fn run_within(&self, limit: Duration, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        wait::within(limit, async { self.connect().await?.simple_query(sql).await })
    }

    pub fn run(&self, sql: &str) -> Result<()> {
        self.run_within(PATIENCE, sql).map(drop)
    }

    /// Null reads as an empty text.
    pub fn each_row<const N: usize>(
        &self,
        sql: &str,
        mut take: impl FnMut([&str; N]),
    ) -> Result<()> {
        for message in self.run_within(PATIENCE, sql)? {
            if let SimpleQueryMessage::Row(row) = message {
                take(std::array::from_fn(|column| row.get(column).unwrap_or_default()));
            }
        }
        Ok(())
    }

    pub fn rows<const N: usize>(&self, sql: &str) -> Result<Vec<[String; N]>> {
        let mut rows = Vec::new();
        self.each_row(sql, |row: [&str; N]| rows.push(row.map(String::from)))?;
        Ok(rows)
    }

    pub fn number(&self, sql: &str) -> Result<i64> {
        let mut text = String::new();
        self.each_row(sql, |[value]| text = value.into())?;
        Ok(text.parse()?)
    }

    /// A binary that lacks it is still judged, by the rows that it leaves out.
    pub fn has_waiting_rows_table(&self) -> Result<bool> {
        Ok(self.number("select count(to_regclass('hookgate.waiting_rows'))")? == 1)
    }

    /// How far the raw topics are stored: all partitions, or those of one consumer.
    pub fn stored(&self, owner: Option<&str>) -> Result<Offsets> {
        let mut rows = BTreeMap::new();
        let sql = "select source, partition, stored, owner from hookgate.offsets where stored > 0";
        self.each_row(sql, |[source, partition, stored, held_by]| {
            if owner.is_none_or(|owner| owner == held_by) {
                rows.insert((super::raw_topic(source), partition.to_owned()), stored.to_owned());
            }
        })?;
        rows.into_iter()
            .map(|((topic, partition), stored)| Ok(((topic, partition.parse()?), stored.parse()?)))
            .collect()
    }
}
