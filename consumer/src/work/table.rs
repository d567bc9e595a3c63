//! The user's own table, kept equal to a source's records.
//!
//! Its statements copy from `hookgate.records`, so live changes, the first fill and a redrive are
//! all the same write.

use std::ops::Range;

use hookgate_core::config::TableConfig;
use hookgate_core::order::ERASED_EPOCH;
use hookgate_core::record::Record;
use tokio_postgres::types::Type;

use super::isolate::{Refusals, attempt};
use crate::Failure;
use hookgate_store::{Db, Param, column};

pub struct Table {
    pub config: TableConfig,
    pub step: String,
    /// Those that enforce foreign keys count too.
    pub has_triggers: bool,
    upsert: String,
    remove: String,
    /// Removes an erased or void record's row outright, even where deletes only mark it.
    discard: String,
    /// The path of each mapped column, bound as parameters from `$6` on.
    paths: Vec<Vec<String>>,
}

pub struct Target<'a> {
    pub record: &'a Record<'a>,
    /// An operator has overruled its version, so the table's may be too high.
    pub is_corrected: bool,
}

struct Column {
    name: String,
    quoted: String,
    /// Without its length, which a cast would enforce by cutting text short.
    sql_type: String,
    /// `pg_type.typcategory`
    category: u8,
    is_json: bool,
    is_required: bool,
}

const COLUMNS: &str = "
    select c.oid::regclass::text, attname::text, quote_ident(attname), format_type(atttypid, -1),
           typcategory, 'json'::regtype in (t.oid, typbasetype) or 'jsonb'::regtype in (t.oid, typbasetype),
           attnotnull and not atthasdef and attidentity = '' and typdefault is null
    from pg_class c join pg_attribute on attrelid = c.oid join pg_type t on t.oid = atttypid
    where c.oid = to_regclass($1) and attnum > 0 and not attisdropped order by attnum";

const TRIGGERS: &str = "
    select from pg_trigger
    where tgrelid = to_regclass($1) or tgrelid in (select relid from pg_partition_tree(to_regclass($1)))";

/// The empty path unpacks a compressed state once, and not once for each column.
const RECORDS: &str = "
    unnest($2, $3, $4) k (tenant, kind, id),
    lateral (select id, tenant, epoch, version, deleted, updated_at, state #> '{}' as state from hookgate.records r
             where (r.source, r.tenant, r.kind, r.id) = ($1, k.tenant, k.kind, k.id) and r.deleted = ";

impl Column {
    fn is_time(&self) -> bool {
        self.category == b'D'
    }

    /// The SQL that reads the state at the path in parameter `number`.
    fn value_at(&self, number: usize) -> String {
        let (json, text, sql_type) =
            (format!("r.state #> ${number}"), format!("(r.state #>> ${number})"), &self.sql_type);
        match self.category {
            _ if self.is_json => format!("nullif({json}, 'null')::{sql_type}"),
            b'A' | b'C' => format!("(select v from jsonb_to_record(jsonb_build_object('v', {json})) x (v {sql_type}))"),
            // A number is Unix time, in the unit that its size suggests.
            b'D' => format!(
                "case when {text} ~ '^[0-9]{{9,}}([.][0-9]+)?$' then to_timestamp({text}::numeric
                          / 1000 ^ greatest(0, floor(log({text}::numeric + 1) - 8)::int / 3))::{sql_type}
                      else {text}::{sql_type} end"
            ),
            _ => format!("{text}::{sql_type}"),
        }
    }

    /// Null for the version of a final delete, which no column can be expected to hold.
    fn version(&self) -> Result<String, String> {
        let value = match self.category {
            b'N' => "r.version",
            b'D' => "timestamptz 'epoch' + r.version * interval '1 microsecond'",
            _ => {
                return Err(format!(
                    "the version column {} is {}; it must be a number or a timestamp",
                    self.quoted, self.sql_type
                ));
            }
        };
        Ok(format!(
            "case when r.version > {} and r.version < {} then {value} end",
            i64::MIN,
            i64::MAX
        ))
    }

    /// Its value for a live record, and for a deleted one.
    fn flag(&self) -> Result<(&'static str, &'static str), String> {
        match self.category {
            b'B' => Ok(("false", "true")),
            _ if self.is_time() => Ok(("null", "r.updated_at")),
            _ => Err(format!(
                "the `deleted` column {} is {}; it must be boolean or a timestamp",
                self.quoted, self.sql_type
            )),
        }
    }
}

