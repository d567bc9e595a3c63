//! Admin requests about topics and groups, from any kind of client.

use std::ffi::{CStr, CString};
use std::ptr;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset, TopicPartitionList, bindings as sys};

use super::Owned;

/// Waits for the answer to the admin request that `send` makes with the given options and queue.
fn ask<C: ClientContext>(
    client: &Client<C>,
    timeout: Duration,
    send: impl FnOnce(
        *mut sys::rd_kafka_t,
        *mut sys::rd_kafka_AdminOptions_t,
        *mut sys::rd_kafka_queue_t,
    ),
) -> KafkaResult<Owned<sys::rd_kafka_event_t>> {
    let (client, millis) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: every object made here is freed by its `Owned`.
    unsafe {
        let options =
            sys::rd_kafka_AdminOptions_new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned(options, sys::rd_kafka_AdminOptions_destroy);
        sys::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, ptr::null_mut(), 0);
        let queue = Owned(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy);
        send(client, options.0, queue.0);
        let event =
            Owned(sys::rd_kafka_queue_poll(queue.0, millis + 1000), sys::rd_kafka_event_destroy);
        let code = match event.0.is_null() {
            true => Code::OperationTimedOut,
            false => sys::rd_kafka_event_error(event.0).into(),
        };
        if code == Code::NoError { Ok(event) } else { Err(KafkaError::MetadataFetch(code)) }
    }
}

fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[CString],
    with_rights: bool,
    timeout: Duration,
) -> KafkaResult<Owned<sys::rd_kafka_event_t>> {
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the names outlive the call that copies them, and `ask` lends live objects.
    ask(client, timeout, |client, options, queue| unsafe {
        let topics =
            sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned(topics, sys::rd_kafka_TopicCollection_destroy);
        sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, with_rights.into());
        sys::rd_kafka_DescribeTopics(client, topics.0, options, queue);
    })
}

/// What this client may do with a resource; `None` if it is missing or the broker does not say.
type Rights = Option<Vec<sys::rd_kafka_AclOperation_t>>;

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

/// Gives `read` the group's description, which lives only as long as that call.
fn describe_group<C: ClientContext, T: Default>(
    client: &Client<C>,
    name: &str,
    timeout: Duration,
    read: impl FnOnce(*const sys::rd_kafka_ConsumerGroupDescription_t) -> KafkaResult<T>,
) -> KafkaResult<T> {
    let (name, mut count) = (CString::new(name)?, 0);
    // SAFETY: as for topics.
    unsafe {
        let event = ask(client, timeout, |client, options, queue| {
            sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            sys::rd_kafka_DescribeConsumerGroups(client, &mut name.as_ptr(), 1, options, queue);
        })?;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event.0);
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count > 0 { read(*groups) } else { Ok(T::default()) }
    }
}

pub(crate) fn group_rights<C: ClientContext>(
    client: &Client<C>,
    name: &str,
    timeout: Duration,
) -> KafkaResult<Rights> {
    // SAFETY: the description is alive, and its operations are read within their count.
    describe_group(client, name, timeout, |group| unsafe {
        let mut count = 0;
        let operations =
            sys::rd_kafka_ConsumerGroupDescription_authorized_operations(group, &mut count);
        rights(sys::rd_kafka_ConsumerGroupDescription_error(group), operations, count)
    })
}

/// The client IDs of the group's members.
pub(crate) fn group_members<C: ClientContext>(
    client: &Client<C>,
    name: &str,
    timeout: Duration,
) -> KafkaResult<Vec<String>> {
    // SAFETY: the description is alive, and its members are copied within their count.
    describe_group(client, name, timeout, |group| unsafe {
        succeeded(sys::rd_kafka_error_code(sys::rd_kafka_ConsumerGroupDescription_error(group)))?;
        let client_id = |index| {
            let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
            CStr::from_ptr(sys::rd_kafka_MemberDescription_client_id(member))
                .to_string_lossy()
                .into()
        };
        Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(group)).map(client_id).collect())
    })
}

/// The group's offsets as they are now, whatever transactions are open.
pub(crate) fn group_offsets<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    partitions: &TopicPartitionList,
    timeout: Duration,
) -> KafkaResult<TopicPartitionList> {
    let (group, mut count, mut offsets) = (CString::new(group)?, 0, TopicPartitionList::new());
    // SAFETY: the request copies its arguments, and the result is copied before the event is freed.
    unsafe {
        let event = ask(client, timeout, |client, options, queue| {
            let request =
                sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), partitions.ptr());
            let mut request = Owned(request, sys::rd_kafka_ListConsumerGroupOffsets_destroy);
            sys::rd_kafka_ListConsumerGroupOffsets(client, &mut request.0, 1, options, queue);
        })?;
        let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(event.0);
        let groups = sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
        for group in (0..count).map(|index| *groups.add(index)) {
            succeeded(sys::rd_kafka_error_code(sys::rd_kafka_group_result_error(group)))?;
            let Some(list) = sys::rd_kafka_group_result_partitions(group).as_ref() else {
                continue;
            };
            for element in (0..list.cnt as usize).map(|index| &*list.elems.add(index)) {
                succeeded(element.err)?;
                let topic = CStr::from_ptr(element.topic).to_string_lossy();
                let offset = Offset::from_raw(element.offset);
                offsets.add_partition(&topic, element.partition).set_offset(offset)?;
            }
        }
    }
    Ok(offsets)
}

/// A group that does not exist yet is as good as an empty one.
fn succeeded(code: sys::rd_kafka_resp_err_t) -> KafkaResult<()> {
    match code.into() {
        Code::NoError | Code::GroupIdNotFound => Ok(()),
        code => Err(KafkaError::GroupListFetch(code)),
    }
}

/// # Safety
/// `error` is null or live, and `operations` is null or has `count` items.
unsafe fn rights(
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
