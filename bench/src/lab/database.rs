//! A contender's database, and the check of what it holds.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use tokio_postgres::Client;
use tokio_postgres::types::ToSql;

use super::Lab;
use crate::events::Events;
use crate::plan::Contender;

pub struct Database<'a> {
    pub url: String,
    lab: &'a Lab<'a>,
    name: String,
    client: Client,
}

impl<'a> Database<'a> {
    pub(super) fn create(lab: &'a Lab<'a>, name: &str) -> Result<Self> {
        administer(lab, &format!("create database {name}"))?;
        let url = lab.services.postgres.database_url(name);
        Ok(Self { client: lab.runtime.block_on(connect(&url))?, url, lab, name: name.to_owned() })
    }

    pub(super) fn jdbc_url(&self) -> String {
        let (port, name) = (self.lab.services.postgres.port(), &self.name);
        format!("jdbc:postgresql://127.0.0.1:{port}/{name}?user=postgres")
    }

    pub(super) fn password(&self) -> Result<String> {
        let config: tokio_postgres::Config = self.url.parse()?;
        Ok(String::from_utf8(config.get_password().context("a URL without password")?.to_vec())?)
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.lab.runtime.block_on(self.client.batch_execute(sql))?)
    }

    pub fn count(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<usize> {
        let row = self.lab.runtime.block_on(self.client.query_one(sql, parameters))?;
        Ok(row.get::<_, i64>(0).try_into()?)
    }

    /// Empties the tables, so that no sample pays for the vacuum or checkpoint of another.
    pub fn clear(&self, contender: Contender) -> Result<()> {
        let schema = schema(contender);
        self.execute(&format!("truncate {schema}.events, {schema}.records"))?;
        if contender.has_table() {
            self.execute("truncate public.invoices")?;
        }
        self.execute("checkpoint")
    }

    /// Fails unless each event is in the ledger, and each record has its newest version and state.
    pub fn check(&self, contender: Contender, events: &Events, numbers: &[u64]) -> Result<()> {
        let schema = schema(contender);
        let in_ledger = format!(
            "select count(*) from unnest($1::text[], $2::text[]) sent (source, id)
             join {schema}.events using (source, id)"
        );
        let current = format!(
            "select count(*) from unnest($1::text[], $2::text[], $3::int8[]) sent (source, id, version)
             join {schema}.records using (source, id, version) where state ->> 'id' = id"
        );
        let mut newest = HashMap::new();
        for &number in numbers {
            let version = newest.entry(events.record_id(number)).or_insert(number);
            *version = number.max(*version);
        }
        let newest: Vec<_> = newest.into_values().collect();
        let sources =
            |numbers: &[u64]| numbers.iter().map(|&n| events.source(n)).collect::<Vec<_>>();

        let ids: Vec<_> = numbers.iter().map(|&number| events.event_id(number)).collect();
        let found = self.count(&in_ledger, &[&sources(numbers), &ids])?;
        ensure!(found == ids.len(), "the ledger has {found} of {} acknowledged events", ids.len());

        let ids: Vec<_> = newest.iter().map(|&number| events.record_id(number)).collect();
        let versions: Vec<_> = newest.iter().map(|number| number.cast_signed()).collect();
        let found = self.count(&current, &[&sources(&newest), &ids, &versions])?;
        ensure!(found == ids.len(), "{found} of {} records have their newest state", ids.len());
        if contender.has_table() {
            let mapped = "select count(*) from unnest($1::text[], $2::int8[]) sent (id, version)
                          join public.invoices using (id, version) where total is not null";
            let found = self.count(mapped, &[&ids, &versions])?;
            ensure!(found == ids.len(), "the mapped table has {found} of {} records", ids.len());
        }
        Ok(())
    }
}

impl Drop for Database<'_> {
    fn drop(&mut self) {
        if let Err(error) = administer(self.lab, &format!("drop database {} (force)", self.name)) {
            eprintln!("Could not drop the database {}: {error:#}", self.name);
        }
    }
}

/// The caller's runtime drives the connection.
pub async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

fn schema(contender: Contender) -> &'static str {
    if contender.is_peer() { "peer" } else { "hookgate" }
}

fn administer(lab: &Lab, sql: &str) -> Result<()> {
    let client = lab.runtime.block_on(connect(&lab.services.postgres.url()))?;
    Ok(lab.runtime.block_on(client.batch_execute(sql))?)
}
