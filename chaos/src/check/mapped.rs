//! The user's mapped tables, which must end equal to the records.

use anyhow::Result;

use super::{Breach, Checker, has_state};
use crate::system::Database;
use crate::workload::{Event, Source};

pub struct MappedTable {
    pub name: &'static str,
    source: Source,
    /// Of the records that it holds.
    noun: &'static str,
    /// Those under a foreign key or a unique index.
    constrained: &'static [&'static str],
}

/// Children come before their parents, so that the config's order is no help.
pub const TABLES: [MappedTable; 5] = [
    MappedTable::new("customers", Source::Counter, "customer", &[]),
    MappedTable::new("tickets", Source::Spooled, "ticket", &["account"]),
    MappedTable::new("invoices", Source::Billing, "invoice", &["subscription"]),
    MappedTable::new("subscriptions", Source::Billing, "subscription", &["account"]),
    MappedTable::new("accounts", Source::Billing, "account", &["parent", "email"]),
];

impl MappedTable {
    const fn new(
        name: &'static str,
        source: Source,
        noun: &'static str,
        constrained: &'static [&'static str],
    ) -> Self {
        Self { name, source, noun, constrained }
    }

    pub fn config(&self) -> String {
        let Self { name, source, noun, constrained } = self;
        let kind = if source.has_kinds() { format!("kind = '{noun}'\n") } else { String::new() };
        let columns = ["name"].iter().chain(*constrained);
        let columns = columns.map(|column| format!("columns.{column} = '/{column}'\n"));
        format!(
            "[[sources.{}.tables]]\nname = 'public.{name}'\nkey = 'id'\nversion = 'version'\n{kind}{}",
            source.name(),
            columns.collect::<String>()
        )
    }

    fn holds(&self, event: &Event) -> bool {
        event.role().noun() == self.noun && !event.deletes
    }
}

impl Checker {
    pub(super) fn judge_mapped_tables(&mut self, database: &Database) -> Result<()> {
        for table in &TABLES {
            let rows = database.rows(&format!("select name, to_jsonb(t) from {} t", table.name))?;
            self.judge_table(table, &rows);
        }
        if !database.has_waiting_rows_table()? {
            return Ok(());
        }
        database.each_row("select step, id from hookgate.waiting_rows", |[step, id]| {
            self.findings.add(Breach::Lost, "waiting_rows", format_args!("{id} of {step}"));
        })
    }

    /// Each row comes as the ID of the event that made it, and as JSON.
    pub(super) fn judge_table(&mut self, table: &MappedTable, rows: &[[String; 2]]) {
        let mut events = Vec::new();
        for [event_id, json] in rows {
            let matches =
                |event: &Event| table.holds(event) && has_state(event, Some(json.as_bytes()));
            match self.workload.find(event_id).filter(matches) {
                Some(event) => events.push(event),
                None => self.findings.add(Breach::Wrong, table.name, json),
            }
        }
        self.judge_rows(table.name, events, |winner| table.holds(winner));
    }
}
