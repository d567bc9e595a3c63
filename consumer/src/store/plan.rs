//! Folds a batch, in offset order, over what Postgres holds.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hookgate_core::config::{Api, FETCH_QUEUE, FetchMode, Work};
use hookgate_core::envelope::Action;
use hookgate_core::envelope::{Effect, Outcome};
use hookgate_core::order::{Limits, Verdict, is_in_doubt, judge};
use hookgate_core::payload;

use super::dead_letters::DeadLetter;
use super::ledger::{self, Known};
use super::operations;
use super::records::{self, Found, Key, key_of};
use crate::delivery::{Delivery, Held};
use crate::formats::Seen;
use crate::jobs::table::NewJob;
use crate::metrics::Metrics;
use crate::work::Original;

/// What a batch will write. Numbers are indexes into the batch.
pub struct Plan<'a> {
    batch: &'a [Delivery<'a>],
    stored_rows: HashMap<Key<'a>, Found>,
    /// Each changed row, and the last delivery to change it.
    changed: HashMap<Key<'a>, (usize, Held<'a>)>,
    /// The deliveries that are new to the ledger.
    new: Vec<usize>,
    pub dead_letters: Vec<DeadLetter<'a>>,
    results: Results,
}

/// What a committed plan leaves for the publisher and the metrics.
#[derive(Default)]
pub struct Results {
    outcomes: Vec<Option<Outcome>>,
    rows: Vec<(usize, Held<'static>)>,
    guesses: Vec<usize>,
}

impl<'a> Plan<'a> {
    pub fn new(
        batch: &'a [Delivery<'a>],
        mut known: Known<'a>,
        stored_rows: HashMap<Key<'a>, Found>,
    ) -> Self {
        let mut plan = Self {
            batch,
            stored_rows,
            changed: HashMap::with_capacity(batch.len()),
            new: Vec::with_capacity(batch.len()),
            dead_letters: Vec::new(),
            results: Results::default(),
        };
        for index in 0..batch.len() {
            let outcome = plan.decide(index, &mut known);
            plan.results.outcomes.push(outcome);
        }
        plan
    }

    /// The outcome, if this is the event's first delivery.
    fn decide(&mut self, index: usize, known: &mut Known<'a>) -> Option<Outcome> {
        let delivery = &self.batch[index];
        if let Effect::Unparseable(reason) = &delivery.envelope.effect {
            if !delivery.is_stored() {
                self.dead_letter(index, "parse", reason.to_string());
            }
            return None;
        }
        if delivery.known_duplicate {
            return None;
        }
        match known.entry((delivery.lane.source_index, &delivery.envelope.event_id)) {
            Entry::Occupied(entry) if entry.get().0 == delivery.position() => {
                self.revisit(index, entry.get().1);
                Some(entry.get().1)
            }
            Entry::Occupied(_) => None,
            // A duplicate, whose original has been purged since it was stored.
            Entry::Vacant(_) if delivery.is_stored() => None,
            Entry::Vacant(entry) => {
                let outcome = self.fold(index).unwrap_or_else(|reason| {
                    self.dead_letter(index, "record", reason);
                    Outcome::DeadLetter
                });
                entry.insert((delivery.position(), outcome));
                self.new.push(index);
                Some(outcome)
            }
        }
    }

    /// A first delivery that the ledger has already: stored but unpublished, or refilled from Kafka.
    fn revisit(&mut self, index: usize, outcome: Outcome) {
        let delivery = &self.batch[index];
        if outcome == Outcome::DeadLetter && !delivery.is_stored() {
            let reason = "its state was refused before Postgres was restored";
            self.dead_letter(index, "record", reason.into());
        }
        let Some(record) = delivery.envelope.record.as_ref().filter(|_| delivery.is_stored())
        else {
            return;
        };
        // Only a row's last change publishes it, so `.records` is never ahead of `.events`.
        if let Some(found) = self.stored_rows.get(&key_of(delivery, record))
            && found.changed_by == (delivery.offset, delivery.envelope.received_us)
        {
            self.results.rows.push((index, found.held.clone()));
        }
    }

