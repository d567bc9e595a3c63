//! The consumer's limit: its own SQL, fed from memory, with nothing published.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use hookgate_consumer::apply::Transaction;
use hookgate_consumer::delivery::{Delivery, Lane, SharedOffset};
use hookgate_core::config::Config;
use hookgate_core::envelope::Envelope;
use hookgate_store::{Db, Postgres, offsets};
use rdkafka::Message;

use super::backlog::{Drain, Feed};
use crate::events::Events;
use crate::lab::Meter;
use crate::plan::Cell;
use crate::report::{Metric, Sample};

const OWNER: &str = "hookgate bench";
/// The caps of the consumer's own batches.
const BATCH_EVENTS: usize = 4096;
const BATCH_BYTES: usize = 2 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Stores the events of the config's first source. No consumer may use its database.
pub struct SqlLimit<'a> {
    config: Config,
    dbs: Vec<Db>,
    lanes: Vec<Lane>,
    feed: Feed<'a>,
}

impl<'a> SqlLimit<'a> {
    pub fn open(feed: Feed<'a>) -> Result<Self> {
        let (config, runtime) = (Config::load(&feed.site.config)?, &feed.lab.runtime);
        let (postgres, source) = (Postgres::new(&config)?, &config.sources[0]);
        let connecting = (0..config.consumer.connections.get()).map(|_| postgres.connect(OWNER));
        let dbs = runtime.block_on(try_join_all(connecting))?;
        let keys: Vec<_> = (0..source.partitions.unwrap_or(hookgate_kafka::NEW_PARTITIONS))
            .map(|number| (&source.name[..], number))
            .collect();
        let claimed = runtime.block_on(offsets::claim(&dbs[0], OWNER, &keys))?;
        let lanes = claimed.iter().zip(0..).map(|(claimed, partition)| Lane {
            source: source.name.clone(),
            partition,
            max_state: source.max_body,
            stored: SharedOffset::new(claimed.stored),
            published: SharedOffset::new(i64::MAX),
            ..Lane::default()
        });
        Ok(Self { lanes: lanes.collect(), config, dbs, feed })
    }

    /// Through one connection, exactly as a worker of the consumer would.
    async fn store(
        &self,
        number: usize,
        mut rest: &mut [Delivery<'_>],
        batch_size: usize,
    ) -> Result<()> {
        let (db, notes) = (&self.dbs[number], &Default::default());
        let (owner, sources) = ((OWNER, number), &self.config.sources[..]);
        let transaction = Transaction {
            db,
            owner,
            sources,
            notes,
            lock_timeout: LOCK_TIMEOUT,
            running: Default::default(),
        };
        while !rest.is_empty() {
            db.begin(LOCK_TIMEOUT).await?;
            let stored = transaction.store(&rest[..batch_size.min(rest.len())]).await;
            let mut written = stored.map_err(|halt| anyhow!("a batch has failed: {halt:?}"))?;
            transaction.commit(&mut written, rest).await?;
            rest = &mut rest[written.count..];
        }
        Ok(())
    }
}

impl Drain for SqlLimit<'_> {
    fn feed(&self) -> &Feed<'_> {
        &self.feed
    }

    fn drain(&mut self, cell: &Cell, events: &Events, count: u64) -> Result<(Sample, Duration)> {
        let Feed { lab, site, contender, .. } = &self.feed;
        let backlog = self.feed.fill(cell, events, count)?;
        backlog.gate.open()?;
        let mut shares: Vec<_> = self.dbs.iter().map(|_| Vec::new()).collect();
        site.topics.read(&backlog.starts, &backlog.ends, |message| {
            let envelope =
                Envelope::from_headers(hookgate_kafka::headers_of(message))?.into_owned();
            let (partition, body) =
                (message.partition() as usize, message.payload().unwrap_or_default());
            let delivery =
                Delivery::new(&self.lanes[partition], message.offset(), envelope, body.to_vec());
            shares[partition % self.dbs.len()].push(delivery);
            Ok(())
        })?;

        let batch_size = (BATCH_BYTES / cell.shape.bytes).clamp(1, BATCH_EVENTS);
        let meter = Meter::start(lab, &[])?;
        let start = Instant::now();
        let storing = shares
            .iter_mut()
            .enumerate()
            .map(|(number, share)| self.store(number, share, batch_size));
        lab.runtime.block_on(try_join_all(storing))?;
        let elapsed = start.elapsed();
        let mut sample = meter.stop(count, elapsed)?;
        // It runs inside the benchmark, so its CPU is under "harness".
        sample.unset(Metric::Cpu);
        sample.unset(Metric::Memory);

        site.database.check(*contender, events, &backlog.numbers)?;
        site.topics.trim(&backlog.ends)?;
        Ok((sample, elapsed))
    }
}
