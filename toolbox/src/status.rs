//! Each source's health, from tables that stay small however large the ledger grows.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use hookgate_core::config::SourceConfig;
use hookgate_kafka::{Span, Topic};
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::types::Type;

use crate::messages::{self};
use crate::{Toolbox, time_in};

/// Counting stops here, so that a flood does not slow the answer.
pub const COUNT_LIMIT: i64 = 100_000;

#[derive(Serialize)]
pub struct Status {
    /// `None` if Kafka does not answer.
    pub consumers: Option<usize>,
    /// What needs an operator, apart from each source's own.
    pub problems: Vec<String>,
    pub sources: Vec<SourceStatus>,
}

#[derive(Default, Serialize)]
pub struct SourceStatus {
    pub name: String,
    /// Deliveries that are not yet both stored and published.
    pub lag: Option<i64>,
    pub last_event_at: Option<Timestamp>,
    pub last_event_id: Option<String>,
    /// Deliveries of the last 24 hours, by outcome.
    pub outcomes: BTreeMap<String, i64>,
    /// Deliveries in each of the last 60 minutes, oldest first.
    pub per_minute: Vec<i64>,
    pub dead_letters: i64,
    pub queues: Vec<Queue>,
    pub paused: Option<String>,
}

#[derive(Serialize)]
pub struct Queue {
    pub name: String,
    /// Records that have unfinished jobs.
    pub waiting: i64,
    pub last_error: Option<String>,
}

impl Status {
    pub fn is_well(&self) -> bool {
        let is_well = |source: &SourceStatus| source.paused.is_none() && source.dead_letters == 0;
        self.problems.is_empty() && self.sources.iter().all(is_well)
    }
}

impl Toolbox {
    pub async fn status(&self, sources: &[&SourceConfig]) -> Result<Status> {
        let mut status = Status { consumers: None, problems: Vec::new(), sources: Vec::new() };
        match self.reader.group_members(&self.kafka.prefix) {
            Ok(members) => status.consumers = Some(members.len()),
            Err(error) => status.problems.push(format!("Kafka does not answer: {error}")),
        }
        if status.consumers == Some(0) {
            status.problems.push("No consumer is running.".into());
        }
        for source in sources {
            let mut found = self.source_status(source).await?;
            if status.consumers.is_some() {
                match async { self.unapplied(source, self.raw_spans(source)?).await }.await {
                    Ok(spans) => found.lag = Some(spans.iter().map(|(_, s)| s.end - s.start).sum()),
                    Err(error) => status.problems.push(format!("{}: {error:#}", source.name)),
                }
            }
            status.sources.push(found);
        }
        Ok(status)
    }

    async fn source_status(&self, source: &SourceConfig) -> Result<SourceStatus> {
        let name = [(&source.name as _, Type::TEXT)];
        let limited = [name[0].clone(), (&COUNT_LIMIT as _, Type::INT8)];
        let outcomes = "select outcome, sum(count)::bigint from hookgate.tallies
                        where source = $1 and minute > now() - interval '24 hours' group by 1";
        let minutes = "select floor(extract(epoch from now() - minute) / 60)::int, sum(count)::bigint
                       from hookgate.tallies where source = $1 and minute > now() - interval '1 hour' group by 1";
        let last = "select last_at, last_event_id from hookgate.tallies
                    where source = $1 order by last_at desc limit 1";
        let letters =
            "select count(*) from (select from hookgate.dead_letters where source = $1 limit $2) d";
        let due = "from hookgate.jobs j where (j.source, j.queue) = (q.source, q.name)
                   and run_at is not null order by run_at";
        let queues = format!(
            "select name, (select count(*) from (select {due} limit $2) j), (select last_error {due} desc limit 1)
             from hookgate.queues q where source = $1 order by name"
        );
        let pause = "select format('Stopped at %s. To go on without those events: hookgate accept-gap --source %s', gap, $1)
                     from hookgate.offsets where source = $1 and gap is not null and not gap_accepted
                     union all select reason from hookgate.pauses where source = $1 and until > now() limit 1";
        let db = &self.db;
        let (outcomes, minutes, last, letters, queues, pause) = tokio::try_join!(
            db.query(outcomes, &name),
            db.query(minutes, &name),
            db.query(last, &name),
            db.query(letters, &limited),
            db.query(&queues, &limited),
            db.query(pause, &name),
        )?;
        let minutes: HashMap<i32, i64> = minutes.iter().map(|r| (r.get(0), r.get(1))).collect();
        let queue = |row: &tokio_postgres::Row| Queue {
            name: row.get(0),
            waiting: row.get(1),
            last_error: row.get(2),
        };
        Ok(SourceStatus {
            name: source.name.clone(),
            lag: None,
            last_event_at: last.first().map(|row| time_in(row, "last_at")),
            last_event_id: last.first().map(|row| row.get(1)),
            outcomes: outcomes.iter().map(|row| (row.get(0), row.get(1))).collect(),
            per_minute: (0..60).rev().map(|ago| minutes.get(&ago).copied().unwrap_or(0)).collect(),
            dead_letters: letters[0].get(0),
            queues: queues.iter().map(queue).collect(),
            paused: pause.first().map(|row| row.get(0)),
        })
    }

    pub(crate) fn raw_spans(&self, source: &SourceConfig) -> Result<Vec<Span>> {
        messages::spans(&self.reader, &messages::partitions(self.topics(source), Topic::Raw))
    }

    /// What remains of the raw spans after all that is both stored and published.
    pub(crate) async fn unapplied(
        &self,
        source: &SourceConfig,
        mut spans: Vec<Span>,
    ) -> Result<Vec<Span>> {
        let sql = "select partition, stored from hookgate.offsets where source = $1";
        let rows = self.db.query(sql, &[(&source.name, Type::TEXT)]).await?;
        let stored: HashMap<i32, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        let partitions: Vec<_> = spans.iter().map(|(partition, _)| partition.clone()).collect();
        let published = self.reader.glance_at_group(&self.kafka.prefix, &partitions);
        let published = published.context("cannot read the group's offsets")?;
        for (((_, partition), span), published) in spans.iter_mut().zip(published) {
            let applied = published.min(stored.get(partition).copied()).unwrap_or(0);
            span.start = applied.clamp(span.start, span.end.max(span.start));
        }
        Ok(spans)
    }
}
