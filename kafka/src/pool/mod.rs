//! Several producers that act as one, for senders who wait for their answers.
//!
//! librdkafka sends one request for each partition, and a broker serves a connection's requests in
//! turn, each until its followers have it. So one producer makes a few hundred writes a second on
//! each broker, and every further partition waits for those.

mod batcher;

use std::sync::Arc;
use std::time::{Duration, Instant};

use batcher::{Batch, Batcher, Flight, PATIENT, PROMPT, Queued};
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::sync::Notify;

use crate::receipt::Ticket;
use crate::{Headers, Kafka, Message, Producer, Receipt};

/// What a message takes besides its key, headers and value.
const MESSAGE_OVERHEAD_BYTES: usize = 256;
/// A batch fails after 30 s, and those behind it must not each take as long again.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
const FLUSH_STEP: Duration = Duration::from_millis(2);

pub struct Pool {
    producers: Vec<Producer>,
    batcher: Arc<Mutex<Batcher<Waiting>>>,
}

/// A copy of a message that no producer has yet.
struct Waiting {
    key: String,
    value: Option<Vec<u8>>,
    headers: Headers,
    ticket: Ticket,
    since: Instant,
}

impl Queued for Waiting {
    fn key(&self) -> &str {
        &self.key
    }

    fn bytes(&self) -> usize {
        let value = self.value.as_ref().map_or(0, Vec::len);
        MESSAGE_OVERHEAD_BYTES + self.key.len() + self.headers.bytes() + value
    }

    fn is_abandoned(&self) -> bool {
        self.ticket.is_abandoned() || self.since.elapsed() > LONGEST_WAIT
    }
}

/// The messages of a batch share it, so it is dropped with the report of the last.
struct InFlight(Flight, Arc<Mutex<Batcher<Waiting>>>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.1.lock().land(self.0);
    }
}

impl Pool {
    /// It holds at most `queue_bytes`. No receipt ends until someone answers `arrived` with
    /// `serve_reports`.
    pub fn new(kafka: &Kafka, queue_bytes: usize, arrived: &Arc<Notify>) -> KafkaResult<Self> {
        let (prompt, patient) =
            (kafka.idempotent_producer(queue_bytes), kafka.lingering_producer(queue_bytes));
        let settings = PROMPT.map(|_| &prompt).chain(PATIENT.map(|_| &patient));
        let open = |settings| Producer::served_by_caller(settings, arrived.clone());
        Ok(Self {
            producers: settings.map(open).collect::<KafkaResult<_>>()?,
            batcher: Arc::new(Batcher::new(queue_bytes).into()),
        })
    }

    /// Queues copies of the messages, without waiting. Those of one key are stored in the order in
    /// which they are given. A full queue fails the receipt, and dropping it may withdraw them.
    pub fn send<'a>(&self, messages: impl IntoIterator<Item = Message<'a>>, receipt: &Receipt) {
        let since = Instant::now();
        for Message { topic, partition, key, value, headers } in messages {
            let (key, value) = (key.to_owned(), value.map(<[u8]>::to_vec));
            let waiting = Waiting { key, value, headers, ticket: receipt.ticket(), since };
            let pushed = self.batcher.lock().push((topic, partition), waiting);
            if let Err(Waiting { ticket, .. }) = pushed {
                ticket.settle(Some(&KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)));
            }
        }
        self.start_batches();
    }

    fn start_batches(&self) {
        // Not locked while it sends, since a batch that is refused lands at once.
        let next_batch = || self.batcher.lock().next_batch();
        while let Some(Batch { topic, partition, messages, flight }) = next_batch() {
            let in_flight = Arc::new(InFlight(flight, self.batcher.clone()));
            for Waiting { key, value, headers, ticket, .. } in messages {
                let message = Message {
                    topic: &topic,
                    partition,
                    key: &key,
                    value: value.as_deref(),
                    headers,
                };
                self.producers[flight.producer].send_with(message, ticket, Some(in_flight.clone()));
            }
        }
    }

    pub fn serve_reports(&self) {
        self.producers.iter().for_each(Producer::serve_reports);
        self.start_batches();
    }

    /// Serves it until every message is confirmed or has failed.
    pub fn flush(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while !self.batcher.lock().is_empty() && Instant::now() < deadline {
            std::thread::sleep(FLUSH_STEP);
            self.serve_reports();
        }
    }

    /// Whether Kafka has confirmed a message since the last call.
    pub fn take_progress(&self) -> bool {
        self.producers.iter().filter(|producer| producer.take_progress()).count() > 0
    }

    /// Why one of its producers can never send again, if that is so.
    pub fn fatal_error(&self) -> Option<String> {
        self.producers.iter().find_map(Producer::fatal_error)
    }

    /// Each topic's ID; `None` for a missing topic.
    pub fn topic_ids(&self, names: &[&str], timeout: Duration) -> KafkaResult<Vec<Option<String>>> {
        self.producers[0].topic_ids(names, timeout)
    }
}
