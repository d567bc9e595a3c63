//! Writes a folded batch: records, ledger, the user's steps, dead letters, jobs and offsets.

use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Effect, Envelope, Outcome};
use hookgate_store::jobs::NewJob;
use hookgate_store::statements::Prepared;
use hookgate_store::tables::{Fate, RowKey};
use hookgate_store::{Db, Error, column, ledger, records};

use super::fold::{Fold, RecordKey, key_of};
use super::load::stored_key;
use super::operations;
use super::routes::{self, First};
use super::steps::{DueRows, StepRunner};
use crate::delivery::Class;
use crate::policy::Halt;

/// Each uses savepoints, and Postgres slows every session once a transaction has over 64.
const MAX_SEGMENTS: usize = 32;

/// A batch is written in segments. It is one segment, unless the source's statements look at rows:
/// then each event that has a statement ends one, so that it sees what it would see live.
pub struct BatchWriter<'a> {
    pub db: &'a Db,
    pub sources: &'a [SourceConfig],
    pub fold: Fold<'a>,
    /// Only in a batch of one source that has tables or SQL.
    pub runner: Option<StepRunner<'a>>,
    pub jobs: Vec<NewJob<'a>>,
}

impl<'a> BatchWriter<'a> {
    /// It may leave deliveries unfolded, for the next batch.
    pub async fn write(&mut self, prepared: Option<&Prepared<'_>>) -> Result<(), Halt> {
        let in_step = self.runner.as_ref().filter(|runner| runner.statements_see_rows());
        let in_step = in_step.map(|runner| runner.steps.clone());
        for _ in 0..MAX_SEGMENTS {
            let (start, batch) = (self.fold.outcomes.len(), self.fold.batch);
            if start == batch.len() {
                break;
            }
            let mut firsts = Vec::new();
            while let Some(index) = self.fold.advance() {
                let Some(outcome) = self.fold.outcome_to_act_on(index) else { continue };
                let first = (&batch[index], outcome);
                firsts.push(first);
                let mut statements = in_step.iter().flat_map(|steps| &steps.statements);
                if statements.any(|statement| routes::runs_statement(statement, first)) {
                    break;
                }
            }
            let source = &self.sources[batch[start].lane.source_index];
            match batch[start].class {
                Class::Erasure => {
                    let keys = column(&firsts, |(erasure, _)| erasure.envelope.key());
                    operations::scrub(self.db, source, &keys).await?;
                }
                Class::Operation => operations::take_letters(self.db, source, &mut firsts).await?,
                Class::Event | Class::TooNew => {}
            }
            self.write_rows(&firsts).await?;
            if let Some((runner, prepared)) = self.runner.as_mut().zip(prepared) {
                runner
                    .run_statements(prepared, &firsts, in_step.is_none() && firsts.len() > 1)
                    .await?;
            }
            for first in firsts {
                let work = &self.sources[first.0.lane.source_index].work;
                routes::open_jobs(work, first, || self.fold.row_of(first.0), &mut self.jobs);
            }
        }
        Ok(())
    }

    /// A record that was changed and then deleted is written twice, if a table keeps deleted rows.
    /// That table then has its last values, as it would live.
    async fn write_rows(&mut self, firsts: &[First<'a>]) -> Result<(), Halt> {
        let mut keys = std::mem::take(&mut self.fold.unwritten);
        // In the order of their keys, against deadlocks.
        keys.sort_unstable();
        self.write_records(&keys).await?;
        // Before the tables, whose lock another batch may hold while it waits for one of these.
        self.write_ledger().await?;
        self.write_tables(firsts).await?;

        let mut twice = Vec::new();
        for key in keys {
            let slot = self.fold.rows.get_mut(&key).expect("it was changed");
            (slot.is_in_postgres, slot.is_unwritten) = (true, false);
            twice.extend(slot.last_live.take().map(|_| key));
        }
        if !twice.is_empty() {
            self.write_records(&twice).await?;
            let is_deleted = |first: &&First<'a>| {
                key_of(first.0).is_some_and(|key| twice.binary_search(&key).is_ok())
            };
            self.write_tables(&firsts.iter().filter(is_deleted).copied().collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    }

    async fn write_records(&self, keys: &[RecordKey<'a>]) -> Result<(), Error> {
        let (mut new, mut existing) = (Vec::new(), Vec::new());
        for slot in keys.iter().map(|key| &self.fold.rows[key]) {
            let key = stored_key(&self.fold.batch[slot.changed_at.expect("it was changed")]);
            let rows = if slot.is_in_postgres { &mut existing } else { &mut new };
            rows.push((key, slot.last_live.as_deref().unwrap_or(&slot.stored)));
        }
        records::write_all(self.db, &new, &existing).await
    }

    async fn write_ledger(&mut self) -> Result<(), Error> {
        let Fold { batch, new, outcomes, .. } = &mut self.fold;
        // In the order of their keys, against deadlocks.
        new.sort_unstable_by_key(|&index| {
            (batch[index].lane.source_index, &*batch[index].envelope.event_id)
        });
        let entries =
            new.drain(..).filter_map(|index| Some(batch[index].ledger_entry(outcomes[index]?)));
        ledger::insert(self.db, &entries.collect::<Vec<_>>(), ledger::OnConflict::Fail).await
    }

    async fn write_tables(&mut self, firsts: &[First<'a>]) -> Result<(), Halt> {
        let Some(runner) =
            self.runner.as_mut().filter(|runner| !runner.steps.tables.list.is_empty())
        else {
            return Ok(());
        };
        let mut due = DueRows::new();
        for &first in firsts {
            let Some(slot) = key_of(first.0).and_then(|key| self.fold.rows.get(&key)) else {
                continue;
            };
            let (record, stored) =
                (stored_key(first.0).1, slot.last_live.as_deref().unwrap_or(&slot.stored));
            for (index, table) in runner.steps.tables.list.iter().enumerate() {
                let takes_it_now = slot.last_live.is_none() || table.config.deleted.is_some();
                if takes_it_now && routes::writes_table(table, first, &record.kind, stored) {
                    due.insert((index, RowKey::of(record)), (Fate::of(stored), first.0));
                }
            }
        }
        // A batch that has been made small for slow rows must not take many more along.
        let may_wake = 4 * due.len() + 16;
        runner.write_rows(due, may_wake).await
    }

    /// The providers' deliveries that are being stored, each with its source and what became of it.
    pub fn tallies(&self) -> impl Iterator<Item = (&'a str, &'static str, &'a Envelope<'a>)> {
        let all = self.fold.batch.iter().zip(&self.fold.outcomes);
        all.filter(|(delivery, _)| !delivery.is_stored()).filter_map(|(delivery, outcome)| {
            let name = match delivery.envelope.effect {
                Effect::Operation(_) => return None,
                Effect::Unparseable(_) => Outcome::DeadLetter.name(),
                _ => outcome.map_or("duplicate", Outcome::name),
            };
            Some((&delivery.lane.source[..], name, &delivery.envelope))
        })
    }
}
