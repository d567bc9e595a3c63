//! `hookgate erase`

use std::process::ExitCode;

use crate::config_file::ConfigFile;
use crate::operator::Change;

#[derive(clap::Args)]
pub struct Args {
    /// The record's key, or an ID that only one record has. This cannot be undone
    record: String,
    /// Bar the key even though nothing is known of it
    #[arg(long)]
    unseen: bool,
    #[command(flatten)]
    change: Change,
}

pub async fn run(
    Args { record, unseen, change }: Args,
    config: &ConfigFile,
) -> anyhow::Result<ExitCode> {
    change
        .run(config, async |it, source, options| {
            it.erase(source, record.trim(), unseen, options).await
        })
        .await
}
