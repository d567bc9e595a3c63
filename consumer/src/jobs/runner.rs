//! Runs one queue: each transaction with Postgres records many results and claims many jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hookgate_core::throttle::Throttle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::gate::Gate;
use super::table::{self, Cursor, Job, LEASE, PLAN_BY_INDEX};
use super::{Queue, Setback};
use crate::Failure;
use crate::metrics::QueueMetrics;
use crate::shared::Shared;
use crate::store::dead_letters::{self, DeadLetter};
use hookgate_store::column;

const STANDBY: Duration = Duration::from_secs(1);
/// Jobs that this consumer opens wake it at once; this finds those of others, and retries.
const POLL: Duration = Duration::from_millis(200);
/// How long a result waits for others to share its transaction.
const GATHER: Duration = Duration::from_millis(20);
/// In between, an idle queue only reads.
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RESCAN_EVERY: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_secs(5);
/// How long calls under way may take at a stop.
const FINISH: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
const JOBS_PER_SLOT: usize = 32;
const MAX_JOBS: usize = 4096;
const MAX_BYTES: usize = 16 << 20;

/// Runs the queue whenever this consumer can get its lease, until the consumer stops.
pub async fn run_queue(shared: Arc<Shared>, queue: Arc<Queue>) {
    let metrics = Arc::new(shared.metrics.of_queue(&queue.source, &queue.name, &queue.step));
    let throttle = Throttle::new();
    while !shared.stopping.load(Relaxed) {
        let mut runner = Runner::new(&shared, &queue, &metrics);
        match runner.run().await {
            // The pipeline reports an outage.
            Ok(()) | Err(Failure::Transient(_) | Failure::Raced(_) | Failure::Interrupted) => {}
            Err(failure) if throttle.allows() => tracing::warn!(
                source = queue.source,
                queue = queue.name,
                "cannot run jobs: {failure}"
            ),
            Err(_) => {}
        }
        drop(runner);
        metrics.set_backlog(0, 0);
        if !shared.stopping.load(Relaxed) {
            sleep(STANDBY).await;
        }
    }
}

/// `None` if the job was not attempted.
type Attempt = (Job, Option<Result<i64, Setback>>);

struct Runner<'a> {
    shared: &'a Arc<Shared>,
    queue: &'a Arc<Queue>,
    metrics: &'a Arc<QueueMetrics>,
    gate: Arc<Gate>,
    /// Aborted on drop.
    calls: JoinSet<Attempt>,
    /// The size of each job's body, until its result is recorded.
    in_hand: HashMap<i64, usize>,
    /// Each with the last ID of its chain that is done, and the reason if it was given up.
    finished: Vec<(Job, i64, Option<String>)>,
    postponed: Vec<(Job, Duration, String)>,
    cursor: Cursor,
    renewed: Option<Instant>,
}

impl<'a> Runner<'a> {
    fn new(shared: &'a Arc<Shared>, queue: &'a Arc<Queue>, metrics: &'a Arc<QueueMetrics>) -> Self {
        Self {
            shared,
            queue,
            metrics,
            gate: Arc::new(Gate::new(&queue.pace)),
            calls: JoinSet::new(),
            in_hand: HashMap::new(),
            finished: Vec::new(),
            postponed: Vec::new(),
            cursor: Cursor::START,
            renewed: None,
        }
    }

    async fn run(&mut self) -> Result<(), Failure> {
        let (shared, queue) = (self.shared, self.queue);
        let (mut rescanned, mut measured) = (Instant::now(), None::<Instant>);
        let mut opened = shared.jobs_opened[queue.source_index].subscribe();
        while !shared.stopping.load(Relaxed) {
            // A job that was committed late lies behind the cursor.
            if self.calls.is_empty() || rescanned.elapsed() > RESCAN_EVERY {
                (self.cursor, rescanned) = (Cursor::START, Instant::now());
            }
            self.exchange(LEASE).await?;
            if measured.is_none_or(|measured| measured.elapsed() > MEASURE_EVERY) {
                let (records, overdue) =
                    shared.jobs.transaction(async |db| table::backlog(db, queue).await).await?;
                self.metrics.set_backlog(records, overdue);
                measured = Some(Instant::now());
            }
            let patience = if self.finished.is_empty() { POLL } else { GATHER };
            tokio::select! {
                Some(attempt) = self.calls.join_next() => {
                    self.note(attempt);
                    self.gather(self.calls.len() / 2, GATHER).await;
                }
                _ = timeout(patience, opened.changed()) => {}
            }
        }
        self.gate.close();
        self.gather(0, FINISH).await;
        self.calls.abort_all();
        self.exchange(Duration::ZERO).await
    }

    /// Takes results until only `left` calls remain, or `patience` runs out.
    async fn gather(&mut self, left: usize, patience: Duration) {
        let deadline = Instant::now() + patience;
        while self.calls.len() > left
            && let Ok(Some(attempt)) = timeout_at(deadline, self.calls.join_next()).await
        {
            self.note(attempt);
        }
        while let Some(attempt) = self.calls.try_join_next() {
            self.note(attempt);
        }
    }

