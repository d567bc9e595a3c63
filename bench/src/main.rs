//! hookgate and its alternatives, measured side by side. `README.md` has the method.

mod baselines;
mod events;
mod lab;
mod load;
mod plan;
mod report;
mod suites;
mod usage;

use std::fs;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::lab::Lab;
use crate::plan::Plan;
use crate::report::Results;

/// As in `hookgate`, so that the baselines differ from it in their work alone.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures hookgate and its alternatives on the same real Kafka and Postgres.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    plan: Plan,
    /// Print the chosen cells and their contenders, and run nothing
    #[arg(long)]
    list: bool,
    /// Measure only the operator's commands and the console, on a ledger of this many rows
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u64).range(1..))]
    toolbox: Option<u64>,
    /// Time each of the operator's commands, on a source of 1,000 records and on one of this many
    #[arg(long, value_name = "RECORDS", value_parser = clap::value_parser!(u64).range(1000..))]
    commands: Option<u64>,
    #[command(subcommand)]
    baseline: Option<baselines::Baseline>,
}

fn main() -> Result<()> {
    let Cli { plan, list, toolbox, commands, baseline } = Cli::parse();
    if let Some(baseline) = baseline {
        return baseline.run();
    }
    let cells = plan.cells()?;
    if list {
        for cell in cells {
            let names: Vec<_> = plan.contenders(cell).iter().map(|who| who.name()).collect();
            println!(
                "{:<10}{:<13}{}: {}",
                cell.suite.name(),
                cell.name,
                cell.title,
                names.join(" ")
            );
        }
        return Ok(());
    }
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");

    if let Some(ledger_rows) = toolbox {
        return suites::toolbox::run(&Lab::start(&plan, &[])?, ledger_rows);
    }
    if let Some(records) = commands {
        return suites::commands::run(&Lab::start(&plan, &[])?, records);
    }

    fs::create_dir_all(&plan.out)?;
    let mut results = Results::default();
    let save = |results: &Results| {
        fs::write(plan.out.join("results.md"), report::markdown(&plan, results)?)?;
        Ok(fs::write(plan.out.join("chart.svg"), report::chart(results))?)
    };
    suites::run(&Lab::start(&plan, &cells)?, &cells, &mut results, save)?;
    print!("{}", report::markdown(&plan, &results)?);
    eprintln!("Wrote results.md and chart.svg in {}", plan.out.display());
    ensure!(results.failures.is_empty(), "some measurements failed; the report lists them");
    Ok(())
}
