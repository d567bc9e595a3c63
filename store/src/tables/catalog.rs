//! What Postgres knows of a table. Every name and type here comes quoted, ready for SQL.

use tokio_postgres::Row;
use tokio_postgres::types::{Oid, Type};

use crate::db::{Db, column};
use crate::error::Error;

pub struct Relation {
    pub oid: Oid,
    pub name: String,
    pub columns: Vec<Column>,
    pub uniques: Vec<Unique>,
    /// Its own, and those that refer to it.
    pub foreign_keys: Vec<ForeignKey>,
    pub has_exclusion: bool,
    /// Of the user's; those that enforce foreign keys do not count. A view is taken to have some,
    /// since it hides what is behind it.
    pub has_triggers: bool,
}

#[derive(Clone)]
pub struct Column {
    /// As the config names it.
    pub name: String,
    pub quoted: String,
    /// Without its length or its domain's, which a cast would enforce by cutting text short.
    pub sql_type: String,
    /// `pg_type.typcategory`
    pub category: u8,
    pub is_json: bool,
    pub is_not_null: bool,
    /// An expression.
    pub default: Option<String>,
    /// Its default differs from one write to the next, as `now()` and a sequence do.
    pub has_changing_default: bool,
    pub is_identity: bool,
    pub is_generated: bool,
    pub max_length: Option<i32>,
}

pub struct Unique {
    /// Columns, or expressions over them.
    pub keys: Vec<String>,
    /// The index's `where` clause, or `true`.
    pub condition: String,
    /// All that the keys and the condition read.
    pub columns: Vec<String>,
    pub nulls_are_distinct: bool,
    /// It is checked at the end of a statement at the earliest.
    pub is_deferrable: bool,
}

#[derive(Clone)]
pub struct ForeignKey {
    pub child: Side,
    pub parent: Side,
    pub on_delete: Rule,
    pub on_update: Rule,
}

#[derive(Clone)]
pub struct Side {
    pub oid: Oid,
    pub table: String,
    pub columns: Vec<String>,
    /// Whether this user sees all of its rows.
    pub is_readable: bool,
}

/// What becomes of the rows that refer to a parent that is deleted, or whose key changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Refuse,
    Cascade,
    /// To null, or to the default.
    Reset,
}

const RELATION: &str = "
    select oid, oid::regclass::text,
           exists (select from pg_index where indrelid = c.oid and indisexclusion),
           relkind not in ('r', 'p') or exists (select from pg_trigger where not tgisinternal and tgenabled <> 'D'
                   and (tgrelid = c.oid or tgrelid in (select relid from pg_partition_tree(c.oid))))
    from pg_class c where oid = to_regclass($1)";

const COLUMNS: &str = "
    select attname::text, quote_ident(attname),
           format_type(case when (typtype, typcategory) = ('d', 'S') then typbasetype else atttypid end, -1), typcategory,
           'json'::regtype in (t.oid, typbasetype) or 'jsonb'::regtype in (t.oid, typbasetype),
           attnotnull or typnotnull, coalesce(pg_get_expr(adbin, adrelid), typdefault), attidentity <> '',
           case when typcategory = 'S' then nullif(greatest(atttypmod, typtypmod), -1) - 4 end,
           attgenerated <> '',
           coalesce(adbin::text ~ 'SQLVALUEFUNCTION', false) or exists (
               select from regexp_matches(adbin::text, ':funcid ([0-9]+)', 'g') calls
               join pg_proc p on p.oid = calls[1]::oid where provolatile <> 'i')
    from pg_attribute join pg_type t on t.oid = atttypid
         left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where attrelid = $1 and attnum > 0 and not attisdropped order by attnum";

const UNIQUES: &str = "
    select array(select pg_get_indexdef(indexrelid, n, true) from generate_series(1, indnkeyatts) n order by n),
           coalesce(pg_get_expr(indpred, indrelid), 'true'),
           array(select quote_ident(attname) from pg_attribute where attrelid = indrelid and attnum > 0
                 and (attnum = any(indkey) or attnum in (select refobjsubid from pg_depend
                      where (classid, objid, refobjid) = ('pg_class'::regclass, indexrelid, indrelid)))),
           not indnullsnotdistinct, not indimmediate
    from pg_index where indrelid = $1 and indisunique and indisvalid order by indexrelid";

