//! A running edge or consumer.

use std::path::PathBuf;
use std::process::Command;

use hookgate_devstack::{Port, Process, Signal};

use super::{Connection, Event, PATIENCE, Response, SECRET, hookgate, sign, wait_until};

const MAX_CONSUMER_MIB: u64 = 256;

pub struct Server {
    pub process: Process,
    pub config: PathBuf,
    /// What `restart` runs.
    pub command: Command,
    listen: Port,
    admin: Port,
}

impl Server {
    pub(super) fn start(role: &str, write_config: impl FnOnce(&str) -> PathBuf) -> Self {
        let (listen, admin) = (Port::reserve().unwrap(), Port::reserve().unwrap());
        let config = write_config(&format!(
            "edge.listen = '127.0.0.1:{}'\nedge.admin = '127.0.0.1:{1}'\nconsumer.admin = '127.0.0.1:{1}'",
            listen.number(),
            admin.number()
        ));
        let log = config.with_extension("log");
        let mut command = hookgate();
        let process = Process::spawn(command.arg(role).arg("--config").arg(&config), &log).unwrap();
        Self { process, config, command, listen, admin }
    }

    /// Stops it with SIGTERM, and waits until another is ready on the same ports.
    pub fn restart(mut self) -> Self {
        assert!(self.process.stop(Signal::SIGTERM, PATIENCE).unwrap().success());
        self.process = Process::spawn(&mut self.command, self.process.log_path()).unwrap();
        self.ready()
    }

    /// Rewrites its config file.
    pub fn edit_config(&self, edit: impl FnOnce(String) -> String) {
        std::fs::write(&self.config, edit(std::fs::read_to_string(&self.config).unwrap())).unwrap();
    }

    /// Waits for the reload that `cause` brings about.
    #[track_caller]
    pub fn reloads(&self, cause: impl FnOnce()) {
        let count = || self.process.log().matches("reloaded the config").count();
        let before = count();
        cause();
        wait_until(|| count() > before);
    }

    pub fn ready(mut self) -> Self {
        let port = self.admin.number();
        self.process
            .wait_until(PATIENCE, || {
                get(port, "/readyz").is_some_and(|response| response.status == 200)
            })
            .unwrap();
        self
    }

    /// Waits for it to fail, and returns its log.
    pub fn refusal(mut self) -> String {
        assert!(!self.process.wait(PATIENCE).unwrap().success());
        self.process.log()
    }

    /// Stops it with SIGTERM.
    pub fn stop(mut self) {
        self.check_memory();
        assert!(self.process.stop(Signal::SIGTERM, PATIENCE).unwrap().success());
    }

    /// Whatever a test does to a consumer, it keeps to its bound. Only a live process tells.
    fn check_memory(&self) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.pid()));
        let is_consumer = self.command.get_args().next().is_some_and(|role| role == "consume");
        if let Some((_, peak)) =
            status.unwrap_or_default().split_once("VmHWM:").filter(|_| is_consumer)
        {
            let peak_mib = peak.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10;
            println!("the consumer's peak was {peak_mib} MiB");
            assert!(peak_mib < MAX_CONSUMER_MIB);
        }
    }

    pub fn kill(mut self) {
        self.process.kill().unwrap();
    }

    pub fn port(&self) -> u16 {
        self.listen.number()
    }

    pub fn admin_port(&self) -> u16 {
        self.admin.number()
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.port()).unwrap()
    }

    pub fn post(&self, source: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
        self.connect().request(&format!("POST /webhooks/{source}"), headers, body).unwrap()
    }

    /// Signs as the `crm` source expects.
    pub fn post_signed(&self, source: &str, body: &[u8]) -> Response {
        self.post(
            source,
            &[("X-Signature", &sign(SECRET, body)), ("Content-Type", "application/json")],
            body,
        )
    }

    /// Sends each event to `crm`, and expects 200.
    #[track_caller]
    pub fn deliver(&self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            let response = self.post_signed("crm", &event.body());
            assert_eq!(response.status, 200, "{response:?}");
        }
    }

    pub fn admin(&self, path: &str) -> Response {
        get(self.admin_port(), path).expect("the admin port answers")
    }

    /// The sum of the series whose line starts with `series`, after `hookgate_`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (text, series) = (self.admin("/metrics").body, format!("hookgate_{series}"));
        let lines = text.lines().filter(|line| line.starts_with(&series));
        let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("there is no {series}"))
    }

    #[track_caller]
    pub fn until_logged(&self, text: &str) {
        wait_until(|| self.process.log().contains(text));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of process {}\n{}", self.process.pid(), self.process.log());
        } else {
            self.check_memory();
        }
    }
}

fn get(port: u16, path: &str) -> Option<Response> {
    Connection::open(port).ok()?.request(&format!("GET {path}"), &[], b"").ok()
}
