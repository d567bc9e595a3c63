//! What an operator's messages do to dead letters and jobs.

use hookgate_core::config::{SourceConfig, Work};
use hookgate_core::envelope::{Action, Step};
use hookgate_store::{Db, Error, dead_letters, jobs};

use super::routes::First;
use crate::delivery::Delivery;

/// Removes the dead letters that these deliveries redrive or discard. A redrive that finds none is
/// dropped, which is what makes it happen once.
pub async fn take_letters(
    db: &Db,
    source: &SourceConfig,
    firsts: &mut Vec<First<'_>>,
) -> Result<(), Error> {
    let letters: Vec<_> =
        firsts.iter().filter_map(|(first, _)| letter_of(first, &source.work)).collect();
    let mut taken = dead_letters::take(db, &source.name, &letters).await?;
    firsts.retain(|(delivery, _)| {
        let was_there =
            |(event_id, step): (&str, &Step)| taken.remove(&(event_id.into(), step.clone()));
        letter_of(delivery, &source.work).is_none_or(was_there)
            || delivery.envelope.action().is_some_and(Action::offers_event)
    });
    Ok(())
}

fn letter_of<'a>(delivery: &'a Delivery<'_>, work: &Work) -> Option<(&'a str, &'a Step)> {
    let action = delivery.envelope.action()?;
    let step = action.takes_letter_of()?;
    // A table or statement that this consumer lacks cannot be run, so it keeps its dead letters.
    let is_lacking = matches!(step, Step::Table(_) | Step::Sql(_)) && !work.has_step(step);
    (!is_lacking || action.reruns().is_none())
        .then_some((&delivery.envelope.event().event_id, step))
}

/// Removes the jobs and dead letters of erased records, given by their keys.
pub async fn scrub(db: &Db, source: &SourceConfig, keys: &[&str]) -> Result<(), Error> {
    if keys.is_empty() {
        return Ok(());
    }
    // Jobs first: this waits for a runner that is turning one of them into a dead letter.
    jobs::remove_of(db, &source.name, &source.work, keys).await?;
    dead_letters::remove_of(db, &source.name, keys).await
}
