//! What the consumer does for the user besides keeping rows: tables, SQL and HTTP handlers.

mod api;

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU16, NonZeroU32};
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

pub use self::api::{Api, ApiTable, FetchMode};
use super::SourceTable;
use crate::envelope::{Envelope, FETCHED_TYPE_PREFIX, Outcome, Step, named_enum};
use crate::json::Pointer;
use crate::values::{Glob, List, Period, SecretRef, check_name};

/// The queue of a source's fetches, beside those of its handlers.
pub const FETCH_QUEUE: &str = "fetch";

#[derive(Debug, Clone)]
pub struct Work {
    pub tables: Vec<TableConfig>,
    pub sql: Vec<SqlConfig>,
    pub handlers: Vec<HandlerConfig>,
    /// `None` unless the source fetches.
    pub api: Option<Api>,
    /// For how many events in a row one table or statement may fail before the source pauses.
    pub max_dead_letters: u32,
    /// Whether its records come in kinds, which their keys then name.
    pub has_kinds: bool,
    /// The field that holds the JSON of a form body.
    pub form_field: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    pub name: String,
    /// The column for the record's ID.
    pub key: String,
    pub version: String,
    /// The column for the tenant, as part of the key; `""` if IDs are unique across tenants.
    pub tenant: Option<String>,
    /// The column that marks a deleted record. Without one, its row is removed.
    pub deleted: Option<String>,
    /// Pointers into the state.
    #[serde(default)]
    pub columns: BTreeMap<String, Pointer>,
    pub kind: Option<String>,
    pub on: Option<List<Glob>>,
}

impl TableConfig {
    /// Whether a record of this kind, changed by an event of this type, belongs in the table.
    pub fn takes(&self, kind: &str, event_type: &str) -> bool {
        let event_type = event_type.strip_prefix(FETCHED_TYPE_PREFIX).unwrap_or(event_type);
        self.kind.as_ref().is_none_or(|wanted| wanted == kind)
            && self.on.as_ref().is_none_or(|on| on.matches(event_type))
    }

    /// As `takes`, for a record that must leave the table whichever of its events put it there.
    pub fn may_hold(&self, kind: &str, last_event_type: &str) -> bool {
        match &self.kind {
            Some(wanted) => wanted == kind,
            // Another kind's record may have the same ID.
            None => kind.is_empty() || self.takes(kind, last_event_type),
        }
    }

