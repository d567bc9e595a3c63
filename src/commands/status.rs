//! `hookgate status`

use std::process::ExitCode;

use hookgate_toolbox::status::{COUNT_LIMIT, SourceStatus, Stall, Status};

use crate::config_file::ConfigFile;
use crate::operator::page::{Page, or_dash, time};
use crate::operator::{self, Output};

#[derive(clap::Args)]
pub struct Args {
    /// Only this source
    #[arg(long)]
    source: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Args { source, output }: Args, config: &ConfigFile) -> anyhow::Result<ExitCode> {
    let toolbox = operator::open(config).await?;
    let status = toolbox.status(&operator::sources(&toolbox.config, source.as_deref())?).await?;
    output.print(&status, render)?;
    Ok(operator::verdict(status.is_well()))
}

fn render(page: &mut Page, status: &Status) {
    let count = |count| format!("{count}{}", if count >= COUNT_LIMIT { "+" } else { "" });
    let row = |source: &SourceStatus| {
        let activity = &source.activity;
        let outcomes =
            activity.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}"));
        let state = match (&source.paused, &activity.stalled) {
            (Some(_), _) => "paused",
            (None, Some(stall)) => &stall.cause,
            (None, None) => "active",
        };
        [
            source.name.clone(),
            state.into(),
            or_dash(source.lag),
            or_dash(activity.last_event_at.map(time)),
            count(activity.dead_letters),
            count(activity.queues.iter().map(|queue| queue.waiting).sum()),
            source.waiting_rows.count.to_string(),
            or_dash(outcomes.reduce(|a, b| format!("{a}, {b}"))),
        ]
    };
    let header = [
        "SOURCE",
        "STATE",
        "LAG",
        "LAST EVENT",
        "DEAD LETTERS",
        "JOBS",
        "WAITING ROWS",
        "LAST 24 HOURS",
    ];
    page.table(header, status.sources.iter().map(row));
    page.line("");
    page.line(&format!("Consumers: {}", or_dash(status.consumers)));
    status.problems.iter().for_each(|problem| page.line(problem));
    status.sources.iter().for_each(|source| explain(page, source));
}

/// A line for each thing that holds up some of the source's work.
fn explain(page: &mut Page, source: &SourceStatus) {
    let SourceStatus { name, paused, activity, waiting_rows, .. } = source;
    let since = |stall: &Stall| format!(" (since {})", time(stall.since));
    if let Some(reason) = paused {
        let pause = activity.stalled.as_ref().filter(|stall| stall.is_pause());
        page.line(&format!("{name} is paused: {reason}{}", pause.map(since).unwrap_or_default()));
    }
    if let Some(stall) = activity.stalled.as_ref().filter(|stall| !stall.is_pause()) {
        page.line(&format!("{name} is {}: {}{}", stall.cause, stall.reason, since(stall)));
    }
    if activity.dead_letters > 0 {
        page.line(&format!("{name} has dead letters: hookgate dead-letters list --source {name}"));
    }
    if let Some(oldest) = waiting_rows.oldest_since.map(time) {
        page.line(&format!(
            "{name} has rows that wait, the oldest since {oldest}: hookgate waiting --source {name}"
        ));
    }
    for queue in &activity.queues {
        if let Some(error) = &queue.last_error {
            page.line(&format!("{name} retries calls of {}: {error}", queue.name));
        }
    }
}
