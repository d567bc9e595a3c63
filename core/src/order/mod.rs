//! Which of two events wins: the one place that decides what a record's row becomes.

mod fields;
mod future;
mod state;
mod tie;

use std::borrow::Cow;
use std::cmp::Ordering;

pub use fields::Patches;
pub use future::{is_far_ahead, latest_plausible};
use serde::{Deserialize, Serialize};
pub use state::State;
use tie::Guess;

use crate::envelope::{Change, Clock, Shape};

/// Previous values only help to guess at a tie, so larger ones are not worth keeping.
const MAX_PREVIOUS_BYTES: usize = 16 * 1024;

/// Above every event of its version, and below a delete.
const FETCHED_RANK: i16 = i16::MAX - 1;

/// A row's epoch counts the times that its version was overruled, and is this once erased.
pub const ERASED_EPOCH: i64 = i64::MAX;

/// An event's place in its record's history: version, then rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub i64, pub i16);

impl Stamp {
    /// Of a row that a rebuild found to hold another record's event. Any event replaces it.
    pub const LOWEST: Self = Self(i64::MIN, i16::MIN);
    pub const HIGHEST: Self = Self(i64::MAX, i16::MAX);

    fn of(change: &Change<'_>) -> Self {
        let rank = match (change.shape, change.clock) {
            (Shape::Delete, _) => i16::MAX,
            (_, Clock::Counter) => 0,
            (_, Clock::Fetched) => FETCHED_RANK,
            _ => change.rank,
        };
        Self(change.version, rank)
    }
}

/// All that is remembered of a record.
#[derive(Debug, Clone)]
pub struct Row<'a> {
    /// The highest that was seen.
    pub stamp: Stamp,
    pub deleted: bool,
    pub ambiguous: bool,
    /// `None` once deleted. A caller may also leave it out unless the row has patches, or
    /// the event is partial or has the row's version.
    pub state: Option<State<'a>>,
    /// The previous values that the state's event carried.
    pub previous: Option<Cow<'a, str>>,
    /// Present while partial events are newer than the last whole one.
    pub patches: Option<Patches>,
}

impl Row<'_> {
    /// A deleted row.
    pub fn empty(stamp: Stamp) -> Self {
        Self { stamp, deleted: true, ambiguous: false, state: None, previous: None, patches: None }
    }

    /// The length of the parts that can grow.
    pub fn bytes(&self) -> usize {
        self.state.as_ref().map_or(0, State::bytes)
            + self.patches.as_ref().map_or(0, Patches::bytes)
    }

    pub fn into_owned(self) -> Row<'static> {
        let own = |text: Cow<'_, str>| Cow::from(text.into_owned());
        let Self { stamp, deleted, ambiguous, state, previous, patches } = self;
        let state = state.map(|state| State::Text(own(state.into_json())));
        Row { stamp, deleted, ambiguous, state, previous: previous.map(own), patches }
    }
}

/// An event's state and previous values, as JSON.
pub type Content<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The event changed the row.
    Applied,
    /// The same, though the row had a higher version, which was dated far in the future.
    Overruled,
    Stale,
    /// The event lost a guess: the row stands, and has become ambiguous.
    Doubted,
}

/// What an event is judged by, besides its row.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The largest row.
    pub max_bytes: usize,
    /// When the event reached Kafka, in Unix microseconds.
    pub now_us: i64,
    /// When the row last changed.
    pub changed_us: i64,
}

/// Judges one event, and changes its record's row accordingly; after an error the row is as it
/// was. `content` is called only if the event may win.
pub fn judge<'a>(
    slot: &mut Option<Row<'a>>,
    change: &Change<'_>,
    limits: Limits,
    content: impl FnOnce() -> Result<Content<'a>, String>,
) -> Result<Verdict, String> {
    let Limits { max_bytes, now_us, changed_us } = limits;
    let is_timed = match change.clock {
        Clock::Time | Clock::Guess => true,
        // A fetched version may be a counter, and only rows that go by time become ambiguous.
        Clock::Fetched => slot.as_ref().is_some_and(|row| row.ambiguous),
        Clock::Counter => false,
    };
    let is_ahead = is_timed && is_far_ahead(change.version, now_us);
    let (mut trial, verdict) = match slot {
        Some(row) if row.stamp == Stamp::LOWEST => (None, Verdict::Applied),
        // The highest version is a final delete, and no date.
        Some(row) if !is_timed || row.stamp.0 == i64::MAX => {
            return apply(slot, change, false, max_bytes, content);
        }
        Some(row) if is_ahead && !is_far_ahead(row.stamp.0, changed_us.min(now_us)) => {
            return Ok(doubt(row));
        }
        Some(row) if !is_ahead && is_far_ahead(row.stamp.0, now_us) => {
            (Some(future::demoted(row, now_us)), Verdict::Overruled)
        }
        _ => return apply(slot, change, is_ahead, max_bytes, content),
    };
    if apply(&mut trial, change, is_ahead, max_bytes, content)? != Verdict::Applied {
        return Ok(Verdict::Stale);
    }
    *slot = trial;
    Ok(verdict)
}

