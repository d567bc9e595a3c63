//! Keeps events on disk while Kafka does not confirm them, for providers that never retry.

mod drain;
mod file;
mod queue;

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use hookgate_core::config::Config;
use hookgate_core::source::Event;
use hookgate_core::throttle::Throttle;
use hookgate_kafka::Topic;
use parking_lot::Mutex;

use super::link::Link;
use super::metrics::Metrics;
use super::route::Route;
use file::{SpoolFile, SpooledEvent, lacks_space};
use queue::{Inbox, Queue};

const EXTENSION: &str = "redb";

pub struct Spool {
    queue: Queue,
    disk: Arc<Disk>,
}

struct Disk {
    file: Mutex<SpoolFile>,
    /// A copy of the file's count, since its lock is held through each fsync.
    stored_bytes: AtomicU64,
    max_bytes: u64,
    metrics: Arc<Metrics>,
    error_log: Throttle,
}

impl Spool {
    /// `None` if no source spools, and no earlier config has left a spool to drain.
    pub fn open(config: &Config, link: &Arc<Link>, metrics: &Arc<Metrics>) -> Result<Option<Self>> {
        let directory =
            std::path::absolute(config.origin.directory().join(&config.edge.spool_dir))?;
        let is_wanted = config.sources.iter().any(|source| source.spool);
        if !is_wanted && !has_files(&directory) {
            return Ok(None);
        }
        let unfit = || format!("cannot use {} as the spool (edge.spool_dir)", directory.display());
        let mut file = claim_free_file(&directory).with_context(unfit)?;
        let loaded = match file.load() {
            Err(error) if !lacks_space(&error) => return Err(error.context(unfit())),
            // A full disk is no reason to refuse the events that Kafka would take.
            loaded => loaded,
        };
        if file.count > 0 {
            tracing::info!(events = file.count, "the spool has events from an earlier run");
        }
        let max_bytes = config.edge.spool_max.as_u64();
        metrics.spool.max_bytes.set(max_bytes as i64);
        let disk = Arc::new(Disk {
            stored_bytes: file.bytes.into(),
            file: Mutex::new(file),
            max_bytes,
            metrics: metrics.clone(),
            error_log: Throttle::new(),
        });
        disk.report(loaded);

        let (queue, inbox) = Queue::new(config.edge.max_in_flight.as_u64());
        let (writer, drainer, link) = (disk.clone(), disk.clone(), link.clone());
        std::thread::spawn(move || writer.write_for_ever(&inbox));
        std::thread::spawn(move || drain::drain_for_ever(&drainer, &link, &directory));
        Ok(Some(Self { queue, disk }))
    }

    pub fn has_room(&self) -> bool {
        self.disk.stored_bytes.load(Relaxed) < self.disk.max_bytes / 100 * 99
    }

    /// Whether all the events are fsynced.
    pub async fn keep(&self, route: &Route, events: &[Event<'_>]) -> bool {
        let entry = |event: &Event<'_>| {
            let mut headers = Vec::new();
            event.envelope.write_headers(&route.topics.source, |name, value| {
                headers.push((name.into(), value.into()))
            });
            SpooledEvent {
                topic: route.topics.name(Topic::Raw).into(),
                partition: route.partition(event),
                key: event.envelope.key().into(),
                headers,
                body: event.body.to_vec(),
            }
        };
        let Some(kept) = self.queue.push(events.iter().map(entry).collect()) else {
            let cause = "edge.max_in_flight bytes are waiting for the disk, so events are refused";
            self.disk.note_error(&anyhow::anyhow!(cause));
            return false;
        };
        kept.await.unwrap_or(false)
    }
}

impl Disk {
    /// Requests that arrive during one fsync share the next.
    fn write_for_ever(&self, inbox: &Inbox) {
        while let Ok(first) = inbox.recv() {
            let mut file = self.file.lock();
            let (mut entries, mut replies, mut bytes) = (Vec::new(), Vec::new(), file.bytes);
            let mut is_full = false;
            for request in [first].into_iter().chain(inbox.try_iter()) {
                let with_it = bytes + request.entries.iter().map(SpooledEvent::bytes).sum::<u64>();
                if with_it <= self.max_bytes {
                    bytes = with_it;
                    entries.extend(request.entries);
                    replies.push(request.reply);
                } else {
                    is_full = true;
                }
            }
            let written = if entries.is_empty() { Ok(()) } else { file.append(&entries) };
            drop(file);
            let kept = written.is_ok();
            self.metrics.spool.written.inc_by(if kept { entries.len() as u64 } else { 0 });
            self.report(written.and_then(|()| {
                anyhow::ensure!(!is_full, "it has reached edge.spool_max, so events are refused");
                Ok(())
            }));
            drop(entries);
            replies.into_iter().for_each(|reply| reply.send(kept));
        }
    }

    /// Publishes the file's counts, and notes an error.
    fn report(&self, result: Result<()>) {
        let (metrics, file) = (&self.metrics.spool, self.file.lock());
        self.stored_bytes.store(file.bytes, Relaxed);
        metrics.events.set(file.count as i64);
        metrics.bytes.set(file.bytes as i64);
        if let Err(error) = result {
            self.note_error(&error);
        }
    }

    /// Takes no lock, so that requests can call it while the disk hangs.
    fn note_error(&self, error: &anyhow::Error) {
        self.metrics.spool.errors.inc();
        if self.error_log.allows() {
            tracing::error!("spool: {error:#}");
        }
    }
}

fn has_files(directory: &Path) -> bool {
    let mut paths =
        std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.any(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
}

/// Edges that share a directory each take a file of their own.
fn claim_free_file(directory: &Path) -> Result<SpoolFile> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut claims =
        (0..).map(|slot| SpoolFile::claim(&directory.join(format!("{slot}.{EXTENSION}"))));
    claims.find_map(Result::transpose).expect("the slots have no end")
}
