//! The keys of a source, as written in the config file and in presets alike.
//!
//! To add one, give `SourceTable` a field. If presets may set it, name it in `SourceTable::over`.

pub mod work;

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::ops::Range;
use std::time::Duration;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use self::work::{ApiTable, FetchMode, HandlerConfig, SqlConfig, TableConfig, Work};
use crate::crypto::{Algorithm, Encoding};
use crate::json::Pointer;
use crate::time::Unit;
use crate::values::{Glob, List, Network, Part, Period, SecretRef, Secrets, Size, Template};

/// Fills each of the named keys that `$upper` leaves out from `$lower`.
macro_rules! inherit {
    ($upper:expr, $lower:expr; $($key:ident),+) => {
        $($upper.$key = $upper.$key.take().or($lower.$key);)+
    };
}

/// Declares a table that has the rule keys beside its own. serde's `flatten` would lose both the
/// line numbers and the check for unknown keys.
macro_rules! with_rule_keys {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        with_rule_keys! {
            @keys $(#[$doc])* $name { $($own)* }
            #[serde(default, deserialize_with = "event_id")]
            event_id: List<Template>,
            tenant: List<Template>,
            kind: List<Template>,
            #[serde(default, deserialize_with = "record_id")]
            record_id: List<Template>,
            #[serde(default, deserialize_with = "version")]
            version: List<Template>,
            #[serde(default, deserialize_with = "timestamp")]
            timestamp: List<Template>,
            unit: Unit,
            tiebreak: List<Template>,
            lifecycle: Lifecycle,
            payload: PayloadKind,
            state: List<Pointer>,
            previous: Pointer,
            field: Field,
            deleted_on: List<Glob>,
            final_deletes: bool,
        }
    };
    (@keys $(#[$doc:meta])* $name:ident { $($own:tt)* } $($(#[$with:meta])* $key:ident: $type:ty,)+) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            $($(#[$with])* pub $key: Option<$type>,)+
        }

        #[allow(dead_code, reason = "not every table needs every method")]
        impl $name {
            pub fn rule_keys(&self) -> RuleKeys {
                RuleKeys { $($key: self.$key.clone(),)+ }
            }

            fn inherit_rule_keys(&mut self, mut lower: RuleKeys) {
                // `version` and `timestamp` are alternatives, and `state` replaces `field`. A table
                // that sets one must not inherit the other.
                if self.version.is_some() || self.timestamp.is_some() {
                    (lower.version, lower.timestamp) = (None, None);
                }
                if self.state.is_some() {
                    lower.field = None;
                }
                inherit!(self, lower; $($key),+);
            }
        }
    };
}

/// Declares, for each key, a deserializer that applies `check_varies`.
macro_rules! varying {
    ($($key:ident),+) => {$(
        fn $key<'de, D: Deserializer<'de>>(input: D) -> Result<Option<List<Template>>, D::Error> {
            let templates = List::deserialize(input)?;
            check_varies(stringify!($key), &templates).map_err(de::Error::custom)?;
            Ok(Some(templates))
        }
    )+};
}

varying!(event_id, record_id, version, timestamp);

/// Refuses a template that is constant. It is most likely a pointer that lacks its first slash, and
/// would give all events or records the same ID or version.
fn check_varies(key: &str, templates: &[Template]) -> Result<(), String> {
    let varies = |template: &&Template| match key {
        "event_id" => template
            .parts
            .iter()
            .any(|part| matches!(part, Part::Hole { hole, optional: false } if !hole.is_type())),
        _ => template.holes().next().is_some(),
    };
    templates.iter().find(|template| !varies(template)).map_or(Ok(()), |template| {
        let text = template.to_string();
        Err(format!(
            "`{key}` = {text:?} could be the same for every event; write a JSON Pointer like \"/data/id\""
        ))
    })
}

with_rule_keys! {
    /// The keys that a rule can override.
    RuleKeys {}
}

impl RuleKeys {
    pub fn over(mut self, lower: Self) -> Self {
        self.inherit_rule_keys(lower);
        self
    }
}

with_rule_keys! {
    /// One of `[[rules]]`.
    RuleTable {
        pub on: List<Glob>,
        #[serde(default)]
        pub when: BTreeMap<String, List<Glob>>,
    }
}

