//! Fills a newly mapped table from the current rows, in small steps beside the pipeline.

use std::sync::Arc;
use std::time::Duration;

use hookgate_core::config::{SourceConfig, TableConfig};
use hookgate_core::envelope::{Effect, Envelope};
use hookgate_core::record::Record;
use hookgate_core::throttle::Throttle;
use sha2::{Digest, Sha256};
use tokio_postgres::types::Type;

use super::isolate::Refusals;
use super::table::{Table, Target};
use crate::Failure;
use crate::shared::Shared;
use crate::store::dead_letters::{self, DeadLetter};
use hookgate_store::{Db, Param, column, micros_of};

const STEP_ROWS: i64 = 1000;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Names a table's mapping in `hookgate.table_fills`.
pub fn digest(table: &TableConfig) -> String {
    let digest = hex::encode(&Sha256::digest(table.definition())[..8]);
    format!("{} {digest}", table.name)
}

pub async fn fill_for_ever(shared: Arc<Shared>) {
    let throttle = Throttle::new();
    for (source, table) in shared
        .sources
        .iter()
        .flat_map(|source| source.work.tables.iter().map(move |table| (source, table)))
        .cycle()
    {
        loop {
            match shared.chores.transaction(async |db| step(&shared, db, source, table).await).await
            {
                Ok(true) => continue,
                // The pipeline reports an outage.
                Ok(false) | Err(Failure::Transient(_) | Failure::Raced(_)) => {}
                Err(failure) if throttle.allows() => {
                    tracing::error!(source = source.name, "cannot fill a table: {failure}")
                }
                Err(_) => {}
            }
            break;
        }
        let tables: usize = shared.sources.iter().map(|source| source.work.tables.len()).sum();
        tokio::time::sleep(LOOK_EVERY / tables as u32).await;
    }
    std::future::pending().await
}

/// Starts the source's fills again, since its rows have changed behind the pipeline.
pub async fn restart(db: &Db, source: &str) -> Result<(), Failure> {
    db.execute("delete from hookgate.table_fills where source = $1", &[(&source, Type::TEXT)])
        .await
        .map(drop)
}

/// Returns whether there is more to do at once.
async fn step(
    shared: &Shared,
    db: &Db,
    source: &SourceConfig,
    config: &TableConfig,
) -> Result<bool, Failure> {
    let definition = digest(config);
    let fill: [Param<'_>; 2] = [(&source.name, Type::TEXT), (&definition, Type::TEXT)];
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
    let Some(after) = db.query(take, &fill).await?.pop().map(|row| row.get::<_, Vec<String>>(0))
    else {
        return Ok(false);
    };

    let table = Table::prepare(db, config).await?;
    // The lock keeps a concurrent delete from passing a row that is about to be written.
    let next = "select tenant, kind, id, event_type, event_id, updated_at, epoch, deleted from hookgate.records
                where source = $1 and (tenant, kind, id) > ($2[1], $2[2], $2[3])
                order by source, tenant, kind, id limit $3 for share";
    let rows = db
        .query(
            next,
            &[(&source.name, Type::TEXT), (&after, Type::TEXT_ARRAY), (&STEP_ROWS, Type::INT8)],
        )
        .await?;
    let taken: Vec<_> = rows
        .iter()
        .filter(|row| match row.get::<_, i64>("epoch") > 0 && row.get("deleted") {
            true => config.may_hold(row.get(1), row.get(3)),
            false => config.takes(row.get(1), row.get(3)),
        })
        .collect();
    let envelopes = column(&taken, |row| envelope_of(source, row));
    let targets = envelopes.iter().zip(&taken).map(|(envelope, row)| Target {
        record: envelope.record.as_ref().expect("it is made with one"),
        is_corrected: row.get::<_, i64>("epoch") > 0,
    });
    let mut refusals = Refusals::new(&source.name, &table.step, source.work.max_dead_letters);
    table.write(db, &targets.collect::<Vec<_>>(), &mut refusals).await?;
    let letter = |(index, reason)| DeadLetter {
        source: &source.name,
        envelope: &envelopes[index],
        body: &[],
        step: &table.step,
        reason,
    };
    let letters: Vec<_> = refusals.into_iter().map(letter).collect();
    dead_letters::insert(db, &letters).await?;
    shared.metrics.dead_lettered(&letters);

    let done = rows.len() < STEP_ROWS as usize;
    let after = rows.last().map_or(after, |row| (0..3).map(|index| row.get(index)).collect());
    let save = "update hookgate.table_fills set after = $3, done = $4 where source = $1 and definition = $2";
    db.execute(save, &[&fill[..], &[(&after, Type::TEXT_ARRAY), (&done, Type::BOOL)]].concat())
        .await?;
    if done {
        tracing::info!(
            source = source.name,
            table = config.name,
            "the table is filled from the current rows"
        );
    }
    Ok(!done)
}

/// Enough of the row's event for a dead letter: the row itself holds the state.
fn envelope_of<'a>(source: &SourceConfig, row: &'a tokio_postgres::Row) -> Envelope<'a> {
    let text = |index| row.get::<_, &str>(index).into();
    Envelope {
        event_id: text(4),
        event_type: text(3),
        received_us: micros_of(row.get(5)),
        content_type: "application/json".into(),
        record: Some(Record::new(text(0), text(1), text(2), source.work.has_kinds)),
        effect: Effect::None,
        kept: Vec::new(),
    }
}
