//! Works out each event's type, ID, record and effect.

use std::borrow::Cow;

use super::body::{Body, Document, FORM, JSON};
use super::condition::Conditions;
use super::context::{Context, Quoting, digest};
use super::effect::effect;
use super::event::{Event, Selector, Selectors, UNKNOWN_TYPE};
use super::request::Head;
use super::rule::Rule;
use crate::envelope::{Effect, Envelope};
use crate::json::{Item, Paths};
use crate::payload::Format;
use crate::record::{MAX_ID_BYTES, Record};
use crate::source_keys::SourceTable;
use crate::values::{Glob, Hole, List, Template, is_header_name};

// With the IDs and the key, these keep an envelope under `MAX_ENVELOPE_BYTES`.
const MAX_KEPT_HEADERS: usize = 24;
const MAX_KEPT_FIELDS: usize = 8;
const MAX_KEPT_FIELD_BYTES: usize = 4096;
const MAX_KEPT_NAME_BYTES: usize = 64;

/// Starts the stand-in for a value that is too long or holds a NUL.
const DIGEST_MARK: &str = "~sha256:";

#[derive(Debug)]
pub(crate) struct Identity {
    pub event_type: List<Template>,
    known_types: Option<List<Glob>>,
    pub rules: Vec<Rule>,
    /// For a type that no rule matches.
    pub fallback: Rule,
    /// The request headers that selectors read.
    headers: Vec<String>,
    keep: Vec<(String, List<Template>)>,
    has_kinds: bool,
    /// Whether selectors read anything but the event's own bytes.
    reads_surroundings: bool,
}

