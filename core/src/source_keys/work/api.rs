//! `[sources.NAME.api]`: where to fetch a record's latest state.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::Pace;
use crate::api_path::ApiPath;
use crate::envelope::{Clock, Effect, Envelope, Shape};
use crate::json::Pointer;
use crate::source_keys::SourceTable;
use crate::values::{List, Period, SecretRef, Template};

const PRESETS: &[(&str, &str)] = &[
    ("github", include_str!("../../../presets/api/github.toml")),
    ("shopify", include_str!("../../../presets/api/shopify.toml")),
    ("stripe", include_str!("../../../presets/api/stripe.toml")),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FetchMode {
    Never,
    /// Fetches when two events tie for newest, and for events that carry no state.
    Ambiguous,
    /// Fetches for every event, and never takes a state from the event itself.
    Always,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApiTable {
    url: Option<String>,
    token: Option<Spanned<SecretRef>>,
    tokens: BTreeMap<String, Spanned<SecretRef>>,
    headers: BTreeMap<String, String>,
    path: Option<ApiPath>,
    paths: BTreeMap<String, ApiPath>,
    thin_path: Option<ApiPath>,
    state: Option<Pointer>,
    states: BTreeMap<String, Pointer>,
    version: Option<Pointer>,
    timestamp: Option<Pointer>,
    deleted: Option<Pointer>,
    delay: Option<Period>,
    concurrency: Option<NonZeroU16>,
    rate: Option<f64>,
    timeout: Option<Period>,
    attempts: Option<NonZeroU32>,
    backoff: Option<Period>,
}

#[derive(Debug, Clone)]
pub struct Api {
    pub mode: FetchMode,
    /// It may hold `{tenant}`, which only a key of `tokens` can fill.
    pub url: String,
    pub token: Option<Spanned<SecretRef>>,
    /// By tenant.
    pub tokens: BTreeMap<String, Spanned<SecretRef>>,
    /// Values may hold `{token}` and `{tenant}`.
    pub headers: BTreeMap<String, String>,
    /// Where an answer's state has its version, and whether that is a counter or a time.
    pub version: Option<(Pointer, Clock)>,
    /// Where an answer's state says `true` for a deleted record.
    pub deleted: Option<Pointer>,
    /// How long the API may lag behind its events.
    pub delay: Duration,
    pub pace: Pace,
    path: Option<ApiPath>,
    paths: BTreeMap<String, ApiPath>,
    thin_path: Option<ApiPath>,
    state: Pointer,
    states: BTreeMap<String, Pointer>,
}

impl Api {
    pub(super) fn new(source: &SourceTable) -> Result<Option<Self>, String> {
        let own = match (source.api.clone(), source.fetch) {
            (None, None) | (_, Some(FetchMode::Never)) => return Ok(None),
            (None, Some(_)) => {
                return Err("`fetch` needs an [api] table with the credentials".into());
            }
            (Some(own), _) => own.into_inner(),
        };
        let provider = source.provider.as_ref().map(|name| name.get_ref().trim().to_lowercase());
        let preset = PRESETS.iter().find(|(name, _)| Some(*name) == provider.as_deref());
        let preset: ApiTable =
            toml::from_str(preset.map_or("", |(_, text)| text)).expect("presets are valid");

        let pointers = |table: &ApiTable| {
            let counter = table.version.clone().map(|at| (at, Clock::Counter));
            counter.or(table.timestamp.clone().map(|at| (at, Clock::Time)))
        };
        let version = pointers(&own).or(pointers(&preset)).or_else(|| {
            let counter = inside_state(source, &source.version).map(|at| (at, Clock::Counter));
            counter.or(inside_state(source, &source.timestamp).map(|at| (at, Clock::Time)))
        });
        let lowercase = |(name, value): (String, String)| (name.to_lowercase(), value);
        let mut headers: BTreeMap<_, _> =
            preset.headers.into_iter().chain(own.headers).map(lowercase).collect();
        if !headers.values().any(|value| value.contains("{token}")) {
            headers.entry("authorization".into()).or_insert("Bearer {token}".into());
        }
        let api = Self {
            mode: source.fetch.unwrap_or(FetchMode::Ambiguous),
            url: own
                .url
                .or(preset.url)
                .ok_or("`api.url` is missing")?
                .trim_end_matches('/')
                .to_owned(),
            token: own.token,
            tokens: own.tokens,
            headers,
            version,
            deleted: own.deleted.or(preset.deleted),
            delay: own.delay.unwrap_or(Period::seconds(5)).0,
            pace: Pace::new(
                own.concurrency.or(NonZeroU16::new(4)),
                own.rate.or(preset.rate),
                own.timeout,
                own.attempts,
                own.backoff,
            ),
            path: own.path,
            paths: preset.paths.into_iter().chain(own.paths).collect(),
            thin_path: own.thin_path.or(preset.thin_path),
            state: own.state.unwrap_or(Pointer::root()),
            states: preset.states.into_iter().chain(own.states).collect(),
        };
        api.check(source).map(|()| Some(api))
    }

    fn check(&self, source: &SourceTable) -> Result<(), String> {
        let url = url::Url::parse(&self.url.replace("{tenant}", "tenant")).ok();
        let is_base = |url: &url::Url| {
            url.scheme().starts_with("http") && url.query().or(url.fragment()).is_none()
        };
        let fault = if !url.as_ref().is_some_and(is_base) {
            "`api.url` must be like \"https://api.example.com\""
        } else if self.url.contains("{tenant}") && (self.token.is_some() || self.tokens.is_empty())
        {
            "the API's address depends on the tenant, so give `api.tokens` by tenant in place of `api.token`"
        } else if self.path.is_none() && self.paths.is_empty() {
            "`api.path` is missing; it is like \"/customers/{id}\""
        } else if source.version.is_some() && self.version.is_none() {
            "`api.version` is missing: a pointer to the counter in the API's answer"
        } else {
            return self.pace.check();
        };
        Err(fault.into())
    }

    /// Where the event's record is fetched from, if it can be.
    pub fn path_for(&self, envelope: &Envelope<'_>) -> Option<&ApiPath> {
        let thin = self.thin_path.as_ref().filter(|_| envelope.effect == Effect::Thin);
        self.paths.get(&*envelope.record.as_ref()?.kind).or(thin).or(self.path.as_ref())
    }

    /// Where an answer has the state.
    pub fn state_of(&self, kind: &str) -> &Pointer {
        self.states.get(kind).unwrap_or(&self.state)
    }

    /// Under `fetch = "always"`, marks an event so that it prompts a fetch and leaves its row alone.
    /// The edge does this and not the consumer, so that a replay does not depend on the config.
    pub fn demote(&self, envelope: &mut Envelope<'_>) {
        if self.mode == FetchMode::Always
            && self.path_for(envelope).is_some()
            && let Effect::Change(change) = &mut envelope.effect
            && change.shape != Shape::Delete
        {
            change.shape = Shape::Signal;
        }
    }
}

/// The selector as a pointer from the state's root, if it points into the state. The API's answer
/// is assumed to have the value in the same place.
fn inside_state(source: &SourceTable, selector: &Option<List<Template>>) -> Option<Pointer> {
    let state = source.state.as_ref().and_then(|states| states.first()).map_or("", Pointer::as_str);
    let selector = selector.as_ref()?.first()?.to_string();
    selector.strip_prefix(state).filter(|rest| rest.starts_with('/'))?.parse().ok()
}
