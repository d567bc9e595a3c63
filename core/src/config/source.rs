//! One `[sources.NAME]` table, with its preset and the defaults filled in.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use toml::Spanned;

use super::access::Access;
use super::origin::{ConfigError, Origin};
use super::servers::KafkaConfig;
use crate::presets;
use crate::protocol::Protocol;
use crate::source_keys::SourceTable;
use crate::source_keys::work::Work;
use crate::values::{Period, SecretRef, Size, check_name};

/// A source, with its preset and the defaults filled in.
#[derive(Debug, Clone)]
pub struct SourceConfig {
    pub name: String,
    /// Where the edge serves it.
    pub path: String,
    pub max_body: usize,
    /// Without it, the source keeps the count that its topics have.
    pub partitions: Option<i32>,
    /// How long the topics `.raw` and `.events` keep a message.
    pub retention: Duration,
    pub dedup_window: Duration,
    /// How long the provider waits for an answer.
    pub timeout: Duration,
    /// Whether an event that Kafka does not confirm goes to disk instead of being refused.
    pub spool: bool,
    /// The URL that the provider was given, without its query.
    pub public_url: Option<String>,
    pub access: Access,
    pub work: Work,
    /// Where its name is in the file.
    pub span: Range<usize>,
    pub(crate) table: SourceTable,
    pub(crate) protocol: Arc<Protocol>,
}

impl SourceConfig {
    pub(super) fn new(
        name: Spanned<String>,
        table: SourceTable,
        kafka: &KafkaConfig,
        origin: &Origin,
    ) -> Result<Self, ConfigError> {
        let (span, name) = (name.span(), name.into_inner());
        let error =
            |span, cause: &str| origin.error_at(span, format_args!("source {name:?}: {cause}"));
        check_name(&name).map_err(|cause| error(span.clone(), cause))?;
        let table = match table.provider.clone() {
            Some(provider) => table.over(
                presets::table(provider.get_ref())
                    .map_err(|cause| error(provider.span(), &cause))?,
            ),
            None => table,
        };
        let path = checked(&table.path, served_path).map_err(|(span, cause)| error(span, cause))?;
        let public_url =
            checked(&table.public_url, public_url).map_err(|(span, cause)| error(span, cause))?;
        let max_body =
            checked(&table.max_body, max_body).map_err(|(span, cause)| error(span, cause))?;
        let max_body = max_body.unwrap_or(Size::mib(25)).as_u64() as usize;
        let protocol =
            Protocol::new(&table, max_body).map_err(|cause| error(span.clone(), &cause))?;
        let work = table.work(span.clone()).map_err(|(span, cause)| error(span, &cause))?;
        let access = Access::new(&table).map_err(|(span, cause)| error(span, cause))?;
        Ok(Self {
            access,
            work,
            path: path.unwrap_or_else(|| format!("/webhooks/{name}")),
            name,
            max_body,
            partitions: table.partitions.or(kafka.partitions).map(|count| count.get().into()),
            retention: table.retention.unwrap_or(Period::days(7)).0,
            dedup_window: table.dedup_window.unwrap_or(Period::days(35)).0,
            timeout: table.timeout.unwrap_or(Period::seconds(10)).0,
            spool: table.spool.unwrap_or(false),
            public_url,
            span,
            table,
            protocol: Arc::new(protocol),
        })
    }

    /// The preset's name, as the config spells it.
    pub fn provider(&self) -> Option<&str> {
        self.table.provider.as_ref().map(|name| &name.get_ref()[..])
    }

    pub fn secrets(&self) -> &[Spanned<SecretRef>] {
        &self.table.secrets.0
    }

    /// Two sources on one path would leave one of them without events.
    pub(super) fn check_paths(sources: &[Self], origin: &Origin) -> Result<(), ConfigError> {
        for (index, source) in sources.iter().enumerate() {
            if let Some(other) = sources[..index].iter().find(|other| other.path == source.path) {
                let path = source.table.path.as_ref().or(other.table.path.as_ref());
                let cause = format_args!(
                    "the sources `{}` and `{}` share the path {}",
                    other.name, source.name, source.path
                );
                return Err(origin.error_at(path.map_or(source.span.clone(), Spanned::span), cause));
            }
        }
        Ok(())
    }
}

fn checked<T: Clone>(
    value: &Option<Spanned<T>>,
    check: impl Fn(T) -> Result<T, &'static str>,
) -> Result<Option<T>, (Range<usize>, &'static str)> {
    let check =
        |value: &Spanned<T>| check(value.get_ref().clone()).map_err(|cause| (value.span(), cause));
    value.as_ref().map(check).transpose()
}

fn served_path(path: String) -> Result<String, &'static str> {
    let is_path_byte = |byte: u8| byte.is_ascii_graphic() && !b"?#".contains(&byte);
    match path.starts_with('/') && path.bytes().all(is_path_byte) {
        true => Ok(path),
        false => {
            Err("`path` must start with `/`, and have no query, spaces or unescaped non-ASCII")
        }
    }
}

/// The URL is not normalised, since providers sign it exactly as it was given to them. Its query is
/// cut off, since the signed one is that of each request.
fn public_url(text: String) -> Result<String, &'static str> {
    let text = text.trim().split(['?', '#']).next().unwrap_or_default();
    match url::Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.to_owned()),
        _ => Err(
            "`public_url` must be a whole URL, like \"https://hooks.example.com/webhooks/shop\"",
        ),
    }
}

fn max_body(size: Size) -> Result<Size, &'static str> {
    match (Size::b(1)..=Size::gib(1)).contains(&size) {
        true => Ok(size),
        false => Err("`max_body` must be from 1 byte to 1 GiB"),
    }
}
