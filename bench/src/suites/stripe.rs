//! From a POST that Stripe has signed to a row of the user's table.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::backlog::{Feed, Rig};
use super::consumer::{create_invoice_table, invoice_mapping};
use super::turns;
use crate::events::{Events, FIRST_NUMBER};
use crate::lab::{Lab, Meter, Server, Site};
use crate::load::{Load, Pace, Run};
use crate::plan::{Cell, Contender};
use crate::report::{Results, Sample};

enum Receiver<'a> {
    Hookgate(Rig<'a>),
    /// It answers once the row is committed.
    Peer(Server, Site<'a>),
}

pub fn run(lab: &Lab, cell: &'static Cell, results: &mut Results) -> Result<()> {
    let (events, mut receivers) = (lab.events(cell)?, Vec::new());
    for contender in lab.plan.contenders(cell) {
        let mut receiver = Receiver::start(lab, cell, contender)?;
        let status = Load::connect(receiver.port(), 1, &events)?.forge(FIRST_NUMBER)?;
        ensure!(status == 401, "a forged request got {status}");
        let warm_until = Instant::now() + lab.warm_up_time(contender);
        while Instant::now() < warm_until {
            receiver.sample(lab, cell, &events, Duration::from_secs(1))?;
        }
        receivers.push((contender, receiver));
    }
    for turn in turns(lab, cell, receivers.len()) {
        let (contender, receiver) = &mut receivers[turn];
        let sample = receiver.sample(lab, cell, &events, lab.plan.sample_time(cell))?;
        results.add(cell, *contender, sample);
    }
    Ok(())
}

impl<'a> Receiver<'a> {
    fn start(lab: &'a Lab<'a>, cell: &Cell, contender: Contender) -> Result<Self> {
        let prefix = format!("{}-{}", contender.name(), cell.site_name());
        let mut source = invoice_mapping("public.invoices");
        let table = source["tables"][0].as_table_mut().context("a mapping is a table")?;
        table.insert("kind".into(), "invoice".into());
        let site = Site::create_with(lab, &prefix, &[cell], &source)?;
        create_invoice_table(&site, "public.invoices")?;
        Ok(match contender {
            Contender::StripeSync => Self::Peer(site.start_edge(contender)?, site),
            _ => Self::Hookgate(Rig::start(Feed::start(lab, site, contender)?)?),
        })
    }

    fn port(&self) -> u16 {
        match self {
            Self::Hookgate(rig) => rig.feed.edge.port,
            Self::Peer(server, _) => server.port,
        }
    }

    fn sample(
        &mut self,
        lab: &Lab,
        cell: &Cell,
        events: &Events,
        time: Duration,
    ) -> Result<Sample> {
        let mut load = Load::connect(self.port(), cell.connections, events)?;
        match self {
            Self::Peer(server, site) => {
                let meter = Meter::start(lab, &[server.process.pid()])?;
                let run = server.explain(lab.send(&mut load, Pace::Closed(time)))?;
                let sample = meter.stop(run.acks.len() as u64, run.elapsed)?;
                check_and_clear(site, "stripe.invoices", events, &run).map(|()| sample)
            }
            Self::Hookgate(rig) => {
                let starts = rig.feed.site.topics.ends(events, "raw")?;
                let pids = [rig.feed.edge.process.pid(), rig.consumer.process.pid()];
                let (meter, start) = (Meter::start(lab, &pids)?, Instant::now());
                let pace = Pace::Count(rig.feed.size(cell, time));
                let run = rig.feed.edge.explain(lab.send(&mut load, pace))?;
                let ends = rig.feed.written_since(events, &starts)?;
                rig.await_drained(&ends)?;
                let sample = meter.stop(run.acks.len() as u64, start.elapsed())?;
                check_and_clear(&rig.feed.site, "public.invoices", events, &run)?;
                rig.feed.site.database.clear(Contender::Hookgate).map(|()| sample)
            }
        }
    }
}

fn check_and_clear(site: &Site, table: &str, events: &Events, run: &Run) -> Result<()> {
    let ids: Vec<_> = run.events(events).into_iter().map(|event| events.record_id(event)).collect();
    let sql = format!("select count(*) from {table} where id = any($1) and total is not null");
    let found = site.database.count(&sql, &[&ids])?;
    ensure!(found > 0 && found == ids.len(), "{table} has {found} of {} invoices", ids.len());
    site.database.execute(&format!("truncate {table}"))?;
    site.database.execute("checkpoint")
}
