//! Follows the raw topics. It needs no Postgres, and no consumer.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use hookgate_core::config::{Config, SourceConfig};
use hookgate_core::record::Record;
use hookgate_core::source::Glob;
use hookgate_kafka::{Kafka, Reader, Topic};
use jiff::Timestamp;
use rdkafka::Message;
use serde::Serialize;

use crate::messages::{self, TopicMessage};
use crate::timestamp;

#[derive(Serialize)]
pub struct Arrival {
    pub source: String,
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub record_key: Option<String>,
    pub version: Option<String>,
    pub received_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

pub struct Tail {
    reader: Reader,
    source_of_topic: HashMap<String, String>,
}

impl Tail {
    /// From `since_us`, or from now.
    pub fn start(
        config: &Config,
        sources: &[&SourceConfig],
        since_us: Option<i64>,
    ) -> Result<Self> {
        let kafka = Kafka::new(config)?;
        let reader = Reader::committed(&kafka)?;
        let is_wanted = |name: &String| sources.iter().any(|source| source.name == *name);
        let topics = || kafka.topics.iter().filter(|topics| is_wanted(&topics.source));
        let spreads = messages::spreads(&reader, &kafka)?;
        let partitions = topics().map(|topics| messages::partitions(topics, &spreads, Topic::Raw));
        let partitions = partitions.collect::<Result<Vec<_>>>()?.concat();
        let spans = match since_us {
            Some(since_us) => messages::spans_since(&reader, &partitions, since_us)?,
            None => messages::spans(&reader, &partitions)?,
        };
        reader.assign(spans.iter().map(|(partition, span)| {
            (partition, if since_us.is_some() { span.start } else { span.end })
        }))?;
        let names = topics().map(|topics| (topics.name(Topic::Raw).into(), topics.source.clone()));
        Ok(Self { source_of_topic: names.collect(), reader })
    }

    /// Waits for a provider's delivery that matches. `record` is a key or an ID.
    pub fn next(&self, event_type: Option<&Glob>, record: Option<&str>) -> Result<Arrival> {
        loop {
            let Some(message) = self.reader.poll(Duration::from_secs(1))? else { continue };
            let Some(TopicMessage { envelope, body, .. }) = TopicMessage::read(&message) else {
                continue;
            };
            let is_named = |name, own: &Record<'_>| own.key == name || own.id == name;
            if envelope.action().is_none()
                && event_type.is_none_or(|pattern| pattern.matches(&envelope.event_type))
                && record.is_none_or(|name| envelope.record.iter().any(|own| is_named(name, own)))
            {
                return Ok(Arrival {
                    source: self.source_of_topic[message.topic()].clone(),
                    version: envelope.change().map(|(_, change)| change.version.to_string()),
                    id: envelope.event_id.into(),
                    event_type: envelope.event_type.into(),
                    record_key: envelope.record.map(|record| record.key.into()),
                    received_at: timestamp(envelope.received_us),
                    body: Some(String::from_utf8_lossy(&body).into_owned()),
                });
            }
        }
    }
}
