//! The store stage alone, fed from memory: the limit that the benchmark holds the consumer to.

use std::collections::BTreeMap;

use hookgate_core::config::Config;
use hookgate_core::envelope::Envelope;
use prometheus::Registry;

use crate::Failure;
use crate::delivery::{Cursor, Delivery, Lane};
use crate::metrics::Metrics;
use crate::store::{offsets, store_in_parts};
use crate::work::Steps;
use hookgate_store::{Db, Postgres, migrate};

const OWNER: &str = "hookgate direct";

pub struct RawMessage {
    pub partition: i32,
    pub offset: i64,
    pub envelope: Envelope<'static>,
    pub body: Vec<u8>,
}

/// Stores events of the config's first source. No consumer may use its database.
pub struct DirectStore {
    dbs: Vec<Db>,
    lanes: Vec<Lane>,
    steps: BTreeMap<usize, Steps>,
    metrics: Metrics,
}

impl DirectStore {
    pub async fn open(config: &Config) -> Result<Self, Failure> {
        let source =
            config.sources.first().ok_or(Failure::deployment("the config has no source"))?;
        let postgres =
            Postgres::new(config).map_err(|error| Failure::deployment(error.to_string()))?;
        let dbs = postgres.connect_many(OWNER, config.consumer.connections.get().into()).await?;
        migrate(&dbs[0]).await?;
        let keys: Vec<_> =
            (0..source.partitions).map(|number| (&source.name[..], number)).collect();
        let claimed = offsets::claim(&dbs[0], OWNER, &keys).await?;
        let lanes = claimed.iter().zip(0..).map(|(claimed, partition)| Lane {
            source_index: 0,
            source: source.name.clone(),
            partition,
            topic_id: String::new(),
            max_state: source.max_body,
            stored: Cursor::new(claimed.stored),
            published: Cursor::new(i64::MAX),
        });
        Ok(Self {
            lanes: lanes.collect(),
            steps: BTreeMap::from([(0, Steps::prepare(&dbs[0], source).await?)]),
            metrics: Metrics::new(&Registry::new(), [&source.name[..]].into_iter()),
            dbs,
        })
    }

    /// Stores one batch, exactly as the consumer would.
    pub async fn store(&self, messages: impl Iterator<Item = RawMessage>) -> Result<(), Failure> {
        let batch = messages.map(|RawMessage { partition, offset, envelope, body }| {
            Delivery::new(&self.lanes[partition as usize], offset, envelope, body)
        });
        store_in_parts(&self.dbs, OWNER, &self.steps, &self.metrics, batch.collect())
            .await
            .map(drop)
    }
}
