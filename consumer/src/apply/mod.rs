//! One transaction in Postgres: a batch of deliveries, or a chore on a source's tables.
//!
//! The result never depends on where batches are cut, so a caller may cut them as it likes.

mod batch;
pub(crate) mod fold;
mod load;
mod notes;
pub(crate) mod operations;
mod routes;
mod steps;
mod values;

use std::cell::Cell;
use std::time::Duration;

use batch::BatchWriter;
use fold::Fold;
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{EnvelopeError, Outcome, Step};
use hookgate_store::dead_letters::{self, DeadLetter};
use hookgate_store::records::StoredRow;
use hookgate_store::tables::{Limits, Tables, waiting};
use hookgate_store::{Db, Error, column, jobs, offsets, tallies};
use load::{Loaded, load};
pub use notes::{Notes, Running};
use parking_lot::Mutex;
use steps::{Aftermath, DueRows, StepRunner, letter};

use crate::delivery::{Class, Delivery, next_offsets};
use crate::policy::Halt;

/// Work on a source's tables that no delivery calls for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chore {
    /// Try the waiting rows that are due.
    Retry,
    /// Fill a newly mapped table from the records.
    Fill,
}

/// How a source's deliveries may be spread over transactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// It has neither tables nor SQL, so it may share a transaction with other such sources.
    Plain,
    /// Its lanes may be stored side by side.
    ByLane,
    /// The same, but only one transaction at a time can write its tables.
    Related,
    /// It has SQL or triggers: one transaction at a time, in the order of arrival across lanes.
    InOrder,
}

/// After a `Halt`, the caller rolls it back.
pub struct Transaction<'a> {
    pub db: &'a Db,
    /// The consumer's name in `hookgate.offsets`, and which of its connections `db` is.
    pub owner: (&'a str, usize),
    pub sources: &'a [SourceConfig],
    /// Of the source whose steps are run.
    pub notes: &'a Mutex<Notes>,
    /// What it was begun with.
    pub lock_timeout: Duration,
    /// The user's work that Postgres is doing, or was doing when the transaction failed.
    pub running: Cell<Option<Running>>,
}

