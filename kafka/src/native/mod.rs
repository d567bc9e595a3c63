//! The parts of librdkafka that its Rust wrapper does not reach.
#![allow(unsafe_code)]

mod groups;
mod headers;
mod progress;
mod reports;
mod request;
mod topics;

use std::ptr;

pub(crate) use groups::{group_members, group_offsets, group_rights};
pub(crate) use headers::raw_headers;
pub(crate) use progress::known_progress;
use rdkafka::bindings as sys;
pub(crate) use reports::Reports;
pub(crate) use topics::{topic_ids, topic_rights};

/// The partition that Java's producer would choose.
pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
    let (topic, opaque) = (ptr::null(), ptr::null_mut());
    // SAFETY: this partitioner reads only the key's bytes.
    unsafe {
        sys::rd_kafka_msg_partitioner_murmur2(
            topic,
            key.as_ptr().cast(),
            key.len(),
            partitions,
            opaque,
            opaque,
        )
    }
}

/// Frees a librdkafka object when it goes out of scope.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer is ours alone, and is paired with its own destructor.
            unsafe { self.1(self.0) }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_spread_over_all_partitions_and_no_others() {
        let mut used: Vec<_> =
            (0..200).map(|n| super::partition_of(format!("k{n}").as_bytes(), 5)).collect();
        used.sort();
        used.dedup();
        assert_eq!(used, [0, 1, 2, 3, 4]);
    }
}
