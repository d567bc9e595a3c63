//! Events that are dated far in the future. Taken at its word, one would freeze its row.
//!
//! Such an event ranks below every event with a plausible time, whichever comes first. Among
//! themselves they keep their order, so a sender whose clock is wrong throughout still works.

use super::{Row, Stamp};

/// A day, which is more than any mistake about time zones.
const TOLERANCE_US: i64 = 86_400_000_000;

/// Below every real version, and above that of a row which any event replaces.
const DEMOTED: Stamp = Stamp(i64::MIN + 1, 0);

/// Whether a version in Unix microseconds cannot be the time of anything that happened by `now_us`.
pub fn is_far_ahead(version: i64, now_us: i64) -> bool {
    version > latest_plausible(now_us)
}

pub fn latest_plausible(now_us: i64) -> i64 {
    now_us.saturating_add(TOLERANCE_US)
}

/// The row, with what is dated far ahead ranked lowest.
pub(super) fn demoted<'a>(row: &Row<'a>, now_us: i64) -> Row<'a> {
    let demote = |stamp: Stamp| Some(if is_far_ahead(stamp.0, now_us) { DEMOTED } else { stamp });
    let patches = row.patches.as_ref().map(|patches| patches.restamped(demote));
    let stamp = patches.as_ref().and_then(|patches| patches.newest()).unwrap_or(DEMOTED);
    Row { stamp, patches, ..row.clone() }
}
