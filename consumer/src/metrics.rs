//! Every metric of the consumer. No label takes its value from a sender.

use std::time::Duration;

use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Effect, Outcome, Step};
use hookgate_core::metrics::Declare;
use hookgate_core::throttle::Throttle;
use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry,
};

use crate::delivery::Delivery;

/// Every result of a handler call or a fetch.
const RESULTS: [&str; 4] = ["ok", "failed", "throttled", "unauthorized"];

pub struct Metrics {
    /// In the order of the config's sources.
    pub sources: Vec<SourceMetrics>,
    dead_letters: IntCounterVec,
    stalled: IntGaugeVec,
    /// The labels of the stalls that it shows now.
    stalls: Mutex<Vec<[String; 3]>>,
    calls: IntCounterVec,
    call_seconds: HistogramVec,
    jobs_waiting: IntGaugeVec,
    jobs_overdue: IntGaugeVec,
    pub batch_events: Histogram,
    pub store_seconds: Histogram,
    pub publish_seconds: Histogram,
    pub recoveries: IntCounter,
    pub refilled: IntCounter,
    pub purged: IntCounter,
    pub partitions: IntGauge,
    pub kafka_up: IntGauge,
    pub postgres_up: IntGauge,
}

pub struct SourceMetrics {
    /// In the order of `Outcome::ALL`.
    outcomes: Vec<IntCounter>,
    duplicates: IntCounter,
    filtered: IntCounter,
    latency: Histogram,
    pub guesses: IntCounter,
    pub lag_events: IntGauge,
    pub lag_seconds: IntGauge,
    pub retention_seconds: IntGauge,
    pub dead_letters_waiting: IntGauge,
    pub rows_waiting: IntGauge,
    pub rows_waiting_seconds: IntGauge,
    pub paused: IntGauge,
}

impl Metrics {
    pub fn new(registry: &Registry, sources: &[SourceConfig]) -> Self {
        let declare = Declare::new(registry, "hookgate_consumer");
        let (by_source, by_queue) = (&["source"], &["source", "queue"]);
        let events = declare.counters(
            "events_total",
            "Deliveries published, by outcome",
            &["source", "outcome"],
        );
        let filtered =
            declare.counters("filtered_total", "Duplicates dropped before Postgres", by_source);
        let guesses = declare.counters("guesses_total", "Rows that became ambiguous", by_source);
        let dead_letters = declare.counters(
            "dead_letters_total",
            "Events dead-lettered, by step",
            &["source", "step"],
        );
        let latency =
            declare.timers("latency_seconds", "From the edge's receipt to publishing", by_source);
        let lag_events = declare.gauges(
            "lag_events",
            "Deliveries not yet published, in this consumer's partitions",
            by_source,
        );
        let lag_seconds = declare.gauges(
            "lag_seconds",
            "How long the oldest of those deliveries has been in Kafka",
            by_source,
        );
        let retention = declare.gauges(
            "retention_seconds",
            "How long the brokers keep the raw topic's events; 0 if for ever or unknown",
            by_source,
        );
        let dead_letters_waiting = declare.gauges(
            "dead_letters_waiting",
            "Dead letters in the table, counted up to 10000",
            by_source,
        );
        let paused =
            declare.gauges("source_paused", "1 while a source waits for an operator", by_source);
        let stalled = declare.gauges(
            "source_stalled_seconds",
            "How long a source has had work and made no progress, with the cause and a lock's holder",
            &["source", "cause", "holder"],
        );
        let rows_waiting = declare.gauges(
            "rows_waiting",
            "Rows that wait for other rows, counted up to 100000",
            by_source,
        );
        let rows_waiting_seconds =
            declare.gauges("rows_waiting_seconds", "The longest wait among those rows", by_source);
        let stages =
            declare.timers("transaction_seconds", "Time of a batch's transaction", &["stage"]);
        let up = declare.gauges("dependency_up", "1 while the service answers", &["service"]);
        let source = |SourceConfig { name, work, .. }: &SourceConfig| {
            let name = &name[..];
            // A series has to exist before its first dead letter, for that to show as an increase.
            for step in work.steps() {
                dead_letters.with_label_values(&[name, &step.to_string()]);
            }
            stalled.with_label_values(&[name, "", ""]);
            let outcome = |outcome: &Outcome| events.with_label_values(&[name, outcome.name()]);
            SourceMetrics {
                outcomes: Outcome::ALL.iter().map(outcome).collect(),
                duplicates: events.with_label_values(&[name, "duplicate"]),
                filtered: filtered.with_label_values(&[name]),
                latency: latency.with_label_values(&[name]),
                guesses: guesses.with_label_values(&[name]),
                lag_events: lag_events.with_label_values(&[name]),
                lag_seconds: lag_seconds.with_label_values(&[name]),
                retention_seconds: retention.with_label_values(&[name]),
                dead_letters_waiting: dead_letters_waiting.with_label_values(&[name]),
                rows_waiting: rows_waiting.with_label_values(&[name]),
                rows_waiting_seconds: rows_waiting_seconds.with_label_values(&[name]),
                paused: paused.with_label_values(&[name]),
            }
        };
        Self {
            sources: sources.iter().map(source).collect(),
            batch_events: declare.sizes("batch_events", "Deliveries in each stored batch"),
            store_seconds: stages.with_label_values(&["store"]),
            publish_seconds: stages.with_label_values(&["publish"]),
            recoveries: declare
                .counter("recoveries_total", "Failures after which both offsets were read again"),
            refilled: declare.counter(
                "refilled_total",
                "Messages of .seen and .records read back into Postgres",
            ),
            purged: declare.counter("purged_total", "Ledger rows removed after the dedup window"),
            partitions: declare.gauge("partitions", "Partitions assigned to this consumer"),
            kafka_up: up.with_label_values(&["kafka"]),
            postgres_up: up.with_label_values(&["postgres"]),
            dead_letters,
            stalled,
            stalls: Mutex::default(),
            calls: declare.counters(
                "calls_total",
                "Handler calls and fetches, by result",
                &["source", "queue", "result"],
            ),
            call_seconds: declare.timers(
                "call_seconds",
                "Time of a handler call or fetch",
                by_queue,
            ),
            jobs_waiting: declare.gauges(
                "jobs_waiting",
                "Records with an unfinished job, counted up to 100000",
                by_queue,
            ),
            jobs_overdue: declare.gauges(
                "jobs_overdue_seconds",
                "How long the first due job has waited",
                by_queue,
            ),
        }
    }

