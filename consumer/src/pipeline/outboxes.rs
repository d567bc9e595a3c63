//! The deliveries that are stored and not yet published, by publisher. It reads no clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::delivery::Delivery;

/// No turn starts while this much waits or is being published.
const MAX_DELIVERIES: usize = 12_288;
const MAX_BYTES: usize = 12 << 20;
/// A transaction costs the broker about a millisecond, however little it holds. So those that hold
/// a trickle start this far apart on average, over all publishers.
const SPACING: Duration = Duration::from_millis(5);
/// A publisher that has begun no transaction for this long takes no share of that.
const ACTIVE_FOR: Duration = Duration::from_millis(250);

pub struct Outboxes<'a> {
    boxes: Vec<Outbox<'a>>,
    /// By source and publisher: why Kafka refuses what that one has of it.
    refusals: BTreeMap<(usize, usize), String>,
}

#[derive(Default)]
struct Outbox<'a> {
    deliveries: Vec<Delivery<'a>>,
    waiting: Amount,
    in_hand: Amount,
    began: Option<Instant>,
}

#[derive(Default, Clone, Copy)]
struct Amount {
    count: usize,
    /// Without a large delivery, which has a bound of its own.
    bytes: usize,
    has_large: bool,
}

impl<'a> Outboxes<'a> {
    pub fn new(publishers: usize) -> Self {
        let boxes = (0..publishers).map(|_| Outbox::default()).collect();
        Self { boxes, refusals: BTreeMap::new() }
    }

    fn sum(&self, of: fn(&Amount) -> usize) -> usize {
        self.boxes.iter().map(|outbox| of(&outbox.waiting) + of(&outbox.in_hand)).sum()
    }

    /// Whether they hold less than this fraction of their bounds.
    fn are_below(&self, divisor: usize) -> bool {
        self.sum(|amount| amount.count) < MAX_DELIVERIES / divisor
            && self.sum(|amount| amount.bytes) < MAX_BYTES / divisor
    }

    pub fn have_room(&self) -> bool {
        self.are_below(1)
    }

    pub fn are_busy(&self) -> bool {
        self.sum(|amount| amount.count) > 0
    }

    pub fn has_waiting(&self, publisher: usize) -> bool {
        self.boxes[publisher].waiting.count > 0
    }

    pub fn put(&mut self, stored: Vec<Delivery<'a>>) {
        for delivery in stored {
            let Outbox { deliveries, waiting, .. } = &mut self.boxes[delivery.lane.publisher];
            waiting.count += 1;
            waiting.bytes += if delivery.is_large { 0 } else { delivery.bytes() };
            waiting.has_large |= delivery.is_large;
            deliveries.push(delivery);
        }
    }

    /// All that waits for a publisher. It counts until `finish`.
    pub fn take(&mut self, publisher: usize, now: Instant) -> Vec<Delivery<'a>> {
        let outbox = &mut self.boxes[publisher];
        outbox.in_hand = std::mem::take(&mut outbox.waiting);
        outbox.began = (outbox.in_hand.count > 0).then_some(now).or(outbox.began);
        std::mem::take(&mut outbox.deliveries)
    }

    /// When the publisher should `finish`, if that is not at once.
    pub fn rest_until(&self, publisher: usize, now: Instant) -> Option<Instant> {
        let Outbox { in_hand, began, .. } = &self.boxes[publisher];
        let began_times = self.boxes.iter().filter_map(|outbox| outbox.began);
        let active = began_times.filter(|began| now - *began < ACTIVE_FOR).count();
        let is_trickle = !in_hand.has_large && self.are_below(8);
        Some((*began)? + SPACING * active as u32).filter(|until| is_trickle && *until > now)
    }

    /// Returns whether what the publisher last took held a large delivery.
    pub fn finish(&mut self, publisher: usize) -> bool {
        std::mem::take(&mut self.boxes[publisher].in_hand).has_large
    }

    /// Notes whether Kafka refuses one publisher's deliveries of a source. Returns why it refuses
    /// any publisher's.
    pub fn set_refusal(
        &mut self,
        (source_index, publisher): (usize, usize),
        cause: Option<String>,
    ) -> Option<String> {
        self.refusals.remove(&(source_index, publisher));
        self.refusals.extend(cause.map(|cause| ((source_index, publisher), cause)));
        let mut causes = self.refusals.range((source_index, 0)..(source_index + 1, 0));
        causes.next().map(|(_, cause)| cause.clone())
    }
}

#[cfg(test)]
mod tests {
    use hookgate_core::envelope::{Effect, Envelope};

    use super::*;
    use crate::delivery::Lane;

    fn lanes() -> [Lane; 2] {
        [0, 1].map(|publisher| Lane { publisher, ..Lane::default() })
    }

    fn delivery(lane: &Lane, bytes: usize) -> Delivery<'_> {
        let envelope = Envelope {
            event_id: "e".into(),
            event_type: "t".into(),
            received_us: 0,
            content_type: "".into(),
            record: None,
            effect: Effect::None,
            kept: Vec::new(),
        };
        Delivery::new(lane, 0, envelope, vec![0; bytes])
    }

    #[test]
    fn what_is_being_published_counts_towards_the_bound_and_a_backlog_never_rests() {
        let (lanes, now, mut outboxes) = (lanes(), Instant::now(), Outboxes::new(2));
        outboxes.put((0..16).map(|n| delivery(&lanes[n % 2], MAX_BYTES / 16)).collect());
        assert_eq!([0, 1].map(|publisher| outboxes.take(publisher, now).len()), [8, 8]);
        assert!(!outboxes.have_room() && outboxes.rest_until(0, now).is_none());
        outboxes.finish(0);
        assert!(outboxes.have_room() && outboxes.are_busy());
    }

    #[test]
    fn a_trickle_rests_longer_the_more_publishers_have_one() {
        let (lanes, now, mut outboxes) = (lanes(), Instant::now(), Outboxes::new(2));
        for (lane, active) in lanes.iter().zip(1..) {
            outboxes.put(vec![delivery(lane, 10)]);
            outboxes.take(lane.publisher, now);
            assert_eq!(outboxes.rest_until(0, now), Some(now + SPACING * active));
        }
    }

    #[test]
    fn a_source_stays_refused_until_every_publisher_gets_through() {
        let mut outboxes = Outboxes::new(2);
        let cause = || Some("too large".to_owned());
        assert_eq!(outboxes.set_refusal((3, 0), cause()), cause());
        assert_eq!(outboxes.set_refusal((3, 1), None), cause());
        assert_eq!(outboxes.set_refusal((2, 0), None), None);
        assert_eq!(outboxes.set_refusal((3, 0), None), None);
    }
}
