//! An endless supply of distinct signed events, each a function of its number.
//!
//! A body is a pre-built head and a short tail that holds the IDs. The head is already hashed,
//! so signing one costs three SHA-256 blocks whatever its size.

pub mod filler;
mod related;
mod stripe;

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;
use openssl::pkey::Private;
use related::Member;
pub use related::{KINDS, Shuffle};
use sha2::{Digest, Sha256};

pub const SECRET: &str = "benchmark-secret";
pub const SENDGRID_SOURCE: &str = "sendgrid";
pub const STRIPE_SOURCE: &str = "stripe";
/// From here on, versions have ten digits and all bodies of a shape have the same length.
pub const FIRST_NUMBER: u64 = 1_000_000_000;
/// A duplicate repeats one of this many deliveries before it.
pub const DUPLICATE_REACH: u64 = 1000;

const HOT_RECORDS: u64 = 500;
const BATCH_EVENTS: u64 = 500;
/// Far more than a Kafka batch, so that no compressor meets a head twice.
const HEADS_BYTES: usize = 16 << 20;
const ID_BYTES: usize = 24;
/// Spreads consecutive numbers over the whole key space, as random IDs are in an index.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
const SCATTER_INVERSE: u64 = 0xf1de_83e1_9937_733d;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mix {
    NewRecords,
    HotRecords,
    /// Every second delivery repeats a recent one.
    Duplicates,
    /// New records that refer to each other, as `Events::shuffle` deals them.
    Related,
    SendGridBatch,
    /// New invoices, as Stripe sends and signs them.
    Stripe,
}

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// Of one event.
    pub bytes: usize,
    pub mix: Mix,
    pub sources: u64,
}

impl Shape {
    pub fn source_names(&self) -> Vec<String> {
        match self.mix {
            Mix::SendGridBatch => vec![SENDGRID_SOURCE.to_owned()],
            Mix::Stripe => vec![STRIPE_SOURCE.to_owned()],
            _ => (0..self.sources).map(|index| format!("crm{index}")).collect(),
        }
    }
}

/// The key pair of an imagined SendGrid account.
#[derive(Clone)]
pub struct SendGridKey(EcKey<Private>);

impl SendGridKey {
    pub fn generate() -> Result<Self> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        Ok(Self(EcKey::generate(&curve)?))
    }

    pub fn public(&self) -> Result<String> {
        Ok(BASE64_STANDARD.encode(self.0.public_key_to_der()?))
    }
}

struct Head {
    text: String,
    hashed: Hmac<Sha256>,
}

pub struct Events {
    pub shape: Shape,
    /// Of the present backlog, with `Mix::Related`.
    pub shuffle: Shuffle,
    sources: Vec<String>,
    heads: Vec<Head>,
    key: SendGridKey,
}

impl Events {
    pub fn new(shape: Shape, key: &SendGridKey) -> Result<Self> {
        let sources = shape.source_names();
        let shuffle = Shuffle::new(FIRST_NUMBER, 0);
        let mut events = Self { shape, shuffle, sources, heads: Vec::new(), key: key.clone() };
        let mut tail = Vec::new();
        events.write_tail(FIRST_NUMBER, &mut tail);
        let (opening, filler): (_, fn(&mut _, _) -> _) = match shape.mix {
            Mix::SendGridBatch => ("{", filler::mail),
            Mix::Stripe => (STRIPE_OPENING, stripe::invoice),
            _ => (r#"{"object":"event","data":{"#, filler::record),
        };
        let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes())?;
        let mut rng = fastrand::Rng::with_seed(1);
        let head = |_| {
            let bulk = filler(&mut rng, shape.bytes - opening.len() - tail.len());
            let text = format!("{opening}{bulk}");
            Head { hashed: mac.clone().chain_update(&text), text }
        };
        events.heads = (0..HEADS_BYTES / shape.bytes).map(head).collect();
        Ok(events)
    }

    /// The same events, all for one of the sources.
    pub fn of_source(mut self, index: usize) -> Self {
        self.sources = vec![self.sources.swap_remove(index)];
        self.shape.sources = 1;
        self
    }

    pub fn sources(&self) -> &[String] {
        &self.sources
    }

    pub fn per_request(&self) -> u64 {
        if self.shape.mix == Mix::SendGridBatch { BATCH_EVENTS } else { 1 }
    }

