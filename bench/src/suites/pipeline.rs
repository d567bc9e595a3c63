//! Edge and consumer at work together.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;

use super::backlog::{Feed, Rig};
use crate::events::Events;
use crate::lab::{Lab, Meter, Site};
use crate::load::{Load, Pace, Run};
use crate::plan::{Cell, Contender, name};
use crate::report::{Metric, Results, Sample};

const STEADY_RATE: f64 = 1000.0;
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let mut rig =
        Rig::start(Feed::start(lab, Site::create(lab, "pipeline", cells)?, Contender::Hookgate)?)?;
    for cell in cells {
        let events = lab.events(cell)?;
        let measure = if cell.name == name::LATENCY { at_steady_rate } else { at_full_speed };
        // The broker's code for small transactions is cold even after the other suites, and at
        // this rate it takes long to be compiled.
        let warm_up = match cell.name {
            name::LATENCY => 4 * Duration::from_secs(lab.plan.warm_up.into()),
            _ => lab.warm_up_time(Contender::Hookgate),
        };
        let warm_up = warm_up.max(lab.plan.sample_time(cell));
        measure(lab, &mut rig, cell, &events, warm_up)?;
        for _ in 0..lab.plan.rounds {
            rig.feed.site.database.clear(Contender::Hookgate)?;
            let [both, edge, consumer] =
                measure(lab, &mut rig, cell, &events, lab.plan.sample_time(cell))?;
            results.add(cell, Contender::Hookgate, both);
            results.add_part(cell, "its edge", edge);
            results.add_part(cell, "its consumer", consumer);
        }
    }
    Ok(())
}

/// For both together, the edge and the consumer.
struct Meters([Meter; 3]);

impl Meters {
    fn start(lab: &Lab, rig: &Rig) -> Result<Self> {
        let (edge, consumer) = (rig.feed.edge.process.pid(), rig.consumer.process.pid());
        let meter = |pids: &[u32]| Meter::start(lab, pids);
        Ok(Self([meter(&[edge, consumer])?, meter(&[edge])?, meter(&[consumer])?]))
    }

    fn stop(self, run: &Run, elapsed: Duration) -> Result<[Sample; 3]> {
        ensure!(!run.acks.is_empty(), "all {} requests were refused", run.refused);
        let [both, edge, consumer] = self.0.map(|meter| meter.stop(run.acks.len() as u64, elapsed));
        let [mut both, mut edge, mut consumer] = [both?, edge?, consumer?];
        for shared in
            [Metric::Rate, Metric::KafkaCpu, Metric::PostgresCpu, Metric::HarnessCpu, Metric::Noise]
        {
            edge.unset(shared);
            consumer.unset(shared);
        }
        both.set(Metric::Refused, run.refused as f64);
        edge.set_latencies(run.latencies());
        Ok([both, edge, consumer])
    }
}

fn at_full_speed(
    lab: &Lab,
    rig: &mut Rig,
    cell: &Cell,
    events: &Events,
    time: Duration,
) -> Result<[Sample; 3]> {
    let (starts, published) =
        (rig.feed.site.topics.ends(events, "raw")?, rig.feed.site.topics.ends(events, "events")?);
    let mut load = Load::connect(rig.feed.edge.port, cell.connections, events)?;
    let meters = Meters::start(lab, rig)?;
    let start = Instant::now();
    let run = rig.feed.edge.explain(lab.send(&mut load, Pace::Count(rig.feed.size(cell, time))))?;
    let ends = rig.feed.written_since(events, &starts)?;
    rig.await_drained(&ends)?;
    let samples = meters.stop(&run, start.elapsed())?;
    rig.check_and_trim(events, run.events(events), &published, &ends)?;
    Ok(samples)
}

fn at_steady_rate(
    lab: &Lab,
    rig: &mut Rig,
    cell: &Cell,
    events: &Events,
    length: Duration,
) -> Result<[Sample; 3]> {
    let (starts, published) =
        (rig.feed.site.topics.ends(events, "raw")?, rig.feed.site.topics.ends(events, "events")?);
    let subscriber = rig.feed.site.topics.subscribe(&published, false)?;
    // It connects only when polled, which is not the pipeline's latency.
    ensure!(
        subscriber.poll(Duration::from_millis(700)).is_none(),
        "a message before the first POST"
    );
    let mut load = Load::connect(rig.feed.edge.port, cell.connections, events)?;
    let (url, expected) = (&rig.feed.site.database.url, OnceLock::new());

    let meters = Meters::start(lab, rig)?;
    let (run, visible) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| watch(&subscriber, url, events, &expected));
        let run = lab.send(&mut load, Pace::Fixed { per_second: STEADY_RATE, length });
        _ = expected.set(run.as_ref().map_or(0, |run| run.acks.len()));
        (run, watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let (run, visible) = (rig.feed.edge.explain(run)?, rig.consumer.explain(visible)?);
    let [mut both, edge, mut consumer] = meters.stop(&run, run.elapsed)?;

    let (mut from_post, mut from_ack) = (run.overdue.clone(), Vec::new());
    for ack in &run.acks {
        let seen = *visible.get(&ack.request).context("an acknowledged event never appeared")?;
        from_post.push(seen - ack.due);
        from_ack.push(seen.saturating_duration_since(ack.answered));
    }
    both.set_latencies(from_post);
    consumer.set_latencies(from_ack);

    let ends = rig.feed.written_since(events, &starts)?;
    rig.await_drained(&ends)?;
    rig.check_and_trim(events, run.events(events), &published, &ends)?;
    Ok([both, edge, consumer])
}

/// When each event had both reached the subscriber and been read back as a row.
fn watch(
    subscriber: &BaseConsumer,
    url: &str,
    events: &Events,
    expected: &OnceLock<usize>,
) -> Result<HashMap<u64, Instant>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = runtime.block_on(crate::lab::connect(url))?;
    let query = "select count(*) from unnest($2::text[]) sent (wanted), lateral (
        select from hookgate.records
        where source = $1 and tenant = '' and kind = '' and id = wanted offset 0) found";
    let query = runtime.block_on(client.prepare(query))?;
    let (mut visible, mut last) = (HashMap::new(), Instant::now());
    while expected.get().is_none_or(|&count| visible.len() < count) {
        let mut numbers = Vec::new();
        let mut patience = Duration::from_millis(50);
        while let Some(message) = subscriber.poll(patience).transpose()? {
            numbers.push(message.payload().and_then(Events::number).context("not an event")?);
            patience = Duration::ZERO;
        }
        let Some(&first) = numbers.first() else {
            ensure!(last.elapsed() < SILENCE_LIMIT, "nothing was published for {SILENCE_LIMIT:?}");
            continue;
        };
        let ids: Vec<_> = numbers.iter().map(|&number| events.record_id(number)).collect();
        let rows: i64 =
            runtime.block_on(client.query_one(&query, &[&events.source(first), &ids]))?.get(0);
        ensure!(rows == ids.len() as i64, "an event was published before its row was visible");
        last = Instant::now();
        visible.extend(numbers.into_iter().map(|number| (number, last)));
    }
    Ok(visible)
}
