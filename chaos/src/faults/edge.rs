//! Faults of an edge.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Fault, Injector};
use crate::wait;

const AIM_AGAIN: Duration = Duration::from_secs(5);

impl Injector<'_> {
    pub(super) fn any_edge(&mut self) -> usize {
        self.trial.rng.usize(..self.trial.system.edges.len())
    }

    pub(super) fn kill_edge(&mut self, index: usize) -> Result<()> {
        let system = &mut self.trial.system;
        let edge = &mut system.edges[index];
        edge.kill()?;
        edge.start()?;
        system.disks[index].limit(edge.process()?.pid())
    }

    /// Kafka hears nothing from one edge, whose spool is then all that holds some events.
    pub(super) fn cut_edge_off(&mut self) -> Result<()> {
        let index = self.start_spooling()?;
        if self.variant(Fault::EdgeCutOff, &[true, false]) {
            self.kill_edge_meanwhile(index)?;
            self.until_rises(index, "edge_spool_written_total")?;
        }
        self.trial.system.edges[index].wire.cut_kafka(false);
        Ok(())
    }

    /// The disk fills under a spool that holds events, and stays full once that has drained.
    pub(super) fn fill_spool_disk(&mut self) -> Result<()> {
        let index = self.start_spooling()?;
        self.set_disk_full(index, true)?;
        self.until_spool_refuses(index)?;
        if self.variant(Fault::SpoolDiskFull, &[true, false]) {
            self.kill_edge_meanwhile(index)?;
        }
        self.reconnect(index)?;
        if self.trial.system.disks[index].can_overwrite() {
            self.until_drained(index)?;
            // Now no room is left even for a new, empty spool.
            self.set_disk_full(index, true)?;
            self.trial.system.edges[index].wire.cut_kafka(true);
            self.until_spool_refuses(index)?;
            self.reconnect(index)?;
        }
        self.set_disk_full(index, false)?;
        self.trial.system.edges[index].wire.cut_kafka(true);
        self.until_rises(index, "edge_spool_written_total")?;
        self.reconnect(index)
    }

    fn until_spool_refuses(&mut self, index: usize) -> Result<()> {
        self.until_rises(index, r#"edge_requests_total{result="spool_unavailable""#)?;
        self.until_rises(index, "edge_spool_errors_total")
    }

    fn until_drained(&self, index: usize) -> Result<()> {
        let edge = &self.trial.system.edges[index];
        wait::until("the spool to drain", || Ok(edge.metric("edge_spool_events")? == 0.0))
    }

    fn reconnect(&mut self, index: usize) -> Result<()> {
        self.trial.system.edges[index].wire.cut_kafka(false);
        self.trial.system.edges[index].until_ready()
    }

    /// Kafka seems to have lost track of one producer of the pool, which librdkafka takes as fatal.
    pub(super) fn fail_producer(&mut self) -> Result<()> {
        const REPLACEMENTS: &str = "edge_producer_replacements_total";
        let index = self.any_edge();
        let edge = &mut self.trial.system.edges[index];
        edge.until_ready()?;
        let before = edge.metric(REPLACEMENTS)?;
        let mut aimed = None::<Instant>;
        wait::until("the producer to be replaced", || {
            // The connection that was hit may have ended for another reason.
            if aimed.is_none_or(|aimed| aimed.elapsed() > AIM_AGAIN) {
                edge.wire.spoil_receipts(true);
                aimed = Some(Instant::now());
            }
            Ok(edge.metric(REPLACEMENTS)? > before)
        })?;
        edge.wire.spoil_receipts(false);
        self.until_rises(index, r#"edge_events_total{source="counter""#)
    }

    fn start_spooling(&mut self) -> Result<usize> {
        let index = self.any_edge();
        self.trial.system.edges[index].until_ready()?;
        self.trial.system.edges[index].wire.cut_kafka(true);
        self.until_rises(index, "edge_spool_written_total")?;
        Ok(index)
    }

    fn kill_edge_meanwhile(&mut self, index: usize) -> Result<()> {
        self.trial.log(Fault::EdgeKilled.name());
        self.overlapping += 1;
        *self.counts.entry(Fault::EdgeKilled).or_default() += 1;
        self.kill_edge(index)
    }

    fn set_disk_full(&mut self, index: usize, is_full: bool) -> Result<()> {
        let system = &mut self.trial.system;
        system.disks[index].set_full(is_full, system.edges[index].process()?.pid())
    }

    fn until_rises(&self, index: usize, series: &str) -> Result<()> {
        let edge = &self.trial.system.edges[index];
        let before = wait::value(series, || edge.metric(series).map(Some))?;
        wait::until(&format!("{series} to rise"), || Ok(edge.metric(series)? > before))
    }
}
