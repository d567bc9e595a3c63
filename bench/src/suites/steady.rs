//! Events at a steady rate, each timed until a subscriber has it and has read its row.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;

use super::backlog::Rig;
use crate::events::Events;
use crate::lab::Offsets;
use crate::load::{Load, Pace, Run};
use crate::plan::Cell;

/// How long after the last POST an event may still be published.
const PATIENCE: Duration = Duration::from_secs(30);

/// One client that follows every source would otherwise keep the broker busier than hookgate does.
/// The rests count as hookgate's latency.
const REST_FOR_A_SOURCE: Duration = Duration::from_micros(250);

/// Connections and a subscriber, ready for one sample.
pub struct Steady<'a> {
    events: &'a Events,
    load: Load<'a>,
    subscriber: BaseConsumer,
    /// Where `.raw` and `.events` ended before.
    starts: Offsets,
    published: Offsets,
}

pub struct Timings {
    pub run: Run,
    pub from_post: Vec<Duration>,
    pub from_ack: Vec<Duration>,
}

impl<'a> Steady<'a> {
    pub fn prepare(rig: &Rig, cell: &Cell, events: &'a Events) -> Result<Self> {
        let topics = &rig.feed.site.topics;
        let (starts, published) = (topics.ends(events, "raw")?, topics.ends(events, "events")?);
        // It fetches nothing while it rests.
        let subscriber = topics.subscribe(&published, ("queued.min.messages", "1"))?;
        // It connects only when polled, which is not the pipeline's latency.
        ensure!(
            subscriber.poll(Duration::from_millis(700)).is_none(),
            "a message before the first POST"
        );
        let load = Load::connect(rig.feed.edge.port, cell.connections, events)?;
        Ok(Self { events, load, subscriber, starts, published })
    }

    pub fn send(&mut self, rig: &Rig, per_second: f64, length: Duration) -> Result<Timings> {
        let Self { events, load, subscriber, .. } = self;
        let (url, sent) = (&rig.feed.site.database.url, OnceLock::new());
        let (run, visible) = std::thread::scope(|scope| {
            let watcher = scope.spawn(|| watch(subscriber, url, events, &sent));
            let run = rig.feed.lab.send(load, Pace::Fixed { per_second, length });
            _ = sent.set((run.as_ref().map_or(0, |run| run.acks.len()), Instant::now()));
            (run, watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (run, visible) = (rig.feed.edge.explain(run)?, rig.consumer.explain(visible)?);
        ensure!(!run.acks.is_empty(), "all {} requests were refused", run.refused);

        let (mut from_post, mut from_ack) = (run.overdue.clone(), Vec::new());
        for ack in &run.acks {
            let seen =
                *visible.get(&ack.request).context("an acknowledged event never appeared")?;
            from_post.push(seen - ack.due);
            from_ack.push(seen.saturating_duration_since(ack.answered));
        }
        Ok(Timings { run, from_post, from_ack })
    }

    pub fn check(self, rig: &mut Rig, run: &Run) -> Result<()> {
        let ends = rig.feed.written_since(self.events, &self.starts)?;
        rig.await_drained(&ends)?;
        rig.check_and_trim(self.events, run.events(self.events), &self.published, &ends)
    }
}

/// When each event had both reached the subscriber and been read back as a row.
/// `sent` is set when the load ends: how many were acknowledged, and the time.
fn watch(
    subscriber: &BaseConsumer,
    url: &str,
    events: &Events,
    sent: &OnceLock<(usize, Instant)>,
) -> Result<HashMap<u64, Instant>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = runtime.block_on(crate::lab::connect(url))?;
    let query =
        "select count(*) from unnest($1::text[], $2::text[]) sent (sender, wanted), lateral (
        select from hookgate.records
        where source = sender and tenant = '' and kind = '' and id = wanted offset 0) found";
    let query = runtime.block_on(client.prepare(query))?;
    let mut visible = HashMap::new();
    while sent.get().is_none_or(|&(count, _)| visible.len() < count) {
        if let Some((count, ended)) = sent.get() {
            ensure!(
                ended.elapsed() < PATIENCE,
                "only {} of {count} events were published, {PATIENCE:?} after the last POST",
                visible.len()
            );
        }
        let mut numbers = Vec::new();
        let mut patience = Duration::from_millis(50);
        while let Some(message) = subscriber.poll(patience).transpose()? {
            numbers.push(message.payload().and_then(Events::number).context("not an event")?);
            patience = Duration::ZERO;
        }
        if numbers.is_empty() {
            continue;
        }
        let sources: Vec<_> = numbers.iter().map(|&number| events.source(number)).collect();
        let ids: Vec<_> = numbers.iter().map(|&number| events.record_id(number)).collect();
        let rows: i64 = runtime.block_on(client.query_one(&query, &[&sources, &ids]))?.get(0);
        ensure!(rows == ids.len() as i64, "an event was published before its row was visible");
        let now = Instant::now();
        visible.extend(numbers.into_iter().map(|number| (number, now)));
        std::thread::sleep(REST_FOR_A_SOURCE * events.sources().len() as u32);
    }
    Ok(visible)
}