/// The table that an SQL name stands for, if there is one.
pub async fn relation(db: &Db, name: &str) -> Result<Option<Relation>, Error> {
    let Some(found) = db.query(RELATION, &[(&name, Type::TEXT)]).await?.pop() else {
        return Ok(None);
    };
    let oid: Oid = found.get(0);
    let by_oid = [(&oid as _, Type::OID)];
    let (columns, uniques, foreign_keys) = tokio::try_join!(
        biased;
        db.query(COLUMNS, &by_oid),
        db.query(UNIQUES, &by_oid),
        foreign_keys(db, oid),
    )?;
    let columns = column(&columns, |row| Column {
        name: row.get(0),
        quoted: row.get(1),
        sql_type: row.get(2),
        category: row.get::<_, i8>(3) as u8,
        is_json: row.get(4),
        is_not_null: row.get(5),
        default: row.get(6),
        is_identity: row.get(7),
        max_length: row.get(8),
        is_generated: row.get(9),
        has_changing_default: row.get(10),
    });
    let uniques = column(&uniques, |row| Unique {
        keys: row.get(0),
        condition: row.get(1),
        columns: row.get(2),
        nulls_are_distinct: row.get(3),
        is_deferrable: row.get(4),
    });
    let (name, has_exclusion, has_triggers) = (found.get(1), found.get(2), found.get(3));
    Ok(Some(Relation { oid, name, columns, uniques, foreign_keys, has_exclusion, has_triggers }))
}

/// The table's own foreign keys, and those that refer to it.
pub async fn foreign_keys(db: &Db, table: Oid) -> Result<Vec<ForeignKey>, Error> {
    let side = |oid: &str, numbers: &str| {
        format!(
            "{oid}, {oid}::regclass::text,
             array(select quote_ident(attname) from unnest({numbers}) with ordinality k (number, place)
                   join pg_attribute on (attrelid, attnum) = ({oid}, number) order by place),
             has_table_privilege({oid}, 'select') and not row_security_active({oid})
                 and (select has_schema_privilege(relnamespace, 'usage') from pg_class where oid = {oid})"
        )
    };
    let sql = format!(
        "select {}, {}, confdeltype, confupdtype from pg_constraint
         where contype = 'f' and conparentid = 0 and $1 in (conrelid, confrelid) order by oid",
        side("conrelid", "conkey"),
        side("confrelid", "confkey"),
    );
    let side = |row: &Row, at: usize| Side {
        oid: row.get(at),
        table: row.get(at + 1),
        columns: row.get(at + 2),
        is_readable: row.get(at + 3),
    };
    let rule = |row: &Row, at: usize| match row.get::<_, i8>(at) as u8 {
        b'c' => Rule::Cascade,
        b'n' | b'd' => Rule::Reset,
        _ => Rule::Refuse,
    };
    Ok(column(&db.query(&sql, &[(&table, Type::OID)]).await?, |row| ForeignKey {
        child: side(row, 0),
        parent: side(row, 4),
        on_delete: rule(row, 8),
        on_update: rule(row, 9),
    }))
}

/// The table that each SQL name stands for, if there is one that this user may look up.
pub async fn oids(db: &Db, names: &[&str]) -> Result<Vec<Option<Oid>>, Error> {
    let sql = "select to_regclass(name)::oid from unnest($1) with ordinality t (name, place) order by place";
    let (mut parts, mut oids) = (vec![names], Vec::new());
    // One name that is malformed, or in a forbidden schema, fails the whole statement.
    while let Some(part) = parts.pop() {
        match db.attempt(db.query(sql, &[(&part, Type::TEXT_ARRAY)])).await? {
            Ok(rows) => oids.extend(rows.iter().map(|row| row.get::<_, Option<Oid>>(0))),
            Err(_) if part.len() > 1 => {
                parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]])
            }
            Err(_) => oids.push(None),
        }
    }
    Ok(oids)
}

impl ForeignKey {
    /// The condition that a row `child` refers to a row `parent`, both given by their aliases.
    pub fn joins(&self, child: &str, parent: &str) -> String {
        let pairs = self.child.columns.iter().zip(&self.parent.columns);
        join(pairs, " and ", |(own, other)| format!("{parent}.{other} = {child}.{own}"))
    }
}

/// Each item as SQL, with a separator in between.
pub fn join<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    each: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}

/// A text as an SQL literal, whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
