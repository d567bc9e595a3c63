//! The SQL that finds what holds a row back, before Postgres would refuse it.
//!
//! It speaks in facts, which are texts such as `a row of customers with (id) = (cus_1)` and
//! `no row of users with (email) = (a@example.com)`. Writing a row may need facts that are not yet
//! true, and may give facts that others need. The expressions here read the table's present row as
//! `was` and the row to be written as `will`; each is all nulls if there is none.
//!
//! This only spares Postgres the refusals. What it cannot foresee is refused, and waits as well.

use super::catalog::{Column, Relation, Rule, Side, Unique, join, literal};
use super::mapping::Mapping;

/// Keeps a fact within what an index entry can hold.
const MAX_FACT_CHARACTERS: usize = 500;

#[derive(Default)]
pub struct Obstacles {
    /// Each expression is a fact or null.
    pub needs_to_put: Vec<String>,
    pub needs_to_delete: Vec<String>,
    pub gives: Vec<String>,
    /// For each unique index that is checked row by row: how its facts start, and an assignment to
    /// a row `t` that frees them, if there is one.
    pub ways_aside: Vec<(String, Option<String>)>,
}

impl Obstacles {
    pub fn new(relation: &Relation, mapping: &Mapping) -> Self {
        let mut found = Self::default();
        let writes_any = |columns: &[String]| columns.iter().any(|name| mapping.writes(name));
        for key in &relation.foreign_keys {
            let is_circular = key.child.oid == key.parent.oid;
            if key.child.oid == relation.oid {
                let [was, will] = ["was", "will"].map(|row| no_row_of(&key.child, row, &key.child));
                found.gives.push(format!("nullif({was}, {will})"));
                if key.parent.is_readable && writes_any(&key.child.columns) {
                    let itself =
                        if is_circular { key.joins("will", "will") } else { "false".into() };
                    found.needs_to_put.push(format!(
                        "case when ({itself}) is not true
                               and not exists (select from {} other where {} offset 0) then {} end",
                        key.parent.table,
                        key.joins("will", "other"),
                        a_row_of(&key.parent, "will", &key.child),
                    ));
                }
            }
            if key.parent.oid == relation.oid {
                let [was, will] =
                    ["was", "will"].map(|row| a_row_of(&key.parent, row, &key.parent));
                found.gives.push(format!("nullif({will}, {was})"));
                let itself =
                    if is_circular { mapping.same_key("other", "was") } else { "false".into() };
                let unreferenced = format!(
                    "case when nullif({was}, {will}) is not null
                           and exists (select from {} other where {} and not ({itself}) offset 0) then {} end",
                    key.child.table,
                    key.joins("other", "was"),
                    no_row_of(&key.child, "was", &key.parent),
                );
                let may_change = !key.parent.columns.iter().all(|name| mapping.is_key(name));
                if key.child.is_readable && key.on_update == Rule::Refuse && may_change {
                    found.needs_to_put.push(unreferenced.clone());
                }
                if key.child.is_readable && key.on_delete == Rule::Refuse {
                    found.needs_to_delete.push(unreferenced);
                }
            }
        }
        for unique in &relation.uniques {
            let has_the_key = mapping.keys.iter().all(|(name, _)| unique.keys.contains(name));
            if !has_the_key && writes_any(&unique.columns) {
                found.add_unique(relation, mapping, unique);
            }
        }
        found
    }

