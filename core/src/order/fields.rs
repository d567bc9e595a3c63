//! Partial events, guarded field by field on top of the last whole one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::{Object, State, field_bytes};
use super::tie::differ;
use super::{Row, Stamp, Verdict, check_size};
use crate::envelope::Clock;

/// Which event set each field of a row that partial events have changed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredPatches")]
pub struct Patches {
    /// The last snapshot or delete, which guards every field not listed.
    pub(super) base: Option<Stamp>,
    fields: BTreeMap<String, Stamp>,
    /// What `fields` adds to the JSON, kept so that no event has to count it again.
    #[serde(skip)]
    field_bytes: usize,
}

#[derive(Deserialize)]
struct StoredPatches {
    base: Option<Stamp>,
    fields: BTreeMap<String, Stamp>,
}

impl From<StoredPatches> for Patches {
    fn from(StoredPatches { base, fields }: StoredPatches) -> Self {
        let field_bytes = fields.iter().map(|(name, stamp)| entry_bytes(name, *stamp)).sum();
        Self { base, fields, field_bytes }
    }
}

fn entry_bytes(name: &str, Stamp(version, rank): Stamp) -> usize {
    let digits = |number: i64| {
        number.unsigned_abs().checked_ilog10().unwrap_or(0) as usize + 1 + usize::from(number < 0)
    };
    field_bytes(name, digits(version) + digits(rank.into()) + "[,]".len())
}

impl Patches {
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("names and numbers serialize")
    }

    /// About the length of `json`.
    pub fn bytes(&self) -> usize {
        self.field_bytes
    }

    fn growth(&self, name: &str, stamp: Stamp) -> isize {
        let held = self.fields.get(name).map_or(0, |held| entry_bytes(name, *held));
        entry_bytes(name, stamp) as isize - held as isize
    }

    /// The same, with each stamp replaced, or dropped where `change` gives none.
    pub(super) fn restamped(&self, change: impl Fn(Stamp) -> Option<Stamp>) -> Self {
        let fields = self.fields.iter();
        let fields = fields.filter_map(|(name, at)| change(*at).map(|at| (name.clone(), at)));
        StoredPatches { base: self.base.and_then(&change), fields: fields.collect() }.into()
    }

    pub(super) fn newest(&self) -> Option<Stamp> {
        self.fields.values().copied().chain(self.base).max()
    }
}

/// The fields of a state; a deleted record has none.
fn fields_of<'s, 'a>(
    state: &'s mut Option<State<'a>>,
    none: &'s mut Object<'a>,
) -> Result<&'s mut Object<'a>, String> {
    state.as_mut().map_or(Ok(none), State::object)
}

/// Applies a partial event that is not older than the last whole one. Apart from finding the
/// row's fields once, it takes time in line with the event, however large the row is.
pub(super) fn patch<'a>(
    slot: &mut Option<Row<'a>>,
    mut incoming: Row<'a>,
    clock: Clock,
    max_bytes: usize,
) -> Result<Verdict, String> {
    let (stamp, is_new) = (incoming.stamp, slot.is_none());
    let mut blank = Row { patches: Some(Patches::default()), ..Row::empty(stamp) };
    let row = slot.as_mut().unwrap_or(&mut blank);
    let mut unpatched = Patches { base: Some(row.stamp), ..Patches::default() };
    let patches = row.patches.as_mut().unwrap_or(&mut unpatched);
    let (mut no_fields, mut no_changes) = (Object::default(), Object::default());
    let state = fields_of(&mut row.state, &mut no_fields)?;

    let mut ambiguous = incoming.ambiguous || row.ambiguous;
    let mut wins = |&(name, value): &(&str, &str)| {
        let guard = patches.fields.get(name).copied().or(patches.base);
        match state.get(name).filter(|_| guard == Some(stamp)) {
            Some(held) if clock == Clock::Counter || !differ(held, value) => false,
            Some(_) => {
                ambiguous = true;
                true
            }
            None => guard <= Some(stamp),
        }
    };
    let changes = fields_of(&mut incoming.state, &mut no_changes)?;
    let changes: Vec<_> = changes.fields().filter(|field| wins(field)).collect();
    if changes.is_empty() && !is_new && stamp <= row.stamp {
        return Ok(Verdict::Stale);
    }
    let growth =
        changes.iter().map(|(name, value)| state.growth(name, value) + patches.growth(name, stamp));
    check_size((state.bytes() + patches.bytes()).saturating_add_signed(growth.sum()), max_bytes)?;

    for (name, value) in changes {
        state.set(name, value);
        patches.field_bytes =
            patches.field_bytes.saturating_add_signed(patches.growth(name, stamp));
        patches.fields.insert(name.into(), stamp);
    }
    *slot = Some(Row {
        stamp: row.stamp.max(stamp),
        deleted: false,
        ambiguous,
        state: row.state.take().or(Some(State::Object(no_fields.into()))),
        previous: None,
        patches: row.patches.take().or(Some(unpatched)),
    });
    Ok(Verdict::Applied)
}

/// Puts a snapshot or delete under the patches that are newer than it. `None` if it is stale.
pub(super) fn rebase<'a>(
    row: &mut Row<'a>,
    mut incoming: Row<'a>,
    ties_with_base: bool,
) -> Result<Option<Row<'a>>, String> {
    let stamp = incoming.stamp;
    let Some(patches) = row.patches.as_ref().filter(|_| stamp <= row.stamp) else {
        return Ok(Some(incoming));
    };
    let mut patches = patches.restamped(|held| (held >= stamp).then_some(held));
    patches.base = Some(stamp);
    let (mut none_held, mut no_fields) = (Object::default(), Object::default());
    let held = fields_of(&mut row.state, &mut none_held)?;
    let state = fields_of(&mut incoming.state, &mut no_fields)?;

    let mut ambiguous = incoming.ambiguous || (row.ambiguous && !patches.fields.is_empty());
    for (name, patched) in &patches.fields {
        let Some(value) = held.get(name) else { continue };
        ambiguous |= *patched == stamp && state.get(name).is_some_and(|own| differ(own, value));
        state.set(name, value);
    }
    if ties_with_base {
        let is_held = |(name, value)| held.get(name).is_some_and(|held| !differ(held, value));
        if state.fields().count() == held.fields().count() && state.fields().all(is_held) {
            return Ok(None);
        }
        ambiguous = true;
    }
    Ok(Some(Row {
        stamp: row.stamp,
        deleted: false,
        ambiguous,
        state: incoming.state.or(Some(State::Object(no_fields.into()))),
        previous: None,
        patches: Some(patches),
    }))
}