    fn note(&mut self, attempt: Result<Attempt, tokio::task::JoinError>) {
        let (job, result) = attempt.expect("a call does not panic");
        match result {
            None => _ = self.in_hand.remove(&job.id),
            Some(Ok(through)) => self.finished.push((job, through, None)),
            Some(Err(Setback { reason, excerpt, retry_after, .. })) => {
                let (pace, attempts, reason) =
                    (&self.queue.pace, job.attempts as u32 + 1, reason + &excerpt);
                if attempts >= pace.attempts {
                    let id = job.id;
                    return self.finished.push((
                        job,
                        id,
                        Some(format!("after {attempts} attempts: {reason}")),
                    ));
                }
                let backoff =
                    pace.backoff.0.saturating_mul(1 << (attempts - 1).min(30)).min(LONGEST_BACKOFF);
                let wait = backoff
                    .mul_f64(0.75 + fastrand::f64() / 2.0)
                    .max(retry_after.unwrap_or_default());
                self.postponed.push((job, wait, reason));
            }
        }
    }

    /// Renews the lease, records results and starts more jobs. A zero lease gives it up.
    async fn exchange(&mut self, lease: Duration) -> Result<(), Failure> {
        let (shared, queue, began) = (self.shared, self.queue, Instant::now());
        for (job, ..) in &self.postponed {
            self.in_hand.remove(&job.id);
        }
        let in_hand: Vec<_> = self.in_hand.keys().copied().collect();
        let leaving: usize = self.finished.iter().map(|(job, ..)| job.body.len()).sum();
        let window = if lease.is_zero() {
            0
        } else {
            (queue.pace.concurrency * JOBS_PER_SLOT).min(MAX_JOBS)
        };
        let bytes = (MAX_BYTES + leaving).saturating_sub(self.in_hand.values().sum());
        let room = (window.saturating_sub(self.calls.len()) as i64, bytes as i64);

        let envelopes: Vec<_> = self
            .finished
            .iter()
            .filter_map(|(job, _, reason)| Some((job, reason.as_ref()?, job.envelope().ok()?)))
            .collect();
        let mut letters = column(&envelopes, |(job, reason, envelope)| DeadLetter {
            source: &queue.source,
            envelope,
            body: &job.body,
            step: &queue.step,
            reason: reason.to_string(),
        });
        let finished = column(&self.finished, |(job, through, _)| (&job.chain[..], *through));
        let (cursor, postponed) = (&mut self.cursor, &self.postponed);
        let renews =
            lease.is_zero() || self.renewed.is_none_or(|renewed| began - renewed > RENEW_EVERY);
        let exchanged = shared.jobs.transaction(async |db| {
            if renews && !table::lease(db, queue, &shared.name, lease).await? {
                return Ok(None);
            }
            let held = table::hold(db, &column(&envelopes, |(job, ..)| *job)).await?;
            let mut is_held = envelopes.iter().map(|(job, ..)| held.contains(&job.id));
            letters.retain(|_| is_held.next() == Some(true));
            let ((), (), (), locked, due) = tokio::try_join!(
                biased;
                db.script(PLAN_BY_INDEX),
                dead_letters::insert(db, &letters),
                table::postpone(db, postponed),
                table::finish(db, queue, &finished),
                table::due(db, queue, cursor, &in_hand, room),
            )?;
            Ok(Some((locked, due)))
        });
        let (locked, due) = exchanged.await?.ok_or(Failure::Interrupted)?;
        shared.metrics.dead_lettered(&letters);

        if renews {
            self.renewed = Some(began);
            self.gate.extend_lease(began + lease * 3 / 4);
        }
        self.postponed.clear();
        self.finished.retain_mut(|(job, through, reason)| {
            *reason = None;
            locked.contains(through) || self.in_hand.remove(&job.id).is_none()
        });
        due.into_iter().for_each(|job| self.start(job));
        Ok(())
    }

    fn start(&mut self, job: Job) {
        self.in_hand.insert(job.id, job.body.len());
        let (shared, queue, gate, metrics) =
            (self.shared.clone(), self.queue.clone(), self.gate.clone(), self.metrics.clone());
        self.calls.spawn(async move {
            let Some(_slot) = gate.enter().await else { return (job, None) };
            let began = Instant::now();
            let result = queue.call(&shared, &job).await;
            metrics.called(
                result.as_ref().map_or_else(|setback| setback.result, |_| "ok"),
                began.elapsed(),
            );
            match &result {
                Ok(_) => gate.succeeded(),
                Err(setback) => {
                    let is_throttled = setback.result == "throttled";
                    let pause = setback.retry_after.unwrap_or(queue.pace.backoff.0);
                    gate.failed(if is_throttled { pause } else { Duration::ZERO });
                    if metrics.failure_log.allows() {
                        let event_id = job.headers.get(hookgate_core::envelope::header::ID);
                        tracing::warn!(
                            source = queue.source,
                            queue = queue.name,
                            event_id,
                            "a call failed: {}",
                            setback.reason
                        );
                    }
                }
            }
            (job, Some(result))
        });
    }
}
