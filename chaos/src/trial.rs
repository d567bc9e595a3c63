//! The system under load and under watch, from its start to the verdict. Every scenario is one.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};

use crate::check::{Breach, Checker, Findings};
use crate::handler::Handler;
use crate::senders::{Receipt, Senders};
use crate::subscriber::Subscriber;
use crate::system::{Caught, Point, Setup, System};
use crate::wait::{self, PATIENCE};
use crate::workload::Workload;

/// Without progress for this long, the system is taken to need help.
const STALL: Duration = Duration::from_secs(120);

pub struct Trial {
    pub senders: Senders,
    subscriber: Subscriber,
    pub system: System,
    pub rng: fastrand::Rng,
    checker: Arc<Mutex<Checker>>,
    _handler: Handler,
    began: Instant,
}

#[derive(Debug)]
pub struct Verdict {
    pub acknowledged: usize,
    /// Events of the sender that never retries, whose requests all failed.
    pub given_up: usize,
    pub accepted_requests: u64,
    pub failed_requests: u64,
    /// Under the key of their first call.
    pub repeated_calls: u64,
    /// How long it took after the load ended; `None` if it never did.
    pub caught_up: Option<Duration>,
    pub findings: Findings,
    /// Table and index.
    pub ledger_bytes_per_event: i64,
}

impl Trial {
    pub fn start(setup: &Setup, edges: usize) -> Result<Self> {
        let workload = Workload { seed: setup.seed };
        let checker = Arc::new(Mutex::new(Checker::new(workload)));
        let handler = Handler::start(checker.clone())?;
        let system = System::start(setup, edges, &handler.url)?;
        let ports = system.edges.iter().map(|edge| edge.listen.number()).collect();
        let trial = Self {
            subscriber: Subscriber::start(system.cluster.settings.clone(), checker.clone())?,
            senders: Senders::start(workload, ports, setup.rate)?,
            system,
            rng: fastrand::Rng::with_seed(setup.seed),
            checker,
            _handler: handler,
            began: Instant::now(),
        };
        trial.until_flowing()?;
        Ok(trial)
    }

    pub fn events(&self) -> u32 {
        self.senders.tally().events.load(Relaxed)
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock()
    }

    pub fn log(&self, line: impl fmt::Display) {
        let (seconds, sent) = (self.began.elapsed().as_secs_f32(), self.events());
        let published = self.checker.lock().published();
        eprintln!("{seconds:6.1} s {sent:8} sent {published:8} published  {line}");
    }

    pub fn until_flowing(&self) -> Result<()> {
        let before = self.checker.lock().published();
        wait::until("events to be published", || Ok(self.checker.lock().published() > before))
    }

    /// Holds the first consumer to reach the point.
    pub fn catch(&self, point: Point) -> Result<(usize, Caught)> {
        let began = Instant::now();
        // One at a time, so that no other is cut unasked.
        let running = self.system.running_consumers();
        let turns = running.iter().cycle().skip(self.events() as usize % running.len());
        let attempt = |&index: &usize| {
            let (catcher, caught) = mpsc::channel();
            self.system.consumers[index].wire.set_trap(point, catcher);
            Some((index, caught.recv_timeout(Duration::from_millis(500)).ok()?))
        };
        let caught = turns.take_while(|_| began.elapsed() < PATIENCE).find_map(attempt);
        caught.with_context(|| format!("no consumer reached {point:?} in {PATIENCE:?}"))
    }

    /// Ends the load, gives the system time but no help, and checks everything.
    pub fn finish(mut self) -> Result<Verdict> {
        self.senders.wind_down();
        self.log("the load ends");
        let caught_up = self.catch_up()?;
        self.subscriber.read_to_the_end()?;
        self.log("checking");

        let (tally, database) = (self.senders.tally(), &self.system.database);
        let (receipts, mut checker) = (tally.receipts.lock().clone(), self.checker.lock());
        checker.judge_topics(&receipts);
        checker.judge_postgres(database, &receipts)?;
        for _ in 0..tally.rejected.load(Relaxed) {
            checker.findings.add(Breach::Wrong, "answers", "a refusal of an authentic event");
        }
        let count = |wanted| receipts.iter().filter(|receipt| **receipt == wanted).count();
        let size = "select pg_total_relation_size('hookgate.events') / greatest(count(*), 1)
                    from hookgate.events";
        Ok(Verdict {
            acknowledged: count(Receipt::Acknowledged),
            given_up: count(Receipt::Unanswered),
            accepted_requests: tally.accepted.load(Relaxed),
            failed_requests: tally.failed.load(Relaxed),
            repeated_calls: checker.calls.repeats,
            caught_up,
            findings: checker.findings.clone(),
            ledger_bytes_per_event: database.number(size)?,
        })
    }

    fn catch_up(&mut self) -> Result<Option<Duration>> {
        let began = Instant::now();
        let (mut best, mut progressed) = ((0, i64::MIN), began);
        while progressed.elapsed() < STALL {
            self.system.ensure_running()?;
            let is_sent = self.senders.have_finished();
            if let Ok(backlog) = self.system.backlog() {
                if is_sent && backlog == 0 {
                    return Ok(Some(began.elapsed()));
                }
                let progress = (self.senders.tally().accepted.load(Relaxed), -backlog);
                if progress > best {
                    (best, progressed) = (progress, Instant::now());
                }
            }
            std::thread::sleep(Duration::from_millis(250));
        }
        Ok(None)
    }
}

impl Verdict {
    pub fn is_clean(&self) -> bool {
        self.caught_up.is_some() && self.findings.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { acknowledged, given_up, accepted_requests, failed_requests, .. } = self;
        writeln!(out, "events: {acknowledged} acknowledged, {given_up} refused and never retried")?;
        writeln!(out, "requests: {accepted_requests} accepted, {failed_requests} failed")?;
        writeln!(out, "handler: {} calls again under the same key", self.repeated_calls)?;
        writeln!(out, "ledger: {} bytes an event", self.ledger_bytes_per_event)?;
        match self.caught_up {
            Some(time) => writeln!(out, "caught up unaided, {time:.1?} after the load ended")?,
            None => writeln!(out, "DID NOT CATCH UP: no progress for {STALL:?}")?,
        }
        write!(out, "{}", self.findings)
    }
}
