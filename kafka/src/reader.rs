//! Reads chosen partitions from chosen offsets. It never joins the group, and never commits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::{Kafka, Logged, Partition, PartitionCounts, Spreads, native};

const TIMEOUT: Duration = Duration::from_secs(5);
/// librdkafka's work on a list of partitions grows with the square of its length.
const PARTITIONS_PER_REQUEST: usize = 250;

/// A partition's first offset, and the one after its last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub low: i64,
    pub high: i64,
}

/// Every method blocks, for a few seconds at most.
pub struct Reader(BaseConsumer<Logged>);

impl Reader {
    fn new(settings: &ClientConfig) -> KafkaResult<Self> {
        settings.create_with_context(Logged(())).map(Self)
    }

    /// Sees committed transactions only, and its bounds end where an open one starts.
    pub fn committed(kafka: &Kafka) -> KafkaResult<Self> {
        Self::new(&kafka.consumer())
    }

    /// As `committed`, and it fetches only once all that it has fetched is polled.
    pub fn paced(kafka: &Kafka) -> KafkaResult<Self> {
        Self::new(&kafka.paced_consumer())
    }

    /// As `committed`, for the compressed topics. `poll` reports each partition's end as
    /// `KafkaError::PartitionEOF`.
    pub fn committed_to_the_end(kafka: &Kafka) -> KafkaResult<Self> {
        Self::new(kafka.inflating_consumer().set("enable.partition.eof", "true"))
    }

