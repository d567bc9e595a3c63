//! The HTTP server that providers call.

mod address;
mod body;
mod budget;
mod connection;
mod handler;
mod limiter;
mod link;
mod metrics;
mod rejection;
mod route;
mod server;
mod spool;
mod tls;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use actix_server::Server;
use anyhow::Context;
use hookgate_core::config::{Config, ConfigError, EdgeConfig, List, Network};
use hookgate_kafka::{Kafka, Role};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use openssl::ssl::SslAcceptor;
use prometheus::Registry;
use tokio::sync::watch;

use crate::admin::Admin;
use crate::reload::Reloader;
use crate::shutdown::Shutdown;
use budget::Budget;
use link::Link;
use metrics::Metrics;
use route::Route;
use spool::Spool;

/// The edge under one config. A request keeps the one that it began with.
struct Edge {
    /// By path.
    routes: HashMap<String, Route>,
    /// For bodies.
    budget: Arc<Budget>,
    /// For the buffers of connections.
    buffers: Arc<Budget>,
    body_timeout: Duration,
    trusted_proxies: List<Network>,
    tls: Option<SslAcceptor>,
    link: Arc<Link>,
    spool: Option<Arc<Spool>>,
    metrics: Arc<Metrics>,
    shutdown: Shutdown,
}

pub async fn serve(config: Config, reloader: Reloader, shutdown: Shutdown) -> anyhow::Result<()> {
    let registry = Registry::new();
    let edge = Arc::new(Edge::new(&config, &registry, shutdown.clone())?);
    let link = edge.link.clone();
    let (current, edge) = watch::channel(edge);

    let workers = config.edge.workers.map_or_else(default_workers, |workers| workers.get().into());
    let longest_answer =
        config.sources.iter().map(|source| source.timeout).max().unwrap_or_default();
    let mut server = Server::build()
        .workers(workers)
        .max_concurrent_connections(max_connections(&config.edge).div_ceil(workers))
        .shutdown_timeout((config.edge.body_timeout.0 + longest_answer).as_secs());
    let listeners = server::listen(&config.edge.listen)
        .await
        .with_context(|| format!("cannot listen on {} (edge.listen)", config.edge.listen))?;
    let address = listeners[0].local_addr()?;
    for listener in listeners {
        server = server::add(server, listener, edge.clone())?;
    }
    // Only now, so that no probe finds the edge ready before it listens.
    let readiness = move || edge.borrow().readiness();
    let _admin = Admin::start(
        "edge.admin",
        &config.edge.admin,
        registry,
        shutdown.clone(),
        readiness,
        None,
    )?;
    let refused = link.connect().await?;
    tracing::info!(%address, sources = config.sources.len(), "accepting webhooks");

    let delay = drain_delay(&config.edge, address);
    let drained = async move {
        shutdown.requested().await;
        tokio::time::sleep(delay).await;
    };
    tokio::select! {
        served = server.shutdown_signal(drained).run() => Ok(served?),
        error = refused => Err(error.into()),
        never = follow(config, reloader, current) => match never {},
    }
}

async fn follow(
    mut config: Config,
    mut reloader: Reloader,
    current: watch::Sender<Arc<Edge>>,
) -> Infallible {
    let reload_ok = current.borrow().metrics.reload_ok.clone();
    let apply = async |config: &Config| {
        let old = current.borrow().clone();
        let applied = old.successor(config).await.map(|new| drop(current.send_replace(new.into())));
        current.borrow().drop_stale_metrics();
        applied
    };
    loop {
        (config, ()) = reloader.next(Role::Edge, &config, &reload_ok, &apply).await;
    }
}

/// Each part of the config that only the edge reads, and whether it could serve with it.
pub fn check(config: &Config) -> Vec<(String, Result<(), ConfigError>)> {
    let sources = config.sources.iter().map(|source| {
        (format!("source {}", source.name), route::verifier(config, source).map(drop))
    });
    let tls = config.edge.tls.iter();
    let tls = tls.map(|_| ("edge certificate".into(), tls::acceptor(config).map(drop)));
    sources.chain(tls).collect()
}

