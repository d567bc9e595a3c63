//! One admin request, from sending it to its answer.

use std::marker::PhantomData;
use std::ptr;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, bindings as sys};

use super::Owned;

pub(super) type Answer = Owned<sys::rd_kafka_event_t>;

#[must_use = "librdkafka cannot safely destroy a client that has a request under way"]
pub(super) struct Request<'a> {
    queue: Owned<sys::rd_kafka_queue_t>,
    timeout_ms: i32,
    client: PhantomData<&'a ()>,
}

impl<'a> Request<'a> {
    /// `call` makes the request, with the options and the queue that it is lent. Without a
    /// `broker`, librdkafka chooses one.
    pub fn send<C: ClientContext>(
        client: &'a Client<C>,
        broker: Option<i32>,
        timeout: Duration,
        call: impl FnOnce(
            *mut sys::rd_kafka_t,
            *mut sys::rd_kafka_AdminOptions_t,
            *mut sys::rd_kafka_queue_t,
        ),
    ) -> Self {
        let (client, timeout_ms) = (client.native_ptr(), timeout.as_millis() as i32);
        let any = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
        // SAFETY: every object made here is freed by its `Owned`, while the client is borrowed.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(client, any);
            let options = Owned(options, sys::rd_kafka_AdminOptions_destroy);
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options.0,
                timeout_ms,
                ptr::null_mut(),
                0,
            );
            if let Some(broker) = broker {
                sys::rd_kafka_AdminOptions_set_broker(options.0, broker, ptr::null_mut(), 0);
            }
            let queue = Owned(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy);
            call(client, options.0, queue.0);
            Self { queue, timeout_ms, client: PhantomData }
        }
    }

    /// librdkafka answers by itself when the timeout has passed.
    pub fn wait(self) -> KafkaResult<Answer> {
        // Describing a group takes two steps, and each gets the whole timeout.
        let limit_ms = 2 * self.timeout_ms + 1000;
        // SAFETY: the queue is alive, and the event is freed by its `Owned`.
        unsafe {
            let event = sys::rd_kafka_queue_poll(self.queue.0, limit_ms);
            let event = Owned(event, sys::rd_kafka_event_destroy);
            let code = match event.0.is_null() {
                true => Code::OperationTimedOut,
                false => sys::rd_kafka_event_error(event.0).into(),
            };
            if code == Code::NoError { Ok(event) } else { Err(KafkaError::MetadataFetch(code)) }
        }
    }
}
