//! Finds the mapped rows that writing others deletes or changes, through `on delete` and `on update`
//! rules. Their records are still live, so they must wait for their parents like any other.

use std::collections::{BTreeSet, HashSet};

use hookgate_core::config::{SourceConfig, TableConfig};
use hookgate_core::envelope::Step;
use tokio_postgres::types::{Oid, Type};

use super::catalog::{self, ForeignKey, Rule, join, literal};
use super::table::{Change, Table};
use super::target::{Fate, Keys, RowKey};
use crate::db::{Db, column};
use crate::error::Error;

#[derive(Default)]
pub(super) struct Cascades {
    /// Those with a rule on delete, from the source's tables on down.
    keys: Vec<ForeignKey>,
    /// Those with a rule on update that a mapped column can set off.
    on_update: Vec<ForeignKey>,
    /// The tables below, of any source.
    mapped: Vec<Mapped>,
}

struct Mapped {
    oid: Oid,
    source: String,
    config: TableConfig,
    /// Finds the live records of the rows at the places in `$1`.
    records: String,
}

pub(super) struct Affected {
    pub source: String,
    pub step: Step,
    pub key: RowKey,
    pub fate: Fate,
}

impl Cascades {
    pub async fn read(db: &Db, tables: &[Table], all: &[SourceConfig]) -> Result<Self, Error> {
        let follows = |key: &ForeignKey, parent: Oid| {
            key.parent.oid == parent && key.on_delete != Rule::Refuse && key.child.is_readable
        };
        let has_rules = |table: &&Table| {
            table.relation.foreign_keys.iter().any(|key| follows(key, table.relation.oid))
        };
        let mut unread: Vec<_> = tables.iter().filter(has_rules).map(|t| t.relation.oid).collect();
        let (mut cascades, mut seen) = (Self::default(), BTreeSet::new());
        while let Some(oid) = unread.pop() {
            if seen.insert(oid) {
                for key in
                    catalog::foreign_keys(db, oid).await?.into_iter().filter(|k| follows(k, oid))
                {
                    unread.push(key.child.oid);
                    cascades.keys.push(key);
                }
            }
        }
        for table in tables {
            let keys = table.relation.foreign_keys.iter();
            cascades.on_update.extend(
                keys.filter(|key| table.passes_on_changes(key) && key.child.is_readable).cloned(),
            );
        }
        if cascades.is_empty() {
            return Ok(cascades);
        }
        let configs: Vec<_> = all
            .iter()
            .flat_map(|source| source.work.tables.iter().map(move |t| (source, t)))
            .collect();
        let oids = catalog::oids(db, &column(&configs, |(_, table)| &table.name[..])).await?;
        for ((source, config), oid) in configs.into_iter().zip(oids) {
            if let Some(key) = cascades
                .keys
                .iter()
                .chain(&cascades.on_update)
                .find(|key| Some(key.child.oid) == oid)
            {
                cascades.mapped.push(Mapped {
                    oid: key.child.oid,
                    source: source.name.clone(),
                    config: config.clone(),
                    records: records_of(source, config, &key.child.table),
                });
            }
        }
        Ok(cascades)
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.on_update.is_empty()
    }

    /// Call it before writing the rows of `keys`.
    pub async fn affected(
        &self,
        db: &Db,
        table: &Table,
        change: Change,
        keys: &[&RowKey],
    ) -> Result<Vec<Affected>, Error> {
        match change {
            Change::Delete => self.by_deleting(db, table, keys).await,
            Change::Flag => Ok(Vec::new()),
            Change::Put => self.by_changing(db, table, keys).await,
        }
    }

