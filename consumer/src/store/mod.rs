//! Stores a batch in Postgres: ledger, rows, dead letters and offsets in one transaction.

pub mod dead_letters;
pub mod ledger;
pub mod offsets;
pub mod operations;
pub mod plan;
pub mod records;
mod split;
pub mod tallies;

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::join_all;
use hookgate_core::envelope::Action;

use crate::Failure;
use crate::delivery::{Delivery, next_offsets};
use crate::jobs;
use crate::metrics::Metrics;
use crate::work::Steps;
use hookgate_store::{Db, column};
use plan::Plan;
use split::split;

const MAX_LOST_RACES: u32 = 16;

/// Stores the deliveries and sets their outcomes, a large batch through several connections.
/// `owner` is this consumer's name in `hookgate.offsets`, and `steps` are by source index.
pub async fn store_in_parts<'a>(
    dbs: &[Db],
    owner: &str,
    steps: &BTreeMap<usize, Steps>,
    metrics: &Metrics,
    batch: Vec<Delivery<'a>>,
) -> Result<Vec<Delivery<'a>>, Failure> {
    // Two connections would deadlock on rows that the user's work shares between records.
    let mut parts = split(batch, dbs.len(), |lane| steps[&lane.source_index].may_share_rows());
    let storing = parts.iter_mut().zip(dbs).enumerate().map(async |(number, (part, db))| {
        Store { db, number, owner, steps, metrics }.apply(part).await
    });
    // One part's failure does not cancel the others, so a deadlock between them has a winner.
    join_all(storing).await.into_iter().collect::<Result<(), _>>()?;
    Ok(parts.into_iter().flatten().collect())
}

struct Store<'a> {
    db: &'a Db,
    /// Which of the consumer's connections this is.
    number: usize,
    owner: &'a str,
    steps: &'a BTreeMap<usize, Steps>,
    metrics: &'a Metrics,
}

impl Store<'_> {
    /// A batch that Postgres refuses is halved until the event at fault stands alone; results
    /// never depend on where a batch is cut.
    async fn apply(&self, batch: &mut [Delivery<'_>]) -> Result<(), Failure> {
        let mut parts: Vec<Range<usize>> = Vec::new();
        let mut end = batch.len();
        for run in batch.chunk_by(operations::go_together).rev() {
            parts.push(end - run.len()..end);
            end -= run.len();
        }
        let mut lost_races = 0;
        while let Some(part) = parts.pop() {
            let failure = match self.attempt(&mut batch[part.clone()]).await {
                Ok(()) => continue,
                Err(Failure::Raced(_)) if lost_races < MAX_LOST_RACES => {
                    lost_races += 1;
                    parts.push(part);
                    continue;
                }
                Err(
                    failure @ (Failure::Data(_) | Failure::Deployment { source_index: None, .. }),
                ) => failure,
                Err(failure) => return Err(failure),
            };
            if part.len() > 1 {
                parts.extend(halves(part));
                continue;
            }
            let culprit = &mut batch[part.start];
            match failure {
                Failure::Data(reason) if culprit.refused.is_none() => {
                    culprit.refused = Some(reason)
                }
                failure => return Err(failure.in_source(culprit.lane.source_index)),
            }
            parts.push(part);
        }
        Ok(())
    }

    async fn attempt(&self, batch: &mut [Delivery<'_>]) -> Result<(), Failure> {
        let db = self.db;
        let mut next = next_offsets(batch);
        // A batch that is only published again still proves that Postgres has not gone back.
        next.iter_mut().for_each(|(lane, offset)| *offset = lane.stored.get().max(*offset));
        let plan = db
            .transaction(async {
                let ((), known, rows) = tokio::try_join!(
                    biased;
                    offsets::advance(db, self.owner, &next),
                    ledger::find(db, batch),
                    records::find(db, batch),
                )?;
                let mut plan = Plan::new(batch, known, rows);
                self.write(&mut plan).await.map(|()| plan)
            })
            .await?;
        self.metrics.dead_lettered(&plan.dead_letters);
        plan.finish().report(batch, self.metrics);
        for (lane, offset) in next {
            lane.stored.set(offset);
        }
        Ok(())
    }

    async fn write<'a>(&'a self, plan: &mut Plan<'a>) -> Result<(), Failure> {
        let db = self.db;
        let (new, existing) = plan.changed_rows();
        records::write_all(db, &new, &existing).await?;
        let mut jobs = Vec::new();
        for (source_index, mut originals) in plan.originals() {
            let steps = &self.steps[&source_index];
            let first = originals[0].0;
            if first.envelope.action() == Some(&Action::Erase) {
                let keys = column(&originals, |(erasure, _)| erasure.envelope.key());
                operations::scrub(db, &first.lane.source, &steps.work, &keys).await?;
            } else if first.envelope.action().is_some() {
                operations::claim_letters(db, steps, &mut originals).await?;
            }
            let refused = steps
                .run(db, &originals, plan)
                .await
                .map_err(|failure| failure.in_source(source_index))?;
            plan.dead_letters.extend(refused);
            jobs.extend(plan.jobs(&steps.work, &originals));
        }
        ledger::insert(db, &plan.ledger_entries(), ledger::OnConflict::Fail).await?;
        tokio::try_join!(
            biased;
            dead_letters::insert(db, &plan.dead_letters),
            tallies::add(db, (self.owner, self.number), plan.tallies()),
            jobs::table::open(db, &jobs),
        )
        .map(drop)
    }
}

/// For a stack, so the second half comes first.
pub fn halves(part: Range<usize>) -> [Range<usize>; 2] {
    let middle = part.start + part.len() / 2;
    [middle..part.end, part.start..middle]
}