    /// Changes whenever the rows would.
    pub fn definition(&self) -> String {
        let Self { name, key, version, tenant, deleted, columns, kind, on } = self;
        let columns: BTreeMap<_, _> =
            columns.iter().map(|(name, at)| (name, at.as_str())).collect();
        let on: Option<Vec<_>> = on.as_ref().map(|on| on.iter().map(Glob::as_str).collect());
        serde_json::json!([name, key, version, tenant, deleted, columns, kind, on]).to_string()
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SqlConfig {
    pub name: String,
    pub on: Option<List<Glob>>,
    /// Whether it runs for stale events too.
    pub stale: Option<bool>,
    pub statement: String,
    /// What `$1`, `$2` and so on stand for.
    #[serde(default)]
    pub params: Vec<Param>,
    pub timeout: Option<Period>,
}

impl SqlConfig {
    pub fn takes(&self, envelope: &Envelope<'_>, outcome: Outcome) -> bool {
        takes(self.on.as_ref(), self.stale, envelope, outcome)
    }
}

named_enum! {
    /// The values of an event that are not simply a part of its body.
    EventValue {
        EventId = "event_id",
        EventType = "event_type",
        Tenant = "tenant",
        Kind = "kind",
        RecordId = "record_id",
        Version = "version",
        Outcome = "outcome",
        ReceivedAt = "received_at",
        State = "state",
        Body = "body",
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub enum Param {
    Value(EventValue),
    /// Into the body.
    Field(Pointer),
}

impl TryFrom<String> for Param {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.starts_with('/') {
            return text.parse().map(Self::Field);
        }
        EventValue::from_name(&text).map(Self::Value).ok_or_else(|| {
            let names: Vec<_> = EventValue::ALL.iter().map(|value| value.name()).collect();
            format!(
                "unknown parameter {text:?}; expected a JSON Pointer or one of {}",
                names.join(", ")
            )
        })
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HandlerConfig {
    pub name: String,
    pub on: Option<List<Glob>>,
    /// Whether it is called for stale events too.
    pub stale: Option<bool>,
    pub url: Spanned<SecretRef>,
    pub secret: Spanned<SecretRef>,
    pub concurrency: Option<NonZeroU16>,
    /// Calls a second.
    pub rate: Option<f64>,
    pub timeout: Option<Period>,
    pub attempts: Option<NonZeroU32>,
    /// The wait after the first failure, which doubles with each further one.
    pub backoff: Option<Period>,
}

impl HandlerConfig {
    pub fn takes(&self, envelope: &Envelope<'_>, outcome: Outcome) -> bool {
        takes(self.on.as_ref(), self.stale, envelope, outcome)
    }

    pub fn pace(&self) -> Pace {
        Pace::new(self.concurrency, self.rate, self.timeout, self.attempts, self.backoff)
    }
}

/// How a queue's calls are made. The caps hold across all consumers.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub concurrency: usize,
    pub rate: Option<f64>,
    pub timeout: Period,
    pub attempts: u32,
    pub backoff: Period,
}

impl Pace {
    pub(super) fn new(
        concurrency: Option<NonZeroU16>,
        rate: Option<f64>,
        timeout: Option<Period>,
        attempts: Option<NonZeroU32>,
        backoff: Option<Period>,
    ) -> Self {
        Self {
            concurrency: concurrency.map_or(16, |calls| calls.get().into()),
            rate,
            timeout: timeout.unwrap_or(Period::seconds(15)),
            attempts: attempts.map_or(36, NonZeroU32::get),
            backoff: backoff.unwrap_or(Period::seconds(1)),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match self.rate {
            Some(rate) if !(0.001..=1e9).contains(&rate) => {
                Err("`rate` is calls a second, at least 0.001".into())
            }
            _ => Ok(()),
        }
    }
}

/// A fetched state is hookgate's own event, so only a pattern that names it gets it.
fn takes(
    on: Option<&List<Glob>>,
    stale: Option<bool>,
    envelope: &Envelope<'_>,
    outcome: Outcome,
) -> bool {
    let may_match =
        |glob: &&Glob| !envelope.is_fetched() || glob.as_str().starts_with(FETCHED_TYPE_PREFIX);
    let matches = |on: &List<Glob>| {
        on.iter().filter(may_match).any(|glob| glob.matches(&envelope.event_type))
    };
    on.map_or(!envelope.is_fetched(), matches)
        && (outcome != Outcome::Stale || stale != Some(false))
}

impl Work {
    /// Every step that an event of the source can go through.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        ([Step::Parse, Step::Record].into_iter())
            .chain(self.tables.iter().map(|table| Step::Table(table.name.clone())))
            .chain(self.sql.iter().map(|sql| Step::Sql(sql.name.clone())))
            .chain(self.handlers.iter().map(|handler| Step::Handler(handler.name.clone())))
            .chain(self.api.iter().map(|_| Step::Fetch))
    }

    pub fn has_step(&self, step: &Step) -> bool {
        self.steps().any(|own| own == *step)
    }

    /// Whether a batch's transaction touches anything of the user's.
    pub fn has_tables_or_sql(&self) -> bool {
        !self.tables.is_empty() || !self.sql.is_empty()
    }

    /// `source_span` is where to point an error that has no place of its own.
    pub(super) fn new(
        table: &SourceTable,
        source_span: Range<usize>,
    ) -> Result<Self, (Range<usize>, String)> {
        let has_kinds = table.kind.is_some() || table.rules.iter().any(|rule| rule.kind.is_some());
        let tables = checked(
            &table.tables,
            |table| &table.name,
            |table| {
                if has_kinds && table.kind.is_none() && table.on.is_none() {
                    return Err("this source has several kinds of record, so the table needs `kind` or `on`".into());
                }
                Ok(())
            },
        )?;
        let sql = checked(&table.sql, |sql| &sql.name, |sql| check_step_name(&sql.name))?;
        let handlers = checked(
            &table.handlers,
            |handler| &handler.name,
            |handler| check_step_name(&handler.name).and(handler.pace().check()),
        )?;
        let api = Api::new(table)
            .map_err(|cause| (table.api.as_ref().map_or(source_span, Spanned::span), cause))?;
        Ok(Self {
            tables,
            sql,
            handlers,
            api,
            has_kinds,
            form_field: table.form_field.clone(),
            max_dead_letters: table.max_dead_letters.unwrap_or(100),
        })
    }
}

fn checked<T: Clone>(
    items: &[Spanned<T>],
    name_of: impl Fn(&T) -> &str,
    check: impl Fn(&T) -> Result<(), String>,
) -> Result<Vec<T>, (Range<usize>, String)> {
    let mut names = BTreeSet::new();
    for item in items {
        let name = name_of(item.get_ref());
        let unique = names.insert(name).then_some(()).ok_or("the name is used twice".to_owned());
        unique
            .and(check(item.get_ref()))
            .map_err(|cause| (item.span(), format!("{name:?}: {cause}")))?;
    }
    Ok(items.iter().map(|item| item.get_ref().clone()).collect())
}

fn check_step_name(name: &str) -> Result<(), String> {
    match name {
        FETCH_QUEUE => Err("that name is taken by the source's fetches".into()),
        _ => Ok(check_name(name)?),
    }
}
