//! What an operator's messages do to rows, dead letters and jobs.

use std::collections::{BTreeSet, HashSet};

use hookgate_core::config::{FETCH_QUEUE, Work};
use hookgate_core::envelope::Envelope;
use hookgate_core::envelope::{Action, ERASURE_ID_PREFIX, Step};
use hookgate_core::order::{ERASED_EPOCH, Row, Stamp};
use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::{Delivery, Held};
use crate::jobs::table::digest;
use crate::work::{Original, Steps};
use hookgate_store::{Db, column};

/// Whether two neighbours may share a transaction. Events, erasures and other operations never do,
/// so each finds the dead letters and jobs of those before it, wherever a batch was cut.
pub fn go_together(a: &Delivery<'_>, b: &Delivery<'_>) -> bool {
    let erases = |delivery: &Delivery<'_>| delivery.envelope.action().map(|a| *a == Action::Erase);
    erases(a) == erases(b)
}

/// The row after an action that goes around the guard, if it changes the row.
pub fn overrule<'a>(
    action: &Action,
    event: &'a Envelope<'a>,
    held: Option<&Held<'a>>,
) -> Option<Held<'a>> {
    let own = held.filter(|held| held.event_id == event.event_id);
    match action {
        Action::Erase => Some(Held {
            row: Row::empty(Stamp::HIGHEST),
            epoch: ERASED_EPOCH,
            event_id: (&*event.event_id).into(),
            // It says which tables may hold the record.
            event_type: held.map_or((&*event.event_type).into(), |held| held.event_type.clone()),
        }),
        Action::Disown => own.map(|held| Held {
            row: Row { stamp: Stamp::LOWEST, patches: None, ..held.row.clone() },
            epoch: held.epoch + 1,
            ..held.clone()
        }),
        Action::Void => own
            .filter(|held| held.row.stamp == Stamp::LOWEST)
            .map(|held| Held { row: Row::empty(Stamp::LOWEST), ..held.clone() }),
        _ => None,
    }
}

/// Removes the dead letters that one source's originals redrive or discard. A redrive that finds
/// none is dropped, which is what makes it happen once.
pub async fn claim_letters(
    db: &Db,
    steps: &Steps,
    originals: &mut Vec<Original<'_>>,
) -> Result<(), Failure> {
    fn letter<'a>(delivery: &'a Delivery<'_>, steps: &Steps) -> Option<(&'a str, String)> {
        let step = match delivery.envelope.action()? {
            Action::Discard { step } => step,
            Action::Redrive { step, .. } if steps.can_redrive(&step.to_string()) => step,
            _ => return None,
        };
        Some((&delivery.envelope.event().event_id, step.to_string()))
    }
    let letters: Vec<_> =
        originals.iter().filter_map(|(delivery, _)| letter(delivery, steps)).collect();
    if letters.is_empty() {
        return Ok(());
    }
    let sql = "delete from hookgate.dead_letters where id = any(array(
                   select d.id from unnest($2, $3) k (event_id, step), lateral (select id from hookgate.dead_letters d
                   where (d.source, d.event_id, d.step) = ($1, k.event_id, k.step) limit 1) d))
               returning event_id, step";
    let removed = db
        .query(
            sql,
            &[
                (&originals[0].0.lane.source, Type::TEXT),
                (&column(&letters, |letter| letter.0), Type::TEXT_ARRAY),
                (&column(&letters, |letter| &letter.1), Type::TEXT_ARRAY),
            ],
        )
        .await?;
    let mut removed: HashSet<(&str, String)> =
        removed.iter().map(|row| (row.get(0), row.get(1))).collect();
    originals.retain(|(delivery, _)| {
        let offers = delivery.envelope.action().is_some_and(Action::offers_event);
        letter(delivery, steps).is_none_or(|letter| removed.remove(&letter)) || offers
    });
    Ok(())
}

/// The queue in which an action opens a job, if it does.
pub fn queue_of(action: &Action) -> Option<&str> {
    match action {
        Action::Replay { handler } => Some(handler),
        Action::Redrive { step: Step::Fetch, .. } => Some(FETCH_QUEUE),
        Action::Redrive { step: Step::Handler(name), .. } => Some(name),
        _ => None,
    }
}

/// Removes the jobs and dead letters of erased records, given by their keys.
pub async fn scrub(db: &Db, source: &str, work: &Work, keys: &[&str]) -> Result<(), Failure> {
    if keys.is_empty() {
        return Ok(());
    }
    // A handler that has left the config may still have jobs.
    let sql = "select name from hookgate.queues where source = $1";
    let known = db.query(sql, &[(&source, Type::TEXT)]).await?;
    let configured = work.handlers.iter().map(|handler| &handler.name[..]).chain([FETCH_QUEUE]);
    let queues: BTreeSet<&str> = known.iter().map(|row| row.get(0)).chain(configured).collect();
    let chains = queues
        .iter()
        .flat_map(|queue| keys.iter().map(|key| digest([source, queue, key]).to_vec()));
    // Jobs first: this waits for a runner that is turning one of them into a dead letter.
    let sql = "delete from hookgate.jobs where chain = any($1)";
    db.execute(sql, &[(&chains.collect::<Vec<_>>(), Type::BYTEA_ARRAY)]).await?;
    // An erasure's own dead letter holds no data, and says that a table still does.
    let sql = "delete from hookgate.dead_letters
               where source = $1 and headers->>'ce_subject' = any($2) and not starts_with(event_id, $3)";
    let params = [
        (&source as _, Type::TEXT),
        (&keys as _, Type::TEXT_ARRAY),
        (&ERASURE_ID_PREFIX as _, Type::TEXT),
    ];
    db.execute(sql, &params).await.map(drop)
}
