//! One of the user's tables, and the statements that write it.
//!
//! They copy from `hookgate.records`, so a live change, a fill, a redrive and the end of a wait are
//! all the same write.

use hookgate_core::config::TableConfig;
use hookgate_core::envelope::Step;
use tokio_postgres::types::Type;

use super::catalog::{self, ForeignKey, Relation, Rule, join, literal};
use super::mapping::{Mapping, Value, is_required};
use super::obstacles::Obstacles;
use super::target::{Fate, Keys, RowKey, State, Target};
use crate::db::{Db, column};
use crate::error::Error;

pub struct Table {
    pub config: TableConfig,
    pub step: Step,
    pub(super) source: String,
    pub(super) relation: Relation,
    pub(super) mapping: Mapping,
    pub(super) obstacles: Obstacles,
    /// By `Change`.
    statements: [String; 3],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    Delete,
    /// Sets the flag of a table that keeps deleted rows.
    Flag,
    Put,
}

/// What became of a row that needs or gives any facts. It was written if it needs none.
pub(super) struct Facts {
    /// Among the keys that were to be written.
    pub index: usize,
    pub needs: Vec<String>,
    pub gives: Vec<String>,
}

impl Table {
    /// Fails with a message for the operator if the config does not fit the table.
    pub(super) async fn check(db: &Db, source: &str, config: &TableConfig) -> Result<Self, Error> {
        let step = Step::Table(config.name.clone());
        let misfit = |cause: &str| Error::Misfit(format!("{step}: {cause}"));
        let relation = catalog::relation(db, &config.name).await.map_err(|e| e.about(&step))?;
        let relation = relation.ok_or_else(|| misfit("there is no such table"))?;
        let mapping = Mapping::new(config, &relation).map_err(|cause| misfit(&cause))?;
        let mut table = Self {
            config: config.clone(),
            step: step.clone(),
            source: source.to_owned(),
            obstacles: Obstacles::new(&relation, &mapping),
            relation,
            mapping,
            statements: Default::default(),
        };
        let changes = [Change::Delete, Change::Flag, Change::Put];
        table.statements = changes.map(|change| table.statement(change));
        // With no records this only checks rights, casts and that the key is unique. It is undone
        // all the same, since it fires the triggers that are for each statement.
        let write_nothing = async {
            for change in
                changes.into_iter().filter(|&c| c != Change::Flag || config.deleted.is_some())
            {
                table.write(db, change, false, &[]).await?;
            }
            Ok(())
        };
        db.rehearse(write_nothing).await?.map_err(|refusal| match &refusal.code[..] {
            "42P10" => misfit("it needs a primary key or unique index on exactly its key"),
            _ => Error::Refused(refusal).about(&step),
        })?;
        Ok(table)
    }

    /// Whether writing one row can depend on another row.
    pub(super) fn is_related(&self) -> bool {
        !self.obstacles.gives.is_empty() || self.relation.has_exclusion
    }

    pub(super) fn change_for(&self, fate: Fate) -> Option<Change> {
        match fate.state {
            State::Live => Some(Change::Put),
            State::Deleted if self.mapping.flag.is_some() => Some(Change::Flag),
            State::Deleted | State::Gone => Some(Change::Delete),
            State::Disowned => None,
        }
    }

    /// Writes the rows that nothing is seen to hold back.
    pub(super) async fn write(
        &self,
        db: &Db,
        change: Change,
        overrules: bool,
        keys: &[&RowKey],
    ) -> Result<Vec<Facts>, Error> {
        let keys = Keys::new(keys.iter().copied());
        let params = [&keys.params()[..], &[(&overrules, Type::BOOL)]].concat();
        let rows = db.query(&self.statements[change as usize], &params).await?;
        Ok(column(&rows, |row| Facts {
            index: row.get::<_, i64>(0) as usize - 1,
            needs: row.get(1),
            gives: row.get(2),
        }))
    }

    /// Writes a row although something seems to hold it back.
    pub(super) async fn insist(
        &self,
        db: &Db,
        change: Change,
        target: &Target,
    ) -> Result<(), Error> {
        let sql = self.write_from(change, &format!("({})", self.new_rows(change, 1)), "$4");
        let keys = Keys::new([&target.key]);
        db.execute(&sql, &[&keys.params()[..], &[(&target.fate.overrules, Type::BOOL)]].concat())
            .await
            .map(drop)
    }

