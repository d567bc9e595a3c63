//! `hookgate dev`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use hookgate_core::config::{Config, SecretRef};
use hookgate_devstack::{KafkaOptions, PostgresOptions, Services};
use tokio::sync::oneshot;
use toml::Spanned;

use crate::config_file::{ConfigFile, DEFAULT_DEV_DIR, on_dev_servers};
use crate::reload::Reloader;
use crate::shutdown::Shutdown;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Where Kafka and Postgres keep their data
    #[arg(long, default_value = DEFAULT_DEV_DIR)]
    dir: PathBuf,
    /// Run only Kafka and Postgres. DIR/services.json says where, once they are ready
    #[arg(long)]
    services_only: bool,
}

pub async fn run(Args { dir, services_only }: Args, file: &ConfigFile) -> Result<ExitCode> {
    let config = (!services_only).then(|| load(file)).transpose()?;
    let shutdown = Shutdown::on_signals()?;
    println!("Starting Kafka and Postgres in {}", dir.display());
    let mut services = tokio::select! {
        services = start(dir.clone()) => services?,
        // What has started so far ends with this process.
        () = shutdown.requested() => return Ok(ExitCode::SUCCESS),
    };
    println!("Kafka:    {}", services.kafka.brokers());
    println!("Postgres: 127.0.0.1:{}", services.postgres.port());
    println!("Their URLs are in {}", dir.join("services.json").display());
    println!("Commands such as status reach them with --dev={}", dir.display());

    let mut config = config.map(|config| on_dev_servers(config, &dir)).transpose()?;
    if let Some(config) = &mut config {
        open_console(config)?;
    }
    let serving = async {
        let Some(config) = config else {
            shutdown.requested().await;
            return Ok(());
        };
        serve(config, &shutdown).await
    };
    let outcome = tokio::select! {
        outcome = serving => outcome,
        error = first_failure(&mut services) => Err(error),
    };
    let stopped = tokio::task::spawn_blocking(|| services.stop()).await?;
    outcome.and(stopped).map(|()| ExitCode::SUCCESS)
}

fn load(file: &ConfigFile) -> Result<Config> {
    if let Some(example) = file.example() {
        println!(
            "There is no {}, so this serves the built-in example:\n\n{example}",
            file.path.display()
        );
    }
    let config = file.load_or_example()?;
    config.require_sources()?;
    Ok(config)
}

async fn start(dir: PathBuf) -> Result<Services> {
    let (sender, started) = oneshot::channel();
    // Not a blocking task, for which the runtime would wait after a Ctrl-C.
    std::thread::spawn(move || {
        _ = sender.send(Services::start(
            &dir,
            &KafkaOptions::default(),
            &PostgresOptions::default(),
        ));
    });
    started.await.context("starting Kafka and Postgres panicked")?
}

/// With a token for this run alone, so that the config's own is never printed.
fn open_console(config: &mut Config) -> Result<()> {
    let mut bytes = [0; 16];
    openssl::rand::rand_bytes(&mut bytes)?;
    let token = format!("{:032x}", u128::from_ne_bytes(bytes));
    println!("Console:  http://{}/console/#token={token}", config.consumer.admin);
    config.consumer.console_token = Some(Spanned::new(0..0, SecretRef::Literal(token.into())));
    Ok(())
}

/// The consumer stops after the edge, and the edge as soon as the consumer fails.
async fn serve(config: Config, shutdown: &Shutdown) -> Result<()> {
    let edge_stopped = Shutdown::default();
    let edge = async {
        let outcome =
            crate::edge::serve(config.clone(), Reloader::default(), shutdown.clone()).await;
        edge_stopped.request();
        outcome
    };
    let consumer = async {
        let outcome =
            super::consume::serve(config.clone(), Reloader::default(), edge_stopped.clone()).await;
        shutdown.request();
        outcome
    };
    let (edge, consumer) = tokio::join!(edge, consumer);
    edge.and(consumer)
}

async fn first_failure(services: &mut Services) -> anyhow::Error {
    loop {
        if let Err(error) = services.ensure_running() {
            return error;
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
