//! The config file.

mod access;
mod inputs;
mod origin;
mod servers;
mod source;

use std::collections::BTreeMap;
use std::path::Path;

pub use access::{Access, RateLimit};
pub use inputs::{Fingerprint, Inputs};
pub use origin::{ConfigError, Origin};
pub use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
pub use servers::{ConsumerConfig, EdgeConfig, KafkaConfig, PostgresConfig, TlsConfig};
pub use source::SourceConfig;
use toml::Spanned;

use crate::source_keys::SourceTable;
pub use crate::source_keys::work::{
    Api, EventValue, FETCH_QUEUE, FetchMode, HandlerConfig, Pace, Param, SqlConfig, TableConfig,
    Work,
};
pub use crate::values::{List, Network, Period, SecretRef, Size};

#[derive(Debug, Clone)]
pub struct Config {
    pub origin: Origin,
    pub edge: EdgeConfig,
    pub consumer: ConsumerConfig,
    pub kafka: KafkaConfig,
    pub postgres: PostgresConfig,
    /// In the order of their names.
    pub sources: Vec<SourceConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    edge: EdgeConfig,
    consumer: ConsumerConfig,
    kafka: KafkaConfig,
    postgres: PostgresConfig,
    sources: BTreeMap<Spanned<String>, SourceTable>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::load_noting(path, &Inputs::default())
    }

    /// As `load`, and notes in `inputs` this file and each that is read for it later, such as a
    /// secret's. It does so even if the config is refused, so that a mended file is noticed.
    pub fn load_noting(path: &Path, inputs: &Inputs) -> Result<Self, ConfigError> {
        let text = inputs.read(path).map_err(|error| {
            Origin::new(path, "").error(format_args!("cannot read the config file: {error}"))
        })?;
        let mut config = Self::parse(path, &text)?;
        config.origin.inputs = inputs.clone();
        Ok(config)
    }

    /// Checks all that can be checked without reading a secret.
    pub fn parse(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let origin = Origin::new(path, text);
        let file: File = toml::from_str(text)
            .map_err(|error| origin.error_at(error.span().unwrap_or(0..0), error.message()))?;
        let sources = file
            .sources
            .into_iter()
            .map(|(name, table)| SourceConfig::new(name, table, &file.kafka, &origin))
            .collect::<Result<Vec<_>, _>>()?;
        SourceConfig::check_paths(&sources, &origin)?;
        let File { edge, consumer, kafka, postgres, .. } = file;
        Ok(Self { origin, edge, consumer, kafka, postgres, sources })
    }

    pub fn source(&self, name: &str) -> Option<&SourceConfig> {
        self.sources.iter().find(|source| source.name == name)
    }

    /// Fails if there is no source, since the edge and the consumer would have nothing to do.
    pub fn require_sources(&self) -> Result<(), ConfigError> {
        let missing = || self.origin.error("there is no source; add a [sources.NAME] table");
        self.sources.first().map(drop).ok_or_else(missing)
    }

    pub fn postgres_url(&self) -> Result<SecretString, ConfigError> {
        let url = self.postgres.url.as_ref();
        let url = url.ok_or_else(|| self.origin.error("`url` is missing under [postgres]"))?;
        self.origin.secret("postgres.url", url)
    }
}
