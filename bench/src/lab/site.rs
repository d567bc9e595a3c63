//! One deployment: a prefix in Kafka, a database, and a hookgate config that names both.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use hookgate_devstack::free_port;
use toml::{Table, Value, toml};

use super::{Database, Lab, START_TIMEOUT, Server, Topics, peers};
use crate::events::{SECRET, SENDGRID_SOURCE, STRIPE_SOURCE};
use crate::plan::{Cell, Contender};

/// Kafka refuses a request that makes over 10,000 metadata records, and a source makes about 25.
const SOURCES_PER_MIGRATION: usize = 250;

/// Its topics and database go when it is dropped.
pub struct Site<'a> {
    pub topics: Topics<'a>,
    pub database: Database<'a>,
    lab: &'a Lab<'a>,
    prefix: String,
    brokers: String,
    pub config: PathBuf,
    listen: u16,
    edge_admin: u16,
    consumer_admin: u16,
}

impl<'a> Site<'a> {
    /// With the sources of all `cells`, and with topics and tables as `hookgate migrate` makes them.
    pub fn create(lab: &'a Lab<'a>, prefix: &str, cells: &[&Cell]) -> Result<Self> {
        Self::create_with(lab, prefix, cells, &Table::new())
    }

    /// `source` holds more keys for each source.
    pub fn create_with(
        lab: &'a Lab<'a>,
        prefix: &str,
        cells: &[&Cell],
        source: &Table,
    ) -> Result<Self> {
        Self::create_each(lab, prefix, cells, |_| source.clone())
    }

    /// `keys_of` gives more keys for the source of that name.
    pub fn create_each(
        lab: &'a Lab<'a>,
        prefix: &str,
        cells: &[&Cell],
        keys_of: impl Fn(&str) -> Table,
    ) -> Result<Self> {
        let sources: BTreeSet<_> =
            cells.iter().flat_map(|cell| cell.shape.source_names()).collect();
        let site = Self {
            topics: Topics::new(lab, prefix)?,
            database: Database::create(lab, &prefix.replace('-', "_"))?,
            lab,
            prefix: prefix.to_owned(),
            brokers: lab.brokers_in(cells[0]),
            config: lab.scratch.path().join(format!("{prefix}.toml")),
            listen: free_port()?,
            edge_admin: free_port()?,
            consumer_admin: free_port()?,
        };
        let sources: Vec<_> = sources.into_iter().collect();
        let log = lab.scratch.path().join(format!("{prefix}-migrate.log"));
        for done in (0..sources.len()).step_by(SOURCES_PER_MIGRATION) {
            let so_far = &sources[..sources.len().min(done + SOURCES_PER_MIGRATION)];
            fs::write(
                &site.config,
                site.config(so_far, cells[0].partitions, &keys_of)?.to_string(),
            )?;
            hookgate_devstack::Process::spawn(&mut site.hookgate("migrate"), &log)?
                .succeed(START_TIMEOUT)?;
        }
        Ok(site)
    }

    pub fn start_edge(&self, contender: Contender) -> Result<Server> {
        let name = format!("{}-{}-edge", self.prefix, contender.name());
        match contender {
            Contender::Hookgate => self.start_hookgate(&name, "edge", self.edge_admin),
            _ => self.lab.serve(&name, self.configure(&mut peers::edge(contender)?)?),
        }
    }

    pub fn start_consumer(&self, contender: Contender) -> Result<Server> {
        let name = format!("{}-consumer", self.prefix);
        if contender.is_hookgate() {
            return self.start_hookgate(&name, "consume", self.consumer_admin);
        }
        if contender.is_peer() {
            self.database.execute(peers::SCHEMA)?;
        }
        // Its first backlog waits for it.
        let port = free_port()?;
        let mut command = peers::consumer(contender)?;
        self.configure(&mut command)?.env("PORT", port.to_string());
        Ok(Server { process: self.lab.spawn(&name, &mut command)?, port })
    }

