//! Keeps one event's failure from the rest of the transaction, and caps how many may fail.

use tokio_postgres::types::Type;

use crate::Failure;
use hookgate_store::Db;

/// Deferred constraints are checked here, where a failure can still be pinned on its step.
const KEEP: &str =
    "set constraints all immediate; set constraints all deferred; release savepoint step";
const UNDO: &str = "rollback to savepoint step; release savepoint step";

/// Runs `work` under a savepoint, which is rolled back if it fails.
pub async fn attempt<T>(
    db: &Db,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let result = async {
        let ((), value) = tokio::try_join!(biased; db.script("savepoint step"), work)?;
        db.script(KEEP).await.map(|()| value)
    };
    match result.await {
        Err(failure @ (Failure::Data(_) | Failure::Cancelled(_))) => {
            db.script(UNDO).await.and(Err(failure))
        }
        result => result,
    }
}

/// The items that one step failed for, each with its index and the reason.
pub struct Refusals<'a> {
    pub source: &'a str,
    step: &'a str,
    cap: u32,
    /// Failures that count against the cap; read from the dead letters at the first one.
    count: Option<i64>,
    items: Vec<(usize, String)>,
}

impl<'a> Refusals<'a> {
    pub fn new(source: &'a str, step: &'a str, cap: u32) -> Self {
        Self { source, step, cap, count: None, items: Vec::new() }
    }

    /// Takes an event's own failure, and passes on any other.
    pub async fn add(&mut self, db: &Db, index: usize, failure: Failure) -> Result<(), Failure> {
        let Self { source, step, cap, .. } = *self;
        let (reason, weight) = match failure {
            Failure::Data(reason) => (reason, 1),
            // Each timeout holds up every source, so fewer are put up with.
            Failure::Cancelled(reason) => (reason, 10),
            failure => return Err(failure.about(step)),
        };
        let sql = "select count(*) from hookgate.dead_letters
                   where source = $1 and step = $2 and failed_at > now() - interval '1 hour'";
        let count = match self.count {
            Some(count) => count,
            None => db.query(sql, &[(&source, Type::TEXT), (&step, Type::TEXT)]).await?[0].get(0),
        };
        if count >= cap.into() {
            return Err(Failure::deployment(format!(
                "{step} has failed for more than max_dead_letters = {cap} events in an hour, now with {:?}",
                // This is logged, and what follows would be the event's own value.
                reason.split(": \"").next().unwrap_or_default()
            )));
        }
        self.count = Some(count + weight);
        self.items.push((index, reason));
        Ok(())
    }
}

impl IntoIterator for Refusals<'_> {
    type Item = (usize, String);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}
