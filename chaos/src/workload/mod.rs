//! What the providers have to say: every event is a function of the seed and its number.

mod family;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub use family::Role;
use family::{EVENTS_PER_FAMILY, Family};
use fastrand::Rng;
use serde_json::json;

pub const SECRET: &str = "the-chaos-secret";
pub const EVENTS_PER_RECORD: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Counter,
    /// Versions are whole seconds.
    Timestamp,
    /// Its sender never retries, so the edge spools for it.
    Spooled,
    /// Its records are of several kinds, and refer to each other.
    Billing,
    /// A fault can make its statement slow.
    Slow,
}

impl Source {
    pub const ALL: [Self; 5] =
        [Self::Counter, Self::Timestamp, Self::Spooled, Self::Billing, Self::Slow];

    pub fn name(self) -> &'static str {
        ["counter", "timestamp", "spooled", "billing", "slow"][self as usize]
    }

    pub fn has_kinds(self) -> bool {
        self == Self::Billing
    }

    pub fn config(self) -> String {
        let own_keys = match self {
            Self::Counter | Self::Slow => "version = '/data/version'",
            Self::Timestamp => "timestamp = '/data/version'",
            Self::Spooled => "version = '/data/version'\nspool = true",
            Self::Billing => "version = '/data/version'\nkind = '{type:1}'",
        };
        // A dead letter is a finding, which a paused source would keep from the checker.
        format!(
            "[sources.{}]\nsecrets = ['{SECRET}']\nevent_id = '/id'\nevent_type = '/type'\n\
             record_id = '/data/id'\nstate = '/data'\ndeleted_on = ['*.deleted']\n\
             timeout = '5s'\nmax_dead_letters = 1000000\n{own_keys}\n",
            self.name()
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    pub number: u32,
    /// As the provider writes it.
    pub version: i64,
    pub deletes: bool,
    noise: u64,
    family: Family,
}

impl Event {
    pub fn record(&self) -> u32 {
        self.number / EVENTS_PER_RECORD
    }

    /// Its place in the record's history.
    fn step(&self) -> u32 {
        self.number % EVENTS_PER_RECORD
    }

    pub fn role(&self) -> Role {
        Role::of_record(self.record())
    }

    pub fn source(&self) -> Source {
        self.role().source()
    }

    /// As long and as scattered as one of Stripe's.
    pub fn id(&self) -> String {
        format!("evt_{:016x}{:08x}", self.noise, self.number)
    }

    pub fn record_id(&self) -> String {
        family::record_id(self.record())
    }

    /// Its record's key in Kafka.
    pub fn key(&self) -> String {
        match self.source().has_kinds() {
            true => format!("{}/{}", self.role().noun(), self.record_id()),
            false => self.record_id(),
        }
    }

    /// As hookgate reports it.
    pub fn stored_version(&self) -> i64 {
        self.version * if self.source() == Source::Timestamp { 1_000_000 } else { 1 }
    }

    /// No two events have the same, so a row shows which one made it.
    pub fn state(&self) -> String {
        let (id, name, version) = (self.record_id(), self.id(), self.version);
        let fields = self.family.constrained_fields(self).into_iter();
        let more: String =
            fields.map(|(field, value)| format!(r#","{field}":{}"#, json!(value))).collect();
        format!(r#"{{"id":"{id}","name":"{name}","version":{version}{more}}}"#)
    }

    pub fn body(&self) -> String {
        let action = if self.deletes { "deleted" } else { "updated" };
        let (id, noun, state) = (self.id(), self.role().noun(), self.state());
        format!(r#"{{"id": "{id}", "type":"{noun}.{action}","data":{state}}}"#)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Workload {
    pub seed: u64,
}

impl Workload {
    /// In a record's history, one step in four is a tie and one event in seven a delete.
    pub fn event(self, number: u32) -> Event {
        let record = number / EVENTS_PER_RECORD;
        let seed = Rng::with_seed(self.seed).u64(..);
        let mut rng = Rng::with_seed(seed ^ u64::from(record));
        let (role, family) = (Role::of_record(record), Family::of_record(record, seed));
        let first = if role.source() == Source::Timestamp { 1_750_000_000 } else { 1 };
        let mut event = Event { number, version: first, deletes: false, noise: 0, family };
        for _ in 0..=event.step() {
            event.version += rng.i64(0..4);
            (event.deletes, event.noise) = (rng.u8(..7) == 0, rng.u64(..));
        }
        // Where constraints depend on the last event, it never ties, so it wins in any order.
        if event.step() == EVENTS_PER_RECORD - 1
            && let Some(deletes) = family.ends_deleted(role)
        {
            (event.version, event.deletes) = (event.version + 1, deletes);
        }
        event
    }

    /// `None` for an ID that no event has.
    pub fn find(self, id: &str) -> Option<Event> {
        let number = u32::from_str_radix(id.get(20..)?, 16).ok()?;
        Some(self.event(number)).filter(|event| event.id() == id)
    }
}

/// The order of deliveries: neighbours swapped, stragglers, and duplicates both prompt and late.
pub struct Schedule {
    rng: Rng,
    /// Each delivery's turn, and its event.
    waiting: BinaryHeap<Reverse<(u32, u32)>>,
    /// How many events have been scheduled.
    pub events: u32,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), waiting: BinaryHeap::new(), events: 0 }
    }

    pub fn next_delivery(&mut self) -> u32 {
        while self.waiting.peek().is_none_or(|Reverse((turn, _))| *turn >= self.events) {
            self.add_event();
        }
        self.pop().expect("one is waiting")
    }

    /// The next delivery of the families begun so far. Half a family would break constraints.
    pub fn leftover(&mut self) -> Option<u32> {
        while !self.events.is_multiple_of(EVENTS_PER_FAMILY) {
            self.add_event();
        }
        self.pop()
    }

    fn pop(&mut self) -> Option<u32> {
        self.waiting.pop().map(|Reverse((_, number))| number)
    }

    fn add_event(&mut self) {
        let number = self.events;
        self.events += 1;
        let copies = if self.rng.u8(..8) == 0 { self.rng.u8(2..4) } else { 1 };
        for _ in 0..copies {
            let longest_delay = [1, 10, 10, 300, 3000][self.rng.usize(..5)];
            self.waiting.push(Reverse((number + self.rng.u32(..longest_delay), number)));
        }
        // Too old for anything in a consumer's memory to know.
        if self.rng.u8(..50) == 0 {
            self.waiting.push(Reverse((number, self.rng.u32(..=number))));
        }
    }
}
