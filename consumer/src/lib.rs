//! The hookgate consumer: each event of the raw topics takes effect once, and in version order, in
//! Postgres and on the topics that subscribers read.

mod delivery;
mod direct;
mod filter;
mod foresight;
mod formats;
mod group;
mod jobs;
mod metrics;
mod pipeline;
mod purge;
mod recovery;
mod shared;
mod store;
mod supervisor;
mod watch;
mod work;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use direct::{DirectStore, RawMessage};
use hookgate_core::config::{Config, ConfigError};
pub use hookgate_store::Error as Failure;
pub use hookgate_store::{
    Db, Param, Postgres, column, inspect_tables, micros_of, migrate, migration_script, time_of,
};
pub use jobs::check_queues;
pub use jobs::table::digest as chain_of;
use prometheus::Registry;
pub use store::offsets::accept_gaps;
use tokio::sync::oneshot;
pub use work::Steps;

use jobs::Queue;
use shared::Shared;
use supervisor::Supervisor;
use tokio::task::JoinSet;

/// How long the batches in hand may take to finish at a stop. The next owner redoes what does not.
const FINISH: Duration = Duration::from_millis(1500);
/// How long it may take to leave the group, and to finish the calls under way.
const LEAVE: Duration = Duration::from_secs(7);

#[derive(Clone)]
pub struct Consumer {
    shared: Arc<Shared>,
    queues: Vec<Arc<Queue>>,
}

impl Consumer {
    pub fn new(config: &Config, registry: &Registry) -> Result<Self, ConfigError> {
        let queues = Queue::all(config)?.into_iter().map(Arc::new).collect();
        Ok(Self { shared: Arc::new(Shared::new(config, registry)?), queues })
    }

    /// Why it is not consuming, if it is not.
    pub fn readiness(&self) -> Result<(), String> {
        self.shared.readiness()
    }

    /// Consumes until `stop` ends, through any outage. The topics must exist.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), Failure> {
        let shared = &self.shared;
        // A wrong password or a missing right is best reported by not starting.
        let first_contact = async { migrate(&shared.postgres.connect(&shared.name).await?).await };
        if let Err(failure @ Failure::Deployment { .. }) = first_contact.await {
            return Err(failure);
        }

        let no_thread =
            |error: std::io::Error| Failure::deployment(format!("cannot start a thread: {error}"));
        let supervisor = Supervisor::new(shared.clone()).map_err(no_thread)?;
        let runtime = tokio::runtime::Handle::current();
        let mut working = self.spawn("store", |_| supervisor.run()).map_err(no_thread)?;
        let in_group = self.spawn("group", group::stay_in_group).map_err(no_thread)?;
        self.spawn("watch", move |shared| watch::watch_kafka(shared, &runtime))
            .map_err(no_thread)?;
        let queues: JoinSet<_> = self
            .queues
            .iter()
            .map(|queue| jobs::run_queue(shared.clone(), queue.clone()))
            .collect();
        tokio::select! {
            () = work::fill::fill_for_ever(shared.clone()) => {}
            () = watch::count_dead_letters_for_ever(shared) => {}
            () = stop => {}
            () = purge::purge_for_ever(shared.clone()) => {}
            _ = &mut working => return Err(Failure::deployment("the pipeline panicked")),
        }

        shared.stopping.store(true, Relaxed);
        shared.interrupt();
        let _ = tokio::time::timeout(FINISH, working).await;
        shared.leaving.store(true, Relaxed);
        let _ =
            tokio::time::timeout(LEAVE, async { tokio::join!(in_group, queues.join_all()) }).await;
        Ok(())
    }

    /// The receiver ends when the thread does.
    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Arc<Shared>) + Send + 'static,
    ) -> std::io::Result<oneshot::Receiver<()>> {
        let (shared, (ended, end)) = (self.shared.clone(), oneshot::channel());
        std::thread::Builder::new().name(name.into()).spawn(move || {
            work(&shared);
            drop(ended);
        })?;
        Ok(end)
    }
}
