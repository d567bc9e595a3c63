//! Runs one pipeline after another, and decides what each failure means for the next.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hookgate_core::config::SourceConfig;
use hookgate_core::throttle::Throttle;
use hookgate_kafka::Kafka;
use hookgate_store::tables::fills;
use hookgate_store::{Error, Postgres, SharedDb, column, is_current, migrate};
use parking_lot::Mutex;

use crate::apply::Notes;
use crate::delivery::Lane;
use crate::failure::Failure;
use crate::filter::Filter;
use crate::group::{Assignment, Membership};
use crate::health::Health;
use crate::jobs::Doorbells;
use crate::metrics::Metrics;
use crate::pipeline::{Board, Monitor, Pipeline, Publishing, Worker};
use crate::recovery::{Recovered, Recovery, warm_filter};
use crate::schedule::{Habits, Schedule, Stall, StallCause};
use crate::signals::{Interrupt, Phase, Signals};

const FIRST_RETRY: Duration = Duration::from_millis(150);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// Trying a source that could not be started takes a new pipeline, which the others notice.
const SHORTEST_ABSENCE: Duration = Duration::from_secs(2);
const LONGEST_ABSENCE: Duration = Duration::from_secs(30);

/// It hands each part of a pipeline what that needs.
pub struct Supervisor<'a> {
    /// The consumer's name.
    pub owner: &'a str,
    pub kafka: &'a Kafka,
    pub postgres: &'a Postgres,
    pub connections: usize,
    /// For the monitor.
    pub chores_db: &'a SharedDb,
    pub sources: &'a [SourceConfig],
    pub membership: &'a Membership,
    pub doorbells: &'a Doorbells,
    pub signals: &'a Signals,
    pub health: &'a Health,
    pub metrics: &'a Metrics,
    pub runtime: tokio::runtime::Handle,
}

/// What one pipeline leaves to the next.
struct Memory {
    filter: Filter,
    /// The partitions whose recent IDs the filter has.
    warm: BTreeSet<(usize, i32)>,
    /// By source.
    habits: Vec<Habits>,
    notes: Vec<Mutex<Notes>>,
    /// The sources that could not be started, each with when to try it again.
    left_out: Vec<(Stall, Instant)>,
}

