//! A backlog of customers, each with a subscription that has an invoice, in random order.

/// Each kind's parent is of the kind before it.
pub const KINDS: [&str; 3] = ["customer", "subscription", "invoice"];

/// Which record each event of one backlog is about.
pub struct Shuffle {
    first: u64,
    /// By event: its record's place in a list that has parents first.
    places: Vec<u64>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Member {
    pub record: u64,
    /// An index into `KINDS`.
    pub kind: usize,
}

impl Member {
    /// A customer names itself, which keeps every body the same length.
    pub fn parent(self) -> u64 {
        self.record - u64::from(self.kind > 0)
    }
}

impl Shuffle {
    /// For the events numbered from `first`. The order depends on the count alone.
    pub fn new(first: u64, customers: u64) -> Self {
        let mut places: Vec<_> = (0..customers * KINDS.len() as u64).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut places);
        Self { first, places }
    }

    /// `None` for an event of another backlog.
    pub fn member(&self, event: u64) -> Option<Member> {
        let place = *self.places.get(event.checked_sub(self.first)? as usize)?;
        Some(Member { record: self.first + place, kind: place as usize % KINDS.len() })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::Value;

    use super::*;
    use crate::events::{Events, FIRST_NUMBER, Mix, SendGridKey, Shape};

    #[test]
    fn every_child_has_its_parent_in_the_backlog_and_half_come_before_it() {
        let shape = Shape { bytes: 25_000, mix: Mix::Related, sources: 1 };
        let mut events = Events::new(shape, &SendGridKey::generate().unwrap()).unwrap();
        events.shuffle = Shuffle::new(FIRST_NUMBER, 200);
        let mut records = HashMap::new();
        for number in FIRST_NUMBER..FIRST_NUMBER + 600 {
            let mut body = Vec::new();
            events.write_body(number, &mut body);
            assert_eq!((body.len(), Events::number(&body)), (shape.bytes, Some(number)));
            let json: Value = serde_json::from_slice(&body).unwrap();
            assert_eq!(json["data"]["id"], events.record_id(number));
            assert_eq!(json["data"]["parent"], events.parent_id(number));
            let kind = KINDS.iter().position(|kind| json["type"] == format!("{kind}.updated"));
            records.insert(events.record_id(number), (number, kind.unwrap()));
        }
        assert_eq!(records.len(), 600);

        let mut early = 0;
        for &(number, kind) in records.values().filter(|(_, kind)| *kind > 0) {
            let (parent_number, parent_kind) = records[&events.parent_id(number)];
            assert_eq!(parent_kind, kind - 1);
            early += u32::from(number < parent_number);
        }
        assert!((160..240).contains(&early), "{early} of 400");
    }
}
