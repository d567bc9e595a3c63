//! Finds dead letters.

use std::collections::BTreeMap;

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_store::queries::dead_letters;
pub use hookgate_store::queries::dead_letters::{Filter, Letter};
use serde::Serialize;

use crate::Toolbox;

#[derive(Serialize)]
pub struct WholeLetter {
    #[serde(flatten)]
    pub letter: Letter,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Toolbox {
    /// Newest first.
    pub async fn dead_letters(&self, filter: &Filter, limit: i64) -> Result<Vec<Letter>> {
        Ok(dead_letters::list(&self.db, filter, limit).await?)
    }

    pub async fn dead_letter(&self, id: i64) -> Result<Option<WholeLetter>> {
        let Some(stored) = dead_letters::find(&self.db, id).await? else { return Ok(None) };
        Ok(Some(WholeLetter {
            letter: stored.letter,
            // Not read as an envelope, so that damaged headers can be looked at too.
            headers: serde_json::from_str(&stored.headers)?,
            body: String::from_utf8_lossy(&stored.body).into_owned(),
        }))
    }

    pub(crate) async fn letters_of_record(
        &self,
        source: &SourceConfig,
        key: &str,
        limit: i64,
    ) -> Result<Vec<Letter>> {
        let (source, record) = (Some(source.name.clone()), Some(key.to_owned()));
        self.dead_letters(&Filter { source, record, ..Filter::default() }, limit).await
    }
}
