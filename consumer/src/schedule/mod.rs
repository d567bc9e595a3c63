//! Which source gets a connection next, and with how much work. It does no I/O and reads no clock.
//!
//! A turn is one transaction. Sources that have work stand in a ring; the first that can start gets
//! the next turn, and goes to the back. Slow turns never have every connection.

mod intake;
mod pace;
mod queue;
mod source;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub use intake::Arrivals;
use intake::Intake;
use pace::MAX_COUNT;
pub use pace::Progress;
pub use queue::LaneOrder;
use queue::{Cut, Queue};
use source::Source;
pub use source::{Habits, Stall, StallCause};

use crate::apply::{Chore, Sharing};
use crate::delivery::{Class, Delivery, Lane};
use crate::policy::Remedy;

const TURN_BYTES: usize = 2 << 20;
/// Below this, a further transaction for the same source costs Postgres more than it saves.
const WORTH_A_TURN: usize = 512 << 10;
/// Fewer deliveries than this are a trickle. One would cost Postgres many small transactions,
/// only to wait for the publisher afterwards, so it is left to gather for up to `GATHER`.
const TRICKLE: usize = 512;
const GATHER: Duration = Duration::from_millis(30);
/// A turn that has run for this long counts as slow, whatever was expected.
const OVERDUE: Duration = Duration::from_millis(500);
/// Beside a backlog, chores rest for this many times as long as they work. Most rows that wait are
/// written by that backlog anyway.
const CHORES_YIELD: u32 = 9;
/// How long a source that was in a failed turn has its turns to itself.
const APART: Duration = Duration::from_secs(2);

pub struct Schedule<'a> {
    /// In the order of the config.
    sources: Vec<Source<'a>>,
    /// How many of them have lanes here.
    source_count: usize,
    ring: VecDeque<usize>,
    connections: usize,
    running: Vec<Slot>,
    /// When the last turn began that sources could share.
    shared_began: Option<Instant>,
    intake: Intake,
    /// The source of the large delivery that is being stored or published.
    large_in_hand: Option<usize>,
}

/// What the schedule keeps of a running turn.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Slot {
    began: Instant,
    is_slow: bool,
    is_shared: bool,
}

pub struct Turn<'a> {
    /// Of its deliveries, or of its chore.
    pub sources: Vec<usize>,
    pub batch: Vec<Delivery<'a>>,
    /// In place of a batch: what to do, and on how many rows.
    pub chore: Option<(Chore, usize)>,
    slot: Slot,
}

impl Turn<'_> {
    /// How many deliveries or rows it is about.
    pub fn size(&self) -> usize {
        self.chore.map_or(self.batch.len(), |(_, rows)| rows)
    }

    /// Its source is known to be slow or locked out, and a connection is left for the others.
    pub fn is_slow(&self) -> bool {
        self.slot.is_slow
    }
}

/// How a turn went, if it committed.
#[derive(Default)]
pub struct Success {
    pub progress: Progress,
    pub sharing: Option<Sharing>,
    pub has_more_rows: bool,
}

impl<'a> Schedule<'a> {
    /// `lanes` are in the order of their keys, and `habits` in that of the config.
    pub fn new(lanes: &'a [Lane], habits: &[Habits], connections: usize) -> Self {
        let mut queues: Vec<_> = habits.iter().map(|_| Queue::default()).collect();
        lanes.iter().for_each(|lane| queues[lane.source_index].add_lane(lane));
        let mut schedule = Self {
            source_count: queues.iter().filter(|queue| queue.lane_count() > 0).count().max(1),
            sources: queues
                .into_iter()
                .zip(habits)
                .map(|(queue, habits)| Source::new(queue, habits.clone()))
                .collect(),
            ring: VecDeque::new(),
            connections,
            running: Vec::new(),
            shared_began: None,
            intake: Intake::default(),
            large_in_hand: None,
        };
        (0..habits.len()).for_each(|index| schedule.enter_ring(index));
        schedule
    }

    pub fn into_habits(self) -> Vec<Habits> {
        self.sources.into_iter().map(|source| source.habits).collect()
    }

    pub fn has_work(&self) -> bool {
        !self.ring.is_empty()
    }

    fn enter_ring(&mut self, index: usize) {
        let source = &mut self.sources[index];
        if source.has_work() && !std::mem::replace(&mut source.is_in_ring, true) {
            self.ring.push_back(index);
        }
    }

    pub fn call_for(&mut self, index: usize, chore: Chore) {
        let chores = &mut self.sources[index].chores;
        if !chores.contains(&chore) {
            chores.push(chore);
        }
        self.enter_ring(index);
    }

