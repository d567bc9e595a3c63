//! Faults that hold up some sources, and must leave the others alone.

use std::time::Duration;

use anyhow::Result;

use super::{Fault, Injector};
use crate::system::{Offsets, lead, topic};
use crate::wait;
use crate::workload::Source;

const GUESTS: [Option<Fault>; 3] = [None, Some(Fault::ConsumerKilled), Some(Fault::ConsumerJoined)];
/// For what should take seconds. It leaves room for a hand-over on a busy machine.
const LIMIT: Duration = Duration::from_secs(60);
/// Deliveries to the slow source. Their statements take longer than `LIMIT`, so no other source
/// can keep to it by waiting for them.
const SLOW_BACKLOG: i64 = 400;

/// A mapped table, and the sources that write to it or check a foreign key against it.
type Target = (&'static str, &'static [Source]);
const CUSTOMERS: Target = ("customers", &[Source::Counter]);
const ACCOUNTS: Target = ("accounts", &[Source::Billing, Source::Spooled]);

impl Injector<'_> {
    pub(super) fn lock_table(&mut self) -> Result<()> {
        let (table, held_up) = self.variant(Fault::TableLocked, &[ACCOUNTS, CUSTOMERS]);
        self.hold_lock(Fault::TableLocked, &format!("lock table {table}"), held_up)
    }

    pub(super) fn lock_rows(&mut self) -> Result<()> {
        let (table, held_up) = self.variant(Fault::RowsLocked, &[CUSTOMERS, ACCOUNTS]);
        // It waits for no row, so it cannot be the loser of a deadlock.
        let sql = format!("select count(*) from (select from {table} for update skip locked) t");
        self.hold_lock(Fault::RowsLocked, &sql, held_up)
    }

    fn hold_lock(&mut self, fault: Fault, sql: &str, held_up: &[Source]) -> Result<()> {
        self.until_recovered()?;
        let database = &self.trial.system.database;
        let holder = database.hold(sql)?;
        let pid = holder.pid;
        let blocked = format!(
            "select count(*) from pg_stat_activity where {pid} = any(pg_blocking_pids(pid))"
        );
        wait::until("a consumer to wait for the lock", || {
            // The rows locked so far may have had their last event.
            holder.run(sql)?;
            Ok(database.number(&blocked)? > 0)
        })?;

        let mut status = None;
        _ = wait::until_within(LIMIT, "status to name the lock", || {
            Ok(status.insert(self.trial.system.consumers[0].status()?).blames(pid))
        });
        self.trial.checker().judge_status(status.as_ref(), pid);

        self.overlap(fault, &GUESTS)?;
        self.watch_others(fault, held_up)?;
        holder.release()
    }

    pub(super) fn slow_neighbour(&mut self) -> Result<()> {
        self.until_recovered()?;
        let database = &self.trial.system.database;
        database.run("update delay set seconds = 0.3")?;
        let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
        wait::until("a statement to be slow", || Ok(database.number(sleeping)? > 0))?;

        let ends = || Ok(of_source(&self.trial.system.cluster.raw_ends()?, Source::Slow));
        let before = wait::value("offsets", || ends().map(Some))?;
        wait::until("a slow backlog", || Ok(lead(&ends()?, &before) >= SLOW_BACKLOG))?;

        // A batch that began at full speed may be the first step, so it has to take two.
        self.watch_slow_source()?;
        self.overlap(Fault::NeighbourSlow, &GUESTS)?;
        self.watch_slow_source()?;
        self.watch_others(Fault::NeighbourSlow, &[Source::Slow])?;
        self.trial.system.database.run("update delay set seconds = 0")
    }

    /// Otherwise the backlog of an earlier fault would be blamed on this one.
    fn until_recovered(&self) -> Result<()> {
        let (cluster, database) = (&self.trial.system.cluster, &self.trial.system.database);
        let ends = wait::value("offsets", || cluster.raw_ends().map(Some))?;
        let behind = || -> Result<i64> {
            Ok(lead(&ends, &database.stored(None)?) + lead(&ends, &cluster.published()?))
        };
        // After Postgres is wiped late in a run, this takes minutes. It must only keep shrinking.
        let mut least = i64::MAX;
        while least > 0 {
            let shrunk = || Ok(Some(behind()?).filter(|now| *now < least));
            least = wait::value("the consumers to catch up", shrunk)?;
        }
        Ok(())
    }

    /// Every other source must publish all that it has received by now.
    fn watch_others(&self, fault: Fault, held_up: &[Source]) -> Result<()> {
        let cluster = &self.trial.system.cluster;
        let ends = wait::value("offsets", || cluster.raw_ends().map(Some))?;
        let mut behind: Vec<_> = Source::ALL.into_iter().filter(|s| !held_up.contains(s)).collect();
        _ = wait::until_within(LIMIT, "the other sources", || {
            let published = cluster.published()?;
            behind.retain(|&source| lead(&of_source(&ends, source), &published) > 0);
            Ok(behind.is_empty())
        });
        for source in behind {
            self.trial.checker().saw_stall(source, &fault.name());
        }
        Ok(())
    }

    /// It cannot keep up, but it must get on.
    fn watch_slow_source(&self) -> Result<()> {
        let published = || self.trial.system.cluster.published();
        let before = wait::value("offsets", || published().map(Some))?;
        let has_moved = || Ok(lead(&of_source(&published()?, Source::Slow), &before) > 0);
        if wait::until_within(LIMIT, "the slow source", has_moved).is_err() {
            self.trial.checker().saw_stall(Source::Slow, &Fault::NeighbourSlow.name());
        }
        Ok(())
    }
}

fn of_source(offsets: &Offsets, source: Source) -> Offsets {
    let (mut offsets, raw) = (offsets.clone(), topic(source, "raw"));
    offsets.retain(|(topic, _), _| *topic == raw);
    offsets
}
