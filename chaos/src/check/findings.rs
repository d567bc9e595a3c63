//! Broken promises, counted by kind and by place.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// An event that got a 2xx, or showed in one place, has not taken effect in another.
    Lost,
    Repeated,
    /// An older event stands where a newer one should.
    Regressed,
    /// As `Regressed`, where the newer one is a delete.
    Revived,
    /// Anything else: other bytes, another outcome, an event that no one sent.
    Wrong,
}

impl Breach {
    pub(crate) const ALL: [Self; 5] =
        [Self::Lost, Self::Repeated, Self::Regressed, Self::Revived, Self::Wrong];

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// For each breach and place, a count and the first case.
#[derive(Debug, Clone, Default)]
pub struct Findings(BTreeMap<(Breach, &'static str), (u64, String)>);

impl Findings {
    pub(crate) fn add(&mut self, breach: Breach, place: &'static str, case: impl fmt::Display) {
        self.0.entry((breach, place)).or_insert_with(|| (0, case.to_string())).0 += 1;
    }

    pub fn count(&self, breach: Breach) -> u64 {
        self.0.iter().filter(|((kind, _), _)| *kind == breach).map(|(_, (count, _))| count).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = Breach::ALL.map(|breach| format!("{} {}", self.count(breach), breach.name()));
        write!(out, "{}", totals.join(", "))?;
        for ((breach, place), (count, case)) in &self.0 {
            write!(out, "\n  {count} {} in {place}, such as {case}", breach.name())?;
        }
        Ok(())
    }
}
