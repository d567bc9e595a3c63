//! One file for each command.

mod accept_gap;
mod check;
pub mod consume;
mod dead_letters;
mod dev;
mod edge;
mod erase;
mod explain;
mod import;
mod migrate;
mod providers;
mod rebuild;
mod replay;
mod send;
mod status;
mod tail;
mod trace;
mod waiting;

use std::process::ExitCode;

use crate::config_file::ConfigFile;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Verify webhooks and put them on Kafka
    Edge,
    /// Apply each event once, to Postgres and to the topics that subscribers read
    Consume,
    /// Create missing topics and tables, for servers that lack the rights
    Migrate(migrate::Args),
    /// Validate the config, each connection and its rights, without changing anything
    Check(check::Args),
    /// Show each source's lag, outcomes, dead letters and jobs, and why it makes no progress
    Status(status::Args),
    /// Follow deliveries as they arrive
    Tail(tail::Args),
    /// Show what became of an event, or the history of a record
    Trace(trace::Args),
    /// List the rows that wait for other rows, what for and since when
    Waiting(waiting::Args),
    /// List, show, redrive or discard what could not be applied
    #[command(subcommand)]
    DeadLetters(dead_letters::Args),
    /// Call one handler again for the events of a time range
    Replay(replay::Args),
    /// Identify the stored bytes again with today's config, and correct the rows
    Rebuild(crate::operator::Change),
    /// Take over processed event IDs and records from another receiver
    Import(import::Args),
    /// Erase a record, so that no late event, replay or recovery brings it back
    Erase(erase::Args),
    /// Resume a source that has stopped because events are missing from its raw topic
    AcceptGap(accept_gap::Args),
    /// Run Kafka, Postgres, the edge and the consumer together on this machine
    Dev(dev::Args),
    /// Show what the edge would make of a request, and why
    Explain(explain::Args),
    /// Sign and post a payload as its provider would
    Send(send::Args),
    /// List the provider presets
    Providers(providers::Args),
}

impl Command {
    pub async fn run(self, config: &ConfigFile) -> anyhow::Result<ExitCode> {
        match self {
            Self::Edge => edge::run(config.path_to_watch()?).await,
            Self::Consume => consume::run(config.path_to_watch()?).await,
            Self::Migrate(args) => migrate::run(args, config).await,
            Self::Check(args) => check::run(args, config).await,
            Self::Status(args) => status::run(args, config).await,
            Self::Tail(args) => tail::run(args, config).await,
            Self::Trace(args) => trace::run(args, config).await,
            Self::Waiting(args) => waiting::run(args, config).await,
            Self::DeadLetters(args) => dead_letters::run(args, config).await,
            Self::Replay(args) => replay::run(args, config).await,
            Self::Rebuild(args) => rebuild::run(args, config).await,
            Self::Import(args) => import::run(args, config).await,
            Self::Erase(args) => erase::run(args, config).await,
            Self::AcceptGap(args) => accept_gap::run(args, config).await,
            Self::Dev(args) => dev::run(args, config).await,
            Self::Explain(args) => explain::run(args, config).await,
            Self::Send(args) => send::run(args, config).await,
            Self::Providers(args) => providers::run(args, config).await,
        }
    }
}
