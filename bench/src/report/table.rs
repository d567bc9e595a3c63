//! The report as Markdown.

use std::fmt::Write;
use std::fs;

use anyhow::Result;
use clap::ValueEnum;

use super::{Metric, Results, Row, Spread, number, targets};
use crate::plan::{Plan, Suite};

const COLUMNS: [(Metric, &str); 13] = [
    (Metric::Rate, "Events/s"),
    (Metric::P50, "p50 ms"),
    (Metric::P99, "p99 ms"),
    (Metric::Cpu, "CPU µs"),
    (Metric::CoreShare, "CPU % of a core"),
    (Metric::Memory, "Peak MiB"),
    (Metric::KafkaCpu, "Kafka µs"),
    (Metric::KafkaWrites, "Kafka writes per 1,000"),
    (Metric::KafkaBytes, "Kafka bytes"),
    (Metric::PostgresCpu, "Postgres µs"),
    (Metric::HarnessCpu, "Harness µs"),
    (Metric::Refused, "Refused"),
    (Metric::Noise, "Noise %"),
];

pub fn markdown(plan: &Plan, results: &Results) -> Result<String> {
    let mut out = format!(
        "{}. Rounds: up to {}. Figures are medians, with the lowest and highest in brackets. CPU is per event; memory, refusals and noise are the highest.\n",
        machine()?,
        plan.rounds
    );
    if plan.brokers.get() > 1 {
        writeln!(out, "\nEvery cell ran on {} real brokers, with no proxy.", plan.brokers)?;
    }
    for extra in &plan.set {
        writeln!(out, "\nhookgate ran with `{}`.", toml::Value::Table(extra.clone()))?;
    }
    for &suite in Suite::value_variants() {
        let cells = results.cells().filter(|(cell, _)| cell.suite == suite);
        let rows: Vec<_> = cells.flat_map(|(_, rows)| rows.0).collect();
        if !rows.is_empty() {
            writeln!(out, "\n### {suite:?}\n\n{}", suite_table(&rows).trim_end())?;
        }
    }
    if !results.failures.is_empty() {
        out += "\n### Failures\n\n";
    }
    for failure in &results.failures {
        writeln!(out, "- {}", failure.lines().next().unwrap_or_default())?;
    }
    out += "\n### Targets\n\n";
    out += &header(["Measure", "Target", "Result", "Verdict"].into_iter());
    for target in targets::judge(results) {
        out += &line(target.into_iter());
    }
    Ok(out)
}

fn suite_table(rows: &[&Row]) -> String {
    let used = |metric| rows.iter().any(|row| row.spread(metric).is_some_and(|s| s.high > 0.0));
    let columns: Vec<_> = COLUMNS.iter().filter(|(metric, _)| used(*metric)).collect();
    let mut out = header(["Cell", "Contender"].into_iter().chain(columns.iter().map(|c| c.1)));
    let mut previous = "";
    for row in rows {
        let repeated = std::mem::replace(&mut previous, row.cell.name) == row.cell.name;
        let names = [if repeated { "" } else { row.cell.title }.to_owned(), row.label.clone()];
        let figures = columns.iter().map(|(metric, _)| figure(row, *metric).unwrap_or_default());
        out += &line(names.into_iter().chain(figures));
    }
    out
}

fn figure(row: &Row, metric: Metric) -> Option<String> {
    let Spread { low, median, high } = row.spread(metric)?;
    Some(match metric {
        Metric::Memory | Metric::Refused | Metric::Noise => number(high),
        Metric::Rate | Metric::P99 | Metric::Cpu | Metric::CoreShare if row.samples.len() > 1 => {
            format!("{} ({}–{})", number(median), number(low), number(high))
        }
        _ => number(median),
    })
}

fn header<'a>(names: impl Iterator<Item = &'a str> + Clone) -> String {
    line(names.clone()) + &line(names.map(|_| "---"))
}

fn line(cells: impl Iterator<Item = impl AsRef<str>>) -> String {
    cells.map(|cell| format!("| {} ", cell.as_ref())).collect::<String>() + "|\n"
}

fn machine() -> Result<String> {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        let line = text.lines().find(|line| line.starts_with(name))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    };
    let model = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let kib = field("/proc/meminfo", "MemTotal").unwrap_or_default();
    let gib = kib.trim_end_matches(" kB").parse::<f64>()? / f64::from(1 << 20);
    let cores = std::thread::available_parallelism()?;
    Ok(format!(
        "{cores} cores of {model}, {gib:.0} GiB, Kafka {}",
        hookgate_devstack::KAFKA_VERSION
    ))
}
