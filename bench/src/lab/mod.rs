//! The servers that all contenders share, and the means to start contenders on them.

mod database;
mod handler;
mod meter;
mod peers;
mod proxy;
mod site;
mod topics;

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use database::{Database, connect};
pub use handler::Handler;
use hookgate_devstack::{KafkaOptions, PostgresOptions, Process, ScratchDir, Services, free_port};
pub use meter::Meter;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use proxy::Proxy;
pub use site::Site;
use tokio::runtime::Runtime;
pub use topics::{Gate, Offsets, Topics};

use crate::events::{DUPLICATE_REACH, Events, FIRST_NUMBER, SendGridKey};
use crate::load::{Load, Pace, Run};
use crate::plan::{Cell, Contender, Plan};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// These only let the benchmark free its disk as it goes.
const KAFKA_PROPERTIES: &[(&str, &str)] = &[
    ("log.initial.task.delay.ms", "1000"),
    ("log.retention.check.interval.ms", "1000"),
    ("log.segment.delete.delay.ms", "0"),
];

/// What a server with 8 GiB would be given. Durability is as installed.
const POSTGRES_SETTINGS: &[(&str, &str)] =
    &[("shared_buffers", "2GB"), ("max_wal_size", "4GB"), ("work_mem", "32MB")];

pub struct Lab<'a> {
    pub plan: &'a Plan,
    pub key: SendGridKey,
    services: Services,
    /// Only in front of a single broker.
    proxy: Option<Proxy>,
    hookgate: PathBuf,
    pub runtime: Runtime,
    next_number: std::cell::Cell<u64>,
    broker_is_cold: std::cell::Cell<bool>,
    scratch: ScratchDir,
}

/// A contender's running process.
pub struct Server {
    pub process: Process,
    /// Where it listens, if it does.
    pub port: u16,
}

impl<'a> Lab<'a> {
    pub fn start(plan: &'a Plan, cells: &[&Cell]) -> Result<Self> {
        let beside = std::env::current_exe()?.with_file_name("hookgate");
        let hookgate = std::path::absolute(plan.hookgate.as_ref().unwrap_or(&beside))?;
        ensure!(hookgate.is_file(), "{} is missing: `make bench` builds it", hookgate.display());
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

        let scratch = ScratchDir::new()?;
        let entrants = cells.iter().flat_map(|cell| plan.contenders(cell));
        peers::build(entrants, scratch.path())?;

        eprintln!("Starting Kafka and Postgres in {}", scratch.path().display());
        let pairs =
            |list: &[(&str, &str)]| list.iter().map(|&(k, v)| (k.into(), v.into())).collect();
        let properties = pairs(KAFKA_PROPERTIES);
        let kafka = KafkaOptions {
            brokers: plan.brokers.get().into(),
            properties,
            heap_mib: 2048,
            quick_start: false,
            ..KafkaOptions::default()
        };
        let postgres = PostgresOptions { settings: pairs(POSTGRES_SETTINGS) };
        let services = Services::start(scratch.path(), &kafka, &postgres)?;
        let only_broker = services.kafka.brokers().parse::<SocketAddr>().ok();
        Ok(Self {
            plan,
            key: SendGridKey::generate()?,
            proxy: only_broker.map(|broker| Proxy::start(broker.port())).transpose()?,
            services,
            hookgate,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            next_number: FIRST_NUMBER.into(),
            broker_is_cold: true.into(),
            scratch,
        })
    }

    pub fn brokers(&self) -> String {
        self.services.kafka.brokers()
    }

    /// What the contenders of a cell connect to.
    fn brokers_in(&self, cell: &Cell) -> String {
        let proxy = self.proxy.as_ref().filter(|_| cell.is_replicated());
        proxy.map_or_else(|| self.brokers(), |proxy| format!("127.0.0.1:{}", proxy.port))
    }

    pub fn events(&self, cell: &Cell) -> Result<Events> {
        Events::new(cell.shape, &self.key)
    }

    /// Whoever is first also warms up the broker, which is a JVM.
    pub fn warm_up_time(&self, contender: Contender) -> Duration {
        let jvm = Duration::from_secs(self.plan.warm_up.into());
        match contender {
            _ if self.broker_is_cold.replace(false) => jvm,
            Contender::Camel | Contender::CamelArrays => jvm,
            Contender::Debezium | Contender::WholeJob => jvm,
            Contender::Express | Contender::StripeSync => jvm / 3,
            _ => jvm / 15,
        }
    }

    /// Where the next `send` starts.
    pub fn next_number(&self) -> u64 {
        self.next_number.get()
    }

    /// Runs a load whose events no earlier one has used.
    pub fn send(&self, load: &mut Load, pace: Pace) -> Result<Run> {
        let run = load.run(self.next_number.get(), pace)?;
        self.next_number.set(run.end + DUPLICATE_REACH);
        Ok(run)
    }

    fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log = self.scratch.path().join(format!("{name}.log"));
        command.current_dir(self.scratch.path()).env("NO_PROXY", "127.0.0.1");
        let process = Process::spawn(command, &log)?.named(name);
        eprintln!("Started {name}, process {}", process.pid());
        Ok(process)
    }

    /// Starts a program that listens on `PORT`.
    fn serve(&self, name: &str, command: &mut Command) -> Result<Server> {
        let port = free_port()?;
        let mut process = self.spawn(name, command.env("PORT", port.to_string()))?;
        process.wait_until(START_TIMEOUT, || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Server { process, port })
    }

    fn service_pids(&self) -> Result<(Vec<u32>, u32)> {
        let Services { kafka, postgres, .. } = &self.services;
        let brokers: Option<_> = (0..kafka.broker_count()).map(|id| kafka.pid(id)).collect();
        brokers.zip(postgres.pid()).context("Kafka or Postgres is down")
    }
}

impl Server {
    /// Adds the end of the server's log to a failure, since the log goes with the run.
    pub fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.process.failure(&format!("failed: {error:#}")))
    }
}
