//! `hookgate waiting`

use std::process::ExitCode;

use hookgate_toolbox::waiting::WaitingRow;

use crate::config_file::ConfigFile;
use crate::operator::page::time;
use crate::operator::{self, Output};

#[derive(clap::Args)]
pub struct Args {
    /// Only this source
    #[arg(long)]
    source: Option<String>,
    /// Only this mapped table, as the config names it
    #[arg(long)]
    table: Option<String>,
    /// How many rows to show, oldest first
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, config: &ConfigFile) -> anyhow::Result<ExitCode> {
    let Args { source, table, limit, output } = args;
    let toolbox = operator::open(config).await?;
    let sources = operator::sources(&toolbox.config, source.as_deref())?;
    let rows = toolbox.waiting_rows(&sources, table.as_deref(), limit.into()).await?;
    output.print(&rows, |page, rows| {
        let cells = |WaitingRow { source, table, record_key, awaits, since }: &WaitingRow| {
            [&time(*since), source, table, record_key, awaits].map(Into::into)
        };
        page.table(["SINCE", "SOURCE", "TABLE", "RECORD", "WAITS FOR"], rows.iter().map(cells));
        if rows.is_empty() {
            page.line("No row waits.");
        } else if rows.len() == limit as usize {
            page.line("There may be more; a higher --limit shows them.");
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
