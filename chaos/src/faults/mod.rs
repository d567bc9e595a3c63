//! The faults. Each one proves that it happened, or fails the run.

mod consumer;
mod edge;
mod kafka;
mod neighbour;
mod postgres;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::system::Point;
use crate::trial::Trial;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    EdgeKilled,
    EdgeCutOff,
    EdgeProducerFailed,
    SpoolDiskFull,
    ConsumerKilled,
    ConsumerKilledBetweenCommits,
    ConsumerFrozen,
    PublisherFenced,
    ConsumerJoined,
    ConsumerLeft,
    BrokerKilled,
    BrokerFrozen,
    KafkaCommitReplyLost,
    GroupOffsetsDeleted,
    PartitionsAdded,
    PostgresKilled,
    PostgresFrozen,
    PostgresRestored,
    PostgresWiped,
    PostgresCommitReplyLost,
    TableLocked,
    RowsLocked,
    NeighbourSlow,
}

impl Fault {
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }

    pub fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().into()
    }

    /// How often it is drawn. Those that take long to heal are drawn less.
    pub(crate) fn weight(self) -> usize {
        use Fault::*;
        match self {
            PostgresWiped | PartitionsAdded => 1,
            SpoolDiskFull | BrokerKilled | BrokerFrozen | GroupOffsetsDeleted => 2,
            PostgresRestored | EdgeCutOff | EdgeProducerFailed | ConsumerKilled => 2,
            TableLocked | RowsLocked | NeighbourSlow | PublisherFenced => 2,
            ConsumerKilledBetweenCommits | ConsumerFrozen | PostgresKilled | PostgresFrozen => 3,
            EdgeKilled | ConsumerJoined | ConsumerLeft => 4,
            KafkaCommitReplyLost | PostgresCommitReplyLost => 5,
        }
    }
}

pub struct Injector<'a> {
    trial: &'a mut Trial,
    pub counts: BTreeMap<Fault, usize>,
    /// Faults that struck while another was in force.
    pub overlapping: usize,
}

impl<'a> Injector<'a> {
    pub fn new(trial: &'a mut Trial) -> Self {
        Self { trial, counts: BTreeMap::new(), overlapping: 0 }
    }

    /// Causes the fault and takes it away again. It does not wait for hookgate to recover.
    pub fn inject(&mut self, fault: Fault) -> Result<()> {
        self.trial.system.ensure_running()?;
        self.trial.log(fault.name());
        let injected = match fault {
            Fault::EdgeKilled => {
                let edge = self.any_edge();
                self.kill_edge(edge)
            }
            Fault::EdgeCutOff => self.cut_edge_off(),
            Fault::EdgeProducerFailed => self.fail_producer(),
            Fault::SpoolDiskFull => self.fill_spool_disk(),
            Fault::ConsumerKilled => self.kill_consumer(),
            Fault::ConsumerKilledBetweenCommits => self.kill_consumer_between_commits(),
            Fault::ConsumerFrozen => self.freeze_consumer(),
            Fault::PublisherFenced => self.fence_publisher(),
            Fault::ConsumerJoined => self.add_consumer(),
            Fault::ConsumerLeft => self.remove_consumer(),
            Fault::BrokerKilled => self.kill_broker(),
            Fault::BrokerFrozen => self.freeze_broker(),
            Fault::KafkaCommitReplyLost => self.trial.catch(Point::Published).map(drop),
            Fault::GroupOffsetsDeleted => self.delete_group_offsets(),
            Fault::PartitionsAdded => self.add_partition(),
            Fault::PostgresKilled => self.kill_postgres(),
            Fault::PostgresFrozen => self.freeze_postgres(),
            Fault::PostgresRestored => self.restore_postgres(),
            Fault::PostgresWiped => self.replace_postgres(None),
            Fault::PostgresCommitReplyLost => self.trial.catch(Point::Stored).map(drop),
            Fault::TableLocked => self.lock_table(),
            Fault::RowsLocked => self.lock_rows(),
            Fault::NeighbourSlow => self.slow_neighbour(),
        };
        injected.with_context(|| format!("during {}", fault.name()))?;
        *self.counts.entry(fault).or_default() += 1;
        Ok(())
    }

    pub fn total(&self) -> usize {
        self.counts.values().sum()
    }

    /// The variants of a fault take turns, so that even a short run has the first.
    fn variant<T: Copy>(&self, fault: Fault, variants: &[T]) -> T {
        variants[self.counts.get(&fault).unwrap_or(&0) % variants.len()]
    }

    /// While `host` is in force, strikes with the next of its `guests`.
    fn overlap(&mut self, host: Fault, guests: &[Option<Fault>]) -> Result<()> {
        let Some(guest) = self.variant(host, guests) else { return Ok(()) };
        self.overlapping += 1;
        self.inject(guest)
    }
}
