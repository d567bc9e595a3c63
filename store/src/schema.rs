//! Creates and upgrades the tables.

use tokio_postgres::types::Type;

use crate::db::Db;
use crate::error::Error;

/// Changes to the schema, applied in order and only ever appended to.
struct Series {
    /// The table that counts how many a database has had.
    table: &'static str,
    scripts: &'static [&'static str],
}

/// A consumer cannot work with a database that has had more of these than it knows.
const MIGRATIONS: Series = Series {
    table: "migrations",
    scripts: &[
        include_str!("../migrations/0001_events_and_records.sql"),
        include_str!("../migrations/0002_jobs_and_tables.sql"),
        include_str!("../migrations/0003_operations.sql"),
        include_str!("../migrations/0004_history_by_day.sql"),
    ],
};

/// A consumer that does not know one of these works as before, so they suit a rolling upgrade.
const ADDITIONS: Series = Series {
    table: "additions",
    scripts: &[include_str!("../migrations/addition_0001_waiting_rows.sql")],
};

/// "hookgate" in ASCII.
const LOCK: i64 = 0x686f_6f6b_6761_7465;

/// The schema may exist already, made by someone with more rights.
const PREPARE: &str = "do $$
begin
    if not exists (select from pg_namespace where nspname = 'hookgate') then
        create schema hookgate;
    end if;
end $$;
";

/// Safe to run from several processes at once. With nothing to do, it needs no rights to create.
pub async fn migrate(db: &Db) -> Result<(), Error> {
    if is_current(db).await? {
        return Ok(());
    }
    db.transaction(db.script(&migration_script())).await?;
    tracing::info!("the tables are up to date");
    Ok(())
}

/// For one transaction. It skips each step that the database has had.
pub fn migration_script() -> String {
    let mut script = format!("select pg_advisory_xact_lock({LOCK});\n{PREPARE}");
    for Series { table, scripts } in [MIGRATIONS, ADDITIONS] {
        script += &format!(
            "\ncreate table if not exists hookgate.{table} (\n    \
             version    integer primary key,\n    \
             applied_at timestamptz not null default now()\n);\n"
        );
        for (sql, version) in scripts.iter().zip(1..) {
            script += &format!(
                "\ndo $migration$ begin\n\
                 if not exists (select from hookgate.{table} where version = {version}) then\n\n\
                 {sql}\ninsert into hookgate.{table} values ({version});\n\n\
                 end if;\nend $migration$;\n"
            );
        }
    }
    script
}

/// Whether the tables are up to date. Fails if this user could not use them, or not create them.
pub async fn inspect_tables(db: &Db) -> Result<bool, Error> {
    let is_current = is_current(db).await?;
    let sql = if is_current {
        "select format('%s on hookgate.%s', privilege, tablename)
         from pg_tables, unnest(array['select', 'insert', 'update', 'delete']) privilege
         where schemaname = 'hookgate' and (tablename not in ('migrations', 'additions') or privilege = 'select')
           and not has_table_privilege(format('hookgate.%I', tablename), privilege)"
    } else {
        "select 'the right to create and alter the tables of schema hookgate'
         where not coalesce(has_schema_privilege(to_regnamespace('hookgate'), 'create'),
                            has_database_privilege(current_database(), 'create'))
            or exists (select from pg_tables
                       where schemaname = 'hookgate' and not pg_has_role(tableowner, 'usage'))"
    };
    let lacking: Vec<String> = db.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect();
    match lacking.is_empty() {
        true => Ok(is_current),
        false => Err(Error::Misfit(format!("this user lacks {}", lacking.join(", ")))),
    }
}

/// Whether the database has had every change that this version knows.
pub async fn is_current(db: &Db) -> Result<bool, Error> {
    let migrations = applied(db, &MIGRATIONS).await?;
    if migrations > MIGRATIONS.scripts.len() {
        return Err(Error::NewerSchema);
    }
    Ok(migrations == MIGRATIONS.scripts.len()
        && applied(db, &ADDITIONS).await? >= ADDITIONS.scripts.len())
}

/// Cheap enough to ask every second, of a database that has been migrated.
pub async fn check_not_newer(db: &Db) -> Result<(), Error> {
    let applied = db.query("select from hookgate.migrations", &[]).await?.len();
    if applied > MIGRATIONS.scripts.len() { Err(Error::NewerSchema) } else { Ok(()) }
}

async fn applied(db: &Db, Series { table, .. }: &Series) -> Result<usize, Error> {
    // Read from the catalog, since `to_regclass` can answer from a cache older than the lock.
    let exists = "select from pg_tables where schemaname = 'hookgate' and tablename = $1";
    if db.query(exists, &[(table, Type::TEXT)]).await?.is_empty() {
        return Ok(0);
    }
    Ok(db.query(&format!("select from hookgate.{table}"), &[]).await?.len())
}
