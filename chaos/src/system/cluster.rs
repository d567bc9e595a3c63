//! Kafka, as an administrator sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{PARTITIONS, PREFIX, topic};
use crate::wait::{self, PATIENCE};
use crate::workload::Source;

const TIMEOUT: Duration = Duration::from_secs(3);

/// By raw topic and partition. One that is at 0 is left out.
pub type Offsets = BTreeMap<(String, i32), i64>;

pub struct Cluster {
    pub settings: ClientConfig,
    observer: BaseConsumer,
}

impl Cluster {
    pub fn new(brokers: &str) -> Result<Self> {
        let mut settings = client(brokers);
        // It reads the group's offsets, and never joins or commits.
        settings.set("group.id", PREFIX).set("enable.auto.commit", "false");
        let observer = settings.clone().set("isolation.level", "read_uncommitted").create()?;
        Ok(Self { settings, observer })
    }

    pub fn raw_ends(&self) -> Result<Offsets> {
        offsets_of(self.observer.offsets_for_times(raw_partitions(Offset::End)?, TIMEOUT)?)
    }

    /// The group's offsets.
    pub fn published(&self) -> Result<Offsets> {
        offsets_of(self.observer.committed_offsets(raw_partitions(Offset::Invalid)?, TIMEOUT)?)
    }

    pub fn has_member(&self, client_id: &str) -> Result<bool> {
        // Serves the client's queue, which would otherwise grow with every lost connection.
        self.observer.poll(Duration::ZERO);
        let list = self.observer.fetch_group_list(Some(PREFIX), TIMEOUT)?;
        let group = list.groups().first().context("the group has no coordinator")?;
        Ok(group.members().iter().any(|member| member.client_id() == client_id))
    }

    pub fn partition_count(&self, topic: &str) -> Result<usize> {
        Ok(self.observer.fetch_metadata(Some(topic), TIMEOUT)?.topics()[0].partitions().len())
    }

    pub fn grow(&self, topic: &str, partitions: usize) -> Result<()> {
        let (admin, grown) = (self.admin()?, NewPartitions::new(topic, partitions));
        let results = wait::within(PATIENCE, admin.create_partitions([&grown], &options()))?;
        results[0].as_ref().map(drop).map_err(|(_, code)| anyhow!("{code}"))
    }

    /// Takes a transactional ID over, which ends its producer for good.
    pub fn fence(&self, id: &str) -> Result<()> {
        let producer: BaseProducer = self.settings.clone().set("transactional.id", id).create()?;
        Ok(producer.init_transactions(TIMEOUT)?)
    }

    /// Kafka refuses while the group has members.
    pub fn delete_group(&self) -> Result<()> {
        let admin = self.admin()?;
        let results = wait::within(PATIENCE, admin.delete_groups(&[PREFIX], &options()))?;
        results[0].as_ref().map(drop).map_err(|(_, code)| anyhow!("{code}"))
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.settings.create()?)
    }
}

/// The brokers that the one at `address` takes for alive.
pub fn live_brokers(address: &str) -> Result<Vec<i32>> {
    let metadata = client(address).create::<BaseConsumer>()?.fetch_metadata(None, TIMEOUT)?;
    Ok(metadata.brokers().iter().map(|broker| broker.id()).collect())
}

fn client(brokers: &str) -> ClientConfig {
    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", brokers).set_log_level(RDKafkaLogLevel::Emerg);
    settings.set("socket.timeout.ms", "5000").set("reconnect.backoff.max.ms", "500");
    settings.set("topic.metadata.refresh.interval.ms", "5000");
    settings
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT * 3)).operation_timeout(Some(TIMEOUT * 3))
}

fn raw_partitions(offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for source in Source::ALL {
        list.add_partition_range(&topic(source, "raw"), 0, PARTITIONS - 1);
    }
    list.set_all_offsets(offset)?;
    Ok(list)
}

fn offsets_of(list: TopicPartitionList) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset @ 1..) = element.offset() {
            offsets.insert((element.topic().to_owned(), element.partition()), offset);
        }
    }
    Ok(offsets)
}