    /// With a cause, the source gets no turn until this is called without one.
    pub fn set_unpublished(&mut self, index: usize, cause: Option<String>, now: Instant) {
        let unpublished = &mut self.sources[index].unpublished;
        *unpublished =
            cause.map(|cause| (unpublished.as_ref().map_or(now, |(since, _)| *since), cause));
    }

    /// Once the large delivery is published, the next may be stored.
    pub fn release_large(&mut self) {
        self.large_in_hand = None;
    }

    pub fn set_process(&mut self, turn: &Turn<'_>, process: i32) {
        self.sources[turn.sources[0]].process = Some(process);
    }

    pub fn stalls(&self) -> Vec<Stall> {
        self.sources.iter().enumerate().filter_map(|(index, source)| source.stall(index)).collect()
    }

    pub fn next_turn(&mut self, is_publishing: bool, now: Instant) -> Option<Turn<'a>> {
        let sharing = self
            .ring
            .iter()
            .map(|&index| &self.sources[index])
            .filter(|source| source.shares_turns(now));
        let shared = sharing
            .fold((0, 0), |sum, source| (sum.0 + source.queue.count, sum.1 + source.queue.bytes));
        let turn = (0..self.ring.len()).find_map(|place| {
            let index = self.ring[place];
            match self.has_chore_due(index, now) {
                true => self.start_chore(index, now),
                false if self.gathers(index, shared, is_publishing, now) => None,
                false => self.start_batch(index, now),
            }
        })?;
        self.running.push(turn.slot);
        self.ring.retain(|index| !turn.sources.contains(index));
        for &index in &turn.sources {
            let source = &mut self.sources[index];
            (source.turns, source.began, source.is_in_ring) = (source.turns + 1, Some(now), false);
            source.was_chore_last = turn.chore.is_some();
            self.enter_ring(index);
        }
        Some(turn)
    }

    fn has_chore_due(&self, index: usize, now: Instant) -> bool {
        let source @ Source { habits, queue, .. } = &self.sources[index];
        let has_backlog = || {
            source.turns > 0
                || (habits.events.is_due(now) && queue.first(&self.cut(index)).is_some())
        };
        let yields =
            source.was_chore_last || source.chores_yield_until.is_some_and(|until| now < until);
        !source.chores.is_empty()
            && habits.chores.is_due(now)
            && self.has_room_for(habits.chores.is_slow, now)
            && !(yields && has_backlog())
    }

    /// `shared` is the number and the size of the deliveries that could share a turn.
    fn gathers(
        &self,
        index: usize,
        shared: (usize, usize),
        is_publishing: bool,
        now: Instant,
    ) -> bool {
        let source = &self.sources[index];
        let ((count, bytes), began, is_busy) = match source.shares_turns(now) {
            true => (shared, self.shared_began, self.running.iter().any(|slot| slot.is_shared)),
            false => ((source.queue.count, source.queue.bytes), source.began, false),
        };
        let is_trickle = count < TRICKLE.min(source.habits.events.count) && bytes < TURN_BYTES / 2;
        is_trickle && (is_publishing || is_busy) && began.is_some_and(|began| now - began < GATHER)
    }

    fn has_room_for(&self, is_slow: bool, now: Instant) -> bool {
        let slow = self.running.iter().filter(|slot| slot.is_slow || now - slot.began > OVERDUE);
        !is_slow || slow.count() < (self.connections - 1).max(1)
    }

    fn start_chore(&mut self, index: usize, now: Instant) -> Option<Turn<'a>> {
        let Source { turns, habits, .. } = &self.sources[index];
        let (is_slow, rows) = (habits.chores.is_slow, habits.chores.count);
        (*turns == 0).then(|| Turn {
            sources: vec![index],
            batch: Vec::new(),
            chore: Some((self.sources[index].chores.remove(0), rows)),
            slot: Slot { began: now, is_slow, is_shared: false },
        })
    }

    fn cut(&self, index: usize) -> Cut {
        let source @ Source { habits: Habits { sharing, events, .. }, queue, .. } =
            &self.sources[index];
        let side_by_side = source.most_turns().min(self.connections);
        Cut {
            share: if side_by_side > 1 {
                WORTH_A_TURN.max(queue.bytes / side_by_side)
            } else {
                usize::MAX
            },
            count: events.count,
            bytes: TURN_BYTES,
            may_be_large: self.large_in_hand.is_none(),
            is_in_order: *sharing == Sharing::InOrder,
            reader_idle: self.intake.reader_idle,
        }
    }

    /// The first delivery of the batch that the source could start now.
    fn first_to_store(&self, index: usize, now: Instant) -> Option<&Delivery<'a>> {
        let source @ Source { habits, queue, turns, .. } = &self.sources[index];
        // A second turn would block on the same lock as the first, so it leaves a connection free.
        let is_worth_another = || {
            let is_last = self.running.len() + 1 >= self.connections;
            !source.was_chore_last
                && queue.free_bytes() >= WORTH_A_TURN
                && !(is_last && self.intake.is_another_live(index, now))
        };
        let may_start = habits.events.is_due(now)
            && source.unpublished.is_none()
            && *turns < source.most_turns()
            && (*turns == 0 || is_worth_another())
            && self.has_room_for(habits.events.is_slow, now);
        Some(may_start.then(|| queue.first(&self.cut(index)))??.1)
    }

    fn start_batch(&mut self, index: usize, now: Instant) -> Option<Turn<'a>> {
        let Delivery { class, is_large, .. } = *self.first_to_store(index, now)?;
        let (cut, source) = (self.cut(index), &mut self.sources[index]);
        let is_shared = source.shares_turns(now) && class == Class::Event && !is_large;
        let slot = Slot { began: now, is_slow: source.habits.events.is_slow, is_shared };
        let (mut sources, mut batch) = (vec![index], Vec::new());
        let mut bytes = source.queue.take(class, &cut, &mut batch);
        self.large_in_hand = self.large_in_hand.or(is_large.then_some(index));
        if is_shared {
            self.shared_began = Some(now);
            for place in 0..self.ring.len() {
                let (other, count) = (self.ring[place], batch.len());
                if other != index
                    && self.sources[other].shares_turns(now)
                    && self.first_to_store(other, now).is_some()
                {
                    let cut = self.cut(other);
                    let cut = Cut {
                        count: cut.count.min(MAX_COUNT - count),
                        bytes: TURN_BYTES.saturating_sub(bytes),
                        ..cut
                    };
                    bytes += self.sources[other].queue.take(class, &cut, &mut batch);
                    sources.extend((batch.len() > count).then_some(other));
                }
            }
        }
        Some(Turn { sources, batch, chore: None, slot })
    }

    /// Returns the deliveries that the turn has stored, and queues the others again.
    pub fn end_turn(
        &mut self,
        turn: Turn<'a>,
        result: Result<Success, Remedy>,
        now: Instant,
    ) -> Vec<Delivery<'a>> {
        let (size, Turn { sources, mut batch, chore, slot }) = (turn.size(), turn);
        let place = self.running.iter().position(|running| *running == slot);
        self.running.swap_remove(place.expect("the turn is running"));
        for run in batch.chunk_by(|a, b| std::ptr::eq(a.lane, b.lane)) {
            self.sources[run[0].lane.source_index].queue.release(run[0].lane);
        }
        let stored = result.as_ref().map_or(0, |success| success.progress.done).min(batch.len());
        if stored == 0 && batch.first().is_some_and(|first| first.is_large) {
            self.release_large();
        }
        match (&result, batch.first_mut()) {
            (Err(Remedy::MakeRoom), Some(first)) => first.is_large = true,
            (Err(Remedy::Refuse(reason)), Some(first)) => first.refused = Some(reason.clone()),
            _ => {}
        }
        for delivery in batch.drain(stored..).rev() {
            self.sources[delivery.lane.source_index].queue.put_back(delivery);
        }
        for &index in &sources {
            let source = &mut self.sources[index];
            (source.turns, source.process) = (source.turns - 1, None);
            source.apart_until = result.is_err().then_some(now + APART).or(source.apart_until);
            self.enter_ring(index);
        }
        // A shared turn says nothing about any one of its sources.
        if let [index] = sources[..] {
            self.learn(index, chore.map(|(chore, _)| chore), result, (size, slot.began), now);
        }
        batch
    }

    fn learn(
        &mut self,
        index: usize,
        chore: Option<Chore>,
        result: Result<Success, Remedy>,
        (size, began): (usize, Instant),
        now: Instant,
    ) {
        let Source { habits: Habits { sharing, events, chores }, chores_yield_until, .. } =
            &mut self.sources[index];
        if chore.is_some() {
            *chores_yield_until = Some(now + (now - began) * CHORES_YIELD);
        }
        let (pace, other) = if chore.is_some() { (chores, events) } else { (events, chores) };
        let again = match result {
            Ok(success) => {
                // What has mended the one has most likely mended the other.
                other.not_before = other.not_before.filter(|_| pace.trouble.is_none());
                pace.succeeded(success.progress);
                *sharing = success.sharing.unwrap_or(*sharing);
                if success.has_more_rows { [Some(Chore::Retry), chore] } else { [None, None] }
            }
            Err(remedy) => {
                pace.failed(&remedy, size, began, now);
                [chore, None]
            }
        };
        again.into_iter().flatten().for_each(|chore| self.call_for(index, chore));
    }
}

#[cfg(test)]
mod tests;
