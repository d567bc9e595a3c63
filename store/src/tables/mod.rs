//! The user's tables, kept equal to a source's records.
//!
//! A row can always be made again from `hookgate.records`. So one that a foreign key or a unique
//! index holds back is only listed as waiting, and its record's state at the time is written later.

mod cascades;
mod catalog;
pub mod fills;
mod knots;
mod mapping;
mod obstacles;
mod table;
mod target;
pub mod waiting;
mod writer;

use std::time::Duration;

use cascades::Cascades;
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::Step;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
pub use table::Table;
pub use target::{Fate, RowKey, Target};
use tokio_postgres::types::Oid;
use writer::Writer;
pub use writer::Written;

use crate::db::{Db, column, limit_locks};
use crate::error::{Error, Refusal};

/// The lock on a source's tables is held by batches that are making progress, and each is short.
const OWN_LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The tables of one source.
pub struct Tables {
    source: String,
    /// In the order of the config.
    pub list: Vec<Table>,
    /// Indexes into `list`.
    parents_first: Vec<usize>,
    cascades: Cascades,
}

impl Tables {
    pub(crate) async fn check(
        db: &Db,
        source: &SourceConfig,
        all: &[SourceConfig],
    ) -> Result<Self, Error> {
        let mut list = Vec::new();
        for config in &source.work.tables {
            list.push(Table::check(db, &source.name, config).await?);
        }
        let cascades = Cascades::read(db, &list, all).await?;
        Ok(Self {
            source: source.name.clone(),
            parents_first: parents_first(&list),
            list,
            cascades,
        })
    }

    /// Whether writing one row can depend on another row.
    pub fn are_related(&self) -> bool {
        self.list.iter().any(Table::is_related)
    }

    pub fn have_triggers(&self) -> bool {
        self.list.iter().any(|table| table.relation.has_triggers)
    }

    /// Whether writing them can change any other table.
    pub fn have_side_effects(&self) -> bool {
        self.have_triggers() || !self.cascades.is_empty()
    }

    pub(crate) fn relations(&self) -> Vec<Oid> {
        column(&self.list, |table| table.relation.oid)
    }

    fn index_of(&self, source: &str, step: &Step) -> Option<usize> {
        self.list.iter().position(|table| table.step == *step).filter(|_| self.source == source)
    }

    /// One transaction at a time writes a source's related tables. Otherwise a child could start to
    /// wait just as its parent is written, or be written from a state that is being deleted.
    ///
    /// Given the transaction's lock timeout, it waits longer than that for this lock alone.
    async fn lock(&self, db: &Db, lock_timeout: Option<Duration>) -> Result<(), Error> {
        let lock = format!(
            "select pg_advisory_xact_lock(hashtext('hookgate tables'), hashtext({}))",
            catalog::literal(&self.source)
        );
        match lock_timeout {
            _ if !self.are_related() => Ok(()),
            Some(usual) => {
                db.script(&[limit_locks(OWN_LOCK_TIMEOUT), lock, limit_locks(usual)].join("; "))
                    .await
            }
            None => db.script(&lock).await,
        }
    }

    /// Brings the targets' rows up to date with their records, and also up to `limits.rows` rows
    /// that were waiting for them. Knots are left to `retry`, unless it is given the config's sources
    /// in `untie_among`.
    pub async fn write(
        &self,
        db: &Db,
        targets: Vec<Target>,
        limits: Limits,
        untie_among: Option<&[SourceConfig]>,
    ) -> Result<Written, Error> {
        if targets.is_empty() {
            return Ok(Written::default());
        }
        self.lock(db, Some(limits.lock_timeout)).await?;
        let mut writer = Writer::new(db, self, limits.rows, false);
        targets.into_iter().for_each(|target| writer.add(target));
        let withheld = writer.run().await?;
        if let Some(all) = untie_among
            && !withheld.is_empty()
            && !waiting::awaiting(db, &withheld, 1).await?.is_empty()
        {
            writer.untie_knots(&withheld, all).await?;
            writer.run().await?;
        }
        Ok(writer.finish())
    }

    /// Tries the waiting rows that are due, and unties their knots. Returns how many it tried too.
    pub async fn retry(
        &self,
        db: &Db,
        all: &[SourceConfig],
        limits: Limits,
    ) -> Result<(usize, Written), Error> {
        self.lock(db, Some(limits.lock_timeout)).await?;
        let steps = column(&self.list, |table| table.step.to_string());
        let due =
            waiting::due(db, (&self.source, &steps), limits.rows, !self.are_related()).await?;
        let (count, mut writer) = (due.len(), Writer::new(db, self, limits.rows, true));
        for row in due {
            let table =
                self.index_of(&row.source, &row.step).expect("only its steps were asked for");
            writer.add(Target { table, key: row.key, fate: row.fate });
        }
        let withheld = writer.run().await?;
        if !withheld.is_empty() {
            writer.untie_knots(&withheld, all).await?;
            writer.run().await?;
        }
        Ok((count, writer.finish()))
    }

    /// Takes the next step in filling the first table that is not yet filled. Returns how many
    /// records it read too, or `None` if there is no such table that this consumer can fill now.
    pub async fn fill(&self, db: &Db, limits: Limits) -> Result<Option<(usize, Written)>, Error> {
        for &index in &self.parents_first {
            if let Some((count, targets)) =
                fills::next(db, &self.list[index], index, limits.rows).await?
            {
                return Ok(Some((count, self.write(db, targets, limits, None).await?)));
            }
        }
        Ok(None)
    }

    /// Writes a row and undoes that, to see whether Postgres would refuse it.
    pub async fn rehearse(&self, db: &Db, target: &Target) -> Result<Option<Refusal>, Error> {
        let keys = [&target.key];
        Ok(db
            .rehearse(self.list[target.table].write(db, table::Change::Put, true, &keys))
            .await?
            .err())
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many rows to take from a list: of waiting rows, or of records to fill a table from.
    pub rows: usize,
    /// That of the running transaction.
    pub lock_timeout: Duration,
}

fn parents_first(tables: &[Table]) -> Vec<usize> {
    let mut graph = DiGraph::<usize, ()>::new();
    let nodes: Vec<_> = (0..tables.len()).map(|index| graph.add_node(index)).collect();
    for (child, &from) in tables.iter().zip(&nodes) {
        for (parent, &to) in tables.iter().zip(&nodes) {
            let pair = (child.relation.oid, parent.relation.oid);
            if child.relation.foreign_keys.iter().any(|key| (key.child.oid, key.parent.oid) == pair)
            {
                graph.add_edge(from, to, ());
            }
        }
    }
    // Groups come before those that have an edge to them. Tables in a circle are one group.
    kosaraju_scc(&graph).into_iter().flatten().map(|node| graph[node]).collect()
}