    /// Whether deleting a row and inserting it again in one statement is no more than an update.
    pub(super) fn can_reinsert(&self) -> bool {
        let Relation { oid, foreign_keys, has_triggers, .. } = &self.relation;
        !has_triggers
            && foreign_keys.iter().all(|key| {
                key.parent.oid != *oid
                    || key.on_delete == Rule::Refuse && !self.passes_on_changes(key)
            })
    }

    /// Whether writing a row can change the rows that refer to it by this key.
    pub(super) fn passes_on_changes(&self, key: &ForeignKey) -> bool {
        let may_change = |name: &String| self.mapping.writes(name) && !self.mapping.is_key(name);
        key.parent.oid == self.relation.oid
            && key.on_update != Rule::Refuse
            && key.parent.columns.iter().any(may_change)
    }

    /// A statement that deletes the rows of records, whatever holds them back and whatever version
    /// they have. Its keys are the three parameters from number `first` on.
    pub(super) fn forced_delete(&self, records_change: Change, first: usize) -> String {
        self.write_from(
            Change::Delete,
            &format!("({})", self.new_rows(records_change, first)),
            "true",
        )
    }

    /// The same for live rows, if `condition` holds. `gone` names the rows as they were just deleted,
    /// from which they keep their other columns.
    pub(super) fn forced_put(
        &self,
        first: usize,
        gone: Option<&String>,
        condition: &str,
    ) -> String {
        let Self { relation, mapping, .. } = self;
        let rows =
            format!("(select * from ({}) v where {condition})", self.new_rows(Change::Put, first));
        let Some(gone) = gone else { return self.write_from(Change::Put, &rows, "true") };
        let names = || {
            relation
                .columns
                .iter()
                .filter(|column| !column.is_generated)
                .map(|column| &column.quoted)
        };
        format!(
            "insert into {} ({}) overriding system value select {} from {rows} v join {gone} was on {}",
            relation.name,
            join(names(), ", ", String::clone),
            join(names(), ", ", |name| format!(
                "{}.{name}",
                if mapping.writes(name) { "v" } else { "was" }
            )),
            mapping.same_key("was", "v"),
        )
    }

    /// The rows `r` of the keys in `$1` to `$3`, and the condition that a row `t` is one of them.
    pub(super) fn by_keys(&self) -> String {
        let same_key =
            join(&self.mapping.keys, " and ", |(name, value)| format!("t.{name} = {value}"));
        format!("unnest($1, $2, $3) with ordinality r (tenant, kind, id, n) where {same_key}")
    }

    /// The columns that a change sets, apart from the key.
    fn values(&self, change: Change) -> Vec<&Value> {
        let Mapping { version, live, flag, .. } = &self.mapping;
        match change {
            Change::Delete => vec![version],
            Change::Flag => [version].into_iter().chain(flag).collect(),
            Change::Put => [version].into_iter().chain(live).collect(),
        }
    }

    /// A query for the records' values under their columns' names, each with its key's number.
    pub(super) fn new_rows(&self, change: Change, first: usize) -> String {
        let values = self.mapping.keys.iter().chain(self.values(change));
        let values = join(values, ", ", |(name, value)| format!("{value} as {name}"));
        let (source, is_deleted) = (literal(&self.source), change != Change::Put);
        // The empty path unpacks a compressed state once, and not once for each column.
        format!(
            "select k.n as \"hookgate n\", {values}
             from unnest(${first}, ${}, ${}) with ordinality k (tenant, kind, id, n),
                  lateral (select id, tenant, version, updated_at, state #> '{{}}' as state from hookgate.records r
                           where (r.source, r.tenant, r.kind, r.id) = ({source}, k.tenant, k.kind, k.id)
                             and r.deleted = {is_deleted} limit 1) r",
            first + 1,
            first + 2,
        )
    }

