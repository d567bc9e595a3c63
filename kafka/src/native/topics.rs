//! Admin requests about topics, from any kind of client.

use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, bindings as sys};

use super::Owned;
use super::request::{Answer, Request};

fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[CString],
    with_rights: bool,
    timeout: Duration,
) -> KafkaResult<Answer> {
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the names outlive the call that copies them, and `send` lends live objects.
    Request::send(client, None, timeout, |client, options, queue| unsafe {
        let topics =
            sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned(topics, sys::rd_kafka_TopicCollection_destroy);
        sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, with_rights.into());
        sys::rd_kafka_DescribeTopics(client, topics.0, options, queue);
    })
    .wait()
}

/// What this client may do with a resource; `None` if it is missing or the broker does not say.
pub(super) type Rights = Option<Vec<sys::rd_kafka_AclOperation_t>>;

pub(crate) fn topic_rights<C: ClientContext>(
    client: &Client<C>,
    name: &str,
    timeout: Duration,
) -> KafkaResult<Rights> {
    let event = describe_topics(client, &[CString::new(name)?], true, timeout)?;
    let mut count = 0;
    // SAFETY: the result is read within its count, and before the event is freed.
    unsafe {
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let Some(topic) = (count > 0).then(|| *topics) else { return Ok(None) };
        let operations = sys::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        rights(sys::rd_kafka_TopicDescription_error(topic), operations, count)
    }
}

/// # Safety
/// `error` is null or live, and `operations` is null or has `count` items.
pub(super) unsafe fn rights(
    error: *const sys::rd_kafka_error_t,
    operations: *const sys::rd_kafka_AclOperation_t,
    count: usize,
) -> KafkaResult<Rights> {
    // SAFETY: the caller's promise.
    unsafe {
        match sys::rd_kafka_error_code(error).into() {
            Code::NoError if operations.is_null() => Ok(None),
            Code::NoError => Ok(Some(std::slice::from_raw_parts(operations, count).to_vec())),
            Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed => Ok(Some(Vec::new())),
            Code::UnknownTopicOrPartition | Code::GroupIdNotFound => Ok(None),
            code => Err(KafkaError::MetadataFetch(code)),
        }
    }
}

/// Each topic's ID, which changes when it is deleted and made again; `None` for a missing topic.
pub(crate) fn topic_ids<C: ClientContext>(
    client: &Client<C>,
    names: &[&str],
    timeout: Duration,
) -> KafkaResult<Vec<Option<String>>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let c_names = names.iter().map(|name| CString::new(*name)).collect::<Result<Vec<_>, _>>()?;
    let event = describe_topics(client, &c_names, false, timeout)?;
    // SAFETY: what the result lends is copied before the event is freed.
    unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let mut ids = vec![None; names.len()];
        for description in (0..count).map(|index| *descriptions.add(index)) {
            match sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(description)).into()
            {
                Code::NoError => {}
                Code::UnknownTopicOrPartition => continue,
                code => return Err(KafkaError::MetadataFetch(code)),
            }
            let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(description));
            let id =
                sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(description));
            if let Some(index) = c_names.iter().position(|asked| asked.as_c_str() == name) {
                ids[index] = Some(CStr::from_ptr(id).to_string_lossy().into_owned());
            }
        }
        Ok(ids)
    }
}
