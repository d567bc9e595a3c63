//! Bounds what is fetched, so that no source's backlog stands in front of another's events.
//!
//! While all sources keep up, the reader simply waits when their queues are full. That would stop
//! it for all as soon as one does not, so such a source is held back: its queue has an allowance,
//! past which its lanes are shut.

use std::time::{Duration, Instant};

use super::queue::LaneOrder;
use super::source::Source;
use super::{Schedule, TURN_BYTES};
use crate::apply::Sharing;
use crate::delivery::{Delivery, Lane};

/// For the queues of all sources that are not held back.
const FLOWING_BYTES: usize = 12 << 20;
/// For the queues of those that are. Past it, none of them grows beyond the least allowance.
const HELD_BACK_BYTES: usize = 24 << 20;
const LEAST_ALLOWANCE: usize = 256 << 10;
/// Enough for one fetch from each of a dozen lanes, which are then merged.
const IN_ORDER_ALLOWANCE: usize = 12 << 20;
const USUAL_ALLOWANCE: usize = 8 << 20;
/// A source that is slower than its usual allowance in a second gets this many seconds' work.
const SECONDS_AHEAD: usize = 2;
/// A source that fails for this long, or whose turn takes this long, is not about to make room.
const STUCK_AFTER: Duration = Duration::from_millis(500);
/// A delivery younger than this shows that its source is live, and has no backlog.
const LIVE_AGE_US: i64 = 2_000_000;
const LIVE_FOR: Duration = Duration::from_secs(10);
/// Opening lanes makes the reader fetch megabytes, most of which is dropped if memory is short.
const REOPEN_EVERY: Duration = Duration::from_millis(10);
const REOPEN_EVERY_IF_SHORT: Duration = Duration::from_millis(100);
const ASK_UNREAD_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Intake {
    /// How long the reader has waited for messages in all.
    pub reader_idle: Duration,
    held_back_bytes: usize,
    /// The last two sources that were seen to be live, the later one first.
    live: [Option<(usize, Instant)>; 2],
    reopened: Option<(usize, Instant)>,
    asked_unread: Option<Instant>,
}

impl Intake {
    pub fn is_another_live(&self, index: usize, now: Instant) -> bool {
        self.live.iter().flatten().any(|(other, seen)| *other != index && now - *seen < LIVE_FOR)
    }
}

/// What the reader has done since it last reported.
pub struct Arrivals<'a, 'b> {
    pub deliveries: &'b mut Vec<Delivery<'a>>,
    pub idle: Duration,
    pub now_us: i64,
    /// Whether Kafka has more of a lane, from an offset on.
    pub has_unread: &'b dyn Fn(&Lane, i64) -> bool,
}

impl<'a> Schedule<'a> {
    /// Queues the deliveries. Returns whether the reader may go on, once it has obeyed `orders`.
    pub fn admit(
        &mut self,
        arrivals: Arrivals<'a, '_>,
        orders: &mut Vec<LaneOrder<'a>>,
        now: Instant,
    ) -> bool {
        let Arrivals { deliveries, idle, now_us, has_unread } = arrivals;
        self.intake.reader_idle += idle;
        let mut changed = Vec::new();
        for delivery in deliveries.drain(..) {
            let (index, live) = (delivery.lane.source_index, &mut self.intake.live);
            if now_us - delivery.sent_us < LIVE_AGE_US {
                *live = [
                    Some((index, now)),
                    live.iter().flatten().find(|(other, _)| *other != index).copied(),
                ];
            }
            if changed.last() != Some(&index) {
                changed.push(index);
            }
            self.sources[index].queue.push(delivery, now_us, orders);
        }
        changed.iter().for_each(|&index| self.enter_ring(index));
        let may_go_on = self.bound_queues(orders, now) < FLOWING_BYTES;
        changed.extend(self.reopen_one(orders, now));

        if self.intake.asked_unread.is_none_or(|asked| now - asked > ASK_UNREAD_EVERY) {
            self.intake.asked_unread = Some(now);
            changed.extend(&self.ring);
        }
        changed.sort_unstable();
        changed.dedup();
        for index in changed {
            let source = &mut self.sources[index];
            if source.habits.sharing == Sharing::InOrder {
                source.queue.learn_unread(has_unread, self.intake.reader_idle);
            }
        }
        may_go_on
    }

