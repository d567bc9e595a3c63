//! What the operator's commands have in common: options, opening the toolbox, and printing.

pub mod page;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use hookgate_core::config::{Config, Period, SourceConfig};
use hookgate_core::source::{Unit, parse_time};
use hookgate_toolbox::{Report, RunOptions, Toolbox};
use serde::Serialize;

use crate::config_file::ConfigFile;
use crate::offline::find_source;
use page::Page;

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The options of a command that changes a source's data.
#[derive(clap::Args)]
pub struct Change {
    #[arg(long)]
    pub source: String,
    /// Say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for consumers that make no progress
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    wait: u64,
    #[command(flatten)]
    output: Output,
}

/// It lasts until the process ends, since closing a Kafka client takes longer than most queries.
pub async fn open(config: &ConfigFile) -> Result<&'static Toolbox> {
    Ok(Box::leak(Box::new(Toolbox::open(config.load()?).await?)))
}

/// The named source, or all of them.
pub fn sources<'a>(config: &'a Config, name: Option<&str>) -> Result<Vec<&'a SourceConfig>> {
    config.require_sources()?;
    match name {
        Some(name) => Ok(vec![find_source(config, name)?]),
        None => Ok(config.sources.iter().collect()),
    }
}

/// A date, a Unix time, or a length of time before now, as Unix microseconds.
pub fn moment(text: &str) -> Result<i64> {
    let ago = || {
        let length = text.trim().to_lowercase();
        let period: Period = toml::Value::from(length.trim_end_matches("ago")).try_into().ok()?;
        Some(jiff::Timestamp::now().checked_sub(period.0).ok()?.as_microsecond())
    };
    // A small number is no time, but a length that lacks its unit.
    let is_small = text.trim().parse::<f64>().is_ok_and(|number| number < 1e8);
    let time = parse_time(text, Unit::Auto).filter(|_| !is_small);
    time.or_else(ago).context(
        "expected a time like 2026-03-01T14:00Z (UTC if it has no offset), or 2h for two hours ago",
    )
}

/// 0 if all is well, and else 1.
pub fn verdict(is_well: bool) -> ExitCode {
    if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Output {
    pub fn print<T: Serialize>(&self, value: &T, render: impl FnOnce(&mut Page, &T)) -> Result<()> {
        let mut page = Page::default();
        if self.json {
            page.json(value)?
        } else {
            render(&mut page, value)
        }
        Ok(page.print()?)
    }

    pub fn report(&self, report: &Report) -> Result<ExitCode> {
        self.print(report, |page, report| {
            page.fields(report.counts.iter().map(|(name, count)| match *name {
                "sent" if report.dry_run => ("to send".into(), count.to_string()),
                name => (name.replace('_', " "), count.to_string()),
            }));
            report.notes.iter().for_each(|note| page.line(note));
            if report.dry_run {
                page.line("This was a dry run, which changed nothing.");
            }
        })?;
        Ok(verdict(report.complete))
    }
}

impl Change {
    pub async fn run(
        &self,
        config: &ConfigFile,
        operate: impl AsyncFnOnce(&Toolbox, &SourceConfig, RunOptions) -> Result<Report>,
    ) -> Result<ExitCode> {
        let toolbox = open(config).await?;
        let options =
            RunOptions { dry_run: self.dry_run, patience: Duration::from_secs(self.wait) };
        let source = find_source(&toolbox.config, &self.source)?;
        self.output.report(&operate(toolbox, source, options).await?)
    }
}