/// What a transaction has written. None of it counts until `Transaction::commit`.
#[derive(Default)]
pub struct Written {
    /// How many deliveries it has stored from the start of the batch, or how many rows it has tried.
    pub count: usize,
    /// What it has shown of the source's steps, if it ran any.
    pub sharing: Option<Sharing>,
    /// Each with its source's name and its event's ID.
    pub dead_letters: Vec<(String, Step, String)>,
    /// The indexes of the deliveries that made their rows ambiguous.
    pub guesses: Vec<usize>,
    pub has_opened_jobs: bool,
    /// The source's tables have rows that can be written at once.
    pub has_more_rows: bool,
    outcomes: Vec<Option<Outcome>>,
    rows: Vec<(usize, StoredRow<'static>)>,
    aftermath: Option<Aftermath>,
}

impl Transaction<'_> {
    /// Stores the batch, or as much of its start as is in bounds. Its deliveries are of one class,
    /// and only the events of sources without tables and SQL may be mixed.
    pub async fn store(&self, batch: &[Delivery<'_>]) -> Result<Written, Halt> {
        let Self { db, owner, sources, .. } = *self;
        if batch[0].class == Class::TooNew {
            return Err(Error::Misfit(EnvelopeError::Newer.to_string()).into());
        }
        let source = &sources[batch[0].lane.source_index];
        let Loaded { batch, ledger, rows } = load(db, batch).await?;
        let runner =
            if source.work.has_tables_or_sql() { Some(self.runner(source).await?) } else { None };
        let keeps_last_live = source.work.tables.iter().any(|table| table.deleted.is_some());
        let steps = runner.as_ref().map(|runner| runner.steps.clone());
        let fold = Fold::new(batch, ledger, rows, keeps_last_live);
        let mut writer = BatchWriter { db, sources, fold, runner, jobs: Vec::new() };
        match steps.filter(|steps| !steps.statements.is_empty()) {
            Some(steps) => writer.write(Some(&steps.prepare(db, self.lock_timeout).await?)).await?,
            None => writer.write(None).await?,
        }

        let (mut written, mut letters) = writer.runner.take().map(finish).unwrap_or_default();
        let refused = writer.fold.dead_letters.drain(..);
        letters
            .splice(..0, refused.map(|(index, step, reason)| letter(&batch[index], step, reason)));
        written.count = writer.fold.outcomes.len();
        // A batch that is only published again still proves that Postgres has not gone back.
        let moves = column(&next_offsets(&batch[..written.count]), |(lane, next)| {
            (lane.progress(), lane.stored.get().max(*next))
        });
        jobs::open(db, &writer.jobs).await?;
        // Last, since others need these rows too, and so no batch may hold them while it waits.
        tokio::try_join!(
            biased;
            dead_letters::insert(db, &letters),
            tallies::add(db, owner, writer.tallies()),
            offsets::advance(db, owner.0, &moves),
        )?;
        written.note_letters(&letters);
        written.has_opened_jobs = !writer.jobs.is_empty();
        written.outcomes = std::mem::take(&mut writer.fold.outcomes);
        written.guesses = std::mem::take(&mut writer.fold.guesses);
        written.rows = writer.fold.into_published_rows();
        Ok(written)
    }

    /// Does a chore on up to `rows` rows. It also shows whether the source's steps fit the database.
    pub async fn tend(
        &self,
        source_index: usize,
        chore: Chore,
        rows: usize,
    ) -> Result<Written, Halt> {
        if self.notes.lock().are_chores_fatal() {
            return Err(Halt::Broken(
                "filling a table, or writing a row that waits, ends the connection to Postgres"
                    .into(),
            ));
        }
        let mut runner = self.runner(&self.sources[source_index]).await?;
        let (steps, limits) =
            (runner.steps.clone(), Limits { rows, lock_timeout: self.lock_timeout });
        self.running.set(Some(Running::Tables));
        let done = match chore {
            _ if steps.tables.list.is_empty() => None,
            Chore::Retry => Some(steps.tables.retry(self.db, self.sources, limits).await?),
            Chore::Fill => steps.tables.fill(self.db, limits).await?,
        };
        let may_go_on =
            done.as_ref().is_some_and(|(count, _)| chore == Chore::Fill || *count == rows);
        let (count, rows_written) = done.unwrap_or_default();
        if count > 0 {
            self.notes.lock().chore_losses = None;
        }
        runner.settle(rows_written, &DueRows::new()).await?;
        let (mut written, letters) = finish(runner);
        dead_letters::insert(self.db, &letters).await?;
        written.note_letters(&letters);
        Ok(Written { count, has_more_rows: written.has_more_rows || may_go_on, ..written })
    }

    /// Commits, and gives the stored deliveries of `batch` their outcomes and rows.
    pub async fn commit(
        &self,
        written: &mut Written,
        batch: &mut [Delivery<'_>],
    ) -> Result<(), Error> {
        self.db.commit().await?;
        let stored = &mut batch[..written.outcomes.len()];
        for (lane, next) in next_offsets(stored) {
            lane.stored.set(lane.stored.get().max(next));
        }
        stored
            .iter_mut()
            .zip(written.outcomes.drain(..))
            .for_each(|(one, outcome)| one.outcome = outcome);
        written.rows.drain(..).for_each(|(index, row)| stored[index].row = Some(Box::new(row)));
        if let Some(Aftermath { evidence, given, .. }) = written.aftermath.take() {
            self.notes.lock().evidence = evidence;
            // If this fails, those rows are still written at their next regular try.
            if !given.is_empty() {
                let _ = waiting::hurry(self.db, &given).await;
            }
        }
        Ok(())
    }

    async fn runner<'a>(&'a self, source: &'a SourceConfig) -> Result<StepRunner<'a>, Halt> {
        StepRunner::new(
            (self.db, self.lock_timeout),
            (source, self.sources),
            self.notes,
            &self.running,
        )
        .await
    }
}

fn finish(runner: StepRunner<'_>) -> (Written, Vec<DeadLetter<'_>>) {
    let tables: &Tables = &runner.steps.tables;
    let sharing = if !runner.steps.statements.is_empty() || tables.have_triggers() {
        Sharing::InOrder
    } else if tables.are_related() {
        Sharing::Related
    } else {
        Sharing::ByLane
    };
    let (has_more_rows, aftermath) = (runner.aftermath.has_more, Some(runner.aftermath));
    (
        Written { sharing: Some(sharing), has_more_rows, aftermath, ..Written::default() },
        runner.letters,
    )
}

impl Written {
    fn note_letters(&mut self, letters: &[DeadLetter<'_>]) {
        self.dead_letters = column(letters, |letter| {
            (letter.source.to_owned(), letter.step.clone(), letter.envelope.event_id.to_string())
        });
    }
}
