//! How sources are doing, from tables that stay small however large the ledger grows. Each
//! statement answers for all of them.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::types::Type;

use super::timestamp;
use crate::db::Db;
use crate::error::Error;

/// Counting dead letters and jobs stops here, so that a flood does not slow the answer.
pub const COUNT_LIMIT: i64 = 100_000;

const OUTCOMES: &str = "select source, outcome, sum(count)::bigint from hookgate.tallies
    where source = any($1) and minute > now() - interval '24 hours' group by 1, 2";

const MINUTES: &str = "select source, floor(extract(epoch from now() - minute) / 60)::int, sum(count)::bigint
    from hookgate.tallies where source = any($1) and minute > now() - interval '1 hour' group by 1, 2";

const LAST_EVENTS: &str = "select source, last_at, last_event_id from hookgate.tallies
    where source = any($1) and (source, last_at) in
        (select source, max(last_at) from hookgate.tallies where source = any($1) group by 1)";

/// After a flood in one source, Postgres would read the whole table to count another's letters.
/// So one probe of the index first asks whether the source has any.
const DEAD_LETTERS: &str = "select s.name, (select count(*) from
        (select from hookgate.dead_letters where source = s.name limit $2) d)
    from unnest($1) s (name),
        lateral (select from hookgate.dead_letters where source = s.name order by event_id limit 1) d";

const QUEUES: &str = "with due as not materialized (select * from hookgate.jobs where run_at is not null)
    select source, name,
        (select count(*) from
            (select from due j where (j.source, j.queue) = (q.source, q.name) order by run_at limit $2) j),
        (select last_error from due j where (j.source, j.queue) = (q.source, q.name) order by run_at desc limit 1)
    from hookgate.queues q where source = any($1) order by name";

const GAPS: &str = "select distinct on (source) source, gap from hookgate.offsets
    where source = any($1) and gap is not null and not gap_accepted order by source, partition";

const STALLS: &str = "select source, since, cause, reason from hookgate.pauses where source = any($1) and until > now()";

#[derive(Default, Serialize)]
pub struct Activity {
    pub last_event_at: Option<Timestamp>,
    pub last_event_id: Option<String>,
    /// Deliveries of the last 24 hours, by outcome.
    pub outcomes: BTreeMap<String, i64>,
    /// Deliveries in each of the last 60 minutes, oldest first.
    pub per_minute: Vec<i64>,
    pub dead_letters: i64,
    pub queues: Vec<QueueStatus>,
    /// Events that left the raw topic unread, unless an operator has accepted their loss.
    #[serde(skip)]
    pub gap: Option<String>,
    pub stalled: Option<Stall>,
}

#[derive(Serialize)]
pub struct QueueStatus {
    pub name: String,
    /// Records that have unfinished jobs.
    pub waiting: i64,
    pub last_error: Option<String>,
}

/// Why a source makes no progress.
#[derive(Serialize)]
pub struct Stall {
    pub since: Timestamp,
    /// `paused`, `locked` or `slow`. It stays text, so that a newer consumer's causes show too.
    pub cause: String,
    pub reason: String,
}

impl Stall {
    /// Whether the source waits for an operator to mend the deployment.
    pub fn is_pause(&self) -> bool {
        self.cause == "paused"
    }
}

/// One answer for each source, in their order.
pub async fn activity(db: &Db, sources: &[&str]) -> Result<Vec<Activity>, Error> {
    let limited = [(&sources as _, Type::TEXT_ARRAY), (&COUNT_LIMIT as _, Type::INT8)];
    let names = &limited[..1];
    let (outcomes, minutes, last_events, dead_letters, queues, gaps, stalls) = tokio::try_join!(
        db.query(OUTCOMES, names),
        db.query(MINUTES, names),
        db.query(LAST_EVENTS, names),
        db.query(DEAD_LETTERS, &limited),
        db.query(QUEUES, &limited),
        db.query(GAPS, names),
        db.query(STALLS, names),
    )?;
    let places: HashMap<&str, usize> = sources.iter().copied().zip(0..).collect();
    let place = |row: &tokio_postgres::Row| places[row.get::<_, &str>(0)];
    let idle = |_| Activity { per_minute: vec![0; 60], ..Activity::default() };
    let mut found: Vec<_> = sources.iter().map(idle).collect();
    for row in &outcomes {
        found[place(row)].outcomes.insert(row.get(1), row.get(2));
    }
    for row in &minutes {
        if let Ok(ago @ 0..60) = usize::try_from(row.get::<_, i32>(1)) {
            found[place(row)].per_minute[59 - ago] = row.get(2);
        }
    }
    for row in &last_events {
        found[place(row)].last_event_at = Some(timestamp(row.get(1)));
        found[place(row)].last_event_id = Some(row.get(2));
    }
    for row in &dead_letters {
        found[place(row)].dead_letters = row.get(1);
    }
    for row in &queues {
        let queue = QueueStatus { name: row.get(1), waiting: row.get(2), last_error: row.get(3) };
        found[place(row)].queues.push(queue);
    }
    for row in &gaps {
        found[place(row)].gap = Some(row.get(1));
    }
    for row in &stalls {
        let stall = Stall { since: timestamp(row.get(1)), cause: row.get(2), reason: row.get(3) };
        found[place(row)].stalled = Some(stall);
    }
    Ok(found)
}

/// By source and partition of its raw topic, the next offset to store.
pub async fn stored_offsets(
    db: &Db,
    sources: &[&str],
) -> Result<HashMap<(String, i32), i64>, Error> {
    let sql = "select source, partition, stored from hookgate.offsets where source = any($1)";
    let rows = db.query(sql, &[(&sources, Type::TEXT_ARRAY)]).await?;
    Ok(rows.iter().map(|row| ((row.get(0), row.get(1)), row.get(2))).collect())
}
