//! Random tables with foreign keys and unique columns, and the config that maps them.

use fastrand::Rng;

#[derive(Debug)]
pub struct Table {
    /// The index of the source that maps it.
    pub source: usize,
    /// The definition of the column `u`, and whether it is a number.
    pub unique: Option<(&'static str, bool)>,
    /// The columns `p0`, `p1` and so on.
    pub parents: Vec<Parent>,
}

#[derive(Debug)]
pub struct Parent {
    pub table: usize,
    pub is_required: bool,
    /// No two rows have the same parent.
    pub is_unique: bool,
    rules: &'static str,
}

pub const SOURCES: [&str; 2] = ["one", "two"];

pub fn random_tables(rng: &mut Rng) -> Vec<Table> {
    let (count, sources) = (rng.usize(1..=4), rng.usize(1..=SOURCES.len()));
    let uniques = [
        None,
        Some(("text unique", false)),
        Some(("varchar(3) not null unique", false)),
        Some(("int not null unique", true)),
        Some(("int not null unique check (u between 0 and 9)", true)),
        Some(("text not null unique deferrable initially deferred", false)),
    ];
    let rules = [
        "",
        "deferrable initially deferred",
        "on delete restrict",
        "on delete cascade",
        "on delete set null",
    ];
    let table = |index: usize| {
        let (source, unique, parents) =
            (rng.usize(..sources), rng.choice(uniques).unwrap(), rng.usize(0..=2));
        let parent = |_| {
            let table = rng.usize(..count);
            // A circle needs a column that may be null, or no history could start it.
            let is_required = table < index && rng.bool();
            let rules = rules[rng.usize(..rules.len() - usize::from(is_required))];
            Parent { table, is_required, is_unique: rng.u8(..6) == 0, rules }
        };
        Table { source, unique, parents: (0..parents).map(parent).collect() }
    };
    (0..count).map(table).collect()
}

pub fn sql(tables: &[Table]) -> String {
    let (mut creates, mut keys) = (String::new(), String::new());
    for (index, table) in tables.iter().enumerate() {
        // Where no spare value is allowed, rows trade theirs by being inserted again. Rules on delete
        // forbid that, and then only a deferrable constraint lets anyone do it.
        let mut referring =
            tables.iter().flat_map(|other| &other.parents).filter(|parent| parent.table == index);
        let strict = if referring.any(|parent| parent.rules.contains("on delete")) {
            "unique deferrable"
        } else {
            "unique"
        };
        let unique = table
            .unique
            .map_or("text", |(definition, _)| definition)
            .replace("unique check", &format!("{strict} check"));
        creates += &format!(
            "create table t{index} (id text primary key, version bigint not null, u {unique});\n"
        );
        for (number, Parent { table, is_required, is_unique, rules }) in
            table.parents.iter().enumerate()
        {
            let (required, unique) =
                if *is_required { ("not null", strict) } else { ("", "unique") };
            let unique = if *is_unique { unique } else { "" };
            keys += &format!(
                "alter table t{index} add p{number} text {required} {unique} references t{table} {rules};\n"
            );
        }
    }
    creates + &keys
}

/// It maps the tables for which `is_mapped` holds, in an order that says nothing of their keys.
pub fn config(url: &str, tables: &[Table], is_mapped: impl Fn(usize) -> bool) -> String {
    let mut config = format!("[postgres]\nurl = '{url}'\n");
    for (source, name) in SOURCES.iter().enumerate() {
        config += &format!(
            "[sources.{name}]\nsecrets = ['a-secret']\nrecord_id = '/id'\nkind = '/kind'\nversion = '/version'\n"
        );
        for (index, table) in
            tables.iter().enumerate().rev().filter(|(i, t)| t.source == source && is_mapped(*i))
        {
            let parents: String = (0..table.parents.len())
                .map(|number| format!(", p{number} = '/p{number}'"))
                .collect();
            config += &format!(
                "[[sources.{name}.tables]]\nname = 't{index}'\nkind = 't{index}'\nkey = 'id'\nversion = 'version'\n\
                 columns = {{ u = '/u'{parents} }}\n"
            );
        }
    }
    config
}
