//! Runs one queue: each transaction with Postgres records many results and claims many jobs.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hookgate_store::dead_letters::{self, DeadLetter};
use hookgate_store::jobs::{self, Bookmark, Job};
use hookgate_store::{SharedDb, column};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::http::FailedCall;
use super::pacer::Pacer;
use super::queue::Queue;
use crate::failure::Failure;
use crate::metrics::Metrics;
use crate::signals::{Phase, Signals};

const LEASE: Duration = Duration::from_secs(10);
/// How long a runner stays after its last job.
const IDLE_AFTER: Duration = Duration::from_secs(10);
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

/// What all runners of a consumer use.
pub struct Site {
    /// The consumer's name, under which it holds leases.
    pub runner: String,
    pub db: SharedDb,
    pub signals: Signals,
    pub metrics: Arc<Metrics>,
}

/// Runs the queue if this consumer can get its lease, until the queue is idle or the consumer stops.
pub async fn run(site: &Arc<Site>, queue: &Arc<Queue>, opened: watch::Receiver<()>) {
    let result = Runner::new(site, queue).run(opened).await;
    queue.metrics.set_backlog(0, 0);
    // The pipeline reports an outage.
    if let Err(Failure::Deployment(cause)) = &result
        && queue.metrics.failure_log.allows()
    {
        tracing::warn!(
            source = queue.stored.source,
            queue = queue.stored.name,
            "cannot run jobs: {cause}"
        );
    }
    if result.is_err() && !site.signals.is_stopping() {
        sleep(STANDBY).await;
    }
}

/// `None` if the job was not attempted.
type Attempt = (Job, Option<Result<i64, FailedCall>>);

struct Runner<'a> {
    site: &'a Arc<Site>,
    queue: &'a Arc<Queue>,
    pacer: Arc<Pacer>,
    /// Aborted on drop.
    calls: JoinSet<Attempt>,
    /// The size of each job's body, until its result is recorded.
    in_hand: HashMap<i64, usize>,
    /// Each with the last ID of its chain that is done, and the reason if it was given up.
    finished: Vec<(Job, i64, Option<String>)>,
    postponed: Vec<(Job, Duration, String)>,
    bookmark: Bookmark,
    renewed: Option<Instant>,
}

impl<'a> Runner<'a> {
    fn new(site: &'a Arc<Site>, queue: &'a Arc<Queue>) -> Self {
        Self {
            site,
            queue,
            pacer: Arc::new(Pacer::new(&queue.pace)),
            calls: JoinSet::new(),
            in_hand: HashMap::new(),
            finished: Vec::new(),
            postponed: Vec::new(),
            bookmark: Bookmark::START,
            renewed: None,
        }
    }

    async fn run(&mut self, mut opened: watch::Receiver<()>) -> Result<(), Failure> {
        let (site, queue) = (self.site, self.queue);
        let (mut rescanned, mut measured) = (Instant::now(), None::<Instant>);
        let mut last_busy = Instant::now();
        while site.signals.phase() == Phase::Working {
            // A job that was committed late lies behind the bookmark.
            if self.calls.is_empty() || rescanned.elapsed() > RESCAN_EVERY {
                (self.bookmark, rescanned) = (Bookmark::START, Instant::now());
            }
            self.exchange(LEASE).await?;
            if !self.in_hand.is_empty() {
                last_busy = Instant::now();
            }
            if measured.is_none_or(|measured| measured.elapsed() > MEASURE_EVERY) {
                let (records, overdue) =
                    site.db.transaction(async |db| jobs::backlog(db, &queue.stored).await).await?;
                queue.metrics.set_backlog(records, overdue);
                measured = Some(Instant::now());
                // The next runner starts with a fresh pacer, so this one must have nothing to pass on.
                if records == 0 && last_busy.elapsed() > IDLE_AFTER && self.pacer.is_rested() {
                    break;
                }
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
        self.pacer.close();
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
            Some(Err(FailedCall { reason, excerpt, retry_after, .. })) => {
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
        let (site, queue, began) = (self.site, self.queue, Instant::now());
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
            source: &queue.stored.source,
            envelope: Cow::Borrowed(envelope),
            body: &job.body,
            step: queue.step.clone(),
            reason: reason.to_string(),
        });
        let finished = column(&self.finished, |(job, through, _)| (&job.chain[..], *through));
        let (bookmark, postponed) = (&mut self.bookmark, &self.postponed);
        let renews =
            lease.is_zero() || self.renewed.is_none_or(|renewed| began - renewed > RENEW_EVERY);
        let exchanged = site.db.transaction(async |db| {
            if renews && !jobs::lease(db, &queue.stored, &site.runner, lease).await? {
                return Ok(None);
            }
            let held = jobs::hold(db, &column(&envelopes, |(job, ..)| *job)).await?;
            let mut is_held = envelopes.iter().map(|(job, ..)| held.contains(&job.id));
            letters.retain(|_| is_held.next() == Some(true));
            let ((), (), (), locked, due) = tokio::try_join!(
                biased;
                jobs::plan_by_index(db),
                dead_letters::insert(db, &letters),
                jobs::postpone(db, postponed),
                jobs::finish(db, &queue.stored, &finished),
                jobs::due(db, &queue.stored, bookmark, &in_hand, room),
            )?;
            Ok(Some((locked, due)))
        });
        let (locked, due) = exchanged.await?.ok_or(Failure::Interrupted)?;
        for DeadLetter { source, envelope, step, .. } in &letters {
            site.metrics.dead_lettered(source, step, &envelope.event_id);
        }

        if renews {
            self.renewed = Some(began);
            self.pacer.extend_lease(began + lease * 3 / 4);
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
        let (site, queue, pacer) = (self.site.clone(), self.queue.clone(), self.pacer.clone());
        self.calls.spawn(async move {
            let Some(_slot) = pacer.enter().await else { return (job, None) };
            let began = Instant::now();
            let result = queue.call(&site.db, &job).await;
            queue.metrics.called(
                result.as_ref().map_or_else(|failed| failed.result, |_| "ok"),
                began.elapsed(),
            );
            match &result {
                Ok(_) => pacer.succeeded(),
                Err(failed) => {
                    let pause = failed.retry_after.unwrap_or(queue.pace.backoff.0);
                    pacer.failed(if failed.result == "throttled" { pause } else { Duration::ZERO });
                    if queue.metrics.failure_log.allows() {
                        let (source, queue) = (&queue.stored.source, &queue.stored.name);
                        let event_id = job.envelope().ok().map(|envelope| envelope.event_id);
                        tracing::warn!(
                            source,
                            queue,
                            event_id = event_id.as_deref(),
                            "a call failed: {}",
                            failed.reason
                        );
                    }
                }
            }
            (job, Some(result))
        });
    }
}
