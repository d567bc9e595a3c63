//! The suites.

mod backlog;
pub mod commands;
mod consumer;
mod edge;
mod idle;
mod isolation;
mod jobs;
mod neighbour;
mod pipeline;
mod scale;
mod sql_limit;
mod steady;
mod stripe;
mod tables;
pub mod toolbox;

use anyhow::Result;

use crate::lab::Lab;
use crate::plan::{Cell, Suite};
use crate::report::Results;

/// A failure is noted in `results`, and costs only what depends on it. `save` is called as they grow.
pub fn run(
    lab: &Lab,
    cells: &[&'static Cell],
    results: &mut Results,
    save: impl Fn(&Results) -> Result<()>,
) -> Result<()> {
    for cells in cells.chunk_by(|a, b| a.site_name() == b.site_name()) {
        let suite = cells[0].suite;
        let outcome = match suite {
            Suite::Edge => edge::run(lab, cells, results),
            Suite::Consumer => consumer::run(lab, cells, results),
            Suite::Pipeline => pipeline::run(lab, cells, results),
            Suite::Stripe => stripe::run(lab, cells[0], results),
            Suite::Jobs => jobs::run(lab, cells, results),
            Suite::Scale => scale::run(lab, cells, results),
            Suite::Isolation => isolation::run(lab, cells, results),
            Suite::Tables => tables::run(lab, cells, results),
            Suite::Idle => idle::run(lab, cells[0], results),
        };
        results.or_note(&suite.name(), outcome);
        save(results)?;
    }
    Ok(())
}

/// The order in which `count` contenders take their turns. Each round starts with the next one.
fn turns(lab: &Lab, cell: &Cell, count: usize) -> impl Iterator<Item = usize> + use<> {
    let rounds = 0..lab.plan.rounds_of(cell) as usize;
    rounds.flat_map(move |round| (0..count).map(move |turn| (round + turn) % count))
}
