//! `hookgate.tallies` and `hookgate.pauses`: what `status` shows without counting the ledger.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::Delivery;
use hookgate_store::{Db, column, time_of};

/// Counts deliveries under their outcomes' names. Connections mostly write to different shards.
pub async fn add<'a>(
    db: &Db,
    (owner, connection): (&str, usize),
    deliveries: impl Iterator<Item = (&'a Delivery<'a>, &'static str)>,
) -> Result<(), Failure> {
    let mut counts = BTreeMap::new();
    for (delivery, outcome) in deliveries {
        let key = (delivery.lane.source_index, outcome);
        let (count, last) = counts.entry(key).or_insert((0_i64, delivery));
        *count += 1;
        if delivery.envelope.received_us >= last.envelope.received_us {
            *last = delivery;
        }
    }
    if counts.is_empty() {
        return Ok(());
    }
    let counts: Vec<_> = counts.into_iter().collect();
    let sql = "insert into hookgate.tallies as t (minute, slot, shard, source, outcome, count, last_at, last_event_id)
               select date_trunc('minute', now()), floor(extract(epoch from now()) / 60)::bigint % 1440,
                      (hashtext($1)::bigint + $7) & 15, unnest($2), unnest($3), unnest($4), unnest($5), unnest($6)
               on conflict (source, slot, shard, outcome) do update
               set count = excluded.count + case when t.minute = excluded.minute then t.count else 0 end,
                   minute = excluded.minute, last_at = excluded.last_at, last_event_id = excluded.last_event_id";
    let lasts = column(&counts, |(_, (_, last))| *last);
    db.execute(
        sql,
        &[
            (&owner, Type::TEXT),
            (&column(&lasts, |last| &last.lane.source), Type::TEXT_ARRAY),
            (&column(&counts, |((_, outcome), _)| outcome), Type::TEXT_ARRAY),
            (&column(&counts, |(_, (count, _))| count), Type::INT8_ARRAY),
            (&column(&lasts, |last| time_of(last.envelope.received_us)), Type::TIMESTAMPTZ_ARRAY),
            (&column(&lasts, |last| &last.envelope.event_id), Type::TEXT_ARRAY),
            (&(connection as i64), Type::INT8),
        ],
    )
    .await
    .map(drop)
}

/// The note outlasts the pause by the time that the next try may take to fail.
pub async fn note_pause(
    db: &Db,
    source: &str,
    reason: &str,
    pause: Duration,
) -> Result<(), Failure> {
    let sql = "insert into hookgate.pauses values ($1, $2, now() + make_interval(secs => $3 + 10))
               on conflict (source) do update set reason = excluded.reason, until = excluded.until";
    let seconds = pause.as_secs_f64();
    db.execute(sql, &[(&source, Type::TEXT), (&reason, Type::TEXT), (&seconds, Type::FLOAT8)])
        .await
        .map(drop)
}
