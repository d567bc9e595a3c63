//! The consumer's limit: its own SQL, fed from memory, with nothing published.

use std::time::{Duration, Instant};

use anyhow::Result;
use hookgate_consumer::{DirectStore, RawMessage};
use hookgate_core::config::Config;
use hookgate_core::envelope::Envelope;
use rdkafka::Message;

use super::backlog::{Drain, Feed};
use crate::events::Events;
use crate::lab::Meter;
use crate::plan::Cell;
use crate::report::{Metric, Sample};

/// The caps of the consumer's own batches.
const BATCH_EVENTS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

pub struct SqlLimit<'a> {
    store: DirectStore,
    feed: Feed<'a>,
}

impl<'a> SqlLimit<'a> {
    pub fn open(feed: Feed<'a>) -> Result<Self> {
        let config = Config::load(&feed.site.config)?;
        Ok(Self { store: feed.lab.runtime.block_on(DirectStore::open(&config))?, feed })
    }
}

impl Drain for SqlLimit<'_> {
    fn feed(&self) -> &Feed<'_> {
        &self.feed
    }

    fn drain(&mut self, cell: &Cell, events: &Events, count: u64) -> Result<(Sample, Duration)> {
        let Feed { lab, site, contender, .. } = &self.feed;
        let backlog = self.feed.fill(cell, events, count)?;
        backlog.gate.open()?;
        let mut deliveries = Vec::new();
        site.topics.read(&backlog.starts, &backlog.ends, |message| {
            let envelope = Envelope::from_headers(hookgate_kafka::headers_of(message))?;
            deliveries.push(RawMessage {
                partition: message.partition(),
                offset: message.offset(),
                envelope: envelope.into_owned(),
                body: message.payload().unwrap_or_default().to_vec(),
            });
            Ok(())
        })?;
        let mut deliveries = deliveries.into_iter();

        let batch_size = BATCH_EVENTS.min(BATCH_BYTES / cell.shape.bytes);
        let meter = Meter::start(lab, &[])?;
        let start = Instant::now();
        while deliveries.len() > 0 {
            lab.runtime.block_on(self.store.store(deliveries.by_ref().take(batch_size)))?;
        }
        let elapsed = start.elapsed();
        let mut sample = meter.stop(count, elapsed)?;
        // It runs inside the benchmark, so its CPU is under "harness".
        sample.unset(Metric::Cpu);
        sample.unset(Metric::Memory);

        site.database.check(*contender, events, &backlog.numbers)?;
        site.topics.trim(&backlog.ends)?;
        Ok((sample, elapsed))
    }
}
