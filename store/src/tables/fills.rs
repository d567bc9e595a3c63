//! `hookgate.table_fills`: how far each newly mapped table is filled from the current records.

use hookgate_core::config::{SourceConfig, TableConfig};
use hookgate_core::envelope::Step;
use sha2::{Digest, Sha256};
use tokio_postgres::types::Type;

use super::catalog;
use super::table::Table;
use super::target::{Fate, RowKey, Target};
use crate::db::{Db, Param, column};
use crate::error::Error;

/// Names a table's mapping.
fn digest(table: &TableConfig) -> String {
    let digest = hex::encode(&Sha256::digest(table.definition())[..8]);
    format!("{} {digest}", table.name)
}

/// Says which tables this consumer keeps. A table that it does not keep falls behind, so it must
/// be filled again if it comes back, and its rows stop waiting.
pub async fn announce(db: &Db, owner: &str, sources: &[&SourceConfig]) -> Result<(), Error> {
    let sql = "with kept as (
                   select source, array(select jsonb_array_elements_text(definitions::jsonb)) as definitions,
                          array(select jsonb_array_elements_text(steps::jsonb)) as steps
                   from unnest($2, $3, $4) k (source, definitions, steps)
               ), changed as (
                   update hookgate.offsets o set tables = definitions from kept
                   where o.source = kept.source and owner = $1 and tables <> definitions returning kept.*
               ), unlisted as (
                   delete from hookgate.waiting_rows w using (select distinct source, steps from changed) c
                   where w.source = c.source and step <> all(steps)
               )
               delete from hookgate.table_fills f using changed c
               where f.source = c.source and definition <> all(definitions)";
    let of_tables = |each: fn(&TableConfig) -> String| {
        column(sources, |source| serde_json::json!(column(&source.work.tables, each)).to_string())
    };
    db.execute(
        sql,
        &[
            (&owner, Type::TEXT),
            (&column(sources, |source| &source.name), Type::TEXT_ARRAY),
            (&of_tables(digest), Type::TEXT_ARRAY),
            (&of_tables(|table| Step::Table(table.name.clone()).to_string()), Type::TEXT_ARRAY),
        ],
    )
    .await
    .map(drop)
}

/// Starts the source's fills again, since its records have changed behind the tables' back.
pub async fn restart(db: &Db, source: &str) -> Result<(), Error> {
    let sql = "delete from hookgate.table_fills where source = $1";
    db.execute(sql, &[(&source, Type::TEXT)]).await.map(drop)
}

/// Moves the table's fill on by up to `count` records. Returns how many that were, and the rows to
/// write for them; `None` if it is done, cannot start yet, or is in another consumer's hands.
pub(super) async fn next(
    db: &Db,
    Table { source, config, .. }: &Table,
    index: usize,
    count: usize,
) -> Result<Option<(usize, Vec<Target>)>, Error> {
    let definition = digest(config);
    let fill: [Param<'_>; 2] = [(source, Type::TEXT), (&definition, Type::TEXT)];
    // It starts once every partition's owner keeps the table, or later changes would be missed.
    let open = "insert into hookgate.table_fills as f
                select $1, $2, to_regclass($3), array['', '', ''], false
                where to_regclass($3) is not null
                  and (select bool_and($2 = any(tables) and stored >= 0) from hookgate.offsets where source = $1)
                  and not exists (select from hookgate.table_fills
                                  where (source, definition, relation) = ($1, $2, to_regclass($3)))
                on conflict (source, definition) do update
                set relation = excluded.relation, after = excluded.after, done = false";
    db.execute(open, &[&fill[..], &[(&config.name, Type::TEXT)]].concat()).await?;
    let take = "select after from hookgate.table_fills
                where source = $1 and definition = $2 and not done for update skip locked";
    let Some(taken) = db.query(take, &fill).await?.pop() else { return Ok(None) };
    let after: Vec<String> = taken.get(0);

    // The lock keeps a concurrent delete from passing a row that is about to be written.
    let next = "select tenant, kind, id, event_type, epoch, deleted, version from hookgate.records
                where source = $1 and (tenant, kind, id) > ($2[1], $2[2], $2[3])
                order by source, tenant, kind, id limit $3 for share";
    let params: [Param<'_>; 3] =
        [(source, Type::TEXT), (&after, Type::TEXT_ARRAY), (&(count as i64), Type::INT8)];
    let rows = db.query(next, &params).await?;
    let taken =
        rows.iter().filter(|row| match row.get::<_, i64>("epoch") > 0 && row.get("deleted") {
            true => config.may_hold(row.get("kind"), row.get("event_type")),
            false => config.takes(row.get("kind"), row.get("event_type")),
        });
    let targets =
        taken.map(|row| Target { table: index, key: RowKey::read(row), fate: Fate::read(row) });

    let done = rows.len() < count;
    let after = rows.last().map_or(after, |row| (0..3).map(|index| row.get(index)).collect());
    let save = "update hookgate.table_fills set after = $3, done = $4 where source = $1 and definition = $2";
    db.execute(save, &[&fill[..], &[(&after, Type::TEXT_ARRAY), (&done, Type::BOOL)]].concat())
        .await?;
    if done {
        tracing::info!(source, table = config.name, "the table is filled from the current rows");
    }
    Ok(Some((rows.len(), targets.collect())))
}

/// The indexes of the sources that have a table to fill, or waiting rows that are due. It needs a
/// transaction to itself while it runs.
pub async fn sources_behind(db: &Db, sources: &[&SourceConfig]) -> Result<Vec<usize>, Error> {
    let tables = sources.iter().zip(0_i32..).flat_map(|(source, index)| {
        source.work.tables.iter().map(move |table| (index, &source.name, table))
    });
    let tables: Vec<_> = tables.collect();
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "select distinct index from unnest($1, $2, $3, $4, $5) t (index, source, step, relation, definition)
               where exists (select from hookgate.waiting_rows w
                             where w.source = t.source and retry_at <= now() and w.step = t.step offset 0)
                  or not exists (select from hookgate.table_fills f where done
                                 and (f.source, f.definition, f.relation::oid) = (t.source, t.definition, t.relation))";
    let relations = catalog::oids(db, &column(&tables, |table| &table.2.name[..])).await?;
    let steps = column(&tables, |(.., table)| Step::Table(table.name.clone()).to_string());
    let rows = db
        .query(
            sql,
            &[
                (&column(&tables, |table| table.0), Type::INT4_ARRAY),
                (&column(&tables, |table| table.1), Type::TEXT_ARRAY),
                (&steps, Type::TEXT_ARRAY),
                (&relations, Type::OID_ARRAY),
                (&column(&tables, |table| digest(table.2)), Type::TEXT_ARRAY),
            ],
        )
        .await?;
    Ok(column(&rows, |row| row.get::<_, i32>(0) as usize))
}
