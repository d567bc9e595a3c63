//! Fetch, store and publish, each on threads of its own and each working on different batches.

mod board;
mod fetch;
mod monitor;
mod outboxes;
mod publish;
mod worker;

use std::thread::{Scope, ScopedJoinHandle};

pub use board::Board;
pub use monitor::Monitor;
pub use publish::Publishing;
pub use worker::Worker;

use crate::failure::Failure;
use crate::signals::{Interrupt, Signals};

type Stage<'scope> = ScopedJoinHandle<'scope, Result<(), Failure>>;

/// The stages of one pipeline, which all work on the same board.
pub struct Pipeline<'a, 'b> {
    pub kafka: &'b hookgate_kafka::Kafka,
    pub worker: Worker<'a, 'b>,
    pub connections: usize,
    pub publishing: Publishing<'a, 'b>,
    pub monitor: Monitor<'a, 'b>,
    pub signals: &'b Signals,
    pub interrupt: &'b Interrupt,
}

impl Pipeline<'_, '_> {
    /// Runs until a stage fails, it is interrupted or `end` comes. What was stored by then is still
    /// published.
    pub fn run(
        &self,
        runtime: &tokio::runtime::Handle,
        end: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        let Self { kafka, worker, publishing, monitor, interrupt, .. } = self;
        let board = worker.board;
        let results = std::thread::scope(|scope| {
            let fetch =
                || fetch::fetch((kafka, publishing.filter), monitor.lanes, board, interrupt);
            let mut stages = vec![self.spawn(scope, "fetch", fetch)];
            for number in 0..self.connections {
                stages.push(self.spawn(scope, "store", move || {
                    let runtime =
                        tokio::runtime::Builder::new_current_thread().enable_all().build();
                    let runtime = runtime.map_err(|error| Failure::Transient(error.to_string()))?;
                    runtime.block_on(interrupt.allowing(worker.run(number)))
                }));
            }
            let publish = |number| self.spawn(scope, "publish", move || publishing.run(number));
            let publishers: Vec<_> = (0..publishing.publishers.len()).map(publish).collect();
            let monitored = runtime.block_on(async {
                tokio::select! {
                    result = monitor.run() => result,
                    () = interrupt.fired() => Ok(()),
                    () = end => Ok(()),
                }
            });
            self.stop();
            let mut results: Vec<_> = stages.into_iter().map(join).collect();
            board.close();
            results.extend(publishers.into_iter().map(join).chain([monitored]));
            results
        });
        let failures = results.into_iter().filter_map(Result::err);
        // A new schema explains whatever else has failed.
        let failures = failures.filter(|failure| !matches!(failure, Failure::Interrupted));
        failures.min_by_key(|failure| !matches!(failure, Failure::NewerSchema)).map_or(Ok(()), Err)
    }

    fn stop(&self) {
        self.signals.interrupt();
        self.worker.board.stop_turns();
    }

    /// However the stage ends, the others end too.
    fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        name: &str,
        stage: impl FnOnce() -> Result<(), Failure> + Send + 'scope,
    ) -> Stage<'scope> {
        let thread = std::thread::Builder::new().name(name.into());
        let run = move || {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(stage));
            self.stop();
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        thread.spawn_scoped(scope, run).expect("the system has a thread to spare")
    }
}

fn join(stage: Stage<'_>) -> Result<(), Failure> {
    stage.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
