//! The user's own SQL, run once for each event.

use std::borrow::Cow;
use std::cell::Cell;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesOrdered;
use hookgate_core::config::SqlConfig;
use hookgate_core::envelope::Step;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::db::{ANSWER_TIMEOUT, CHECK_CONSTRAINTS, Db, STATEMENT_TIMEOUT, limit_locks, within};
use crate::error::{Error, Refusal};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Statement {
    pub config: SqlConfig,
    pub step: Step,
}

/// One run of a statement: its index among the source's, and the values of its parameters.
#[derive(Debug, Clone)]
pub struct Call<'a> {
    pub statement: usize,
    pub values: Vec<Option<Cow<'a, str>>>,
}

/// A value that Postgres reads as it would a quoted literal, whatever type it infers.
#[derive(Debug)]
struct Literal<'a>(Option<&'a str>);

impl ToSql for Literal<'_> {
    fn to_sql(
        &self,
        sql_type: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        self.0.filter(|text| !text.is_empty() || is_text(sql_type)).to_sql(&Type::TEXT, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn is_text(sql_type: &Type) -> bool {
    match sql_type.kind() {
        Kind::Domain(base) => is_text(base),
        _ => <&str as ToSql>::accepts(sql_type),
    }
}

impl Statement {
    pub(crate) async fn check(db: &Db, config: &SqlConfig) -> Result<Self, Error> {
        let step = Step::Sql(config.name.clone());
        let prepared = prepare(db, config).await?;
        let (used, given) = (prepared.params().len(), config.params.len());
        if used != given {
            return Err(Error::Misfit(format!(
                "{step}: the statement has {used} parameters, and `params` lists {given}"
            )));
        }
        // Preparing checks no rights, and explaining does. Any other refusal of it means nothing:
        // not every statement can be explained, or planned with nulls.
        let explain = format!("explain {}", config.statement);
        let nulls: Vec<_> =
            prepared.params().iter().map(|t| (&Literal(None) as _, t.clone())).collect();
        match db.rehearse(db.execute(&explain, &nulls)).await? {
            Err(refusal) if refusal.code == "42501" && !refusal.is_raised => {
                Err(Error::Refused(refusal).about(&step))
            }
            _ => Ok(Self { config: config.clone(), step }),
        }
    }

    fn timeout(&self) -> Duration {
        let timeout = self.config.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        timeout.max(Duration::from_millis(2))
    }
}

async fn prepare(db: &Db, config: &SqlConfig) -> Result<tokio_postgres::Statement, Error> {
    let prepared = within(ANSWER_TIMEOUT, db.client.prepare(&config.statement)).await;
    prepared.map_err(|error| error.about(&Step::Sql(config.name.clone())))
}

/// A source's statements, prepared for one transaction. Drop it before that ends, since a pooler
/// may then hand the connection to someone else.
pub struct Prepared<'a> {
    db: &'a Db,
    statements: &'a [Statement],
    prepared: Vec<tokio_postgres::Statement>,
    /// The transaction's own.
    lock_timeout: Duration,
    /// Whether the database has constraints that a statement can leave unchecked.
    has_deferrable: bool,
    /// The index of the statement that Postgres was last seen to be running.
    pub running: Cell<usize>,
}

impl<'a> Prepared<'a> {
    pub(crate) async fn new(
        db: &'a Db,
        statements: &'a [Statement],
        lock_timeout: Duration,
        has_deferrable: bool,
    ) -> Result<Self, Error> {
        let prepared = try_join_all(statements.iter().map(|one| prepare(db, &one.config))).await?;
        Ok(Self { db, statements, prepared, lock_timeout, has_deferrable, running: Cell::new(0) })
    }

    /// Runs the calls in order, up to the first that Postgres refuses. Returns its index with the
    /// refusal; the calls before it stand.
    pub async fn run(&self, calls: &[Call<'_>]) -> Result<Option<(usize, Refusal)>, Error> {
        let (mut count, mut refused) = (calls.len(), None);
        while count > 0 {
            let done = Cell::new(0);
            let Err(refusal) = self.db.attempt(self.send(&calls[..count], &done)).await? else {
                break;
            };
            // Those before it were undone with it, and are run again.
            count = done.get().min(count - 1);
            refused = Some((count, refusal));
        }
        Ok(refused)
    }

    /// Runs a call and undoes it, to see whether Postgres would refuse it.
    pub async fn rehearse(&self, call: &Call<'_>) -> Result<Option<Refusal>, Error> {
        Ok(self.db.rehearse(self.send(std::slice::from_ref(call), &Cell::new(0))).await?.err())
    }

    /// Sends all without waiting for an answer, and counts in `done` those that succeed.
    async fn send(&self, calls: &[Call<'_>], done: &Cell<usize>) -> Result<(), Error> {
        let timeout_of = |call: &Call<'_>| self.statements[call.statement].timeout();
        let mut results = FuturesOrdered::new();
        for (index, call) in calls.iter().enumerate() {
            let timeout = timeout_of(call);
            let is_new_limit = index == 0 || timeout != timeout_of(&calls[index - 1]);
            results.push_back(self.send_one(call, is_new_limit.then_some(timeout)));
        }
        let answers = async {
            for call in calls {
                self.running.set(call.statement);
                results.next().await.transpose()?;
                done.set(done.get() + 1);
            }
            Ok::<_, Error>(())
        };
        answers.await?;
        self.limit(STATEMENT_TIMEOUT).await
    }

    async fn send_one(&self, call: &Call<'_>, new_limit: Option<Duration>) -> Result<(), Error> {
        let Self { db, has_deferrable, .. } = *self;
        let values = call.values.iter().map(|value| Literal(value.as_deref()));
        let run = db.client.execute_raw(&self.prepared[call.statement], values);
        tokio::try_join!(
            biased;
            async { if let Some(timeout) = new_limit { self.limit(timeout).await } else { Ok(()) } },
            within(ANSWER_TIMEOUT + self.statements[call.statement].timeout(), run),
            async { if has_deferrable { db.script(CHECK_CONSTRAINTS).await } else { Ok(()) } },
        )
        .map(drop)
    }

    /// Waiting for a lock is not the event's fault, so that limit runs out first.
    async fn limit(&self, timeout: Duration) -> Result<(), Error> {
        let locks = limit_locks(self.lock_timeout.min(timeout * 3 / 4));
        self.db
            .script(&format!("set local statement_timeout = {}; {locks}", timeout.as_millis()))
            .await
    }
}
