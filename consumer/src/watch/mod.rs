//! Watches from outside the pipeline, so that lag shows while the pipeline is stuck.

mod lag;
mod waiting;

use std::time::{Duration, Instant};

use hookgate_kafka::{Kafka, Reader, ensure_topics, raw_retentions_ms};
use hookgate_store::column;
use lag::Lag;
pub use waiting::count_waiting_for_ever;

use crate::failure::Failure;
use crate::group::Membership;
use crate::health::Health;
use crate::metrics::Metrics;
use crate::signals::Signals;

const EVERY: Duration = Duration::from_secs(2);
/// With more sources than this it looks less often, so that its share of the CPU stays small.
const SOURCES_PER_LOOK: usize = 250;
const RETENTION_EVERY: Duration = Duration::from_secs(300);

pub struct KafkaWatch<'a> {
    pub kafka: &'a Kafka,
    pub membership: &'a Membership,
    pub signals: &'a Signals,
    pub health: &'a Health,
    pub metrics: &'a Metrics,
    pub runtime: tokio::runtime::Handle,
}

/// What was last seen, by source.
#[derive(Default)]
struct Known {
    ids: Option<Vec<Option<String>>>,
    lanes: Option<Vec<Option<i32>>>,
}

fn has_changed<T: PartialEq>(known: &mut Option<T>, now: T) -> bool {
    known.replace(now).is_some_and(|before| Some(&before) != known.as_ref())
}

impl KafkaWatch<'_> {
    pub fn run(&self) {
        let (mut known, mut lag) = (Known::default(), Lag::default());
        while !self.signals.is_stopping() {
            if let Err(failure) = self.watch(&mut known, &mut lag) {
                tracing::debug!("cannot measure the lag: {failure}");
                lag.report(self.metrics);
                std::thread::sleep(EVERY);
            }
        }
    }

    fn watch(&self, known: &mut Known, lag: &mut Lag) -> Result<(), Failure> {
        let Self { kafka, metrics, runtime, .. } = self;
        let reader = Reader::sampling(kafka)?;
        let mut retention_due = Instant::now();
        while !self.signals.is_stopping() {
            let ids = reader.topic_ids(&kafka.raw_topics());
            self.health.set_kafka(ids.is_ok());
            metrics.kafka_up.set(ids.is_ok().into());
            let ids = ids?;
            // librdkafka would go on reading a recreated topic from the old one's offsets.
            if has_changed(&mut known.ids, ids.clone()) {
                self.signals.interrupt();
            }
            if ids.contains(&None) {
                runtime.block_on(ensure_topics(kafka))?;
            }
            let owned = self.membership.assignment().map(|own| own.partitions).unwrap_or_default();
            lag.measure(kafka, owned, &reader)?;
            lag.report(metrics);
            if Instant::now() >= retention_due {
                // Partitions that were passed over can come into use without a rebalance.
                let counts = reader.partition_counts()?;
                if has_changed(
                    &mut known.lanes,
                    column(&kafka.topics, |topics| counts.lanes(topics)),
                ) {
                    self.signals.interrupt();
                }
                self.report_retention()?;
                retention_due = Instant::now() + RETENTION_EVERY;
            }
            reader.poll(EVERY * kafka.topics.len().div_ceil(SOURCES_PER_LOOK) as u32)?;
        }
        Ok(())
    }

    fn report_retention(&self) -> Result<(), Failure> {
        let retentions = self.runtime.block_on(raw_retentions_ms(self.kafka))?;
        for (metrics, retention_ms) in self.metrics.sources.iter().zip(retentions) {
            if let Some(retention_ms) = retention_ms {
                metrics.retention_seconds.set(retention_ms.max(0) / 1000);
            }
        }
        Ok(())
    }
}
