//! Fills the ledger from `.seen` and the rows from `.records`.

use std::collections::BTreeMap;

use hookgate_core::throttle::Throttle;
use hookgate_kafka::Topic;
use rdkafka::message::BorrowedMessage;

use super::scan::Scanner;
use crate::Failure;
use crate::delivery::Lane;
use crate::formats::{Published, Seen};
use crate::shared::Shared;
use crate::store::{ledger, offsets, operations, records};
use hookgate_store::Db;

const CHUNK_MESSAGES: usize = 4096;
const CHUNK_BYTES: usize = 8 << 20;

/// Safe to repeat, which is how an interrupted refill is finished.
pub struct Refill<'a> {
    pub shared: &'a Shared,
    pub db: &'a Db,
    pub scanner: &'a Scanner,
    /// Of one source.
    pub lanes: &'a [&'a Lane],
}

impl Refill<'_> {
    pub async fn run(&self) -> Result<(), Failure> {
        let (db, source) = (self.db, &self.lanes[0].source[..]);
        self.copy(Topic::Seen, Seen::read, async |chunk| {
            let (ids, seen): (Vec<_>, Vec<_>) = chunk.into_iter().unzip();
            let entries = ids.iter().zip(seen).map(|(event_id, seen)| ledger::Entry {
                source,
                event_id,
                seen,
            });
            ledger::insert(db, &entries.collect::<Vec<_>>(), ledger::OnConflict::Skip).await
        })
        .await?;
        self.copy(Topic::Records, Published::read, async |chunk| {
            let mut newest: BTreeMap<_, &Published> = BTreeMap::new();
            for published in &chunk {
                let record = &published.record;
                let held =
                    newest.entry((&record.tenant, &record.kind, &record.id)).or_insert(published);
                if (published.held.epoch, published.held.row.stamp)
                    >= (held.held.epoch, held.held.row.stamp)
                {
                    *held = published;
                }
            }
            let writes = newest.values().map(|Published { record, held, changed_by }| {
                records::Write { source, record, held, changed_by: *changed_by }
            });
            records::write(db, &writes.collect::<Vec<_>>()).await?;
            let erased = newest.values().filter(|published| published.held.is_erased());
            let keys: Vec<_> = erased.map(|published| &*published.record.key).collect();
            let work = &self.shared.sources[self.lanes[0].source_index].work;
            operations::scrub(db, source, work, &keys).await
        })
        .await
    }

    async fn copy<T>(
        &self,
        topic: Topic,
        read: fn(&BorrowedMessage<'_>) -> Option<T>,
        write: impl AsyncFn(Vec<T>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Self { shared, db, lanes, .. } = *self;
        let partitions =
            lanes.iter().map(|lane| shared.partition(topic, (lane.source_index, lane.partition)));
        let partitions: Vec<_> = partitions.collect();
        let (topic, progress) = (&partitions[0].0, Throttle::new());
        let mut scan = self.scanner.scan(&partitions, i64::MAX)?;
        let (mut copied, mut foreign) = (0, 0);
        loop {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < CHUNK_MESSAGES && bytes < CHUNK_BYTES {
                let Some(message) = scan.next()? else { break };
                bytes += message.payload_len();
                match read(&message) {
                    Some(item) => chunk.push(item),
                    None => foreign += 1,
                }
            }
            if chunk.is_empty() && bytes == 0 {
                break;
            }
            copied += chunk.len();
            shared.metrics.refilled.inc_by(chunk.len() as u64);
            db.transaction(async {
                tokio::try_join!(biased; offsets::check(db, &shared.name, lanes), write(chunk))
            })
            .await?;
            let status = format!(
                "refilling Postgres from {topic}: {copied} of at most {} messages",
                scan.offsets
            );
            if progress.allows() {
                tracing::info!("{status}");
            }
            shared.set_health(Err(status));
        }
        if copied + foreign > 0 {
            tracing::info!(copied, foreign, "refilled Postgres from {topic}");
        }
        Ok(())
    }
}
