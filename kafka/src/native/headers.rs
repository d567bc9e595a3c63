//! Reads a message's headers as bytes. rdkafka's own iterator panics on a name that is not UTF-8.

use std::ffi::CStr;
use std::ptr;

use rdkafka::bindings as sys;
use rdkafka::message::BorrowedMessage;

/// Each name and value. A null value is empty.
pub(crate) fn raw_headers<'a>(
    message: &'a BorrowedMessage<'_>,
) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let mut headers = ptr::null_mut();
    // SAFETY: the message is alive. `headers` stays null if it has none.
    let count = unsafe {
        sys::rd_kafka_message_headers(message.ptr(), &mut headers);
        if headers.is_null() { 0 } else { sys::rd_kafka_header_cnt(headers) }
    };
    (0..count).map(move |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the index is within the count, and the message owns what is lent for `'a`.
        unsafe {
            sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
            let value = match value.is_null() {
                true => &[][..],
                false => std::slice::from_raw_parts(value.cast(), size),
            };
            (CStr::from_ptr(name).to_bytes(), value)
        }
    })
}
