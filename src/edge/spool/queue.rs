//! The events that wait in memory for the spool's writer, bounded in bytes.
//!
//! The budget of requests does not cover them: a request that times out gives its share back, while
//! its events stay here, since their provider may never send them again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use super::file::SpooledEvent;

/// What an entry's allocations cost besides its bytes.
const ENTRY_OVERHEAD_BYTES: u64 = 1024;

pub type Inbox = mpsc::Receiver<Request>;

pub struct Queue {
    requests: mpsc::Sender<Request>,
    used_bytes: Arc<AtomicU64>,
    max_bytes: u64,
}

pub struct Request {
    pub entries: Vec<SpooledEvent>,
    pub reply: Reply,
}

/// The request counts towards the bound until this is sent or dropped.
pub struct Reply {
    room: Room,
    kept: oneshot::Sender<bool>,
}

struct Room {
    used_bytes: Arc<AtomicU64>,
    bytes: u64,
}

impl Queue {
    pub fn new(max_bytes: u64) -> (Self, Inbox) {
        let (requests, inbox) = mpsc::channel();
        (Self { requests, used_bytes: Arc::default(), max_bytes }, inbox)
    }

    /// What will tell whether the entries were kept, or `None` if they do not fit.
    pub fn push(&self, entries: Vec<SpooledEvent>) -> Option<oneshot::Receiver<bool>> {
        let bytes: u64 = entries.iter().map(|entry| entry.bytes() + ENTRY_OVERHEAD_BYTES).sum();
        // Alone, any request fits.
        let add = |used| (used == 0 || used + bytes <= self.max_bytes).then_some(used + bytes);
        self.used_bytes.try_update(Relaxed, Relaxed, add).ok()?;
        let room = Room { used_bytes: self.used_bytes.clone(), bytes };
        let (kept, outcome) = oneshot::channel();
        // Without a writer the request is dropped, which `outcome` reports.
        let _ = self.requests.send(Request { entries, reply: Reply { room, kept } });
        Some(outcome)
    }
}

impl Reply {
    pub fn send(self, is_kept: bool) {
        // First, so that the sender's next request finds the room.
        drop(self.room);
        let _ = self.kept.send(is_kept);
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(bytes: usize) -> Vec<SpooledEvent> {
        let (topic, key, headers) = Default::default();
        vec![SpooledEvent { topic, partition: 0, key, headers, body: vec![0; bytes] }]
    }

    #[test]
    fn a_request_holds_its_room_until_the_writer_is_done_with_it() {
        let (queue, inbox) = Queue::new(100_000);
        drop(queue.push(entries(60_000)).unwrap());
        let being_written = inbox.recv().unwrap();
        assert!(queue.push(entries(60_000)).is_none());
        assert!(queue.push(entries(30_000)).is_some());

        being_written.reply.send(true);
        drop(inbox.recv());
        assert!(queue.push(entries(200_000)).is_some());
        assert!(queue.push(entries(0)).is_none());
    }
}
