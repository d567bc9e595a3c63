//! From a backlog in Kafka to ledger and rows, and for hookgate also to its three topics.

use anyhow::Result;
use toml::{Table, toml};

use super::backlog::{Drain, Feed, Rig};
use super::sql_limit::SqlLimit;
use super::turns;
use crate::events::Events;
use crate::lab::{Lab, Site};
use crate::plan::{Cell, Contender};
use crate::report::Results;

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let (mut rigs, events) = (Vec::new(), lab.events(cells[0])?);
    for contender in lab.plan.contenders(cells[0]) {
        let rig = start(lab, cells, &events, contender);
        rigs.push(results.or_note(&format!("consumer {}", contender.name()), rig));
    }

    for cell in cells {
        let (events, entrants) = (lab.events(cell)?, lab.plan.contenders(cell));
        rigs.retain(|rig| rig.as_ref().is_some_and(|rig| entrants.contains(&rig.feed().contender)));
        for turn in turns(lab, cell, rigs.len()) {
            let Some(rig) = &mut rigs[turn] else { continue };
            let contender = rig.feed().contender;
            let count = rig.feed().size(cell, lab.plan.sample_time(cell));
            let sample = rig
                .drain(cell, &events, count)
                .and_then(|(sample, _)| rig.feed().site.database.clear(contender).map(|()| sample));
            // What is left of its backlog would spoil every later sample.
            if !results.record(cell, contender, sample) {
                rigs[turn] = None;
            }
        }
    }
    Ok(())
}

fn start<'a>(
    lab: &'a Lab<'a>,
    cells: &[&Cell],
    events: &Events,
    contender: Contender,
) -> Result<Box<dyn Drain + 'a>> {
    let prefix = format!("{}-{}", contender.name(), cells[0].site_name());
    let site = match contender {
        _ if contender.has_table() => site_with_table(lab, &prefix, cells)?,
        _ => Site::create(lab, &prefix, cells)?,
    };
    let feed = Feed::start(lab, site, contender)?;
    let mut rig: Box<dyn Drain> = match contender {
        Contender::SqlLimit => Box::new(SqlLimit::open(feed)?),
        _ => Box::new(Rig::start(feed)?),
    };
    rig.warm_up(cells[0], events)?;
    rig.feed().site.database.clear(contender)?;
    Ok(rig)
}

fn site_with_table<'a>(lab: &'a Lab<'a>, prefix: &str, cells: &[&Cell]) -> Result<Site<'a>> {
    let site = Site::create_with(lab, prefix, cells, &invoice_mapping("public.invoices"))?;
    create_invoice_table(&site, "public.invoices")?;
    Ok(site)
}

/// The keys that map a source's records to `table`.
pub fn invoice_mapping(table: &str) -> Table {
    toml! {
        [[tables]]
        name = table
        key = "id"
        version = "version"
        columns = { customer = "/customer", status = "/status", total = "/total", paid = "/paid" }
    }
}

pub fn create_invoice_table(site: &Site, table: &str) -> Result<()> {
    site.database.execute(&format!(
        "create table {table} (id text primary key, version bigint not null,
                               customer text, status text, total bigint, paid boolean)"
    ))
}
