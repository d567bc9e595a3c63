//! The keys that say what an event is about, checked and ready for use.

use super::condition::Conditions;
use crate::json::{Paths, Pointer, Slot};
use crate::payload::locator_word;
use crate::source_keys::{Field, Lifecycle, PayloadKind, RuleKeys};
use crate::time::Unit;
use crate::values::{Glob, List, Template, Word};

/// Pointers to the state travel in each event's Kafka headers, which must stay small.
const MAX_POINTER_BYTES: usize = 512;

#[derive(Debug)]
pub(crate) struct Rule {
    pub on: List<Glob>,
    pub when: Conditions,
    pub event_id: List<Template>,
    pub tenant: List<Template>,
    pub kind: List<Template>,
    pub record_id: List<Template>,
    pub version: List<Template>,
    pub timestamp: List<Template>,
    pub unit: Unit,
    pub tiebreak: List<Template>,
    pub lifecycle: Option<Lifecycle>,
    pub payload: PayloadKind,
    pub deleted_on: List<Glob>,
    pub final_deletes: bool,
    /// The places where the state may be. The first that the event has is used.
    pub states: Vec<State>,
}

#[derive(Debug)]
pub(crate) struct State {
    /// What must be in the body for `locator` to work.
    pub pointer: Pointer,
    pub slot: Slot,
    pub is_field_name: bool,
    /// Tells the consumer where the state is, in the words that `payload::read` understands.
    pub locator: String,
}

impl Rule {
    pub fn new(
        on: List<Glob>,
        when: Conditions,
        keys: RuleKeys,
        paths: &mut Paths,
    ) -> Result<Self, String> {
        let states = states(&keys, paths)?;
        let mut bind = |key, templates: Option<List<Template>>, allowed: &[Word]| {
            let mut templates = templates.unwrap_or_default();
            templates.iter_mut().try_for_each(|template| template.bind(key, allowed, paths))?;
            Ok::<_, String>(templates)
        };
        let of_type = [Word::Type];
        let mut lifecycle = keys.lifecycle;
        if let Some(lifecycle) = &mut lifecycle {
            if !(1..=100).contains(&lifecycle.order.len()) {
                return Err("`lifecycle.order` needs from 1 to 100 stages".into());
            }
            lifecycle.by = Some(bind("lifecycle.by", lifecycle.by.take(), &of_type)?);
        }
        let rule = Self {
            on,
            when,
            event_id: bind("event_id", keys.event_id, &[Word::Type, Word::Digest])?,
            tenant: bind("tenant", keys.tenant, &[])?,
            kind: bind("kind", keys.kind, &of_type)?,
            record_id: bind("record_id", keys.record_id, &of_type)?,
            version: bind("version", keys.version, &[])?,
            timestamp: bind("timestamp", keys.timestamp, &[Word::Received])?,
            unit: keys.unit.unwrap_or_default(),
            tiebreak: bind("tiebreak", keys.tiebreak, &[])?,
            lifecycle,
            payload: keys.payload.unwrap_or(match keys.field {
                Some(_) => PayloadKind::Partial,
                None => PayloadKind::Snapshot,
            }),
            deleted_on: keys.deleted_on.unwrap_or_default(),
            final_deletes: keys.final_deletes.unwrap_or(false),
            states,
        };
        if !rule.version.is_empty() && !rule.timestamp.is_empty() {
            return Err("give `version` or `timestamp`, not both".into());
        }
        if keys.field.is_some() && rule.payload == PayloadKind::Snapshot {
            return Err("one `field` is not a whole record; use `payload = \"partial\"`".into());
        }
        Ok(rule)
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let by = self.lifecycle.iter().filter_map(|lifecycle| lifecycle.by.as_ref());
        let Self { event_id, tenant, kind, record_id, version, timestamp, tiebreak, .. } = self;
        let lists = [event_id, tenant, kind, record_id, version, timestamp, tiebreak];
        lists.into_iter().chain(by).flat_map(|list| list.iter()).chain(self.when.templates())
    }
}

fn states(keys: &RuleKeys, paths: &mut Paths) -> Result<Vec<State>, String> {
    let word = |name: &str, pointer: &Pointer| match pointer.as_str() {
        text if text.len() > MAX_POINTER_BYTES || text.contains('\0') => {
            Err(format!("the `{name}` pointer is over {MAX_POINTER_BYTES} bytes or holds a NUL"))
        }
        text => Ok(locator_word(name, text)),
    };
    let mut state = |pointer: &Pointer, words: &[String]| State {
        pointer: pointer.clone(),
        slot: paths.field(pointer),
        is_field_name: keys.field.is_some(),
        locator: words.join(" "),
    };
    if let Some(Field { name, value }) = &keys.field {
        return Ok(vec![state(name, &[word("name", name)?, word("value", value)?])]);
    }
    let whole = [Pointer::root()];
    let pointers = keys.state.as_deref().unwrap_or(&whole);
    if pointers.is_empty() {
        return Ok(vec![state(&whole[0], &["empty".into()])]);
    }
    let previous = keys.previous.as_ref().map(|pointer| word("previous", pointer)).transpose()?;
    let states = pointers.iter().map(|pointer| {
        let words: Vec<_> = [word("state", pointer)?].into_iter().chain(previous.clone()).collect();
        Ok(state(pointer, &words))
    });
    states.collect()
}