/// Lets the versions decide. With `is_doubtful`, a row that the event makes is ambiguous.
fn apply<'a>(
    slot: &mut Option<Row<'a>>,
    change: &Change<'_>,
    is_doubtful: bool,
    max_bytes: usize,
    content: impl FnOnce() -> Result<Content<'a>, String>,
) -> Result<Verdict, String> {
    let row = slot.as_ref();
    let mut stamp = Stamp::of(change);
    let deletes = change.shape == Shape::Delete;
    // Arriving after a delete is no proof of being newer than it, whichever is judged first.
    let may_revive = change.clock == Clock::Guess && row.is_some_and(|row| row.deleted);
    if let Some(row) = row.filter(|row| row.ambiguous && deletes && change.clock == Clock::Guess) {
        stamp.0 = stamp.0.max(row.stamp.0);
    }
    let order = row.and_then(last_whole).map_or(Ordering::Greater, |whole| stamp.cmp(&whole));
    let ties = order.is_eq();
    if order.is_lt() || (ties && (deletes || change.clock == Clock::Counter)) || may_revive {
        return Ok(Verdict::Stale);
    }

    let (state, previous) =
        if deletes { (None, None) } else { content().map(|(s, p)| (Some(State::Text(s)), p))? };
    let incoming = Row {
        stamp,
        deleted: deletes,
        ambiguous: is_doubtful || (change.clock == Clock::Guess && !deletes),
        state,
        previous: previous.filter(|previous| previous.len() <= MAX_PREVIOUS_BYTES),
        patches: None,
    };
    let next = match slot {
        _ if change.shape == Shape::Partial => {
            return fields::patch(slot, incoming, change.clock, max_bytes);
        }
        Some(row) if row.patches.is_some() => fields::rebase(row, incoming, ties)?,
        Some(row) if ties && change.clock != Clock::Fetched => match tie::guess(row, &incoming) {
            Guess::Same => None,
            Guess::HeldIsLater => return Ok(doubt(row)),
            Guess::IncomingIsLater => Some(Row { ambiguous: true, ..incoming }),
        },
        _ => Some(incoming),
    };
    let Some(next) = next else { return Ok(Verdict::Stale) };
    check_size(next.bytes(), max_bytes)?;
    *slot = Some(next);
    Ok(Verdict::Applied)
}

fn doubt(row: &mut Row<'_>) -> Verdict {
    if std::mem::replace(&mut row.ambiguous, true) { Verdict::Stale } else { Verdict::Doubted }
}

fn check_size(bytes: usize, limit: usize) -> Result<(), String> {
    let cause = || format!("the record would take {bytes} bytes, and max_body allows {limit}");
    (bytes <= limit).then_some(()).ok_or_else(cause)
}

/// Whether only the provider's API can tell the row's state, now that `change` has been judged.
/// An event that ties with a fetched state may have happened after the fetch.
pub fn is_in_doubt(row: &Row<'_>, change: &Change<'_>) -> bool {
    let Stamp(version, rank) = row.stamp;
    let has_lost_a_guess = change.version > version || change.shape == Shape::Partial;
    let is_concerned = change.version == version || (has_lost_a_guess && row.ambiguous);
    change.clock != Clock::Fetched && is_concerned && (row.ambiguous || rank == FETCHED_RANK)
}

/// The stamp of the newest snapshot or delete.
fn last_whole(row: &Row<'_>) -> Option<Stamp> {
    row.patches.as_ref().map_or(Some(row.stamp), |patches| patches.base)
}

#[cfg(test)]
mod tests;
