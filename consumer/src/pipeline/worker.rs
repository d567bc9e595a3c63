//! The second stage: each worker has a thread and a connection, and takes one turn after another.

use std::cell::Cell;
use std::time::{Duration, Instant};

use hookgate_core::config::SourceConfig;
use hookgate_store::{Db, Error, Postgres, check_not_newer, stalls};
use parking_lot::Mutex;

use super::board::Board;
use crate::apply::{Notes, Transaction, Written};
use crate::failure::Failure;
use crate::jobs::Doorbells;
use crate::metrics::Metrics;
use crate::policy::{self, Extent, Halt, Remedy};
use crate::schedule::{Progress, Success, Turn};

/// An idle connection is used this often, so that nothing closes it and an outage is noticed.
const IDLE: Duration = Duration::from_secs(1);
/// A turn that meets a lock soon gives up. It comes back as a slow one, which may wait longer.
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);
const SLOW_LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a turn may take before it is given up, with and without the user's tables and SQL.
const DEADLINE: Duration = Duration::from_secs(5);
const PLAIN_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Worker<'a, 'b> {
    pub owner: &'b str,
    pub postgres: &'b Postgres,
    pub sources: &'b [SourceConfig],
    /// By source.
    pub notes: &'b [Mutex<Notes>],
    pub board: &'b Board<'a>,
    pub doorbells: &'b Doorbells,
    pub metrics: &'b Metrics,
}

impl<'a> Worker<'a, '_> {
    /// `number` tells it from the consumer's other workers.
    pub async fn run(&self, number: usize) -> Result<(), Failure> {
        let mut db = self.postgres.connect(self.owner).await?;
        while let Ok(turn) = self.board.next_turn(IDLE) {
            let Some(mut turn) = turn else {
                check_not_newer(&db).await?;
                continue;
            };
            let transaction = Transaction {
                db: &db,
                owner: (self.owner, number),
                sources: self.sources,
                notes: &self.notes[turn.sources[0]],
                lock_timeout: if turn.is_slow() { SLOW_LOCK_TIMEOUT } else { LOCK_TIMEOUT },
                running: Cell::default(),
            };
            let halt = match self.take(&transaction, &mut turn).await {
                Ok(success) => {
                    // A connection keeps its buffers at the largest size that they have had.
                    let kept = turn.batch.first().is_none_or(|first| !first.is_large).then_some(db);
                    self.board.end_turn(turn, Ok(success));
                    db = match kept {
                        Some(db) => db,
                        None => self.postgres.connect(self.owner).await?,
                    };
                    continue;
                }
                Err(halt) => halt,
            };
            let remedy = self.judge(&transaction, &turn, &halt);
            if let (Remedy::Restart, Halt::Postgres(error)) = (&remedy, &halt) {
                // The batch may be at fault if the user's work was running, or memory ran out.
                let is_suspect =
                    transaction.running.get().is_some() || matches!(error, Error::Refused(_));
                self.board.stop_turns();
                self.board
                    .end_turn(turn, Err(if is_suspect { Remedy::Narrow } else { Remedy::Repeat }));
                return Err(error.clone().into());
            }
            if matches!(halt, Halt::TimedOut) || !db.rollback().await {
                db.abandon().await;
                db = self.postgres.connect(self.owner).await?;
            }
            if matches!(remedy, Remedy::Refuse(_) | Remedy::Pause(_)) {
                // Tables that have changed under this consumer are no fault of an event or a source.
                check_not_newer(&db).await?;
            }
            if let Remedy::Pause(cause) = &remedy {
                let source = &self.sources[turn.sources[0]].name;
                tracing::error!(
                    source,
                    "source paused, to be tried again in a few seconds: {cause}"
                );
            }
            self.board.end_turn(turn, Err(remedy));
        }
        Ok(())
    }

    async fn take(
        &self,
        transaction: &Transaction<'_>,
        turn: &mut Turn<'a>,
    ) -> Result<Success, Halt> {
        let (db, began): (&Db, _) = (transaction.db, Instant::now());
        let begin = async { Ok(db.begin(transaction.lock_timeout).await?) };
        let show_process = async {
            // So that the monitor can see whose lock it waits for.
            if turn.is_slow() {
                let process = stalls::own_process(db).await?;
                self.board.with_schedule(|schedule| schedule.set_process(turn, process));
            }
            Ok(())
        };
        let work = async {
            match turn.chore {
                Some((chore, rows)) => transaction.tend(turn.sources[0], chore, rows).await,
                None => transaction.store(&turn.batch).await,
            }
        };
        let all = async {
            tokio::try_join!(biased; begin, show_process, work).map(|(.., written)| written)
        };
        let mut written =
            tokio::time::timeout(self.deadline(turn), all).await.map_err(|_| Halt::TimedOut)??;

        let (work, stored) = (began.elapsed(), &turn.batch[..written.count.min(turn.batch.len())]);
        let bytes = stored.iter().map(|delivery| delivery.bytes()).sum();
        // Outside the deadline: nobody could tell whether a commit that was given up has happened.
        transaction.commit(&mut written, &mut turn.batch).await?;
        self.report(turn, &written, began.elapsed());
        let taken = if turn.chore.is_some() { written.count } else { turn.size() };
        let progress =
            Progress { taken, done: written.count, bytes, work, commit: began.elapsed() - work };
        Ok(Success { progress, sharing: written.sharing, has_more_rows: written.has_more_rows })
    }

    /// A slow turn that cannot be made smaller has only the server's limit, so it ends one way or another.
    fn deadline(&self, turn: &Turn<'_>) -> Duration {
        match self.sources[turn.sources[0]].work.has_tables_or_sql() {
            _ if turn.is_slow() && turn.size() == 1 => Duration::MAX,
            true => DEADLINE,
            false => PLAIN_DEADLINE,
        }
    }

    fn judge(&self, transaction: &Transaction<'_>, turn: &Turn<'_>, halt: &Halt) -> Remedy {
        let extent = match &turn.batch[..] {
            _ if turn.size() > 1 => Extent::Several,
            [only] if only.refused.is_none() && only.envelope.event().change().is_some() => {
                Extent::OneState
            }
            _ => Extent::One,
        };
        let mut notes = transaction.notes.lock();
        if let (Halt::Postgres(Error::Unreachable(_)), Some(running)) =
            (halt, transaction.running.get())
        {
            match &turn.batch[..] {
                [] => notes.lost_connection_in_chore(),
                [only] => notes.lost_connection(only.position(), running),
                _ => {}
            }
        }
        let remedy = policy::remedy(halt, extent);
        if matches!(remedy, Remedy::Narrow | Remedy::Pause(_) | Remedy::Restart) {
            notes.forget_steps();
        }
        remedy
    }

    fn report(&self, turn: &Turn<'_>, written: &Written, took: Duration) {
        let Self { metrics, .. } = self;
        for (source, step, event_id) in &written.dead_letters {
            metrics.dead_lettered(source, step, event_id);
        }
        for &index in &written.guesses {
            metrics.sources[turn.batch[index].lane.source_index].guesses.inc();
        }
        if turn.chore.is_none() {
            metrics.store_seconds.observe(took.as_secs_f64());
            metrics.batch_events.observe(written.count as f64);
        }
        if written.has_opened_jobs {
            turn.sources.iter().for_each(|&index| self.doorbells.ring(index));
        }
    }
}
