//! The checker. It knows the promises, what was sent, and what a user can see; nothing else.

mod findings;
mod isolation;
mod mapped;
mod statements;
mod tables;
#[cfg(test)]
mod tests;
pub mod work;

use std::collections::HashMap;

pub use findings::{Breach, Findings};
pub use isolation::Status;
use serde_json::Value;

use crate::senders::Receipt;
use crate::workload::{Event, Source, Workload};

/// A message of `.events` or `.records`.
pub struct Sighting<'a> {
    pub key: &'a str,
    pub event_id: &'a str,
    pub version: &'a str,
    pub value: Option<&'a [u8]>,
}

pub struct Checker {
    workload: Workload,
    /// The events on `.events`, and whether each was called applied.
    published: HashMap<u32, bool>,
    /// The same, in the order in which they came.
    order: Vec<Event>,
    /// By record: the event that should have made its row, going by the order on `.events`.
    winners: HashMap<u32, Event>,
    /// By record: the events on `.records`, in order.
    histories: HashMap<u32, Vec<Event>>,
    pub calls: work::Calls,
    pub findings: Findings,
}

/// A higher version is newer, and of two equal ones the delete.
fn age(event: &Event) -> (i64, bool) {
    (event.version, event.deletes)
}

/// What it is called when `older` takes the place of `newer`.
fn overwrite(older: &Event, newer: &Event) -> Breach {
    if newer.deletes && !older.deletes { Breach::Revived } else { Breach::Regressed }
}

/// Whether `state` is the event's, in any spelling.
fn has_state(event: &Event, state: Option<&[u8]>) -> bool {
    let parse = |json| serde_json::from_slice::<Value>(json).ok();
    state.map(parse) == (!event.deletes).then_some(event.state().as_bytes()).map(parse)
}

impl Checker {
    pub fn new(workload: Workload) -> Self {
        let (published, order, winners, histories, calls) = Default::default();
        Self {
            workload,
            published,
            order,
            winners,
            histories,
            calls,
            findings: Findings::default(),
        }
    }

    pub fn published(&self) -> usize {
        self.published.len()
    }

    pub fn saw_event(&mut self, seen: &Sighting<'_>, outcome: &str) {
        const PLACE: &str = ".events";
        let Some(event) = self.identify(PLACE, seen) else { return };
        if seen.value != Some(event.body().as_bytes()) {
            self.findings.add(Breach::Wrong, PLACE, format_args!("the bytes of {}", seen.event_id));
        }
        let applied = outcome == "applied";
        if self.published.contains_key(&event.number) {
            return self.findings.add(Breach::Repeated, PLACE, seen.event_id);
        }
        self.published.insert(event.number, applied);
        self.order.push(event);

        let held = self.winners.get(&event.record());
        // Of two states with the same time, the later arrival wins.
        let wins_ties = event.source() == Source::Timestamp && !event.deletes;
        let wins = held
            .is_none_or(|held| age(&event) > age(held) || wins_ties && age(&event) == age(held));
        if let Some(held) = held.filter(|_| applied && !wins) {
            let case = format_args!("{} applied over {}", seen.event_id, held.id());
            self.findings.add(overwrite(&event, held), PLACE, case);
        } else if outcome != if wins { "applied" } else { "stale" } {
            self.findings.add(Breach::Wrong, PLACE, format_args!("{} {outcome}", seen.event_id));
        }
        if wins {
            self.winners.insert(event.record(), event);
        }
    }

    pub fn saw_record(&mut self, seen: &Sighting<'_>) {
        const PLACE: &str = ".records";
        let Some(event) = self.identify(PLACE, seen) else { return };
        if !has_state(&event, seen.value) {
            self.findings.add(Breach::Wrong, PLACE, format_args!("the state of {}", seen.event_id));
        }
        let history = self.histories.entry(event.record()).or_default();
        if history.contains(&event) {
            self.findings.add(Breach::Repeated, PLACE, seen.event_id);
        }
        if let Some(last) = history.last().filter(|last| age(&event) < age(last)) {
            let case = format_args!("{} after {}", seen.event_id, last.id());
            self.findings.add(overwrite(&event, last), PLACE, case);
        }
        history.push(event);
    }

    fn identify(&mut self, place: &'static str, seen: &Sighting<'_>) -> Option<Event> {
        let event = self.workload.find(seen.event_id).filter(|event| {
            event.key() == seen.key && event.stored_version().to_string() == seen.version
        });
        if event.is_none() {
            let Sighting { key, event_id, version, .. } = seen;
            self.findings.add(Breach::Wrong, place, format_args!("{event_id} as {key} {version}"));
        }
        event
    }

    /// Compares the topics, read to their ends, with what the senders were told.
    pub fn judge_topics(&mut self, receipts: &[Receipt]) {
        for (number, receipt) in (0..).zip(receipts) {
            if *receipt == Receipt::Acknowledged && !self.published.contains_key(&number) {
                self.findings.add(Breach::Lost, ".events", self.workload.event(number).id());
            }
        }
        for &number in self.published.keys() {
            if receipts.get(number as usize).is_none_or(|receipt| *receipt == Receipt::Unsent) {
                let case = format_args!("{}, never sent", self.workload.event(number).id());
                self.findings.add(Breach::Wrong, ".events", case);
            }
        }
        let last = self.histories.values().filter_map(|history| history.last().copied());
        self.judge_rows(".records", last.collect(), |_| true);
    }

    /// `rows` are the events whose states a place holds; `belongs` says which winners it should.
    fn judge_rows(
        &mut self,
        place: &'static str,
        rows: Vec<Event>,
        belongs: impl Fn(&Event) -> bool,
    ) {
        let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.record(), row)).collect();
        for (record, winner) in &self.winners {
            match rows.remove(record) {
                Some(row) if row != *winner => {
                    let case = format_args!("{} in place of {}", row.id(), winner.id());
                    let is_newer = age(&row) > age(winner);
                    let breach = if is_newer { Breach::Wrong } else { overwrite(&row, winner) };
                    self.findings.add(breach, place, case);
                }
                None if belongs(winner) => self.findings.add(Breach::Lost, place, winner.id()),
                _ => {}
            }
        }
        for row in rows.values() {
            self.findings.add(Breach::Wrong, place, format_args!("{}, not on .events", row.id()));
        }
    }
}