    /// How many bytes a source may have queued, if it is held back.
    fn allowance(&self, index: usize, now: Instant) -> Option<usize> {
        let source @ Source { habits, queue, .. } = &self.sources[index];
        let is_long = |since: Instant| now - since > STUCK_AFTER;
        let is_stuck = source.unpublished.is_some()
            || habits.events.trouble.as_ref().is_some_and(|(since, _)| is_long(*since));
        let is_in_order = habits.sharing == Sharing::InOrder;
        let usual = if is_in_order { IN_ORDER_ALLOWANCE } else { USUAL_ALLOWANCE };
        if is_stuck {
            return Some(self.least_allowance());
        }
        // It cannot wait for room: its next delivery may be behind what the reader has in hand.
        let must = (is_in_order && queue.lane_count() > 1) || queue.large > 0;
        if self.source_count == 1 {
            return must.then_some(usual);
        }
        match habits.events.rate.filter(|rate| *rate < USUAL_ALLOWANCE) {
            Some(rate) => Some((rate * SECONDS_AHEAD).clamp(self.least_allowance(), usual)),
            None => {
                let is_busy = source.turns > 0 && source.began.is_some_and(is_long);
                let has_backlog = queue.bytes > TURN_BYTES || queue.has_shut_lanes();
                let is_in_the_way = has_backlog && self.intake.is_another_live(index, now);
                (must || is_busy || is_in_the_way).then_some(usual)
            }
        }
    }

    fn least_allowance(&self) -> usize {
        LEAST_ALLOWANCE.min(FLOWING_BYTES / self.source_count)
    }

    /// Trims the queues of the sources that are held back, and returns the size of the others.
    fn bound_queues(&mut self, orders: &mut Vec<LaneOrder<'a>>, now: Instant) -> usize {
        let (is_short, least) =
            (self.intake.held_back_bytes >= HELD_BACK_BYTES, self.least_allowance());
        let (mut flowing, mut held_back) = (0, 0);
        for place in 0..self.ring.len() {
            let index = self.ring[place];
            let (allowance, may_be_large) =
                (self.allowance(index, now), self.large_in_hand != Some(index));
            let Source { queue, kept_bytes, .. } = &mut self.sources[index];
            match allowance {
                Some(allowance) => {
                    let max_bytes =
                        if is_short { allowance.min(least.max(*kept_bytes)) } else { allowance };
                    queue.trim(max_bytes, may_be_large, orders);
                    held_back += queue.bytes.min(allowance);
                }
                None => flowing += queue.bytes,
            }
            *kept_bytes = queue.bytes;
        }
        self.intake.held_back_bytes = held_back;
        flowing
    }

    /// Opens lanes of the next source that is running low, and returns its index.
    fn reopen_one(&mut self, orders: &mut Vec<LaneOrder<'a>>, now: Instant) -> Option<usize> {
        let is_short = self.intake.held_back_bytes >= HELD_BACK_BYTES - USUAL_ALLOWANCE;
        let every = if is_short { REOPEN_EVERY_IF_SHORT } else { REOPEN_EVERY };
        if self.intake.reopened.is_some_and(|(_, at)| now - at < every) {
            return None;
        }
        let last = self.intake.reopened.map_or(0, |(index, _)| index);
        let mut shut = Vec::from_iter(
            self.ring.iter().copied().filter(|&i| self.sources[i].queue.has_shut_lanes()),
        );
        shut.sort_by_key(|&index| (index <= last, index));
        let index = shut.into_iter().find(|&index| {
            let allowance = self.allowance(index, now).unwrap_or(USUAL_ALLOWANCE);
            let queue = &mut self.sources[index].queue;
            let is_low = queue.is_starved() || (!is_short && queue.bytes < allowance / 2);
            // The reader fetches ahead, so a large body is only asked for while none is in hand.
            is_low
                && queue.reopen(
                    allowance.saturating_sub(queue.bytes),
                    self.large_in_hand.is_none(),
                    orders,
                )
        })?;
        self.intake.reopened = Some((index, now));
        Some(index)
    }
}
