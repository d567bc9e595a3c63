//! Mapped rows that a foreign key or a unique index holds back.

use anyhow::{Result, ensure};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::Step;
use hookgate_core::record::Record;
use hookgate_store::queries::waiting_rows::{self, WaitingRecord};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Toolbox, names_of};

#[derive(Serialize)]
pub struct WaitingRow {
    pub source: String,
    pub table: String,
    pub record_key: String,
    /// In words, which quote a sender's values.
    pub awaits: String,
    pub since: Timestamp,
}

impl WaitingRow {
    fn new(source: &SourceConfig, found: WaitingRecord) -> Self {
        let WaitingRecord { step, tenant, kind, id, awaits, since, .. } = found;
        let record = Record::new(tenant.into(), kind.into(), id.into(), source.work.has_kinds);
        let table = match step {
            Step::Table(name) => name,
            other => other.to_string(),
        };
        Self { source: found.source, table, record_key: record.key.into(), awaits, since }
    }
}

impl Toolbox {
    /// Oldest first.
    pub async fn waiting_rows(
        &self,
        sources: &[&SourceConfig],
        table: Option<&str>,
        limit: i64,
    ) -> Result<Vec<WaitingRow>> {
        let step = table.map(|name| Step::Table(name.into()));
        let found = waiting_rows::list(&self.db, &names_of(sources), step.as_ref(), limit).await?;
        // Or a mistyped name would look like a table in which nothing waits.
        if let Some((name, step)) = table.zip(step).filter(|_| found.is_empty()) {
            let is_mapped = sources.iter().any(|source| source.work.has_step(&step));
            ensure!(is_mapped, "no chosen source has a table named {name:?}");
        }
        let row = |found: WaitingRecord| {
            let source = sources.iter().find(|source| source.name == found.source)?;
            Some(WaitingRow::new(source, found))
        };
        Ok(found.into_iter().filter_map(row).collect())
    }

    pub(crate) async fn waiting_rows_of(
        &self,
        source: &SourceConfig,
        record: &Record<'_>,
    ) -> Result<Vec<WaitingRow>> {
        let found = waiting_rows::of_record(&self.db, &source.name, record).await?;
        Ok(found.into_iter().map(|found| WaitingRow::new(source, found)).collect())
    }
}
