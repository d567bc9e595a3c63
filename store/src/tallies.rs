//! `hookgate.tallies`: what `status` shows without counting the ledger.

use std::collections::BTreeMap;

use hookgate_core::envelope::Envelope;
use tokio_postgres::types::Type;

use crate::db::{Db, column, time_of};
use crate::error::Error;

/// Counts deliveries, each given with its source and its outcome's name. `connection` picks the
/// shard, so that a consumer's connections do not wait for each other's rows.
pub async fn add<'a>(
    db: &Db,
    (owner, connection): (&str, usize),
    deliveries: impl Iterator<Item = (&'a str, &'static str, &'a Envelope<'a>)>,
) -> Result<(), Error> {
    let mut counts = BTreeMap::new();
    for (source, outcome, envelope) in deliveries {
        let (count, last) = counts.entry((source, outcome)).or_insert((0_i64, envelope));
        *count += 1;
        if envelope.received_us >= last.received_us {
            *last = envelope;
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
            (&column(&counts, |((source, _), _)| source), Type::TEXT_ARRAY),
            (&column(&counts, |((_, outcome), _)| outcome), Type::TEXT_ARRAY),
            (&column(&counts, |(_, (count, _))| count), Type::INT8_ARRAY),
            (&column(&lasts, |last| time_of(last.received_us)), Type::TIMESTAMPTZ_ARRAY),
            (&column(&lasts, |last| &last.event_id), Type::TEXT_ARRAY),
            (&(connection as i64), Type::INT8),
        ],
    )
    .await
    .map(drop)
}
