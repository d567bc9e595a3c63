//! Finds an event or a record, and says what became of it.

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Change, Clock, Outcome, header};
use hookgate_core::order::is_far_ahead;
use hookgate_kafka::{Scan, Span, Topic};
use hookgate_store::queries::jobs::{self, UnfinishedJob};
use hookgate_store::queries::ledger::{self, LedgerEvent};
use hookgate_store::queries::records::RecordRow;
use jiff::Timestamp;
use serde::Serialize;

use crate::dead_letters::{Filter, Letter};
use crate::history::History;
use crate::messages::{self, TopicMessage, header_of};
use crate::waiting::WaitingRow;
use crate::{Toolbox, records, timestamp};

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    /// How many of a record's latest events to show.
    pub history: u16,
    /// How many raw messages to read for an event's deliveries.
    pub search: i64,
}

impl Bounds {
    pub const DEFAULT: Self = Self { history: 10, search: 2000 };
}

#[derive(Default, Serialize)]
pub struct Trace {
    pub events: Vec<Event>,
    pub records: Vec<History>,
}

impl Trace {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.records.is_empty()
    }
}

#[derive(Serialize)]
pub struct Event {
    pub source: String,
    pub id: String,
    /// `None` until it is stored, and for a body that cannot be parsed.
    pub ledger: Option<LedgerEvent>,
    pub reason: String,
    pub deliveries: Vec<Delivery>,
    /// Whether the search for deliveries reached the end of the partition.
    pub has_all_deliveries: bool,
    pub body: Option<String>,
    pub jobs: Vec<UnfinishedJob>,
    pub dead_letters: Vec<Letter>,
    /// Those of its record.
    pub waiting_rows: Vec<WaitingRow>,
}

#[derive(Serialize)]
pub struct Delivery {
    pub partition: i32,
    pub offset: i64,
    pub received_at: Timestamp,
}

impl Toolbox {
    /// `text` is an event's ID, or a record's key or ID.
    pub async fn trace(
        &self,
        sources: &[&SourceConfig],
        text: &str,
        bounds: Bounds,
    ) -> Result<Trace> {
        let mut trace = Trace::default();
        for source in sources {
            trace.events.extend(self.stored_event(source, text, bounds.search).await?);
            for record in self.find_records(source, text).await? {
                trace.records.push(self.history(source, &record, bounds.history.into()).await?);
            }
        }
        if trace.is_empty() {
            for source in sources {
                trace.events.extend(self.unapplied_event(source, text, bounds.search).await?);
            }
        }
        Ok(trace)
    }

    async fn stored_event(
        &self,
        source: &SourceConfig,
        id: &str,
        search: i64,
    ) -> Result<Option<Event>> {
        let logged = ledger::find(&self.db, &source.name, &[id]).await?.remove(0);
        let filter = Filter {
            source: Some(source.name.clone()),
            event: Some(id.into()),
            ..Filter::default()
        };
        let dead_letters = self.dead_letters(&filter, 100).await?;
        let Some(logged) = logged else {
            let reason = "It is not in the ledger, only among the dead letters.";
            let event = Event { dead_letters, ..Event::new(source, id, reason.into()) };
            return Ok((!event.dead_letters.is_empty()).then_some(event));
        };

        let partition = (self.topics(source).name(Topic::Raw).to_owned(), logged.partition);
        let mut spans = messages::spans(&self.reader, &[partition])?;
        spans[0].1.start = spans[0].1.start.max(logged.offset);
        let (first, mut event) = self.deliveries(source, id, spans, search)?;
        let record = logged.record_key.as_ref().and_then(|key| records::of_key(source, key));
        let mut row = None;
        if let Some(record) = &record {
            row = self.row(source, record).await?;
            event.waiting_rows = self.waiting_rows_of(source, record).await?;
        }
        if row.as_ref().is_some_and(|row| row.erased) {
            event.body = None;
        }
        Ok(Some(Event {
            reason: reason(source, &logged, first.as_ref(), row.as_ref()),
            jobs: jobs::of_key(
                &self.db,
                source,
                logged.record_key.as_deref().unwrap_or(id),
                Some(id),
            )
            .await?,
            ledger: Some(logged),
            dead_letters,
            ..event
        }))
    }