    /// The numbers of the events in a request.
    pub fn in_request(&self, request: u64) -> Range<u64> {
        let first = match self.shape.mix {
            Mix::Duplicates if request % 2 == 1 => {
                request - 1 - (request.wrapping_mul(SCATTER) >> 32) % (DUPLICATE_REACH / 2) * 2
            }
            _ => request,
        };
        first..first + self.per_request()
    }

    pub fn source(&self, event: u64) -> &str {
        &self.sources[(event % self.shape.sources) as usize]
    }

    pub fn event_id(&self, event: u64) -> String {
        format!("evt_{}", Id::of(event))
    }

    pub fn record_id(&self, event: u64) -> String {
        format!("rec_{}", self.record(event))
    }

    pub fn member(&self, event: u64) -> Member {
        self.shuffle.member(event).unwrap_or_default()
    }

    pub fn parent_id(&self, event: u64) -> String {
        format!("rec_{}", Id::of(!self.member(event).parent()))
    }

    /// The number of the event whose body this is.
    pub fn number(body: &[u8]) -> Option<u64> {
        let id = &body[body.len().checked_sub(ID_BYTES + r#""}"#.len())?..];
        let scattered = u64::from_str_radix(str::from_utf8(&id[..16]).ok()?, 16).ok()?;
        Some(scattered.wrapping_mul(SCATTER_INVERSE))
    }

    pub fn write_body(&self, event: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(self.head(event).text.as_bytes());
        self.write_tail(event, out);
    }

    /// Replaces `out` with a whole HTTP request.
    pub fn write_request(&self, request: u64, out: &mut Vec<u8>) -> Result<()> {
        let events = self.in_request(request);
        out.clear();
        for part in ["POST /webhooks/", self.source(events.start), COMMON_HEADERS] {
            out.extend_from_slice(part.as_bytes());
        }
        match self.shape.mix {
            Mix::SendGridBatch => return self.write_batch(events, out),
            Mix::Stripe => return self.write_as_stripe(events.start, out),
            _ => {}
        }
        write!(out, "Content-Length: {}\r\nX-Signature: ", self.shape.bytes)?;
        let signature = out.len()..out.len() + 64;
        out.resize(signature.end, 0);
        out.extend_from_slice(b"\r\n\r\n");
        let head = self.head(events.start);
        let tail_start = out.len() + head.text.len();
        self.write_body(events.start, out);
        let mac = head.hashed.clone().chain_update(&out[tail_start..]).finalize();
        Ok(hex::encode_to_slice(mac.into_bytes(), &mut out[signature])?)
    }

    /// The time is signed first, so the hashed heads are of no use here.
    fn write_as_stripe(&self, event: u64, out: &mut Vec<u8>) -> Result<()> {
        let mut body = Vec::with_capacity(self.shape.bytes);
        self.write_body(event, &mut body);
        let time = std::time::UNIX_EPOCH.elapsed()?.as_secs();
        let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes())?;
        let mac = mac.chain_update(format!("{time}.")).chain_update(&body).finalize();
        write!(out, "Stripe-Signature: t={time},v1={}\r\n", hex::encode(mac.into_bytes()))?;
        write!(out, "Content-Length: {}\r\n\r\n", body.len())?;
        out.extend_from_slice(&body);
        Ok(())
    }

    fn write_batch(&self, events: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let mut body = Vec::with_capacity(BATCH_EVENTS as usize * (self.shape.bytes + 4));
        for event in events.clone() {
            body.extend_from_slice(if event == events.start { b"[" } else { b",\r\n" });
            self.write_body(event, &mut body);
        }
        body.extend_from_slice(b"]\r\n");
        let timestamp = std::time::UNIX_EPOCH.elapsed()?.as_secs().to_string();
        let digest = Sha256::new().chain_update(&timestamp).chain_update(&body).finalize();
        let signature = BASE64_STANDARD.encode(EcdsaSig::sign(&digest, &self.key.0)?.to_der()?);
        write!(out, "X-Twilio-Email-Event-Webhook-Timestamp: {timestamp}\r\n")?;
        write!(out, "X-Twilio-Email-Event-Webhook-Signature: {signature}\r\n")?;
        write!(out, "Content-Length: {}\r\n\r\n", body.len())?;
        out.extend_from_slice(&body);
        Ok(())
    }

    fn head(&self, event: u64) -> &Head {
        &self.heads[(event % self.heads.len() as u64) as usize]
    }

    fn record(&self, event: u64) -> Id {
        Id::of(!match self.shape.mix {
            Mix::HotRecords => event % HOT_RECORDS,
            Mix::Related => self.member(event).record,
            _ => event,
        })
    }

    /// An event's number is also its record's version.
    fn write_tail(&self, event: u64, out: &mut Vec<u8>) {
        let (id, record) = (Id::of(event), self.record(event));
        _ = match self.shape.mix {
            Mix::SendGridBatch => write!(
                out,
                r#""event":"delivered","sg_message_id":"rec_{record}","sg_event_id":"evt_{id}"}}"#
            ),
            Mix::Stripe => write!(
                out,
                r#""id":"rec_{record}"}}}},"created":{event},"type":"invoice.updated","id":"evt_{id}"}}"#
            ),
            Mix::Related => {
                let parent = self.parent_id(event);
                let event_type = format!(r#""{}.updated""#, KINDS[self.member(event).kind]);
                // Spaces pad the type, so that every body has the same length.
                write!(
                    out,
                    r#""parent":"{parent}","id":"rec_{record}","version":{event}}},"type":{event_type:24},"id":"evt_{id}"}}"#
                )
            }
            _ => write!(
                out,
                r#""id":"rec_{record}","version":{event}}},"type":"invoice.updated","id":"evt_{id}"}}"#
            ),
        };
    }
}

const STRIPE_OPENING: &str =
    r#"{"object":"event","api_version":"2020-08-27","livemode":true,"data":{"object":{"#;
const COMMON_HEADERS: &str = " HTTP/1.1\r\nHost: localhost\r\nUser-Agent: hookgate-bench\r\n\
    Accept: */*\r\nContent-Type: application/json\r\n";

struct Id([u8; ID_BYTES]);

impl Id {
    fn of(number: u64) -> Self {
        let scattered = number.wrapping_mul(SCATTER);
        let wide = u128::from(scattered) << 64 | u128::from(scattered.wrapping_mul(SCATTER));
        let mut digits = [0; ID_BYTES];
        _ = hex::encode_to_slice(&wide.to_be_bytes()[..ID_BYTES / 2], &mut digits);
        Self(digits)
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(str::from_utf8(&self.0).map_err(|_| std::fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn events(bytes: usize, mix: Mix) -> Events {
        Events::new(Shape { bytes, mix, sources: 1 }, &SendGridKey::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_request_is_signed_json_of_the_chosen_size_that_names_its_number() {
        for bytes in [300, 25_000] {
            let (events, mut request) = (events(bytes, Mix::NewRecords), Vec::new());
            events.write_request(FIRST_NUMBER + 7, &mut request).unwrap();
            let (headers, body) = str::from_utf8(&request).unwrap().split_once("\r\n\r\n").unwrap();
            let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
            assert!(
                headers.ends_with(&hex::encode(mac.chain_update(body).finalize().into_bytes()))
            );
            assert_eq!(
                (body.len(), Events::number(body.as_bytes())),
                (bytes, Some(FIRST_NUMBER + 7))
            );
            let json: serde_json::Value = serde_json::from_str(body).unwrap();
            assert_eq!(json["id"], events.event_id(FIRST_NUMBER + 7));
            assert_eq!(json["data"]["id"], events.record_id(FIRST_NUMBER + 7));
        }
    }

    #[test]
    fn half_of_the_deliveries_repeat_and_each_compresses_like_a_stripe_event() {
        let events = events(2400, Mix::Duplicates);
        let requests = FIRST_NUMBER..FIRST_NUMBER + 100_000;
        let distinct: HashSet<_> =
            requests.flat_map(|request| events.in_request(request)).collect();
        assert!((50_000..50_500).contains(&distinct.len()), "{}", distinct.len());

        let mut body = Vec::new();
        events.write_body(FIRST_NUMBER, &mut body);
        let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
        deflate.write_all(&body).unwrap();
        let ratio = body.len() as f64 / deflate.finish().unwrap().len() as f64;
        assert!((2.0..3.0).contains(&ratio), "{ratio}");
    }
}
