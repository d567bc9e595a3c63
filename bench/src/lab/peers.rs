//! Building and starting every contender but hookgate.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hookgate_devstack::{Process, java};

use crate::plan::Contender;

pub const SCHEMA: &str = include_str!("../../peers/schema.sql");

const BUILD_TIMEOUT: Duration = Duration::from_secs(15 * 60);

fn dir(peer: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(peer)
}

pub fn build(contenders: impl Iterator<Item = Contender>, logs: &Path) -> Result<()> {
    let folders: BTreeSet<_> = contenders
        .filter_map(|contender| match contender {
            Contender::Go => Some("go"),
            Contender::Express => Some("express"),
            Contender::Camel | Contender::CamelArrays => Some("camel"),
            Contender::Debezium => Some("debezium"),
            Contender::WholeJob => Some("java"),
            Contender::StripeSync => Some("stripe-sync"),
            _ => None,
        })
        .collect();
    for peer in folders {
        eprintln!("Building the {peer} peer");
        let mut make = Command::new("make");
        make.arg(peer).current_dir(dir("")).stdin(Stdio::null());
        Process::spawn(&mut make, &logs.join(format!("build-{peer}.log")))?
            .succeed(BUILD_TIMEOUT)
            .with_context(|| {
                format!("cannot build the {peer} peer; --contender can leave it out")
            })?;
    }
    Ok(())
}

pub fn edge(contender: Contender) -> Result<Command> {
    Ok(match contender {
        Contender::Bare => baseline(contender)?,
        Contender::Go => Command::new(dir("go").join("target/edge")),
        Contender::Camel => jvm("camel", &["peer.Edge"]),
        Contender::Express => node("express", "edge.js"),
        Contender::StripeSync => node("stripe-sync", "server.js"),
        _ => bail!("{} is no edge", contender.name()),
    })
}

pub fn consumer(contender: Contender) -> Result<Command> {
    Ok(match contender {
        Contender::PerEvent => baseline(contender)?,
        Contender::Camel => jvm("camel", &["peer.Consumer", "jdbc-batch"]),
        Contender::CamelArrays => jvm("camel", &["peer.Consumer", "arrays"]),
        Contender::WholeJob => jvm("java", &["peer.WholeJob"]),
        Contender::Debezium => {
            let files =
                ["worker", "sink"].map(|name| dir("debezium").join(format!("{name}.properties")));
            let mut connect = jvm("debezium", &["org.apache.kafka.connect.cli.ConnectStandalone"]);
            connect.args(files);
            connect
        }
        _ => bail!("{} is no consumer", contender.name()),
    })
}

pub fn baseline(contender: Contender) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(contender.name());
    Ok(command)
}

fn node(peer: &str, script: &str) -> Command {
    let mut node = Command::new("node");
    node.arg("--max-semi-space-size=64").arg(dir(peer).join("target").join(script));
    node.env("NODE_ENV", "production");
    node
}

fn jvm(peer: &str, arguments: &[&str]) -> Command {
    let target = dir(peer).join("target");
    let mut java = java();
    java.args(["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Djava.io.tmpdir=."])
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        .args(["-cp", &format!("{0}/classes:{0}/dependency/*", target.display())])
        .args(arguments);
    java
}