impl Edge {
    fn new(config: &Config, registry: &Registry, shutdown: Shutdown) -> anyhow::Result<Self> {
        let kafka = Kafka::new(config)?;
        let metrics = Arc::new(Metrics::new(registry));
        let max_in_flight = config.edge.max_in_flight.as_u64() as usize;
        let routes = routes(config, &kafka, &metrics)?;
        let link = Arc::new(Link::new(kafka, max_in_flight, metrics.clone()));
        Ok(Self {
            routes,
            budget: Budget::new(max_in_flight, metrics.in_flight_bytes.clone()).into(),
            buffers: Budget::new(
                max_in_flight.max(connection::MAX_COST_BYTES),
                metrics.buffer_bytes.clone(),
            )
            .into(),
            body_timeout: config.edge.body_timeout.0,
            trusted_proxies: config.edge.trusted_proxies.clone(),
            tls: tls::acceptor(config)?,
            spool: Spool::open(config, &link, &metrics)?.map(Arc::new),
            link,
            metrics,
            shutdown,
        })
    }

    /// Whatever can fail comes before the link is switched, so a refused config changes nothing.
    async fn successor(&self, config: &Config) -> anyhow::Result<Self> {
        let kafka = Kafka::new(config)?;
        let (mut routes, tls) = (routes(config, &kafka, &self.metrics)?, tls::acceptor(config)?);
        for route in routes.values_mut() {
            if let Some(old) = self.route_of(&route.topics.source) {
                route.inherit_limiter(old);
            }
        }
        let session = self.link.prepare(kafka).await?;
        let spool = match &self.spool {
            Some(spool) => Some(spool.clone()),
            None => Spool::open(config, &self.link, &self.metrics)?.map(Arc::new),
        };
        if let Some(session) = session {
            self.link.switch_to(session);
        }
        Ok(Self {
            routes,
            tls,
            spool,
            body_timeout: config.edge.body_timeout.0,
            trusted_proxies: config.edge.trusted_proxies.clone(),
            budget: self.budget.clone(),
            buffers: self.buffers.clone(),
            link: self.link.clone(),
            metrics: self.metrics.clone(),
            shutdown: self.shutdown.clone(),
        })
    }

    fn route_of(&self, source: &str) -> Option<&Route> {
        self.routes.values().find(|route| route.topics.source == source)
    }

    fn drop_stale_metrics(&self) {
        self.metrics.retain(|source| Some(self.route_of(source)?.source.secret_count()));
    }

    fn readiness(&self) -> Result<(), String> {
        let spools = self.routes.values().any(|route| route.spools) && self.link.has_tried();
        if self.link.is_up() || (spools && self.spool.as_deref().is_some_and(Spool::has_room)) {
            return Ok(());
        }
        Err("Kafka does not answer".into())
    }
}

fn routes(
    config: &Config,
    kafka: &Kafka,
    metrics: &Metrics,
) -> Result<HashMap<String, Route>, ConfigError> {
    config.require_sources()?;
    let route = |(source, topics)| {
        let route = Route::new(config, source, topics, metrics)?;
        Ok((route::normalized(&source.path).to_owned(), route))
    };
    config.sources.iter().zip(&kafka.topics).map(route).collect()
}

/// The Kafka client's threads need cores as well.
fn default_workers() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
}

/// Raises the limit on open files, and leaves some of them for Kafka and the spool.
fn max_connections(edge: &EdgeConfig) -> usize {
    const SPARE_FILES: u64 = 512;
    // Each producer has three for every broker, and a reload doubles the producers.
    const WISHED_FILES: u64 = 8192;
    let wanted = u64::from(edge.max_connections.get()) + SPARE_FILES;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((wanted, wanted));
    let raised = soft.max((wanted + WISHED_FILES).min(hard));
    let files = setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised);
    files.min(wanted).saturating_sub(SPARE_FILES).max(64) as usize
}

fn drain_delay(edge: &EdgeConfig, address: SocketAddr) -> Duration {
    let default = Duration::from_secs(if address.ip().is_loopback() { 1 } else { 5 });
    edge.drain_delay.map_or(default, |delay| delay.0)
}
