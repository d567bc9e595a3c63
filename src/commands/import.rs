//! `hookgate import`

use std::path::PathBuf;
use std::process::ExitCode;

use hookgate_toolbox::import::Import;

use crate::config_file::ConfigFile;
use crate::operator::Change;

#[derive(clap::Args)]
pub struct Args {
    /// IDs of events that were processed already, one on each line
    #[arg(long, value_name = "FILE", required_unless_present = "records")]
    event_ids: Option<PathBuf>,
    /// JSON Lines like {"id": "7", "version": 3, "state": {…}}
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// Let each record replace its row, even if the row's version is higher
    #[arg(long, requires = "records")]
    force: bool,
    #[command(flatten)]
    change: Change,
}

pub async fn run(args: Args, config: &ConfigFile) -> anyhow::Result<ExitCode> {
    let (event_ids, records) = (args.event_ids.as_deref(), args.records.as_deref());
    let import = Import { event_ids, records, force: args.force };
    args.change
        .run(config, async |it, source, options| it.import(source, import, options).await)
        .await
}