with_rule_keys! {
    /// One `[sources.NAME]` table, or a preset.
    SourceTable {
        pub provider: Option<Spanned<String>>,
        pub description: Option<String>,
        #[serde(default)]
        pub secrets: Secrets,
        pub verify_token: Option<Spanned<SecretRef>>,
        pub basic_auth: Option<Spanned<SecretRef>>,
        pub endpoint_id: Option<String>,
        pub public_url: Option<Spanned<String>>,

        pub path: Option<Spanned<String>>,
        pub max_body: Option<Spanned<Size>>,
        pub partitions: Option<NonZeroU16>,
        pub retention: Option<Period>,
        pub dedup_window: Option<Period>,
        pub timeout: Option<Period>,
        pub spool: Option<bool>,
        pub allow: Option<Spanned<List<Network>>>,
        pub rate_limit: Option<Spanned<f64>>,
        pub burst: Option<Spanned<std::num::NonZeroU32>>,

        #[serde(default)]
        pub tables: Vec<Spanned<TableConfig>>,
        #[serde(default)]
        pub sql: Vec<Spanned<SqlConfig>>,
        #[serde(default)]
        pub handlers: Vec<Spanned<HandlerConfig>>,
        pub max_dead_letters: Option<u32>,
        pub fetch: Option<FetchMode>,
        pub api: Option<Spanned<ApiTable>>,

        pub methods: Option<List<String>>,
        pub signature: Option<List<SignatureTable>>,
        pub missing_status: Option<u16>,
        pub handshake: Option<List<HandshakeTable>>,
        pub reply: Option<ReplyTable>,
        pub form_field: Option<String>,
        pub batch: Option<List<Pointer>>,
        pub keep: Option<BTreeMap<String, List<Template>>>,
        pub event_type: Option<List<Template>>,
        pub known_types: Option<List<Glob>>,
        #[serde(default)]
        pub rules: Vec<RuleTable>,
    }
}

impl SourceTable {
    /// This table, with what it leaves out taken from `preset`.
    pub fn over(mut self, mut preset: Self) -> Self {
        self.inherit_rule_keys(preset.rule_keys());
        self.rules.append(&mut preset.rules);
        // One table adjusts the preset's signature; several replace it.
        if let (Some([upper]), Some(lower)) = (self.signature.as_deref(), &preset.signature) {
            self.signature =
                Some(lower.iter().map(|lower| upper.clone().over(lower.clone())).collect());
        }
        inherit!(
            self, preset; description, retention, dedup_window, timeout, spool, methods, signature,
            missing_status, handshake, reply, form_field, batch, keep, event_type, known_types
        );
        self
    }

    /// Its tables, statements, handlers and API, checked. An error that has no place of its own
    /// points to `source_span`.
    pub fn work(&self, source_span: Range<usize>) -> Result<Work, (Range<usize>, String)> {
        Work::new(self, source_span)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PayloadKind {
    Snapshot,
    Partial,
    Thin,
    Fact,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lifecycle {
    /// What is ranked; by default the event type.
    pub by: Option<List<Template>>,
    pub order: Vec<List<Glob>>,
}

/// Where an event that changes one field has its name and value.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub name: Pointer,
    pub value: Pointer,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignatureTable {
    pub scheme: Option<Procedure>,
    pub algorithm: Option<Algorithm>,
    pub encoding: Option<Encoding>,
    pub header: Option<String>,
    pub from: Option<List<Template>>,
    pub split: Option<String>,
    pub prefix: Option<String>,
    pub timestamp: Option<TimestampTable>,
    pub signed: Option<List<Template>>,
    pub require: Option<Vec<List<Template>>>,
    pub key_encoding: Option<Encoding>,
    pub key_prefix: Option<String>,
    pub url_decode: Option<String>,
    pub inflate_first: Option<bool>,
}

impl SignatureTable {
    fn over(mut self, mut lower: Self) -> Self {
        if self.header.is_some() || self.from.is_some() {
            (lower.header, lower.from) = (None, None);
        }
        if let (Some(upper), Some(lower)) = (&mut self.timestamp, lower.timestamp.clone()) {
            inherit!(upper, lower; from, prefix, unit, tolerance);
        }
        // A tolerance alone means nothing to a scheme that signs no time.
        self.timestamp.take_if(|time| time.from.is_none() && time.prefix.is_none());
        inherit!(
            self, lower; scheme, algorithm, encoding, header, from, split, prefix, timestamp, signed,
            require, key_encoding, key_prefix, url_decode, inflate_first
        );
        self
    }
}

/// A way of signing that templates cannot describe, and that has code of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Procedure {
    Twilio,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimestampTable {
    pub from: Option<List<Template>>,
    pub prefix: Option<String>,
    pub unit: Option<Unit>,
    pub tolerance: Option<Tolerance>,
}

/// A length of time, or `"off"`.
#[derive(Debug, Clone, Copy)]
pub struct Tolerance(pub Option<Duration>);

impl<'de> Deserialize<'de> for Tolerance {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        if value.as_str() == Some("off") {
            return Ok(Self(None));
        }
        let period = Period::deserialize(value.into_deserializer());
        let period = period
            .map_err(|error| de::Error::custom(format!("{}, or \"off\"", error.message())))?;
        Ok(Self(Some(period.0)))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HandshakeTable {
    pub method: Option<String>,
    /// Templates, and the patterns that their values must match.
    pub when: BTreeMap<String, List<Glob>>,
    pub unless: List<Template>,
    pub auth: Auth,
    pub answer: Option<Answer>,
    pub reply: ReplyTable,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    #[default]
    Signed,
    None,
    /// The request must hold the source's `verify_token`, at the place that this template names.
    Token(Template),
}

/// An HMAC-SHA256 that proves knowledge of the secret.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub of: Template,
    /// The key is the HMAC of this label, not the secret itself.
    pub derive: Option<String>,
    pub encoding: Option<Encoding>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplyTable {
    pub status: Option<u16>,
    pub content_type: Option<String>,
    pub body: Option<Template>,
    pub headers: BTreeMap<String, Template>,
}
