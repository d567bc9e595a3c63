//! Finds values in JSON without building a tree, so that bytes and long numbers stay exact.
//!
//! serde_json cannot both keep a value's bytes and look inside it, and does not limit the depth of
//! what it skips. Batches and states need all three in one pass, hence the small reader here.

mod cursor;
mod edit;
mod members;
mod paths;
mod scan;
mod sort;

use std::borrow::Cow;

pub use cursor::{JsonError, MAX_DEPTH, MAX_ITEMS};
pub use edit::set;
pub use members::{Member, members};
pub use paths::{Paths, Pointer, Slot};
pub use scan::{Item, Matches};
pub use sort::in_jsonb_order;

/// The text of a string, number or boolean, given its JSON. `7.0` is the same as `7`.
///
/// A string with a lone surrogate has no text. It comes back still escaped, behind a NUL, which
/// keeps it distinct from every usable value.
pub fn text(json: &str) -> Option<Cow<'_, str>> {
    match json.as_bytes().first()? {
        b'{' | b'[' | b'n' => None,
        b'"' if json.contains('\\') => {
            Some(serde_json::from_str(json).unwrap_or_else(|_| format!("\0{json}")).into())
        }
        b'"' => Some(json[1..json.len() - 1].into()),
        _ => match json.split_once('.') {
            Some((whole, zeros)) if zeros.bytes().all(|digit| digit == b'0') => Some(whole.into()),
            _ => Some(json.into()),
        },
    }
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string always serializes")
}
