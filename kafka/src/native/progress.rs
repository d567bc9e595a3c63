//! How far a consumer has read one partition, from librdkafka's memory.

use std::ffi::CString;

use rdkafka::client::{Client, ClientContext};
use rdkafka::{Offset, TopicPartitionList, bindings as sys};

use crate::Partition;

/// The consumer's position, which also passes transaction markers, and the partition's end.
pub(crate) fn known_progress(
    client: &Client<impl ClientContext>,
    (topic, partition): &Partition,
) -> (Option<i64>, Option<i64>) {
    let Ok(name) = CString::new(&topic[..]) else { return (None, None) };
    let (mut list, mut low, mut high) = (TopicPartitionList::with_capacity(1), -1, -1);
    list.add_partition(topic, *partition);
    // SAFETY: every pointer outlives the calls, which keep none. On an error they set nothing.
    unsafe {
        sys::rd_kafka_position(client.native_ptr(), list.ptr());
        sys::rd_kafka_get_watermark_offsets(
            client.native_ptr(),
            name.as_ptr(),
            *partition,
            &mut low,
            &mut high,
        );
    }
    let position =
        if let Offset::Offset(offset) = list.elements()[0].offset() { Some(offset) } else { None };
    (position, (high >= 0).then_some(high))
}