    /// Writes the rows of `rows`, unless the table's have higher versions and `overrules` is false.
    fn write_from(&self, change: Change, rows: &str, overrules: &str) -> String {
        let Self { relation: Relation { name: table, .. }, mapping, .. } = self;
        let (version, same_key) = (&mapping.version.0, mapping.same_key("t", "v"));
        let guard =
            |new| format!("({overrules} or coalesce(t.{version} <= {new}.{version}, true))");
        let values = self.values(change);
        match change {
            Change::Delete => {
                format!("delete from {table} t using {rows} v where {same_key} and {}", guard("v"))
            }
            Change::Flag => format!(
                "update {table} t set {} from {rows} v where {same_key} and {}",
                join(values, ", ", |(name, _)| format!("{name} = coalesce(v.{name}, t.{name})")),
                guard("v"),
            ),
            Change::Put => {
                let all = join(mapping.keys.iter().chain(values.clone()), ", ", |v| v.0.clone());
                format!(
                    "insert into {table} as t ({all}) overriding system value select {all} from {rows} v
                     on conflict ({}) do update set {} where {}",
                    join(&mapping.keys, ", ", |key| key.0.clone()),
                    join(values, ", ", |(name, _)| format!("{name} = excluded.{name}")),
                    guard("excluded"),
                )
            }
        }
    }

    /// Its parameters are the keys, and whether to overrule. It returns `Facts`.
    fn statement(&self, change: Change) -> String {
        let Self { relation, mapping, obstacles, .. } = self;
        let new_rows = self.new_rows(change, 1);
        if obstacles.gives.is_empty() {
            return self.write_from(change, &format!("({new_rows})"), "$4");
        }
        let values = self.values(change);
        let is_set = |name: &String| mapping.is_key(name) || values.iter().any(|v| v.0 == *name);
        let will = join(&relation.columns, ", ", |column| match (&column.quoted, change) {
            (name, Change::Delete) => format!("case when false then was.{name} end as {name}"),
            (name, _) if is_set(name) => format!("v.{name}"),
            (name, _) => format!("was.{name}"),
        });
        let makes_stubs = change == Change::Flag && self.makes_stubs();
        let needs: &[String] = match change {
            Change::Delete => &obstacles.needs_to_delete,
            Change::Flag => &[],
            Change::Put => &obstacles.needs_to_put,
        };
        let facts =
            |all: &[String]| format!("array_remove(array[{}]::text[], null)", all.join(", "));
        let (table, version, id) = (&relation.name, &mapping.version.0, &mapping.keys[0].0);
        let mut sql = format!(
            "with judged as materialized (
                 select v.*, {} as \"hookgate needs\", {} as \"hookgate gives\"
                 from ({new_rows} offset 0) v
                      left join lateral (select * from {table} t where {} limit 1) was on true,
                      lateral (select {will}) will
                 where ($4 or coalesce(was.{version} <= v.{version}, true)) and ({} or was.{id} is not null)
             ), written as ({})",
            facts(needs),
            facts(&obstacles.gives),
            mapping.same_key("t", "v"),
            change == Change::Put || makes_stubs,
            self.write_from(change, "(select * from judged where \"hookgate needs\" = '{}')", "$4"),
        );
        if makes_stubs {
            let keys = join(&mapping.keys, ", ", |key| key.0.clone());
            let (flag, least) = (&values[1].0, mapping.least_version);
            sql += &format!(
                ", stubs as (insert into {table} ({keys}, {version}, {flag}) overriding system value
                             select {keys}, coalesce({version}, {least}), {flag} from judged v
                             where not exists (select from {table} t where {} offset 0) on conflict do nothing)",
                mapping.same_key("t", "v"),
            );
        }
        sql + " select \"hookgate n\", \"hookgate needs\", \"hookgate gives\" from judged
                where \"hookgate needs\" <> '{}' or \"hookgate gives\" <> '{}'"
    }

    /// Other rows may refer to a flagged row. So where a record's delete comes before all of its
    /// states, it gets a row with only its key, if the table allows one.
    fn makes_stubs(&self) -> bool {
        let Self { relation, mapping, .. } = self;
        let Some((flag, _)) = &mapping.flag else { return false };
        let is_set =
            |name: &String| mapping.is_key(name) || [flag, &mapping.version.0].contains(&name);
        relation.foreign_keys.iter().any(|key| key.parent.oid == relation.oid)
            && relation.columns.iter().all(|column| !is_required(column) || is_set(&column.quoted))
    }
}
