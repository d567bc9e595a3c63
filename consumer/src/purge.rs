//! Removes ledger rows that have outlived the dedup window, a few pages at a time.

use std::time::Duration;

use hookgate_kafka::Topics;
use hookgate_store::{SharedDb, column, ledger};

use crate::metrics::Metrics;

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// It also tells whether Postgres is up, since it asks every few seconds.
pub async fn purge_for_ever(db: &SharedDb, topics: &[Topics], metrics: &Metrics) {
    let windows = column(topics, |topics| (&topics.source[..], topics.memory()));
    loop {
        let stepping = db.transaction(async |db| ledger::purge_step(db, &windows).await);
        let stepped = tokio::time::timeout(PATIENCE, stepping).await;
        let has_answered = stepped
            .as_ref()
            .is_ok_and(|result| result.as_ref().err().is_none_or(|e| e.is_lasting()));
        metrics.postgres_up.set(has_answered.into());
        let mut wait = LONGEST_WAIT;
        match stepped {
            Ok(Ok(Some((purged, next)))) => {
                metrics.purged.inc_by(purged);
                wait = wait.min(next);
            }
            Ok(Err(error)) => tracing::debug!("cannot purge the ledger: {error}"),
            Ok(Ok(None)) | Err(_) => {}
        }
        tokio::time::sleep(wait).await;
    }
}
