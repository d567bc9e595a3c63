//! One source, as the schedule sees it.

use std::time::{Duration, Instant};

use super::pace::{FIRST_COUNT, MAX_COUNT, Pace};
use super::queue::Queue;
use crate::apply::{Chore, Sharing};
use crate::policy::Remedy;

/// Waiting for a lock is normal for a moment.
const LOCKED_AFTER: Duration = Duration::from_secs(5);
const SLOW_AFTER: Duration = Duration::from_secs(30);

/// What has been learned of a source's speed and troubles. It outlasts the pipelines.
#[derive(Debug, Clone)]
pub struct Habits {
    pub(super) sharing: Sharing,
    pub(super) events: Pace,
    pub(super) chores: Pace,
}

impl Habits {
    pub fn new(has_tables_or_sql: bool) -> Self {
        // The strictest way holds until the steps have been checked.
        let (sharing, count) = if has_tables_or_sql {
            (Sharing::InOrder, FIRST_COUNT)
        } else {
            (Sharing::Plain, MAX_COUNT)
        };
        Self { sharing, events: Pace::new(count), chores: Pace::new(FIRST_COUNT) }
    }
}

pub struct Source<'a> {
    pub queue: Queue<'a>,
    pub habits: Habits,
    /// The chores that are due, the next one first.
    pub chores: Vec<Chore>,
    /// Its last turn was a chore.
    pub was_chore_last: bool,
    /// Until then its deliveries go before its chores.
    pub chores_yield_until: Option<Instant>,
    /// How many of its turns are running, and when the last began.
    pub turns: usize,
    pub began: Option<Instant>,
    /// The Postgres process of its running turn, if that was asked for.
    pub process: Option<i32>,
    /// It has been in a failed turn, and shares none until then.
    pub apart_until: Option<Instant>,
    /// Since when and why Kafka refuses what it has stored.
    pub unpublished: Option<(Instant, String)>,
    /// The size of its queue when that was last bounded.
    pub kept_bytes: usize,
    pub is_in_ring: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StallCause {
    Paused,
    Locked,
    Slow,
}

/// A source that has work to do, and makes no progress.
#[derive(Debug, Clone)]
pub struct Stall {
    pub source_index: usize,
    pub since: Instant,
    pub cause: StallCause,
    /// What Postgres or Kafka has said, if anything.
    pub detail: String,
    /// The Postgres process that is working for it now, if known.
    pub process: Option<i32>,
}

impl StallCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::Locked => "locked",
            Self::Slow => "slow",
        }
    }

    /// How long it has to last before it is reported.
    pub fn patience(self) -> Duration {
        match self {
            Self::Paused => Duration::ZERO,
            Self::Locked => LOCKED_AFTER,
            Self::Slow => SLOW_AFTER,
        }
    }
}

impl<'a> Source<'a> {
    pub fn new(queue: Queue<'a>, mut habits: Habits) -> Self {
        if queue.lane_count() == 0 {
            (habits.events.trouble, habits.chores.trouble) = (None, None);
        }
        // A chore also checks the steps, so a misfit shows before the first event.
        let has_steps = queue.lane_count() > 0 && habits.sharing != Sharing::Plain;
        Self {
            queue,
            habits,
            chores: if has_steps { vec![Chore::Retry, Chore::Fill] } else { Vec::new() },
            was_chore_last: false,
            chores_yield_until: None,
            turns: 0,
            began: None,
            process: None,
            apart_until: None,
            unpublished: None,
            kept_bytes: 0,
            is_in_ring: false,
        }
    }

    pub fn has_work(&self) -> bool {
        self.queue.count > 0 || !self.chores.is_empty() || self.queue.has_shut_lanes()
    }

    /// Whether its events may share a turn with those of other sources.
    pub fn shares_turns(&self, now: Instant) -> bool {
        let Habits { sharing, events, .. } = &self.habits;
        *sharing == Sharing::Plain
            && events.trouble.is_none()
            && !events.is_slow
            && self.apart_until.is_none_or(|until| now >= until)
    }

    /// How many turns may store its deliveries side by side.
    pub fn most_turns(&self) -> usize {
        let Habits { sharing, events, .. } = &self.habits;
        match sharing {
            _ if events.is_slow || events.trouble.is_some() => 1,
            Sharing::InOrder => 1,
            Sharing::Related => 2,
            Sharing::Plain | Sharing::ByLane => usize::MAX,
        }
    }

    /// However short it has been so far.
    pub fn stall(&self, source_index: usize) -> Option<Stall> {
        let Habits { events, chores, .. } = &self.habits;
        let running = self.began.filter(|_| self.turns > 0).map(|began| (began, Remedy::SlowDown));
        let unpublished =
            self.unpublished.clone().map(|(since, cause)| (since, Remedy::Pause(cause)));
        let (since, remedy) =
            unpublished.or(events.trouble.clone()).or(chores.trouble.clone()).or(running)?;
        let (cause, detail) = match remedy {
            Remedy::Pause(cause) => (StallCause::Paused, cause),
            Remedy::Wait(cause) => (StallCause::Locked, cause),
            _ => (StallCause::Slow, String::new()),
        };
        Some(Stall { source_index, since, cause, detail, process: self.process })
    }
}
