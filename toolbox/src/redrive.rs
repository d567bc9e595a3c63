//! Redrives and discards dead letters.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Effect, Envelope, Outcome, Step};
use hookgate_store::queries::dead_letters::{self, Filter, LetterToRetry, Page};

use crate::Toolbox;
use crate::outbox::{CHUNK_BYTES, CHUNK_MESSAGES, Outbox, RunOptions};
use crate::reading::identify_again;
use crate::report::Report;

struct FailedStep {
    /// Differs each time that the event fails.
    identity: String,
    step: Step,
    outcome: String,
    event: Envelope<'static>,
    body: Vec<u8>,
}

impl FailedStep {
    fn of(letter: LetterToRetry) -> Result<Self> {
        let LetterToRetry { id, identity, step, outcome, headers, body } = letter;
        let event = Envelope::from_json(&headers)
            .with_context(|| format!("the headers of dead letter {id} are damaged"))?;
        let outcome = outcome.unwrap_or_else(|| Outcome::Applied.name().into());
        Ok(Self { identity, step, outcome, event, body })
    }

    async fn discard(self, outbox: &mut Outbox<'_>) -> Result<()> {
        let event = Envelope { effect: Effect::None, kept: Vec::new(), ..self.event };
        outbox.send(&[&self.identity], Action::Discard { step: self.step }, event, Vec::new()).await
    }

    async fn redrive(mut self, source: &SourceConfig, outbox: &mut Outbox<'_>) -> Result<()> {
        if self.step == Step::Parse {
            return self.parse_again(source, outbox).await;
        }
        if !source.work.has_step(&self.step) {
            let why = "Some letters are of a step that this config lacks; they stay.";
            outbox.report.fall_short("unknown_step", 1, why);
            return Ok(());
        }
        // The operator may have mended a selector, so the body is read again.
        if self.step == Step::Record
            && let Some(again) = identify_again(source, &self.event, &self.body)
            && again.record == self.event.record
        {
            self.event.effect = again.effect;
        }
        let action = Action::Redrive { step: self.step, outcome: self.outcome };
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

impl Toolbox {
    /// Runs each matching letter's step again, and that step alone.
    pub async fn redrive(
        &self,
        source: &SourceConfig,
        filter: &Filter,
        options: RunOptions,
    ) -> Result<Report> {
        let mut outbox = Outbox::new(self, source, "redrive", options)?;
        let (mut steps, mut newest_us) = (BTreeSet::new(), 0);
        let last_id = self
            .each_letter(source, filter, &mut outbox, async |letter, outbox| {
                steps.insert(letter.step.clone());
                newest_us = newest_us.max(letter.event.received_us);
                letter.redrive(source, outbox).await
            })
            .await?;
        if outbox.settle().await? {
            let failed =
                dead_letters::count_newer(&self.db, &source.name, last_id, &steps, newest_us)
                    .await?;
            let why = "Some failed again; `hookgate dead-letters list` has their new reasons.";
            outbox.report.fall_short("failed_again", failed, why);
        }
        if steps.iter().any(|step| matches!(step, Step::Fetch | Step::Handler(_))) {
            let note = "Handler calls and fetches run as jobs; `hookgate status` shows them.";
            outbox.report.notes.push(note.into());
        }
        Ok(outbox.report)
    }

    pub async fn discard(
        &self,
        source: &SourceConfig,
        filter: &Filter,
        options: RunOptions,
    ) -> Result<Report> {
        let mut outbox = Outbox::new(self, source, "discard", options)?;
        let discard =
            async |letter: FailedStep, outbox: &mut Outbox<'_>| letter.discard(outbox).await;
        self.each_letter(source, filter, &mut outbox, discard).await?;
        outbox.finish().await
    }

    /// Visits the matching letters, oldest first, but none that appear meanwhile. Returns the
    /// highest ID that any letter had at the start.
    async fn each_letter<'a>(
        &self,
        source: &SourceConfig,
        filter: &Filter,
        outbox: &mut Outbox<'a>,
        mut each: impl AsyncFnMut(FailedStep, &mut Outbox<'a>) -> Result<()>,
    ) -> Result<i64> {
        let filter = Filter { source: Some(source.name.clone()), ..filter.clone() };
        let last_id = dead_letters::last_id(&self.db).await?;
        let mut after = 0;
        outbox.report.count("matched", 0);
        loop {
            let page = Page {
                after_id: after,
                last_id,
                max_letters: CHUNK_MESSAGES,
                max_bytes: CHUNK_BYTES,
            };
            let letters = dead_letters::to_retry(&self.db, &filter, page).await?;
            let Some(last) = letters.last() else { break };
            after = last.id;
            outbox.report.count("matched", letters.len() as u64);
            for letter in letters {
                each(FailedStep::of(letter)?, outbox).await?;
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
