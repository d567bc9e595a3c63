//! Who may call a source, and how often.

use std::num::NonZeroU32;
use std::ops::Range;

use crate::source_keys::SourceTable;
use crate::values::{List, Network};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RateLimit {
    pub per_second: f64,
    /// How many requests may come at once.
    pub burst: u32,
}

#[derive(Debug, Clone)]
pub struct Access {
    /// `None` lets every address in.
    pub allow: Option<List<Network>>,
    pub rate_limit: Option<RateLimit>,
}

impl Access {
    pub(super) fn new(table: &SourceTable) -> Result<Self, (Range<usize>, &'static str)> {
        if let Some(allow) = table.allow.as_ref().filter(|allow| allow.get_ref().is_empty()) {
            return Err((allow.span(), "an empty `allow` would refuse every request"));
        }
        let rate_limit = match (&table.rate_limit, &table.burst) {
            (None, None) => None,
            (None, Some(burst)) => return Err((burst.span(), "`burst` needs a `rate_limit`")),
            (Some(rate), _) if !(0.001..=1e9).contains(rate.get_ref()) => {
                return Err((rate.span(), "`rate_limit` is requests a second, at least 0.001"));
            }
            (Some(rate), burst) => {
                let per_second = *rate.get_ref();
                let burst = burst.as_ref().map(|burst| *burst.get_ref());
                let burst = burst.map_or(per_second.ceil() as u32, NonZeroU32::get);
                Some(RateLimit { per_second, burst })
            }
        };
        Ok(Self { allow: table.allow.as_ref().map(|allow| allow.get_ref().clone()), rate_limit })
    }
}
