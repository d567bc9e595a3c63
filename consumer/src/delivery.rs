//! A message of a raw topic on its way through the consumer.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use hookgate_core::envelope::{Action, Envelope, Outcome};
use hookgate_store::ledger::{Entry, Position};
use hookgate_store::offsets::Progress;
use hookgate_store::records::StoredRow;

/// Past this, a delivery is stored alone, and only one such is in hand at a time.
pub const LARGE_BYTES: usize = 4 << 20;

/// A partition of a source's raw topic that this consumer is working on.
#[derive(Debug, Default)]
pub struct Lane {
    pub source_index: usize,
    pub source: String,
    pub partition: i32,
    pub topic_id: String,
    /// The largest state that `.records` takes.
    pub max_state: usize,
    /// The offset after the partition's last message, when work on it began.
    pub first_end: i64,
    /// Which of the consumer's publishers serves it.
    pub publisher: usize,
    /// The next offset to store.
    pub stored: SharedOffset,
    /// The next offset to publish.
    pub published: SharedOffset,
}

impl Lane {
    pub fn key(&self) -> (usize, i32) {
        (self.source_index, self.partition)
    }

    pub fn progress(&self) -> Progress<'_> {
        let (stored, published) = (self.stored.get(), self.published.get());
        Progress {
            key: (&self.source, self.partition),
            topic_id: &self.topic_id,
            stored,
            published,
        }
    }

    /// Where reading starts.
    pub fn start(&self) -> i64 {
        self.stored.get().min(self.published.get())
    }
}

/// An offset that one stage moves and others read.
#[derive(Debug, Default)]
pub struct SharedOffset(AtomicI64);

impl SharedOffset {
    pub fn new(offset: i64) -> Self {
        Self(offset.into())
    }

    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, offset: i64) {
        self.0.store(offset, Relaxed);
    }
}

/// Deliveries of different classes never share a transaction. So each finds the dead letters and
/// jobs of those before it, wherever a batch was cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Event,
    Erasure,
    /// Any other message of an operator.
    Operation,
    /// A newer hookgate wrote it, and this one cannot read it.
    TooNew,
}

#[derive(Debug)]
pub struct Delivery<'a> {
    pub lane: &'a Lane,
    pub offset: i64,
    pub envelope: Envelope<'static>,
    pub body: Vec<u8>,
    pub class: Class,
    /// When it was sent to Kafka, in Unix microseconds. That is later than its receipt if it has
    /// waited in a spool.
    pub sent_us: i64,
    /// Its place among the source's deliveries: its time of receipt, made to rise within its lane.
    pub order_us: i64,
    /// Its body is past `LARGE_BYTES`, or the stored state that it needs is.
    pub is_large: bool,
    /// The filter knows of an earlier delivery.
    pub known_duplicate: bool,
    /// Why Postgres would not take its state.
    pub refused: Option<String>,
    /// Set once stored, for an event's first delivery alone.
    pub outcome: Option<Outcome>,
    /// Set once stored, for the last delivery of its batch to change the record.
    pub row: Option<Box<StoredRow<'static>>>,
    /// Without `row`.
    bytes: usize,
}

impl<'a> Delivery<'a> {
    pub fn new(lane: &'a Lane, offset: i64, envelope: Envelope<'static>, body: Vec<u8>) -> Self {
        let kept: usize = envelope.kept.iter().map(|(name, value)| name.len() + value.len()).sum();
        Self {
            lane,
            offset,
            class: match envelope.action() {
                None => Class::Event,
                Some(Action::Erase) => Class::Erasure,
                Some(_) => Class::Operation,
            },
            sent_us: envelope.received_us,
            order_us: envelope.received_us,
            is_large: body.len() > LARGE_BYTES,
            known_duplicate: false,
            refused: None,
            outcome: None,
            row: None,
            bytes: size_of::<Self>() + kept + 3 * envelope.key().len() + body.len(),
            envelope,
            body,
        }
    }

    pub fn position(&self) -> Position {
        Position {
            partition: self.lane.partition,
            offset: self.offset,
            received_us: self.envelope.received_us,
        }
    }

    pub fn ledger_entry(&self, outcome: Outcome) -> Entry<'_> {
        let Envelope { event_id, event_type, record, .. } = &self.envelope;
        Entry {
            source: &self.lane.source,
            event_id,
            event_type,
            record_key: record.as_ref().map(|record| &*record.key),
            outcome: outcome.name(),
            position: self.position(),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.offset < self.lane.stored.get()
    }

    pub fn is_published(&self) -> bool {
        self.offset < self.lane.published.get()
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes + self.row.as_ref().map_or(0, |stored| stored.row.bytes())
    }
}

/// Each lane of the deliveries, with the offset after its last one.
pub fn next_offsets<'a>(deliveries: &[Delivery<'a>]) -> Vec<(&'a Lane, i64)> {
    let runs = deliveries.chunk_by(|a, b| std::ptr::eq(a.lane, b.lane)).filter_map(<[_]>::last);
    let next = runs.map(|last| (last.lane.key(), (last.lane, last.offset + 1)));
    next.collect::<BTreeMap<_, _>>().into_values().collect()
}
