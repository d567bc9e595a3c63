//! Faults of a consumer.

use anyhow::{Context, Result, bail};

use super::{Fault, Injector};
use crate::system::{Caught, Point, lead};
use crate::wait;

impl Injector<'_> {
    fn any_consumer(&mut self) -> Result<usize> {
        self.trial.rng.choice(self.trial.system.running_consumers()).context("no consumer runs")
    }

    pub(super) fn kill_consumer(&mut self) -> Result<()> {
        let index = self.any_consumer()?;
        let consumer = &mut self.trial.system.consumers[index];
        consumer.kill().and_then(|()| consumer.start())
    }

    pub(super) fn kill_consumer_between_commits(&mut self) -> Result<()> {
        // A batch that was only being stored again, after a restore, does not count.
        for _ in 0..10 {
            let (index, caught) = self.trial.catch(Point::Stored)?;
            let system = &mut self.trial.system;
            let name = system.consumers[index].wire.member();
            system.consumers[index].kill()?;
            drop(caught);
            let stored = system.database.stored(name.as_deref())?;
            let published = wait::value("offsets", || system.cluster.published().map(Some))?;
            system.consumers[index].start()?;
            if lead(&stored, &published) > 0 {
                return Ok(());
            }
        }
        bail!("no kill left a batch stored and unpublished")
    }

    /// It wakes with work in hand that another consumer has done since.
    pub(super) fn freeze_consumer(&mut self) -> Result<()> {
        let points = [Point::Stored, Point::Publishing, Point::Published];
        let point = self.variant(Fault::ConsumerFrozen, &points);
        let (index, caught) = self.trial.catch(point)?;
        let system = &self.trial.system;
        let consumer = &system.consumers[index];
        consumer.process()?.freeze()?;
        let name = consumer.wire.member().context("it has not joined")?;
        let stored = system.database.stored(Some(&name))?;
        wait::until("its eviction", || Ok(!system.cluster.has_member(&name)?))?;
        wait::until("others to publish its work", || {
            Ok(lead(&stored, &system.cluster.published()?) == 0)
        })?;
        caught.let_through();
        consumer.process()?.thaw()
    }

    /// One publisher of the pool is shut out, while another is in the middle of a commit.
    pub(super) fn fence_publisher(&mut self) -> Result<()> {
        const RECOVERIES: &str = "consumer_recoveries_total";
        let (index, caught) = self.trial.catch(Point::Publishing)?;
        let (mut caught, system) = (Some(caught), &self.trial.system);
        let consumer = &system.consumers[index];
        let name = consumer.wire.member().context("it has not joined")?;
        let id = format!("{name}-{}", self.variant(Fault::PublisherFenced, &[1, 2, 3]));
        let before = wait::value(RECOVERIES, || consumer.metric(RECOVERIES).map(Some))?;
        // A rebalance may give it new publishers before it has noticed.
        wait::until("it to notice", || {
            system.cluster.fence(&id)?;
            caught.take().into_iter().for_each(Caught::let_through);
            Ok(consumer.metric(RECOVERIES)? > before)
        })
    }

    pub(super) fn add_consumer(&mut self) -> Result<()> {
        if self.trial.system.running_consumers().len() == self.trial.system.consumers.len() {
            self.inject(Fault::ConsumerLeft)?;
        }
        let system = &mut self.trial.system;
        let consumer = system.consumers.iter_mut().find(|consumer| !consumer.is_running());
        let consumer = consumer.context("every consumer runs")?;
        consumer.start()?;
        let name = wait::value("it to ask to join", || Ok(consumer.wire.member()))?;
        wait::until("it to join", || system.cluster.has_member(&name))
    }

    pub(super) fn remove_consumer(&mut self) -> Result<()> {
        if self.trial.system.running_consumers().len() <= 2 {
            self.inject(Fault::ConsumerJoined)?;
        }
        let index = self.any_consumer()?;
        self.trial.system.consumers[index].terminate()
    }
}
