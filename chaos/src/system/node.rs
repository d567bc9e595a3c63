//! A place for an edge or a consumer. Its ports and files outlast each process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hookgate_devstack::{Port, Process, Signal};

use super::wire::Wire;
use crate::check::Status;
use crate::wait::{self, PATIENCE};

pub struct Node {
    pub name: String,
    pub wire: Wire,
    pub listen: Port,
    pub admin: Port,
    pub config: PathBuf,
    role: &'static str,
    binary: PathBuf,
    process: Option<Process>,
    client: reqwest::Client,
}

impl Node {
    pub fn new(binary: &Path, role: &'static str, config: PathBuf, wire: Wire) -> Result<Self> {
        Ok(Self {
            name: config.file_stem().unwrap_or_default().display().to_string(),
            wire,
            listen: Port::reserve()?,
            admin: Port::reserve()?,
            config,
            role,
            binary: binary.into(),
            process: None,
            client: reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build()?,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        self.wire.reset();
        // A write past RLIMIT_FSIZE is to fail as on a full disk, not to end the process.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(&self.binary);
        command.args([self.role, "--config"]).arg(&self.config);
        let process = Process::spawn(&mut command, &self.config.with_extension("log"))?;
        self.process = Some(process.named(&self.name));
        Ok(())
    }

    pub fn until_ready(&mut self) -> Result<()> {
        let mut process = self.process.take().context("it was not started")?;
        let ready = process.wait_until(PATIENCE, || self.get("/readyz").is_ok());
        self.process = Some(process);
        ready
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().with_context(|| format!("{} is not running", self.name))
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Fails if it has exited by itself.
    pub fn ensure_running(&mut self) -> Result<()> {
        self.process.as_mut().map_or(Ok(()), Process::ensure_running)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.ensure_running()?;
        self.process.take().context("it was not started")?.kill()
    }

    pub fn terminate(&mut self) -> Result<()> {
        // Until it answers, it may not have its signal handlers.
        wait::until("a server to answer", || self.get("/metrics").map(|_| true))?;
        let mut process = self.process.take().context("it was not started")?;
        let status = process.stop(Signal::SIGTERM, PATIENCE)?;
        ensure!(status.success(), "{} ended with {status} after SIGTERM", self.name);
        Ok(())
    }

    /// Runs `hookgate status` with its config, whether or not it is running itself.
    pub fn status(&self) -> Result<Status> {
        let mut command = tokio::process::Command::new(&self.binary);
        command.args(["status", "--config"]).arg(&self.config).kill_on_drop(true);
        let ended = wait::within(Duration::from_secs(30), async { command.output().await })?;
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        Ok(Status { exit_code: ended.status.code(), output })
    }

    /// The sum of the series whose line starts with `series`, after `hookgate_`.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let (text, series) = (self.get("/metrics")?, format!("hookgate_{series}"));
        let lines = text.lines().filter(|line| line.starts_with(&series));
        let values = lines.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok());
        values.reduce(|a, b| a + b).with_context(|| format!("{} has no {series}", self.name))
    }

    /// A field of `/proc/PID/status`: `VmRSS` now, or its peak `VmHWM`.
    pub fn memory_mib(&self, field: &str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process()?.pid()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        let kib = line.and_then(|line| line.split_whitespace().nth(1));
        Ok(kib.with_context(|| format!("{} has ended", self.name))?.parse::<u64>()? / 1024)
    }

    fn get(&self, path: &str) -> Result<String> {
        let request = self.client.get(format!("http://127.0.0.1:{}{path}", self.admin.number()));
        wait::within(Duration::from_secs(5), async {
            request.send().await?.error_for_status()?.text().await
        })
    }
}
