//! An envelope as Kafka headers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use super::operation::Operation;
use super::{Change, Clock, Effect, Envelope, Shape};
use crate::record::{MAX_ID_BYTES, Record};

/// Header names. Those starting with `ce_` follow the CloudEvents Kafka binding.
pub mod header {
    pub const SPEC_VERSION: &str = "ce_specversion";
    pub const ID: &str = "ce_id";
    pub const SOURCE: &str = "ce_source";
    pub const TYPE: &str = "ce_type";
    pub const SUBJECT: &str = "ce_subject";
    pub const TIME: &str = "ce_time";
    pub const CONTENT_TYPE: &str = "content-type";
    pub const TENANT: &str = "ce_recordtenant";
    pub const KIND: &str = "ce_recordkind";
    pub const RECORD_VERSION: &str = "ce_recordversion";
    pub const OUTCOME: &str = "ce_outcome";
    /// The label of the replay that repeats a handler call.
    pub const REPLAY: &str = "ce_replay";
    /// W3C Trace Context.
    pub const TRACE_PARENT: &str = "traceparent";
    /// The envelope's version, then what the event does to its record.
    pub const ENVELOPE: &str = "hookgate";
}

const ENVELOPE_VERSION: &str = "1";

/// Why a message's headers are no envelope.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnvelopeError {
    #[error("the `{0}` header is missing or invalid, so no hookgate edge wrote this message")]
    Header(&'static str),
    #[error("a newer hookgate edge wrote this message; upgrade the consumer")]
    Newer,
}

impl<'a> Envelope<'a> {
    /// Calls `put` with each header's name and value.
    pub fn write_headers(&self, source: &str, mut put: impl FnMut(&str, &[u8])) {
        put(header::SPEC_VERSION, b"1.0");
        put(header::ID, self.event_id.as_bytes());
        put(header::SOURCE, source.as_bytes());
        put(header::TYPE, self.event_type.as_bytes());
        let mut text = Vec::with_capacity(128);
        let received = Timestamp::from_microsecond(self.received_us).unwrap_or_default();
        DateTimePrinter::new().print_timestamp(&received, &mut text).expect("a Vec has room");
        put(header::TIME, &text);
        put(header::CONTENT_TYPE, self.content_type.as_bytes());
        if let Some(record) = &self.record {
            put(header::SUBJECT, record.key.as_bytes());
            for (name, part) in [(header::TENANT, &record.tenant), (header::KIND, &record.kind)] {
                if !part.is_empty() {
                    put(name, part.as_bytes());
                }
            }
        }
        text.clear();
        text.extend_from_slice(ENVELOPE_VERSION.as_bytes());
        let mut word = |word: &[u8]| {
            text.push(b' ');
            text.extend_from_slice(word);
        };
        if let Effect::Operation(operation) = &self.effect {
            word(b"operation");
            word(operation.word().as_bytes());
        }
        match &self.event().effect {
            Effect::None | Effect::Operation(_) => {}
            Effect::Thin => word(b"thin"),
            Effect::Unparseable(reason) => {
                word(b"unparseable");
                word(reason.as_bytes());
            }
            Effect::Change(change) => {
                let mut digits = [0; 20];
                put(header::RECORD_VERSION, decimal(change.version, &mut digits));
                word(change.shape.name().as_bytes());
                word(change.clock.name().as_bytes());
                word(decimal(change.rank.into(), &mut digits));
                word(change.locator.as_bytes());
            }
        }
        put(header::ENVELOPE, &text);
        for (name, value) in &self.kept {
            put(name, value.as_bytes());
        }
    }

    /// The headers as a JSON object, which is how dead letters and jobs keep them.
    pub fn to_json(&self, source: &str) -> String {
        let mut headers = serde_json::Map::new();
        self.write_headers(source, |name, value| {
            headers.insert(name.to_owned(), String::from_utf8_lossy(value).into());
        });
        serde_json::Value::Object(headers).to_string()
    }

    /// The inverse of `to_json`.
    pub fn from_json(json: &str) -> Result<Envelope<'static>, EnvelopeError> {
        let headers: BTreeMap<String, String> = serde_json::from_str(json).unwrap_or_default();
        let headers = headers.iter().map(|(name, value)| (&name[..], value.as_bytes()));
        Envelope::from_headers(headers).map(Envelope::into_owned)
    }

    /// The inverse of `write_headers`.
    pub fn from_headers(
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<Self, EnvelopeError> {
        let [mut id, mut event_type, mut time, mut subject, mut version, mut effect] = [None; 6];
        let [mut tenant, mut kind, mut content_type] = [None; 3];
        let mut kept = Vec::new();
        for (name, value) in headers {
            // Postgres text cannot hold a NUL, and the edge writes none.
            let Some(value) = str::from_utf8(value).ok().filter(|text| !text.contains('\0')) else {
                continue;
            };
            match name {
                header::ID => id = Some(value),
                header::TYPE => event_type = Some(value),
                header::TIME => time = Some(value),
                header::SUBJECT => subject = Some(value),
                header::RECORD_VERSION => version = Some(value),
                header::ENVELOPE => effect = Some(value),
                header::TENANT => tenant = Some(value),
                header::KIND => kind = Some(value),
                header::CONTENT_TYPE => content_type = Some(value),
                header::SPEC_VERSION | header::SOURCE | header::OUTCOME => {}
                _ => kept.push((name.into(), value.into())),
            }
        }
        let invalid = || EnvelopeError::Header(header::ENVELOPE);
        let (operation, effect) = read_operation(effect.ok_or_else(invalid)?)?;
        let effect = read_effect(effect, version)?;
        let record = subject
            .map(|key| Record::from_key(key, tenant.unwrap_or_default(), kind.unwrap_or_default()));
        if record.as_ref().is_some_and(|record| record.id.contains('\0')) {
            return Err(EnvelopeError::Header(header::SUBJECT));
        }
        let received = time.and_then(|text| text.parse::<Timestamp>().ok());
        let name = |text: Option<&'a str>, header| {
            let text = text.filter(|text| (1..=MAX_ID_BYTES).contains(&text.len()));
            text.map(Cow::from).ok_or(EnvelopeError::Header(header))
        };
        let mut envelope = Self {
            event_id: name(id, header::ID)?,
            event_type: name(event_type, header::TYPE)?,
            received_us: received.ok_or(EnvelopeError::Header(header::TIME))?.as_microsecond(),
            content_type: content_type.unwrap_or_default().into(),
            record,
            effect,
            kept,
        };
        if let Some(word) = operation {
            let operation = Operation::from_word(word, &envelope).ok_or_else(invalid)?;
            envelope.effect = Effect::Operation(Box::new(operation));
        }
        Ok(envelope)
    }
}

