//! Looks after a running pipeline from outside its turns, so it works while they are stuck: checks
//! that the partitions are still ours, finds chores, and reports the sources that make no progress.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use hookgate_core::config::SourceConfig;
use hookgate_store::stalls::{self, Holder};
use hookgate_store::tables::fills;
use hookgate_store::{Db, Error, SharedDb, check_not_newer, column, offsets};

use super::board::Board;
use crate::apply::Chore;
use crate::delivery::Lane;
use crate::failure::Failure;
use crate::health::Health;
use crate::metrics::Metrics;
use crate::schedule::{Stall, StallCause};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A slow turn waits for a lock for a second, and its holder can only be seen meanwhile.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Monitor<'a, 'b> {
    pub owner: &'b str,
    pub db: &'b SharedDb,
    pub sources: &'b [SourceConfig],
    pub lanes: &'a [Lane],
    /// The sources that a gap has stopped, each with the gap.
    pub stopped: &'b [(String, String)],
    /// The sources that could not be started.
    pub left_out: &'b [Stall],
    pub board: &'b Board<'a>,
    pub health: &'b Health,
    pub metrics: &'b Metrics,
}

impl Monitor<'_, '_> {
    /// Ends only when the pipeline has to.
    pub async fn run(&self) -> Result<(), Failure> {
        let owned: BTreeSet<_> = self.lanes.iter().map(|lane| lane.source_index).collect();
        let owned: Vec<_> = owned.into_iter().collect();
        let configs = column(&owned, |index| &self.sources[*index]);
        // By source: who was last seen in its way, during its present stall.
        let mut holders = HashMap::<usize, Holder>::new();
        let (mut checked, mut reported) = (Instant::now(), None);
        loop {
            let mut stalls = self.board.with_schedule(|schedule| schedule.stalls());
            stalls.extend_from_slice(self.left_out);
            holders.retain(|index, _| stalls.iter().any(|stall| stall.source_index == *index));
            for (index, process) in
                stalls.iter().filter_map(|stall| Some((stall.source_index, stall.process?)))
            {
                let holder =
                    self.db.transaction(async |db| stalls::holder(db, process).await).await?;
                holders.extend(holder.map(|holder| (index, holder)));
            }
            let stalls: Vec<_> =
                stalls.into_iter().filter_map(|stall| explain(stall, &holders)).collect();

            let is_due = checked.elapsed() >= CHECK_EVERY;
            let summary = Some(column(&stalls, |stall| (stall.source_index, stall.detail.clone())));
            if summary != reported || (is_due && !stalls.is_empty()) {
                self.report(&stalls, &holders, reported.as_deref().unwrap_or_default()).await?;
                reported = summary;
            }
            if is_due {
                let (stopped, behind) =
                    self.db.transaction(async |db| self.check(db, &configs).await).await?;
                if stopped != self.stopped {
                    return Err(Failure::Interrupted);
                }
                self.board.with_schedule(|schedule| {
                    for chore in [Chore::Retry, Chore::Fill] {
                        behind.iter().for_each(|&place| schedule.call_for(owned[place], chore));
                    }
                });
                self.set_health(&stalls);
                checked = Instant::now();
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Notices a Postgres that went back in time while a partition was idle. Returns the sources
    /// that gaps have stopped, and those of `configs` that have chores.
    async fn check(
        &self,
        db: &Db,
        configs: &[&SourceConfig],
    ) -> Result<(Vec<(String, String)>, Vec<usize>), Error> {
        let progress = column(self.lanes, Lane::progress);
        let ((), (), stopped) = tokio::try_join!(
            biased;
            check_not_newer(db),
            offsets::check(db, self.owner, &progress),
            offsets::stopped_sources(db),
        )?;
        Ok((stopped, fills::sources_behind(db, configs).await?))
    }

    fn set_health(&self, stalls: &[Stall]) {
        let paused = stalls.iter().filter(|stall| stall.cause == StallCause::Paused).count();
        let is_working = paused < self.sources.len();
        self.health.set_pipeline(
            is_working.then_some(()).ok_or("every source is paused; the log says why".into()),
        );
    }

    /// `earlier` are the sources of the last report, each with its reason.
    async fn report(
        &self,
        stalls: &[Stall],
        holders: &HashMap<usize, Holder>,
        earlier: &[(usize, String)],
    ) -> Result<(), Failure> {
        for stall in stalls.iter().filter(|stall| stall.cause != StallCause::Paused) {
            if !earlier
                .iter()
                .any(|(index, detail)| (*index, detail) == (stall.source_index, &stall.detail))
            {
                tracing::warn!(
                    source = self.sources[stall.source_index].name,
                    "source stalled: {}",
                    stall.detail
                );
            }
        }
        self.set_health(stalls);
        self.metrics.set_stalls(stalls.iter().map(
            |Stall { source_index, since, cause, .. }| {
                let holder = holders.get(source_index).filter(|_| *cause == StallCause::Locked);
                let session = holder.map_or("", |holder| &holder.session);
                ([&self.sources[*source_index].name[..], cause.name(), session], since.elapsed())
            },
        ));
        for (index, (source, metrics)) in self.sources.iter().zip(&self.metrics.sources).enumerate()
        {
            let is_paused = stalls
                .iter()
                .any(|stall| (stall.source_index, stall.cause) == (index, StallCause::Paused));
            metrics.paused.set(
                (is_paused || self.stopped.iter().any(|(name, _)| *name == source.name)).into(),
            );
        }
        let rows = column(stalls, |stall| stalls::Stall {
            source: &self.sources[stall.source_index].name,
            age: stall.since.elapsed(),
            cause: stall.cause.name(),
            reason: stall.detail.clone(),
        });
        Ok(self.db.transaction(async |db| stalls::report(db, self.owner, &rows).await).await?)
    }
}

/// Puts a stall in words, if it has lasted long enough to be reported.
fn explain(stall: Stall, holders: &HashMap<usize, Holder>) -> Option<Stall> {
    let (cause, detail) = match (stall.cause, holders.get(&stall.source_index)) {
        (StallCause::Paused, _) => (StallCause::Paused, stall.detail),
        (_, Some(Holder { session, lock })) => {
            (StallCause::Locked, format!("it waits for a lock on {lock}, held by {session}"))
        }
        (StallCause::Locked, None) => {
            (StallCause::Locked, format!("it waits for a lock: {}", stall.detail))
        }
        (StallCause::Slow, None) => {
            let process = stall.process.map(|pid| format!(", in pid {pid}")).unwrap_or_default();
            (
                StallCause::Slow,
                format!("Postgres takes too long over its events, even one at a time{process}"),
            )
        }
    };
    (stall.since.elapsed() >= cause.patience()).then_some(Stall { cause, detail, ..stall })
}
