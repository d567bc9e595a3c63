//! A provider's random history. At every moment its own records satisfy the schema.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Map, Value};

use crate::schema::{Parent, Table};

/// So few that IDs and unique values are given up and taken again all the time.
const IDS: usize = 5;
const VALUES: usize = 6;

/// A table's index, and a record's ID.
pub type Key = (usize, usize);

#[derive(Debug, Clone)]
pub struct State {
    pub unique: Option<usize>,
    pub parents: Vec<Option<usize>>,
}

#[derive(Debug, Clone)]
pub struct Event {
    pub key: Key,
    pub version: i64,
    /// `None` for a delete.
    pub state: Option<State>,
}

impl State {
    pub fn json(&self, table: &Table) -> Value {
        let is_number = table.unique.is_some_and(|(_, is_number)| is_number);
        let unique = self
            .unique
            .map(|value| if is_number { Value::from(value) } else { format!("u{value}").into() });
        let parents = self.parents.iter().enumerate();
        let parents =
            parents.map(|(number, id)| (format!("p{number}"), id.map(|id| id.to_string()).into()));
        Map::from_iter(parents.chain([("u".into(), unique.into())])).into()
    }
}

/// Each attempt is a random change, which happens if the schema allows it.
pub fn random_history(rng: &mut Rng, tables: &[Table], attempts: usize) -> Vec<Event> {
    let (mut world, mut events) = (BTreeMap::<Key, State>::new(), Vec::new());
    for _ in 0..attempts {
        let key = (rng.usize(..tables.len()), rng.usize(..IDS));
        let table = &tables[key.0];
        let state = (!world.contains_key(&key) || rng.u8(..3) > 0).then(|| State {
            unique: table.unique.map(|_| rng.usize(..VALUES)),
            parents: (table.parents.iter())
                .map(|parent| (parent.is_required || rng.u8(..3) > 0).then(|| rng.usize(..IDS)))
                .collect(),
        });
        let mut changes = vec![(key, state)];
        // Two records trade their values in one transaction of the provider's.
        let other = (key.0, rng.usize(..IDS));
        if let (Some(one), Some(two), true) = (world.get(&key), world.get(&other), rng.u8(..4) == 0)
        {
            changes = vec![(key, Some(two.clone())), (other, Some(one.clone()))];
        }
        let mut next = world.clone();
        for (key, state) in &changes {
            next.remove(key);
            next.extend(state.clone().map(|state| (*key, state)));
        }
        if is_valid(&next, tables) {
            world = next;
            for (key, state) in changes {
                events.push(Event { key, version: events.len() as i64 + 1, state });
            }
        }
    }
    events
}

fn is_valid(world: &BTreeMap<Key, State>, tables: &[Table]) -> bool {
    world.iter().all(|(&(table, id), state)| {
        let others = || {
            world
                .iter()
                .filter(move |(key, _)| key.0 == table && key.1 != id)
                .map(|(_, other)| other)
        };
        let parent_fits = |(number, parent): (usize, &Parent)| {
            state.parents[number].is_none_or(|id| {
                world.contains_key(&(parent.table, id))
                    && !(parent.is_unique
                        && others().any(|other| other.parents[number] == Some(id)))
            })
        };
        (state.unique.is_none() || others().all(|other| other.unique != state.unique))
            && tables[table].parents.iter().enumerate().all(parent_fits)
    })
}
