//! The hand-over between two stages, where batches form: the taker gets all that has piled up
//! while it was busy, and does not wait for more.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::delivery::Delivery;

pub struct Conveyor<'a> {
    max_deliveries: usize,
    max_bytes: usize,
    load: Mutex<Load<'a>>,
    moved: Condvar,
}

#[derive(Default)]
struct Load<'a> {
    deliveries: Vec<Delivery<'a>>,
    bytes: usize,
    is_awaited: bool,
    closed: bool,
}

impl<'a> Conveyor<'a> {
    pub fn new(max_deliveries: usize, max_bytes: usize) -> Self {
        Self { max_deliveries, max_bytes, load: Mutex::default(), moved: Condvar::new() }
    }

    /// Waits until they fit, or the conveyor is empty. Once it is closed they are dropped.
    pub fn put(&self, deliveries: &mut Vec<Delivery<'a>>) {
        let bytes: usize = deliveries.iter().map(Delivery::bytes).sum();
        let mut load = self.load.lock();
        self.moved.wait_while(&mut load, |load| {
            let fits = load.deliveries.len() + deliveries.len() <= self.max_deliveries
                && load.bytes + bytes <= self.max_bytes;
            !(fits || load.deliveries.is_empty() || load.closed)
        });
        if load.closed {
            return deliveries.clear();
        }
        load.bytes += bytes;
        load.deliveries.append(deliveries);
        self.moved.notify_all();
    }

    /// All that is there, which is nothing if `patience` runs out; `None` once closed and empty.
    pub fn take(&self, patience: Duration) -> Option<Vec<Delivery<'a>>> {
        let mut load = self.load.lock();
        load.is_awaited = true;
        self.moved.notify_all();
        self.moved.wait_while_for(
            &mut load,
            |load| load.deliveries.is_empty() && !load.closed,
            patience,
        );
        (load.bytes, load.is_awaited) = (0, false);
        self.moved.notify_all();
        let deliveries = std::mem::take(&mut load.deliveries);
        (!deliveries.is_empty() || !load.closed).then_some(deliveries)
    }

    pub fn is_nearly_empty(&self) -> bool {
        let load = self.load.lock();
        load.deliveries.len() < self.max_deliveries / 16 && load.bytes < self.max_bytes / 16
    }

    /// Waits until the taker has done all its work, for at most `patience`.
    pub fn await_idle_taker(&self, patience: Duration) {
        let is_busy =
            |load: &mut Load<'_>| !(load.is_awaited && load.deliveries.is_empty() || load.closed);
        self.moved.wait_while_for(&mut self.load.lock(), is_busy, patience);
    }

    pub fn close(&self) {
        self.load.lock().closed = true;
        self.moved.notify_all();
    }
}
