//! Finds dead letters.

use hookgate_core::envelope::Step;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::timestamp;
use crate::db::{Db, Param, time_of};
use crate::error::Error;

/// A letter must meet every condition that is set.
#[derive(Debug, Default, Clone)]
pub struct Filter {
    pub ids: Vec<i64>,
    pub source: Option<String>,
    pub step: Option<Step>,
    pub event: Option<String>,
    pub record: Option<String>,
    /// A part of the reason, in any letter case.
    pub reason: Option<String>,
    /// When it failed, in Unix microseconds.
    pub since_us: Option<i64>,
    pub until_us: Option<i64>,
}

/// A `Filter` on a letter `d`. Postgres plans an unnamed statement with its values, so conditions
/// that are not set cost nothing.
const MATCHES: &str = "(cardinality($1) = 0 or d.id = any($1)) and ($2 is null or d.source = $2)
    and ($3 is null or step = $3) and ($4 is null or event_id = $4)
    and ($5 is null or headers->>'ce_subject' = $5) and ($6 is null or strpos(lower(reason), lower($6)) > 0)
    and ($7 is null or failed_at >= $7) and ($8 is null or failed_at < $8)";

const COLUMNS: &str = "id, source, event_id, step, reason, received_at, failed_at,
                       headers->>'ce_type' as type, headers->>'ce_subject' as record_key";

#[derive(Serialize)]
pub struct Letter {
    pub id: i64,
    pub source: String,
    pub event_id: String,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub record_key: Option<String>,
    pub step: Step,
    pub reason: String,
    pub received_at: Timestamp,
    pub failed_at: Timestamp,
}

/// A letter with the event that it keeps.
pub struct StoredLetter {
    pub letter: Letter,
    /// For `Envelope::from_json`.
    pub headers: String,
    pub body: Vec<u8>,
}

/// What it takes to run a letter's step again.
pub struct LetterToRetry {
    pub id: i64,
    /// Differs each time that the event fails.
    pub identity: String,
    pub step: Step,
    /// The event's outcome, if the ledger has it.
    pub outcome: Option<String>,
    /// For `Envelope::from_json`.
    pub headers: String,
    pub body: Vec<u8>,
}

/// Which part of the matching letters to read.
pub struct Page {
    pub after_id: i64,
    pub last_id: i64,
    pub max_letters: usize,
    /// The page ends with the letter whose body takes it past this.
    pub max_bytes: usize,
}

impl Letter {
    fn of(row: &Row) -> Self {
        Self {
            id: row.get("id"),
            source: row.get("source"),
            event_id: row.get("event_id"),
            event_type: row.get("type"),
            record_key: row.get("record_key"),
            step: row.get::<_, String>("step").into(),
            reason: row.get("reason"),
            received_at: timestamp(row.get("received_at")),
            failed_at: timestamp(row.get("failed_at")),
        }
    }
}

/// Runs a query that uses `MATCHES`, and has the numbers as its parameters from `$9` on.
async fn query(db: &Db, sql: &str, filter: &Filter, numbers: &[i64]) -> Result<Vec<Row>, Error> {
    let Filter { ids, source, step, event, record, reason, since_us, until_us } = filter;
    let step = step.as_ref().map(Step::to_string);
    let times = [since_us.map(time_of), until_us.map(time_of)];
    let mut params: Vec<Param<'_>> = vec![(ids, Type::INT8_ARRAY)];
    params.extend([source, &step, event, record, reason].map(|text| (text as _, Type::TEXT)));
    params.extend(times.iter().map(|time| (time as _, Type::TIMESTAMPTZ)));
    params.extend(numbers.iter().map(|number| (number as _, Type::INT8)));
    db.query(sql, &params).await
}

/// Newest first.
pub async fn list(db: &Db, filter: &Filter, limit: i64) -> Result<Vec<Letter>, Error> {
    let sql = format!(
        "select {COLUMNS} from hookgate.dead_letters d where {MATCHES} order by id desc limit $9"
    );
    Ok(query(db, &sql, filter, &[limit]).await?.iter().map(Letter::of).collect())
}

pub async fn find(db: &Db, id: i64) -> Result<Option<StoredLetter>, Error> {
    let sql =
        format!("select {COLUMNS}, headers::text, body from hookgate.dead_letters where id = $1");
    Ok(db.query(&sql, &[(&id, Type::INT8)]).await?.first().map(|row| StoredLetter {
        letter: Letter::of(row),
        headers: row.get("headers"),
        body: row.get("body"),
    }))
}

/// The highest ID of any letter, or 0.
pub async fn last_id(db: &Db) -> Result<i64, Error> {
    Ok(db.query("select coalesce(max(id), 0) from hookgate.dead_letters", &[]).await?[0].get(0))
}

/// Oldest first.
pub async fn to_retry(db: &Db, filter: &Filter, page: Page) -> Result<Vec<LetterToRetry>, Error> {
    let sql = format!(
        "select id, step, headers::text, body, concat_ws(' ', id, extract(epoch from failed_at)) as identity,
                (select outcome from hookgate.events e where (e.source, e.id) = (d.source, d.event_id)) as outcome
         from (select *, sum(octet_length(body)) over (order by id) - octet_length(body) as before
               from (select * from hookgate.dead_letters d where {MATCHES} and id > $9 and id <= $10
                     order by id limit $11) d) d
         where before < $12 order by id"
    );
    let numbers = [page.after_id, page.last_id, page.max_letters as i64, page.max_bytes as i64];
    let letter = |row: &Row| LetterToRetry {
        id: row.get("id"),
        identity: row.get("identity"),
        step: row.get::<_, String>("step").into(),
        outcome: row.get("outcome"),
        headers: row.get("headers"),
        body: row.get("body"),
    };
    Ok(query(db, &sql, filter, &numbers).await?.iter().map(letter).collect())
}

/// Counts the letters after `after_id` that these steps left for events received up to a time.
pub async fn count_newer(
    db: &Db,
    source: &str,
    after_id: i64,
    steps: impl IntoIterator<Item = &Step>,
    received_until_us: i64,
) -> Result<u64, Error> {
    let sql = "select count(*) from hookgate.dead_letters
               where id > $1 and source = $2 and step = any($3) and received_at <= $4";
    let steps: Vec<_> = steps.into_iter().map(Step::to_string).collect();
    let until = time_of(received_until_us);
    let params = [
        (&after_id as _, Type::INT8),
        (&source as _, Type::TEXT),
        (&steps as _, Type::TEXT_ARRAY),
        (&until as _, Type::TIMESTAMPTZ),
    ];
    Ok(db.query(sql, &params).await?[0].get::<_, i64>(0) as u64)
}

/// Counts the letters of these events, in any step.
pub async fn count_of_events(db: &Db, source: &str, event_ids: &[&str]) -> Result<u64, Error> {
    // The offset makes each event one index probe, whatever the statistics say.
    let sql = "select count(*) from unnest($2) k (id), lateral (select from hookgate.dead_letters d
               where (d.source, d.event_id) = ($1, k.id) offset 0) d";
    let rows = db.query(sql, &[(&source, Type::TEXT), (&event_ids, Type::TEXT_ARRAY)]).await?;
    Ok(rows[0].get::<_, i64>(0) as u64)
}
