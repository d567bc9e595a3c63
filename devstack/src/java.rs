//! Finding Java and Kafka's jars.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::Process;

pub const KAFKA_VERSION: &str = "4.4.0";

const POM: &str = include_str!("kafka/pom.xml");
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// The `java` of `JAVA_HOME`, or else of `PATH`.
pub fn java() -> Command {
    let home = env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    let mut java =
        Command::new(home.map_or("java".into(), |home| Path::new(&home).join("bin/java")));
    // A killed JVM leaves its counters file in the temporary folder.
    java.arg("-XX:-UsePerfData").stdin(Stdio::null());
    java
}

/// Kafka's server and clients: from `KAFKA_HOME`, or else downloaded once into the user's cache.
pub fn java_classpath() -> Result<String> {
    let jars = match env::var_os("KAFKA_HOME").filter(|home| !home.is_empty()) {
        Some(home) => {
            let jars = std::path::absolute(home)?.join("libs");
            ensure!(jars.is_dir(), "KAFKA_HOME is set, but {} is no folder", jars.display());
            jars
        }
        None => cached_jars().with_context(|| {
            format!("cannot get Kafka {KAFKA_VERSION}: it takes Java 25 and Maven, or KAFKA_HOME")
        })?,
    };
    Ok(format!("{}/*", jars.display()))
}

fn cached_jars() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|cache| cache.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    let dir = cache.join(format!("hookgate/kafka-{KAFKA_VERSION}"));
    let jars = dir.join("libs");
    let lock = fs::create_dir_all(&dir)
        .and_then(|()| File::create(dir.join("lock")))
        .with_context(|| format!("cannot write in {}", dir.display()))?;
    lock.lock()?;
    if !jars.is_dir() {
        eprintln!("Downloading Kafka {KAFKA_VERSION} with Maven into {}", dir.display());
        // Renamed when whole, so that an interrupted download is never taken for a finished one.
        let partial = dir.join("partial");
        _ = fs::remove_dir_all(&partial);
        fs::write(dir.join("pom.xml"), POM)?;
        let mut maven = Command::new("mvn");
        maven
            .args(["--batch-mode", "--quiet", "dependency:copy-dependencies"])
            .args(["-DincludeScope=runtime", "-DoutputDirectory=partial"])
            .arg(format!("-Dkafka.version={KAFKA_VERSION}"))
            .current_dir(&dir)
            .stdin(Stdio::null());
        Process::spawn(&mut maven, &dir.join("maven.log"))?.succeed(DOWNLOAD_TIMEOUT)?;
        fs::rename(partial, &jars)?;
    }
    Ok(jars)
}
