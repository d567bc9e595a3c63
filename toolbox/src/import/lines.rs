//! Reads and checks the lines of the files to import.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Change, Clock, Effect, Envelope, Shape};
use hookgate_core::json;
use hookgate_core::record::{MAX_ID_BYTES, Record};
use hookgate_core::source::{Unit, parse_counter, parse_time};
use serde::Deserialize;
use serde_json::value::RawValue;

/// A line of the records' file. Numbers stay text, so that none is rounded.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Snapshot<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    tenant: Option<&'a RawValue>,
    kind: Option<&'a RawValue>,
    #[serde(rename = "type")]
    event_type: Option<&'a RawValue>,
    version: Option<&'a RawValue>,
    timestamp: Option<&'a RawValue>,
    state: Option<&'a RawValue>,
    #[serde(default)]
    deleted: bool,
}

fn checked_name(text: &str) -> Result<&str> {
    ensure!(
        (1..=MAX_ID_BYTES).contains(&text.len()) && !text.contains('\0'),
        "an ID, tenant, kind or type is 1 to {MAX_ID_BYTES} bytes without a NUL"
    );
    Ok(text)
}

/// A quoted or tabular line would be taken for an ID, and then match no retry.
pub fn event_id(line: &str) -> Result<&str> {
    ensure!(
        !line.starts_with(['"', '\'', '{', '[']) && !line.contains('\t') && !line.ends_with(','),
        "expected a bare event ID, without quotes or further columns"
    );
    checked_name(line)
}

/// The event that a line stands for, and its body. `bare` gives what the line does not say.
pub fn snapshot<'a>(
    source: &SourceConfig,
    line: &'a str,
    bare: Envelope<'static>,
) -> Result<(Envelope<'static>, &'a str)> {
    let snapshot: Snapshot<'_> = serde_json::from_str(line)?;
    let text = |name: &str, value: Option<&RawValue>| -> Result<String> {
        let Some(json) = value.map(RawValue::get).filter(|json| *json != "\"\"") else {
            return Ok(String::new());
        };
        let text =
            json::text(json).with_context(|| format!("`{name}` must be a text or number"))?;
        checked_name(&text).map(Into::into)
    };
    let (id, kind) = (text("id", Some(snapshot.id))?, text("kind", snapshot.kind)?);
    ensure!(!id.is_empty(), "`id` is empty");
    let has_kinds = source.work.has_kinds;
    ensure!(!has_kinds || snapshot.kind.is_some(), "this source's records need a `kind`");
    ensure!(has_kinds || kind.is_empty(), "this source's records have no `kind`");

    let (counts, has_times) = source.clocks();
    let (clock, version) = match (snapshot.version, snapshot.timestamp) {
        (Some(_), None) if !counts => bail!("this source needs `timestamp` in place of `version`"),
        (None, Some(_)) if !has_times => {
            bail!("this source needs `version` in place of `timestamp`")
        }
        (number @ Some(_), None) => (Clock::Counter, parse_counter(&text("version", number)?)),
        (None, time @ Some(_)) => (Clock::Time, parse_time(&text("timestamp", time)?, Unit::Auto)),
        _ => bail!("give either `version` or `timestamp`"),
    };
    let version = version.context("the version is no whole number, or the timestamp no time")?;
    let (shape, body) = match snapshot.state {
        _ if snapshot.deleted => (Shape::Delete, "{}"),
        Some(state) => (Shape::Snapshot, state.get()),
        None => bail!("give `state`, or \"deleted\": true"),
    };
    ensure!(body.len() <= source.max_body, "the state is larger than max_body");

    let tenant = text("tenant", snapshot.tenant)?;
    let event_type = Some(text("type", snapshot.event_type)?).filter(|name| !name.is_empty());
    // The lowest rank, so that a provider's event of the same time wins.
    let change = Change { shape, clock, version, rank: i16::MIN, locator: "".into() };
    let event = Envelope {
        record: Some(Record::new(tenant.into(), kind.into(), id.into(), has_kinds)),
        effect: Effect::Change(change),
        event_type: event_type.map_or(bare.event_type.clone(), Into::into),
        ..bare
    };
    Ok((event, body))
}

/// Calls `each` with every line that is not blank.
pub async fn each_line(
    path: Option<&Path>,
    mut each: impl AsyncFnMut(&str) -> Result<()>,
) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        file.metadata()?.is_file(),
        "{} is read more than once, so it must be a file",
        path.display()
    );
    for (line, number) in BufReader::new(file).lines().zip(1_u64..) {
        let place = || format!("{}:{number}", path.display());
        let line = line.with_context(place)?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            each(line).await.with_context(place)?;
        }
    }
    Ok(())
}
