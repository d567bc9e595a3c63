//! Fetch, store and publish, each on its own thread and each working on a different batch.

mod conveyor;
mod fetch;
mod publish;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use conveyor::Conveyor;
pub use publish::Publisher;

use crate::Failure;
use crate::delivery::Delivery;
use crate::recovery::Recovered;
use crate::shared::{Interrupt, Shared};
use crate::store::{offsets, store_in_parts};
use crate::work::Steps;
use hookgate_store::Db;

const STORE_DELIVERIES: usize = 4096;
const STORE_BYTES: usize = 8 << 20;
const PUBLISH_DELIVERIES: usize = 16_384;
const PUBLISH_BYTES: usize = 16 << 20;
/// How long a few events stay unstored for a publisher that is slow.
const LONGEST_HOLD: Duration = Duration::from_millis(50);
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Pipeline<'a> {
    pub shared: &'a Shared,
    pub dbs: &'a [Db],
    pub recovered: &'a Recovered,
    pub steps: &'a BTreeMap<usize, Steps>,
    pub interrupt: &'a Interrupt,
    /// When a paused source is to be tried again.
    pub until: Option<Instant>,
}

impl<'a> Pipeline<'a> {
    /// Runs until a stage fails or it is interrupted. What was stored by then is still published.
    pub fn run(&self, runtime: &tokio::runtime::Runtime) -> Result<(), Failure> {
        let Self { shared, recovered: Recovered { lanes, publisher, .. }, interrupt, .. } = *self;
        let fetched = Conveyor::new(STORE_DELIVERIES, STORE_BYTES);
        let stored = Conveyor::new(PUBLISH_DELIVERIES, PUBLISH_BYTES);
        let stop_all = |result| {
            shared.interrupt();
            fetched.close();
            result
        };
        std::thread::scope(|scope| {
            let spawn = |name: &str, stage: Box<dyn FnOnce() -> _ + Send>| {
                let thread = std::thread::Builder::new().name(name.into());
                thread
                    .spawn_scoped(scope, move || stop_all(stage()))
                    .expect("the system has a thread to spare")
            };
            let fetching =
                spawn("fetch", Box::new(|| fetch::fetch(shared, lanes, &fetched, interrupt)));
            let publishing = spawn(
                "publish",
                Box::new(|| {
                    let result =
                        std::iter::from_fn(|| stored.take(CHECK_EVERY)).try_for_each(|batch| {
                            futures_executor::block_on(publisher.publish(shared, batch))
                        });
                    stored.close();
                    result
                }),
            );
            let storing =
                stop_all(runtime.block_on(interrupt.allowing(self.store(&fetched, &stored))));
            stored.close();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            let results = [join(fetching), storing, join(publishing)];
            results
                .into_iter()
                .filter(|result| !matches!(result, Err(Failure::Interrupted)))
                .collect()
        })
    }

    async fn store(&self, fetched: &Conveyor<'a>, stored: &Conveyor<'a>) -> Result<(), Failure> {
        // They take turns at the check, so that none is closed as idle.
        let (mut checked, mut checkers) = (Instant::now(), self.dbs.iter().cycle());
        while let Some(batch) = fetched.take(CHECK_EVERY) {
            self.interrupt.check()?;
            if !batch.is_empty() {
                stored.put(&mut self.store_batch(batch).await?);
            }
            if checked.elapsed() >= CHECK_EVERY {
                self.check(checkers.next().expect("there is a connection")).await?;
                checked = Instant::now();
            }
            // A trickle would cost Postgres a transaction for each event, only to wait for the
            // publisher afterwards.
            if fetched.is_nearly_empty() {
                stored.await_idle_taker(LONGEST_HOLD);
            }
        }
        Ok(())
    }

    async fn store_batch(&self, batch: Vec<Delivery<'a>>) -> Result<Vec<Delivery<'a>>, Failure> {
        let Self { shared, dbs, steps, .. } = *self;
        let timer = shared.metrics.store_seconds.start_timer();
        let batch = store_in_parts(dbs, &shared.name, steps, &shared.metrics, batch).await?;
        timer.observe_duration();
        shared.metrics.batch_events.observe(batch.len() as f64);
        for run in batch.chunk_by(|a, b| a.lane.source_index == b.lane.source_index) {
            shared.jobs_opened[run[0].lane.source_index].send_replace(());
        }
        Ok(batch)
    }

    /// Notices a Postgres that went back in time while a partition was idle, and a gap that was
    /// found or accepted elsewhere.
    async fn check(&self, db: &Db) -> Result<(), Failure> {
        let Self { shared, recovered, .. } = *self;
        let lanes: Vec<_> = recovered.lanes.iter().collect();
        let (behind, stopped) = tokio::try_join!(
            offsets::check(db, &shared.name, &lanes),
            offsets::stopped_sources(db)
        )?;
        if !behind.is_empty() {
            let unmoved: Vec<_> =
                behind.into_iter().map(|lane| (lane, lane.stored.get())).collect();
            offsets::advance(db, &shared.name, &unmoved).await?;
        }
        shared.set_health(Ok(()));
        if stopped != recovered.stopped || self.until.is_some_and(|until| Instant::now() >= until) {
            return Err(Failure::Interrupted);
        }
        Ok(())
    }
}