    pub fn start_job_worker(&self, concurrency: usize, url: &str) -> Result<Server> {
        let mut command = peers::baseline(Contender::PerJob)?;
        self.configure(&mut command)?.args([&concurrency.to_string(), url]);
        Ok(Server { process: self.lab.spawn(&self.prefix, &mut command)?, port: 0 })
    }

    fn start_hookgate(&self, name: &str, role: &str, admin: u16) -> Result<Server> {
        let mut process = self.lab.spawn(name, &mut self.hookgate(role))?;
        process.wait_until(START_TIMEOUT, || is_ready(admin).unwrap_or(false))?;
        Ok(Server { process, port: self.listen })
    }

    pub fn hookgate(&self, role: &str) -> Command {
        // A site is named after its contender.
        let is_baseline = self.prefix.starts_with(&Contender::Baseline.name());
        let baseline = self.lab.plan.baseline.as_ref().filter(|_| is_baseline);
        let mut command = Command::new(baseline.unwrap_or(&self.lab.hookgate));
        command.arg(role).arg("--config").arg(&self.config);
        command
    }

    /// The variables that every other contender reads.
    fn configure<'c>(&self, command: &'c mut Command) -> Result<&'c mut Command> {
        Ok(command
            .env("BROKERS", &self.brokers)
            .env("PREFIX", &self.prefix)
            .env("SECRET", SECRET)
            .env("SENDGRID_KEY", self.lab.key.public()?)
            .env("DATABASE_URL", &self.database.url)
            .env("JDBC_URL", self.database.jdbc_url())
            .env("PGPASSWORD", self.database.password()?))
    }

    fn config(
        &self,
        sources: &[String],
        partitions: Option<u16>,
        keys_of: impl Fn(&str) -> Table,
    ) -> Result<Table> {
        let [listen, edge_admin, consumer_admin] =
            [self.listen, self.edge_admin, self.consumer_admin]
                .map(|port| format!("127.0.0.1:{port}"));
        let (brokers, prefix, url) = (&*self.brokers, &*self.prefix, &*self.database.url);
        let mut config = toml! {
            edge = { listen = listen, admin = edge_admin, spool_dir = (format!("{prefix}-spool")) }
            consumer = { admin = consumer_admin }
            kafka = { brokers = brokers, prefix = prefix }
            postgres = { url = url }
        };
        if let Some(partitions) = partitions {
            merge(&mut config, &toml! { kafka = { partitions = partitions } });
        }
        let custom = toml! {
            secrets = [SECRET]
            event_id = "/id"
            event_type = "/type"
            record_id = "/data/id"
            version = "/data/version"
            state = "/data"
            deleted_on = ["*.deleted"]
        };
        let key = self.lab.key.public()?;
        let sendgrid = toml! {
            provider = "sendgrid"
            secrets = [key]
        };
        let stripe = toml! {
            provider = "stripe"
            secrets = [SECRET]
        };
        let source = |name: &String| {
            let mut table = match &name[..] {
                SENDGRID_SOURCE => sendgrid.clone(),
                STRIPE_SOURCE => stripe.clone(),
                _ => custom.clone(),
            };
            merge(&mut table, &keys_of(name));
            (name.clone(), Value::Table(table))
        };
        config.insert("sources".into(), Value::Table(sources.iter().map(source).collect()));
        self.lab.plan.set.iter().for_each(|extra| merge(&mut config, extra));
        Ok(config)
    }
}

fn merge(base: &mut Table, extra: &Table) {
    for (key, value) in extra {
        match (base.get_mut(key), value) {
            (Some(Value::Table(base)), Value::Table(extra)) => merge(base, extra),
            _ => _ = base.insert(key.clone(), value.clone()),
        }
    }
}

fn is_ready(admin: u16) -> std::io::Result<bool> {
    let mut stream = TcpStream::connect(("127.0.0.1", admin))?;
    stream.set_read_timeout(Some(START_TIMEOUT))?;
    stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    Ok(status.ends_with(b"200"))
}
