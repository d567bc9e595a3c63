//! The SQL that makes a table's columns of a row `r` of `hookgate.records`.

use hookgate_core::config::TableConfig;
use hookgate_core::json::Pointer;

use super::catalog::{Column, Relation, join, literal};

/// A column's quoted name, and the SQL of its value.
pub type Value = (String, String);

pub struct Mapping {
    /// The record's ID, then its tenant if the table has a column for that.
    pub keys: Vec<Value>,
    pub version: Value,
    /// A version for a row that stands in for a record which was only ever seen deleted.
    pub least_version: &'static str,
    /// The mapped columns, and the flag as it is for a live record.
    pub live: Vec<Value>,
    /// The flag as it is for a deleted record, if the table has one.
    pub flag: Option<Value>,
}

impl Mapping {
    pub fn new(config: &TableConfig, relation: &Relation) -> Result<Self, String> {
        let find = |name: &String| {
            relation.columns.iter().find(|column| column.name == *name).ok_or_else(|| {
                let names = join(&relation.columns, ", ", |column| column.name.clone());
                format!("it has no column {name:?}, only {names}")
            })
        };
        let tenant = config.tenant.as_ref().filter(|name| !name.is_empty());
        let mut keys = Vec::new();
        for (name, part) in [(Some(&config.key), "id"), (tenant, "tenant")] {
            if let Some(Column { quoted, sql_type, .. }) = name.map(find).transpose()? {
                keys.push((quoted.clone(), format!("(r.{part} collate \"default\")::{sql_type}")));
            }
        }
        let version = find(&config.version)?;
        let least_version = if version.category == b'D' { "'epoch'" } else { "0" };
        let version = (version.quoted.clone(), version_of(version)?);
        let mut live = Vec::new();
        for (name, pointer) in &config.columns {
            let column @ Column { quoted, default, has_changing_default, .. } = find(name)?;
            let default = default.as_ref().map(|default| match has_changing_default {
                // Or each write of the row would give it another time or number.
                true => format!(
                    "coalesce((select t.{quoted} from {} t where {} limit 1), {default})",
                    relation.name,
                    join(&keys, " and ", |(name, value)| format!("t.{name} = {value}")),
                ),
                false => default.clone(),
            });
            live.push((quoted.clone(), value_of(column, pointer, default)));
        }
        let mut flag = None;
        if let Some(column) = config.deleted.as_ref().map(find).transpose()? {
            let [if_live, if_deleted] = flags_of(column)?
                .map(|value| (column.quoted.clone(), format!("{value}::{}", column.sql_type)));
            live.push(if_live);
            flag = Some(if_deleted);
        }
        let mapping = Self { keys, version, least_version, live, flag };
        match relation.columns.iter().find(|c| is_required(c) && !mapping.writes(&c.quoted)) {
            Some(Column { quoted, .. }) => Err(format!(
                "the column {quoted} is NOT NULL and has no default, but nothing is mapped to it"
            )),
            None => Ok(mapping),
        }
    }

    pub fn is_key(&self, column: &str) -> bool {
        self.keys.iter().any(|(name, _)| name == column)
    }

    pub fn writes(&self, column: &str) -> bool {
        self.is_key(column) || self.version.0 == column || self.live.iter().any(|v| v.0 == column)
    }

    /// The condition that two rows, given by their aliases, have the same key.
    pub fn same_key(&self, one: &str, other: &str) -> String {
        join(&self.keys, " and ", |(name, _)| format!("{one}.{name} = {other}.{name}"))
    }
}

/// Whether an insert must give it a value.
pub fn is_required(column: &Column) -> bool {
    column.is_not_null && column.default.is_none() && !column.is_identity
}

fn value_of(column: &Column, pointer: &Pointer, default: Option<String>) -> String {
    let Column { sql_type, category, is_json, is_not_null, .. } = column;
    let path = format!("array[{}]::text[]", join(pointer.segments(), ", ", |name| literal(&name)));
    let (mut json, mut text) = (format!("(r.state #> {path})"), format!("(r.state #>> {path})"));
    let is_missing = format!("{json} is null");
    // Forms and many APIs have no other way to say "no value".
    if *category != b'S' && !is_json {
        (json, text) = (format!("nullif({json}, '\"\"')"), format!("nullif({text}, '')"));
    }
    let value = match category {
        _ if *is_json => format!("nullif({json}, 'null')::{sql_type}"),
        b'A' | b'C' => {
            format!("(select v from jsonb_to_record(jsonb_build_object('v', {json})) x (v {sql_type}))")
        }
        // A number is Unix time, in the unit that its size suggests. Eight digits may be a date.
        b'D' => format!(
            "case when {text} ~ '^(0|-[0-9]+|[0-9]{{9,}})([.][0-9]+)?$' then to_timestamp({text}::numeric
                      / 1000 ^ greatest(0, floor(log(abs({text}::numeric) + 1) - 8)::int / 3))::{sql_type}
                  else {text}::{sql_type} end"
        ),
        _ => format!("{text}::{sql_type}"),
    };
    let Some(default) = default else { return value };
    // An explicit null is a value, wherever the column can hold one.
    let is_absent = if *is_not_null { format!("{text} is null") } else { is_missing };
    format!("case when {is_absent} then ({default})::{sql_type} else {value} end")
}

/// Null for the version of a final delete, which no column can be expected to hold.
fn version_of(Column { quoted, sql_type, category, .. }: &Column) -> Result<String, String> {
    let value = match category {
        b'N' => "r.version",
        b'D' => "timestamptz 'epoch' + r.version * interval '1 microsecond'",
        _ => {
            return Err(format!(
                "the version column {quoted} is {sql_type}; it must be a number or a timestamp"
            ));
        }
    };
    Ok(format!("case when r.version > {} and r.version < {} then {value} end", i64::MIN, i64::MAX))
}

/// The flag's value for a live record, and for a deleted one.
fn flags_of(
    Column { quoted, sql_type, category, .. }: &Column,
) -> Result<[&'static str; 2], String> {
    match category {
        b'B' => Ok(["false", "true"]),
        b'D' => Ok(["null", "r.updated_at"]),
        _ => Err(format!(
            "the `deleted` column {quoted} is {sql_type}; it must be boolean or a timestamp"
        )),
    }
}
