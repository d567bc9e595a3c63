//! How far publishing is behind the raw topics, by Kafka's word alone.

use std::collections::{BTreeSet, HashMap};

use hookgate_kafka::{Kafka, Reader, Topic};

use crate::failure::Failure;
use crate::metrics::Metrics;

/// By a source's index and a partition.
#[derive(Default)]
pub struct Lag(HashMap<(usize, i32), Backlog>);

#[derive(Clone, Copy)]
struct Backlog {
    /// The offset of the oldest unpublished event.
    first: i64,
    end: i64,
    /// Kafka's timestamp of that event, by which retention goes too.
    since_ms: Option<i64>,
    /// That time is this event's own, and not that of an earlier one.
    is_read: bool,
}

impl Lag {
    pub fn measure(
        &mut self,
        kafka: &Kafka,
        owned: BTreeSet<(usize, i32)>,
        reader: &Reader,
    ) -> Result<(), Failure> {
        self.0.retain(|key, _| owned.contains(key));
        let raw: Vec<_> = owned.iter().map(|&key| kafka.partition(Topic::Raw, key)).collect();
        let (published, bounds) = (reader.group_offsets(&raw)?, reader.bounds(&raw)?);

        let (mut undated, mut positions) = (Vec::new(), Vec::new());
        for (index, key) in owned.into_iter().enumerate() {
            let (low, end) = (bounds[index].low, bounds[index].high);
            let first = published[index].unwrap_or(low).max(low).min(end);
            let before = self.0.get(&key);
            // What came since the last look is only moments old, so keeping up costs no reading.
            let has_waited = first < end && before.is_none_or(|before| first < before.end);
            // Until a read succeeds, the last known time is the best there is.
            let since_ms = before.and_then(|before| before.since_ms).filter(|_| has_waited);
            let is_dated = since_ms.is_some()
                && before.is_some_and(|before| before.is_read && before.first == first);
            if has_waited && !is_dated {
                undated.push(key);
                positions.push((&raw[index], first));
            }
            self.0.insert(key, Backlog { first, end, since_ms, is_read: is_dated });
        }
        for (key, time) in undated.into_iter().zip(reader.timestamps_ms(&positions)?) {
            self.0.entry(key).and_modify(|backlog| {
                (backlog.since_ms, backlog.is_read) = (time.or(backlog.since_ms), time.is_some());
            });
        }
        Ok(())
    }

    /// A backlog goes on ageing while it cannot be measured.
    pub fn report(&self, metrics: &Metrics) {
        let now_ms = jiff::Timestamp::now().as_millisecond();
        let mut lags = vec![(0, 0); metrics.sources.len()];
        for (&(index, _), Backlog { first, end, since_ms, .. }) in &self.0 {
            let (events, seconds) = &mut lags[index];
            *events += end - first;
            *seconds = since_ms.map_or(0, |since| (now_ms - since) / 1000).max(*seconds);
        }
        for (metrics, (events, seconds)) in metrics.sources.iter().zip(lags) {
            metrics.lag_events.set(events);
            metrics.lag_seconds.set(seconds);
        }
    }
}
