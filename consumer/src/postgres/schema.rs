//! Creates and upgrades the tables.

use super::Db;
use crate::Failure;

/// Append only: a database records how many it has had.
const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/0001_events_and_records.sql"),
    include_str!("../../migrations/0002_jobs_and_tables.sql"),
    include_str!("../../migrations/0003_operations.sql"),
    include_str!("../../migrations/0004_history_by_day.sql"),
];

/// "hookgate" in ASCII.
const LOCK: i64 = 0x686f_6f6b_6761_7465;

/// The schema may exist already, made by someone with more rights.
const PREPARE: &str = "do $$
begin
    if not exists (select from pg_namespace where nspname = 'hookgate') then
        create schema hookgate;
    end if;
end $$;
create table if not exists hookgate.migrations (
    version    integer primary key,
    applied_at timestamptz not null default now()
);
";

/// Safe to run from several processes at once. With nothing to do, it needs no rights to create.
pub async fn migrate(db: &Db) -> Result<(), Failure> {
    if applied(db).await? == MIGRATIONS.len() {
        return Ok(());
    }
    db.transaction(db.script(&migration_script())).await?;
    tracing::info!("the tables are up to date");
    Ok(())
}

/// For one transaction. It skips each step that the database has had.
pub fn migration_script() -> String {
    let steps = MIGRATIONS.iter().zip(1..).map(|(sql, version): (_, usize)| {
        format!(
            "\ndo $migration$ begin\n\
             if not exists (select from hookgate.migrations where version = {version}) then\n\n\
             {sql}\ninsert into hookgate.migrations values ({version});\n\n\
             end if;\nend $migration$;\n"
        )
    });
    format!("select pg_advisory_xact_lock({LOCK});\n{PREPARE}{}", steps.collect::<String>())
}

/// Whether the tables are up to date. Fails if this user could not use them, or not create them.
pub async fn inspect_tables(db: &Db) -> Result<bool, Failure> {
    let is_current = applied(db).await? == MIGRATIONS.len();
    let sql = if is_current {
        "select format('%s on hookgate.%s', privilege, tablename)
         from pg_tables, unnest(array['select', 'insert', 'update', 'delete']) privilege
         where schemaname = 'hookgate' and (tablename <> 'migrations' or privilege = 'select')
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
        false => Err(Failure::deployment(format!("this user lacks {}", lacking.join(", ")))),
    }
}

async fn applied(db: &Db) -> Result<usize, Failure> {
    // Read from the catalog, since `to_regclass` can answer from a cache older than the lock.
    let exists = "select from pg_tables where schemaname = 'hookgate' and tablename = 'migrations'";
    if db.query(exists, &[]).await?.is_empty() {
        return Ok(0);
    }
    let count = db.query("select from hookgate.migrations", &[]).await?.len();
    if count > MIGRATIONS.len() {
        return Err(Failure::deployment(
            "a newer hookgate has upgraded these tables; upgrade this one too",
        ));
    }
    Ok(count)
}
