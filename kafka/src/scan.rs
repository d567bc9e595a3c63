//! Reads chosen offsets of a topic once, and knows when it has them all.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;

use crate::Partition;
use crate::reader::Reader;

const POLL: Duration = Duration::from_millis(100);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const OPEN_TRANSACTION_LIMIT: Duration = Duration::from_secs(60);

/// Offsets of one partition. Compaction and transactions leave some without a message.
pub type Span = (Partition, Range<i64>);

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("cannot read from Kafka: {0}")]
    Kafka(KafkaError),
    #[error("Kafka has sent nothing for {SILENCE_LIMIT:?}")]
    Silent,
    #[error("a Kafka transaction has been open for {OPEN_TRANSACTION_LIMIT:?}")]
    OpenTransaction,
    /// The caller's `should_stop` said so.
    #[error("interrupted")]
    Stopped,
}

impl From<KafkaError> for ScanError {
    fn from(error: KafkaError) -> Self {
        Self::Kafka(error)
    }
}

impl Reader {
    /// All that this reader can see of the partitions now.
    pub fn spans(&self, partitions: &[Partition]) -> KafkaResult<Vec<Span>> {
        let ranges = self.bounds(partitions)?.into_iter().map(|bounds| bounds.low..bounds.high);
        Ok(partitions.iter().cloned().zip(ranges).collect())
    }

    /// What was written at or after a time.
    pub fn spans_since(&self, partitions: &[Partition], unix_ms: i64) -> KafkaResult<Vec<Span>> {
        let mut spans = self.spans(partitions)?;
        let starts = self.offsets_at(partitions, unix_ms.max(0))?;
        for ((_, span), start) in spans.iter_mut().zip(starts) {
            span.start = start.unwrap_or(span.end);
        }
        Ok(spans)
    }

    /// For a committed reader: the `last` offsets of each partition, or all of them, up to at least
    /// its present end. It waits out open transactions, which hide committed ones behind them.
    pub fn settled_spans(
        &self,
        uncommitted: &Reader,
        partitions: &[Partition],
        last: Option<i64>,
        should_stop: impl Fn() -> bool,
    ) -> Result<Vec<Span>, ScanError> {
        let written = uncommitted.bounds(partitions)?;
        let began = Instant::now();
        loop {
            let mut spans = self.spans(partitions)?;
            if spans.iter().zip(&written).all(|((_, span), written)| span.end >= written.high) {
                for (_, span) in &mut spans {
                    span.start = span.start.max(last.map_or(0, |last| span.end - last));
                }
                return Ok(spans);
            }
            if should_stop() {
                return Err(ScanError::Stopped);
            }
            if began.elapsed() > OPEN_TRANSACTION_LIMIT {
                return Err(ScanError::OpenTransaction);
            }
            std::thread::sleep(POLL);
        }
    }
}

/// One pass over spans of one topic, each of another partition. It blocks its thread.
pub struct Scan<'a> {
    reader: &'a Reader,
    should_stop: Box<dyn Fn() -> bool + Send + Sync + 'a>,
    /// Of the partitions that are not finished.
    ends: HashMap<i32, i64>,
    /// How many offsets it covers.
    pub length: i64,
}

impl<'a> Scan<'a> {
    /// The reader must report ends of partitions, as `committed_to_the_end` and `for_lookups` do:
    /// a span's last offset may hold no message.
    pub fn new(reader: &'a Reader, spans: &[Span]) -> Result<Self, ScanError> {
        let filled = || spans.iter().filter(|(_, span)| !span.is_empty());
        reader.assign(filled().map(|(partition, span)| (partition, span.start)))?;
        Ok(Self {
            reader,
            should_stop: Box::new(|| false),
            ends: filled().map(|((_, partition), span)| (*partition, span.end)).collect(),
            length: filled().map(|(_, span)| span.end - span.start).sum(),
        })
    }

    /// `should_stop` is asked before each message, and ten times a second while none comes.
    pub fn stop_when(mut self, should_stop: impl Fn() -> bool + Send + Sync + 'a) -> Self {
        self.should_stop = Box::new(should_stop);
        self
    }

    /// `None` once every span is read.
    pub fn next_message(&mut self) -> Result<Option<BorrowedMessage<'a>>, ScanError> {
        let mut silent_since = None;
        while !self.ends.is_empty() {
            if (self.should_stop)() {
                return Err(ScanError::Stopped);
            }
            match self.reader.poll(POLL) {
                Ok(Some(message)) => {
                    let Some(&end) = self.ends.get(&message.partition()) else { continue };
                    if message.offset() + 1 >= end {
                        self.ends.remove(&message.partition());
                    }
                    if message.offset() < end {
                        return Ok(Some(message));
                    }
                }
                Ok(None) => {
                    if silent_since.get_or_insert_with(Instant::now).elapsed() > SILENCE_LIMIT {
                        return Err(ScanError::Silent);
                    }
                }
                Err(KafkaError::PartitionEOF(partition)) => _ = self.ends.remove(&partition),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        // Or the reader would go on fetching.
        let _ = self.reader.assign([]);
    }
}
