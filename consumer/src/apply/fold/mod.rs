//! Folds a batch, delivery by delivery, over what Postgres holds. It does no I/O.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use hookgate_core::envelope::{Action, Clock, Effect, Envelope, Outcome, Shape, Step};
use hookgate_core::order::{ERASED_EPOCH, Limits, Row, Stamp, Verdict, is_far_ahead, judge};
use hookgate_core::payload;
use hookgate_store::ledger::Position;
use hookgate_store::records::StoredRow;

use crate::delivery::Delivery;

/// A source's index, and a record's ID, tenant and kind.
pub type RecordKey<'a> = (usize, &'a str, &'a str, &'a str);

/// The first deliveries that the ledger knows, by source index and event ID.
pub type Ledger<'a> = HashMap<(usize, &'a str), (Position, Outcome)>;

pub fn key_of<'a>(delivery: &'a Delivery<'_>) -> Option<RecordKey<'a>> {
    let record = delivery.envelope.record.as_ref()?;
    Some((delivery.lane.source_index, &record.id, &record.tenant, &record.kind))
}

/// A record's row, as far as the batch is folded.
pub struct Slot<'a> {
    pub stored: StoredRow<'a>,
    pub is_in_postgres: bool,
    /// The index of the last delivery to change it.
    pub changed_at: Option<usize>,
    /// Postgres does not have that change yet.
    pub is_unwritten: bool,
    /// An unwritten state that a delete has replaced, for the tables that keep deleted rows.
    pub last_live: Option<Box<StoredRow<'a>>>,
}

impl<'a> Slot<'a> {
    pub fn new(stored: StoredRow<'a>, is_in_postgres: bool) -> Self {
        Self { stored, is_in_postgres, changed_at: None, is_unwritten: false, last_live: None }
    }
}

/// Numbers are indexes into the batch.
pub struct Fold<'a> {
    pub batch: &'a [Delivery<'a>],
    ledger: Ledger<'a>,
    pub rows: HashMap<RecordKey<'a>, Slot<'a>>,
    keeps_last_live: bool,
    /// Of each delivery folded so far: the outcome, if it is its event's first.
    pub outcomes: Vec<Option<Outcome>>,
    /// The deliveries that are new to the ledger, and not yet written to it.
    pub new: Vec<usize>,
    /// The rows that are unwritten.
    pub unwritten: Vec<RecordKey<'a>>,
    pub dead_letters: Vec<(usize, Step, String)>,
    /// The deliveries that made their rows ambiguous.
    pub guesses: Vec<usize>,
    /// The rows that were stored earlier and never published, each with the delivery that made it.
    unpublished: Vec<(usize, StoredRow<'static>)>,
}

/// Whether folding a delivery may read or rewrite the state of `stored`. If not, that is not loaded.
pub fn needs_content(delivery: &Delivery<'_>, stored: &StoredRow<'_>, has_patches: bool) -> bool {
    if stored.row.deleted && !has_patches {
        return false;
    }
    if delivery.is_stored() {
        return is_unpublished_change(delivery, stored);
    }
    match (delivery.envelope.action(), delivery.envelope.event().change()) {
        (Some(Action::Disown), _) => true,
        (Some(action), _) if !action.offers_event() => false,
        (_, None) => false,
        (_, Some((_, change))) => {
            let is_ahead =
                change.clock != Clock::Counter && is_far_ahead(change.version, delivery.sent_us);
            has_patches
                || is_ahead
                || change.shape == Shape::Partial
                || change.version == stored.row.stamp.0
        }
    }
}

/// Only a row's last change publishes it, so `.records` is never ahead of `.events`.
fn is_unpublished_change(delivery: &Delivery<'_>, stored: &StoredRow<'_>) -> bool {
    !delivery.is_published()
        && stored.changed_by == (delivery.offset, delivery.envelope.received_us)
}

/// The row of a record that an erasure has reached. `held` is what it was.
pub fn erased_row<'a>(erasure: &'a Delivery<'_>, held: Option<&StoredRow<'a>>) -> StoredRow<'a> {
    let mut row = row_of_event(erasure, Row::empty(Stamp::HIGHEST), ERASED_EPOCH);
    // The type says which tables may hold the record.
    row.event_type = held.map_or(row.event_type, |held| held.event_type.clone());
    row
}

fn row_of_event<'a>(delivery: &'a Delivery<'_>, row: Row<'a>, epoch: i64) -> StoredRow<'a> {
    let Envelope { event_id, event_type, .. } = delivery.envelope.event();
    let changed_by = (delivery.offset, delivery.envelope.received_us);
    StoredRow {
        row,
        epoch,
        event_id: (**event_id).into(),
        event_type: (**event_type).into(),
        changed_by,
    }
}

