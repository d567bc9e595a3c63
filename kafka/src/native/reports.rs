//! Learns of delivery reports without polling for them.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use rdkafka::client::Client;
use rdkafka::{ClientContext, bindings as sys};
use tokio::sync::Notify;

use super::Owned;

/// A client's queue of delivery reports and errors.
pub(crate) struct Reports {
    queue: Owned<sys::rd_kafka_queue_t>,
    _arrived: Arc<Notify>,
}

// SAFETY: librdkafka locks a queue in every call on it.
unsafe impl Send for Reports {}
// SAFETY: as above.
unsafe impl Sync for Reports {}

impl Reports {
    /// Notifies `arrived` whenever the queue stops being empty. Drop it before its client.
    pub fn watch<C: ClientContext>(client: &Client<C>, arrived: Arc<Notify>) -> Self {
        unsafe extern "C" fn notify(_: *mut sys::rd_kafka_t, arrived: *mut c_void) {
            // SAFETY: `Reports` keeps it alive until the callback is removed.
            unsafe { &*arrived.cast::<Notify>() }.notify_one();
        }
        // SAFETY: the client is alive, and `drop` removes the callback under the queue's lock.
        let queue = unsafe {
            let queue = sys::rd_kafka_queue_get_main(client.native_ptr());
            sys::rd_kafka_queue_cb_event_enable(
                queue,
                Some(notify),
                Arc::as_ptr(&arrived).cast_mut().cast(),
            );
            Owned(queue, sys::rd_kafka_queue_destroy)
        };
        // Something may be there already.
        arrived.notify_one();
        Self { queue, _arrived: arrived }
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_length(self.queue.0) == 0 }
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.queue.0, None, ptr::null_mut()) }
    }
}