    fn fold(&mut self, index: usize) -> Result<Outcome, String> {
        let delivery = &self.batch[index];
        let (event, action) = (delivery.envelope.event(), delivery.envelope.action());
        let held = self.row_of(delivery);
        if held.is_some_and(Held::is_erased) {
            return Ok(Outcome::Erased);
        }
        if let Some(action) = action.filter(|action| !action.offers_event()) {
            let Some((record, next)) =
                event.record.as_ref().zip(operations::overrule(action, event, held))
            else {
                return Ok(Outcome::Done);
            };
            self.changed.insert(key_of(delivery, record), (index, next));
            return Ok(Outcome::Applied);
        }
        let Some((record, change)) = event.change() else {
            return Ok(Outcome::NoRecord);
        };
        if let Some(reason) = &delivery.refused {
            return Err(reason.clone());
        }
        let key = key_of(delivery, record);
        let epoch = held.map_or(0, |held| held.epoch);
        // A row of partial events holds others' fields too, which starting afresh would lose.
        let is_own =
            |held: &Held<'_>| held.event_id == event.event_id && held.row.patches.is_none();
        let (held, epoch) = match action {
            Some(Action::Force) => (None, epoch + 1),
            Some(Action::Correct) if held.is_some_and(is_own) => (None, epoch + 1),
            Some(Action::Correct) => return Ok(Outcome::Done),
            _ => (held, epoch),
        };
        let content = || {
            let payload = payload::read(&change.locator, &delivery.body)
                .map_err(|error| error.to_string())?;
            Ok((payload.state, payload.previous))
        };
        let was_ambiguous = held.is_some_and(|held| held.row.ambiguous);
        let (mut slot, now_us) = (held.map(|held| held.row.clone()), delivery.envelope.received_us);
        let limits = Limits { max_bytes: delivery.lane.max_state, now_us, changed_us: now_us };
        let (next, outcome) = match (judge(&mut slot, change, limits, content)?, held) {
            (verdict @ (Verdict::Applied | Verdict::Overruled), _) => (
                Held {
                    row: slot.expect("an applied event leaves a row"),
                    epoch: epoch + i64::from(verdict == Verdict::Overruled),
                    event_id: (&*event.event_id).into(),
                    event_type: (&*event.event_type).into(),
                },
                Outcome::Applied,
            ),
            (Verdict::Doubted, Some(held)) if !was_ambiguous => {
                let mut held = held.clone();
                held.row.ambiguous = true;
                (held, Outcome::Stale)
            }
            _ => return Ok(Outcome::Stale),
        };
        let (bytes, limit) = (next.bytes(), delivery.lane.max_state);
        if bytes > limit {
            return Err(format!(
                "the record would take {bytes} bytes, and max_body allows {limit}"
            ));
        }
        if next.row.ambiguous && !was_ambiguous {
            self.results.guesses.push(index);
        }
        self.changed.insert(key, (index, next));
        Ok(outcome)
    }

    fn dead_letter(&mut self, index: usize, step: &'static str, reason: String) {
        let delivery = &self.batch[index];
        if !self.row_of(delivery).is_some_and(Held::is_erased) {
            self.dead_letters.push(DeadLetter::new(delivery, step, reason));
        }
    }

