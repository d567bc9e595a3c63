//! Admin requests about a consumer group.
//!
//! librdkafka 2.16 must not be left to find the group's coordinator: if a request times out during
//! that search, it frees the request twice once the coordinator is back, and aborts the process.
//! So each request goes to every broker by its ID, and all but the coordinator decline it.
//!
//! The client must be a consumer with a `group.id`. librdkafka takes that for granted when a broker
//! declines, and only a consumer makes a new cluster choose its coordinators.

use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset, TopicPartitionList, bindings as sys};

use super::Owned;
use super::request::{Answer, Request};
use super::topics::{Rights, rights};

const RETRY_AFTER: Duration = Duration::from_millis(100);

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
    let group = CString::new(group)?;
    // SAFETY: the request copies its arguments.
    let call = |client, options: *mut _, queue| unsafe {
        let request = sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), partitions.ptr());
        let mut request = Owned(request, sys::rd_kafka_ListConsumerGroupOffsets_destroy);
        sys::rd_kafka_ListConsumerGroupOffsets(client, &mut request.0, 1, options, queue);
    };
    // SAFETY: the result is copied within its counts, and before the answer is freed.
    ask_coordinator(client, timeout, call, |answer| unsafe {
        let (mut count, mut offsets) = (0, TopicPartitionList::new());
        let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(answer.0);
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
        Ok(offsets)
    })
}

/// Gives `read` the group's description, which lives only as long as that call.
fn describe_group<C: ClientContext, T: Default>(
    client: &Client<C>,
    name: &str,
    timeout: Duration,
    read: impl Fn(*const sys::rd_kafka_ConsumerGroupDescription_t) -> KafkaResult<T>,
) -> KafkaResult<T> {
    let name = CString::new(name)?;
    // SAFETY: the request copies the name.
    let call = |client, options, queue| unsafe {
        sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
        sys::rd_kafka_DescribeConsumerGroups(client, &mut name.as_ptr(), 1, options, queue);
    };
    // SAFETY: the result is read within its count, and before the answer is freed.
    ask_coordinator(client, timeout, call, |answer| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(answer.0);
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count > 0 { read(*groups) } else { Ok(T::default()) }
    })
}

/// Makes `call` to every broker, again if need be, until `read` gets the coordinator's answer.
fn ask_coordinator<C: ClientContext, T>(
    client: &Client<C>,
    timeout: Duration,
    call: impl Fn(*mut sys::rd_kafka_t, *mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    read: impl Fn(&Answer) -> KafkaResult<T>,
) -> KafkaResult<T> {
    let deadline = Instant::now() + timeout;
    let time_left = || deadline.saturating_duration_since(Instant::now());
    loop {
        let send = |broker| Request::send(client, Some(broker), time_left(), &call);
        let requests: Vec<_> = broker_ids(client, time_left())?.into_iter().map(send).collect();
        // All are waited for, so that none is under way when the client is dropped.
        let results: Vec<_> = requests.into_iter().map(|sent| read(&sent.wait()?)).collect();
        let mut failure = KafkaError::GroupListFetch(Code::CoordinatorNotAvailable);
        for result in results {
            match result {
                Err(error) if may_be_another_broker(&error) => failure = error,
                result => return result,
            }
        }
        if time_left() <= RETRY_AFTER {
            return Err(failure);
        }
        std::thread::sleep(RETRY_AFTER);
    }
}

/// Whether the error leaves open what the coordinator would say.
fn may_be_another_broker(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::NotCoordinator
                | Code::CoordinatorNotAvailable
                | Code::CoordinatorLoadInProgress
                | Code::BrokerTransportFailure
                | Code::OperationTimedOut
                | Code::TimedOutQueue
        )
    )
}

fn broker_ids<C: ClientContext>(client: &Client<C>, timeout: Duration) -> KafkaResult<Vec<i32>> {
    // SAFETY: the nodes are read within their count, and before the answer is freed.
    unsafe {
        let request = Request::send(client, None, timeout, |client, options, queue| {
            sys::rd_kafka_DescribeCluster(client, options, queue);
        });
        let (answer, mut count) = (request.wait()?, 0);
        let result = sys::rd_kafka_event_DescribeCluster_result(answer.0);
        let nodes = sys::rd_kafka_DescribeCluster_result_nodes(result, &mut count);
        Ok((0..count).map(|index| sys::rd_kafka_Node_id(*nodes.add(index))).collect())
    }
}

/// A group that does not exist yet is as good as an empty one.
fn succeeded(code: sys::rd_kafka_resp_err_t) -> KafkaResult<()> {
    match code.into() {
        Code::NoError | Code::GroupIdNotFound => Ok(()),
        code => Err(KafkaError::GroupListFetch(code)),
    }
}
