//! Puts one command's operations on `.raw`, and waits until the consumers have applied them.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Effect, Envelope, Operation};
use hookgate_kafka::{Message, Producer, Receipt, Spreads, Topics};
use hookgate_store::queries::ledger;

use crate::report::Report;
use crate::{Toolbox, backlog, now_us};

pub const CHUNK_MESSAGES: usize = 4096;
pub const CHUNK_BYTES: usize = 8 << 20;
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// What every command that changes data takes.
#[derive(Debug, Clone, Copy)]
pub struct RunOptions {
    pub dry_run: bool,
    /// How long to wait for consumers that make no progress.
    pub patience: Duration,
}

pub struct Outbox<'a> {
    toolbox: &'a Toolbox,
    source: &'a SourceConfig,
    topics: &'a Topics,
    spreads: Cow<'a, Spreads>,
    command: &'static str,
    patience: Duration,
    /// `None` in a dry run.
    producer: Option<Producer>,
    chunk: Vec<(Envelope<'static>, Vec<u8>)>,
    bytes: usize,
    in_flight: Receipt,
    last_progress: Instant,
    pub report: Report,
}

impl<'a> Outbox<'a> {
    pub fn new(
        toolbox: &'a Toolbox,
        source: &'a SourceConfig,
        command: &'static str,
        RunOptions { dry_run, patience }: RunOptions,
    ) -> Result<Self> {
        let topics = toolbox.topics(source);
        let queue_bytes = 4 * (CHUNK_BYTES + topics.max_message_bytes());
        let mut settings = toolbox.kafka.idempotent_producer(queue_bytes);
        // Connects while the first chunk is being read.
        settings.set("enable.sparse.connections", "false");
        let counts = [("sent", 0), ("already_done", 0)].into();
        Ok(Self {
            producer: (!dry_run).then(|| Producer::new(&settings)).transpose()?,
            spreads: toolbox.spreads()?,
            toolbox,
            source,
            topics,
            command,
            patience,
            chunk: Vec::new(),
            bytes: 0,
            in_flight: Receipt::default(),
            last_progress: Instant::now(),
            report: Report { dry_run, complete: true, counts, notes: Vec::new() },
        })
    }

    /// The operation takes effect once for the same `identity`.
    pub async fn send(
        &mut self,
        identity: &[&str],
        action: Action,
        event: Envelope<'static>,
        body: Vec<u8>,
    ) -> Result<()> {
        self.send_as(Operation::id(self.command, identity), action, event, body).await
    }

    /// Makes a delivery with this event ID a duplicate.
    pub async fn remember(&mut self, event_id: &str) -> Result<()> {
        self.send_as(event_id.into(), Action::Remember, self.bare_event(event_id), Vec::new()).await
    }

    /// A stand-in event, for an operation that does not concern one that a provider sent.
    pub fn bare_event(&self, id: &str) -> Envelope<'static> {
        Envelope {
            event_id: id.to_owned().into(),
            event_type: format!("hookgate.{}", self.command).into(),
            received_us: now_us(),
            content_type: "application/json".into(),
            record: None,
            effect: Effect::None,
            kept: Vec::new(),
        }
    }

    pub async fn send_as(
        &mut self,
        id: String,
        action: Action,
        event: Envelope<'static>,
        body: Vec<u8>,
    ) -> Result<()> {
        self.push(Operation { action, event }.envelope(self.command, id, now_us()), body).await
    }

    pub async fn push(&mut self, envelope: Envelope<'static>, body: Vec<u8>) -> Result<()> {
        self.bytes += body.len();
        self.chunk.push((envelope, body));
        if self.chunk.len() >= CHUNK_MESSAGES || self.bytes >= CHUNK_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    /// Sends the messages that the ledger lacks, once Kafka has confirmed the chunk before.
    async fn flush(&mut self) -> Result<()> {
        let chunk = std::mem::take(&mut self.chunk);
        let ids: Vec<_> = chunk.iter().map(|(envelope, _)| &*envelope.event_id).collect();
        let known = ledger::find(&self.toolbox.db, &self.source.name, &ids).await?;
        self.confirm().await?;
        for ((envelope, body), known) in chunk.iter().zip(known) {
            let is_known = known.is_some();
            self.report.count(if is_known { "already_done" } else { "sent" }, 1);
            if let Some(producer) = self.producer.as_ref().filter(|_| !is_known) {
                let message = Message::raw(self.topics, &self.spreads, envelope, body);
                producer.send(message, &self.in_flight);
            }
        }
        self.bytes = 0;
        Ok(())
    }

    async fn confirm(&mut self) -> Result<()> {
        let confirmed = std::mem::take(&mut self.in_flight).confirmed().await;
        confirmed.context("Kafka did not take every message; the command is safe to run again")
    }

    /// Returns once Kafka has all that was sent.
    pub async fn drain(&mut self) -> Result<()> {
        self.flush().await?;
        self.confirm().await
    }

    pub fn progress(&mut self, line: impl FnOnce() -> String) {
        if self.last_progress.elapsed() >= PROGRESS_EVERY {
            tracing::info!("{}: {}", self.command, line());
            self.last_progress = Instant::now();
        }
    }

    /// Waits for the consumers, and returns whether they have applied everything.
    pub async fn settle(&mut self) -> Result<bool> {
        let lag = self.catch_up().await?;
        let why = "Everything is on the raw topic, but no consumer has applied it yet. It needs no \
                   second run; `hookgate status` says what holds it up.";
        self.report.fall_short("waiting", lag, why);
        Ok(lag == 0 && !self.report.dry_run)
    }

    /// Waits as long as the consumers make progress, and returns how many messages they have left.
    pub async fn catch_up(&mut self) -> Result<u64> {
        self.drain().await?;
        if self.report.dry_run || self.report.counts["sent"] == 0 {
            return Ok(0);
        }
        let ends = self.toolbox.raw_spans(&[self.source])?;
        let (mut least, mut moved) = (i64::MAX, Instant::now());
        loop {
            let left = self.toolbox.unapplied(&[self.source], ends.clone()).await?;
            let lag = backlog::length(&left);
            if lag < least {
                (least, moved) = (lag, Instant::now());
            }
            if lag == 0 || moved.elapsed() >= self.patience {
                return Ok(lag as u64);
            }
            self.progress(|| format!("the consumers have {lag} messages to go"));
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub async fn finish(mut self) -> Result<Report> {
        self.settle().await.map(|_| self.report)
    }
}
