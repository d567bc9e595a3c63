//! An event, as the edge hands it to Kafka.

use std::borrow::Cow;

use super::context::digest;
use crate::envelope::{Effect, Envelope, named_enum};

/// The type of an event whose own could not be read.
pub const UNKNOWN_TYPE: &str = "unknown";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event<'a> {
    pub envelope: Envelope<'a>,
    /// The body as sent, inflated if it was gzip. From a batch, only the bytes of this item.
    pub body: Cow<'a, [u8]>,
    /// No rule knows its type. It is published all the same.
    pub unknown_type: bool,
    /// The selectors that found nothing in it.
    pub missed: Selectors,
    /// The index of the rule that applied, if any did.
    pub rule: Option<usize>,
}

impl<'a> Event<'a> {
    pub(super) fn unparseable(body: Cow<'a, [u8]>, reason: String, received_us: i64) -> Self {
        let envelope = Envelope {
            event_id: digest(&body).into(),
            event_type: UNKNOWN_TYPE.into(),
            received_us,
            content_type: "application/octet-stream".into(),
            record: None,
            effect: Effect::Unparseable(reason.into()),
            kept: Vec::new(),
        };
        Self { envelope, body, unknown_type: false, missed: Selectors::default(), rule: None }
    }

    pub fn into_owned(self) -> Event<'static> {
        let Self { envelope, body, unknown_type, missed, rule } = self;
        let (envelope, body) = (envelope.into_owned(), body.into_owned().into());
        Event { envelope, body, unknown_type, missed, rule }
    }
}

named_enum! {
    /// A config key that picks something out of an event.
    Selector {
        EventId = "event_id",
        EventType = "event_type",
        Tenant = "tenant",
        Kind = "kind",
        RecordId = "record_id",
        Version = "version",
        Timestamp = "timestamp",
        Lifecycle = "lifecycle",
        State = "state",
    }
}

/// A set of selectors.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Selectors(u16);

impl Selectors {
    pub fn insert(&mut self, selector: Selector) {
        self.0 |= 1 << selector as u16;
    }

    pub fn contains(self, selector: Selector) -> bool {
        self.0 & 1 << selector as u16 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Selector> {
        Selector::ALL.iter().copied().filter(move |&selector| self.contains(selector))
    }

    /// Passes `found` on, noting `selector` if there is nothing.
    pub(super) fn note<T>(&mut self, selector: Selector, found: Option<T>) -> Option<T> {
        if found.is_none() {
            self.insert(selector);
        }
        found
    }
}
