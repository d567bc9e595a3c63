//! A test's own topics, database and config, on servers that all tests share.

mod certificates;
mod database;
mod events;
mod http;
mod load;
mod proxies;
mod recording;
mod server;
mod stand_in;
mod topics;

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

pub use certificates::{Authority, Identity};
pub use database::Database;
pub use events::{CRM, Event, SECRET, sign};
use hookgate_devstack::{Kafka, KafkaOptions, Postgres, PostgresOptions, ScratchDir, Services};
pub use http::{Connection, Response};
pub use load::Load;
pub use proxies::Proxy;
pub use recording::Recording;
pub use server::Server;
pub use stand_in::{Call, StandIn};
pub use topics::Topics;

pub const PATIENCE: Duration = Duration::from_secs(90);

/// What runs in place of the binary that Cargo builds for tests.
pub static BINARY: OnceLock<PathBuf> = OnceLock::new();

static SHARED: LazyLock<(Services, ScratchDir)> = LazyLock::new(|| {
    let dir = ScratchDir::new().unwrap();
    (
        Services::start(dir.path(), &KafkaOptions::default(), &PostgresOptions::default()).unwrap(),
        dir,
    )
});

pub struct Rig {
    pub prefix: String,
    pub brokers: String,
    pub postgres_url: String,
    pub topics: Topics,
    /// The config from `[kafka]`'s own keys on. A test may change it between servers.
    pub config: String,
    pub dir: ScratchDir,
    /// PgBouncer, and the URL that it stands in for in the servers' configs.
    pooler: Option<(Proxy, String)>,
}

impl Rig {
    /// `config` may start with keys of `[kafka]`, and holds the sources.
    pub fn new(config: &str) -> Self {
        Self::on(None, None, config)
    }

    /// Its servers reach Postgres through PgBouncer. HOOKGATE_TEST_PGBOUNCER does so for every rig.
    pub fn pooled(config: &str) -> Self {
        Self::new(config).with_pooler(&SHARED.0.postgres)
    }

    fn with_pooler(mut self, postgres: &Postgres) -> Self {
        self.pooler =
            Some((Proxy::pgbouncer(self.dir.path(), postgres), self.postgres_url.clone()));
        self
    }

    /// With servers of the test's own, which it may break.
    pub fn on(kafka: Option<&Kafka>, postgres: Option<&Postgres>, config: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("test{}", COUNT.fetch_add(1, Relaxed));
        Self::with_prefix(prefix, kafka, postgres, config)
    }

    /// As `new`, with a prefix that no other test has.
    pub fn named(prefix: &str, config: &str) -> Self {
        Self::with_prefix(prefix.into(), None, None, config)
    }

    fn with_prefix(
        prefix: String,
        kafka: Option<&Kafka>,
        postgres: Option<&Postgres>,
        config: &str,
    ) -> Self {
        let postgres = postgres.unwrap_or_else(|| &SHARED.0.postgres);
        Database::connect(&postgres.url()).run(&format!("create database {prefix}"));
        let brokers = kafka.unwrap_or_else(|| &SHARED.0.kafka).brokers();
        let rig = Self {
            pooler: None,
            postgres_url: postgres.database_url(&prefix),
            topics: Topics::new(&brokers, &prefix),
            config: format!("partitions = 2\n{config}"),
            dir: ScratchDir::new().unwrap(),
            brokers,
            prefix,
        };
        let is_pooled = std::env::var_os("HOOKGATE_TEST_PGBOUNCER").is_some();
        if is_pooled { rig.with_pooler(postgres) } else { rig }
    }

    /// Writes a config file. `servers` holds keys of `[edge]` and `[consumer]`, in dotted form.
    fn config_file(&self, servers: &str) -> PathBuf {
        let Self { prefix, brokers, postgres_url, config, .. } = self;
        let postgres_url = match &self.pooler {
            Some((pooler, direct)) if direct == postgres_url => {
                format!("{}:{}/{prefix}", direct.rsplit_once(':').unwrap().0, pooler.port())
            }
            _ => postgres_url.clone(),
        };
        let path = self.dir.path().join(format!("{}.toml", fastrand::u32(..)));
        let text = format!(
            "{servers}\n[postgres]\nurl = '{postgres_url}'\n[kafka]\nbrokers = '{brokers}'\nprefix = '{prefix}'\n{config}"
        );
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn edge(&self) -> Server {
        self.start("edge", "").ready()
    }

    pub fn consumer(&self) -> Server {
        self.start("consume", "").ready()
    }

    /// Starts a role without waiting for it. `keys` are like `edge.body_timeout = '1s'`.
    pub fn start(&self, role: &str, keys: &str) -> Server {
        Server::start(role, |addresses| self.config_file(&format!("{addresses}\n{keys}")))
    }

    /// Runs a command to its end.
    pub fn run(&self, arguments: &[&str]) -> Output {
        hookgate().args(arguments).arg("--config").arg(self.config_file("")).output().unwrap()
    }

    pub fn postgres_program(name: &str) -> PathBuf {
        SHARED.0.postgres.bin_dir().join(name)
    }

    pub fn database(&self) -> Database {
        Database::connect(&self.postgres_url)
    }

    /// Each row as its columns joined by spaces.
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.database().run(sql)
    }

    /// Waits until all that is on the source's raw topic is stored and published.
    pub fn settle(&self, source: &str) {
        let database = self.database();
        let sql = format!(
            "select stored from hookgate.offsets where source = '{source}' order by partition"
        );
        eventually(&None, || {
            let (published, stored) = (self.topics.group_offsets(source), database.try_run(&sql));
            let ends = self.topics.ends(source);
            let is_settled =
                published == ends && stored == Ok(ends.iter().map(i64::to_string).collect());
            (!is_settled).then_some((ends, stored, published))
        });
    }

    /// Waits for a query to give these rows.
    #[track_caller]
    pub fn until_rows(&self, sql: &str, expected: &[&str]) {
        let database = self.database();
        eventually(&Ok(expected.iter().map(ToString::to_string).collect()), || {
            database.try_run(sql)
        });
    }

    /// As `settle`, and then until no job is left and what the jobs produced has settled too.
    #[track_caller]
    pub fn finish_jobs(&self, source: &str) {
        self.settle(source);
        self.until_rows("select event_id, last_error from hookgate.jobs", &[]);
        self.settle(source);
    }
}

pub fn hookgate() -> Command {
    let built = option_env!("CARGO_BIN_EXE_hookgate").map(PathBuf::from);
    Command::new(BINARY.get().or(built.as_ref()).expect("outside a test, BINARY is set"))
}

/// Waits for `actual` to give `expected`.
#[track_caller]
pub fn eventually<T: PartialEq + Debug>(expected: &T, mut actual: impl FnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found = actual();
        if found == *expected {
            return;
        }
        assert!(Instant::now() < deadline, "expected {expected:?}, still found {found:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(condition: impl FnMut() -> bool) {
    eventually(&true, condition);
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(work)
}
