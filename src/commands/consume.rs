//! `hookgate consume`
//!
//! A reload stops the consumer as SIGTERM would and starts another in the same process, so it
//! takes the one recovery path that every restart takes.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hookgate_consumer::Consumer;
use hookgate_core::config::Config;
use hookgate_core::metrics::Declare;
use hookgate_kafka::{Kafka, Role, SetupError, ensure_topics};
use hookgate_store::steps::Steps;
use hookgate_store::{Postgres, inspect_tables};
use parking_lot::RwLock;
use prometheus::Registry;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use crate::admin::Admin;
use crate::console::Console;
use crate::reload::{self, Reloader};
use crate::shutdown::Shutdown;

/// A block of this size goes back to the system as soon as it is freed. The allocator would keep
/// the copies of huge bodies for seconds, on top of the next ones.
const HUGE_BLOCK_KIB: std::ffi::c_long = 16 << 10;

/// The consumer of one config.
#[derive(Clone)]
struct Instance {
    consumer: Arc<Consumer>,
    console: Option<Arc<Console>>,
    kafka: Kafka,
    registry: Registry,
}

/// The instance that the admin port speaks for.
#[derive(Clone)]
struct Current(Arc<RwLock<Instance>>);

pub async fn run(config: &Path) -> Result<ExitCode> {
    let (config, reloader) = Reloader::start(config)?;
    serve(config, reloader, Shutdown::on_signals()?).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn serve(mut config: Config, mut reloader: Reloader, shutdown: Shutdown) -> Result<()> {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, HUGE_BLOCK_KIB);
    let current = Current(Arc::new(RwLock::new(Instance::new(&config)?)));
    let registry = Registry::new();
    let reload_ok = reload::declare_gauge(&Declare::new(&registry, "hookgate_consumer"));
    registry.register(Box::new(current.clone()))?;
    let (watched, shown) = (current.clone(), current.clone());
    let readiness = move || watched.0.read().consumer.readiness();
    let _admin = Admin::start(
        "consumer.admin",
        &config.consumer.admin,
        registry,
        shutdown.clone(),
        readiness,
        Some(Arc::new(move || shown.0.read().console.clone())),
    )?;

    loop {
        let (instance, stop) = (current.0.read().clone(), Shutdown::default());
        let successor = async {
            let successor = tokio::select! {
                next = reloader.next(Role::Consumer, &config, &reload_ok, Instance::proven) => Some(next),
                () = shutdown.requested() => None,
            };
            stop.request();
            Ok(successor)
        };
        match tokio::try_join!(instance.run(&stop), successor)? {
            ((), Some(next)) if !shutdown.is_requested() => (config, *current.0.write()) = next,
            _ => return Ok(()),
        }
    }
}

impl Instance {
    fn new(config: &Config) -> Result<Self> {
        config.require_sources()?;
        let registry = Registry::new();
        Ok(Self {
            consumer: Consumer::new(config, &registry)?,
            console: Console::new(config)?,
            kafka: Kafka::new(config)?,
            registry,
        })
    }

    /// One that is known to connect and to fit the database, since a working one stops for it.
    async fn proven(config: &Config) -> Result<Self> {
        let instance = Self::new(config)?;
        let db = Postgres::new(config)?.connect("hookgate reload").await?;
        inspect_tables(&db).await?;
        for source in &config.sources {
            Steps::check_alone(&db, source, &config.sources)
                .await
                .with_context(|| format!("source {}", source.name))?;
        }
        ensure_topics(&instance.kafka).await?;
        Ok(instance)
    }

    async fn run(&self, stop: &Shutdown) -> Result<()> {
        while !stop.is_requested() {
            match ensure_topics(&self.kafka).await {
                Ok(_) => return Ok(self.consumer.run(stop.requested()).await?),
                Err(error @ SetupError::Unavailable(_)) => tracing::warn!("waiting: {error}"),
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }
}

impl Collector for Current {
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.0.read().registry.gather()
    }
}
