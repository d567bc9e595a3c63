//! A message of a raw topic on its way through the consumer.

use std::borrow::Cow;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use hookgate_core::envelope::{Envelope, Outcome};
use hookgate_core::order::{ERASED_EPOCH, Row};

/// A partition of a source's raw topic that this consumer is working on.
#[derive(Debug)]
pub struct Lane {
    pub source_index: usize,
    pub source: String,
    pub partition: i32,
    pub topic_id: String,
    /// The largest state that `.records` takes.
    pub max_state: usize,
    /// The next offset to store.
    pub stored: Cursor,
    /// The next offset to publish.
    pub published: Cursor,
}

/// An offset that one stage moves and others read.
#[derive(Debug)]
pub struct Cursor(AtomicI64);

impl Cursor {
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

/// Tells one delivery of an event from another. The time does so across a recreated topic, whose
/// offsets start again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub partition: i32,
    pub offset: i64,
    pub received_us: i64,
}

#[derive(Debug)]
pub struct Delivery<'a> {
    pub lane: &'a Lane,
    pub offset: i64,
    pub envelope: Envelope<'static>,
    pub body: Vec<u8>,
    /// The filter knows of an earlier delivery.
    pub known_duplicate: bool,
    /// Why Postgres would not take its state.
    pub refused: Option<String>,
    /// Set once stored, for an event's first delivery alone.
    pub outcome: Option<Outcome>,
    /// Set once stored, for the last delivery of its batch to change the record.
    pub row: Option<Box<Held<'static>>>,
}

/// A row, with the event whose state it holds.
#[derive(Debug, Clone)]
pub struct Held<'a> {
    pub row: Row<'a>,
    /// Outranks the version, so that a corrected or erased row replaces any earlier one.
    pub epoch: i64,
    pub event_id: Cow<'a, str>,
    pub event_type: Cow<'a, str>,
}

impl Held<'_> {
    pub fn into_owned(self) -> Held<'static> {
        let own = |text: Cow<'_, str>| text.into_owned().into();
        Held {
            row: self.row.into_owned(),
            epoch: self.epoch,
            event_id: own(self.event_id),
            event_type: own(self.event_type),
        }
    }

    pub fn is_erased(&self) -> bool {
        self.epoch == ERASED_EPOCH
    }

    pub fn patches_json(&self) -> Option<String> {
        let patches = self.row.patches.as_ref()?;
        Some(serde_json::to_string(patches).expect("names and numbers serialize"))
    }

    /// The parts of its `.records` message that can grow.
    pub fn bytes(&self) -> usize {
        let patches = self.patches_json().map_or(0, |json| json.len());
        self.row.state.as_ref().map_or(0, |state| state.bytes()) + patches
    }
}

impl<'a> Delivery<'a> {
    pub fn new(lane: &'a Lane, offset: i64, envelope: Envelope<'static>, body: Vec<u8>) -> Self {
        Self {
            lane,
            offset,
            envelope,
            body,
            known_duplicate: false,
            refused: None,
            outcome: None,
            row: None,
        }
    }

    pub fn position(&self) -> Position {
        Position {
            partition: self.lane.partition,
            offset: self.offset,
            received_us: self.envelope.received_us,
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
        let state = self.row.as_ref().and_then(|held| held.row.state.as_ref());
        512 + self.body.len() + state.map_or(0, |state| state.bytes())
    }
}

/// Each lane of the deliveries, with the offset after its last one.
pub fn next_offsets<'a>(deliveries: &[Delivery<'a>]) -> Vec<(&'a Lane, i64)> {
    let runs = deliveries.chunk_by(|a, b| std::ptr::eq(a.lane, b.lane)).filter_map(<[_]>::last);
    let next = runs
        .map(|last| ((last.lane.source_index, last.lane.partition), (last.lane, last.offset + 1)));
    next.collect::<std::collections::BTreeMap<_, _>>().into_values().collect()
}
