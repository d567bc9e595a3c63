//! Finds a record by what an operator types.

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_core::record::Record;
use hookgate_store::queries::records::RecordRow;
use hookgate_store::queries::{ledger, records};

use crate::Toolbox;

/// The record with this key, if the source could make such a key.
pub fn of_key(source: &SourceConfig, key: &str) -> Option<Record<'static>> {
    let has_kinds = source.work.has_kinds;
    let parts: Vec<_> = key.split('/').map(|part| Record::from_key(part, "", "").id).collect();
    let (tenant, kind, id) = match &parts[..] {
        [id] => ("", "", id),
        [kind, id] if has_kinds => ("", &**kind, id),
        [tenant, id] => (&**tenant, "", id),
        [tenant, kind, id] if has_kinds => (&**tenant, &**kind, id),
        _ => return None,
    };
    let record = Record::new(tenant.into(), kind.into(), id.clone(), has_kinds);
    (!id.is_empty()).then(|| record.into_owned())
}

impl Toolbox {
    /// The record whose key is `text`, if anything is known of it; else those whose ID it is.
    pub(crate) async fn find_records(
        &self,
        source: &SourceConfig,
        text: &str,
    ) -> Result<Vec<Record<'static>>> {
        if let Some(record) = of_key(source, text)
            && (self.row(source, &record).await?.is_some()
                || !ledger::of_record(&self.db, &source.name, &record.key, 1).await?.is_empty())
        {
            return Ok(vec![record]);
        }
        Ok(records::with_id(&self.db, source, text).await?)
    }

    pub(crate) async fn row(
        &self,
        source: &SourceConfig,
        record: &Record<'_>,
    ) -> Result<Option<RecordRow>> {
        Ok(records::find(&self.db, &source.name, record).await?)
    }
}
