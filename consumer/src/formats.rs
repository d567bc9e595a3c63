//! The messages of `.seen` and `.records`, from which Postgres can be filled again.

use std::borrow::Cow;

use hookgate_core::envelope::{Outcome, header};
use hookgate_core::order::{Patches, Row, Stamp, State};
use hookgate_core::record::Record;
use hookgate_kafka::{Headers, headers_of};
use hookgate_store::ledger::{Entry, Position};
use hookgate_store::records::StoredRow;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use crate::delivery::Delivery;

const FORMAT_VERSION: u8 = 1;

/// A value of `.seen`: a row of the ledger.
#[derive(Debug, Serialize, Deserialize)]
pub struct Seen<'a> {
    pub v: u8,
    pub topic_id: Cow<'a, str>,
    pub partition: i32,
    pub offset: i64,
    pub received_us: i64,
    pub outcome: Cow<'a, str>,
    #[serde(rename = "type")]
    pub event_type: Cow<'a, str>,
    pub record_key: Option<Cow<'a, str>>,
}

impl<'a> Seen<'a> {
    pub fn of(delivery: &'a Delivery<'_>, outcome: Outcome) -> Self {
        let envelope = &delivery.envelope;
        Self {
            v: FORMAT_VERSION,
            topic_id: Cow::Borrowed(&delivery.lane.topic_id),
            partition: delivery.lane.partition,
            offset: delivery.offset,
            received_us: envelope.received_us,
            outcome: outcome.name().into(),
            event_type: Cow::Borrowed(&envelope.event_type),
            record_key: envelope.record.as_ref().map(|record| Cow::Borrowed(&*record.key)),
        }
    }

    /// The event's ID and its entry; `None` for a message that no consumer wrote.
    pub fn read(message: &BorrowedMessage<'_>) -> Option<(String, Seen<'static>)> {
        let event_id = str::from_utf8(message.key()?).ok()?;
        Some((event_id.to_owned(), serde_json::from_slice(message.payload()?).ok()?))
    }

    pub fn entry(&'a self, source: &'a str, event_id: &'a str) -> Entry<'a> {
        let (record_key, position) = (self.record_key.as_deref(), self.position());
        Entry {
            source,
            event_id,
            event_type: &self.event_type,
            record_key,
            outcome: &self.outcome,
            position,
        }
    }

    pub fn position(&self) -> Position {
        Position { partition: self.partition, offset: self.offset, received_us: self.received_us }
    }
}

/// The `hookgate` header of `.records`: what a row holds besides its state.
#[derive(Serialize, Deserialize)]
struct RowHeader<'a> {
    v: u8,
    offset: i64,
    event_id: Cow<'a, str>,
    event_type: Cow<'a, str>,
    rank: i16,
    #[serde(default)]
    epoch: i64,
    ambiguous: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    patches: Option<Cow<'a, Patches>>,
}

/// The headers of a `.records` message: those of the event that changed the row, and the row's own.
pub fn record_headers(delivery: &Delivery<'_>, stored: &StoredRow<'_>) -> Headers {
    let mut headers = Headers::default();
    delivery.envelope.write_headers(&delivery.lane.source, |name, value| {
        let is_attribute = name.starts_with("ce_") && name != header::RECORD_VERSION;
        if is_attribute || name == header::TRACE_PARENT {
            headers.put(name, value);
        }
    });
    let Stamp(version, rank) = stored.row.stamp;
    let rest = RowHeader {
        v: FORMAT_VERSION,
        offset: delivery.offset,
        event_id: Cow::Borrowed(&stored.event_id),
        event_type: Cow::Borrowed(&stored.event_type),
        rank,
        epoch: stored.epoch,
        ambiguous: stored.row.ambiguous,
        previous: stored.row.previous.as_deref().map(Cow::Borrowed),
        patches: stored.row.patches.as_ref().map(Cow::Borrowed),
    };
    headers.put(header::CONTENT_TYPE, b"application/json");
    headers.put(header::RECORD_VERSION, version.to_string().as_bytes());
    headers.put(header::ENVELOPE, &serde_json::to_vec(&rest).expect("texts and numbers serialize"));
    headers
}

/// A message of `.records`, read back.
pub struct Published {
    pub record: Record<'static>,
    pub stored: StoredRow<'static>,
}

impl Published {
    /// `None` for a message that no consumer wrote.
    pub fn read(message: &BorrowedMessage<'_>) -> Option<Self> {
        let headers: Vec<_> = headers_of(message).collect();
        let text =
            |wanted| str::from_utf8(headers.iter().find(|(name, _)| *name == wanted)?.1).ok();
        let rest: RowHeader<'static> = serde_json::from_str(text(header::ENVELOPE)?).ok()?;
        let part = |name| text(name).unwrap_or_default();
        let state = message.payload().map(str::from_utf8).transpose().ok()?;
        let row = Row {
            stamp: Stamp(text(header::RECORD_VERSION)?.parse().ok()?, rest.rank),
            deleted: state.is_none(),
            ambiguous: rest.ambiguous,
            state: state.map(|state| State::Text(state.to_owned().into())),
            previous: rest.previous,
            patches: rest.patches.map(Cow::into_owned),
        };
        let received: jiff::Timestamp = text(header::TIME)?.parse().ok()?;
        Some(Self {
            record: Record::from_key(
                text(header::SUBJECT)?,
                part(header::TENANT),
                part(header::KIND),
            )
            .into_owned(),
            stored: StoredRow {
                row,
                epoch: rest.epoch,
                event_id: rest.event_id,
                event_type: rest.event_type,
                changed_by: (rest.offset, received.as_microsecond()),
            },
        })
    }
}
