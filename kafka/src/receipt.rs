//! Lets a sender wait for all the messages that it has sent.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

/// Tracks the messages that were sent with it.
#[derive(Default)]
pub struct Receipt(Arc<Outstanding>);

/// One message's part in a receipt. Dropping it fails the message.
pub(crate) struct Ticket(Option<Arc<Outstanding>>);

#[derive(Default)]
struct Outstanding {
    count: AtomicUsize,
    error: OnceLock<Box<KafkaError>>,
    waker: AtomicWaker,
    is_abandoned: AtomicBool,
}

impl Receipt {
    pub(crate) fn ticket(&self) -> Ticket {
        self.0.count.fetch_add(1, Ordering::AcqRel);
        Ticket(Some(self.0.clone()))
    }

    /// Ends when Kafka has confirmed every message, or at the first that fails. A message that
    /// fails, or is not waited for, may be stored all the same.
    pub async fn confirmed(self) -> KafkaResult<()> {
        poll_fn(|context| {
            self.0.waker.register(context.waker());
            // The count first: an error is recorded before its message stops counting.
            let outstanding = self.0.count.load(Ordering::Acquire);
            match self.0.error.get() {
                Some(error) => Poll::Ready(Err(KafkaError::clone(error))),
                None if outstanding == 0 => Poll::Ready(Ok(())),
                None => Poll::Pending,
            }
        })
        .await
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.0.is_abandoned.store(true, Ordering::Relaxed);
    }
}

impl Ticket {
    /// Whether its receipt has been dropped.
    pub fn is_abandoned(&self) -> bool {
        self.0.as_ref().is_none_or(|outstanding| outstanding.is_abandoned.load(Ordering::Relaxed))
    }

    pub fn settle(mut self, error: Option<&KafkaError>) {
        let Some(outstanding) = self.0.take() else { return };
        if let Some(error) = error {
            outstanding.error.get_or_init(|| Box::new(error.clone()));
        }
        if outstanding.count.fetch_sub(1, Ordering::AcqRel) == 1 || error.is_some() {
            outstanding.waker.wake();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.0.is_some() {
            let dropped = KafkaError::MessageProduction(RDKafkaErrorCode::PurgeQueue);
            Self(self.0.take()).settle(Some(&dropped));
        }
    }
}
