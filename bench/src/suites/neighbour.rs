//! The source that makes trouble in the isolation suite.

use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio_postgres::Client;

use super::backlog::{Backlog, Rig};
use crate::events::{Events, FIRST_NUMBER};
use crate::lab::{Offsets, Site, connect};
use crate::load::{Load, Pace};
use crate::plan::{Cell, Contender};

pub const TABLE: &str = "public.neighbour_invoices";
/// One row decides how it behaves, so the same consumer serves every cell.
pub const STATEMENT: &str = "select 1 / divisor from public.behaviour, pg_sleep(seconds)";

/// Repeated for as long as a sample lasts.
const PACE: Pace = Pace::Fixed { per_second: 100.0, length: Duration::from_secs(1) };
const CONNECTIONS: usize = 16;
const SLOW_SECONDS: f64 = 0.3;
const SLOW_BACKLOG: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Well,
    Locked,
    Slow,
    Failing,
}

pub struct Neighbour {
    events: Events,
    /// It sends on a thread of its own, so its numbers stay clear of the lab's.
    next_number: u64,
}

/// One sample's condition, and what is needed to end it.
pub struct Spell {
    condition: Condition,
    /// Where `.raw` ended before.
    starts: Offsets,
    lock_holder: Option<Client>,
    backlog: Option<Backlog>,
}

/// What the neighbour did during a sample.
pub struct Traffic {
    acknowledged: Vec<u64>,
    pub stored_per_second: f64,
}

impl Neighbour {
    pub fn create(site: &Site, events: Events) -> Result<Self> {
        site.database
            .execute("create table public.behaviour as select 0::float8 seconds, 1 divisor")?;
        Ok(Self { events, next_number: 9 * FIRST_NUMBER })
    }

    /// The consumer meets the condition only with the first event of `beside`.
    pub fn prepare(&self, rig: &Rig, cell: &Cell, condition: Condition) -> Result<Spell> {
        let (feed, site) = (&rig.feed, &rig.feed.site);
        let starts = site.topics.ends(&self.events, "raw")?;
        let mut spell = Spell { condition, starts, lock_holder: None, backlog: None };
        match condition {
            Condition::Well => {}
            Condition::Locked => {
                let holder = feed.lab.runtime.block_on(connect(&site.database.url))?;
                let lock = format!("begin; set local lock_timeout = '60s'; lock table {TABLE}");
                feed.lab.runtime.block_on(holder.batch_execute(&lock))?;
                spell.lock_holder = Some(holder);
            }
            Condition::Slow => {
                site.database.execute(&format!("update behaviour set seconds = {SLOW_SECONDS}"))?;
                spell.backlog = Some(feed.fill(cell, &self.events, SLOW_BACKLOG)?);
            }
            Condition::Failing => site.database.execute("update behaviour set divisor = 0")?,
        }
        Ok(spell)
    }

    /// Sends events for as long as `work` takes.
    pub fn beside<T>(
        &mut self,
        rig: &Rig,
        spell: &Spell,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Traffic)> {
        let Self { events, next_number } = self;
        let events = &*events;
        let stored = || {
            let sql = "select count(*) from hookgate.events where source = $1";
            rig.feed.site.database.count(sql, &[&events.sources()[0]])
        };
        let mut load = Load::connect(rig.feed.edge.port, CONNECTIONS, events)?;
        let (stored_before, start) = (stored()?, Instant::now());
        spell.backlog.as_ref().map(|backlog| backlog.gate.open()).transpose()?;

        let (outcome, acknowledged) = std::thread::scope(|scope| {
            let (working, ended) = mpsc::channel::<()>();
            let sender = scope.spawn(move || {
                let mut acknowledged = Vec::new();
                while ended.try_recv() == Err(TryRecvError::Empty) {
                    let run = load.run(*next_number, PACE)?;
                    ensure!(
                        run.refused == 0,
                        "it refused {} of the neighbour's events",
                        run.refused
                    );
                    acknowledged.extend(run.events(events));
                    *next_number = run.end;
                }
                Ok(acknowledged)
            });
            let outcome = work();
            drop(working);
            (outcome, sender.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (outcome, acknowledged) = (outcome?, rig.feed.edge.explain(acknowledged)?);
        let stored_per_second = (stored()? - stored_before) as f64 / start.elapsed().as_secs_f64();
        Ok((outcome, Traffic { acknowledged, stored_per_second }))
    }

    /// Ends the condition, and fails unless the neighbour then has all that it should.
    pub fn recover(&self, rig: &mut Rig, spell: Spell, traffic: Traffic) -> Result<()> {
        if let Some(holder) = spell.lock_holder {
            rig.feed.lab.runtime.block_on(holder.batch_execute("rollback"))?;
        }
        rig.feed.site.database.execute("update behaviour set seconds = 0")?;
        let ends = rig.feed.written_since(&self.events, &spell.starts)?;
        rig.await_drained(&ends)?;
        let database = &rig.feed.site.database;
        // Only now, so that every event of the sample has failed.
        database.execute("update behaviour set divisor = 1")?;

        let mut numbers = traffic.acknowledged;
        numbers.extend(spell.backlog.into_iter().flat_map(|backlog| backlog.numbers));
        rig.consumer.explain(database.check(Contender::Hookgate, &self.events, &numbers))?;

        let ids: Vec<_> = numbers.iter().map(|&number| self.events.record_id(number)).collect();
        let rows = format!("select count(*) from {TABLE} where id = any($1)");
        let rows = database.count(&rows, &[&ids])?;
        ensure!(rows == ids.len(), "the neighbour's table has {rows} of {} records", ids.len());

        let ids: Vec<_> = numbers.iter().map(|&number| self.events.event_id(number)).collect();
        let letters = "select count(*) from hookgate.dead_letters where event_id = any($1)";
        let letters = database.count(letters, &[&ids])?;
        let due = if spell.condition == Condition::Failing { ids.len() } else { 0 };
        ensure!(letters == due, "the neighbour has {letters} dead letters in place of {due}");
        Ok(())
    }
}
