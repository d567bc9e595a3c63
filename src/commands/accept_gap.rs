//! `hookgate accept-gap`

use std::process::ExitCode;

use hookgate_store::Postgres;
use hookgate_store::offsets::accept_gaps;
use hookgate_toolbox::Report;

use crate::config_file::ConfigFile;
use crate::operator::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The source that has stopped
    #[arg(long)]
    source: String,
    /// Show the gaps, and accept none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(
    Args { source, dry_run, output }: Args,
    config: &ConfigFile,
) -> anyhow::Result<ExitCode> {
    let db = Postgres::new(&config.load()?)?.connect("hookgate accept-gap").await?;
    let gaps = accept_gaps(&db, &source, dry_run).await?;
    let mut report = Report { dry_run, complete: !gaps.is_empty(), ..Report::default() };
    report.count("gaps", gaps.len() as u64);
    report.notes = gaps;
    if !report.complete {
        report.notes.push(format!("No gap has stopped a source named {source}."));
    } else if !dry_run {
        report.notes.push(format!(
            "Consumers resume {source} within seconds. Ask its provider to resend that period."
        ));
    }
    output.report(&report)
}