    /// The row of a delivery's record, as far as the batch is folded.
    pub fn row_of(&self, delivery: &'a Delivery<'a>) -> Option<&Held<'a>> {
        self.held(&key_of(delivery, delivery.envelope.record.as_ref()?))
    }

    /// After a restore, the row is erased already when the record's earlier events come again.
    fn is_withheld(&self, delivery: &'a Delivery<'a>) -> bool {
        let is_of_erasure = match delivery.envelope.action() {
            Some(Action::Erase | Action::Discard { .. }) => true,
            Some(Action::Redrive { step, .. }) => step.to_string().starts_with("table:"),
            _ => false,
        };
        !is_of_erasure && self.row_of(delivery).is_some_and(Held::is_erased)
    }

    /// The providers' deliveries that this batch stores, each with what became of it.
    pub fn tallies(&self) -> impl Iterator<Item = (&'a Delivery<'a>, &'static str)> {
        let all = self.batch.iter().zip(&self.results.outcomes);
        all.filter(|(delivery, _)| !delivery.is_stored()).filter_map(|(delivery, outcome)| {
            let name = match delivery.envelope.effect {
                Effect::Operation(_) => return None,
                Effect::Unparseable(_) => Outcome::DeadLetter.name(),
                _ => outcome.map_or("duplicate", Outcome::name),
            };
            Some((delivery, name))
        })
    }

    fn held(&self, key: &Key<'a>) -> Option<&Held<'a>> {
        let stored = || self.stored_rows.get(key).map(|found| &found.held);
        self.changed.get(key).map(|(_, held)| held).or_else(stored)
    }

    /// The first deliveries that this batch stores, by source index.
    pub fn originals(&self) -> BTreeMap<usize, Vec<Original<'a>>> {
        let mut originals = BTreeMap::<_, Vec<_>>::new();
        for (delivery, outcome) in self.batch.iter().zip(&self.results.outcomes) {
            if let Some(outcome) =
                outcome.filter(|_| !delivery.is_stored() && !self.is_withheld(delivery))
            {
                originals.entry(delivery.lane.source_index).or_default().push((delivery, outcome));
            }
        }
        originals
    }

    /// The handler calls and fetches that one source's originals call for.
    pub fn jobs(&self, work: &'a Work, originals: &[Original<'a>]) -> Vec<NewJob<'a>> {
        let mut jobs = Vec::new();
        for &(delivery, outcome) in originals {
            let Delivery { lane, envelope, body, .. } = delivery;
            let envelope = envelope.event();
            let job = |queue, delay| NewJob { source: &lane.source, queue, delay, envelope, body };
            if let Some(action) = delivery.envelope.action() {
                jobs.extend(operations::queue_of(action).map(|queue| job(queue, Duration::ZERO)));
                continue;
            }
            let handlers = work.handlers.iter().filter(|handler| handler.takes(envelope, outcome));
            jobs.extend(handlers.map(|handler| job(&handler.name, Duration::ZERO)));
            let api = work.api.as_ref().filter(|api| api.path_for(envelope).is_some());
            jobs.extend(
                api.filter(|api| self.calls_for_fetch(api, delivery))
                    .map(|api| job(FETCH_QUEUE, api.delay)),
            );
        }
        jobs
    }

    fn calls_for_fetch(&self, api: &Api, delivery: &'a Delivery<'a>) -> bool {
        let Some((record, change)) = delivery.envelope.change() else {
            return delivery.envelope.effect != Effect::None || api.mode == FetchMode::Always;
        };
        self.held(&key_of(delivery, record)).is_some_and(|held| is_in_doubt(&held.row, change))
    }

    /// In the order of their keys, against deadlocks.
    pub fn ledger_entries(&self) -> Vec<ledger::Entry<'a>> {
        let entry = |&index: &usize| {
            let delivery = &self.batch[index];
            let seen = Seen::of(delivery, self.results.outcomes[index]?);
            Some(ledger::Entry {
                source: &delivery.lane.source,
                event_id: &delivery.envelope.event_id,
                seen,
            })
        };
        let mut new = self.new.clone();
        new.sort_unstable_by_key(|&index| {
            (self.batch[index].lane.source_index, &*self.batch[index].envelope.event_id)
        });
        new.iter().filter_map(entry).collect()
    }

    /// The new rows and the others, each in the order of their keys, against deadlocks.
    pub fn changed_rows(&self) -> (Vec<records::Write<'_>>, Vec<records::Write<'_>>) {
        let mut changed: Vec<_> = self.changed.iter().collect();
        changed.sort_unstable_by_key(|(key, _)| *key);
        let (mut new, mut existing) = (Vec::new(), Vec::new());
        for (key, (index, held)) in changed {
            let delivery = &self.batch[*index];
            let (source, changed_by) = (&delivery.lane.source[..], delivery.position());
            let rows = if self.stored_rows.contains_key(key) { &mut existing } else { &mut new };
            rows.extend(delivery.envelope.record.iter().map(|record| records::Write {
                source,
                record,
                held,
                changed_by,
            }));
        }
        (new, existing)
    }

    pub fn finish(mut self) -> Results {
        let unpublished =
            self.changed.into_values().filter(|(index, _)| !self.batch[*index].is_published());
        self.results.rows.extend(unpublished.map(|(index, held)| (index, held.into_owned())));
        self.results
    }
}

impl Results {
    pub fn report(self, batch: &mut [Delivery<'_>], metrics: &Metrics) {
        for (delivery, outcome) in batch.iter_mut().zip(self.outcomes) {
            delivery.outcome = outcome;
        }
        for (index, held) in self.rows {
            batch[index].row = Some(Box::new(held));
        }
        for index in self.guesses {
            metrics.sources[batch[index].lane.source_index].guesses.inc();
        }
    }
}
