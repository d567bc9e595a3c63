//! `hookgate.dead_letters`: events that a step could not apply, kept whole.

use hookgate_core::envelope::Envelope;
use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::Delivery;
use hookgate_store::{Column, Db, Jsonb, column, time_of};

pub struct DeadLetter<'a> {
    pub source: &'a str,
    pub envelope: &'a Envelope<'a>,
    pub body: &'a [u8],
    pub step: &'a str,
    pub reason: String,
}

impl<'a> DeadLetter<'a> {
    pub fn new(delivery: &'a Delivery<'_>, step: &'a str, reason: String) -> Self {
        let Delivery { lane, envelope, body, .. } = delivery;
        Self { source: &lane.source, envelope: envelope.event(), body, step, reason }
    }
}

/// The event's Kafka headers as a JSON object.
pub fn headers_json(source: &str, envelope: &Envelope<'_>) -> String {
    let mut headers = serde_json::Map::new();
    envelope.write_headers(source, |name, value| {
        headers.insert(name.to_owned(), String::from_utf8_lossy(value).into());
    });
    serde_json::Value::Object(headers).to_string()
}

pub async fn insert(db: &Db, letters: &[DeadLetter<'_>]) -> Result<(), Failure> {
    let events = column(letters, |letter| letter.envelope);
    let headers = column(letters, |letter| Jsonb(headers_json(letter.source, letter.envelope)));
    let columns: &[Column<'_>] = &[
        ("source", &column(letters, |letter| letter.source), Type::TEXT_ARRAY),
        ("step", &column(letters, |letter| letter.step), Type::TEXT_ARRAY),
        ("reason", &column(letters, |letter| &letter.reason), Type::TEXT_ARRAY),
        ("body", &column(letters, |letter| letter.body), Type::BYTEA_ARRAY),
        ("headers", &headers, Type::JSONB_ARRAY),
        ("event_id", &column(&events, |event| &event.event_id), Type::TEXT_ARRAY),
        (
            "received_at",
            &column(&events, |event| time_of(event.received_us)),
            Type::TIMESTAMPTZ_ARRAY,
        ),
    ];
    db.insert("dead_letters", columns, "on conflict do nothing").await.map(drop)
}
