//! Random schemas, random histories in random order, and random batches: on real PostgreSQL, the
//! tables always end equal to the records.
//!
//! HOOKGATE_SEEDS, such as `100..2000`, chooses other cases.

mod history;
mod schema;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use history::{Event, random_history};
use hookgate_consumer::apply::{Chore, Notes, Transaction};
use hookgate_consumer::delivery::{Delivery, Lane, SharedOffset};
use hookgate_consumer::policy::Halt;
use hookgate_core::config::Config;
use hookgate_core::envelope::{Change, Clock, Effect, Envelope, Shape};
use hookgate_core::fields::state_locator;
use hookgate_core::record::Record;
use hookgate_devstack::{PostgresOptions, ScratchDir};
use hookgate_store::tables::fills;
use hookgate_store::{Db, Postgres, migrate, offsets};
use parking_lot::Mutex;
use schema::{SOURCES, Table};
use serde_json::{Value, json};
use tokio_postgres::{Client, NoTls};

const OWNER: &str = "test";
const PARTITIONS: i32 = 3;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::test]
async fn tables_end_equal_to_the_records() {
    let dir = ScratchDir::new().unwrap();
    let server =
        hookgate_devstack::Postgres::start(dir.path(), &PostgresOptions::default()).unwrap();
    let (client, connection) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    let config = parse(&schema::config(&server.url(), &[], |_| true));
    let db = Postgres::new(&config).unwrap().connect(OWNER).await.unwrap();
    migrate(&db).await.unwrap();

    let seeds = std::env::var("HOOKGATE_SEEDS").unwrap_or("0..40".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut failures = Vec::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let rng = &mut Rng::with_seed(seed);
        let tables = schema::random_tables(rng);
        let reset = "drop schema public cascade; create schema public;
                     truncate hookgate.events, hookgate.records, hookgate.offsets, hookgate.waiting_rows,
                              hookgate.table_fills, hookgate.dead_letters;";
        client.batch_execute(&(reset.to_owned() + &schema::sql(&tables))).await.unwrap();
        let history = random_history(rng, &tables, 300);
        deliver((&db, &client, &server.url()), &tables, &history, rng).await;

        let (found, expected) = (rows(&client, &tables).await, last_states(&tables, &history));
        let left = "select format('%s %s waits for %s', step, id, needs) from hookgate.waiting_rows
                    union all select reason from hookgate.dead_letters order by 1";
        let left: Vec<String> =
            client.query(left, &[]).await.unwrap().iter().map(|row| row.get(0)).collect();
        if found != expected || !left.is_empty() {
            let wrong = |a: &[Value], b: &[Value]| {
                Value::from_iter(a.iter().filter(|row| !b.contains(row)).cloned())
            };
            failures.push(format!(
                "seed {seed}\n{}found {}\nexpected {}\n{}",
                schema::sql(&tables),
                wrong(&found, &expected),
                wrong(&expected, &found),
                left.join("\n")
            ));
        }
    }
    assert!(failures.is_empty(), "{} failed:\n\n{}", failures.len(), failures.join("\n\n"));
}

fn parse(config: &str) -> Config {
    Config::parse("hookgate.toml".as_ref(), config).unwrap()
}

/// A consumer of one config.
struct Consumer<'a> {
    db: &'a Db,
    config: Config,
    notes: [Mutex<Notes>; 2],
}

impl<'a> Consumer<'a> {
    async fn start(db: &'a Db, config: Config) -> Self {
        fills::announce(db, OWNER, &Vec::from_iter(&config.sources)).await.unwrap();
        Self { db, config, notes: Default::default() }
    }

