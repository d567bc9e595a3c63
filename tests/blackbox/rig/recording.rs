//! A rig's topics and group offsets, in a form that another cluster can be given.

use std::collections::BTreeMap;

use hookgate_core::config::Config;
use hookgate_kafka::{Kafka, Reader};
use rdkafka::admin::{AdminOptions, ConfigSource, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::{PATIENCE, Rig, block_on, wait_until};

#[derive(Serialize, Deserialize)]
pub struct Recording(BTreeMap<String, Source>);

#[derive(Serialize, Deserialize)]
struct Source {
    raw_topic_id: String,
    /// One for each partition.
    group_offsets: Vec<i64>,
    /// By the last part of their names.
    topics: BTreeMap<String, Topic>,
}

#[derive(Serialize, Deserialize)]
struct Topic {
    settings: BTreeMap<String, String>,
    messages: Vec<Message>,
}

#[derive(Serialize, Deserialize)]
struct Message {
    partition: i32,
    offset: i64,
    key: String,
    /// Each as `name=value`.
    headers: Vec<String>,
    value: Option<String>,
}

impl Recording {
    /// The prefix that recordings are made under. A spool holds the full names of its topics.
    pub const PREFIX: &str = "recorded";

    #[allow(dead_code, reason = "only the recorder calls it")]
    pub fn of(rig: &Rig, sources: &[&str]) -> Self {
        let source = |name: &&str| {
            let topic = |kind: &str| (kind.to_owned(), Topic::of(rig, &format!("{name}.{kind}")));
            let source = Source {
                raw_topic_id: raw_topic_id(rig, name),
                group_offsets: rig.topics.group_offsets(name),
                topics: ["raw", "events", "records", "seen"].map(topic).into(),
            };
            (name.to_string(), source)
        };
        Self(sources.iter().map(source).collect())
    }

    /// Makes the topics, and runs `dump`. A new topic cannot be given an old ID, so the ID is
    /// replaced wherever it was stored.
    pub fn restore(&self, rig: &Rig, mut dump: String) {
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", &rig.brokers);
        let producer = settings.clone().set("enable.idempotence", "true").create().unwrap();
        for (name, source) in &self.0 {
            for (kind, topic) in &source.topics {
                let settings: Vec<_> =
                    topic.settings.iter().map(|(k, v)| (&k[..], &v[..])).collect();
                let partitions = source.group_offsets.len() as i32;
                rig.topics.create(&format!("{name}.{kind}"), partitions, &settings);
            }
            let new_id = raw_topic_id(rig, name);
            let with_new_id = |text: &str| text.replace(&source.raw_topic_id, &new_id);
            dump = dump.replace(&source.raw_topic_id, &new_id);
            for (kind, topic) in &source.topics {
                let topic_name = rig.topics.name(&format!("{name}.{kind}"));
                for message in &topic.messages {
                    let offset = message.send(&producer, &topic_name, with_new_id);
                    // The others have holes where transactions ended, and nothing names their offsets.
                    assert!(kind != "raw" || offset == message.offset, "{topic_name} has moved");
                }
            }
        }
        let group: BaseConsumer = settings.set("group.id", &rig.prefix).create().unwrap();
        wait_until(|| group.commit(&self.group_offsets(rig), CommitMode::Sync).is_ok());
        rig.rows(&dump);
    }

    /// Does what retention would to the part of each raw topic that the group has read.
    pub fn expire_consumed(&self, rig: &Rig) {
        let (admin, options) = (rig.topics.admin(), AdminOptions::new());
        let starts = block_on(admin.delete_records(&self.group_offsets(rig), &options)).unwrap();
        starts.elements().iter().for_each(|start| start.error().unwrap());
    }

    fn group_offsets(&self, rig: &Rig) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (name, source) in &self.0 {
            let topic = rig.topics.name(&format!("{name}.raw"));
            // A negative one means that the group has none.
            for (partition, &offset) in (0..).zip(&source.group_offsets).filter(|(_, o)| **o >= 0) {
                list.add_partition_offset(&topic, partition, Offset::Offset(offset)).unwrap();
            }
        }
        list
    }
}

impl Topic {
    fn of(rig: &Rig, topic: &str) -> Self {
        let (name, admin) = (rig.topics.name(topic), rig.topics.admin());
        let resource = ResourceSpecifier::Topic(&name);
        let described = block_on(admin.describe_configs([&resource], &AdminOptions::new()));
        let entries = described.unwrap().remove(0).unwrap().entries.into_iter();
        let own = entries.filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let messages = rig.topics.read(topic).into_iter().map(|message| {
            let headers = message.headers.iter().map(|(name, value)| format!("{name}={value}"));
            let mut headers: Vec<_> = headers.collect();
            headers.sort();
            Message {
                partition: message.partition,
                offset: message.offset,
                key: message.key,
                headers,
                value: message.value.map(|value| String::from_utf8(value).unwrap()),
            }
        });
        let mut messages: Vec<_> = messages.collect();
        messages.sort_by_key(|message| (message.partition, message.offset));
        Self { settings: own.map(|entry| (entry.name, entry.value.unwrap())).collect(), messages }
    }
}

impl Message {
    /// Returns its new offset. `edit` is applied to each of its texts.
    fn send(&self, producer: &FutureProducer, topic: &str, edit: impl Fn(&str) -> String) -> i64 {
        let headers = self.headers.iter().fold(OwnedHeaders::new(), |headers, header| {
            let (key, value) = header.split_once('=').unwrap();
            headers.insert(Header { key, value: Some(&edit(value)) })
        });
        let (key, value) = (edit(&self.key), self.value.as_deref().map(&edit));
        let mut record = FutureRecord::to(topic).partition(self.partition).key(&key);
        record.payload = value.as_ref();
        block_on(producer.send(record.headers(headers), PATIENCE)).unwrap().offset
    }
}

fn raw_topic_id(rig: &Rig, source: &str) -> String {
    let config = format!("kafka.brokers = '{}'", rig.brokers);
    let kafka = Kafka::new(&Config::parse("rig.toml".as_ref(), &config).unwrap()).unwrap();
    let (reader, name) = (Reader::uncommitted(&kafka).unwrap(), format!("{source}.raw"));
    let mut id = None;
    wait_until(|| {
        id = reader.topic_ids(&[&rig.topics.name(&name)]).ok().and_then(|mut ids| ids.remove(0));
        id.is_some()
    });
    id.unwrap()
}
