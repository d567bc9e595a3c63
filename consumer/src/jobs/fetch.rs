//! Asks the provider's API for a record, and puts the answer on `.raw` like any other event.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use hookgate_core::config::{Api, Config, ConfigError, ExposeSecret, SecretString};
use hookgate_core::envelope::{Change, Clock, Effect, Envelope, FETCHED_TYPE_PREFIX, Shape};
use hookgate_core::fields::{Fields, state_locator};
use hookgate_core::json::Pointer;
use hookgate_core::order::latest_plausible;
use hookgate_core::payload;
use hookgate_core::record::Record;
use hookgate_core::source::{Unit, parse_counter, parse_time};
use hookgate_kafka::{Kafka, Message, Producer, Reader, Receipt, Spreads, Topics};
use hookgate_store::jobs::{self, Job};
use hookgate_store::{SharedDb, micros_of, records};
use parking_lot::Mutex;
use rdkafka::error::KafkaResult;
use reqwest::header::HeaderValue;
use reqwest::{Client, RequestBuilder, StatusCode};

use super::http::{self, FailedCall};

const QUEUE_BYTES: usize = 256 << 20;

pub struct Fetcher {
    source_index: usize,
    api: Api,
    form_field: Option<String>,
    client: Client,
    token: Option<SecretString>,
    tokens: HashMap<String, SecretString>,
}

/// Puts the answers of every source's API on `.raw`.
pub struct RawProducer {
    kafka: Kafka,
    /// Made when first needed, and again after a failure.
    producer: Mutex<Option<Arc<(Producer, Spreads)>>>,
}

impl RawProducer {
    pub fn new(kafka: &Kafka) -> Self {
        Self { kafka: kafka.clone(), producer: Mutex::default() }
    }

    async fn open(&self) -> KafkaResult<Arc<(Producer, Spreads)>> {
        let kafka = self.kafka.clone();
        let open = move || {
            let producer = Producer::new(&kafka.idempotent_producer(QUEUE_BYTES))?;
            Ok(Arc::new((producer, Reader::for_lookups(&kafka)?.spreads(&kafka)?)))
        };
        tokio::task::spawn_blocking(open).await.expect("opening does not panic")
    }

    async fn send(
        &self,
        topics: &Topics,
        envelope: &Envelope<'_>,
        body: &[u8],
    ) -> Result<(), String> {
        let send = async {
            let held = self.producer.lock().clone();
            let held = match held {
                Some(held) => held,
                None => self.open().await?,
            };
            *self.producer.lock() = Some(held.clone());
            let ((producer, spreads), receipt) = (&*held, Receipt::default());
            producer.send(Message::raw(topics, spreads, envelope, body), &receipt);
            receipt.confirmed().await
        };
        send.await.map_err(|error| {
            *self.producer.lock() = None;
            format!("Kafka: {error}")
        })
    }
}

impl Fetcher {
    pub fn new(
        config: &Config,
        source_index: usize,
        api: &Api,
        client: Client,
    ) -> Result<Self, ConfigError> {
        let key = format!("sources.{}.api.token", config.sources[source_index].name);
        let read = |secret| config.origin.secret(&key, secret);
        let tokens = api.tokens.iter().map(|(tenant, token)| Ok((tenant.clone(), read(token)?)));
        Ok(Self {
            source_index,
            api: api.clone(),
            form_field: config.sources[source_index].work.form_field.clone(),
            client,
            token: api.token.as_ref().map(read).transpose()?,
            tokens: tokens.collect::<Result<_, _>>()?,
        })
    }

    /// One fetch answers every signal that the API has had time to catch up with. Returns the last.
    pub async fn call(
        &self,
        db: &SharedDb,
        producer: &RawProducer,
        first: &Job,
    ) -> Result<i64, FailedCall> {
        let topics = &producer.kafka.topics[self.source_index];
        let prompt = first.envelope()?;
        // A version far in the future would make every honest answer look old. A counter is no date.
        let counts = matches!(&prompt.effect, Effect::Change(change) if change.clock == Clock::Counter)
            || matches!(self.api.version, Some((_, Clock::Counter)));
        let highest =
            if counts { i64::MAX } else { latest_plausible(micros_of(SystemTime::now())) };
        let record = prompt.record.ok_or("the event has no record".to_owned())?;
        let key = [(&topics.source[..], &record)];
        let read = db.transaction(async |db| {
            tokio::try_join!(
                jobs::last_aged(db, first, self.api.delay, highest),
                records::find(db, &key)
            )
        });
        let (Some((last, signalled)), found) = read.await.map_err(|error| error.to_string())?
        else {
            return Ok(first.id);
        };
        let row = found.first().map(|found| (found.stored.row.stamp.0, found.stored.row.deleted));
        // The highest version is a final delete, and no date.
        let row = row.filter(|(version, _)| *version <= highest || *version == i64::MAX);
        if row.is_some_and(|(version, deleted)| {
            deleted && signalled.is_some_and(|signalled| signalled <= version)
        }) {
            return Ok(last.id);
        }

        let signal = last.envelope()?;
        let answer =
            http::send(self.request(&signal, &record, &last.body)?, topics.max_body).await?;
        let is_gone = matches!(answer.status, StatusCode::NOT_FOUND | StatusCode::GONE);
        let body = if is_gone { b"{}".to_vec() } else { answer.successful()? };
        if body.len() > topics.max_body {
            return Err("the answer is larger than max_body".to_owned().into());
        }
        let known = (signalled, row.map(|(version, _)| version));
        let envelope = Envelope {
            event_id: format!("fetch-{:032x}", fastrand::u128(..)).into(),
            event_type: fetched_type(&signal.event_type).into(),
            received_us: micros_of(SystemTime::now()),
            content_type: "application/json".into(),
            effect: Effect::Change(self.change(
                &signal,
                &record,
                known,
                (!is_gone).then_some(&body),
            )?),
            record: Some(record),
            kept: Vec::new(),
        };
        producer.send(topics, &envelope, &body).await?;
        Ok(last.id)
    }

