//! A thread for calls that may never return.

use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

type Call = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first call, and ends when this is dropped.
pub(crate) struct Worker {
    name: &'static str,
    calls: Mutex<Option<mpsc::Sender<Call>>>,
}

impl Worker {
    pub fn named(name: &'static str) -> Self {
        Self { name, calls: Mutex::default() }
    }

    /// `None` if `call` does not return in time, or no thread can be started. A thread that is
    /// late is left behind, so that no later call waits for it.
    pub fn run<T: Send + 'static>(
        &self,
        timeout: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let mut slot = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        let calls = slot.take().or_else(|| self.start())?;
        let (reply, result) = mpsc::channel();
        calls.send(Box::new(move || drop(reply.send(call())))).ok()?;
        let result = result.recv_timeout(timeout).ok()?;
        *slot = Some(calls);
        Some(result)
    }

    fn start(&self) -> Option<mpsc::Sender<Call>> {
        let (calls, inbox) = mpsc::channel::<Call>();
        let thread = std::thread::Builder::new().name(self.name.into());
        thread.spawn(move || inbox.into_iter().for_each(|call| call())).ok()?;
        Some(calls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_share_a_thread_until_one_hangs() {
        let worker = Worker::named("test");
        let thread =
            || worker.run(Duration::from_secs(60), || std::thread::current().id()).unwrap();
        let first = thread();
        assert_eq!(thread(), first);

        let (_held, never) = mpsc::channel::<()>();
        assert_eq!(worker.run(Duration::from_millis(10), move || never.recv()), None);
        assert_ne!(thread(), first);
    }
}
