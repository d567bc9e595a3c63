//! What an event does to its record, and where it stands among that record's events.

use std::borrow::Cow;

use super::context::{Context, Quoting};
use super::event::{Selector, Selectors};
use super::rule::Rule;
use crate::envelope::{Change, Clock, Effect, Shape};
use crate::json::{self, Item};
use crate::payload::Format;
use crate::source_keys::PayloadKind;
use crate::time::{parse_counter, parse_time};
use crate::values::{Glob, Template, Word};

/// The version of a delete that nothing can undo.
pub const FINAL_VERSION: i64 = i64::MAX;

/// `None` if it changes no row: its rule says `payload = "fact"`, or it lacks its version or state.
pub(super) fn effect<'a>(
    rule: &'a Rule,
    context: &Context<'a, '_>,
    format: Format<'_>,
    missed: &mut Selectors,
) -> Option<Effect<'a>> {
    let shape = match rule.payload {
        PayloadKind::Fact => return None,
        _ if rule.deleted_on.matches(context.event_type) => Shape::Delete,
        PayloadKind::Thin => return Some(Effect::Thin),
        PayloadKind::Snapshot => Shape::Snapshot,
        PayloadKind::Partial => Shape::Partial,
    };
    let order = if shape == Shape::Delete && rule.final_deletes {
        Some((Clock::Counter, FINAL_VERSION, 0))
    } else {
        order(rule, context, missed)
    };
    let locator = match shape {
        Shape::Delete => Cow::default(),
        _ => format.locator(missed.note(Selector::State, locator(rule, context.item?, shape))?),
    };
    let (clock, version, rank) = order?;
    Some(Effect::Change(Change { shape, clock, version, rank, locator }))
}

fn locator<'a>(rule: &'a Rule, item: Item<'_, '_>, shape: Shape) -> Option<&'a str> {
    let state = rule.states.iter().find(|state| {
        item.get(state.slot).is_some_and(|json| match state.is_field_name {
            true => json::text(json).is_some_and(|name| !name.is_empty()),
            false => shape == Shape::Snapshot || json.starts_with('{'),
        })
    });
    state.map(|state| &state.locator[..])
}

/// The event's clock, version and rank.
fn order<'a>(
    rule: &'a Rule,
    context: &Context<'a, '_>,
    missed: &mut Selectors,
) -> Option<(Clock, i64, i16)> {
    let values = |templates: &'a [Template]| {
        templates
            .iter()
            .filter_map(|template| Some((template, context.fill(template, Quoting::None)?)))
    };
    // A template that fills to nothing, such as `{/version?}`, is the config's way to say that
    // some events have no version. Its selector is then not counted as missed.
    let mut note = |selector, templates: &'a [Template], found: Option<(Clock, i64)>| match found
        .is_none()
        && values(templates).any(|(_, text)| text.is_empty())
    {
        true => None,
        false => missed.note(selector, found),
    };
    if !rule.version.is_empty() {
        let version = values(&rule.version).find_map(|(_, text)| parse_counter(&text));
        let version = version.map(|version| (Clock::Counter, version));
        return note(Selector::Version, &rule.version, version)
            .map(|(clock, version)| (clock, version, 0));
    }
    let stage = stage(rule, context);
    if rule.timestamp.is_empty() {
        let selector =
            if rule.lifecycle.is_some() { Selector::Lifecycle } else { Selector::Version };
        let stage = stage.map(|stage| (Clock::Counter, stage.into()));
        return note(selector, &[], stage).map(|(clock, version)| (clock, version, 0));
    }
    let stages = rule.lifecycle.as_ref().map_or(1, |lifecycle| lifecycle.order.len());
    let time =
        values(&rule.timestamp).find_map(|(template, text)| match template.has(Word::Received) {
            // An event of the lifecycle's first stage is the oldest, however late it arrives.
            true if stage == Some(0) && stages > 1 => Some((Clock::Guess, 0)),
            true => Some((Clock::Guess, context.head.received_us)),
            false => Some((Clock::Time, parse_time(&text, rule.unit)?)),
        });
    let (clock, version) = note(Selector::Timestamp, &rule.timestamp, time)?;
    let stage = stage.unwrap_or(0);
    if rule.tiebreak.is_empty() {
        return Some((clock, version, stage));
    }
    // The rank orders by stage first, and then by the finer time. So each stage gets an equal
    // range of ranks, within which the rank is the milliseconds from the version to that time.
    let share = i16::MAX / stages as i16;
    let finer = values(&rule.tiebreak).find_map(|(_, text)| parse_time(&text, rule.unit));
    let later_ms = finer.map_or(0, |finer| finer.saturating_sub(version) / 1000);
    Some((clock, version, stage * share + later_ms.clamp(0, i64::from(share) - 1) as i16))
}

/// The event's place in the lifecycle. A stage with a bare `*` gets only what no other one matches.
fn stage<'a>(rule: &'a Rule, context: &Context<'a, '_>) -> Option<i16> {
    let lifecycle = rule.lifecycle.as_ref()?;
    let status = match lifecycle.by.as_deref() {
        Some(by @ [_, ..]) => context.first(by, Quoting::None).unwrap_or_default(),
        _ => Cow::from(context.event_type),
    };
    let position = |catch_all: bool| {
        let fits = |glob: &Glob| (glob.as_str() == "*") == catch_all && glob.matches(&status);
        lifecycle.order.iter().position(|stage| stage.iter().any(fits))
    };
    position(false).or_else(|| position(true)).map(|stage| stage as i16)
}
