//! Counts what became of the records that one run of `import` sent.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use hookgate_core::envelope::Outcome;
use hookgate_kafka::Span;
use hookgate_store::Db;
use hookgate_store::queries::{dead_letters, ledger};

use crate::outbox::CHUNK_MESSAGES;
use crate::report::Report;

pub struct Outcomes<'a> {
    db: &'a Db,
    source: &'a str,
    /// By partition, the lowest offset that is still to be counted. Lines reach a partition in the
    /// file's order, so one that the ledger has further back is an earlier run's, or a repetition.
    next_offsets: HashMap<i32, i64>,
    unread_ids: Vec<String>,
    counts: BTreeMap<&'static str, u64>,
    dead_letters: u64,
}

impl<'a> Outcomes<'a> {
    /// `before` is what the raw topic held before the first record was sent.
    pub fn new(db: &'a Db, source: &'a str, before: &[Span]) -> Self {
        let ends = before.iter().map(|((_, partition), span)| (*partition, span.end));
        Self {
            db,
            source,
            next_offsets: ends.collect(),
            unread_ids: Vec::new(),
            counts: [(Outcome::Applied.name(), 0), (Outcome::Stale.name(), 0)].into(),
            dead_letters: 0,
        }
    }

    /// Takes each line's operation ID, in the file's order.
    pub async fn add(&mut self, id: String) -> Result<()> {
        self.unread_ids.push(id);
        if self.unread_ids.len() >= CHUNK_MESSAGES {
            self.read_ledger().await?;
        }
        Ok(())
    }

    async fn read_ledger(&mut self) -> Result<()> {
        let ids: Vec<_> = self.unread_ids.iter().map(String::as_str).collect();
        let found = ledger::find(self.db, self.source, &ids).await?;
        let mut counted = Vec::new();
        for event in found.iter().flatten() {
            let next = self.next_offsets.entry(event.partition).or_insert(i64::MAX);
            if event.offset >= *next {
                *next = event.offset + 1;
                let outcome = Outcome::from_name(&event.outcome).map_or("other", Outcome::name);
                *self.counts.entry(outcome).or_default() += 1;
                counted.push(&event.id[..]);
            }
        }
        self.dead_letters += dead_letters::count_of_events(self.db, self.source, &counted).await?;
        self.unread_ids.clear();
        Ok(())
    }

    /// `sent` is how many records went to Kafka.
    pub async fn report(mut self, sent: u64, report: &mut Report) -> Result<()> {
        self.read_ledger().await?;
        self.counts.iter().for_each(|(outcome, count)| report.count(outcome, *count));
        let duplicates = sent.saturating_sub(self.counts.values().sum());
        if duplicates > 0 {
            report.count("duplicate", duplicates);
        }
        if self.counts[Outcome::Applied.name()] == 0 && self.counts[Outcome::Stale.name()] > 0 {
            let note = "No record changed its row: a stale one is no newer than the row. If the \
                        rows' versions are wrong, --force overrules them.";
            report.notes.push(note.into());
        }
        let why = "Some records could not be stored, or a table refused them. \
                   `hookgate dead-letters list` has the reasons.";
        report.fall_short("new_dead_letters", self.dead_letters, why);
        Ok(())
    }
}
