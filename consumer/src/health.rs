//! Whether the consumer is ready, as its parts have reported.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long the pipeline may go without hearing from Postgres and still count as ready.
const SILENCE: Duration = Duration::from_secs(10);

pub struct Health {
    /// When the running pipeline last heard from Postgres, or why it is not consuming.
    pipeline: Mutex<Result<Instant, String>>,
    is_kafka_up: AtomicBool,
}

impl Health {
    pub fn new() -> Self {
        let pipeline = Mutex::new(Err("joining the consumer group".into()));
        Self { pipeline, is_kafka_up: AtomicBool::default() }
    }

    pub fn set_pipeline(&self, health: Result<(), String>) {
        *self.pipeline.lock() = health.map(|()| Instant::now());
    }

    pub fn set_kafka(&self, is_up: bool) {
        self.is_kafka_up.store(is_up, Relaxed);
    }

    pub fn readiness(&self) -> Result<(), String> {
        if self.pipeline.lock().clone()?.elapsed() > SILENCE {
            return Err("the pipeline is waiting for Postgres or Kafka".into());
        }
        self.is_kafka_up.load(Relaxed).then_some(()).ok_or_else(|| "Kafka does not answer".into())
    }
}
