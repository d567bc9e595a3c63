//! Gives the filter the recent IDs of partitions that are new to this consumer.

use std::time::{Duration, Instant};

use hookgate_kafka::{Kafka, Topic};

use super::readers::Readers;
use crate::failure::Failure;
use crate::filter::{Filter, GENERATION};
use crate::formats::Seen;
use crate::signals::Interrupt;

const MAX_TAIL: usize = 4096;
/// The filter is only a shortcut, and is not worth more.
const MAX_TIME: Duration = Duration::from_secs(5);

/// `cold` are in order, each a source's index and a partition. The consumer has `owned` in all.
pub fn warm_filter(
    (kafka, filter): (&Kafka, &Filter),
    cold: &[(usize, i32)],
    owned: usize,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let (readers, began) = (Readers::new(kafka, interrupt)?, Instant::now());
    let tail = (GENERATION / owned).min(MAX_TAIL) as i64;
    let filled = Vec::from_iter(readers.filled(Topic::Seen, cold)?);
    for source in filled.chunk_by(|a, b| a.0 == b.0).take_while(|_| began.elapsed() < MAX_TIME) {
        let partitions: Vec<_> =
            source.iter().map(|&key| kafka.partition(Topic::Seen, key)).collect();
        let mut scan = readers.scan(&partitions, Some(tail))?;
        while let Some(message) = scan.next_message()? {
            if let Some((event_id, seen)) = Seen::read(&message) {
                filter.remember([(source[0].0, &event_id[..], seen.position())]);
            }
        }
    }
    Ok(())
}