impl Identity {
    pub fn new(table: &SourceTable, paths: &mut Paths) -> Result<Self, String> {
        let mut event_type = table.event_type.clone().unwrap_or_default();
        event_type.iter_mut().try_for_each(|template| template.bind("event_type", &[], paths))?;
        let fallback = Rule::new(List::default(), Conditions::default(), table.rule_keys(), paths)?;
        let rules = table.rules.iter().map(|rule| {
            let when = Conditions::new(rule.when.clone(), paths)?;
            Rule::new(rule.on.clone(), when, rule.rule_keys().over(table.rule_keys()), paths)
        });
        let rules = rules.collect::<Result<Vec<_>, _>>()?;
        let mut keep: Vec<_> = table.keep.clone().unwrap_or_default().into_iter().collect();
        for (name, templates) in &mut keep {
            if !can_be_kept(name) {
                return Err(format!("`keep` cannot name a Kafka header {name:?}"));
            }
            templates.iter_mut().try_for_each(|template| template.bind("keep", &[], paths))?;
        }
        let has_kinds = rules.iter().chain([&fallback]).any(|rule| !rule.kind.is_empty());
        let mut identity = Self {
            event_type,
            known_types: table.known_types.clone(),
            has_kinds,
            rules,
            fallback,
            headers: Vec::new(),
            keep,
            reads_surroundings: false,
        };
        let mut headers = Vec::new();
        let mut reads_surroundings = false;
        for hole in identity.selectors().flat_map(Template::holes) {
            reads_surroundings |=
                matches!(hole, Hole::Header(_) | Hole::Query(_) | Hole::Outer(..));
            match hole {
                Hole::Header(name) if can_be_kept(name) && !headers.contains(name) => {
                    headers.push(name.clone());
                }
                _ => {}
            }
        }
        if headers.len() > MAX_KEPT_HEADERS || identity.keep.len() > MAX_KEPT_FIELDS {
            return Err(format!(
                "selectors may read {MAX_KEPT_HEADERS} headers and `keep` {MAX_KEPT_FIELDS} fields at most"
            ));
        }
        (identity.headers, identity.reads_surroundings) = (headers, reads_surroundings);
        Ok(identity)
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Template> {
        let rules = self.rules.iter().chain([&self.fallback]);
        self.event_type.iter().chain(rules.flat_map(Rule::templates))
    }

    /// Every template whose value can reach Kafka.
    pub fn published(&self) -> impl Iterator<Item = &Template> {
        self.selectors().chain(self.keep.iter().flat_map(|(_, templates)| templates.iter()))
    }

    pub fn rule(&self, index: Option<usize>) -> &Rule {
        index.map_or(&self.fallback, |index| &self.rules[index])
    }

    /// Whether a type that no rule matches counts as known. Without `known_types` it does, unless
    /// only rules give a `record_id`: then a missing rule is worth reporting.
    fn knows_without_rule(&self, event_type: &str) -> bool {
        match &self.known_types {
            Some(known) => known.matches(event_type),
            None => self.rules.is_empty() || !self.fallback.record_id.is_empty(),
        }
    }

    pub fn events<'a>(
        &'a self,
        head: Head<'a>,
        body: &Body<'a>,
        document: &Document<'a>,
    ) -> Vec<Event<'a>> {
        let Document { text, format, scan } = document;
        match text {
            Cow::Borrowed(text) => scan
                .root(text)
                .leaves()
                .map(|item| self.event(head, item, || body.whole(), *format))
                .collect(),
            Cow::Owned(text) => {
                let items = scan.root(text).leaves();
                items
                    .map(|item| self.event(head, item, || body.whole(), *format).into_owned())
                    .collect()
            }
        }
    }

    fn event<'a>(
        &'a self,
        head: Head<'a>,
        item: Item<'a, '_>,
        whole: impl FnOnce() -> Cow<'a, [u8]>,
        format: Format<'_>,
    ) -> Event<'a> {
        let (body, format) = match item.is_root() {
            true => (whole(), format),
            false => (item.json().as_bytes().into(), Format::Json),
        };
        let mut missed = Selectors::default();
        let context = Context { bytes: &body, ..Context::new(head, Some(item)) };
        let event_type = select(&context, &self.event_type, Quoting::None);
        let event_type =
            missed.note(Selector::EventType, event_type).filter(|name| !name.is_empty());
        let event_type = event_type.unwrap_or(UNKNOWN_TYPE.into());
        let context = Context { event_type: &event_type, ..context };

        let applies = |rule: &'a Rule| rule.on.matches(&event_type) && rule.when.hold(&context);
        let matched = self.rules.iter().position(applies);
        let unknown_type = matched.is_none()
            && (missed.contains(Selector::EventType) || !self.knows_without_rule(&event_type));
        let rule = self.rule(matched);

        let record = self.record(rule, &context, &mut missed);
        let effect = record.as_ref().and_then(|_| effect(rule, &context, format, &mut missed));
        let event_id = select(&context, &rule.event_id, Quoting::Distinct);
        let event_id = missed.note(Selector::EventId, event_id).filter(|id| !id.is_empty());
        let envelope = Envelope {
            event_id: event_id.unwrap_or_else(|| self.digest_id(&context, record.as_ref()).into()),
            received_us: head.received_us,
            content_type: if format == Format::Json { JSON } else { FORM }.into(),
            record,
            effect: effect.unwrap_or(Effect::None),
            kept: self.kept(&context),
            event_type,
        };
        Event { envelope, body, unknown_type, missed, rule: matched }
    }

    fn record<'a>(
        &self,
        rule: &'a Rule,
        context: &Context<'a, '_>,
        missed: &mut Selectors,
    ) -> Option<Record<'a>> {
        let mut part = |selector, templates: &'a [Template]| {
            missed.note(selector, select(context, templates, Quoting::Distinct))
        };
        let id = part(Selector::RecordId, &rule.record_id).filter(|id| !id.is_empty())?;
        let (tenant, kind) =
            (part(Selector::Tenant, &rule.tenant), part(Selector::Kind, &rule.kind));
        Some(Record::new(tenant?, kind?, id, self.has_kinds))
    }

    /// The ID of an event that has none of its own. If selectors read outside its bytes, say a
    /// header, the type and record count too: equal bytes can then be different events.
    fn digest_id(&self, context: &Context<'_, '_>, record: Option<&Record<'_>>) -> String {
        let of_bytes = digest(context.bytes);
        if !self.reads_surroundings {
            return of_bytes;
        }
        let key = record.map_or("", |record| &record.key);
        digest([&of_bytes, context.event_type, key].join("\0").as_bytes())
    }

    pub fn kept<'a>(&'a self, context: &Context<'a, '_>) -> Vec<(Cow<'a, str>, Cow<'a, str>)> {
        let headers = self.headers.iter().filter_map(|name| {
            Some((name.into(), bounded(context.head.header(name)?.into(), MAX_ID_BYTES)))
        });
        let fields = self.keep.iter().filter_map(|(name, templates)| {
            let value = templates.iter().find_map(|template| context.text_or_json(template))?;
            Some((name.into(), bounded(value, MAX_KEPT_FIELD_BYTES)))
        });
        headers.chain(fields).collect()
    }
}

/// Whether a Kafka header can have this name, without a clash with hookgate's own headers.
fn can_be_kept(name: &str) -> bool {
    is_header_name(name)
        && name.len() <= MAX_KEPT_NAME_BYTES
        && !name.starts_with("ce_")
        && !["content-type", "hookgate"].contains(&name)
}

/// A selector's value. It is empty if the selector is not set or is optional, and `None` if it
/// should have found something.
fn select<'a>(
    context: &Context<'a, '_>,
    templates: &'a [Template],
    quoting: Quoting,
) -> Option<Cow<'a, str>> {
    if templates.is_empty() {
        return Some(Cow::default());
    }
    context.first(templates, quoting).map(|value| bounded(value, MAX_ID_BYTES))
}

/// `value`, or a digest of it that no other value shares, if Kafka or Postgres could not take it.
fn bounded(value: Cow<'_, str>, limit: usize) -> Cow<'_, str> {
    if value.len() <= limit && !value.contains('\0') && !value.starts_with(DIGEST_MARK) {
        return value;
    }
    [DIGEST_MARK, &digest(value.as_bytes())].concat().into()
}