impl Table {
    pub async fn prepare(db: &Db, config: &TableConfig) -> Result<Self, Failure> {
        let step = format!("table:{}", config.name);
        let found = db
            .query(COLUMNS, &[(&config.name, Type::TEXT)])
            .await
            .map_err(|failure| failure.about(&step))?;
        let refused = |cause: String| Failure::deployment(format!("{step}: {cause}"));
        let first = found.first().ok_or_else(|| refused("there is no such table".into()))?;
        let read = |row: &tokio_postgres::Row| Column {
            name: row.get(1),
            quoted: row.get(2),
            sql_type: row.get(3),
            category: row.get::<_, i8>(4) as u8,
            is_json: row.get(5),
            is_required: row.get(6),
        };
        let [upsert, remove, discard] =
            statements(config, first.get(0), &column(&found, read)).map_err(refused)?;
        let paths = config.columns.values().map(|pointer| pointer.segments().collect()).collect();
        let has_triggers = !db.query(TRIGGERS, &[(&config.name, Type::TEXT)]).await?.is_empty();
        let table =
            Self { config: config.clone(), step, has_triggers, upsert, remove, discard, paths };
        // With no records this only checks rights, casts and that the key is unique.
        table.write_all(db, "", &[]).await.map_err(|failure| match failure {
            Failure::Deployment { cause, .. } if cause.ends_with("(42P10)") => {
                Failure::deployment(format!(
                    "{}: it needs a primary key or unique index on exactly its key",
                    table.step
                ))
            }
            failure => failure.about(&table.step),
        })?;
        Ok(table)
    }