    fn request(
        &self,
        signal: &Envelope<'_>,
        record: &Record<'_>,
        body: &[u8],
    ) -> Result<RequestBuilder, String> {
        let fields = Fields::of(signal, body, self.form_field.as_deref());
        let path = self
            .api
            .path_for(signal)
            .ok_or("the config has no API path for this kind of record")?;
        let path = path.fill(record, |pointer| fields.as_ref()?.text(pointer))?;
        // A tenant reaches the address only as a key of `tokens`, so only if the config has it.
        let (tenant, token) = match self.tokens.get_key_value(&*record.tenant) {
            Some((tenant, token)) => (&tenant[..], Some(token)),
            None if self.token.is_some() || self.tokens.is_empty() => ("", self.token.as_ref()),
            None => return Err(format!("api.tokens has none for the tenant {:?}", record.tenant)),
        };
        let mut request = self.client.get(self.api.url.replace("{tenant}", tenant) + &path);
        for (name, template) in &self.api.headers {
            let lacks = |hole, is_missing: bool| is_missing && template.contains(hole);
            if lacks("{token}", token.is_none()) || lacks("{tenant}", record.tenant.is_empty()) {
                continue;
            }
            let token = token.map_or("", |token| token.expose_secret());
            let pieces: Vec<_> = template
                .split("{token}")
                .map(|piece| piece.replace("{tenant}", &record.tenant))
                .collect();
            let mut value = HeaderValue::from_str(&pieces.join(token))
                .map_err(|_| format!("the token or tenant cannot go in the header {name}"))?;
            value.set_sensitive(pieces.len() > 1);
            request = request.header(name, value);
        }
        Ok(request.timeout(self.api.pace.timeout.0))
    }

    /// `known` is the highest version among the signals, and the row's. `body` is `None` for a 404.
    fn change(
        &self,
        signal: &Envelope<'_>,
        record: &Record<'_>,
        (signalled, stored): (Option<i64>, Option<i64>),
        body: Option<&Vec<u8>>,
    ) -> Result<Change<'static>, String> {
        let locator = state_locator(self.api.state_of(&record.kind));
        let state = body.map(|body| payload::read(&locator, body)).transpose();
        let state = state.map_err(|error| format!("in the answer, {error}"))?.map(Fields::from);
        let field = |pointer: &Pointer| state.as_ref()?.text(pointer);
        let is_deleted = state.is_none()
            || self.api.deleted.as_ref().and_then(field).is_some_and(|flag| flag == "true");

        let is_guess =
            matches!(&signal.effect, Effect::Change(change) if change.clock == Clock::Guess);
        let version = self.api.version.as_ref().filter(|_| !is_guess);
        let own = version.filter(|_| !is_deleted).and_then(|(pointer, clock)| match clock {
            Clock::Counter => parse_counter(&field(pointer)?),
            _ => parse_time(&field(pointer)?, Unit::Auto),
        });
        if own.is_some() && own < signalled {
            return Err("the API still answers with an older version than its event had".into());
        }
        // An answer without a version is at least as new as all that came before the request.
        let counts = matches!(version, Some((_, Clock::Counter)));
        let at_least = signalled.unwrap_or(if counts { 0 } else { signal.received_us });
        Ok(Change {
            shape: if is_deleted { Shape::Delete } else { Shape::Snapshot },
            clock: Clock::Fetched,
            version: own.unwrap_or(at_least.max(stored.unwrap_or(i64::MIN))),
            rank: 0,
            locator: locator.into(),
        })
    }
}

fn fetched_type(signal_type: &str) -> String {
    let text = format!("{FETCHED_TYPE_PREFIX}{signal_type}");
    text[..text.floor_char_boundary(hookgate_core::record::MAX_ID_BYTES)].to_owned()
}
