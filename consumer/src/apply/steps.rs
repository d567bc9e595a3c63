//! Runs a source's tables and statements inside a transaction. What fails for one event is undone
//! and becomes a dead letter, unless the policy finds the step broken.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Effect, Envelope, Step};
use hookgate_core::record::Record;
use hookgate_store::dead_letters::DeadLetter;
use hookgate_store::ledger::Position;
use hookgate_store::statements::{Call, Prepared};
use hookgate_store::steps::Steps;
use hookgate_store::tables::{Fate, Limits, RowKey, Target, Written};
use hookgate_store::{Cause, Db, Refusal, column, records};
use parking_lot::Mutex;

use super::notes::{Evidence, Notes, Running};
use super::routes::{First, reruns, runs_statement};
use super::values::values;
use crate::delivery::Delivery;
use crate::policy::{self, Case, Halt, MAX_LOST_CONNECTIONS};

/// Calls sent without waiting for the earlier ones.
const WINDOW: usize = 512;
/// A refusal makes the calls before it run again, and one refusal suggests more.
const WINDOW_AFTER_REFUSAL: usize = 32;
/// How many waiting rows an event may free at least, if a statement is to see them as it would live.
const PROMPT_ROWS: usize = 256;
const MAX_WITNESS_BYTES: usize = 64 << 10;

/// The rows to write, by table index and key, each with the delivery that last called for it.
pub type DueRows<'a> = BTreeMap<(usize, RowKey), (Fate, &'a Delivery<'a>)>;

pub fn letter<'a>(delivery: &'a Delivery<'_>, step: Step, reason: String) -> DeadLetter<'a> {
    let Delivery { lane, envelope, body, .. } = delivery;
    DeadLetter {
        source: &lane.source,
        envelope: Cow::Borrowed(envelope.event()),
        body,
        step,
        reason,
    }
}

/// What the steps of one transaction leave behind.
#[derive(Default)]
pub struct Aftermath {
    pub(super) evidence: Evidence,
    /// Facts that rows of other sources may await.
    pub(super) given: Vec<String>,
    /// Some waiting rows are due at once.
    pub has_more: bool,
}

pub struct StepRunner<'a> {
    db: &'a Db,
    source: &'a SourceConfig,
    all: &'a [SourceConfig],
    notes: &'a Mutex<Notes>,
    pub steps: Arc<Steps>,
    /// They were checked in this transaction.
    is_fresh: bool,
    fatal: Option<(Position, Running)>,
    running: &'a Cell<Option<Running>>,
    pub lock_timeout: Duration,
    pub letters: Vec<DeadLetter<'a>>,
    pub aftermath: Aftermath,
}

