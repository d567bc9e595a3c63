//! Sends messages and reports when Kafka has them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use hookgate_core::envelope::Envelope;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, TopicPartitionList};
use tokio::sync::Notify;

use crate::native::Reports;
use crate::receipt::{Receipt, Ticket};
use crate::worker::Worker;
use crate::{Logged, Spreads, Topic, Topics, native};

#[derive(Default)]
pub struct Headers {
    list: Option<OwnedHeaders>,
    bytes: usize,
}

impl Headers {
    pub fn put(&mut self, key: &str, value: &[u8]) {
        let list = self.list.take().unwrap_or_else(|| OwnedHeaders::new_with_capacity(16));
        self.list = Some(list.insert(Header { key, value: Some(value) }));
        self.bytes += key.len() + value.len();
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

pub struct Message<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub key: &'a str,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers,
}

impl<'a> Message<'a> {
    /// An event, for its source's raw topic.
    pub fn raw(
        topics: &'a Topics,
        spreads: &Spreads,
        envelope: &'a Envelope<'_>,
        body: &'a [u8],
    ) -> Self {
        let mut headers = Headers::default();
        envelope.write_headers(&topics.source, |name, value| headers.put(name, value));
        let (topic, key) = (topics.name(Topic::Raw), envelope.key());
        Self { topic, partition: spreads.partition_of(topic, key), key, value: Some(body), headers }
    }
}

/// Something to keep until a message is confirmed or has failed.
type Held = Option<Arc<dyn Send + Sync>>;

#[derive(Default)]
struct Deliveries {
    progress: AtomicBool,
}

impl ProducerContext for Logged<Deliveries> {
    type DeliveryOpaque = Box<(Ticket, Held)>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Self::DeliveryOpaque) {
        if result.is_ok() {
            self.0.progress.store(true, Ordering::Relaxed);
        }
        sent.0.settle(result.as_ref().err().map(|(error, _)| error));
    }
}

pub struct Producer {
    inner: Arc<Inner>,
    /// Its own thread for delivery reports, and what wakes that.
    server: Option<(JoinHandle<()>, Arc<Notify>)>,
    offsets_sender: Worker,
}

struct Inner {
    reports: Reports,
    client: BaseProducer<Logged<Deliveries>>,
    is_dropped: AtomicBool,
}

impl Inner {
    fn serve_reports(&self) {
        while !self.reports.is_empty() {
            self.client.poll(Duration::ZERO);
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.inner.is_dropped.store(true, Ordering::Release);
        if let Some((thread, arrived)) = self.server.take() {
            arrived.notify_one();
            let _ = thread.join();
        }
    }
}

impl Producer {
    pub fn new(settings: &ClientConfig) -> KafkaResult<Self> {
        let arrived = Arc::new(Notify::new());
        let mut producer = Self::served_by_caller(settings, arrived.clone())?;
        let (inner, awaited) = (producer.inner.clone(), arrived.clone());
        let thread = std::thread::spawn(move || {
            while !inner.is_dropped.load(Ordering::Acquire) {
                futures_executor::block_on(awaited.notified());
                inner.serve_reports();
            }
        });
        producer.server = Some((thread, arrived));
        Ok(producer)
    }

    /// No receipt ends until someone answers `arrived` with `serve_reports`. Doing that on the
    /// threads that wait for receipts saves a wake-up for every batch.
    pub(crate) fn served_by_caller(
        settings: &ClientConfig,
        arrived: Arc<Notify>,
    ) -> KafkaResult<Self> {
        let client: BaseProducer<_> = settings.create_with_context(Logged::default())?;
        let reports = Reports::watch(client.client(), arrived);
        Ok(Self {
            inner: Arc::new(Inner { reports, client, is_dropped: AtomicBool::default() }),
            server: None,
            offsets_sender: Worker::named("send-offsets"),
        })
    }

    pub(crate) fn serve_reports(&self) {
        self.inner.serve_reports();
    }

    /// A transactional producer. This ends whatever an earlier one with its ID left open, and
    /// fences that one for good.
    pub fn transactional(settings: &ClientConfig, timeout: Duration) -> KafkaResult<Self> {
        let producer = Self::new(settings)?;
        producer.inner.client.init_transactions(timeout)?;
        Ok(producer)
    }

    /// Queues a copy of the message, without waiting. A full queue fails the receipt.
    pub fn send(&self, message: Message<'_>, receipt: &Receipt) {
        self.send_with(message, receipt.ticket(), None);
    }

    pub(crate) fn send_with(&self, message: Message<'_>, ticket: Ticket, held: Held) {
        let Message { topic, partition, key, value, headers } = message;
        let mut record = BaseRecord::with_opaque_to(topic, Box::new((ticket, held)));
        (record.payload, record.headers) = (value, headers.list);
        if let Err((error, record)) = self.inner.client.send(record.key(key).partition(partition)) {
            record.delivery_opaque.0.settle(Some(&error));
        }
    }

    /// Sends what `send_all` queues and moves the group's offsets, all or nothing. It blocks its
    /// thread. After an error the producer is good only for `abort`.
    pub async fn transact(
        &self,
        offsets: &TopicPartitionList,
        group: &Arc<ConsumerGroupMetadata>,
        timeout: Duration,
        send_all: impl FnOnce(&Receipt),
    ) -> KafkaResult<()> {
        self.inner.client.begin_transaction()?;
        // The broker refuses both until the last transaction's markers are written. Offsets are
        // retried after `retry.backoff.ms`, but messages only after a fixed 20 ms.
        self.send_offsets(offsets.clone(), group.clone(), timeout)?;
        let receipt = Receipt::default();
        send_all(&receipt);
        receipt.confirmed().await?;
        // The last report is still being freed, and a commit that finds it sleeps for 100 ms.
        for _ in 0..1000 {
            if self.inner.client.in_flight_count() == 0 {
                break;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        self.inner.client.commit_transaction(timeout)
    }

    /// librdkafka can wait for ever here, whatever the timeout, once the group's coordinator has
    /// died. So another thread does the waiting, and is left behind with the client if need be.
    fn send_offsets(
        &self,
        offsets: TopicPartitionList,
        group: Arc<ConsumerGroupMetadata>,
        timeout: Duration,
    ) -> KafkaResult<()> {
        let inner = self.inner.clone();
        let send = move || inner.client.send_offsets_to_transaction(&offsets, &group, timeout);
        let silence = KafkaError::ConsumerCommit(RDKafkaErrorCode::CoordinatorNotAvailable);
        self.offsets_sender.run(timeout, send).unwrap_or(Err(silence))
    }

    pub fn abort(&self, timeout: Duration) -> KafkaResult<()> {
        self.inner.client.abort_transaction(timeout)
    }

    /// Whether Kafka has confirmed a message since the last call.
    pub(crate) fn take_progress(&self) -> bool {
        self.inner.client.context().0.progress.swap(false, Ordering::Relaxed)
    }

    /// Why this producer can never send again, if that is so.
    pub(crate) fn fatal_error(&self) -> Option<String> {
        self.inner.client.client().fatal_error().map(|(_, reason)| reason)
    }

    /// Each topic's ID; `None` for a missing topic.
    pub(crate) fn topic_ids(
        &self,
        names: &[&str],
        timeout: Duration,
    ) -> KafkaResult<Vec<Option<String>>> {
        native::topic_ids(self.inner.client.client(), names, timeout)
    }
}
