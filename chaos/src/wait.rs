//! Waiting, for a condition or a future, from blocking code.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::runtime::Runtime;

/// Only what is stuck takes this long, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(240);

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().expect("the system has threads to spare"));

/// Repeats `attempt` until it gives a value. Errors count as "not yet", since servers come and go.
pub fn value<T>(what: &str, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    value_within(PATIENCE, what, attempt)
}

fn value_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(Some(value)) => return Ok(value),
            _ if began.elapsed() < limit => std::thread::sleep(Duration::from_millis(100)),
            Ok(None) => bail!("waited {limit:?} for {what}"),
            Err(error) => bail!("waited {limit:?} for {what}: {error:#}"),
        }
    }
}

pub fn until(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    until_within(PATIENCE, what, holds)
}

pub fn until_within(
    limit: Duration,
    what: &str,
    mut holds: impl FnMut() -> Result<bool>,
) -> Result<()> {
    value_within(limit, what, || Ok(holds()?.then_some(())))
}

pub fn within<T, E: Into<anyhow::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    RUNTIME.block_on(async { tokio::time::timeout(limit, work).await?.map_err(Into::into) })
}
