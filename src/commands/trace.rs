//! `hookgate trace`

use std::process::ExitCode;

use hookgate_toolbox::history::{Difference, History, HistoryEvent, UnfinishedJob};
use hookgate_toolbox::trace::{Bounds, Event};
use hookgate_toolbox::waiting::WaitingRow;

use crate::config_file::ConfigFile;
use crate::operator::page::{Page, or_dash, time};
use crate::operator::{self, Output};

#[derive(clap::Args)]
pub struct Args {
    /// An event's ID, or a record's key or ID
    id: String,
    /// Only this source
    #[arg(long)]
    source: Option<String>,
    /// How many of a record's latest events to show
    #[arg(long, value_name = "EVENTS", default_value_t = Bounds::DEFAULT.history)]
    history: u16,
    /// How many raw messages of a partition to read for an event's deliveries
    #[arg(long, value_name = "MESSAGES", default_value_t = Bounds::DEFAULT.search,
          value_parser = clap::value_parser!(i64).range(1..))]
    search: i64,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, config: &ConfigFile) -> anyhow::Result<ExitCode> {
    let Args { id, source, history, search, output } = args;
    let toolbox = operator::open(config).await?;
    let sources = operator::sources(&toolbox.config, source.as_deref())?;
    let trace = toolbox.trace(&sources, id.trim(), Bounds { history, search }).await?;
    output.print(&trace, |page, trace| {
        trace.events.iter().for_each(|found| event(page, found));
        trace.records.iter().for_each(|found| record(page, found));
        if trace.is_empty() {
            page.line(&format!("No event or record is known as {id:?}."));
        }
    })?;
    Ok(operator::verdict(!trace.is_empty()))
}

fn event(page: &mut Page, event: &Event) {
    let mut fields = vec![("event", event.id.clone()), ("source", event.source.clone())];
    if let Some(logged) = &event.ledger {
        fields.extend([
            ("type", logged.event_type.clone()),
            ("record", or_dash(logged.record_key.as_ref())),
            ("received", time(logged.received_at)),
            ("outcome", logged.outcome.clone()),
        ]);
    }
    fields.push(("reason", event.reason.clone()));
    fields.extend(event.waiting_rows.iter().map(waiting));
    page.fields(fields);
    let deliveries = event.deliveries.iter();
    page.table(
        ["DELIVERED", "PARTITION", "OFFSET"],
        deliveries
            .map(|one| [time(one.received_at), one.partition.to_string(), one.offset.to_string()]),
    );
    if event.ledger.is_some() && event.deliveries.is_empty() {
        page.line("The raw topic no longer has it.");
    } else if event.ledger.is_some() && !event.has_all_deliveries {
        page.line("There may be later duplicates; a higher --search reads further.");
    }
    jobs(page, &event.jobs);
    page.letters(&event.dead_letters);
    page.line("");
    if let Some(body) = &event.body {
        page.block("Body:", body);
    }
}

fn record(page: &mut Page, history: &History) {
    let mut fields = vec![("record", history.key.clone()), ("source", history.source.clone())];
    match &history.row {
        None => fields.push(("row", "none".into())),
        Some(row) if row.erased => fields.push(("erased", time(row.updated_at))),
        Some(row) => {
            let flags = [(row.deleted, ", deleted"), (row.ambiguous, ", ambiguous")];
            let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
            fields.push(("version", format!("{}{flags}", row.version)));
            fields.push(("made by", format!("{} at {}", row.event_id, time(row.updated_at))));
        }
    }
    fields.extend(history.waiting_rows.iter().map(waiting));
    page.fields(fields);
    let row = |HistoryEvent { event, version, shape, differences }: &HistoryEvent| {
        let describe = |Difference { pointer, before, after }: &Difference| match before {
            Some(before) => format!("{pointer}: {before} → {}", or_dash(after.as_ref())),
            None => format!("{pointer}: {}", or_dash(after.as_ref())),
        };
        let changes = match *shape {
            Some("delete") => Some("deleted".into()),
            _ => differences.iter().flatten().map(describe).reduce(|a, b| format!("{a}, {b}")),
        };
        let [id, event_type, outcome] =
            [&event.id, &event.event_type, &event.outcome].map(Into::into);
        [
            time(event.received_at),
            id,
            event_type,
            or_dash(version.as_ref()),
            outcome,
            or_dash(changes),
        ]
    };
    let header = ["RECEIVED", "EVENT", "TYPE", "VERSION", "OUTCOME", "CHANGES"];
    page.table(header, history.events.iter().map(row));
    if history.has_earlier_events {
        page.line("It has earlier events; a higher --history shows them.");
    }
    jobs(page, &history.jobs);
    page.letters(&history.dead_letters);
    page.line("");
    if let Some(state) = history.row.as_ref().and_then(|row| row.state.as_ref()) {
        page.block("State:", state);
    }
}

fn waiting(WaitingRow { table, awaits, since, .. }: &WaitingRow) -> (&'static str, String) {
    ("waits", format!("in {table} since {}, for {awaits}", time(*since)))
}

fn jobs(page: &mut Page, jobs: &[UnfinishedJob]) {
    let row = |UnfinishedJob { queue, event_id, attempts, run_at, last_error }: &UnfinishedJob| {
        let next = run_at.map_or("after an earlier job".into(), time);
        [queue.clone(), event_id.clone(), attempts.to_string(), next, or_dash(last_error.as_ref())]
    };
    page.table(["JOB", "EVENT", "ATTEMPTS", "NEXT", "LAST ERROR"], jobs.iter().map(row));
}
