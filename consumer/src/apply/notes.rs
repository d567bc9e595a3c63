//! What a consumer has learned about a source's tables and statements. It outlasts the pipelines.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hookgate_core::envelope::Step;
use hookgate_store::ledger::Position;
use hookgate_store::statements::Call;
use hookgate_store::steps::Steps;
use hookgate_store::tables::Target;

use crate::policy::{MAX_LOST_CONNECTIONS, Streak};

/// So a new foreign key or trigger is noticed even though nothing fails.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// How long chores are left alone once they have ended their connection too often.
const FATAL_CHORE_REST: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Notes {
    /// The steps, and when they were checked against the database.
    checked: Option<(Arc<Steps>, Instant)>,
    /// A statement has been seen to read or write the records or their tables.
    pub(super) statements_see_rows: bool,
    pub(super) evidence: Evidence,
    /// The delivery during which the connection was last lost, and how often in a row.
    losses: Option<(Position, Running, u32)>,
    /// When a chore last lost its connection, and how often in a row.
    pub(super) chore_losses: Option<(Instant, u32)>,
}

/// What a step's next failure is judged by. A transaction works on a copy, which counts once it
/// has committed.
#[derive(Clone, Default)]
pub struct Evidence {
    pub(super) streaks: HashMap<Step, Streak>,
    /// By the index of a statement: the last call that it took.
    pub(super) calls: HashMap<usize, Arc<Call<'static>>>,
    /// By the index of a table: a row that it took lately.
    pub(super) rows: HashMap<usize, Target>,
}

/// The user's work that Postgres is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Running {
    Tables,
    Statement(usize),
}

impl Notes {
    pub(super) fn recent_steps(&self) -> Option<Arc<Steps>> {
        let (steps, at) = self.checked.as_ref()?;
        (at.elapsed() < CHECK_EVERY).then(|| steps.clone())
    }

    pub(super) fn set_steps(&mut self, steps: Arc<Steps>) {
        self.checked = Some((steps, Instant::now()));
    }

    /// Has the next transaction check the steps again.
    pub fn forget_steps(&mut self) {
        self.checked = None;
    }

    /// For a new pipeline: another consumer may have changed the records of these rows meanwhile.
    pub fn forget_witness_rows(&mut self) {
        self.evidence.rows.clear();
    }

    pub fn lost_connection_in_chore(&mut self) {
        self.chore_losses =
            Some((Instant::now(), self.chore_losses.map_or(1, |(_, count)| count + 1)));
    }

    /// Each try would end the pipeline of every source, so they are rare.
    pub(super) fn are_chores_fatal(&self) -> bool {
        self.chore_losses.is_some_and(|(at, count)| {
            count >= MAX_LOST_CONNECTIONS && at.elapsed() < FATAL_CHORE_REST
        })
    }

    /// For a delivery that was alone in its transaction.
    pub fn lost_connection(&mut self, position: Position, running: Running) {
        let earlier = self.losses.filter(|(at, during, _)| (*at, *during) == (position, running));
        self.losses = Some((position, running, earlier.map_or(1, |(.., count)| count + 1)));
    }

    /// The work that one delivery is not to be put through again, since it ends the connection.
    pub(super) fn fatal_work(&self) -> Option<(Position, Running)> {
        let (position, running, count) = self.losses?;
        (count >= MAX_LOST_CONNECTIONS).then_some((position, running))
    }
}
