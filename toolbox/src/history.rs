//! A record's row, and the events that made it.

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Outcome, Shape};
use hookgate_core::payload;
use hookgate_core::record::Record;
use hookgate_kafka::{Scan, Topic};
pub use hookgate_store::queries::jobs::UnfinishedJob;
use hookgate_store::queries::ledger::LedgerEvent;
use hookgate_store::queries::records::RecordRow;
use hookgate_store::queries::{jobs, ledger};
use rdkafka::Message;
use serde::Serialize;

use crate::Toolbox;
use crate::dead_letters::Letter;
pub use crate::diff::Difference;
use crate::diff::differences;
use crate::messages::{self, TopicMessage};
use crate::waiting::WaitingRow;

/// Events this near each other are read in one scan, which costs less than starting another.
const NEAR: i64 = 1000;

#[derive(Serialize)]
pub struct HistoryEvent {
    #[serde(flatten)]
    pub event: LedgerEvent,
    /// `None` if the event has none, or has left the raw topic.
    pub version: Option<String>,
    pub shape: Option<&'static str>,
    /// From the state before, where both are known.
    pub differences: Option<Vec<Difference>>,
}

#[derive(Serialize)]
pub struct History {
    pub source: String,
    pub key: String,
    pub row: Option<RecordRow>,
    /// The latest events, oldest first.
    pub events: Vec<HistoryEvent>,
    pub has_earlier_events: bool,
    pub jobs: Vec<UnfinishedJob>,
    pub dead_letters: Vec<Letter>,
    pub waiting_rows: Vec<WaitingRow>,
}

impl Toolbox {
    pub(crate) async fn history(
        &self,
        source: &SourceConfig,
        record: &Record<'_>,
        limit: usize,
    ) -> Result<History> {
        let row = self.row(source, record).await?;
        let mut ledger =
            ledger::of_record(&self.db, &source.name, &record.key, limit as i64 + 1).await?;
        let has_earlier_events = ledger.len() > limit;
        ledger.truncate(limit);
        ledger.reverse();
        // Offsets give the order in which events were applied; the edges' clocks may differ.
        if ledger.iter().all(|event| event.offset >= 0 && event.partition == ledger[0].partition) {
            ledger.sort_by_key(|event| event.offset);
        }
        let is_erased = row.as_ref().is_some_and(|row| row.erased);
        let mut bodies = if is_erased { Vec::new() } else { self.bodies_of(source, &ledger)? };

        let mut state = (!has_earlier_events).then(|| "{}".to_owned());
        let mut events = Vec::new();
        for event in ledger {
            let at = bodies.iter().position(|message| message.envelope.event_id == event.id);
            events.push(describe(event, at.map(|at| bodies.swap_remove(at)), &mut state));
        }
        Ok(History {
            source: source.name.clone(),
            key: record.key.to_string(),
            row,
            events,
            has_earlier_events,
            jobs: jobs::of_key(&self.db, source, &record.key, None).await?,
            dead_letters: self.letters_of_record(source, &record.key, limit as i64).await?,
            waiting_rows: self.waiting_rows_of(source, record).await?,
        })
    }

    /// Those of the events that the raw topic still has.
    fn bodies_of(
        &self,
        source: &SourceConfig,
        ledger: &[LedgerEvent],
    ) -> Result<Vec<TopicMessage>> {
        let mut bodies = Vec::new();
        let topic = self.topics(source).name(Topic::Raw);
        for events in ledger.chunk_by(|a, b| a.partition == b.partition) {
            let (partition, kept) =
                messages::spans(&self.reader, &[(topic.into(), events[0].partition)])?.remove(0);
            let offsets = events.iter().map(|event| event.offset);
            let offsets: Vec<_> = offsets.filter(|offset| kept.contains(offset)).collect();
            for run in offsets.chunk_by(|a, b| (0..NEAR).contains(&(b - a))) {
                let span = (partition.clone(), run[0]..run[run.len() - 1] + 1);
                let mut scan = Scan::new(&self.reader, &[span])?;
                while let Some(message) = scan.next_message()? {
                    if run.contains(&message.offset()) {
                        bodies.extend(TopicMessage::read(&message));
                    }
                }
            }
        }
        Ok(bodies)
    }
}

/// `state` is the record's whole state before the event, if that is known, and becomes the one after.
fn describe(
    event: LedgerEvent,
    message: Option<TopicMessage>,
    state: &mut Option<String>,
) -> HistoryEvent {
    let change = message.as_ref().and_then(|message| Some(message.envelope.event().change()?.1));
    let mut changed = None;
    if event.outcome == Outcome::Applied.name() {
        let new = message.as_ref().zip(change).and_then(|(message, change)| match change.shape {
            Shape::Delete => Some("{}".to_owned()),
            _ => Some(payload::read(&change.locator, &message.body).ok()?.state.into_owned()),
        });
        let is_partial = change.is_some_and(|change| change.shape == Shape::Partial);
        let before = if is_partial { Some("{}") } else { state.as_deref() };
        changed = before.zip(new.as_deref()).map(|(before, after)| differences(before, after));
        *state = new.filter(|_| !is_partial);
    }
    HistoryEvent {
        event,
        version: change.map(|change| change.version.to_string()),
        shape: change.map(|change| change.shape.name()),
        differences: changed,
    }
}
