//! What the edge found out about an event.
//!
//! The consumer needs nothing but this and the body, so a replay gives the same result whatever
//! the config has become.

mod headers;
mod operation;
mod step;

use std::borrow::Cow;

pub use headers::{EnvelopeError, header};
pub use operation::{Action, ERASURE_ID_PREFIX, Operation};
pub use step::Step;

use crate::record::Record;

/// The type of a fetched state is this, followed by the type of the event that prompted it.
pub const FETCHED_TYPE_PREFIX: &str = "hookgate.fetched.";

/// The most that a message's key and headers may take, on top of its body.
pub const MAX_ENVELOPE_BYTES: usize = 64 * 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// Never empty.
    pub event_id: Cow<'a, str>,
    /// Never empty.
    pub event_type: Cow<'a, str>,
    /// When the edge received it, in Unix microseconds.
    pub received_us: i64,
    pub content_type: Cow<'a, str>,
    pub record: Option<Record<'a>>,
    pub effect: Effect<'a>,
    /// Further Kafka headers: allow-listed request headers and kept fields.
    pub kept: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect<'a> {
    /// Published, and no row changes: a fact, or an event without a record or version.
    None,
    /// Says that the record changed, but not how. Only a fetch can make a row of it.
    Thin,
    /// Only with a record.
    Change(Change<'a>),
    /// Authentic but unreadable, for this reason. It goes to the dead letters.
    Unparseable(Cow<'a, str>),
    /// No provider's event, so subscribers of `.events` never see it.
    Operation(Box<Operation>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change<'a> {
    pub shape: Shape,
    pub clock: Clock,
    pub version: i64,
    /// Place in the lifecycle, which settles equal timestamps. Higher is later.
    pub rank: i16,
    /// Where the state and the previous values are in the body. `payload::read` follows it.
    pub locator: Cow<'a, str>,
}

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($(#[$variant_doc])* $variant,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }
    };
}

pub(crate) use named_enum;

named_enum! {
    /// How much of its record an event describes.
    Shape {
        Snapshot = "snapshot",
        /// Some top-level fields of the state, each guarded on its own.
        Partial = "partial",
        Delete = "delete",
        /// None of it: the state is to be fetched, and will have at least this version.
        Signal = "signal",
    }
}

named_enum! {
    /// What a version counts.
    Clock {
        Counter = "counter",
        /// Unix microseconds, from the sender.
        Time = "time",
        /// Unix microseconds that only stand in for a version, so the row is marked ambiguous.
        Guess = "guess",
        /// On the record's own scale, from the provider's API, whose word settles a tie.
        Fetched = "fetched",
    }
}

named_enum! {
    /// What became of an event's first delivery.
    Outcome {
        Applied = "applied",
        Stale = "stale",
        NoRecord = "no_record",
        /// Its state could not be stored. The event is published all the same.
        DeadLetter = "dead_letter",
        /// Its record is erased, so it is neither stored, published nor handled.
        Erased = "erased",
        /// An operation that changed no row.
        Done = "done",
    }
}

impl<'a> Envelope<'a> {
    /// The Kafka key: the record's, or else the event ID.
    pub fn key(&self) -> &str {
        self.record.as_ref().map_or(&self.event().event_id, |record| &record.key)
    }

    /// Itself, or for an operation the event that it is about.
    pub fn event(&self) -> &Envelope<'a> {
        if let Effect::Operation(operation) = &self.effect { &operation.event } else { self }
    }

    pub fn action(&self) -> Option<&Action> {
        if let Effect::Operation(operation) = &self.effect { Some(&operation.action) } else { None }
    }

    pub fn is_fetched(&self) -> bool {
        self.change().is_some_and(|(_, change)| change.clock == Clock::Fetched)
    }

    /// What it does to its record's row, if anything.
    pub fn change(&self) -> Option<(&Record<'a>, &Change<'a>)> {
        match (&self.record, &self.effect) {
            (Some(record), Effect::Change(change)) if change.shape != Shape::Signal => {
                Some((record, change))
            }
            _ => None,
        }
    }

    pub fn into_owned(self) -> Envelope<'static> {
        fn own(text: Cow<'_, str>) -> Cow<'static, str> {
            text.into_owned().into()
        }
        Envelope {
            event_id: own(self.event_id),
            event_type: own(self.event_type),
            received_us: self.received_us,
            content_type: own(self.content_type),
            record: self.record.map(Record::into_owned),
            effect: match self.effect {
                Effect::None => Effect::None,
                Effect::Thin => Effect::Thin,
                Effect::Operation(operation) => Effect::Operation(operation),
                Effect::Unparseable(reason) => Effect::Unparseable(own(reason)),
                Effect::Change(Change { shape, clock, version, rank, locator }) => {
                    Effect::Change(Change { shape, clock, version, rank, locator: own(locator) })
                }
            },
            kept: self.kept.into_iter().map(|(name, value)| (own(name), own(value))).collect(),
        }
    }
}
