//! Opening jobs, and delivering them to an HTTP handler, with few waiting and with a million.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use toml::toml;

use super::backlog::{Drain, Feed, Rig};
use super::turns;
use crate::events::Events;
use crate::lab::{Handler, Lab, Meter, Server, Site};
use crate::plan::{Cell, Contender, name};
use crate::report::{Results, Sample};

const CONCURRENCY: usize = 16;
/// The baseline is slower, so it gets this fraction of the jobs.
const PER_JOB_SHARE: u64 = 3;
const PATIENCE: Duration = Duration::from_secs(300);

/// hookgate calls no handler while another runner has the queue's lease.
const HOLD: &str = "insert into hookgate.queues values ('crm0', 'bench', 'benchmark', 'infinity')
    on conflict (source, name) do update set runner = 'benchmark', lease_until = 'infinity'";
/// A runner goes on delivering until it next tries to renew its lease.
const LEASE_NOTICED: Duration = Duration::from_millis(2500);
const RELEASE: &str = "delete from hookgate.queues";
const COUNT: &str = "select count(*) from hookgate.jobs";

/// hookgate's consumer opens the jobs, whoever delivers them.
struct Queue<'a> {
    rig: Rig<'a>,
    worker: Contender,
    /// Whether a million more wait ahead of those that a round opens.
    deep: bool,
}

pub fn run(lab: &Lab, cells: &[&'static Cell], results: &mut Results) -> Result<()> {
    let (shape, events) = (cells[0], lab.events(cells[0])?);
    let handler = Handler::start(shape.shape.bytes)?;
    let is_deep = |cell: &Cell| [name::DEEP_DELIVERY, name::DEEP_INGESTION].contains(&cell.name);
    let cells_of = |worker, deep| {
        let takes_part = move |cell: &&Cell| lab.plan.contenders(cell).contains(&worker);
        cells.iter().copied().filter(takes_part).filter(move |cell| is_deep(cell) == deep)
    };

    let mut queues = Vec::new();
    let workers = [Contender::Hookgate, Contender::Baseline, Contender::PerJob];
    for (worker, deep) in
        [false, true].into_iter().flat_map(|deep| workers.map(|worker| (worker, deep)))
    {
        if cells_of(worker, deep).next().is_some() {
            queues.push(Queue::start(lab, shape, &events, &handler, worker, deep)?);
        }
    }
    for turn in turns(lab, shape, queues.len()) {
        let queue = &mut queues[turn];
        let [ingestion, delivery] = queue.round(shape, &events, &handler)?;
        for cell in cells_of(queue.worker, queue.deep) {
            let delivers = [name::DELIVERY, name::DEEP_DELIVERY].contains(&cell.name);
            results.add(cell, queue.worker, if delivers { &delivery } else { &ingestion }.clone());
        }
    }
    Ok(())
}

impl<'a> Queue<'a> {
    fn start(
        lab: &'a Lab<'a>,
        cell: &Cell,
        events: &Events,
        handler: &Handler,
        worker: Contender,
        deep: bool,
    ) -> Result<Self> {
        let (url, concurrency) = (&*handler.url, i64::try_from(CONCURRENCY)?);
        let source = toml! {
            handlers = [{ name = "bench", url = url, secret = "whsec_YmVuY2htYXJr", concurrency = concurrency }]
        };
        let prefix = format!("{}-{}", worker.name(), if deep { "deep" } else { "shallow" });
        let site = Site::create_with(lab, &prefix, &[cell], &source)?;
        site.database.execute(HOLD)?;
        let mut rig = Rig::start(Feed::start(lab, site, Contender::Hookgate)?)?;
        rig.warm_up(cell, events)?;
        if deep {
            eprintln!("Filling a queue with a million jobs");
            for sql in [include_str!("fill_jobs.sql"), "vacuum analyze hookgate.jobs", "checkpoint"]
            {
                rig.feed.site.database.execute(sql)?;
            }
        }
        Ok(Self { rig, worker, deep })
    }

    /// Opens jobs with delivery held back, then delivers as many with nothing coming in.
    fn round(&mut self, cell: &Cell, events: &Events, handler: &Handler) -> Result<[Sample; 2]> {
        let Feed { lab, site: Site { database, .. }, .. } = &self.rig.feed;
        database.clear(Contender::Hookgate)?;
        if !self.deep {
            database.execute("truncate hookgate.jobs")?;
        }
        let share = if self.worker == Contender::PerJob { PER_JOB_SHARE } else { 1 };
        let count = self.rig.feed.size(cell, lab.plan.sample_time(cell)) / share;
        let before = database.count(COUNT, &[])?;
        let (ingestion, _) = self.rig.drain(cell, events, count)?;

        let Feed { site, .. } = &self.rig.feed;
        let waiting = site.database.count(COUNT, &[])?;
        ensure!(
            waiting == before + count as usize,
            "{count} events made {} jobs",
            waiting - before
        );
        handler.called_for().clear();
        let delivery = match self.worker {
            Contender::PerJob => {
                self.deliver(&site.start_job_worker(CONCURRENCY, &handler.url)?, handler, count)
            }
            _ => site
                .database
                .execute(RELEASE)
                .and_then(|()| self.deliver(&self.rig.consumer, handler, count)),
        }?;
        site.database.execute(HOLD)?;
        std::thread::sleep(LEASE_NOTICED);

        let gone = waiting - site.database.count(COUNT, &[])?;
        let called = handler.called_for().len();
        ensure!(gone <= called, "{gone} jobs are gone, and the handler was called for {called}");
        Ok([ingestion, delivery])
    }

    /// Timed from the first call, since a worker may take a second to notice the jobs.
    fn deliver(&self, worker: &Server, handler: &Handler, count: u64) -> Result<Sample> {
        let await_calls = |wanted: u64| {
            let start = Instant::now();
            loop {
                let called = handler.called_for().len() as u64;
                if called >= wanted {
                    return Ok(called);
                }
                ensure!(start.elapsed() < PATIENCE, "only {called} of {count} jobs were delivered");
                std::thread::sleep(Duration::from_millis(5));
            }
        };
        worker.explain(await_calls(1))?;
        let meter = Meter::start(self.rig.feed.lab, &[worker.process.pid()])?;
        let (first, start) = (await_calls(1)?, Instant::now());
        let last = worker.explain(await_calls(count))?;
        meter.stop(last - first, start.elapsed())
    }
}
