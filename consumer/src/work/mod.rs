//! The user's tables and SQL, inside a batch's transaction. What fails for one event is rolled
//! back and dead-lettered alone.

pub mod fill;
mod isolate;
mod sql;
mod table;

use std::collections::BTreeMap;

use hookgate_core::config::{SourceConfig, TableConfig, Work};
use hookgate_core::envelope::Action;
use hookgate_core::envelope::Outcome;
use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::{Delivery, Held};
use crate::store::dead_letters::DeadLetter;
use crate::store::plan::Plan;
use hookgate_store::Db;
use isolate::Refusals;
use sql::Statement;
use table::{Table, Target};

/// An event's first delivery, and what became of it.
pub type Original<'a> = (&'a Delivery<'a>, Outcome);

/// A source's work, checked against the database.
pub struct Steps {
    pub work: Work,
    tables: Vec<Table>,
    statements: Vec<Statement>,
}

impl Steps {
    /// Fails with a message for the operator if a table or statement does not fit the database.
    pub async fn prepare(db: &Db, source: &SourceConfig) -> Result<Self, Failure> {
        let mut steps =
            Self { work: source.work.clone(), tables: Vec::new(), statements: Vec::new() };
        for table in &source.work.tables {
            steps.tables.push(db.transaction(Table::prepare(db, table)).await?);
        }
        for sql in &source.work.sql {
            steps.statements.push(
                db.transaction(Statement::prepare(db, sql, source.work.form_field.clone())).await?,
            );
        }
        Ok(steps)
    }

    /// As the dead letters name them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let tables = self.tables.iter().map(|table| &table.step[..]);
        tables.chain(self.statements.iter().map(|statement| &statement.step[..]))
    }

    /// Whether the work for one record may read or write rows that the work for another writes.
    pub fn may_share_rows(&self) -> bool {
        !self.statements.is_empty() || self.tables.iter().any(|table| table.has_triggers)
    }

    /// A table or statement that this consumer lacks must keep its dead letters.
    pub fn can_redrive(&self, step: &str) -> bool {
        !(step.starts_with("table:") || step.starts_with("sql:"))
            || self.names().any(|name| name == step)
    }

    /// `originals` are of this source, and their rows are written already.
    pub async fn run<'a>(
        &'a self,
        db: &Db,
        originals: &[Original<'a>],
        plan: &Plan<'a>,
    ) -> Result<Vec<DeadLetter<'a>>, Failure> {
        let mut letters = Vec::new();
        let Some((Delivery { lane, .. }, _)) = originals.first() else { return Ok(letters) };
        let mut bury = |delivery: &'a Delivery<'_>, step, reason| {
            letters.push(DeadLetter::new(delivery, step, reason))
        };
        // Letters that fail again are no new flood, and must not pause the source.
        let redrives = originals.iter().any(|(delivery, _)| redriven_step(delivery).is_some());
        let cap = if redrives { u32::MAX } else { self.work.max_dead_letters };
        for table in &self.tables {
            let changed: BTreeMap<_, _> = originals
                .iter()
                .filter_map(|&(delivery, outcome)| {
                    let (record, held) =
                        (delivery.envelope.record.as_ref()?, plan.row_of(delivery)?);
                    let target = Target { record, is_corrected: held.epoch > 0 };
                    let is_due = redriven_step(delivery).as_ref() == Some(&table.step)
                        || changes_table(&table.config, &record.kind, (delivery, outcome), held);
                    is_due.then_some((&record.key, (target, delivery)))
                })
                .collect();
            let (targets, deliveries): (Vec<_>, Vec<_>) = changed.into_values().unzip();
            let mut refusals = Refusals::new(&lane.source, &table.step, cap);
            table.write(db, &targets, &mut refusals).await?;
            refusals
                .into_iter()
                .for_each(|(index, reason)| bury(deliveries[index], &table.step, reason));
        }
        for statement in &self.statements {
            let takes = |(delivery, outcome): &&Original<'_>| match delivery.envelope.action() {
                None => statement.config.takes(&delivery.envelope, *outcome),
                Some(_) => redriven_step(delivery).as_ref() == Some(&statement.step),
            };
            let events: Vec<_> = originals.iter().filter(takes).copied().collect();
            let mut refusals = Refusals::new(&lane.source, &statement.step, cap);
            statement.run(db, &events, &mut refusals).await?;
            refusals
                .into_iter()
                .for_each(|(index, reason)| bury(events[index].0, &statement.step, reason));
        }
        Ok(letters)
    }
}

fn redriven_step(delivery: &Delivery<'_>) -> Option<String> {
    match delivery.envelope.action()? {
        Action::Redrive { step, .. } => Some(step.to_string()),
        _ => None,
    }
}

fn changes_table(
    table: &TableConfig,
    kind: &str,
    (delivery, outcome): Original<'_>,
    held: &Held<'_>,
) -> bool {
    match delivery.envelope.action() {
        Some(Action::Erase) => table.may_hold(kind, &held.event_type),
        _ if outcome != Outcome::Applied => false,
        Some(Action::Void) => table.may_hold(kind, &held.event_type),
        Some(Action::Disown) => false,
        _ => table.takes(kind, &delivery.envelope.event().event_type),
    }
}

/// Says which tables this consumer keeps. A table that it does not keep falls behind, so it must
/// be filled again if it comes back.
pub async fn announce_tables(db: &Db, owner: &str, source: &SourceConfig) -> Result<(), Failure> {
    let definitions: Vec<_> = source.work.tables.iter().map(fill::digest).collect();
    let sql = "with changed as (
                   update hookgate.offsets set tables = $3
                   where source = $1 and owner = $2 and tables <> $3 returning 1
               )
               delete from hookgate.table_fills
               where source = $1 and definition <> all($3) and exists (select from changed)";
    let params = [
        (&source.name as _, Type::TEXT),
        (&owner as _, Type::TEXT),
        (&definitions as _, Type::TEXT_ARRAY),
    ];
    db.execute(sql, &params).await.map(drop)
}