    fn add_unique(&mut self, relation: &Relation, mapping: &Mapping, unique: &Unique) {
        let Unique { keys, condition, .. } = unique;
        let (table, start) = (&relation.name, fact_start("no", &relation.name, keys));
        let names: Vec<_> = (0..keys.len()).map(|number| format!("entry.v{number}")).collect();
        // The index's expressions name bare columns, so each is read where only one row is in scope.
        let values =
            join(keys.iter().zip(0..), ", ", |(key, number)| format!("{key} as v{number}"));
        let entry_of = |row: &str| {
            format!("(select {values} from (select {row}.*) one where {condition}) entry")
        };
        let fact = fact(&start, &names);
        // In the holder's own spelling, since equal values can print differently.
        self.needs_to_put.push(format!(
            "(select (select {fact} from (select {values} from {table} other where {} and {condition} and not ({}) limit 1) entry)
              from {})",
            join(keys.iter().zip(&names), " and ", |(key, name)| format!("{key} = {name}")),
            mapping.same_key("other", "will"),
            entry_of("will"),
        ));
        let [was, will] =
            ["was", "will"].map(|row| format!("(select {fact} from {})", entry_of(row)));
        self.gives.push(format!("nullif({was}, {will})"));

        let mut usable: Vec<_> = (relation.columns.iter())
            .filter(|column| unique.columns.contains(&column.quoted))
            .filter(|column| mapping.live.iter().any(|(name, _)| *name == column.quoted))
            .filter_map(|column| Some((column, stand_in(relation, unique, column)?)))
            .collect();
        usable.sort_by_key(|(column, _)| column.is_not_null);
        if !unique.is_deferrable {
            let assignment =
                usable.first().map(|(column, value)| format!("{} = {value}", column.quoted));
            self.ways_aside.push((start, assignment));
        }
    }
}

/// A value that no other row has, for a row `t` that is number `r.n` of those stepping aside.
fn stand_in(relation: &Relation, unique: &Unique, column: &Column) -> Option<String> {
    let Column { quoted, sql_type, category, is_not_null, max_length, .. } = column;
    let refers = (relation.foreign_keys.iter())
        .any(|key| key.child.oid == relation.oid && key.child.columns.contains(quoted));
    // The rows that refer to it would follow it to null, and never find back.
    let is_referred_to = (relation.foreign_keys.iter())
        .any(|key| key.parent.oid == relation.oid && key.parent.columns.contains(quoted));
    let may_be_null = !is_not_null
        && !is_referred_to
        && unique.nulls_are_distinct
        && unique.keys.contains(quoted);
    // The gap is random, so that a clash with a value being written does not come again.
    let highest = format!("(select max({quoted}) from {})", relation.name);
    let gap = "(r.n::int + (select (random() * 1000)::int))";
    Some(match category {
        _ if may_be_null => "null".into(),
        _ if refers => return None,
        // The old value stays at the end, since a check may want its form.
        b'S' => format!(
            "left(left(md5(random()::text), 12) || coalesce(t.{quoted}, ''), {})",
            max_length.unwrap_or(i32::MAX)
        ),
        b'N' => format!("{highest} + {gap}"),
        b'D' => format!("{highest} + {gap} * interval '1 day'"),
        _ if sql_type == "uuid" => "gen_random_uuid()".into(),
        _ => return None,
    })
}

/// That `side` has a row with the values that `row` has in the columns of `from`.
fn a_row_of(side: &Side, row: &str, from: &Side) -> String {
    fact(&fact_start("a", &side.table, &side.columns), &qualified(row, &from.columns))
}

fn no_row_of(side: &Side, row: &str, from: &Side) -> String {
    fact(&fact_start("no", &side.table, &side.columns), &qualified(row, &from.columns))
}

fn qualified(row: &str, columns: &[String]) -> Vec<String> {
    columns.iter().map(|name| format!("{row}.{name}")).collect()
}

fn fact_start(how_many: &str, table: &str, columns: &[String]) -> String {
    format!("{how_many} row of {table} with ({}) = ", columns.join(", "))
}

/// Null if any value is, since a null neither refers to a row nor clashes with one.
fn fact(start: &str, values: &[String]) -> String {
    let (start, row) = (literal(start), values.join(", "));
    format!(
        "case when row({row}) is not null then left({start} || row({row})::text, {MAX_FACT_CHARACTERS}) end"
    )
}
