//! Which of a source's tables, statements and queues a delivery goes through.

use std::time::Duration;

use hookgate_core::config::{Api, FETCH_QUEUE, FetchMode, TableConfig, Work};
use hookgate_core::envelope::{Action, Effect, Outcome, Step};
use hookgate_core::order::is_in_doubt;
use hookgate_store::jobs::NewJob;
use hookgate_store::records::StoredRow;
use hookgate_store::statements::Statement;
use hookgate_store::tables::Table;

use crate::delivery::Delivery;

/// An event's first delivery, and what became of it.
pub type First<'a> = (&'a Delivery<'a>, Outcome);

pub fn reruns(delivery: &Delivery<'_>, step: &Step) -> bool {
    delivery.envelope.action().and_then(Action::reruns).as_ref() == Some(step)
}

/// `stored` is the row of the delivery's record, which is of this `kind`.
pub fn writes_table(
    table: &Table,
    (delivery, outcome): First<'_>,
    kind: &str,
    stored: &StoredRow<'_>,
) -> bool {
    let config: &TableConfig = &table.config;
    match delivery.envelope.action() {
        Some(Action::Erase) => config.may_hold(kind, &stored.event_type),
        _ if outcome != Outcome::Applied => reruns(delivery, &table.step),
        Some(Action::Void) => config.may_hold(kind, &stored.event_type),
        Some(Action::Disown) => false,
        _ => config.takes(kind, &delivery.envelope.event().event_type),
    }
}

pub fn runs_statement(statement: &Statement, (delivery, outcome): First<'_>) -> bool {
    match delivery.envelope.action() {
        None => statement.config.takes(&delivery.envelope, outcome),
        Some(_) => reruns(delivery, &statement.step),
    }
}

/// Adds the handler calls and the fetch that a delivery calls for. `stored` gives its record's row.
pub fn open_jobs<'a, 'r>(
    work: &'a Work,
    (delivery, outcome): First<'a>,
    stored: impl FnOnce() -> Option<&'r StoredRow<'r>>,
    jobs: &mut Vec<NewJob<'a>>,
) {
    let Delivery { lane, envelope, body, .. } = delivery;
    let envelope = envelope.event();
    let job = |queue, delay| NewJob { source: &lane.source, queue, delay, envelope, body };
    let queue = match delivery.envelope.action() {
        Some(Action::Replay { handler } | Action::Redrive { step: Step::Handler(handler), .. }) => {
            handler
        }
        Some(Action::Redrive { step: Step::Fetch, .. }) => FETCH_QUEUE,
        Some(_) => return,
        None => {
            let handlers = work.handlers.iter().filter(|handler| handler.takes(envelope, outcome));
            jobs.extend(handlers.map(|handler| job(&handler.name, Duration::ZERO)));
            let calls_for_fetch = |api: &&Api| match envelope.change() {
                Some((_, change)) => {
                    stored().is_some_and(|stored| is_in_doubt(&stored.row, change))
                }
                None => envelope.effect != Effect::None || api.mode == FetchMode::Always,
            };
            let api = work.api.as_ref().filter(|api| api.path_for(envelope).is_some());
            return jobs.extend(api.filter(calls_for_fetch).map(|api| job(FETCH_QUEUE, api.delay)));
        }
    };
    jobs.push(job(queue, Duration::ZERO));
}
