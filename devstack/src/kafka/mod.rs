//! A KRaft cluster in which every node is both broker and controller.

mod ready;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::home::Home;
use crate::{Port, Process, Signal, java, java_classpath};

const START_TIMEOUT: Duration = Duration::from_secs(180);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Compiles less and sooner, which suits a JVM that does little.
const QUICK_START: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

#[derive(Debug, Clone)]
pub struct KafkaOptions {
    /// With three, any one may be down.
    pub brokers: usize,
    /// Server properties, which override the built-in ones.
    pub properties: Vec<(String, String)>,
    /// Further listeners of a single broker, like `SASL_SSL://127.0.0.1:9093`.
    pub listeners: Vec<String>,
    /// Names and passwords for SCRAM-SHA-512, taken when the cluster is first made.
    pub scram_users: Vec<(String, String)>,
    /// For each broker.
    pub heap_mib: u32,
    /// Trades top speed for a quicker start. Turn it off to measure.
    pub quick_start: bool,
}

impl Default for KafkaOptions {
    fn default() -> Self {
        Self {
            brokers: 1,
            properties: Vec::new(),
            listeners: Vec::new(),
            scram_users: Vec::new(),
            heap_mib: 1024,
            quick_start: true,
        }
    }
}

/// Brokers are numbered from 0, which is also their `node.id`. Dropping it kills them.
#[derive(Debug)]
pub struct Kafka {
    nodes: Vec<Node>,
    options: KafkaOptions,
    classpath: String,
    _home: Home,
}

#[derive(Debug)]
struct Node {
    process: Option<Process>,
    dir: PathBuf,
    port: Port,
    controller_port: Port,
}

impl Kafka {
    /// Keeps its data in `dir/kafka`, and returns once groups and transactions work.
    pub fn start(dir: &Path, options: &KafkaOptions) -> Result<Self> {
        let home = Home::claim(&dir.join("kafka"))?;
        let node_dir = |id: usize| home.path().join(format!("broker-{id}"));
        let existing = (0..).take_while(|&id| node_dir(id).is_dir()).count();
        ensure!(options.brokers > 0, "Kafka needs at least one broker");
        ensure!(
            existing == 0 || existing == options.brokers,
            "{} holds a cluster of {existing}, not of {}",
            home.path().display(),
            options.brokers
        );
        let node = |id| {
            let (port, controller_port) = (Port::reserve()?, Port::reserve()?);
            fs::create_dir_all(node_dir(id))?;
            Ok(Node { process: None, dir: node_dir(id), port, controller_port })
        };
        let nodes = (0..options.brokers).map(node).collect::<Result<_>>()?;
        let cluster_id = cluster_id(home.path())?;
        let classpath = java_classpath()?;
        let mut kafka = Self { nodes, options: options.clone(), classpath, _home: home };

        let ids = 0..options.brokers;
        ids.clone().try_for_each(|id| kafka.write_properties(id))?;
        kafka.format(&cluster_id)?;
        ids.clone().try_for_each(|id| kafka.launch(id))?;
        ids.clone().try_for_each(|id| kafka.await_serving(id, options.brokers))?;
        ready::start_coordinators(&kafka.brokers(), START_TIMEOUT)?;
        Ok(kafka)
    }

    /// Every broker's address, for `bootstrap.servers`.
    pub fn brokers(&self) -> String {
        self.nodes.iter().map(|node| address(&node.port)).collect::<Vec<_>>().join(",")
    }

    pub fn broker_count(&self) -> usize {
        self.nodes.len()
    }

    /// `None` while it is killed or stopped.
    pub fn pid(&self, broker: usize) -> Option<u32> {
        self.process(broker).ok().map(Process::pid)
    }

    pub fn kill(&mut self, broker: usize) -> Result<()> {
        self.nodes[broker].process.take().map_or(Ok(()), |mut process| process.kill())
    }

    pub fn freeze(&self, broker: usize) -> Result<()> {
        self.process(broker)?.freeze()
    }

    pub fn thaw(&self, broker: usize) -> Result<()> {
        self.process(broker)?.thaw()
    }

    /// Kills the broker if it runs, starts it on the same port and waits until it is in sync.
    /// That takes a majority of the cluster to be up.
    pub fn restart(&mut self, broker: usize) -> Result<()> {
        self.kill(broker)?;
        self.launch(broker)?;
        self.await_serving(broker, 1)
    }

    /// Fails with the end of the log if a broker has exited by itself.
    pub fn ensure_running(&mut self) -> Result<()> {
        let mut processes = self.nodes.iter_mut().filter_map(|node| node.process.as_mut());
        processes.try_for_each(Process::ensure_running)
    }