    async fn by_changing(
        &self,
        db: &Db,
        table: &Table,
        keys: &[&RowKey],
    ) -> Result<Vec<Affected>, Error> {
        let mut affected = Vec::new();
        for key in self.on_update.iter().filter(|key| key.parent.oid == table.relation.oid) {
            let mappings = Vec::from_iter(self.mapped.iter().filter(|m| m.oid == key.child.oid));
            if mappings.is_empty() {
                continue;
            }
            let written = key.parent.columns.iter().filter(|name| table.mapping.writes(name));
            let sql = format!(
                "select c.ctid::text from ({}) v join {} p on {} join {} c on {} where {}",
                table.new_rows(Change::Put, 1),
                key.parent.table,
                table.mapping.same_key("p", "v"),
                key.child.table,
                key.joins("c", "p"),
                join(written, " or ", |name| format!("p.{name} is distinct from v.{name}")),
            );
            let rows = db.query(&sql, &Keys::new(keys.iter().copied()).params()).await?;
            for mapped in mappings {
                affected.extend(mapped.find(db, &column(&rows, |row| row.get(0))).await?);
            }
        }
        Ok(affected)
    }

    async fn by_deleting(
        &self,
        db: &Db,
        table: &Table,
        keys: &[&RowKey],
    ) -> Result<Vec<Affected>, Error> {
        let (mut affected, root) = (Vec::new(), table.relation.oid);
        if self.mapped.is_empty() || !self.keys.iter().any(|key| key.parent.oid == root) {
            return Ok(affected);
        }
        let sql =
            format!("select t.ctid::text from {} t, {}", table.relation.name, table.by_keys());
        let rows = db.query(&sql, &Keys::new(keys.iter().copied()).params()).await?;
        let mut deleted = vec![(root, column(&rows, |row| row.get::<_, String>(0)))];
        let mut seen = HashSet::new();
        while let Some((oid, places)) = deleted.pop() {
            for key in self.keys.iter().filter(|key| key.parent.oid == oid && !places.is_empty()) {
                let sql = format!(
                    "select c.ctid::text from {} p join {} c on {} where p.ctid = any($1::tid[])",
                    key.parent.table,
                    key.child.table,
                    key.joins("c", "p")
                );
                let rows = db.query(&sql, &[(&places, Type::TEXT_ARRAY)]).await?;
                let mut below = column(&rows, |row| row.get::<_, String>(0));
                let cascades = key.on_delete == Rule::Cascade;
                below.retain(|place| seen.insert((key.child.oid, cascades, place.clone())));
                for mapped in
                    self.mapped.iter().filter(|m| m.oid == key.child.oid && !below.is_empty())
                {
                    affected.extend(mapped.find(db, &below).await?);
                }
                if cascades {
                    deleted.push((key.child.oid, below));
                }
            }
        }
        Ok(affected)
    }
}

impl Mapped {
    async fn find(&self, db: &Db, places: &[String]) -> Result<Vec<Affected>, Error> {
        let rows = db.query(&self.records, &[(&places, Type::TEXT_ARRAY)]).await?;
        let taken =
            rows.iter().filter(|row| self.config.takes(row.get("kind"), row.get("event_type")));
        let affected = taken.map(|row| Affected {
            source: self.source.clone(),
            step: Step::Table(self.config.name.clone()),
            key: RowKey::read(row),
            fate: Fate::read(row),
        });
        Ok(affected.collect())
    }
}

fn records_of(source: &SourceConfig, config: &TableConfig, table: &str) -> String {
    let text_of = |name: &str| format!("c.\"{}\"::text collate \"C\"", name.replace('"', "\"\""));
    let tenant = match config.tenant.as_deref() {
        None => "''".to_owned(),
        Some("") => "r.tenant".to_owned(),
        Some(name) => text_of(name),
    };
    let kind = match &config.kind {
        Some(kind) => literal(kind),
        None if source.work.has_kinds => "r.kind".to_owned(),
        None => "''".to_owned(),
    };
    // Postgres prints a UUID in lower case, whichever the provider uses.
    let id = text_of(&config.key);
    format!(
        "select r.tenant, r.kind, r.id, r.event_type, r.deleted, r.epoch, r.version
         from {table} c join hookgate.records r on (r.source, r.tenant, r.kind) = ({}, {tenant}, {kind})
              and r.id in ({id}, upper({id}))
         where c.ctid = any($1::tid[]) and not r.deleted",
        literal(&source.name),
    )
}
