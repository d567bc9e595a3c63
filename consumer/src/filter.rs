//! Recent event IDs, which spare Postgres a storm of retries. Only a shortcut: a miss goes on to
//! the ledger.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use hookgate_store::ledger::Position;
use parking_lot::Mutex;

use crate::delivery::Delivery;

/// Entries in each of the two generations: as many as a table of 2^17 slots holds.
pub const GENERATION: usize = 114_000;

/// 128 bits under a secret key, so that two IDs never share one and no sender can make them.
type Digest = (u64, u64);

/// It holds published events only, which no recovery takes back.
pub struct Filter {
    keys: [RandomState; 2],
    /// Each source's dedup window, in microseconds.
    windows_us: Vec<i64>,
    /// Newest first.
    generations: Mutex<[HashMap<Digest, Position>; 2]>,
}

impl Filter {
    pub fn new(windows: impl Iterator<Item = Duration>) -> Self {
        let windows_us = windows.map(|window| window.as_micros() as i64).collect();
        Self { keys: Default::default(), windows_us, generations: Default::default() }
    }

    fn digest(&self, source_index: usize, event_id: &str) -> Digest {
        self.keys.each_ref().map(|key| key.hash_one((source_index, event_id))).into()
    }

    pub fn remember<'a>(&self, events: impl IntoIterator<Item = (usize, &'a str, Position)>) {
        let mut generations = self.generations.lock();
        for (source_index, event_id, position) in events {
            if generations[0].len() >= GENERATION {
                generations.swap(0, 1);
                generations[0].clear();
            }
            generations[0].insert(self.digest(source_index, event_id), position);
        }
    }

    pub fn mark_duplicates(&self, deliveries: &mut [Delivery<'_>]) {
        let generations = self.generations.lock();
        for delivery in deliveries {
            let (source_index, position) = (delivery.lane.source_index, delivery.position());
            let digest = self.digest(source_index, &delivery.envelope.event_id);
            delivery.known_duplicate =
                generations.iter().find_map(|known| known.get(&digest)).is_some_and(|first| {
                    *first != position
                        && position.received_us - first.received_us < self.windows_us[source_index]
                });
        }
    }
}
