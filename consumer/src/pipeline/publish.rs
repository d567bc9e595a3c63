//! The last stage: publishes what the workers have stored, all that has piled up at a time.
//! Each publisher has a thread, and lanes of its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use hookgate_store::micros_of;

use super::board::Board;
use crate::delivery::{Delivery, next_offsets};
use crate::failure::Failure;
use crate::filter::Filter;
use crate::metrics::Metrics;
use crate::publisher::Publisher;

const IDLE: Duration = Duration::from_secs(1);
/// How long the deliveries of a source that Kafka has refused are left alone.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Publishing<'a, 'b> {
    pub publishers: &'b [Publisher],
    pub board: &'b Board<'a>,
    pub filter: &'b Filter,
    pub metrics: &'b Metrics,
}

impl<'a> Publishing<'a, '_> {
    /// Goes on until the board is closed and empty.
    pub fn run(&self, publisher: usize) -> Result<(), Failure> {
        // By source: what Kafka has refused and all that has been stored since, and when to try again.
        let mut refused = BTreeMap::<usize, (Vec<Delivery<'a>>, Instant)>::new();
        while let Ok(mut batch) = self.board.take_stored(publisher, IDLE) {
            batch.retain(|delivery| !delivery.is_published());
            for (&index, (held, _)) in &mut refused {
                held.extend(batch.extract_if(.., |delivery| delivery.lane.source_index == index));
            }
            match self.publish(&batch) {
                Err(Failure::Deployment(_)) => {
                    for delivery in batch {
                        let entry = refused.entry(delivery.lane.source_index);
                        entry.or_insert_with(|| (Vec::new(), Instant::now())).0.push(delivery);
                    }
                }
                result => result?,
            }
            let due: Vec<_> = refused.extract_if(.., |_, (_, at)| *at <= Instant::now()).collect();
            for (index, (held, _)) in due {
                if self.publish_alone(&held)?.is_some() {
                    refused.insert(index, (held, Instant::now() + RETRY_AFTER));
                }
            }
        }
        Ok(())
    }

    /// Returns why Kafka refuses the source's deliveries, if it does. The source is paused meanwhile.
    fn publish_alone(&self, held: &[Delivery<'_>]) -> Result<Option<String>, Failure> {
        let cause = match self.publish(held) {
            Err(Failure::Deployment(cause)) => Some(cause),
            result => result.map(|()| None)?,
        };
        if let Some(cause) = &cause {
            tracing::error!(
                source = held[0].lane.source,
                "source paused, to be tried again in a few seconds: {cause}"
            );
        }
        self.board.set_refusal(held[0].lane, cause.clone());
        Ok(cause)
    }

    fn publish(&self, batch: &[Delivery<'_>]) -> Result<(), Failure> {
        let Some(first) = batch.first() else { return Ok(()) };
        let (began, next) = (Instant::now(), next_offsets(batch));
        futures_executor::block_on(self.publishers[first.lane.publisher].commit(&next, batch))?;
        self.metrics.publish_seconds.observe(began.elapsed().as_secs_f64());
        next.iter().for_each(|(lane, offset)| lane.published.set(*offset));

        let firsts = batch.iter().filter(|delivery| delivery.outcome.is_some());
        self.filter.remember(
            firsts.map(|first| {
                (first.lane.source_index, &*first.envelope.event_id, first.position())
            }),
        );
        let now_us = micros_of(SystemTime::now());
        batch.iter().for_each(|delivery| self.metrics.published(delivery, now_us));
        Ok(())
    }
}