    /// Stores the batch, or else does the chore. Returns how many it did, and whether there is more.
    async fn turn(
        &self,
        source: usize,
        batch: &mut [Delivery<'_>],
        (chore, rows): (Chore, usize),
    ) -> (usize, bool) {
        let Self { db, config: Config { sources, .. }, notes } = self;
        let (notes, running) = (&notes[source], Default::default());
        let transaction = Transaction {
            db,
            owner: (OWNER, 0),
            sources,
            notes,
            lock_timeout: LOCK_TIMEOUT,
            running,
        };
        db.begin(LOCK_TIMEOUT).await.unwrap();
        let written = if batch.is_empty() {
            transaction.tend(source, chore, rows).await
        } else {
            transaction.store(batch).await
        };
        if let Err(Halt::Learned) = written {
            assert!(db.rollback().await);
            return (0, true);
        }
        let mut written = written.unwrap();
        transaction.commit(&mut written, batch).await.unwrap();
        (written.count, written.has_more_rows)
    }
}

/// Some events come twice, and some tables are only mapped along the way.
async fn deliver(
    (db, client, url): (&Db, &Client, &str),
    tables: &[Table],
    history: &[Event],
    rng: &mut Rng,
) {
    let keys: Vec<_> = SOURCES
        .iter()
        .flat_map(|name| (0..PARTITIONS).map(move |number| (*name, number)))
        .collect();
    offsets::claim(db, OWNER, &keys).await.unwrap();
    client.batch_execute("update hookgate.offsets set stored = 0").await.unwrap();
    let lanes = keys.iter().enumerate().map(|(index, &(source, partition))| Lane {
        source_index: index / PARTITIONS as usize,
        source: source.into(),
        partition,
        max_state: 1 << 20,
        published: SharedOffset::new(i64::MAX),
        ..Lane::default()
    });
    let (lanes, mut arrivals) = (Vec::from_iter(lanes), history.to_vec());
    arrivals.extend(history.iter().filter(|_| rng.u8(..10) == 0).cloned());
    if rng.u8(..4) > 0 {
        rng.shuffle(&mut arrivals);
    }
    let mut queues = [Vec::new(), Vec::new()];
    for (offset, event) in arrivals.iter().enumerate() {
        let source = tables[event.key.0].source;
        let lane = &lanes
            [source * PARTITIONS as usize + (event.key.0 + event.key.1) % PARTITIONS as usize];
        queues[source].push(delivery(lane, offset as i64, event, tables));
    }

    let (late, largest) = (rng.u8(..) & rng.u8(..), rng.choice([2, 8, 40, 400]).unwrap());
    let mut consumer =
        Consumer::start(db, parse(&schema::config(url, tables, |index| late >> index & 1 == 0)))
            .await;
    let mut before_mapping = Some(rng.usize(..=arrivals.len()));
    while let left = queues[0].len() + queues[1].len()
        && (left > 0 || before_mapping.is_some())
    {
        if before_mapping.take_if(|count| left <= *count).is_some() {
            consumer = Consumer::start(db, parse(&schema::config(url, tables, |_| true))).await;
        }
        let (source, chore) = (
            rng.usize(..2),
            (rng.choice([Chore::Retry, Chore::Fill]).unwrap(), rng.usize(1..=largest)),
        );
        let count =
            if rng.u8(..4) == 0 { 0 } else { rng.usize(1..=largest).min(queues[source].len()) };
        let (done, _) = consumer.turn(source, &mut queues[source][..count], chore).await;
        queues[source].drain(..done.min(count));
    }

    // Each round stands for the passing of time, after which every row that waits is due.
    for _ in 0..8 {
        client
            .batch_execute("update hookgate.waiting_rows set retry_at = '-infinity'")
            .await
            .unwrap();
        for (source, chore) in
            [(0, Chore::Fill), (1, Chore::Fill), (0, Chore::Retry), (1, Chore::Retry)]
        {
            while consumer.turn(source, &mut [], (chore, largest)).await.1 {}
        }
        if client.query("select from hookgate.waiting_rows", &[]).await.unwrap().is_empty() {
            break;
        }
    }
}

fn delivery<'a>(lane: &'a Lane, offset: i64, event: &Event, tables: &[Table]) -> Delivery<'a> {
    let Event { key: (table, id), version, state } = event;
    let envelope = Envelope {
        event_id: version.to_string().into(),
        event_type: "changed".into(),
        received_us: offset,
        content_type: "application/json".into(),
        record: Some(Record::new(
            "".into(),
            format!("t{table}").into(),
            id.to_string().into(),
            true,
        )),
        effect: Effect::Change(Change {
            shape: if state.is_some() { Shape::Snapshot } else { Shape::Delete },
            clock: Clock::Counter,
            version: *version,
            rank: 0,
            locator: state_locator(&"".parse().unwrap()).into(),
        }),
        kept: Vec::new(),
    };
    let body = state.as_ref().map_or(json!({}), |state| state.json(&tables[*table]));
    Delivery::new(lane, offset, envelope, body.to_string().into_bytes())
}

/// What each table should hold, from the history alone.
fn last_states(tables: &[Table], history: &[Event]) -> Vec<Value> {
    let last: BTreeMap<_, _> = history.iter().map(|event| (event.key, event)).collect();
    let row = |Event { key: (table, id), version, state }: &Event| {
        let mut row = state.as_ref()?.json(&tables[*table]);
        (row["id"], row["version"]) = (id.to_string().into(), (*version).into());
        Some(json!([table, row]))
    };
    last.into_values().filter_map(row).collect()
}

async fn rows(client: &Client, tables: &[Table]) -> Vec<Value> {
    let mut rows = Vec::new();
    for index in 0..tables.len() {
        let sql = format!("select json_build_array({index}, t)::text from t{index} t order by id");
        rows.extend(
            client
                .query(&sql, &[])
                .await
                .unwrap()
                .iter()
                .map(|row| row.get::<_, &str>(0).parse::<Value>().unwrap()),
        );
    }
    rows
}