    async fn unapplied_event(
        &self,
        source: &SourceConfig,
        id: &str,
        search: i64,
    ) -> Result<Option<Event>> {
        let spans = self.backlog(&[source]).await?;
        let (first, event) = self.deliveries(source, id, spans, search)?;
        let reason = "It is on the raw topic, and waits for a consumer.".into();
        Ok(first.map(|_| Event { reason, ..event }))
    }

    /// Reads the first `search` messages of each span, and returns the first delivery too.
    fn deliveries(
        &self,
        source: &SourceConfig,
        id: &str,
        mut spans: Vec<Span>,
        search: i64,
    ) -> Result<(Option<TopicMessage>, Event)> {
        let mut event = Event::new(source, id, String::new());
        event.has_all_deliveries = spans.iter().all(|(_, span)| span.end - span.start <= search);
        for (_, span) in &mut spans {
            span.end = span.end.min(span.start.saturating_add(search));
        }
        let (mut scan, mut first) = (Scan::new(&self.reader, &spans)?, None);
        while let Some(message) = scan.next_message()? {
            if header_of(&message, header::ID) == Some(id.as_bytes())
                && let Some(delivery) = TopicMessage::read(&message)
            {
                let TopicMessage { partition, offset, .. } = delivery;
                let received_at = timestamp(delivery.envelope.received_us);
                event.deliveries.push(Delivery { partition, offset, received_at });
                first.get_or_insert(delivery);
            }
        }
        event.body = first.as_ref().map(|first| String::from_utf8_lossy(&first.body).into_owned());
        Ok((first, event))
    }
}

impl Event {
    fn new(source: &SourceConfig, id: &str, reason: String) -> Self {
        Self {
            source: source.name.clone(),
            id: id.into(),
            ledger: None,
            reason,
            deliveries: Vec::new(),
            has_all_deliveries: false,
            body: None,
            jobs: Vec::new(),
            dead_letters: Vec::new(),
            waiting_rows: Vec::new(),
        }
    }
}

fn reason(
    source: &SourceConfig,
    event: &LedgerEvent,
    raw: Option<&TopicMessage>,
    row: Option<&RecordRow>,
) -> String {
    let change = raw.and_then(|raw| Some(raw.envelope.event().change()?.1));
    let is_ahead = |change: &Change<'_>| {
        change.clock == Clock::Time
            && is_far_ahead(change.version, event.received_at.as_microsecond())
    };
    let version = change.map(|change| change.version);
    let version =
        version.map_or("Its version".into(), |version| format!("Its version, {version},"));
    let now = match row {
        Some(row) if row.erased => " The record has been erased.".into(),
        Some(row) if row.event_id == event.id => " The row holds it now.".into(),
        Some(row) => format!(" The row now has version {}, from {}.", row.version, row.event_id),
        None => String::new(),
    };
    let why = match Outcome::from_name(&event.outcome) {
        Some(Outcome::Applied) => "It changed the row.".into(),
        Some(Outcome::Stale) if change.is_some_and(is_ahead) => {
            "It is dated more than a day after its arrival, so any plausible date beats it.".into()
        }
        Some(Outcome::Stale) => format!("{version} did not beat the row's."),
        Some(Outcome::DeadLetter) => "It was published, but its state could not be stored.".into(),
        Some(Outcome::Erased) => "It was neither stored, published nor handled.".into(),
        Some(Outcome::Done) => format!("It comes from the command {}.", event.event_type),
        Some(Outcome::NoRecord) | None => {
            let again = raw.map(|raw| source.identify_again(&raw.envelope, &raw.body));
            let missed = again.iter().flatten().flat_map(|event| event.missed.iter());
            match &missed.map(|selector| selector.name()).collect::<Vec<_>>()[..] {
                [] => "It was published, and had no state for a row.".into(),
                names => format!("It made no row. Today's config finds no {}.", names.join(" or ")),
            }
        }
    };
    why + &now
}
