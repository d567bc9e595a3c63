//! The first stage: reads the raw topics into the schedule's queues.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use hookgate_core::envelope::{Effect, Envelope, EnvelopeError};
use hookgate_kafka::{Kafka, Partition, Reader, Topic, headers_of};
use hookgate_store::micros_of;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::board::Board;
use crate::delivery::{Class, Delivery, Lane};
use crate::failure::Failure;
use crate::filter::Filter;
use crate::schedule::Arrivals;
use crate::signals::Interrupt;

const IDLE: Duration = Duration::from_millis(50);
const CHUNK_DELIVERIES: usize = 256;
const CHUNK_BYTES: usize = 1 << 20;
/// A fetch costs the broker as much as a write, and more for each partition that it names. So after
/// one that brought a trickle, the next waits for more to gather.
const REST: Duration = Duration::from_millis(4);
const REST_FOR_A_LANE: Duration = Duration::from_micros(80);
const LONGEST_REST: Duration = Duration::from_millis(50);

pub fn fetch<'a>(
    (kafka, filter): (&Kafka, &Filter),
    lanes: &'a [Lane],
    board: &Board<'a>,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let raw = |lane: &Lane| -> Partition { kafka.partition(Topic::Raw, lane.key()) };
    let partitions: Vec<_> = lanes.iter().map(raw).collect();
    let by_partition: HashMap<_, _> =
        partitions.iter().map(|(topic, partition)| (&topic[..], *partition)).zip(lanes).collect();
    let reader = Reader::paced(kafka)?;
    reader.assign(partitions.iter().zip(lanes.iter().map(Lane::start)))?;
    let has_unread = |lane: &Lane, next: i64| {
        let (position, end) = reader.known_progress(&raw(lane));
        position.unwrap_or(next).max(next) < end.unwrap_or(lane.first_end)
    };

    let (mut chunk, mut orders, mut has_room) = (Vec::new(), Vec::new(), true);
    let rest = LONGEST_REST.min(REST + REST_FOR_A_LANE * lanes.len() as u32);
    // Since the reader last had nothing at hand.
    let mut fetched_bytes = 0;
    while !interrupt.has_fired() {
        let mut is_drained = false;
        let (began, mut idle, mut bytes) = (Instant::now(), Duration::ZERO, 0);
        while has_room && chunk.len() < CHUNK_DELIVERIES && bytes < CHUNK_BYTES {
            let message = reader.poll(if chunk.is_empty() { IDLE } else { Duration::ZERO })?;
            if chunk.is_empty() {
                idle = began.elapsed();
            }
            let Some(message) = message else {
                is_drained = true;
                break;
            };
            bytes += message.payload_len();
            chunk
                .push(delivery_of(by_partition[&(message.topic(), message.partition())], &message));
        }
        filter.mark_duplicates(&mut chunk);
        let now_us = micros_of(SystemTime::now());
        let arrivals = Arrivals { deliveries: &mut chunk, idle, now_us, has_unread: &has_unread };
        has_room = board.admit(arrivals, &mut orders);

        let (mut shut, mut opened) = (Vec::new(), Vec::new());
        for (lane, start) in orders.drain(..) {
            match start {
                Some(offset) => opened.push((raw(lane), offset)),
                None => shut.push(raw(lane)),
            }
        }
        reader.stop_reading(&shut)?;
        reader.also_read(opened.iter().map(|(partition, offset)| (partition, *offset)))?;
        fetched_bytes += bytes;
        if is_drained && (1..CHUNK_BYTES / 2).contains(&std::mem::take(&mut fetched_bytes)) {
            std::thread::sleep(rest);
        }
    }
    Ok(())
}

/// A message that the edge did not write becomes a dead letter.
fn delivery_of<'a>(lane: &'a Lane, message: &BorrowedMessage<'_>) -> Delivery<'a> {
    let sent_us = message.timestamp().to_millis().unwrap_or(0).clamp(0, 1 << 47) * 1000;
    let read = Envelope::from_headers(headers_of(message)).map(Envelope::into_owned);
    let is_too_new = matches!(read, Err(EnvelopeError::Newer));
    let envelope = read.unwrap_or_else(|error| Envelope {
        event_id: format!("{}:{}:{}", lane.topic_id, lane.partition, message.offset()).into(),
        event_type: "unknown".into(),
        received_us: sent_us,
        content_type: "application/octet-stream".into(),
        record: None,
        effect: Effect::Unparseable(error.to_string().into()),
        kept: Vec::new(),
    });
    let body = message.payload().unwrap_or_default().to_vec();
    let mut delivery = Delivery::new(lane, message.offset(), envelope, body);
    delivery.sent_us = delivery.sent_us.max(sent_us);
    if is_too_new {
        delivery.class = Class::TooNew;
    }
    delivery
}