    pub fn published(&self, delivery: &Delivery<'_>, now_us: i64) {
        let source = &self.sources[delivery.lane.source_index];
        if delivery.envelope.action().is_some() {
            return source.outcomes[Outcome::Done as usize].inc();
        }
        match delivery.outcome {
            Some(outcome) => source.outcomes[outcome as usize].inc(),
            None if matches!(delivery.envelope.effect, Effect::Unparseable(_)) => {}
            None => source.duplicates.inc(),
        }
        if delivery.known_duplicate {
            source.filtered.inc();
        }
        source.latency.observe((now_us - delivery.envelope.received_us).max(0) as f64 / 1e6);
    }

    /// The reason stays out of the log, since it can quote the body.
    pub fn dead_lettered(&self, source: &str, step: &Step, event_id: &str) {
        static THROTTLE: Throttle = Throttle::new();
        let step = &step.to_string()[..];
        self.dead_letters.with_label_values(&[source, step]).inc();
        if THROTTLE.allows() {
            tracing::warn!(
                source,
                event_id,
                step,
                "event dead-lettered; hookgate.dead_letters has the reason"
            );
        }
    }

    /// Replaces the stalls that are shown. Each is its labels and its age.
    pub fn set_stalls<'a>(&self, stalls: impl Iterator<Item = ([&'a str; 3], Duration)>) {
        let mut shown = self.stalls.lock();
        let earlier = std::mem::take(&mut *shown);
        for (labels, age) in stalls {
            self.stalled.with_label_values(&labels).set(age.as_secs().max(1) as i64);
            shown.push(labels.map(String::from));
        }
        for ended in earlier.iter().filter(|labels| !shown.contains(labels)) {
            let _ = self.stalled.remove_label_values(ended);
        }
    }

    pub fn of_queue(&self, source: &str, queue: &str) -> QueueMetrics {
        let labels = &[source, queue];
        QueueMetrics {
            calls: RESULTS
                .map(|result| (result, self.calls.with_label_values(&[source, queue, result]))),
            seconds: self.call_seconds.with_label_values(labels),
            waiting: self.jobs_waiting.with_label_values(labels),
            overdue: self.jobs_overdue.with_label_values(labels),
            failure_log: Throttle::new(),
        }
    }
}

pub struct QueueMetrics {
    calls: [(&'static str, IntCounter); RESULTS.len()],
    seconds: Histogram,
    waiting: IntGauge,
    overdue: IntGauge,
    pub failure_log: Throttle,
}

impl QueueMetrics {
    pub fn called(&self, result: &str, took: Duration) {
        self.calls.iter().filter(|(name, _)| *name == result).for_each(|(_, calls)| calls.inc());
        self.seconds.observe(took.as_secs_f64());
    }

    pub fn set_backlog(&self, records: i64, overdue_seconds: i64) {
        self.waiting.set(records);
        self.overdue.set(overdue_seconds);
    }
}
