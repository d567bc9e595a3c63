//! Keeps a working pool of producers: connects when Kafka comes up, and replaces the pool if one of
//! them has failed for good or its topics were recreated.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hookgate_core::throttle::Throttle;
use hookgate_kafka::{Kafka, Pool, SetupError, Spreads, ensure_topics};
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use super::metrics::Metrics;

const PROBE_EVERY: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a cluster takes to notice a dead broker, so that one broker is not taken for all.
const SILENCE: Duration = Duration::from_secs(12);
/// Longer than a message may stay queued.
const RETIREMENT: Duration = Duration::from_secs(60);

pub struct Link {
    queue_bytes: usize,
    state: RwLock<State>,
    /// Kafka has confirmed or refused something.
    reported: Arc<Notify>,
    tried: AtomicBool,
    metrics: Arc<Metrics>,
}

#[derive(Clone)]
struct State {
    kafka: Arc<Kafka>,
    session: Option<Arc<Session>>,
}

/// A pool that has reached its topics.
pub struct Session {
    kafka: Arc<Kafka>,
    pool: Pool,
    spreads: Spreads,
    topic_ids: Vec<Option<String>>,
}

impl Link {
    pub fn new(kafka: Kafka, queue_bytes: usize, metrics: Arc<Metrics>) -> Self {
        let state = RwLock::new(State { kafka: Arc::new(kafka), session: None });
        Self { queue_bytes, state, reported: Arc::default(), tried: AtomicBool::default(), metrics }
    }

    pub fn is_up(&self) -> bool {
        self.state.read().session.is_some()
    }

    /// Whether the first attempt to connect is over.
    pub fn has_tried(&self) -> bool {
        self.tried.load(Relaxed)
    }

    /// `None` while Kafka is down.
    pub fn with_pool<T>(&self, send: impl FnOnce(&Pool, &Spreads) -> T) -> Option<T> {
        self.state.read().session.as_ref().map(|session| send(&session.pool, &session.spreads))
    }

    /// Every HTTP worker runs this, and whichever is woken settles the receipts.
    pub async fn serve_reports(self: Arc<Self>) {
        loop {
            self.reported.notified().await;
            self.with_pool(|pool, _| pool.serve_reports());
        }
    }

    /// Returns after the first attempt, which may have found Kafka down. What it returns ends if
    /// Kafka comes up later, with topics that are not fit for use.
    pub async fn connect(self: Arc<Self>) -> Result<impl Future<Output = SetupError>, SetupError> {
        let ((tried, first_attempt), (refuse, mut refusal)) =
            (oneshot::channel(), oneshot::channel());
        let runtime = Handle::current();
        std::thread::spawn(move || refuse.send(self.maintain(&runtime, tried)));
        if first_attempt.await.is_err() {
            return Err((&mut refusal).await.expect("the thread ends only with a refusal"));
        }
        Ok(async { refusal.await.expect("the thread ends only with a refusal") })
    }

    /// Connects with new settings, beside the pool that serves. `None` if they are not new, so
    /// that secrets can be rotated while Kafka is down.
    pub async fn prepare(&self, kafka: Kafka) -> Result<Option<Session>, SetupError> {
        if *self.state.read().kafka == kafka {
            return Ok(None);
        }
        let (runtime, queue_bytes, reported) =
            (Handle::current(), self.queue_bytes, self.reported.clone());
        let open = move || Session::open(Arc::new(kafka), queue_bytes, reported, &runtime);
        tokio::task::spawn_blocking(open).await.expect("opening does not panic").map(Some)
    }

    /// The old pool still delivers what it has been given.
    pub fn switch_to(&self, session: Session) {
        let new = State { kafka: session.kafka.clone(), session: Some(Arc::new(session)) };
        let mut state = self.state.write();
        self.metrics.kafka_up.set(1);
        self.reported.notify_one();
        if let Some(old) = std::mem::replace(&mut *state, new).session {
            std::thread::spawn(move || old.pool.flush(RETIREMENT));
        }
    }

    fn maintain(&self, runtime: &Handle, tried: oneshot::Sender<()>) -> SetupError {
        let (mut tried, mut has_served, throttle) = (Some(tried), false, Throttle::new());
        loop {
            let State { kafka, session } = self.state.read().clone();
            let opened = session.map(Ok).unwrap_or_else(|| {
                Session::open(kafka.clone(), self.queue_bytes, self.reported.clone(), runtime)
                    .map(Arc::new)
            });
            match &opened {
                // Once it has served, an edge stays up: its spool may be all that keeps events.
                Err(SetupError::Refused(cause)) if !has_served && self.uses(&kafka) => {
                    return SetupError::Refused(cause.clone());
                }
                Err(error) if throttle.allows() => tracing::warn!("waiting: {error}"),
                Err(_) => {}
                Ok(session) => self.install(&kafka, Some(session.clone())),
            }
            self.tried.store(true, Relaxed);
            tried.take().map(|tried| tried.send(()));
            let Ok(session) = opened else {
                std::thread::sleep(PROBE_EVERY / 2);
                continue;
            };
            has_served = true;
            if let Some(cause) = self.watch(&session) {
                tracing::warn!("replacing the Kafka producer: {cause}");
                self.metrics.producer_replacements.inc();
                self.install(&kafka, None);
            }
        }
    }

    fn uses(&self, kafka: &Arc<Kafka>) -> bool {
        Arc::ptr_eq(&self.state.read().kafka, kafka)
    }

    /// Does nothing if a reload has overtaken these settings.
    fn install(&self, kafka: &Arc<Kafka>, session: Option<Arc<Session>>) {
        let mut state = self.state.write();
        if Arc::ptr_eq(&state.kafka, kafka) {
            self.metrics.kafka_up.set(session.is_some().into());
            state.session = session;
            // Its notices so far went unanswered, and none follows while its queue is not empty.
            self.reported.notify_one();
        }
    }

    /// Returns why the pool is of no more use, or `None` once a reload has replaced it.
    fn watch(&self, Session { kafka, pool, topic_ids, .. }: &Session) -> Option<String> {
        let mut heard = Instant::now();
        while self.uses(kafka) {
            std::thread::sleep(PROBE_EVERY);
            if let Some(cause) = pool.fatal_error() {
                return Some(cause);
            }
            match pool.topic_ids(&kafka.raw_topics(), PROBE_TIMEOUT) {
                Ok(ids) if ids == *topic_ids => heard = Instant::now(),
                Ok(_) => return Some("a raw topic was deleted".into()),
                Err(_) if pool.take_progress() => heard = Instant::now(),
                Err(error) if heard.elapsed() > SILENCE => return Some(error.to_string()),
                Err(_) => {}
            }
        }
        None
    }
}

impl Session {
    /// Blocks its thread.
    fn open(
        kafka: Arc<Kafka>,
        queue_bytes: usize,
        reported: Arc<Notify>,
        runtime: &Handle,
    ) -> Result<Self, SetupError> {
        let spreads = runtime.block_on(ensure_topics(&kafka))?;
        let pool = Pool::new(&kafka, queue_bytes, &reported)?;
        let topic_ids = pool.topic_ids(&kafka.raw_topics(), PROBE_TIMEOUT)?;
        Ok(Self { kafka, pool, spreads, topic_ids })
    }
}
