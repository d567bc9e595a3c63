//! Decides when a queue's next call may start.

use std::time::Duration;

use hookgate_core::config::Pace;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

/// After this many failures in a row the other side is taken to be down, and is only probed.
const FAILURES_BEFORE_PROBING: u32 = 64;
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// Timers are coarser than a high rate's interval, so a late call may make up this much.
const SLACK: Duration = Duration::from_millis(2);

pub struct Pacer {
    slots: Semaphore,
    interval: Duration,
    state: Mutex<State>,
}

struct State {
    next_call: Instant,
    lease_until: Instant,
    failures: u32,
}

impl Pacer {
    pub fn new(pace: &Pace) -> Self {
        let now = Instant::now();
        Self {
            slots: Semaphore::new(pace.concurrency),
            interval: pace.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate)),
            state: Mutex::new(State { next_call: now, lease_until: now, failures: 0 }),
        }
    }

    /// `None` if the lease has run out or the pacer is closed: the job is someone else's now.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let permit = self.slots.acquire().await.ok()?;
        loop {
            let now = Instant::now();
            let next_call = {
                let mut state = self.state.lock();
                if now > state.lease_until || self.slots.is_closed() {
                    return None;
                }
                if now >= state.next_call {
                    let is_down = state.failures >= FAILURES_BEFORE_PROBING;
                    let interval =
                        if is_down { self.interval.max(PROBE_INTERVAL) } else { self.interval };
                    state.next_call = state.next_call.max(now - SLACK) + interval;
                    return Some(permit);
                }
                state.next_call
            };
            sleep_until(next_call.min(now + PROBE_INTERVAL)).await;
        }
    }

    pub fn succeeded(&self) {
        self.state.lock().failures = 0;
    }

    /// `pause` holds back every call of the queue.
    pub fn failed(&self, pause: Duration) {
        let mut state = self.state.lock();
        state.failures = state.failures.saturating_add(1);
        state.next_call = state.next_call.max(Instant::now() + pause);
    }

    /// Whether a call could start now, as it could with a new pacer.
    pub fn is_rested(&self) -> bool {
        self.state.lock().next_call <= Instant::now()
    }

    pub fn extend_lease(&self, until: Instant) {
        self.state.lock().lease_until = until;
    }

    pub fn close(&self) {
        self.slots.close();
    }
}
