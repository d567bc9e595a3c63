//! Splits a large batch by partition, so that several connections store it side by side.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::delivery::{Delivery, Lane};

/// Below this, a further transaction costs Postgres more than it saves.
const MIN_PART_BYTES: usize = 256 << 10;

/// At most `most` parts of about equal size, in which each lane keeps its order. The lanes that
/// are `tied` end up in one.
pub fn split<'a>(
    batch: Vec<Delivery<'a>>,
    most: usize,
    tied: impl Fn(&Lane) -> bool,
) -> Vec<Vec<Delivery<'a>>> {
    let count = most.min(batch.iter().map(Delivery::bytes).sum::<usize>() / MIN_PART_BYTES);
    if count < 2 {
        return vec![batch];
    }
    let group_of = |lane: &Lane| (!tied(lane)).then_some((lane.source_index, lane.partition));
    let mut sizes = HashMap::<_, usize>::new();
    for delivery in &batch {
        *sizes.entry(group_of(delivery.lane)).or_default() += delivery.bytes();
    }
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_unstable_by_key(|&(group, size)| (Reverse(size), group));

    let (mut loads, mut places) = (vec![0; count], HashMap::new());
    for (group, size) in sizes {
        let lightest = (0..count).min_by_key(|&part| loads[part]).expect("there are two or more");
        loads[lightest] += size;
        places.insert(group, lightest);
    }
    let mut parts: Vec<_> = loads.iter().map(|_| Vec::with_capacity(batch.len() / count)).collect();
    for delivery in batch {
        parts[places[&group_of(delivery.lane)]].push(delivery);
    }
    parts.retain(|part| !part.is_empty());
    parts
}
