//! Finds an event or a record, and says what became of it.

use anyhow::Result;
use hookgate_core::config::{FETCH_QUEUE, SourceConfig};
use hookgate_core::envelope::{Outcome, header};
use hookgate_kafka::{Scan, Span, Topic};
use hookgate_store::jobs::digest as chain_of;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::types::Type;

use crate::dead_letters::{Filter, Letter};
use crate::history::{History, Logged, Row};
use crate::messages::{self, TopicMessage, header_of};
use crate::{Toolbox, records, time_in, timestamp};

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
    pub ledger: Option<Logged>,
    pub reason: String,
    pub deliveries: Vec<Delivery>,
    /// Whether the search for deliveries reached the end of the partition.
    pub has_all_deliveries: bool,
    pub body: Option<String>,
    pub jobs: Vec<Job>,
    pub dead_letters: Vec<Letter>,
}

#[derive(Serialize)]
pub struct Delivery {
    pub partition: i32,
    pub offset: i64,
    pub received_at: Timestamp,
}

#[derive(Serialize)]
pub struct Job {
    pub queue: String,
    pub event_id: String,
    pub attempts: i32,
    /// `None` while an earlier job of its record is unfinished.
    pub run_at: Option<Timestamp>,
    pub last_error: Option<String>,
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
                trace.events.extend(self.waiting_event(source, text, bounds.search).await?);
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
        let sql = "select * from hookgate.events where (source, id) = ($1, $2)";
        let rows = self.db.query(sql, &[(&source.name, Type::TEXT), (&id, Type::TEXT)]).await?;
        let filter = Filter {
            source: Some(source.name.clone()),
            event: Some(id.into()),
            ..Filter::default()
        };
        let dead_letters = self.dead_letters(&filter, 100).await?;
        let Some(logged) = rows.first().map(Logged::of) else {
            let reason = "It is not in the ledger, only among the dead letters.";
            let event = Event { dead_letters, ..Event::new(source, id, reason.into()) };
            return Ok((!event.dead_letters.is_empty()).then_some(event));
        };

        let partition = (self.topics(source).name(Topic::Raw).to_owned(), logged.partition);
        let mut spans = messages::spans(&self.reader, &[partition])?;
        spans[0].1.start = spans[0].1.start.max(logged.offset);
        let (first, mut event) = self.deliveries(source, id, spans, search)?;
        let record = logged.record_key.as_ref().and_then(|key| records::of_key(source, key));
        let row = match &record {
            Some(record) => self.row(source, record).await?,
            None => None,
        };
        if row.as_ref().is_some_and(|row| row.erased) {
            event.body = None;
        }
        Ok(Some(Event {
            reason: reason(source, &logged, first.as_ref(), row.as_ref()),
            jobs: self.jobs(source, logged.record_key.as_deref().unwrap_or(id), Some(id)).await?,
            ledger: Some(logged),
            dead_letters,
            ..event
        }))
    }

    async fn waiting_event(
        &self,
        source: &SourceConfig,
        id: &str,
        search: i64,
    ) -> Result<Option<Event>> {
        let spans = self.unapplied(source, self.raw_spans(source)?).await?;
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
                && let Some(entry) = TopicMessage::read(&message)
            {
                let TopicMessage { partition, offset, .. } = entry;
                let received_at = timestamp(entry.envelope.received_us);
                event.deliveries.push(Delivery { partition, offset, received_at });
                first.get_or_insert(entry);
            }
        }
        event.body = first.as_ref().map(|first| String::from_utf8_lossy(&first.body).into_owned());
        Ok((first, event))
    }

    /// The first unfinished jobs under a Kafka key, of one event or of all.
    pub(crate) async fn jobs(
        &self,
        source: &SourceConfig,
        key: &str,
        event_id: Option<&str>,
    ) -> Result<Vec<Job>> {
        let queues = source.work.handlers.iter().map(|handler| &handler.name[..]);
        let chain = |queue| chain_of([&source.name, queue, key]).to_vec();
        let chains: Vec<_> = queues.chain([FETCH_QUEUE]).map(chain).collect();
        let sql = "select j.* from unnest($1) k (chain),
                   lateral (select queue, event_id, attempts, run_at, last_error from hookgate.jobs j
                            where j.chain = k.chain and coalesce(event_id = $2, true) order by id limit 10) j";
        let rows =
            self.db.query(sql, &[(&chains, Type::BYTEA_ARRAY), (&event_id, Type::TEXT)]).await?;
        let job = |row: &tokio_postgres::Row| Job {
            queue: row.get(0),
            event_id: row.get(1),
            attempts: row.get(2),
            run_at: row.get::<_, Option<std::time::SystemTime>>(3).map(|_| time_in(row, "run_at")),
            last_error: row.get(4),
        };
        Ok(rows.iter().map(job).collect())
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
        }
    }
}

fn reason(
    source: &SourceConfig,
    event: &Logged,
    raw: Option<&TopicMessage>,
    row: Option<&Row>,
) -> String {
    let version = raw.and_then(|raw| Some(raw.envelope.event().change()?.1.version));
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
