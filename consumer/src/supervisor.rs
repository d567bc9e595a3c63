//! Runs one pipeline after another, and decides what each failure means for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hookgate_core::throttle::Throttle;
use hookgate_kafka::Topic;
use tokio::runtime::Runtime;

use crate::Failure;
use crate::filter::GENERATION;
use crate::formats::Seen;
use crate::group::Grant;
use crate::pipeline::Pipeline;
use crate::recovery::Recovery;
use crate::recovery::scan::Scanner;
use crate::shared::{Interrupt, Shared};
use crate::store::tallies::note_pause;
use crate::work::{Steps, announce_tables};
use hookgate_store::{Db, migrate};

const FIRST_RETRY: Duration = Duration::from_millis(150);
const LAST_RETRY: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LAST_PAUSE: Duration = Duration::from_secs(30);

pub struct Supervisor {
    shared: Arc<Shared>,
    runtime: Runtime,
    /// By source: when to try it again, and how long it waited last.
    pauses: BTreeMap<usize, (Instant, Duration)>,
    /// The partitions whose recent IDs the filter has.
    warm: BTreeSet<(usize, i32)>,
}

impl Supervisor {
    pub fn new(shared: Arc<Shared>) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { shared, runtime, pauses: BTreeMap::new(), warm: BTreeSet::new() })
    }

    pub fn run(mut self) {
        let (mut delay, throttle) = (FIRST_RETRY, Throttle::new());
        loop {
            let (interrupt, began) = (self.shared.next_interrupt(), Instant::now());
            if self.shared.stopping.load(Relaxed) {
                return;
            }
            match self.run_once(&interrupt) {
                Ok(()) | Err(Failure::Interrupted) => {}
                Err(Failure::Deployment { source_index: Some(index), cause }) => {
                    self.pause(index, &cause)
                }
                Err(failure) => {
                    self.shared.metrics.recoveries.inc();
                    self.shared.wants_generation.store(true, Relaxed);
                    if throttle.allows() {
                        tracing::warn!("starting again from the saved offsets: {failure}");
                    }
                    self.shared.set_health(Err(failure.to_string()));
                    delay = if began.elapsed() > LAST_RETRY {
                        FIRST_RETRY
                    } else {
                        LAST_RETRY.min(delay * 2)
                    };
                    let interrupt = self.shared.next_interrupt();
                    let _ = self
                        .runtime
                        .block_on(async { tokio::time::timeout(delay, interrupt.fired()).await });
                }
            }
        }
    }

    fn run_once(&mut self, interrupt: &Interrupt) -> Result<(), Failure> {
        let shared = &*self.shared.clone();
        let Some(mut grant) = shared.grant.lock().clone() else {
            self.runtime.block_on(interrupt.fired());
            return Ok(());
        };
        let now = Instant::now();
        let paused: BTreeMap<_, _> = self
            .pauses
            .iter()
            .map(|(index, (until, _))| (*index, *until))
            .filter(|(_, until)| *until > now)
            .collect();
        grant.partitions.retain(|(source_index, _)| !paused.contains_key(source_index));

        let (dbs, steps, recovered) = self.runtime.block_on(interrupt.allowing(async {
            let dbs = shared.postgres.connect_many(&shared.name, shared.connections).await?;
            let db = &dbs[0];
            migrate(db).await?;
            let steps = prepare_steps(shared, db, &grant).await?;
            let recovered = Recovery { shared, db, grant: &grant, interrupt }.run().await?;
            for &index in steps.keys() {
                announce_tables(db, &shared.name, &shared.sources[index]).await?;
            }
            Ok((dbs, steps, recovered))
        }))?;
        for (index, metrics) in shared.metrics.sources.iter().enumerate() {
            let source = shared.source(index);
            let gap = recovered.stopped.iter().find(|(stopped, _)| stopped == source);
            if let Some((_, gap)) = gap {
                tracing::error!(
                    source,
                    "source stopped at {gap}. To go on without those events, run: hookgate accept-gap --source {source}"
                );
            }
            metrics.paused.set((gap.is_some() || paused.contains_key(&index)).into());
        }
        shared.all_paused.store(paused.len() == shared.sources.len(), Relaxed);
        shared.set_health(Ok(()));
        tracing::info!(partitions = recovered.lanes.len(), "consuming");
        self.warm_filter(
            recovered.lanes.iter().map(|lane| (lane.source_index, lane.partition)).collect(),
        );
        let until = paused.into_values().min();
        Pipeline { shared, dbs: &dbs, steps: &steps, recovered: &recovered, interrupt, until }
            .run(&self.runtime)
    }

    fn pause(&mut self, index: usize, cause: &str) {
        let again = self.pauses.get(&index).filter(|(until, _)| until.elapsed() < LAST_PAUSE);
        let wait = again.map_or(FIRST_PAUSE, |(_, waited)| LAST_PAUSE.min(*waited * 2));
        self.pauses.insert(index, (Instant::now() + wait, wait));
        self.shared.metrics.sources[index].paused.set(1);
        tracing::error!(
            source = self.shared.source(index),
            "source paused, to be tried again in {wait:?}: {cause}"
        );
        let shared = &self.shared;
        let noting = async {
            let db = shared.postgres.connect(&shared.name).await?;
            note_pause(&db, shared.source(index), cause, wait).await
        };
        // Only `status` misses it if this fails.
        let _ = self.runtime.block_on(async { tokio::time::timeout(LAST_RETRY, noting).await });
    }

    /// Reads the tail of `.seen` for newly assigned partitions, beside the pipeline.
    fn warm_filter(&mut self, owned: BTreeSet<(usize, i32)>) {
        let cold: Vec<_> = owned.difference(&self.warm).copied().collect();
        self.warm = owned;
        if cold.is_empty() {
            return;
        }
        let (shared, tail) = (self.shared.clone(), (GENERATION / self.warm.len()).min(4096) as i64);
        let interrupt = shared.next_interrupt();
        std::thread::spawn(move || -> Result<(), Failure> {
            let scanner = Scanner::new(&shared.kafka, &interrupt)?;
            for source in cold.chunk_by(|a, b| a.0 == b.0) {
                let partitions: Vec<_> =
                    source.iter().map(|&key| shared.partition(Topic::Seen, key)).collect();
                let mut scan = scanner.scan(&partitions, tail)?;
                while let Some(message) = scan.next()? {
                    if let Some((event_id, seen)) = Seen::read(&message) {
                        shared.filter.remember([(source[0].0, &event_id[..], seen.position())]);
                    }
                }
            }
            Ok(())
        });
    }
}

/// Checks the tables and SQL of each granted source against the database as it is now.
async fn prepare_steps(
    shared: &Shared,
    db: &Db,
    grant: &Grant,
) -> Result<BTreeMap<usize, Steps>, Failure> {
    let mut prepared = BTreeMap::new();
    for index in grant.partitions.iter().map(|(index, _)| *index).collect::<BTreeSet<_>>() {
        let steps = Steps::prepare(db, &shared.sources[index])
            .await
            .map_err(|failure| failure.in_source(index))?;
        steps.names().for_each(|step| shared.metrics.expect_step(shared.source(index), step));
        prepared.insert(index, steps);
    }
    Ok(prepared)
}
