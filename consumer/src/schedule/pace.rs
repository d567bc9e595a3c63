//! How large the next turn of some work is and when it may start, going by how the last ones went.

use std::time::{Duration, Instant};

use crate::policy::Remedy;

/// The most deliveries, or rows, in a turn.
pub const MAX_COUNT: usize = 4096;
/// For work that may be slow, until it has shown its speed.
pub const FIRST_COUNT: usize = 8;
/// How long a turn is meant to take.
const TURN_TIME: Duration = Duration::from_millis(250);
/// With a distant or slow database turns last longer, so that commits stay a small part of them.
const COMMITS_IN_A_TURN: u32 = 16;
/// Some cost is the same for one delivery as for many, such as that of rewriting a large record.
/// So a turn may take this many times as long as one for a single delivery, up to a limit.
const SINGLES_IN_A_TURN: u32 = 3;
const LONGEST_TURN: Duration = Duration::from_millis(2500);
/// A shorter turn says little about speed, and delays nobody.
const NOTICEABLE: Duration = Duration::from_millis(100);
const SLOW_BYTES_A_SECOND: usize = 1 << 20;
const LOCK_RETRY: Duration = Duration::from_millis(50);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Pace {
    pub count: usize,
    /// Its last turn kept a connection long and got little done.
    pub is_slow: bool,
    /// Bytes a second, if the last turn took long enough to tell.
    pub rate: Option<usize>,
    /// How long the last turn for a single delivery or row took.
    single: Duration,
    /// Since when no turn has committed, and the remedy that says best why.
    pub trouble: Option<(Instant, Remedy)>,
    pub not_before: Option<Instant>,
}

/// A turn that has committed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// How many it was given, and how many of those it did.
    pub taken: usize,
    pub done: usize,
    pub bytes: usize,
    /// Up to the commit.
    pub work: Duration,
    pub commit: Duration,
}

impl Pace {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            is_slow: false,
            rate: None,
            single: Duration::ZERO,
            trouble: None,
            not_before: None,
        }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.not_before.is_none_or(|time| now >= time)
    }

    pub fn succeeded(&mut self, Progress { taken, done, bytes, work, commit }: Progress) {
        let single = if done == 1 { work } else { self.single };
        let aim = (commit * COMMITS_IN_A_TURN)
            .max(single * SINGLES_IN_A_TURN)
            .clamp(TURN_TIME, LONGEST_TURN);
        let fitting =
            (done as f64 * aim.div_duration_f64(work.max(Duration::from_micros(1)))) as usize;
        let count = match done {
            0 => self.count,
            _ if work > aim => fitting,
            // What it left over would only be looked up again and again.
            _ if done < taken => 2 * done,
            _ => self.count.max(fitting.min(2 * done)),
        };
        let rate = (work > NOTICEABLE.max(commit * COMMITS_IN_A_TURN / 2))
            .then(|| (bytes as f64 / work.as_secs_f64()) as usize);
        let is_slow = rate.is_some_and(|rate| rate < SLOW_BYTES_A_SECOND);
        *self = Self { is_slow, rate, single, ..Self::new(count.clamp(1, MAX_COUNT)) };
    }

    /// For a turn of `taken` deliveries or rows that began at `began`.
    pub fn failed(&mut self, remedy: &Remedy, taken: usize, began: Instant, now: Instant) {
        let (since, is_first) =
            (self.trouble.as_ref().map_or(began, |(since, _)| *since), self.trouble.is_none());
        let narrower = (taken / 4).max(1);
        let (count, wait) = match remedy {
            Remedy::Repeat | Remedy::MakeRoom | Remedy::Refuse(_) => return,
            Remedy::Narrow | Remedy::Restart => (narrower, Duration::ZERO),
            Remedy::SlowDown => (1, Duration::ZERO),
            Remedy::Wait(_) => (narrower, if is_first { Duration::ZERO } else { LOCK_RETRY }),
            Remedy::Pause(_) => {
                (self.count.min(FIRST_COUNT), (now - since).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
            }
        };
        let earlier = self.trouble.take().filter(|_| *remedy == Remedy::Narrow);
        self.trouble = earlier.or_else(|| Some((since, remedy.clone())));
        (self.count, self.not_before, self.is_slow) =
            (count, Some(now + wait), now - began > NOTICEABLE);
    }
}
