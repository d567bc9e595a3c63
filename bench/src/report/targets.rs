//! Each target, and whether the results meet it.

use super::Metric::{CoreShare, Cpu, Memory, P50, P99, Rate};
use super::{Results, Rows, number};
use crate::plan::Contender::{
    Bare, CamelArrays, Hookgate, HookgateTable, PerEvent, PerJob, SqlLimit, StripeSync, WholeJob,
};
use crate::plan::Suite::{Consumer, Edge, Idle, Isolation, Jobs, Pipeline, Scale, Stripe, Tables};
use crate::plan::name::{
    BACKLOG, DEEP_DELIVERY, DEEP_INGESTION, DELIVERY, FAILING, IDLE_SOURCES, INGESTION,
    LARGE_LEDGER, LATENCIES, LATENCY, LOCKED, MAIN, RATES, RELATED, SLOW, SMALL_LEDGER, UNRELATED,
    WELL,
};
use crate::plan::{Cell, Contender, entrants};

use Bound::{AtLeast, AtMost};

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// A figure, and the peer that it is relative to.
type Figure = Option<(f64, Option<Contender>)>;

/// Measure, target, result and verdict of every target whose cells were run.
pub fn judge(results: &Results) -> Vec<[String; 4]> {
    let (edge, consumer) = (results.cell(Edge, MAIN), results.cell(Consumer, MAIN));
    let plain = |value: Option<f64>| Some((value?, None));
    let against = |rows: &Rows, other, metric| plain(ratio(rows, other, metric));
    let against_best = |rows: &Rows, metric| {
        let (peer, _) = rows.best_peer(metric)?;
        Some((ratio(rows, peer, metric)?, Some(peer)))
    };
    let peak = |rows: &Rows| Some(rows.spread(Hookgate, Memory)?.high);
    let between = |suite, cell, base, metric| {
        let median = |name| results.cell(suite, name).median(Hookgate, metric);
        plain(Some(median(cell)? / median(base)?))
    };
    let growth = |metric| between(Scale, LARGE_LEDGER, SMALL_LEDGER, metric);
    let beside = |neighbour| between(Isolation, neighbour, WELL, P99);
    let idle = results.cell(Idle, IDLE_SOURCES);

    let mapped = plain(ratio(&consumer, HookgateTable, Rate).map(f64::recip));
    let efficiency = against_best(&edge, Cpu).map(|(cost, peer)| (1.0 / cost, peer));
    let steady = |index: usize| results.cell(Edge, LATENCIES[index]);
    let visible = |name| plain(results.cell(Pipeline, name).median(Hookgate, P99));
    let replicated = results.cell(Consumer, RATES[0]);
    let edge_cells = [MAIN].into_iter().chain(RATES).map(|name| results.cell(Edge, name));
    let edge_peak = edge_cells.filter_map(|rows| peak(&rows)).reduce(f64::max);
    let consumer_cells = results
        .cells()
        .filter(|(cell, _)| matches!(cell.suite, Consumer | Scale | Isolation | Tables));
    let consumer_peak = consumer_cells.filter_map(|(_, rows)| peak(&rows)).reduce(f64::max);

    #[rustfmt::skip]
    let targets: [(&str, Bound, &str, Figure); _] = [
        ("Edge, replicated: events/s against the fastest peer", AtLeast(2.0), "x", against_best(&results.cell(Edge, RATES[0]), Rate)),
        ("Edge, replicated: median against the best peer", AtMost(0.5), "x", against_best(&steady(0), P50)),
        ("Edge, replicated: p99 against the best peer", AtMost(0.5), "x", against_best(&steady(0), P99)),
        ("Edge, replicated, 10 sources: median against the best peer", AtMost(0.5), "x", against_best(&steady(1), P50)),
        ("Edge, replicated, 10 sources: p99 against the best peer", AtMost(0.5), "x", against_best(&steady(1), P99)),
        ("POST to row and `.events`, replicated: p99", AtMost(100.0), " ms", visible(LATENCIES[0])),
        ("POST to row and `.events`, replicated, 10 sources: p99", AtMost(200.0), " ms", visible(LATENCIES[1])),
        ("POST to row and `.events`, replicated, 100 sources: p99", AtMost(500.0), " ms", visible(LATENCIES[2])),
        ("Consumer, replicated: events/s against the whole-job peer", AtLeast(1.5), "x", against(&replicated, WholeJob, Rate)),
        ("Consumer, replicated: events/s against `camel-arrays`", AtLeast(1.0), "x", against(&replicated, CamelArrays, Rate)),
        ("POST to row, replicated: events/s against stripe-sync-engine", AtLeast(5.0), "x", against(&results.cell(Stripe, RATES[0]), StripeSync, Rate)),
        ("Edge: events/s against the fastest peer", AtLeast(1.3), "x", against_best(&edge, Rate)),
        ("Edge: events per CPU-second against the best peer", AtLeast(1.75), "x", efficiency),
        ("Edge: CPU against the bare handler", AtMost(2.0), "x", against(&edge, Bare, Cpu)),
        ("Edge: p99 against the best peer, at half the fastest's rate", AtMost(1.0), "x", against_best(&results.cell(Edge, LATENCY), P99)),
        ("Edge: memory at 256 connections, with up to 100 sources", AtMost(96.0), " MiB", plain(edge_peak)),
        ("Consumer: events/s against the whole-job peer", AtLeast(1.5), "x", against(&consumer, WholeJob, Rate)),
        ("Consumer: events/s against `camel-arrays`", AtLeast(1.0), "x", against(&consumer, CamelArrays, Rate)),
        ("Consumer: events/s against a transaction per event", AtLeast(15.0), "x", against(&consumer, PerEvent, Rate)),
        ("Consumer: events/s against its own SQL", AtLeast(0.7), "x", against(&consumer, SqlLimit, Rate)),
        ("Consumer: events/s with a mapped table against without", AtLeast(0.6), "x", mapped),
        ("Consumer: memory with a backlog of a million", AtMost(256.0), " MiB", plain(peak(&results.cell(Scale, BACKLOG)))),
        ("Consumer: memory in any cell", AtMost(256.0), " MiB", plain(consumer_peak)),
        ("POST to row and `.events`: p99 at 1,000 events/s", AtMost(50.0), " ms", visible(LATENCY)),
        ("Growth: events/s with 10 million ledger rows against 1", AtLeast(0.8), "x", growth(Rate)),
        ("Growth: memory with 10 million ledger rows against 1", AtMost(1.1), "x", growth(Memory)),
        ("Jobs: deliveries/s against a transaction per job", AtLeast(2.0), "x", against(&results.cell(Jobs, DELIVERY), PerJob, Rate)),
        ("Jobs: deliveries/s with a million waiting against few", AtLeast(0.8), "x", between(Jobs, DEEP_DELIVERY, DELIVERY, Rate)),
        ("Jobs: events/s with a million waiting against few", AtLeast(0.8), "x", between(Jobs, DEEP_INGESTION, INGESTION, Rate)),
        ("Isolation: p99 beside a locked source against a well one", AtMost(2.0), "x", beside(LOCKED)),
        ("Isolation: p99 beside a slow source against a well one", AtMost(2.0), "x", beside(SLOW)),
        ("Isolation: p99 beside a failing source against a well one", AtMost(2.0), "x", beside(FAILING)),
        ("Tables: events/s with foreign keys against without", AtLeast(0.6), "x", between(Tables, RELATED, UNRELATED, Rate)),
        ("Idle: memory with 1,000 sources", AtMost(200.0), " MiB", plain(peak(&idle))),
        ("Idle: share of a core with 1,000 sources", AtMost(5.0), "%", plain(idle.median(Hookgate, CoreShare))),
    ];
    // A win over the peers that happened to run is not the target.
    let partial = results.cells().any(|(cell, rows)| {
        entrants(cell).iter().any(|&who| who.is_peer() && rows.median(who, Rate).is_none())
    });
    let mut lines: Vec<_> = targets
        .into_iter()
        .filter_map(|(measure, bound, unit, figure)| verdict(measure, bound, unit, figure, partial))
        .collect();
    let is_other =
        |cell: &Cell| cell.is_variant() || (cell.suite == Edge && RATES[1..].contains(&cell.name));
    for (cell, rows) in results.cells().filter(|(cell, _)| is_other(cell)) {
        let measure =
            format!("{:?}: events/s against the fastest peer, {}", cell.suite, cell.title);
        lines.extend(verdict(&measure, AtLeast(1.0), "x", against_best(&rows, Rate), partial));
    }
    lines
}

