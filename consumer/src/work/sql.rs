//! The user's own statement, run once for each event.

use std::borrow::Cow;
use std::cell::Cell;
use std::error::Error;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use hookgate_core::config::{EventValue, Param, SqlConfig};
use hookgate_core::envelope::Action;
use hookgate_core::envelope::{Effect, Shape};
use hookgate_core::fields::Fields;
use hookgate_core::payload;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::Original;
use super::isolate::{Refusals, attempt};
use crate::Failure;
use hookgate_store::{Db, RESET_LIMITS};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// Statements sent without waiting for the earlier ones.
const PIPELINED: usize = 512;

pub struct Statement {
    pub config: SqlConfig,
    pub step: String,
    form_field: Option<String>,
}

/// A value that Postgres reads as it would a quoted literal, whatever type it infers.
#[derive(Debug)]
struct Literal<'a>(Option<Cow<'a, str>>);

impl ToSql for Literal<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        self.0.to_sql(&Type::TEXT, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl Statement {
    pub async fn prepare(
        db: &Db,
        config: &SqlConfig,
        form_field: Option<String>,
    ) -> Result<Self, Failure> {
        let step = format!("sql:{}", config.name);
        let prepared =
            db.prepare(&config.statement).await.map_err(|failure| failure.about(&step))?;
        let (used, given) = (prepared.params().len(), config.params.len());
        if used != given {
            return Err(Failure::deployment(format!(
                "{step}: the statement has {used} parameters, and `params` lists {given}"
            )));
        }
        Ok(Self { config: config.clone(), step, form_field })
    }

    pub async fn run(
        &self,
        db: &Db,
        events: &[Original<'_>],
        refusals: &mut Refusals<'_>,
    ) -> Result<(), Failure> {
        if events.is_empty() {
            return Ok(());
        }
        // Waiting for a lock is not the event's fault, so that runs out first and is retried.
        let millis =
            self.config.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0).as_millis().max(2);
        let limits = format!(
            "set local statement_timeout = {millis}; set local lock_timeout = {}",
            millis * 3 / 4
        );
        let (prepared, ()) =
            tokio::try_join!(biased; db.prepare(&self.config.statement), db.script(&limits))
                .map_err(|failure| failure.about(&self.step))?;

        let (mut start, mut length) = (0, PIPELINED);
        while start < events.len() {
            let part = &events[start..events.len().min(start + length)];
            let done = Cell::new(0);
            let run_all = async {
                let run = async |event| db.run_prepared(&prepared, self.values(event)).await;
                let mut results: FuturesOrdered<_> = part.iter().map(run).collect();
                while results.next().await.transpose()?.is_some() {
                    done.set(done.get() + 1);
                }
                Ok(())
            };
            (start, length) = match (attempt(db, run_all).await, done.get()) {
                (Ok(()), _) => (start + part.len(), PIPELINED),
                // A deferred constraint failed, for any of them.
                (Err(Failure::Data(_)), done) if done == part.len() && done > 1 => {
                    (start, done / 2)
                }
                // Those before the culprit were rolled back with it.
                (Err(Failure::Data(_) | Failure::Cancelled(_)), done)
                    if (1..part.len()).contains(&done) =>
                {
                    (start, done)
                }
                (Err(failure), _) => {
                    refusals.add(db, start, failure).await?;
                    (start + 1, PIPELINED / 16)
                }
            };
        }
        db.script(RESET_LIMITS).await
    }

    fn values<'a>(&self, &(delivery, outcome): &Original<'a>) -> Vec<Literal<'a>> {
        let envelope = delivery.envelope.event();
        let outcome = match delivery.envelope.action() {
            Some(Action::Redrive { outcome, .. }) => outcome,
            _ => outcome.name(),
        };
        let record = envelope.record.as_ref();
        let change =
            if let Effect::Change(change) = &envelope.effect { Some(change) } else { None };
        let fields = std::cell::LazyCell::new(|| {
            Fields::of(envelope, &delivery.body, self.form_field.as_deref())
        });
        let value = |param: &Param| -> Option<Cow<'a, str>> {
            Some(match param {
                Param::Field(pointer) => fields.as_ref()?.text(pointer)?.into(),
                Param::Value(EventValue::Body) => fields.as_ref()?.json().to_owned().into(),
                Param::Value(EventValue::EventId) => (*envelope.event_id).into(),
                Param::Value(EventValue::EventType) => (*envelope.event_type).into(),
                Param::Value(EventValue::Tenant) => (*record?.tenant).into(),
                Param::Value(EventValue::Kind) => (*record?.kind).into(),
                Param::Value(EventValue::RecordId) => (*record?.id).into(),
                Param::Value(EventValue::Version) => change?.version.to_string().into(),
                Param::Value(EventValue::Outcome) => outcome.into(),
                Param::Value(EventValue::ReceivedAt) => {
                    jiff::Timestamp::from_microsecond(envelope.received_us).ok()?.to_string().into()
                }
                Param::Value(EventValue::State) => {
                    let change = change.filter(|change| change.shape != Shape::Delete)?;
                    payload::read(&change.locator, &delivery.body).ok()?.state
                }
            })
        };
        self.config.params.iter().map(value).map(Literal).collect()
    }
}
