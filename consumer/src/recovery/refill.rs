//! Fills the ledger from `.seen` and the rows from `.records`.

use std::collections::BTreeMap;

use hookgate_core::config::SourceConfig;
use hookgate_core::throttle::Throttle;
use hookgate_kafka::{Kafka, Topic};
use hookgate_store::{Db, Error, column, ledger, offsets, records};
use rdkafka::message::BorrowedMessage;

use super::readers::Readers;
use crate::apply::operations::scrub;
use crate::delivery::Lane;
use crate::failure::Failure;
use crate::formats::{Published, Seen};

const CHUNK_MESSAGES: usize = 4096;
const CHUNK_BYTES: usize = 8 << 20;

/// Safe to repeat, which is how an interrupted refill is finished.
pub struct Refill<'a> {
    pub owner: &'a str,
    pub kafka: &'a Kafka,
    pub db: &'a Db,
    pub readers: &'a Readers<'a>,
    pub source: &'a SourceConfig,
    pub lanes: &'a [&'a Lane],
    /// Is told how many more messages have been copied, and how far the whole has come.
    pub report: &'a dyn Fn(usize, String),
}

impl Refill<'_> {
    pub async fn run(&self) -> Result<(), Failure> {
        let (db, source) = (self.db, &self.source.name[..]);
        self.copy(Topic::Seen, Seen::read, async |chunk| {
            let entries = column(&chunk, |(event_id, seen)| seen.entry(source, event_id));
            ledger::insert(db, &entries, ledger::OnConflict::Skip).await
        })
        .await?;
        self.copy(Topic::Records, Published::read, async |chunk| {
            let rank = |published: &Published| (published.stored.epoch, published.stored.row.stamp);
            let mut newest: BTreeMap<_, &Published> = BTreeMap::new();
            for published @ Published { record, .. } in &chunk {
                let held =
                    newest.entry((&record.tenant, &record.kind, &record.id)).or_insert(published);
                if rank(published) >= rank(held) {
                    *held = published;
                }
            }
            let writes =
                newest.values().map(|Published { record, stored }| ((source, record), stored));
            records::write(db, &writes.collect::<Vec<_>>()).await?;
            let erased = newest.values().filter(|published| published.stored.is_erased());
            let keys: Vec<_> = erased.map(|published| &*published.record.key).collect();
            scrub(db, self.source, &keys).await
        })
        .await
    }

    async fn copy<T>(
        &self,
        topic: Topic,
        read: fn(&BorrowedMessage<'_>) -> Option<T>,
        write: impl AsyncFn(Vec<T>) -> Result<(), Error>,
    ) -> Result<(), Failure> {
        let Self { owner, kafka, db, lanes, .. } = *self;
        let partitions = column(lanes, |lane| kafka.partition(topic, lane.key()));
        let (topic, throttle) = (&partitions[0].0, Throttle::new());
        let mut scan = self.readers.scan(&partitions, None)?;
        let (mut copied, mut foreign) = (0, 0);
        loop {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < CHUNK_MESSAGES && bytes < CHUNK_BYTES {
                let Some(message) = scan.next_message()? else { break };
                bytes += message.payload_len();
                match read(&message) {
                    Some(item) => chunk.push(item),
                    None => foreign += 1,
                }
            }
            if chunk.is_empty() && bytes == 0 {
                break;
            }
            let (count, progress) = (chunk.len(), column(lanes, |lane| lane.progress()));
            db.transaction(async {
                tokio::try_join!(biased; offsets::check(db, owner, &progress), write(chunk))
            })
            .await?;
            copied += count;
            let status = format!(
                "refilling Postgres from {topic}: {copied} of at most {} messages",
                scan.length
            );
            if throttle.allows() {
                tracing::info!("{status}");
            }
            (self.report)(count, status);
        }
        if copied + foreign > 0 {
            tracing::info!(copied, foreign, "refilled Postgres from {topic}");
        }
        Ok(())
    }
}