impl Supervisor<'_> {
    pub fn run(&self) {
        let mut memory = Memory {
            filter: Filter::new(self.sources.iter().map(|source| source.dedup_window)),
            warm: BTreeSet::new(),
            habits: column(self.sources, |source| Habits::new(source.work.has_tables_or_sql())),
            notes: column(self.sources, |_| Mutex::default()),
            left_out: Vec::new(),
        };
        let (mut delay, throttle) = (FIRST_RETRY, Throttle::new());
        loop {
            let (interrupt, began) = (self.signals.next_interrupt(), Instant::now());
            if self.signals.is_stopping() {
                return;
            }
            match self.run_once(&mut memory, &interrupt) {
                Ok(()) | Err(Failure::Interrupted) => {}
                Err(Failure::Source { index, cause }) => self.leave_out(&mut memory, index, cause),
                Err(Failure::NewerSchema) => self.stand_aside(),
                Err(failure) => {
                    self.metrics.recoveries.inc();
                    self.membership.refresh_generation();
                    if throttle.allows() {
                        tracing::warn!("starting again from the saved offsets: {failure}");
                    }
                    self.health.set_pipeline(Err(failure.to_string()));
                    delay = if began.elapsed() > LAST_RETRY {
                        FIRST_RETRY
                    } else {
                        LAST_RETRY.min(delay * 2)
                    };
                    self.rest(delay);
                }
            }
        }
    }

    /// An interrupt cuts it short.
    fn rest(&self, time: Duration) {
        let interrupt = self.signals.next_interrupt();
        let _ =
            self.runtime.block_on(async { tokio::time::timeout(time, interrupt.fired()).await });
    }

    /// Leaves the group, so that the newer consumers get every partition, until the tables fit again.
    fn stand_aside(&self) {
        tracing::error!("giving up this consumer's partitions: {}", Error::NewerSchema);
        self.health.set_pipeline(Err(Error::NewerSchema.to_string()));
        self.signals.enter(Phase::StandingAside);
        self.metrics.set_stalls(std::iter::empty());
        self.metrics.sources.iter().for_each(|source| source.paused.set(0));
        let look = || self.chores_db.transaction(async |db| is_current(db).await);
        let fits = || {
            self.runtime.block_on(async {
                matches!(tokio::time::timeout(LAST_RETRY, look()).await, Ok(Ok(_)))
            })
        };
        while !self.signals.is_stopping() && !fits() {
            self.rest(LAST_RETRY);
        }
        self.signals.enter(Phase::Working);
    }

    fn leave_out(&self, memory: &mut Memory, source_index: usize, detail: String) {
        let now = Instant::now();
        let earlier =
            memory.left_out.extract_if(.., |(stall, _)| stall.source_index == source_index).next();
        let since = earlier.map_or(now, |(stall, _)| stall.since);
        let wait = (now - since).clamp(SHORTEST_ABSENCE, LONGEST_ABSENCE);
        tracing::error!(
            source = self.sources[source_index].name,
            "source paused, to be tried again in {wait:.0?}: {detail}"
        );
        let stall = Stall { source_index, since, cause: StallCause::Paused, detail, process: None };
        memory.left_out.push((stall, now + wait));
    }

    fn run_once(&self, memory: &mut Memory, interrupt: &Interrupt) -> Result<(), Failure> {
        let Some(mut assignment) = self.membership.assignment() else {
            self.runtime.block_on(interrupt.fired());
            return Ok(());
        };
        let began = Instant::now();
        let is_left_out = |index| {
            memory
                .left_out
                .iter()
                .any(|(stall, until)| stall.source_index == index && *until > began)
        };
        assignment.partitions.retain(|(index, _)| !is_left_out(*index));
        let recovered =
            self.runtime.block_on(interrupt.allowing(self.recover(&assignment, interrupt)))?;
        memory.left_out.retain(|(_, until)| *until > began);
        for (source, gap) in &recovered.stopped {
            tracing::error!(
                source,
                "source stopped at {gap}. To go on without those events, run: hookgate accept-gap --source {source}"
            );
        }
        tracing::info!(partitions = recovered.lanes.len(), "consuming");

        let owned: BTreeSet<_> = recovered.lanes.iter().map(Lane::key).collect();
        let cold: Vec<_> = owned.difference(&memory.warm).copied().collect();
        memory.warm = owned;
        memory.notes.iter_mut().for_each(|notes| notes.get_mut().forget_witness_rows());
        let schedule = Schedule::new(&recovered.lanes, &memory.habits, self.connections);
        let board = Board::new(schedule, recovered.publishers.len());
        let result = std::thread::scope(|scope| {
            if !cold.is_empty() {
                scope.spawn(|| {
                    warm_filter((self.kafka, &memory.filter), &cold, memory.warm.len(), interrupt)
                });
            }
            self.run_pipeline(&recovered, &board, memory, interrupt)
        });
        memory.habits = board.into_habits();
        result
    }

    async fn recover(
        &self,
        assignment: &Assignment,
        interrupt: &Interrupt,
    ) -> Result<Recovered, Failure> {
        let Self { owner, kafka, sources, health, metrics, .. } = *self;
        let db = &self.postgres.connect(owner).await?;
        migrate(db).await?;
        let report_refill = &|count: usize, status: String| {
            metrics.refilled.inc_by(count as u64);
            health.set_pipeline(Err(status));
        };
        let recovered =
            Recovery { owner, kafka, db, sources, assignment, interrupt, report_refill }
                .run()
                .await?;
        let owned: BTreeSet<_> = assignment.partitions.iter().map(|(index, _)| *index).collect();
        fills::announce(
            db,
            owner,
            &owned.into_iter().map(|index| &sources[index]).collect::<Vec<_>>(),
        )
        .await?;
        Ok(recovered)
    }

    fn run_pipeline<'a>(
        &self,
        Recovered { lanes, publishers, stopped }: &'a Recovered,
        board: &Board<'a>,
        Memory { filter, notes, left_out, .. }: &Memory,
        interrupt: &Interrupt,
    ) -> Result<(), Failure> {
        let Self {
            owner,
            kafka,
            postgres,
            connections,
            sources,
            doorbells,
            signals,
            health,
            metrics,
            ..
        } = *self;
        let until = left_out.iter().map(|(_, until)| *until).min();
        let left_out = &column(left_out, |(stall, _)| stall.clone());
        let pipeline = Pipeline {
            kafka,
            worker: Worker { owner, postgres, sources, notes, board, doorbells, metrics },
            connections,
            publishing: Publishing { publishers, board, filter, metrics },
            monitor: Monitor {
                owner,
                db: self.chores_db,
                sources,
                lanes,
                stopped,
                left_out,
                board,
                health,
                metrics,
            },
            signals,
            interrupt,
        };
        pipeline.run(&self.runtime, async {
            match until {
                Some(until) => tokio::time::sleep_until(until.into()).await,
                None => std::future::pending().await,
            }
        })
    }
}
