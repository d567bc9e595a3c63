//! The messages of `.raw` and `.events`.

use anyhow::{Context, Result};
use hookgate_core::envelope::{Envelope, Outcome, header};
use hookgate_kafka::{Kafka, Partition, Reader, Scan, Span, Spreads, Topic, Topics, headers_of};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

pub struct TopicMessage {
    pub partition: i32,
    pub offset: i64,
    pub envelope: Envelope<'static>,
    /// On `.events` alone.
    pub outcome: Option<Outcome>,
    pub body: Vec<u8>,
}

impl TopicMessage {
    /// `None` for a message that hookgate did not write.
    pub fn read(message: &BorrowedMessage<'_>) -> Option<Self> {
        let outcome = header_of(message, header::OUTCOME);
        Some(Self {
            partition: message.partition(),
            offset: message.offset(),
            envelope: Envelope::from_headers(headers_of(message)).ok()?.into_owned(),
            outcome: outcome.and_then(|name| Outcome::from_name(str::from_utf8(name).ok()?)),
            body: message.payload().unwrap_or_default().to_vec(),
        })
    }

    /// The scan's next message that hookgate wrote.
    pub fn next_of(scan: &mut Scan<'_>) -> Result<Option<Self>> {
        while let Some(message) = scan.next_message()? {
            if let Some(message) = Self::read(&message) {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }
}

pub fn header_of<'a>(message: &'a BorrowedMessage<'_>, wanted: &str) -> Option<&'a [u8]> {
    headers_of(message).find(|(name, _)| *name == wanted).map(|(_, value)| value)
}

pub fn partitions(topics: &Topics, spreads: &Spreads, topic: Topic) -> Result<Vec<Partition>> {
    let name = topics.name(topic);
    let count = spreads.of(topics).with_context(|| format!("Kafka has no topic {name}"))?;
    Ok((0..count).map(|partition| (name.to_owned(), partition)).collect())
}

pub fn spreads(reader: &Reader, kafka: &Kafka) -> Result<Spreads> {
    reader.spreads(kafka).context("Kafka does not say what its topics hold")
}

/// All that the partitions hold now.
pub fn spans(reader: &Reader, partitions: &[Partition]) -> Result<Vec<Span>> {
    reader.spans(partitions).context("Kafka does not say what its topics hold")
}

/// What was written at or after a time.
pub fn spans_since(reader: &Reader, partitions: &[Partition], since_us: i64) -> Result<Vec<Span>> {
    reader
        .spans_since(partitions, since_us / 1000)
        .context("Kafka does not say what its topics hold")
}
