//! `hookgate replay`

use std::process::ExitCode;

use hookgate_toolbox::replay::Replay;

use crate::config_file::ConfigFile;
use crate::operator::{self, Change};

#[derive(clap::Args)]
pub struct Args {
    /// The handler to call again
    #[arg(long)]
    handler: String,
    /// Events received at or after: a time, or a length like 2h
    #[arg(long, value_name = "TIME", value_parser = operator::moment)]
    since: i64,
    /// Events received before; by default, now
    #[arg(long, value_name = "TIME", value_parser = operator::moment)]
    until: Option<i64>,
    /// Only types that match, like 'invoice.*'
    #[arg(long = "type", value_name = "PATTERN")]
    event_type: Option<String>,
    /// An event is replayed once for each label, under a new webhook-id that is made with it
    #[arg(long, default_value = "1")]
    label: String,
    #[command(flatten)]
    change: Change,
}

pub async fn run(args: Args, config: &ConfigFile) -> anyhow::Result<ExitCode> {
    let Args { handler, since, until, event_type, label, change } = args;
    let received_us = since..until.unwrap_or(jiff::Timestamp::now().as_microsecond());
    let replay = Replay { handler, received_us, event_type: event_type.map(Into::into), label };
    change.run(config, async |it, source, options| it.replay(source, replay, options).await).await
}
