//! Where a pipeline's threads meet: the schedule, and the deliveries that wait for publishers.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::outboxes::Outboxes;
use crate::delivery::{Delivery, Lane};
use crate::policy::Remedy;
use crate::schedule::{Arrivals, Habits, LaneOrder, Schedule, Success, Turn};

/// Some turns become possible only because time passes.
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub struct Board<'a> {
    state: Mutex<State<'a>>,
    /// For the workers, the reader and each publisher.
    has_turns: Condvar,
    has_room: Condvar,
    has_stored: Vec<Condvar>,
}

struct State<'a> {
    schedule: Schedule<'a>,
    outboxes: Outboxes<'a>,
    /// One waiting worker looks at the clock for all.
    has_watcher: bool,
    stage: Stage,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Open,
    NoMoreTurns,
    AllStored,
}

/// The pipeline is ending.
pub struct Closed;

impl<'a> Board<'a> {
    pub fn new(schedule: Schedule<'a>, publishers: usize) -> Self {
        let state = State {
            schedule,
            outboxes: Outboxes::new(publishers),
            has_watcher: false,
            stage: Stage::Open,
        };
        Self {
            state: state.into(),
            has_turns: Condvar::new(),
            has_room: Condvar::new(),
            has_stored: (0..publishers).map(|_| Condvar::new()).collect(),
        }
    }

    pub fn into_habits(self) -> Vec<Habits> {
        self.state.into_inner().schedule.into_habits()
    }

    pub fn with_schedule<T>(&self, change: impl FnOnce(&mut Schedule<'a>) -> T) -> T {
        let mut state = self.state.lock();
        let value = change(&mut state.schedule);
        self.wake_a_worker(&state);
        value
    }

    fn wake_a_worker(&self, state: &State<'_>) {
        if state.schedule.has_work() {
            self.has_turns.notify_one();
        }
    }

    /// Returns whether the reader may go on. If not, it has waited a moment for room.
    pub fn admit(&self, arrivals: Arrivals<'a, '_>, orders: &mut Vec<LaneOrder<'a>>) -> bool {
        let mut state = self.state.lock();
        let has_room = state.schedule.admit(arrivals, orders, Instant::now());
        self.wake_a_worker(&state);
        if !has_room && orders.is_empty() && state.stage == Stage::Open {
            self.has_room.wait_for(&mut state, LOOK_EVERY);
        }
        has_room
    }

    /// `None` if there was none within `patience`.
    pub fn next_turn(&self, patience: Duration) -> Result<Option<Turn<'a>>, Closed> {
        let (mut state, deadline) = (self.state.lock(), Instant::now() + patience);
        while state.stage == Stage::Open {
            let (now, is_publishing) = (Instant::now(), state.outboxes.are_busy());
            let has_room = state.outboxes.have_room();
            let turn = has_room.then(|| state.schedule.next_turn(is_publishing, now)).flatten();
            if turn.is_some() || now >= deadline {
                self.wake_a_worker(&state);
                self.has_room.notify_one();
                return Ok(turn);
            }
            self.wait_for_turns(&mut state, now, deadline);
        }
        Err(Closed)
    }

    fn wait_for_turns(
        &self,
        state: &mut MutexGuard<'_, State<'a>>,
        now: Instant,
        deadline: Instant,
    ) {
        let watches = state.schedule.has_work() && !state.has_watcher;
        state.has_watcher |= watches;
        self.has_turns
            .wait_until(state, if watches { deadline.min(now + LOOK_EVERY) } else { deadline });
        state.has_watcher &= !watches;
    }

    pub fn end_turn(&self, turn: Turn<'a>, result: Result<Success, Remedy>) {
        let mut state = self.state.lock();
        let stored = state.schedule.end_turn(turn, result, Instant::now());
        state.outboxes.put(stored);
        for (publisher, has_stored) in self.has_stored.iter().enumerate() {
            if state.outboxes.has_waiting(publisher) {
                has_stored.notify_one();
            }
        }
    }

    /// All that is stored for a publisher, which is nothing if `patience` runs out. The publisher
    /// is done with what it took before.
    pub fn take_stored(
        &self,
        publisher: usize,
        patience: Duration,
    ) -> Result<Vec<Delivery<'a>>, Closed> {
        let (mut state, has_stored) = (self.state.lock(), &self.has_stored[publisher]);
        // It still counts as busy meanwhile, so that the workers let the next batch gather.
        while state.stage == Stage::Open
            && let Some(until) = state.outboxes.rest_until(publisher, Instant::now())
        {
            has_stored.wait_until(&mut state, until);
        }
        if state.outboxes.finish(publisher) {
            state.schedule.release_large();
        }
        self.wake_a_worker(&state);
        let is_idle = |state: &mut State<'_>| {
            !state.outboxes.has_waiting(publisher) && state.stage < Stage::AllStored
        };
        has_stored.wait_while_for(&mut state, is_idle, patience);
        if !state.outboxes.has_waiting(publisher) && state.stage == Stage::AllStored {
            return Err(Closed);
        }
        Ok(state.outboxes.take(publisher, Instant::now()))
    }

    /// With a cause, the lane's source gets no turn until each publisher that has given one
    /// calls this without.
    pub fn set_refusal(&self, lane: &Lane, cause: Option<String>) {
        let mut state = self.state.lock();
        let cause = state.outboxes.set_refusal((lane.source_index, lane.publisher), cause);
        state.schedule.set_unpublished(lane.source_index, cause, Instant::now());
        self.wake_a_worker(&state);
    }

    /// The running turns may still end.
    pub fn stop_turns(&self) {
        let mut state = self.state.lock();
        if state.stage == Stage::Open {
            state.stage = Stage::NoMoreTurns;
        }
        self.has_turns.notify_all();
        self.has_room.notify_all();
    }

    /// Once every worker has ended.
    pub fn close(&self) {
        self.state.lock().stage = Stage::AllStored;
        self.has_stored.iter().for_each(|publisher| _ = publisher.notify_one());
    }
}
