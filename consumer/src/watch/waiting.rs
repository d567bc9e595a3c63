//! Counts the dead letters and the rows that still wait, so that their alerts last as long as they do.

use std::time::Duration;

use hookgate_core::config::SourceConfig;
use hookgate_store::tables::waiting;
use hookgate_store::{SharedDb, column, dead_letters};

use crate::metrics::Metrics;

const EVERY: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn count_waiting_for_ever(db: &SharedDb, sources: &[SourceConfig], metrics: &Metrics) {
    let names = column(sources, |source| &source.name[..]);
    loop {
        let counting = db.transaction(async |db| {
            tokio::try_join!(dead_letters::count(db, &names), waiting::count(db, &names))
        });
        match tokio::time::timeout(PATIENCE, counting).await {
            Ok(Ok((letters, rows))) => {
                for ((metrics, letters), (rows, seconds)) in
                    metrics.sources.iter().zip(letters).zip(rows)
                {
                    metrics.dead_letters_waiting.set(letters);
                    metrics.rows_waiting.set(rows);
                    metrics.rows_waiting_seconds.set(seconds);
                }
            }
            Ok(Err(error)) => tracing::debug!("cannot count what waits: {error}"),
            Err(_) => tracing::debug!("cannot count what waits in time"),
        }
        tokio::time::sleep(EVERY).await;
    }
}
