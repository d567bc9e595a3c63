//! Moves spooled events to Kafka: this edge's own, and those that a stopped edge left behind.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hookgate_kafka::{Headers, Message, Receipt, Spreads};
use parking_lot::Mutex;

use super::file::{SpoolFile, SpooledEvent};
use super::{Disk, EXTENSION};
use crate::edge::link::Link;

const EVERY: Duration = Duration::from_millis(500);
const CHUNK_BYTES: u64 = 4 << 20;

pub fn drain_for_ever(disk: &Disk, link: &Link, directory: &Path) {
    loop {
        if link.is_up() {
            let drained = drain(disk, link, &disk.file).and_then(|()| adopt(disk, link, directory));
            disk.report(drained);
        }
        std::thread::sleep(EVERY);
    }
}

fn adopt(disk: &Disk, link: &Link, directory: &Path) -> Result<()> {
    for entry in std::fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == EXTENSION)
            && let Some(file) = SpoolFile::claim(&path)?
        {
            let file = Mutex::new(file);
            drain(disk, link, &file)?;
            file.lock().remove(&[])?;
        }
    }
    Ok(())
}

/// One pass. An entry that Kafka refuses stays for the next, and holds up no other.
fn drain(disk: &Disk, link: &Link, file: &Mutex<SpoolFile>) -> Result<()> {
    file.lock().load()?;
    let mut first_id = 0;
    while file.lock().count > 0 {
        let chunk = file.lock().read(first_id, CHUNK_BYTES)?;
        let Some((last_id, _)) = chunk.last() else { break };
        first_id = last_id + 1;
        let Some(receipts) = link.with_pool(|pool, spreads| {
            let send = |(_, entry): &(u64, SpooledEvent)| {
                let receipt = Receipt::default();
                pool.send([message_of(entry, spreads)], &receipt);
                receipt
            };
            chunk.iter().map(send).collect::<Vec<_>>()
        }) else {
            break;
        };
        let mut confirmed = Vec::new();
        for (item, receipt) in chunk.into_iter().zip(receipts) {
            match futures_executor::block_on(receipt.confirmed()) {
                Ok(()) => confirmed.push(item),
                Err(error) => disk.report(Err(anyhow::anyhow!(
                    "Kafka did not take an event for {}: {error}",
                    item.1.topic
                ))),
            }
        }
        disk.metrics.spool.drained.inc_by(confirmed.len() as u64);
        let removed = file.lock().remove(&confirmed);
        disk.report(removed);
    }
    Ok(())
}

fn message_of<'a>(entry: &'a SpooledEvent, spreads: &Spreads) -> Message<'a> {
    let mut headers = Headers::default();
    entry.headers.iter().for_each(|(name, value)| headers.put(name, value));
    Message {
        topic: &entry.topic,
        partition: spreads.partition_of(&entry.topic, &entry.key),
        key: &entry.key,
        value: Some(&entry.body),
        headers,
    }
}