fn ratio(rows: &Rows, other: Contender, metric: super::Metric) -> Option<f64> {
    Some(rows.median(Hookgate, metric)? / rows.median(other, metric)?)
}

fn verdict(
    measure: &str,
    bound: Bound,
    unit: &str,
    figure: Figure,
    partial: bool,
) -> Option<[String; 4]> {
    let (value, peer) = figure?;
    let (target, met) = match bound {
        AtLeast(least) => (format!("≥ {least}{unit}"), value >= least),
        AtMost(most) => (format!("≤ {most}{unit}"), value <= most),
    };
    let verdict = match met {
        true if partial && peer.is_some() => "met among the peers that ran",
        true => "met",
        false => "**missed**",
    };
    let peer = peer.map(|peer| format!(" ({})", peer.name())).unwrap_or_default();
    Some([measure.to_owned(), target, format!("{}{unit}{peer}", number(value)), verdict.to_owned()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::CELLS;
    use crate::report::Sample;

    fn rate_verdict(rates: &[(Contender, f64)]) -> String {
        let mut results = Results::default();
        for &(contender, rate) in rates {
            let mut sample = Sample::default();
            sample.set(Rate, rate);
            results.add(&CELLS[0], contender, sample);
        }
        judge(&results)[0][2..].join(", ")
    }

    #[test]
    fn the_median_is_judged_against_the_fastest_peer_and_never_a_limit() {
        use Contender::{Camel, Express, Go};
        let ours = [(Hookgate, 1.0), (Hookgate, 9000.0), (Hookgate, 3000.0), (Bare, 99_000.0)];
        let with = |peers: &[_]| rate_verdict(&[&ours, peers].concat());
        assert_eq!(
            with(&[(Go, 1000.0), (Camel, 2000.0), (Express, 5.0)]),
            "1.50x (camel), **missed**"
        );
        assert_eq!(with(&[(Go, 1000.0), (Camel, 500.0), (Express, 5.0)]), "3.00x (go), met");
        assert_eq!(with(&[(Go, 1000.0)]), "3.00x (go), met among the peers that ran");
    }

    #[test]
    fn a_troubled_cell_is_judged_against_the_plain_one_of_its_suite() {
        let mut results = Results::default();
        for (name, metric, value) in [
            (WELL, P99, 20.0),
            (LOCKED, P99, 30.0),
            (FAILING, P99, 50.0),
            (UNRELATED, Rate, 1000.0),
            (RELATED, Rate, 500.0),
        ] {
            let mut sample = Sample::default();
            sample.set(metric, value);
            results.add(CELLS.iter().find(|cell| cell.name == name).unwrap(), Hookgate, sample);
        }
        let verdicts: Vec<_> = judge(&results).iter().map(|line| line[2..].join(", ")).collect();
        assert_eq!(verdicts, ["1.50x, met", "2.50x, **missed**", "0.50x, **missed**"]);
    }
}
