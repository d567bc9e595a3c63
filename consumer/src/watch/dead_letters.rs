//! Counts the dead letters that still wait, so that their alert lasts until someone has acted.

use std::time::Duration;

use tokio_postgres::types::Type;

use crate::shared::Shared;
use hookgate_store::column;

const EVERY: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn count_dead_letters_for_ever(shared: &Shared) {
    let sources = column(&shared.kafka.topics, |topics| &topics.source);
    let sql = "select (select count(*) from (
                   select from hookgate.dead_letters where source = name collate \"C\" limit 10000) letters)
               from unnest($1) with ordinality as sources (name, place) order by place";
    loop {
        let counting = shared
            .chores
            .transaction(async |db| db.query(sql, &[(&sources, Type::TEXT_ARRAY)]).await);
        match tokio::time::timeout(PATIENCE, counting).await {
            Ok(Ok(rows)) => (shared.metrics.sources.iter().zip(rows))
                .for_each(|(metrics, row)| metrics.dead_letters_waiting.set(row.get(0))),
            Ok(Err(failure)) => tracing::debug!("cannot count the dead letters: {failure}"),
            Err(_) => tracing::debug!("cannot count the dead letters in time"),
        }
        tokio::time::sleep(EVERY).await;
    }
}