    /// Shuts down cleanly, which spares the next start a recovery.
    pub fn stop(&mut self) -> Result<()> {
        let majority = self.nodes.len() / 2 + 1;
        let mut running: Vec<_> =
            self.nodes.iter_mut().filter_map(|node| node.process.take()).collect();
        // A clean shutdown needs a controller, so the last minority can only be killed.
        while running.len() >= majority
            && let Some(mut process) = running.pop()
        {
            process.stop(Signal::SIGTERM, STOP_TIMEOUT)?;
        }
        Ok(())
    }

    fn process(&self, broker: usize) -> Result<&Process> {
        self.nodes[broker].process.as_ref().with_context(|| format!("broker {broker} is down"))
    }

    fn write_properties(&self, id: usize) -> Result<()> {
        let node = &self.nodes[id];
        let voter = |(id, node): (usize, &Node)| format!("{id}@{}", address(&node.controller_port));
        let voters = self.nodes.iter().enumerate().map(voter).collect::<Vec<_>>().join(",");
        let plain = format!("PLAINTEXT://{}", address(&node.port));
        let listener = [&[plain], &self.options.listeners[..]].concat().join(",");
        let listeners = format!("{listener},CONTROLLER://{}", address(&node.controller_port));
        let replicas = self.nodes.len().min(3);
        let (replicas, in_sync) = (replicas.to_string(), (replicas - 1).max(1).to_string());
        let mut properties = BTreeMap::from([
            ("process.roles", "broker,controller"),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &voters),
            ("listeners", &listeners),
            ("advertised.listeners", &listener),
            // Relative to the node's folder, whose path a properties file might garble.
            ("log.dirs", "data"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("offsets.topic.num.partitions", "3"),
            ("offsets.topic.replication.factor", &replicas),
            ("transaction.state.log.num.partitions", "3"),
            ("transaction.state.log.replication.factor", &replicas),
            ("transaction.state.log.min.isr", &in_sync),
        ]);
        properties.extend(self.options.properties.iter().map(|(key, value)| (&**key, &**value)));
        let lines: String =
            properties.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        Ok(fs::write(node.dir.join("server.properties"), format!("node.id={id}\n{lines}"))?)
    }

    fn format(&self, cluster_id: &str) -> Result<()> {
        let unformatted =
            self.nodes.iter().filter(|node| !node.dir.join("data/meta.properties").exists());
        let tools = unformatted.map(|node| {
            let mut tool = self.java(node, true);
            tool.args(["kafka.tools.StorageTool", "format", "--config", "server.properties"]);
            tool.args(["--cluster-id", cluster_id]);
            for (name, password) in &self.options.scram_users {
                tool.args([
                    "--add-scram",
                    &format!("SCRAM-SHA-512=[name={name},password={password}]"),
                ]);
            }
            Ok(Process::spawn(&mut tool, &node.log())?.named("Kafka's storage tool"))
        });
        let tools = tools.collect::<Result<Vec<_>>>().context("Kafka takes Java 25 or later")?;
        tools.into_iter().try_for_each(|tool| tool.succeed(START_TIMEOUT))
    }

    fn launch(&mut self, id: usize) -> Result<()> {
        let mut server = self.java(&self.nodes[id], self.options.quick_start);
        server.args(["kafka.Kafka", "server.properties"]);
        let process = Process::spawn(&mut server, &self.nodes[id].log())?;
        self.nodes[id].process = Some(process.named(format!("Kafka broker {id}")));
        Ok(())
    }

    fn await_serving(&mut self, id: usize, live: usize) -> Result<()> {
        let (node, node_id) = (&mut self.nodes[id], i32::try_from(id)?);
        let address = address(&node.port);
        let process = node.process.as_mut().context("the broker was not launched")?;
        process.wait_until(START_TIMEOUT, || ready::serves(&address, node_id, live))
    }

    fn java(&self, node: &Node, quick_start: bool) -> Command {
        let mut java = java();
        java.current_dir(&node.dir)
            .args(if quick_start { &QUICK_START[..] } else { &[] })
            .arg(format!("-Xmx{}m", self.options.heap_mib))
            // Compression libraries unpack themselves there, and stay after a kill.
            .arg(format!("-Djava.io.tmpdir={}", node.dir.display()))
            .arg("-Dorg.slf4j.simpleLogger.showDateTime=true")
            .arg("-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS")
            // The same for the jars of KAFKA_HOME, which log through Log4j.
            .arg("-Dlog4j2.level=INFO")
            .args(["-cp", &self.classpath]);
        java
    }
}

impl Node {
    fn log(&self) -> PathBuf {
        self.dir.join("kafka.log")
    }
}

fn address(port: &Port) -> String {
    format!("127.0.0.1:{}", port.number())
}

fn cluster_id(home: &Path) -> Result<String> {
    let file = home.join("cluster-id");
    if !file.exists() {
        // 16 bytes in Base64, whose last digit has four spare bits.
        let digits: String = std::iter::repeat_with(fastrand::alphanumeric).take(21).collect();
        fs::write(&file, digits + "A")?;
    }
    Ok(fs::read_to_string(file)?)
}