fn decimal(number: i64, digits: &mut [u8; 20]) -> &[u8] {
    let mut cursor = Cursor::new(&mut digits[..]);
    write!(cursor, "{number}").expect("an i64 has at most 20 characters");
    let length = cursor.position() as usize;
    &digits[..length]
}

fn split(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

/// The operation's word if there is one, and the words of the effect.
fn read_operation(text: &str) -> Result<(Option<&str>, &str), EnvelopeError> {
    let invalid = || EnvelopeError::Header(header::ENVELOPE);
    let (envelope_version, rest) = split(text);
    if envelope_version != ENVELOPE_VERSION {
        return Err(envelope_version.parse::<u8>().map_or(invalid(), |_| EnvelopeError::Newer));
    }
    let operation = rest.strip_prefix("operation ").map(split);
    Ok(operation.map_or((None, rest), |(word, effect)| (Some(word), effect)))
}

fn read_effect<'a>(text: &'a str, version: Option<&str>) -> Result<Effect<'a>, EnvelopeError> {
    let invalid = || EnvelopeError::Header(header::ENVELOPE);
    Ok(match split(text) {
        ("", _) => Effect::None,
        ("thin", _) => Effect::Thin,
        ("unparseable", reason) => Effect::Unparseable(reason.into()),
        (shape, rest) => {
            let (clock, rest) = split(rest);
            let (rank, locator) = split(rest);
            Effect::Change(Change {
                shape: Shape::from_name(shape).ok_or_else(invalid)?,
                clock: Clock::from_name(clock).ok_or_else(invalid)?,
                version: version
                    .and_then(|text| text.parse().ok())
                    .ok_or(EnvelopeError::Header(header::RECORD_VERSION))?,
                rank: rank.parse().map_err(|_| invalid())?,
                locator: locator.into(),
            })
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::{Action, Step};
    use super::*;

    fn envelope(effect: Effect<'static>) -> Envelope<'static> {
        Envelope {
            event_id: "evt_1".into(),
            event_type: "order.paid".into(),
            received_us: 1_700_000_000_123_456,
            content_type: "application/json".into(),
            record: Some(Record::new("shop".into(), "order".into(), "a/7".into(), true)),
            effect,
            kept: vec![("x-topic".into(), "orders".into())],
        }
    }

    fn headers_of(envelope: &Envelope<'_>) -> Vec<(String, Vec<u8>)> {
        let mut headers = Vec::new();
        envelope.write_headers("crm", |name, value| headers.push((name.into(), value.into())));
        headers
    }

    fn read(headers: &[(String, Vec<u8>)]) -> Result<Envelope<'_>, EnvelopeError> {
        Envelope::from_headers(headers.iter().map(|(name, value)| (&name[..], &value[..])))
    }

    #[test]
    fn every_effect_survives_its_headers() {
        let change = Change {
            shape: Shape::Partial,
            clock: Clock::Time,
            version: i64::MIN,
            rank: -1,
            locator: "/a key with spaces".into(),
        };
        let unparseable = Effect::Unparseable("not JSON at line 1".into());
        for effect in [Effect::None, Effect::Thin, unparseable, Effect::Change(change)] {
            let written = envelope(effect);
            assert_eq!(read(&headers_of(&written)), Ok(written.clone()));
            assert_eq!(Envelope::from_json(&written.to_json("crm")), Ok(written.clone()));
            let action = Action::Discard { step: Step::Table("\"a b\"".into()) };
            let carrier = Operation { action, event: written }.envelope("discard", "id".into(), 7);
            assert_eq!(read(&headers_of(&carrier)), Ok(carrier));
        }
    }

    #[test]
    fn foreign_and_newer_messages_are_told_apart() {
        assert_eq!(read(&[]), Err(EnvelopeError::Header(header::ENVELOPE)));
        assert_eq!(read(&[("hookgate".into(), b"2 snapshot".into())]), Err(EnvelopeError::Newer));
    }

    #[test]
    fn a_record_id_that_postgres_could_not_hold_is_foreign() {
        let mut headers = headers_of(&envelope(Effect::None));
        headers.push((header::SUBJECT.into(), b"a%00".to_vec()));
        assert_eq!(read(&headers), Err(EnvelopeError::Header(header::SUBJECT)));
    }
}
