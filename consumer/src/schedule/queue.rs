//! The deliveries of one source that are fetched and not yet taken, and how batches are cut from them.
//!
//! A lane whose deliveries are not wanted yet is shut: they are dropped, and fetched again later.

use std::collections::VecDeque;
use std::time::Duration;

use crate::delivery::{Class, Delivery, LARGE_BYTES, Lane};

/// How long the reader may sit idle while a lane is said to have unread messages. After that the
/// lane no longer holds the others back, since its broker may be down.
const UNREAD_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Queue<'a> {
    /// By partition.
    lanes: Vec<LaneQueue<'a>>,
    pub count: usize,
    pub bytes: usize,
    /// How many of its deliveries are large.
    pub large: usize,
}

struct LaneQueue<'a> {
    lane: &'a Lane,
    deliveries: VecDeque<Delivery<'a>>,
    /// A transaction has deliveries of it.
    is_taken: bool,
    /// The offset after the last one that has arrived and was kept.
    next: i64,
    /// No delivery that is still to come has a lower `order_us`.
    clock_us: i64,
    feed: Feed,
    /// Set while Kafka has more: how long the reader had been idle in all when that was learned.
    unread_since: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Feed {
    Open,
    /// With the size of the first delivery that it dropped. If it dropped none, a large one is feared.
    Shut(Option<usize>),
    /// It awaits the very delivery that it dropped, and takes no other in its place.
    Reopened,
}

/// What the reader is to do: stop reading a lane, or with an offset, read it from there.
pub type LaneOrder<'a> = (&'a Lane, Option<i64>);

/// The bounds of a batch.
#[derive(Clone, Copy)]
pub struct Cut {
    pub count: usize,
    pub bytes: usize,
    /// Once it has this many bytes, it leaves the other lanes to other transactions.
    pub share: usize,
    pub may_be_large: bool,
    /// Deliveries are merged by their time of receipt, and none overtakes one that is unread.
    pub is_in_order: bool,
    /// How long the reader has been idle in all.
    pub reader_idle: Duration,
}

