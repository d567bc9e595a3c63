//! Where a pipeline's threads meet: the schedule, and the deliveries that wait for the publisher.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::delivery::Delivery;
use crate::policy::Remedy;
use crate::schedule::{Arrivals, Habits, LaneOrder, Schedule, Success, Turn};

/// No turn starts while this much waits for the publisher.
const OUTBOX_DELIVERIES: usize = 8192;
const OUTBOX_BYTES: usize = 8 << 20;
/// Some turns become possible only because time passes.
const LOOK_EVERY: Duration = Duration::from_millis(25);

pub struct Board<'a> {
    state: Mutex<State<'a>>,
    /// For the workers, the reader and the publisher.
    has_turns: Condvar,
    has_room: Condvar,
    has_stored: Condvar,
}

struct State<'a> {
    schedule: Schedule<'a>,
    outbox: Vec<Delivery<'a>>,
    /// Without a large delivery, which has a bound of its own.
    outbox_bytes: usize,
    is_publishing: bool,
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
    pub fn new(schedule: Schedule<'a>) -> Self {
        let state = State {
            schedule,
            outbox: Vec::new(),
            outbox_bytes: 0,
            is_publishing: false,
            has_watcher: false,
            stage: Stage::Open,
        };
        Self {
            state: state.into(),
            has_turns: Condvar::new(),
            has_room: Condvar::new(),
            has_stored: Condvar::new(),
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
            let (now, is_publishing) = (Instant::now(), state.is_publishing);
            let has_room =
                state.outbox.len() < OUTBOX_DELIVERIES && state.outbox_bytes < OUTBOX_BYTES;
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
        let mut stored = state.schedule.end_turn(turn, result, Instant::now());
        if !stored.is_empty() {
            let usual = stored.iter().filter(|delivery| !delivery.is_large);
            state.outbox_bytes += usual.map(Delivery::bytes).sum::<usize>();
            state.outbox.append(&mut stored);
            state.is_publishing = true;
            self.has_stored.notify_one();
        }
    }

    /// All that is stored, which is nothing if `patience` runs out. `had_large` says that the last
    /// batch held a large delivery.
    pub fn take_stored(
        &self,
        had_large: bool,
        patience: Duration,
    ) -> Result<Vec<Delivery<'a>>, Closed> {
        let mut state = self.state.lock();
        if had_large {
            state.schedule.release_large();
        }
        state.is_publishing = !state.outbox.is_empty();
        self.wake_a_worker(&state);
        let is_idle =
            |state: &mut State<'_>| state.outbox.is_empty() && state.stage < Stage::AllStored;
        self.has_stored.wait_while_for(&mut state, is_idle, patience);
        if state.outbox.is_empty() && state.stage == Stage::AllStored {
            return Err(Closed);
        }
        state.outbox_bytes = 0;
        Ok(std::mem::take(&mut state.outbox))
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
        self.has_stored.notify_all();
    }
}
