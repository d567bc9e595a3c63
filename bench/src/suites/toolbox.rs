//! The operator's commands and the console, beside a consumer and a large ledger.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use toml::Table;

use super::backlog::{Drain, Feed, Rig};
use super::scale::fill_ledger;
use crate::events::{Events, filler};
use crate::lab::{Lab, Site};
use crate::plan::{CELLS, Cell, Contender, Suite, name};
use crate::usage;

const TOKEN: &str = "the-benchmarks-token";
const TRIES: usize = 9;

pub fn run(lab: &Lab, ledger_rows: u64) -> Result<()> {
    let find = |name| CELLS.iter().find(|cell| cell.is(Suite::Consumer, name)).context(name);
    let (cell, hot) = (find(name::MAIN)?, find("hot")?);
    let site = Site::create(lab, "toolbox", &[cell])?;
    let mut config: Table = fs::read_to_string(&site.config)?.parse()?;
    let consumer = config["consumer"].as_table_mut().context("a site has a consumer")?;
    consumer.insert("console_token".into(), TOKEN.into());
    fs::write(&site.config, config.to_string())?;
    fill_ledger(&site, ledger_rows)?;
    let mut rig = Rig::start(Feed::start(lab, site, Contender::Hookgate)?)?;
    let events = lab.events(cell)?;
    // Two sizes, to show that memory does not follow them.
    let small = (ledger_rows / 400).max(1000);
    rig.warm_up(cell, &events)?;

    println!(
        "| Work | Events | Events/s | CPU of all, µs/event | Command's peak MiB |\n|---|---|---|---|---|"
    );
    for count in [small, 4 * small] {
        let topics = &rig.feed.site.topics;
        topics.trim(&topics.ends(&events, "raw")?)?;
        consume(&mut rig, cell, &events, count)?.0.print("consumer", count);
        rates(&rig.feed.site, &config, count)?;
    }

    let hot_events = lab.events(hot)?;
    let number = consume(&mut rig, hot, &hot_events, small)?.1[small as usize / 2];
    let (event, record) = (hot_events.event_id(number), hot_events.record_id(number));
    let admin = config["consumer"]["admin"].as_str().context("a site has an admin port")?;
    latencies(&rig.feed.site, admin, &event, &record)?;

    // Postgres stops keeping an index that is not ready, which spares building it for each round.
    let mut costs = [Cost::default(), Cost::default()];
    for round in 0..4 * lab.plan.rounds as usize {
        let is_kept = matches!(round % 4, 0 | 3);
        rig.feed.site.database.execute(&format!(
            "update pg_index set indisready = {is_kept}, indisvalid = false
             where indexrelid = 'hookgate.events_by_day_and_record'::regclass"
        ))?;
        let (cost, total) =
            (consume(&mut rig, cell, &events, small)?.0, &mut costs[is_kept as usize]);
        (total.time, total.cpu) = (total.time + cost.time, total.cpu + cost.cpu);
    }
    println!("\n| Consumer | Events | Events/s | CPU of all, µs/event | |\n|---|---|---|---|---|");
    let count = 2 * small * u64::from(lab.plan.rounds);
    costs[0].print("without the index of records' events", count);
    costs[1].print("with it", count);
    Ok(())
}

#[derive(Default)]
struct Cost {
    time: Duration,
    /// Of Kafka, Postgres, the consumer and the command.
    cpu: Duration,
    peak_mib: Option<f64>,
}

impl Cost {
    fn of(work: impl FnOnce() -> Result<Option<f64>>) -> Result<Self> {
        let cpu = || Ok::<_, anyhow::Error>(usage::cpu(&[std::process::id()])? - usage::own_cpu()?);
        let (before, began) = (cpu()?, Instant::now());
        let peak_mib = work()?;
        Ok(Self { time: began.elapsed(), cpu: cpu()?.saturating_sub(before), peak_mib })
    }

    fn print(&self, work: &str, count: u64) {
        let rate = count as f64 / self.time.as_secs_f64();
        let cpu = self.cpu.as_secs_f64() * 1e6 / count as f64;
        let peak = self.peak_mib.map_or(String::new(), |peak| format!("{peak:.0}"));
        println!("| {work} | {count} | {rate:.0} | {cpu:.0} | {peak} |");
    }
}

