//! A rig's topics, as a subscriber and an administrator see them. Names leave out the prefix.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use super::{PATIENCE, block_on, wait_until};

#[derive(Debug)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    pub key: String,
    pub value: Option<Vec<u8>>,
    pub headers: HashMap<String, String>,
}

pub struct Topics {
    settings: ClientConfig,
    prefix: String,
    observer: BaseConsumer,
}

impl Topics {
    pub(super) fn new(brokers: &str, prefix: &str) -> Self {
        let mut settings = ClientConfig::new();
        settings
            .set("bootstrap.servers", brokers)
            .set("group.id", prefix)
            .set("enable.auto.commit", "false");
        settings.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "20");
        let observer =
            settings.clone().set("isolation.level", "read_uncommitted").create().unwrap();
        Self { settings, prefix: prefix.to_owned(), observer }
    }

    pub fn name(&self, topic: &str) -> String {
        format!("{}.{topic}", self.prefix)
    }

    fn partitions(&self, topic: &str, offset: Offset) -> TopicPartitionList {
        let (name, mut list) = (self.name(topic), TopicPartitionList::new());
        wait_until(|| {
            let Ok(metadata) = self.observer.fetch_metadata(Some(&name), PATIENCE) else {
                return false;
            };
            for partition in metadata.topics()[0].partitions() {
                list.add_partition(&name, partition.id()).set_offset(offset).unwrap();
            }
            list.count() > 0
        });
        list
    }

    /// The end of each partition of a source's raw topic.
    pub fn ends(&self, source: &str) -> Vec<i64> {
        let ends = self.partitions(&format!("{source}.raw"), Offset::End);
        // A new partition has no leader for a moment.
        let mut found = None;
        wait_until(|| {
            found = self.observer.offsets_for_times(ends.clone(), PATIENCE).ok();
            found.is_some()
        });
        offsets(found.unwrap())
    }

    pub fn group_offsets(&self, source: &str) -> Vec<i64> {
        let partitions = self.partitions(&format!("{source}.raw"), Offset::Invalid);
        self.observer.committed_offsets(partitions, PATIENCE).map(offsets).unwrap_or_default()
    }

    /// All that a `read_committed` subscriber gets, once no transaction is open.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        let reader: BaseConsumer = self.settings.create().unwrap();
        let ends = |client: &BaseConsumer| {
            client
                .offsets_for_times(self.partitions(topic, Offset::End), PATIENCE)
                .map(offsets)
                .ok()
        };
        wait_until(|| ends(&reader).is_some_and(|stable| Some(stable) == ends(&self.observer)));
        let partitions = self.partitions(topic, Offset::Beginning);
        reader.assign(&partitions).unwrap();
        let (mut messages, mut unfinished, began) =
            (Vec::new(), partitions.count(), Instant::now());
        while unfinished > 0 {
            assert!(began.elapsed() < PATIENCE, "cannot read {topic} to its end");
            match reader.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    let text = |bytes: Option<&[u8]>| {
                        String::from_utf8(bytes.unwrap_or_default().to_vec()).unwrap()
                    };
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    messages.push(Message {
                        partition: message.partition(),
                        offset: message.offset(),
                        key: text(message.key()),
                        value: message.payload().map(<[u8]>::to_vec),
                        headers: headers
                            .map(|header| (header.key.to_owned(), text(header.value)))
                            .collect(),
                    });
                }
                Some(Err(KafkaError::PartitionEOF(_))) => unfinished -= 1,
                _ => {}
            }
        }
        messages
    }

    /// `<event ID> <outcome>` for each message of a source's `.events`, sorted.
    pub fn outcomes(&self, source: &str) -> Vec<String> {
        let line = |message: &Message| {
            format!("{} {}", message.headers["ce_id"], message.headers["ce_outcome"])
        };
        let mut lines: Vec<_> = self.read(&format!("{source}.events")).iter().map(line).collect();
        lines.sort();
        lines
    }

    pub fn produce(&self, topic: &str, value: &str) {
        self.produce_with(topic, value, OwnedHeaders::new());
    }

    pub fn produce_with(&self, topic: &str, value: &str, headers: OwnedHeaders) {
        let (producer, name): (FutureProducer, _) =
            (self.settings.create().unwrap(), self.name(topic));
        let record = FutureRecord::to(&name).key("key").payload(value).headers(headers);
        block_on(producer.send(record, PATIENCE)).unwrap();
    }

    pub(super) fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.settings.create().unwrap()
    }

    /// With one replica.
    /// Takes a transactional ID over, which ends its producer for good.
    pub fn fence(&self, id: &str) {
        let producer: BaseProducer =
            self.settings.clone().set("transactional.id", id).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
    }

    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let name = self.name(topic);
        let mut new = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        new.config.extend(settings);
        block_on(self.admin().create_topics([&new], &options())).unwrap().remove(0).unwrap();
    }

    pub fn delete(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[&self.name(topic)], &options()))
            .unwrap()
            .remove(0)
            .unwrap();
    }

    pub fn grow(&self, topic: &str, partitions: usize) {
        let name = self.name(topic);
        let grown = NewPartitions::new(&name, partitions);
        block_on(self.admin().create_partitions([&grown], &options())).unwrap().remove(0).unwrap();
    }

    /// Every other setting of the topic goes back to its default.
    pub fn configure(&self, topic: &str, key: &str, value: &str) {
        let name = self.name(topic);
        let config = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(key, value);
        block_on(self.admin().alter_configs([&config], &options())).unwrap().remove(0).unwrap();
    }

    /// How many consumers are in the group.
    pub fn member_count(&self) -> usize {
        let list = self.observer.fetch_group_list(Some(&self.prefix), PATIENCE).unwrap();
        let group = &list.groups()[0];
        if group.state() == "Empty" { 0 } else { group.members().len() }
    }

    /// Does what retention would.
    pub fn expire(&self, topic: &str) {
        block_on(self.admin().delete_records(&self.partitions(topic, Offset::End), &options()))
            .unwrap();
    }

    /// Its consumers must have stopped.
    pub fn delete_group(&self) {
        let admin = self.admin();
        wait_until(|| {
            block_on(admin.delete_groups(&[&self.prefix], &options())).unwrap()[0].is_ok()
        });
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(Duration::from_secs(30)))
}

fn offsets(list: TopicPartitionList) -> Vec<i64> {
    let mut elements = list.elements();
    elements.sort_by_key(|element| element.partition());
    elements.iter().map(|element| element.offset().to_raw().unwrap()).collect()
}
