//! A contender's topics: holding back a backlog, watching progress, reading back and trimming.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::Lab;
use crate::events::Events;

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(15);

/// By topic and partition.
pub type Offsets = BTreeMap<(String, i32), i64>;

pub struct Topics<'a> {
    lab: &'a Lab<'a>,
    prefix: String,
    admin: AdminClient<DefaultClientContext>,
    /// Has the contender's group ID, to read its offsets, and never joins the group.
    observer: BaseConsumer,
}

/// An open transaction in every partition. `read_committed` consumers see nothing that is
/// written behind it, so one that is running and warm can be given a whole backlog at once.
pub struct Gate(BaseProducer);

impl Gate {
    pub fn open(&self) -> Result<()> {
        Ok(self.0.abort_transaction(TIMEOUT)?)
    }
}

impl<'a> Topics<'a> {
    pub(super) fn new(lab: &'a Lab<'a>, prefix: &str) -> Result<Self> {
        let mut observer = client(lab);
        observer.set("group.id", prefix).set("isolation.level", "read_uncommitted");
        let (admin, observer) = (client(lab).create()?, observer.create()?);
        Ok(Self { lab, prefix: prefix.to_owned(), admin, observer })
    }

    /// The end of every partition of the `raw` or `events` topics that `events` go to.
    pub fn ends(&self, events: &Events, suffix: &str) -> Result<Offsets> {
        let sources = events.sources();
        let names: Vec<_> =
            sources.iter().map(|s| format!("{}.{s}.{suffix}", self.prefix)).collect();
        let mut wanted = TopicPartitionList::new();
        for topic in self.observer.fetch_metadata(None, TIMEOUT)?.topics() {
            if names.iter().any(|name| name == topic.name()) {
                for partition in topic.partitions() {
                    wanted.add_partition_offset(topic.name(), partition.id(), Offset::End)?;
                }
            }
        }
        // A new partition is listed a moment before the broker serves it.
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let found = self.observer.offsets_for_times(wanted.clone(), TIMEOUT);
            match found.map_err(Into::into).and_then(|found| offsets(&found)) {
                Err(_) if Instant::now() < deadline => std::thread::sleep(POLL_INTERVAL),
                ends => return ends,
            }
        }
    }

    pub fn close_gate(&self, partitions: &Offsets) -> Result<Gate> {
        let producer: BaseProducer = client(self.lab)
            .set("transactional.id", format!("{}-gate", self.prefix))
            .set("transaction.timeout.ms", "900000")
            .set("retry.backoff.ms", "10")
            .create()?;
        producer.init_transactions(TIMEOUT)?;
        producer.begin_transaction()?;
        for (topic, partition) in partitions.keys() {
            let record = BaseRecord::<(), _>::to(topic).partition(*partition).payload("gate");
            producer.send(record).map_err(|(error, _)| error)?;
        }
        producer.flush(TIMEOUT)?;
        Ok(Gate(producer))
    }

    /// How many messages the contender's group has yet to commit before it reaches `ends`.
    fn lag(&self, ends: &Offsets) -> Result<i64> {
        let committed = offsets(&self.observer.committed_offsets(list(ends)?, TIMEOUT)?)?;
        Ok(ends.iter().map(|(partition, end)| (end - committed[partition].max(0)).max(0)).sum())
    }

    /// A `read_committed` subscriber, placed at `starts`, with one more setting.
    pub fn subscribe(&self, starts: &Offsets, (key, value): (&str, &str)) -> Result<BaseConsumer> {
        let consumer: BaseConsumer = client(self.lab)
            .set("group.id", "reader")
            .set("enable.auto.commit", "false")
            .set(key, value)
            .set("fetch.wait.max.ms", "50")
            .set("fetch.queue.backoff.ms", "5")
            .create()?;
        consumer.assign(&list(starts)?)?;
        Ok(consumer)
    }

    /// Waits until a `read_committed` subscriber can read up to `ends`: markers follow the reply.
    fn await_visible(&self, ends: &Offsets) -> Result<()> {
        let subscriber = self.subscribe(ends, ("enable.partition.eof", "false"))?;
        let deadline = Instant::now() + TIMEOUT;
        for ((topic, partition), end) in ends {
            while subscriber.fetch_watermarks(topic, *partition, TIMEOUT)?.1 < *end {
                ensure!(Instant::now() < deadline, "a transaction on {topic} stays open");
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    }

    /// Gives `take` what is committed from `starts` on, at least up to `ends`.
    pub fn read(
        &self,
        starts: &Offsets,
        ends: &Offsets,
        mut take: impl FnMut(&BorrowedMessage) -> Result<()>,
    ) -> Result<()> {
        self.await_visible(ends)?;
        let consumer = self.subscribe(starts, ("enable.partition.eof", "true"))?;
        let mut finished = 0;
        while finished < starts.len() {
            match consumer.poll(TIMEOUT).context("Kafka stopped answering")? {
                Err(KafkaError::PartitionEOF(_)) => finished += 1,
                message => take(&message?)?,
            }
        }
        Ok(())
    }

    /// Reads from `starts` to `ends`, and fails unless each of `numbers` is there, byte for byte
    /// and keyed by its record, as many times as it is listed.
    pub fn check(
        &self,
        starts: &Offsets,
        ends: &Offsets,
        events: &Events,
        numbers: &[u64],
    ) -> Result<()> {
        let mut missing: HashMap<u64, u32> = HashMap::with_capacity(numbers.len());
        numbers.iter().for_each(|&number| *missing.entry(number).or_default() += 1);
        let mut body = Vec::new();
        self.read(starts, ends, |message| {
            let value = message.payload().unwrap_or_default();
            let number = Events::number(value).context("a message that is no event")?;
            let id = || events.event_id(number);
            body.clear();
            events.write_body(number, &mut body);
            ensure!(value == body, "the body of {} was altered", id());
            let key = message.key().unwrap_or_default();
            let keyed = key.ends_with(events.record_id(number).as_bytes());
            ensure!(keyed, "{} is not keyed by its record", id());
            // A refused request may be there too.
            if let Some(count) = missing.get_mut(&number) {
                *count = count.checked_sub(1).with_context(|| format!("{} is repeated", id()))?;
            }
            Ok(())
        })?;
        let missing: u32 = missing.values().sum();
        ensure!(missing == 0, "Kafka lacks {missing} of {} acknowledged events", numbers.len());
        Ok(())
    }

    /// Frees the disk up to `ends`.
    pub fn trim(&self, ends: &Offsets) -> Result<()> {
        let (ends, options) = (list(ends)?, AdminOptions::new());
        offsets(&self.lab.runtime.block_on(self.admin.delete_records(&ends, &options))?).map(drop)
    }

    fn delete(&self) -> Result<()> {
        let metadata = self.observer.fetch_metadata(None, TIMEOUT)?;
        let start = format!("{}.", self.prefix);
        let names = metadata.topics().iter().map(|topic| topic.name());
        let names: Vec<_> = names.filter(|name| name.starts_with(&start)).collect();
        if !names.is_empty() {
            self.lab.runtime.block_on(self.admin.delete_topics(&names, &AdminOptions::new()))?;
        }
        Ok(())
    }

    /// Waits until the group reaches `ends`. `alive` may give a reason to stop waiting.
    pub fn await_group(&self, ends: &Offsets, mut alive: impl FnMut() -> Result<()>) -> Result<()> {
        let mut least = (i64::MAX, Instant::now());
        loop {
            match self.lag(ends)? {
                0 => return Ok(()),
                lag if lag < least.0 => least = (lag, Instant::now()),
                lag => ensure!(least.1.elapsed() < TIMEOUT, "stuck {lag} messages from the end"),
            }
            alive()?;
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Topics<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.delete() {
            eprintln!("Could not delete the topics of {}: {error:#}", self.prefix);
        }
    }
}

fn client(lab: &Lab) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", lab.brokers());
    config
}

fn list(offsets: &Offsets) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in offsets {
        list.add_partition_offset(topic, *partition, Offset::Offset(*offset))?;
    }
    Ok(list)
}

fn offsets(list: &TopicPartitionList) -> Result<Offsets> {
    let entries = list.elements().into_iter().map(|entry| {
        entry.error()?;
        let offset = entry.offset().to_raw().context("an invalid offset")?;
        Ok(((entry.topic().to_owned(), entry.partition()), offset))
    });
    entries.collect()
}