/// Drains a backlog, and returns its events' numbers too.
fn consume(rig: &mut Rig, cell: &Cell, events: &Events, count: u64) -> Result<(Cost, Vec<u64>)> {
    let backlog = rig.feed.fill(cell, events, count)?;
    let cost = Cost::of(|| {
        backlog.gate.open()?;
        rig.await_drained(&backlog.ends).map(|()| None)
    })?;
    Ok((cost, backlog.numbers))
}

/// Runs a command until the consumer has applied all of it.
fn operate(site: &Site, name: &str, arguments: &[&str], count: u64) -> Result<()> {
    let cost = Cost::of(|| {
        let mut command = site.hookgate(name);
        command.args(arguments).args(["--source", "crm0", "--json"]).env("RUST_LOG", "warn");
        let (mut child, mut peak) = (command.stdout(Stdio::piped()).spawn()?, None);
        while child.try_wait()?.is_none() {
            peak = usage::peak_memory_mib(&[child.id()]).ok().or(peak);
            std::thread::sleep(Duration::from_millis(50));
        }
        let report: serde_json::Value = serde_json::from_slice(&child.wait_with_output()?.stdout)?;
        let is_done = report["complete"] == true && report["sent"].as_u64() >= Some(count);
        ensure!(is_done, "{name} reported {report}");
        Ok(peak)
    })?;
    cost.print(name, count);
    Ok(())
}

pub fn fill_letters(site: &Site, count: u64) -> Result<()> {
    site.database.execute(&include_str!("fill_letters.sql").replace(":round", &count.to_string()))
}

fn rates(site: &Site, config: &Table, count: u64) -> Result<()> {
    // The worst case: every event was misread, and each is in a row of its own.
    let mut mended = config.clone();
    mended["sources"]["crm0"]["state"] = "".into();
    fs::write(&site.config, mended.to_string())?;
    operate(site, "rebuild", &[], count)?;
    fs::write(&site.config, config.to_string())?;

    let path = site.config.with_extension("jsonl");
    let mut file = std::io::BufWriter::new(fs::File::create(&path)?);
    let mut rng = fastrand::Rng::with_seed(count);
    for _ in 0..count {
        writeln!(file, "{}", filler::line_to_import(&mut rng))?;
    }
    file.flush()?;
    operate(site, "import", &["--records", &path.to_string_lossy()], count)?;

    fill_letters(site, count)?;
    operate(site, "dead-letters", &["redrive", "--all"], count)
}

fn latencies(site: &Site, admin: &str, event: &str, record: &str) -> Result<()> {
    let command = |name: &str, id: Option<&str>| {
        let output = site.hookgate(name).args(id).output()?;
        ensure!(output.status.success(), "{name} failed: {output:?}");
        Ok(())
    };
    let page = |query: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(admin)?, String::new());
        let head = format!("Authorization: Bearer {TOKEN}\r\nHost: localhost\r\nConnection: close");
        stream
            .write_all(format!("GET /console/api?{query} HTTP/1.1\r\n{head}\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.starts_with("HTTP/1.1 200"), "the console answered {answer}");
        Ok(())
    };
    println!("\n| Question | Median ms | Slowest of {TRIES} |\n|---|---|---|");
    let time = |name: &str, ask: &dyn Fn() -> Result<()>| {
        let once =
            |_| Ok(Instant::now()).and_then(|began| ask().map(|()| began.elapsed().as_millis()));
        let mut times = (0..TRIES).map(once).collect::<Result<Vec<_>>>()?;
        times.sort_unstable();
        println!("| {name} | {} | {} |", times[TRIES / 2], times[TRIES - 1]);
        Ok::<_, anyhow::Error>(())
    };
    time("status", &|| command("status", None))?;
    time("trace, an event", &|| command("trace", Some(event)))?;
    time("trace, a record", &|| command("trace", Some(record)))?;
    time("console, sources", &|| page("view=status"))?;
    time("console, an event", &|| page(&format!("view=trace&id={event}")))?;
    time("console, a record", &|| page(&format!("view=trace&id={record}")))?;
    time("console, dead letters", &|| page("view=letters"))
}
