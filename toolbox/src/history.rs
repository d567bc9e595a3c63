//! A record's row, and the events that made it.

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Outcome, Shape};
use hookgate_core::payload;
use hookgate_core::record::Record;
use hookgate_kafka::{Scan, Topic};
use jiff::Timestamp;
use rdkafka::Message;
use serde::Serialize;
use tokio_postgres::types::Type;

use crate::dead_letters::{Filter, Letter};
pub use crate::diff::Difference;
use crate::diff::differences;
use crate::messages::{self, TopicMessage};
pub use crate::records::Row;
use crate::trace::Job;
use crate::{Toolbox, time_in};

/// Reading through this many messages costs less than a new fetch.
const NEAR: i64 = 1000;

/// A row of the ledger.
#[derive(Serialize)]
pub struct Logged {
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub record_key: Option<String>,
    pub outcome: String,
    pub received_at: Timestamp,
    pub partition: i32,
    pub offset: i64,
}

impl Logged {
    pub(crate) fn of(row: &tokio_postgres::Row) -> Self {
        Self {
            id: row.get("id"),
            event_type: row.get("type"),
            record_key: row.get("record_key"),
            outcome: row.get("outcome"),
            received_at: time_in(row, "received_at"),
            partition: row.get("raw_partition"),
            offset: row.get("raw_offset"),
        }
    }
}

#[derive(Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub event: Logged,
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
    pub row: Option<Row>,
    /// The latest events, oldest first.
    pub events: Vec<Step>,
    pub has_earlier_events: bool,
    pub jobs: Vec<Job>,
    pub dead_letters: Vec<Letter>,
}

impl Toolbox {
    /// The record's latest events, newest first.
    pub(crate) async fn ledger_of(
        &self,
        source: &SourceConfig,
        record: &Record<'_>,
        limit: i64,
    ) -> Result<Vec<Logged>> {
        // It hops through the index from day to day. The concatenation keeps the planner from the
        // primary key, which would read the whole source.
        let sql = "with recursive indexed as not materialized (
                       select *, date(received_at at time zone 'UTC') as day from hookgate.events
                       where record_key is not null
                   ), days (day) as (
                       (select day from indexed order by day limit 1)
                       union all
                       select n.day from days d,
                           lateral (select day from indexed where day > d.day order by day limit 1) n
                   )
                   select e.* from days d, lateral (
                       select * from indexed where day = d.day and hashtext(record_key) = hashtext($2)
                          and record_key = $2 and source || '' = $1
                       order by received_at desc limit $3) e
                   order by received_at desc limit $3";
        let params = [
            (&source.name as _, Type::TEXT),
            (&record.key as _, Type::TEXT),
            (&limit as _, Type::INT8),
        ];
        Ok(self.db.query(sql, &params).await?.iter().map(Logged::of).collect())
    }

    pub(crate) async fn history(
        &self,
        source: &SourceConfig,
        record: &Record<'_>,
        limit: usize,
    ) -> Result<History> {
        let row = self.row(source, record).await?;
        let mut ledger = self.ledger_of(source, record, limit as i64 + 1).await?;
        let has_earlier_events = ledger.len() > limit;
        ledger.truncate(limit);
        ledger.reverse();
        if ledger.iter().all(|event| event.offset >= 0 && event.partition == ledger[0].partition) {
            ledger.sort_by_key(|event| event.offset);
        }
        let is_erased = row.as_ref().is_some_and(|row| row.erased);
        let mut entries = if is_erased { Vec::new() } else { self.bodies_of(source, &ledger)? };

        let mut state = (!has_earlier_events).then(|| "{}".to_owned());
        let mut events = Vec::new();
        for event in ledger {
            let at = entries.iter().position(|entry| entry.envelope.event_id == event.id);
            events.push(step(event, at.map(|at| entries.swap_remove(at)), &mut state));
        }
        let filter = Filter {
            source: Some(source.name.clone()),
            record: Some(record.key.to_string()),
            ..Filter::default()
        };
        Ok(History {
            source: source.name.clone(),
            key: record.key.to_string(),
            row,
            events,
            has_earlier_events,
            jobs: self.jobs(source, &record.key, None).await?,
            dead_letters: self.dead_letters(&filter, limit as i64).await?,
        })
    }

    /// Those of the events that the raw topic still has.
    fn bodies_of(&self, source: &SourceConfig, ledger: &[Logged]) -> Result<Vec<TopicMessage>> {
        let mut entries = Vec::new();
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
                        entries.extend(TopicMessage::read(&message));
                    }
                }
            }
        }
        Ok(entries)
    }
}

/// `state` is the last whole one, if it is known.
fn step(event: Logged, entry: Option<TopicMessage>, state: &mut Option<String>) -> Step {
    let change = entry.as_ref().and_then(|entry| Some(entry.envelope.event().change()?.1));
    let mut changed = None;
    if event.outcome == Outcome::Applied.name() {
        let new = entry.as_ref().zip(change).and_then(|(entry, change)| match change.shape {
            Shape::Delete => Some("{}".to_owned()),
            _ => Some(payload::read(&change.locator, &entry.body).ok()?.state.into_owned()),
        });
        let is_partial = change.is_some_and(|change| change.shape == Shape::Partial);
        let before = if is_partial { Some("{}") } else { state.as_deref() };
        changed = before.zip(new.as_deref()).map(|(before, after)| differences(before, after));
        *state = new.filter(|_| !is_partial);
    }
    Step {
        event,
        version: change.map(|change| change.version.to_string()),
        shape: change.map(|change| change.shape.name()),
        differences: changed,
    }
}
