//! Redrives and discards dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use anyhow::{Context, Result};
use hookgate_core::config::{FETCH_QUEUE, SourceConfig};
use hookgate_core::envelope::Action;
use hookgate_core::envelope::{Effect, Envelope, Outcome};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::dead_letters::{Filter, MATCHES};
use crate::outbox::{CHUNK_BYTES, CHUNK_MESSAGES, Outbox};
use crate::{Manner, Report, Toolbox};

struct Stored {
    /// Differs each time that the event fails.
    identity: String,
    step: String,
    outcome: String,
    event: Envelope<'static>,
    body: Vec<u8>,
}

impl Stored {
    fn of(row: &Row) -> Result<Self> {
        let damaged = || format!("the headers of dead letter {} are damaged", row.get::<_, i64>(0));
        let headers: BTreeMap<String, String> =
            serde_json::from_str(row.get("headers")).with_context(damaged)?;
        let headers = headers.iter().map(|(name, value)| (&name[..], value.as_bytes()));
        let outcome: Option<&str> = row.get("outcome");
        Ok(Self {
            identity: row.get("identity"),
            step: row.get("step"),
            outcome: outcome.unwrap_or(Outcome::Applied.name()).into(),
            event: Envelope::from_headers(headers).with_context(damaged)?.into_owned(),
            body: row.get("body"),
        })
    }

    async fn discard(self, outbox: &mut Outbox<'_>) -> Result<()> {
        let event = Envelope { effect: Effect::None, kept: Vec::new(), ..self.event };
        outbox
            .send(&[&self.identity], Action::Discard { step: self.step.into() }, event, Vec::new())
            .await
    }

    async fn redrive(mut self, source: &SourceConfig, outbox: &mut Outbox<'_>) -> Result<()> {
        if self.step == "parse" {
            return self.parse_again(source, outbox).await;
        }
        if !has_step(source, &self.step) {
            let why = "Some letters are of a step that this config lacks; they stay.";
            outbox.report.fall_short("unknown_step", 1, why);
            return Ok(());
        }
        // The selectors may be what was mended.
        if self.step == "record"
            && let Some(again) = crate::reading::identify_again(source, &self.event, &self.body)
            && again.record == self.event.record
        {
            self.event.effect = again.effect;
        }
        let action = Action::Redrive { step: self.step.into(), outcome: self.outcome };
        outbox.send(&[&self.identity], action, self.event, self.body).await
    }

    /// It never became an event, so if it parses now it enters as one.
    async fn parse_again(self, source: &SourceConfig, outbox: &mut Outbox<'_>) -> Result<()> {
        let events = source.identify_again(&self.event, &self.body);
        if events
            .first()
            .is_none_or(|event| matches!(event.envelope.effect, Effect::Unparseable(_)))
        {
            let why = "Some bodies still cannot be parsed; their letters stay.";
            outbox.report.fall_short("still_unparseable", 1, why);
            return Ok(());
        }
        for event in events {
            outbox.push(event.envelope, event.body.into_owned()).await?;
        }
        // The letter must not go before its events are safe.
        outbox.drain().await?;
        self.discard(outbox).await
    }
}

fn has_step(source: &SourceConfig, step: &str) -> bool {
    let work = &source.work;
    match step.split_once(':') {
        Some(("table", name)) => work.tables.iter().any(|table| table.name == name),
        Some(("sql", name)) => work.sql.iter().any(|sql| sql.name == name),
        Some(("handler", name)) => work.handlers.iter().any(|handler| handler.name == name),
        _ => step == "record" || (step == FETCH_QUEUE && work.api.is_some()),
    }
}

impl Toolbox {
    /// Runs each matching letter's step again, and that step alone.
    pub async fn redrive(
        &self,
        source: &SourceConfig,
        filter: &Filter,
        manner: Manner,
    ) -> Result<Report> {
        let mut outbox = Outbox::new(self, source, "redrive", manner)?;
        let (mut steps, mut newest) = (BTreeSet::new(), SystemTime::UNIX_EPOCH);
        let last_id = self
            .each_letter(source, filter, &mut outbox, async |letter, outbox| {
                steps.insert(letter.step.clone());
                newest = newest.max(hookgate_store::time_of(letter.event.received_us));
                letter.redrive(source, outbox).await
            })
            .await?;
        if outbox.settle().await? {
            let sql = "select count(*) from hookgate.dead_letters
                       where id > $1 and source = $2 and step = any($3) and received_at <= $4";
            let steps: Vec<_> = steps.iter().collect();
            let params = [
                (&last_id as _, Type::INT8),
                (&source.name as _, Type::TEXT),
                (&steps as _, Type::TEXT_ARRAY),
                (&newest as _, Type::TIMESTAMPTZ),
            ];
            let failed: i64 = self.db.query(sql, &params).await?[0].get(0);
            let why = "Some failed again; `hookgate dead-letters list` has their new reasons.";
            outbox.report.fall_short("failed_again", failed as u64, why);
        }
        if steps.iter().any(|step| step == FETCH_QUEUE || step.starts_with("handler:")) {
            let note = "Handler calls and fetches run as jobs; `hookgate status` shows them.";
            outbox.report.notes.push(note.into());
        }
        Ok(outbox.report)
    }

    pub async fn discard(
        &self,
        source: &SourceConfig,
        filter: &Filter,
        manner: Manner,
    ) -> Result<Report> {
        let mut outbox = Outbox::new(self, source, "discard", manner)?;
        let discard = async |letter: Stored, outbox: &mut Outbox<'_>| letter.discard(outbox).await;
        self.each_letter(source, filter, &mut outbox, discard).await?;
        outbox.finish().await
    }

    /// Oldest first, up to the last that existed at the start, whose ID it returns.
    async fn each_letter<'a>(
        &self,
        source: &SourceConfig,
        filter: &Filter,
        outbox: &mut Outbox<'a>,
        mut each: impl AsyncFnMut(Stored, &mut Outbox<'a>) -> Result<()>,
    ) -> Result<i64> {
        let filter = Filter { source: Some(source.name.clone()), ..filter.clone() };
        let last = "select coalesce(max(id), 0) from hookgate.dead_letters";
        let last_id: i64 = self.db.query(last, &[]).await?[0].get(0);
        let sql = format!(
            "select id, step, headers::text, body, concat_ws(' ', id, extract(epoch from failed_at)) as identity,
                    (select outcome from hookgate.events e where (e.source, e.id) = (d.source, d.event_id)) as outcome
             from (select *, sum(octet_length(body)) over (order by id) - octet_length(body) as before
                   from (select * from hookgate.dead_letters d where {MATCHES} and id > $9 and id <= $10
                         order by id limit {CHUNK_MESSAGES}) d) d
             where before < {CHUNK_BYTES} order by id"
        );
        let mut after = 0;
        outbox.report.count("matched", 0);
        loop {
            let rows = self.query_letters(&sql, &filter, &[after, last_id]).await?;
            let Some(last) = rows.last() else { break };
            after = last.get(0);
            outbox.report.count("matched", rows.len() as u64);
            for row in &rows {
                each(Stored::of(row)?, outbox).await?;
            }
            outbox.progress(|| format!("at letter {after} of {last_id}"));
        }
        if after == 0 {
            outbox.report.complete = false;
            outbox.report.notes.push("No dead letter matches.".into());
        }
        Ok(last_id)
    }
}