impl<'a> StepRunner<'a> {
    /// `running` follows the user's work, so that a lost connection can be traced to it.
    pub async fn new(
        (db, lock_timeout): (&'a Db, Duration),
        (source, all): (&'a SourceConfig, &'a [SourceConfig]),
        notes: &'a Mutex<Notes>,
        running: &'a Cell<Option<Running>>,
    ) -> Result<Self, Halt> {
        let recent = notes.lock().recent_steps();
        let is_fresh = recent.is_none();
        let steps = match recent {
            Some(steps) => steps,
            None => Arc::new(Steps::check(db, source, all).await?),
        };
        let mut noted = notes.lock();
        if is_fresh {
            noted.set_steps(steps.clone());
        }
        let aftermath = Aftermath { evidence: noted.evidence.clone(), ..Aftermath::default() };
        let (fatal, letters) = (noted.fatal_work(), Vec::new());
        Ok(Self {
            db,
            source,
            all,
            notes,
            steps,
            is_fresh,
            fatal,
            running,
            lock_timeout,
            letters,
            aftermath,
        })
    }

    /// Whether the statements could tell if the rows of later events were written before them.
    pub fn statements_see_rows(&self) -> bool {
        let Steps { tables, statements, .. } = &*self.steps;
        !statements.is_empty()
            && (tables.have_side_effects() || self.notes.lock().statements_see_rows)
    }

    /// Also writes up to `may_wake` rows that were waiting for these.
    pub async fn write_rows(&mut self, mut due: DueRows<'a>, may_wake: usize) -> Result<(), Halt> {
        let steps = self.steps.clone();
        due.retain(|(table, _), (_, delivery)| {
            !self.skips(delivery, Running::Tables, &steps.tables.list[*table].step)
        });
        let target = |((table, key), (fate, _)): (&(usize, RowKey), &(Fate, _))| Target {
            table: *table,
            key: key.clone(),
            fate: *fate,
        };
        // A statement that follows should find every row that can be written by now.
        let is_prompt = !steps.statements.is_empty();
        let may_wake = if is_prompt { may_wake.max(PROMPT_ROWS) } else { may_wake };
        let limits = Limits { rows: may_wake, lock_timeout: self.lock_timeout };
        self.running.set(Some(Running::Tables));
        let written = steps
            .tables
            .write(self.db, due.iter().map(target).collect(), limits, is_prompt.then_some(self.all))
            .await?;
        self.running.set(None);
        self.settle(written, &due).await
    }

    /// Judges the rows that were refused. Those that are not `due` had no delivery in this batch.
    pub async fn settle(&mut self, written: Written, due: &DueRows<'a>) -> Result<(), Halt> {
        let Written { refused, accepted, given, was_surprised, has_more } = written;
        if was_surprised {
            self.doubt_steps(Cause::Obstacle)?;
        }
        let (steps, mut undelivered) = (self.steps.clone(), Vec::new());
        self.aftermath.given.extend(given);
        self.aftermath.has_more |= has_more;
        self.aftermath.evidence.rows.extend(accepted.clone());
        // A witness is written from its record's present state, which has now been refused.
        let is_spoiled = |row: &Target| {
            refused.iter().any(|(bad, _)| (bad.table, &bad.key) == (row.table, &row.key))
        };
        self.aftermath.evidence.rows.retain(|_, row| !is_spoiled(row));
        for table in accepted.keys() {
            self.aftermath.evidence.streaks.remove(&steps.tables.list[*table].step);
        }
        for (Target { table, key, .. }, refusal) in refused {
            self.doubt_steps(refusal.cause)?;
            let step = &steps.tables.list[table].step;
            let delivery = due.get(&(table, key.clone())).map(|(_, delivery)| *delivery);
            let witness = match self.aftermath.evidence.rows.get(&table) {
                Some(row) if policy::calls_for_witness(&refusal) => {
                    steps.tables.rehearse(self.db, row).await?
                }
                _ => None,
            };
            // A table's rows are written together, so one that it took ends the streak of all.
            let is_uncounted =
                accepted.contains_key(&table) || delivery.is_some_and(|d| reruns(d, step));
            let reason = self.judge(step, &refusal, witness, is_uncounted)?;
            match delivery {
                Some(delivery) => self.letters.push(letter(delivery, step.clone(), reason)),
                None => undelivered.push((key, step.clone(), reason)),
            }
        }
        self.write_letters_for(undelivered).await
    }

    /// The letter of a row has no body, since a redrive writes the row from its record.
    async fn write_letters_for(&mut self, rows: Vec<(RowKey, Step, String)>) -> Result<(), Halt> {
        let SourceConfig { name, work, .. } = self.source;
        let records = column(&rows, |(RowKey { id, tenant, kind }, ..)| {
            Record::new(tenant.into(), kind.into(), id.into(), work.has_kinds).into_owned()
        });
        let keys = column(&records, |record| (&name[..], record));
        for records::Found { index, stored, .. } in records::find(self.db, &keys).await? {
            let envelope = Envelope {
                event_id: stored.event_id,
                event_type: stored.event_type,
                received_us: stored.changed_by.1,
                content_type: "application/json".into(),
                record: Some(records[index].clone()),
                effect: Effect::None,
                kept: Vec::new(),
            };
            let (_, step, reason) = rows[index].clone();
            self.letters.push(DeadLetter {
                source: name,
                envelope: Cow::Owned(envelope),
                body: &[],
                step,
                reason,
            });
        }
        Ok(())
    }

    /// Event by event, and for each event in the order of the config. `may_see_later_rows` says
    /// that the rows of later events are written already, so no statement may have looked at any.
    pub async fn run_statements(
        &mut self,
        prepared: &Prepared<'_>,
        firsts: &[First<'a>],
        may_see_later_rows: bool,
    ) -> Result<(), Halt> {
        let (steps, mut due) = (self.steps.clone(), Vec::new());
        for &first in firsts {
            for (index, statement) in steps.statements.iter().enumerate() {
                if runs_statement(statement, first)
                    && !self.skips(first.0, Running::Statement(index), &statement.step)
                {
                    due.push((index, first));
                }
            }
        }
        if due.is_empty() || !may_see_later_rows {
            return self.run_calls(prepared, &due).await;
        }
        let before = steps.row_accesses(self.db).await?;
        let result = self.run_calls(prepared, &due).await;
        // What a statement refused may be due to those rows as well.
        if !matches!(result, Err(Halt::Postgres(_)))
            && (before.is_none() || steps.row_accesses(self.db).await? != before)
        {
            self.notes.lock().statements_see_rows = true;
            return Err(Halt::Learned);
        }
        result
    }

    async fn run_calls(
        &mut self,
        prepared: &Prepared<'_>,
        mut due: &[(usize, First<'a>)],
    ) -> Result<(), Halt> {
        let (steps, form_field) = (self.steps.clone(), self.source.work.form_field.as_deref());
        let mut window = WINDOW;
        while !due.is_empty() {
            let calls = column(&due[..window.min(due.len())], |&(statement, first)| Call {
                statement,
                values: values(&steps.statements[statement].config.params, first, form_field),
            });
            let refused = prepared.run(&calls).await.inspect_err(|_| {
                self.running.set(Some(Running::Statement(prepared.running.get())));
            })?;
            let taken = refused.as_ref().map_or(calls.len(), |(index, _)| *index);
            self.note_taken(&calls[..taken]);
            (due, window) = (&due[taken..], WINDOW);
            let Some((_, refusal)) = refused else { continue };

            self.doubt_steps(refusal.cause)?;
            let (statement, (delivery, _)) = due[0];
            let step = &steps.statements[statement].step;
            let witness = match self.aftermath.evidence.calls.get(&statement) {
                Some(call) if policy::calls_for_witness(&refusal) => {
                    prepared.rehearse(call).await?
                }
                _ => None,
            };
            let reason = self.judge(step, &refusal, witness, reruns(delivery, step))?;
            self.letters.push(letter(delivery, step.clone(), reason));
            (due, window) = (&due[1..], WINDOW_AFTER_REFUSAL);
        }
        Ok(())
    }

    fn note_taken(&mut self, calls: &[Call<'_>]) {
        let Evidence { streaks, calls: witnesses, .. } = &mut self.aftermath.evidence;
        let last_calls: BTreeMap<_, _> = calls.iter().map(|call| (call.statement, call)).collect();
        for (statement, Call { values, .. }) in last_calls {
            streaks.remove(&self.steps.statements[statement].step);
            if values.iter().flatten().map(|value| value.len()).sum::<usize>() <= MAX_WITNESS_BYTES
            {
                let values = column(values, |value| Some(value.as_deref()?.to_owned().into()));
                witnesses.insert(statement, Arc::new(Call { statement, values }));
            }
        }
    }

    /// A refusal may come from a change to the database, so it only counts against steps that were
    /// checked in its own transaction. The next one checks them too, since more may follow.
    fn doubt_steps(&self, cause: Cause) -> Result<(), Halt> {
        self.notes.lock().forget_steps();
        if self.is_fresh || cause == Cause::Timeout { Ok(()) } else { Err(Halt::Learned) }
    }

    fn judge(
        &mut self,
        step: &Step,
        refusal: &Refusal,
        witness: Option<Refusal>,
        is_uncounted: bool,
    ) -> Result<String, Halt> {
        let case = Case {
            step,
            refusal,
            witness: witness.as_ref(),
            is_uncounted,
            cap: self.source.work.max_dead_letters,
        };
        policy::judge(
            &case,
            self.aftermath.evidence.streaks.entry(step.clone()).or_default(),
            Instant::now(),
        )
    }

    /// Writes the dead letter of a step that keeps ending the connection, in place of running it.
    fn skips(&mut self, delivery: &'a Delivery<'a>, work: Running, step: &Step) -> bool {
        let is_fatal = self.fatal == Some((delivery.position(), work));
        if is_fatal {
            let reason = format!(
                "the connection to Postgres ended during this step, {MAX_LOST_CONNECTIONS} times in a row"
            );
            self.letters.push(letter(delivery, step.clone(), reason));
        }
        is_fatal
    }
}