impl<'a> Fold<'a> {
    pub fn new(
        batch: &'a [Delivery<'a>],
        ledger: Ledger<'a>,
        rows: HashMap<RecordKey<'a>, Slot<'a>>,
        keeps_last_live: bool,
    ) -> Self {
        Self {
            batch,
            ledger,
            rows,
            keeps_last_live,
            outcomes: Vec::with_capacity(batch.len()),
            new: Vec::with_capacity(batch.len()),
            unwritten: Vec::with_capacity(batch.len()),
            dead_letters: Vec::new(),
            guesses: Vec::new(),
            unpublished: Vec::new(),
        }
    }

    /// Folds the next delivery and returns its index, unless all are folded.
    pub fn advance(&mut self) -> Option<usize> {
        let index = Some(self.outcomes.len()).filter(|index| *index < self.batch.len())?;
        let outcome = self.decide(index);
        self.outcomes.push(outcome);
        Some(index)
    }

    pub fn row_of(&self, delivery: &'a Delivery<'a>) -> Option<&StoredRow<'a>> {
        Some(&self.rows.get(&key_of(delivery)?)?.stored)
    }

    /// The outcome of a delivery that is to go through the source's tables, SQL and queues now.
    pub fn outcome_to_act_on(&self, index: usize) -> Option<Outcome> {
        let delivery = &self.batch[index];
        let outcome = self.outcomes[index].filter(|_| !delivery.is_stored())?;
        // After a restore, the row is erased already when the record's earlier events come again.
        let is_barred = self.row_of(delivery).is_some_and(StoredRow::is_erased)
            && !delivery.envelope.action().is_some_and(Action::outlasts_erasure);
        (!is_barred).then_some(outcome)
    }

    /// The rows for `.records`, each with the delivery that carries it there.
    pub fn into_published_rows(self) -> Vec<(usize, StoredRow<'static>)> {
        let Self { batch, rows, mut unpublished, .. } = self;
        let changed = rows.into_values().filter_map(|slot| Some((slot.changed_at?, slot.stored)));
        let changed = changed.filter(|(index, _)| !batch[*index].is_published());
        unpublished.extend(changed.map(|(index, stored)| (index, stored.into_owned())));
        unpublished
    }

    fn decide(&mut self, index: usize) -> Option<Outcome> {
        let delivery = &self.batch[index];
        if let Effect::Unparseable(reason) = &delivery.envelope.effect {
            self.dead_letter(index, Step::Parse, reason.to_string());
            return None;
        }
        if delivery.known_duplicate {
            return None;
        }
        let event = (delivery.lane.source_index, &*delivery.envelope.event_id);
        match self.ledger.get(&event).copied() {
            Some((first, outcome)) if first == delivery.position() => {
                self.revisit(index, outcome);
                Some(outcome)
            }
            Some(_) => None,
            // A duplicate, whose first delivery has been purged since it was stored.
            None if delivery.is_stored() => None,
            None => {
                let outcome = self.apply(index).unwrap_or_else(|reason| {
                    self.dead_letter(index, Step::Record, reason);
                    Outcome::DeadLetter
                });
                self.ledger.insert(event, (delivery.position(), outcome));
                self.new.push(index);
                Some(outcome)
            }
        }
    }

    /// A first delivery that the ledger has already: stored but unpublished, or refilled from Kafka.
    fn revisit(&mut self, index: usize, outcome: Outcome) {
        let delivery = &self.batch[index];
        if outcome == Outcome::DeadLetter {
            let reason = "its state was refused before Postgres was restored";
            self.dead_letter(index, Step::Record, reason.into());
        }
        if let Some(stored) = self.row_of(delivery).filter(|_| delivery.is_stored())
            && is_unpublished_change(delivery, stored)
        {
            self.unpublished.push((index, stored.clone().into_owned()));
        }
    }

    fn dead_letter(&mut self, index: usize, step: Step, reason: String) {
        let delivery = &self.batch[index];
        if !delivery.is_stored() && !self.row_of(delivery).is_some_and(StoredRow::is_erased) {
            self.dead_letters.push((index, step, reason));
        }
    }

    fn apply(&mut self, index: usize) -> Result<Outcome, String> {
        let delivery = &self.batch[index];
        let held = self.row_of(delivery);
        if held.is_some_and(StoredRow::is_erased) {
            return Ok(Outcome::Erased);
        }
        let own = held.filter(|held| held.event_id == delivery.envelope.event().event_id);
        let next = match delivery.envelope.action() {
            None => return self.offer(index, false),
            Some(Action::Force) => return self.offer(index, true),
            // A row of partial events holds others' fields too, which starting afresh would lose.
            Some(Action::Correct) if own.is_some_and(|own| own.row.patches.is_none()) => {
                return self.offer(index, true);
            }
            Some(Action::Correct) => None,
            Some(action) if action.offers_event() => return self.offer(index, false),
            Some(Action::Erase) => Some(erased_row(delivery, held)),
            Some(Action::Disown) => own.map(|own| StoredRow {
                row: Row { stamp: Stamp::LOWEST, patches: None, ..own.row.clone() },
                epoch: own.epoch + 1,
                ..own.clone()
            }),
            Some(Action::Void) => own
                .filter(|own| own.row.stamp == Stamp::LOWEST)
                .map(|own| StoredRow { row: Row::empty(Stamp::LOWEST), ..own.clone() }),
            Some(_) => None,
        };
        let Some((key, next)) = key_of(delivery).zip(next) else { return Ok(Outcome::Done) };
        self.change(key, index, Some(next));
        Ok(Outcome::Applied)
    }

    /// Lets the event become the record's row if it wins. With `is_afresh`, it wins in any case.
    fn offer(&mut self, index: usize, is_afresh: bool) -> Result<Outcome, String> {
        let delivery = &self.batch[index];
        let Some((key, (_, change))) = key_of(delivery).zip(delivery.envelope.event().change())
        else {
            return Ok(Outcome::NoRecord);
        };
        if let Some(reason) = &delivery.refused {
            return Err(reason.clone());
        }
        let slot = self.rows.get_mut(&key);
        let epoch = slot.as_ref().map_or(0, |slot| slot.stored.epoch);
        let mut slot = slot.filter(|_| !is_afresh);
        let limits = Limits {
            max_bytes: delivery.lane.max_state,
            now_us: delivery.sent_us,
            changed_us: slot.as_ref().map_or(0, |slot| slot.stored.changed_by.1),
        };
        let may_be_last_live = |slot: &&&mut Slot<'_>| {
            let deletes = self.keeps_last_live && change.shape == Shape::Delete;
            deletes && slot.is_unwritten && !slot.stored.row.deleted
        };
        let last_live = slot.as_ref().filter(may_be_last_live).map(|slot| slot.stored.clone());

        // The row is moved and not copied, so that a small change to a large one costs little.
        let take = |slot: &mut &mut Slot<'a>| {
            std::mem::replace(&mut slot.stored.row, Row::empty(Stamp::LOWEST))
        };
        let mut row = slot.as_mut().map(take);
        let was_ambiguous = row.as_ref().is_some_and(|row| row.ambiguous);
        let verdict = judge(&mut row, change, limits, || {
            let payload = payload::read(&change.locator, &delivery.body);
            payload
                .map(|payload| (payload.state, payload.previous))
                .map_err(|error| error.to_string())
        });
        if row.as_ref().is_some_and(|row| row.ambiguous) && !was_ambiguous {
            self.guesses.push(index);
        }
        match (verdict, row, slot) {
            (Ok(verdict @ (Verdict::Applied | Verdict::Overruled)), Some(row), _) => {
                let epoch = epoch + i64::from(is_afresh || verdict == Verdict::Overruled);
                let slot = self.change(key, index, Some(row_of_event(delivery, row, epoch)));
                slot.last_live = last_live.map(Box::new).or(slot.last_live.take());
                Ok(Outcome::Applied)
            }
            (verdict, Some(row), Some(slot)) => {
                slot.stored.row = row;
                if verdict? == Verdict::Doubted {
                    self.change(key, index, None);
                }
                Ok(Outcome::Stale)
            }
            (verdict, ..) => verdict.map(|_| Outcome::Stale),
        }
    }

    /// Notes that a delivery has replaced a row with `next`, or has changed it in place.
    fn change(
        &mut self,
        key: RecordKey<'a>,
        index: usize,
        next: Option<StoredRow<'a>>,
    ) -> &mut Slot<'a> {
        let slot = match (self.rows.entry(key), next) {
            (Entry::Vacant(entry), next) => {
                entry.insert(Slot::new(next.expect("a new row is given"), false))
            }
            (Entry::Occupied(entry), next) => {
                let slot = entry.into_mut();
                next.into_iter().for_each(|next| slot.stored = next);
                slot
            }
        };
        let delivery = &self.batch[index];
        slot.stored.changed_by = (delivery.offset, delivery.envelope.received_us);
        slot.changed_at = Some(index);
        if !slot.stored.row.deleted {
            slot.last_live = None;
        }
        if !std::mem::replace(&mut slot.is_unwritten, true) {
            self.unwritten.push(key);
        }
        slot
    }
}

#[cfg(test)]
mod tests;
