//! The answer of a command that changes data.

use std::collections::BTreeMap;

use serde::Serialize;

/// What a command did, or in a dry run would do.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub dry_run: bool,
    /// Nothing is left to wait for or to mend.
    pub complete: bool,
    #[serde(flatten)]
    pub counts: BTreeMap<&'static str, u64>,
    pub notes: Vec<String>,
}

impl Report {
    pub fn count(&mut self, name: &'static str, more: u64) {
        *self.counts.entry(name).or_default() += more;
    }

    /// Counts what could not be done, and says why, once.
    pub(crate) fn fall_short(&mut self, name: &'static str, more: u64, why: &str) {
        if more > 0 {
            self.complete = false;
            if !self.counts.contains_key(name) {
                self.notes.push(why.to_owned());
            }
            self.count(name, more);
        }
    }
}