    /// Brings the records' rows up to date, halving whatever Postgres refuses.
    pub async fn write(
        &self,
        db: &Db,
        records: &[Target<'_>],
        refusals: &mut Refusals<'_>,
    ) -> Result<(), Failure> {
        let mut parts: Vec<Range<usize>> = Vec::new();
        parts.extend((!records.is_empty()).then_some(0..records.len()));
        while let Some(part) = parts.pop() {
            match attempt(db, self.write_all(db, refusals.source, &records[part.clone()])).await {
                Ok(()) => {}
                Err(Failure::Data(_)) if part.len() > 1 => parts.extend(crate::store::halves(part)),
                Err(Failure::Cancelled(cause)) => return Err(Failure::Transient(cause)),
                Err(failure) => refusals.add(db, part.start, failure).await?,
            }
        }
        Ok(())
    }

    async fn write_all(
        &self,
        db: &Db,
        source: &str,
        targets: &[Target<'_>],
    ) -> Result<(), Failure> {
        let of = |is_corrected| -> Vec<_> {
            let chosen = targets.iter().filter(|target| target.is_corrected == is_corrected);
            chosen.map(|target| target.record).collect()
        };
        let corrected = of(true);
        if !corrected.is_empty() {
            self.write_alike(db, source, &corrected, true).await?;
        }
        self.write_alike(db, source, &of(false), false).await
    }

    async fn write_alike(
        &self,
        db: &Db,
        source: &str,
        records: &[&Record<'_>],
        overrule: bool,
    ) -> Result<(), Failure> {
        if self.config.tenant.is_none() && records.iter().any(|record| !record.tenant.is_empty()) {
            let cause = "the record has a tenant. Set the table's `tenant` to a column, or to \"\" if IDs are unique across tenants";
            return Err(Failure::Data(cause.into()));
        }
        let (tenants, kinds, ids) = (
            column(records, |r| &r.tenant),
            column(records, |r| &r.kind),
            column(records, |r| &r.id),
        );
        let mut params: Vec<Param<'_>> = vec![
            (&source, Type::TEXT),
            (&tenants, Type::TEXT_ARRAY),
            (&kinds, Type::TEXT_ARRAY),
            (&ids, Type::TEXT_ARRAY),
            (&overrule, Type::BOOL),
        ];
        if overrule {
            db.execute(&self.discard, &params[..4]).await?;
        }
        params.extend(self.paths.iter().map(|path| (path as _, Type::TEXT_ARRAY)));
        tokio::try_join!(biased; db.execute(&self.remove, &params[..5]), db.execute(&self.upsert, &params)).map(drop)
    }
}

/// The upsert, the removal and the discard. Every name and type in them comes quoted from the catalog.
fn statements(
    config: &TableConfig,
    table: &str,
    columns: &[Column],
) -> Result<[String; 3], String> {
    let find = |name: &String| {
        columns.iter().find(|column| column.name == *name).ok_or_else(|| {
            let names: Vec<_> = columns.iter().map(|column| &column.name[..]).collect();
            format!("it has no column {name:?}, only {}", names.join(", "))
        })
    };
    let mut keys = Vec::new();
    for (name, part) in [
        (Some(&config.key), "id"),
        (config.tenant.as_ref().filter(|name| !name.is_empty()), "tenant"),
    ] {
        if let Some(column) = name.map(find).transpose()? {
            keys.push((
                &column.quoted,
                format!("(r.{part} collate \"default\")::{}", column.sql_type),
            ));
        }
    }
    let version_column = find(&config.version)?;
    let (version, new_version) = (&version_column.quoted, version_column.version()?);
    let mut values = vec![(version, new_version.clone())];
    for (name, number) in config.columns.keys().zip(6..) {
        values.push(find(name).map(|column| (&column.quoted, column.value_at(number)))?);
    }
    let mut removal = format!("delete from {table} t using");
    if let Some(column) = config.deleted.as_ref().map(find).transpose()? {
        let (flag, (live, deleted)) = (&column.quoted, column.flag()?);
        values.push((flag, live.into()));
        removal = format!(
            "update {table} t set {flag} = {deleted}, {version} = coalesce({new_version}, t.{version}) from"
        );
    }
    let all: Vec<_> = keys.iter().chain(&values).cloned().collect();
    if let Some(column) =
        columns.iter().find(|c| c.is_required && all.iter().all(|(name, _)| **name != c.quoted))
    {
        return Err(format!(
            "the column {} is NOT NULL and has no default, but nothing is mapped to it",
            column.quoted
        ));
    }

    let join = |pairs: &[(&String, String)], separator, each: fn(&str, &str) -> String| {
        pairs.iter().map(|(name, value)| each(name, value)).collect::<Vec<_>>().join(separator)
    };
    let lowest = i64::MIN;
    let upsert = format!(
        "insert into {table} as t ({}) overriding system value select {} from {RECORDS} false limit 1) r
         where r.version > {lowest} on conflict ({}) do update set {} where $5 or coalesce(t.{version} <= excluded.{version}, true)",
        join(&all, ", ", |name, _| name.into()),
        join(&all, ", ", |_, value| value.into()),
        join(&keys, ", ", |name, _| name.into()),
        join(&values, ", ", |name, _| format!("{name} = excluded.{name}")),
    );
    let same_key = join(&keys, " and ", |name, value| format!("t.{name} = {value}"));
    let deleted = format!("{RECORDS} true limit 1) r where {same_key}");
    let remove =
        format!("{removal} {deleted} and ($5 or coalesce(t.{version} <= {new_version}, true))");
    let discard = format!(
        "delete from {table} t using {deleted} and (r.epoch = {ERASED_EPOCH} or r.version = {lowest})"
    );
    Ok([upsert, remove, discard])
}