    /// As `committed`, for someone who waits: it connects without being asked a question first,
    /// reports each partition's end, and can jump to another offset at once.
    pub fn for_lookups(kafka: &Kafka) -> KafkaResult<Self> {
        let mut settings = kafka.consumer();
        settings.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "5");
        Self::new(settings.set("enable.sparse.connections", "false"))
    }

    /// Waits for no transaction.
    pub fn uncommitted(kafka: &Kafka) -> KafkaResult<Self> {
        Self::new(kafka.consumer().set("isolation.level", "read_uncommitted"))
    }

    /// As `uncommitted`, and fetches little at a time, for `timestamps_ms`.
    pub fn sampling(kafka: &Kafka) -> KafkaResult<Self> {
        let mut settings = kafka.consumer();
        settings.set("isolation.level", "read_uncommitted").set("queued.min.messages", "1");
        Self::new(settings.set("max.partition.fetch.bytes", "65536"))
    }

    /// Each topic's ID; `None` for a missing topic.
    pub fn topic_ids(&self, names: &[&str]) -> KafkaResult<Vec<Option<String>>> {
        native::topic_ids(self.0.client(), names, TIMEOUT)
    }

    pub fn partition_counts(&self) -> KafkaResult<PartitionCounts> {
        Ok(PartitionCounts::new(&self.0.fetch_metadata(None, TIMEOUT)?))
    }

    /// It asks Kafka only if a source sets no count.
    pub fn spreads(&self, kafka: &Kafka) -> KafkaResult<Spreads> {
        let is_set = kafka.topics.iter().all(|topics| topics.partitions.is_some());
        let counts = if is_set { PartitionCounts::default() } else { self.partition_counts()? };
        Ok(Spreads::new(kafka, &counts))
    }

    pub fn bounds(&self, partitions: &[Partition]) -> KafkaResult<Vec<Bounds>> {
        let list = |end| {
            let offsets = offsets(partitions, end, |list| self.0.offsets_for_times(list, TIMEOUT))?;
            let unknown = KafkaError::MetadataFetch(Code::OffsetNotAvailable);
            offsets.into_iter().collect::<Option<Vec<_>>>().ok_or(unknown)
        };
        let (lows, highs) = (list(Offset::Beginning)?, list(Offset::End)?);
        Ok(lows.into_iter().zip(highs).map(|(low, high)| Bounds { low, high }).collect())
    }

    /// The first offset written at or after a time, if there is one.
    pub fn offsets_at(
        &self,
        partitions: &[Partition],
        unix_ms: i64,
    ) -> KafkaResult<Vec<Option<i64>>> {
        offsets(partitions, Offset::Offset(unix_ms), |list| self.0.offsets_for_times(list, TIMEOUT))
    }

    /// The group's offsets. A `committed` reader first waits for transactions that move them.
    pub fn group_offsets(&self, partitions: &[Partition]) -> KafkaResult<Vec<Option<i64>>> {
        offsets(partitions, Offset::Invalid, |list| self.0.committed_offsets(list, TIMEOUT))
    }

    /// The group's offsets for an observer. It waits for no transaction, nor for the second that
    /// a new client can take to notice its coordinator.
    pub fn glance_at_group(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> KafkaResult<Vec<Option<i64>>> {
        let ask = |list| native::group_offsets(self.0.client(), group, &list, TIMEOUT);
        offsets(partitions, Offset::Invalid, ask)
    }

    /// The client IDs of the group's members.
    pub fn group_members(&self, group: &str) -> KafkaResult<Vec<String>> {
        // `fetch_group_list` opens no connection, so a new client would wait a second for one.
        native::group_members(self.0.client(), group, Duration::from_secs(2))
    }

    /// Replaces what is being read.
    pub fn assign<'a>(
        &self,
        starts: impl IntoIterator<Item = (&'a Partition, i64)>,
    ) -> KafkaResult<()> {
        self.0.unassign()?;
        self.also_read(starts)
    }

    /// Adds partitions that are not being read.
    pub fn also_read<'a>(
        &self,
        starts: impl IntoIterator<Item = (&'a Partition, i64)>,
    ) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in starts {
            list.add_partition(topic, *partition).set_offset(Offset::Offset(offset))?;
        }
        if list.count() == 0 { Ok(()) } else { self.0.incremental_assign(&list) }
    }

    /// Also drops what has been fetched of them and not yet polled.
    pub fn stop_reading(&self, partitions: &[Partition]) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(topic, *partition);
        }
        if list.count() == 0 { Ok(()) } else { self.0.incremental_unassign(&list) }
    }

    /// Without asking a broker: the offset after the last one polled, and the partition's end as
    /// the last fetch reported it.
    pub fn known_progress(&self, partition: &Partition) -> (Option<i64>, Option<i64>) {
        native::known_progress(self.0.client(), partition)
    }

    /// The timestamp of the first message from each offset on; `None` if none came in time.
    /// Afterwards nothing is being read.
    pub fn timestamps_ms(&self, starts: &[(&Partition, i64)]) -> KafkaResult<Vec<Option<i64>>> {
        if starts.is_empty() {
            return Ok(Vec::new());
        }
        self.assign(starts.iter().copied())?;
        let (mut found, deadline) = (HashMap::new(), Instant::now() + TIMEOUT);
        while found.len() < starts.len()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let Some(message) = self.poll(left)? else { continue };
            let partition = (message.topic().to_owned(), message.partition());
            if let Entry::Vacant(entry) = found.entry(partition) {
                // Or its backlog would crowd out the other partitions.
                self.stop_reading(std::slice::from_ref(entry.key()))?;
                entry.insert(message.timestamp().to_millis());
            }
        }
        self.0.unassign()?;
        Ok(starts.iter().map(|(partition, _)| *found.get(*partition)?).collect())
    }

    /// The next message. A lost connection is no error, since librdkafka mends it.
    pub fn poll(&self, timeout: Duration) -> KafkaResult<Option<BorrowedMessage<'_>>> {
        match self.0.poll(timeout).transpose() {
            Err(KafkaError::MessageConsumption(
                Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::OperationTimedOut
                | Code::Resolve,
            )) => Ok(None),
            result => result,
        }
    }
}

/// Asks about each partition, and puts the answers in the order of the questions.
fn offsets(
    partitions: &[Partition],
    question: Offset,
    ask: impl Fn(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
) -> KafkaResult<Vec<Option<i64>>> {
    let mut answers = HashMap::new();
    for chunk in partitions.chunks(PARTITIONS_PER_REQUEST) {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in chunk {
            list.add_partition(topic, *partition).set_offset(question)?;
        }
        for element in ask(list)?.elements() {
            element.error()?;
            if let Offset::Offset(offset) = element.offset() {
                answers.insert((element.topic().to_owned(), element.partition()), offset);
            }
        }
    }
    Ok(partitions.iter().map(|partition| answers.get(partition).copied()).collect())
}

/// Leaves out those whose names are not UTF-8, which only a foreign producer writes.
pub fn headers_of<'a>(
    message: &'a BorrowedMessage<'_>,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    native::raw_headers(message)
        .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)))
}