impl<'a> Queue<'a> {
    /// In the order of their partitions.
    pub fn add_lane(&mut self, lane: &'a Lane) {
        self.lanes.push(LaneQueue {
            lane,
            deliveries: VecDeque::new(),
            is_taken: false,
            next: lane.start(),
            clock_us: i64::MIN,
            feed: Feed::Open,
            unread_since: (lane.start() < lane.first_end).then_some(Duration::ZERO),
        });
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    fn index_of(&self, lane: &Lane) -> usize {
        let found = self.lanes.binary_search_by_key(&lane.partition, |queue| queue.lane.partition);
        found.expect("the lane is this source's")
    }

    fn count_in(&mut self, delivery: &Delivery<'_>) {
        self.count += 1;
        self.bytes += delivery.bytes();
        self.large += usize::from(delivery.is_large);
    }

    fn count_out(&mut self, delivery: &Delivery<'_>) {
        self.count -= 1;
        self.bytes -= delivery.bytes();
        self.large -= usize::from(delivery.is_large);
    }

    pub fn push(
        &mut self,
        mut delivery: Delivery<'a>,
        now_us: i64,
        orders: &mut Vec<LaneOrder<'a>>,
    ) {
        let index = self.index_of(delivery.lane);
        let queue = &mut self.lanes[index];
        let is_next = match queue.feed {
            Feed::Open => delivery.offset >= queue.next,
            Feed::Shut(_) => false,
            Feed::Reopened => delivery.offset == queue.next,
        };
        if is_next {
            queue.clock_us = queue.clock_us.max(delivery.order_us.min(now_us));
            (queue.feed, queue.next, queue.unread_since) = (Feed::Open, delivery.offset + 1, None);
            delivery.order_us = queue.clock_us;
            // The reader would fetch further ones, only for them to be dropped.
            if delivery.is_large {
                queue.feed = Feed::Shut(None);
                orders.push((queue.lane, None));
            }
            self.count_in(&delivery);
            self.lanes[index].deliveries.push_back(delivery);
        }
    }

    /// `has_unread` says whether Kafka has more of a lane, from an offset on.
    pub fn learn_unread(&mut self, has_unread: impl Fn(&Lane, i64) -> bool, reader_idle: Duration) {
        for queue in &mut self.lanes {
            let has_more = queue.feed != Feed::Open || has_unread(queue.lane, queue.next);
            queue.unread_since = has_more.then(|| queue.unread_since.unwrap_or(reader_idle));
        }
    }

    /// The lane, among those that no transaction has, whose first delivery is the earliest.
    fn earliest(&self) -> Option<(usize, &Delivery<'a>)> {
        let free = self.lanes.iter().enumerate().filter(|(_, queue)| !queue.is_taken);
        let firsts = free.filter_map(|(index, queue)| Some((index, queue.deliveries.front()?)));
        firsts.min_by_key(|(_, first)| first.order_us)
    }

    /// Whether a delivery that is still to come may belong before one of this time.
    fn may_precede(&self, order_us: i64, reader_idle: Duration) -> bool {
        self.lanes.iter().filter(|queue| queue.deliveries.is_empty()).any(|queue| {
            let is_awaited = matches!(queue.feed, Feed::Shut(_))
                || queue.unread_since.is_some_and(|since| reader_idle - since < UNREAD_PATIENCE);
            is_awaited && queue.clock_us < order_us
        })
    }

    /// The delivery that the next batch would start with, and its lane's index.
    pub fn first(&self, cut: &Cut) -> Option<(usize, &Delivery<'a>)> {
        self.earliest().filter(|(_, first)| {
            (cut.may_be_large || !first.is_large)
                && !(cut.is_in_order && self.may_precede(first.order_us, cut.reader_idle))
        })
    }

    pub fn free_bytes(&self) -> usize {
        let free = self.lanes.iter().filter(|queue| !queue.is_taken);
        free.flat_map(|queue| &queue.deliveries).take(1024).map(Delivery::bytes).sum()
    }

    /// Moves deliveries of one class to `batch`, and returns their size. A large one goes alone.
    /// Their lanes stay taken until `release`.
    pub fn take(&mut self, class: Class, cut: &Cut, batch: &mut Vec<Delivery<'a>>) -> usize {
        let (start, mut bytes) = (batch.len(), 0);
        let fits = |batch: &[Delivery<'_>], bytes: usize, next: &Delivery<'_>| {
            let is_within = batch.len() - start < cut.count && bytes + next.bytes() <= cut.bytes;
            let is_shared = |first: &Delivery<'_>| is_within && !first.is_large && !next.is_large;
            next.class == class && batch.first().is_none_or(is_shared)
        };
        while let Some((index, _)) =
            self.first(cut).filter(|(_, first)| bytes < cut.share && fits(batch, bytes, first))
        {
            while let Some(next) =
                self.lanes[index].deliveries.pop_front_if(|next| fits(batch, bytes, next))
            {
                bytes += next.bytes();
                self.count_out(&next);
                batch.push(next);
                if cut.is_in_order {
                    break;
                }
            }
            self.lanes[index].is_taken = !cut.is_in_order;
        }
        for delivery in &batch[start..] {
            let index = self.index_of(delivery.lane);
            self.lanes[index].is_taken = true;
        }
        bytes
    }

    pub fn release(&mut self, lane: &Lane) {
        let index = self.index_of(lane);
        let queue = &mut self.lanes[index];
        queue.is_taken = false;
        // Or every lane would keep the room that its largest backlog took.
        if queue.deliveries.is_empty() {
            queue.deliveries = VecDeque::new();
        }
    }

    /// For a delivery that was taken and not stored. The last of a batch comes back first.
    pub fn put_back(&mut self, delivery: Delivery<'a>) {
        let index = self.index_of(delivery.lane);
        self.count_in(&delivery);
        self.lanes[index].deliveries.push_front(delivery);
    }

    /// Drops the latest deliveries, until the rest fit in `max_bytes` or only one is left. A large
    /// one is only left if it `may_be_large`.
    pub fn trim(&mut self, max_bytes: usize, may_be_large: bool, orders: &mut Vec<LaneOrder<'a>>) {
        while self.bytes > max_bytes && (self.count > 1 || (self.large > 0 && !may_be_large)) {
            let last_us =
                |queue: &&mut LaneQueue<'_>| queue.deliveries.back().map(|last| last.order_us);
            let queue = self.lanes.iter_mut().max_by_key(last_us).expect("there are deliveries");
            let dropped = queue.deliveries.pop_back().expect("there are deliveries");
            if !matches!(queue.feed, Feed::Shut(_)) {
                orders.push((queue.lane, None));
            }
            queue.feed = Feed::Shut(Some(dropped.bytes()));
            (queue.next, queue.clock_us) = (dropped.offset, dropped.order_us);
            self.count_out(&dropped);
        }
    }

    pub fn has_shut_lanes(&self) -> bool {
        self.lanes.iter().any(|queue| matches!(queue.feed, Feed::Shut(_)))
    }

    /// Whether a lane is shut and empty although its next delivery is due before all that are here.
    pub fn is_starved(&self) -> bool {
        let firsts = self.lanes.iter().filter_map(|queue| queue.deliveries.front());
        let earliest_us = firsts.map(|first| first.order_us).min().unwrap_or(i64::MAX);
        self.lanes.iter().any(|queue| {
            matches!(queue.feed, Feed::Shut(_))
                && queue.deliveries.is_empty()
                && queue.clock_us < earliest_us
        })
    }

    /// Opens the shut lanes that are due first, as many as have room for a delivery in `room` bytes,
    /// and at least one if it is starved. Returns whether it opened any.
    pub fn reopen(
        &mut self,
        room: usize,
        may_be_large: bool,
        orders: &mut Vec<LaneOrder<'a>>,
    ) -> bool {
        let is_starved = self.is_starved();
        let (mut lanes, mut asked) = (Vec::from_iter(&mut self.lanes), 0);
        lanes.sort_by_key(|queue| queue.clock_us);
        for queue in lanes {
            let Feed::Shut(dropped) = queue.feed else { continue };
            let (bytes, feed) = dropped
                .map_or((room.max(LARGE_BYTES), Feed::Open), |bytes| (bytes, Feed::Reopened));
            // What would only be dropped again is not fetched.
            let fits = asked + bytes <= room || (asked == 0 && (is_starved || dropped.is_none()));
            if !fits || (bytes >= LARGE_BYTES && !may_be_large) {
                break;
            }
            (asked, queue.feed, queue.unread_since) = (asked + bytes, feed, None);
            orders.push((queue.lane, Some(queue.next)));
        }
        asked > 0
    }
}
