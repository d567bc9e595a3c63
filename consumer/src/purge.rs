//! Removes ledger rows that have outlived the dedup window.
//!
//! It sweeps the table's pages in order, a few at a time. That needs no index on the time, which
//! every insert would pay for, and locks nothing that the pipeline waits on.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::Type;

use crate::Failure;
use crate::shared::Shared;
use hookgate_store::{Db, column};

const STEP_PAGES: i64 = 128;
/// So the ledger stays within about 2% of its size without expired rows.
const SWEEPS_PER_WINDOW: u32 = 50;
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// It also tells whether Postgres is up, since it asks every few seconds.
pub async fn purge_for_ever(shared: Arc<Shared>) {
    loop {
        let stepping = shared.chores.transaction(async |db| step(&shared, db).await);
        let stepped =
            tokio::time::timeout(PATIENCE, stepping).await.unwrap_or(Err(Failure::Interrupted));
        shared
            .metrics
            .postgres_up
            .set(matches!(stepped, Ok(_) | Err(Failure::Deployment { .. })).into());
        let wait =
            stepped.inspect_err(|failure| tracing::debug!("cannot purge the ledger: {failure}"));
        tokio::time::sleep(wait.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)).await;
    }
}

/// Takes the next step if it is due and no other consumer is taking it. Returns the time to wait.
async fn step(shared: &Shared, db: &Db) -> Result<Duration, Failure> {
    let topics = &shared.kafka.topics;
    let sweep = topics.iter().map(|topics| topics.memory()).min().unwrap_or(Duration::MAX)
        / SWEEPS_PER_WINDOW;
    // A step due later than a whole sweep was planned under a longer window.
    let sql = "select next_page, pg_relation_size('hookgate.events') / current_setting('block_size')::int
               from hookgate.purge where now() not between due_at - make_interval(secs => $1) and due_at
               for update skip locked";
    let Some(due) = db.query(sql, &[(&sweep.as_secs_f64(), Type::FLOAT8)]).await?.pop() else {
        return Ok(LONGEST_WAIT);
    };
    let (first, pages): (i64, i64) = (due.get(0), due.get(1));
    let end = first + STEP_PAGES;
    let sql = "delete from hookgate.events
               where ctid >= $1::tid and ctid < $2::tid
                 and received_at < now() - make_interval(secs => $4[array_position($3, source::text collate \"default\")])";
    let purged = db
        .execute(
            sql,
            &[
                (&format!("({first},0)"), Type::TEXT),
                (&format!("({end},0)"), Type::TEXT),
                (&column(topics, |topics| &topics.source), Type::TEXT_ARRAY),
                (&column(topics, |topics| topics.memory().as_secs_f64()), Type::FLOAT8_ARRAY),
            ],
        )
        .await?;
    shared.metrics.purged.inc_by(purged);

    let wait = sweep
        .mul_f64(STEP_PAGES as f64 / pages.max(STEP_PAGES) as f64)
        .max(Duration::from_millis(20));
    let sql =
        "update hookgate.purge set next_page = $1, due_at = now() + make_interval(secs => $2)";
    let next = if end >= pages { 0 } else { end };
    db.execute(sql, &[(&next, Type::INT8), (&wait.as_secs_f64(), Type::FLOAT8)]).await?;
    Ok(wait)
}
