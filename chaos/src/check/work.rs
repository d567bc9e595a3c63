//! The user's own work: its schema and config, and the calls of its handler.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::{Breach, Checker, mapped, statements};
use crate::system::Database;
use crate::workload::{Event, Source};

pub const SCHEMA: &str = include_str!("schema.sql");

pub fn config(handler_url: &str) -> String {
    let tables: String = mapped::TABLES.iter().map(mapped::MappedTable::config).collect();
    format!(
        "{tables}{}\
         [[sources.timestamp.handlers]]\nname = 'farewell'\non = ['*.deleted']\nstale = true\n\
         url = '{handler_url}'\nsecret = 'whsec_c2VjcmV0'\nbackoff = '50ms'\n",
        statements::CONFIG
    )
}

fn has_handler(event: &Event) -> bool {
    event.source() == Source::Timestamp && event.deletes
}

const HANDLER: &str = "the handler";

#[derive(Default)]
pub struct Calls {
    /// Each event's number, by the key that it came under.
    keys: HashMap<String, u32>,
    /// By event number: how many events had come before its first call.
    turns: HashMap<u32, usize>,
    /// Calls after the first, which the key makes harmless.
    pub repeats: u64,
}

impl Checker {
    pub fn saw_call(&mut self, key: &str, body: &[u8]) {
        let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let event = json["id"].as_str().and_then(|id| self.workload.find(id));
        let Some(event) =
            event.filter(|event| has_handler(event) && event.body().as_bytes() == body)
        else {
            return self.findings.add(Breach::Wrong, HANDLER, String::from_utf8_lossy(body));
        };
        let (calls, id) = (&mut self.calls, event.id());
        match (calls.keys.insert(key.into(), event.number), calls.turns.contains_key(&event.number))
        {
            (None, false) => _ = calls.turns.insert(event.number, calls.turns.len()),
            (None, true) => self.findings.add(Breach::Repeated, HANDLER, id + " under a new key"),
            (Some(number), _) if number == event.number => calls.repeats += 1,
            (Some(_), _) => self.findings.add(Breach::Wrong, HANDLER, id + " under another's key"),
        }
    }

    pub(super) fn judge_work(&mut self, database: &Database) -> Result<()> {
        self.judge_calls();
        self.judge_statements(database)?;
        self.judge_mapped_tables(database)
    }

    fn judge_calls(&mut self) {
        let (mut turns, mut last_turns) = (self.calls.turns.clone(), HashMap::new());
        for event in self.order.iter().filter(|event| has_handler(event)) {
            match turns.remove(&event.number) {
                None => self.findings.add(Breach::Lost, HANDLER, event.id()),
                Some(turn) if last_turns.insert(event.record(), turn) > Some(turn) => {
                    self.findings.add(Breach::Wrong, HANDLER, event.id() + " before its turn");
                }
                Some(_) => {}
            }
        }
        for number in turns.into_keys() {
            let id = self.workload.event(number).id();
            self.findings.add(Breach::Wrong, HANDLER, id + ", not on .events");
        }
    }
}
