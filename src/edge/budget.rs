//! Bounds the bytes in flight.
//!
//! Anyone can start an upload, and only a whole body can be verified. So when the budget runs out,
//! the upload that has held the most for the longest is dropped, and strangers cannot sit on it.

use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use prometheus::IntGauge;

use super::rejection::Rejection;

pub struct Budget {
    limit: usize,
    accounts: Mutex<Accounts>,
    gauge: IntGauge,
}

#[derive(Default)]
struct Accounts {
    used: usize,
    last_id: u64,
    uploads: HashMap<u64, Account>,
}

struct Account {
    bytes: usize,
    began: Instant,
    eviction: Arc<Eviction>,
}

#[derive(Default)]
struct Eviction {
    has_come: AtomicBool,
    waker: AtomicWaker,
}

/// The share of bytes that anyone may have sent.
pub struct Upload {
    budget: Arc<Budget>,
    id: u64,
    eviction: Arc<Eviction>,
}

/// The share of an authentic request, which nothing takes away.
pub struct Share<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize, gauge: IntGauge) -> Self {
        Self { limit, accounts: Mutex::default(), gauge }
    }

    pub fn upload(self: &Arc<Self>) -> Upload {
        let mut accounts = self.accounts.lock();
        accounts.last_id += 1;
        let (id, eviction) = (accounts.last_id, Arc::<Eviction>::default());
        accounts
            .uploads
            .insert(id, Account { bytes: 0, began: Instant::now(), eviction: eviction.clone() });
        Upload { budget: self.clone(), id, eviction }
    }

    pub fn share(&self, bytes: usize) -> Result<Share<'_>, Rejection> {
        // Alone, any request fits.
        let bytes = bytes.min(self.limit);
        let mut accounts = self.accounts.lock();
        accounts.used += bytes;
        let fits = self.settle(&mut accounts);
        drop(accounts);
        let share = Share { budget: self, bytes };
        if fits { Ok(share) } else { Err(Rejection::Full) }
    }

    /// Evicts uploads until the rest fit, and returns whether they do.
    fn settle(&self, accounts: &mut Accounts) -> bool {
        if accounts.used > self.limit {
            let now = Instant::now();
            let cost = |account: &Account| account.bytes as u128 * (now - account.began).as_nanos();
            let mut worst: BinaryHeap<_> =
                accounts.uploads.iter().map(|(id, account)| (cost(account), *id)).collect();
            // With some room to spare, or a flood would have them ranked again for every read.
            while accounts.used > self.limit - self.limit / 16
                && let Some(account) = worst.pop().and_then(|(_, id)| accounts.uploads.remove(&id))
            {
                accounts.used -= account.bytes;
                account.eviction.has_come.store(true, Ordering::Release);
                account.eviction.waker.wake();
            }
        }
        self.gauge.set(accounts.used as i64);
        accounts.used <= self.limit
    }

    fn release(&self, bytes: impl FnOnce(&mut Accounts) -> usize) {
        let mut accounts = self.accounts.lock();
        accounts.used -= bytes(&mut accounts);
        self.gauge.set(accounts.used as i64);
    }
}

impl Upload {
    pub fn grow(&self, bytes: usize) -> Result<(), Rejection> {
        let mut accounts = self.budget.accounts.lock();
        accounts.uploads.get_mut(&self.id).ok_or(Rejection::Full)?.bytes += bytes;
        accounts.used += bytes;
        self.budget.settle(&mut accounts);
        accounts.uploads.get(&self.id).map(drop).ok_or(Rejection::Full)
    }

    /// Its bytes count as held from now on.
    pub fn renew(&self) {
        if let Some(account) = self.budget.accounts.lock().uploads.get_mut(&self.id) {
            account.began = Instant::now();
        }
    }

    pub fn poll_evicted(&self, context: &mut Context<'_>) -> Poll<()> {
        self.eviction.waker.register(context.waker());
        if self.eviction.has_come.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.budget.release(|accounts| {
            accounts.uploads.remove(&self.id).map_or(0, |account| account.bytes)
        });
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.budget.release(|_| self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn authentic_requests_push_out_uploads_but_not_each_other() {
        let gauge = IntGauge::new("bytes", "in flight").unwrap();
        let budget = Arc::new(Budget::new(100, gauge.clone()));
        let (large, small) = (budget.upload(), budget.upload());
        large.grow(80).unwrap();
        small.grow(10).unwrap();

        let share = budget.share(60).unwrap();
        assert_eq!(large.grow(1), Err(Rejection::Full));
        assert_eq!(small.grow(1), Ok(()));
        assert!(budget.share(60).is_err());

        drop((large, small, share));
        assert_eq!(gauge.get(), 0);
    }
}
