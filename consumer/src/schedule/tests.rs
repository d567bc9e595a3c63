//! The schedule against a pretended reader and pretended turns, on a pretended clock.

use std::collections::HashMap;

use fastrand::Rng;
use hookgate_core::envelope::{Effect, Envelope};

use super::*;
use crate::delivery::LARGE_BYTES;

const MS: Duration = Duration::from_millis(1);
/// Deliveries are dated long before this, so their sources count as backlogs.
const NOW_US: i64 = 1 << 50;

/// A message of a raw topic: its time of receipt, and its size.
type Message = (i64, usize);

fn lanes(sources: usize, partitions: i32, length: i64) -> Vec<Lane> {
    let keys =
        (0..sources).flat_map(|source| (0..partitions).map(move |partition| (source, partition)));
    keys.map(|(source_index, partition)| Lane {
        source_index,
        partition,
        first_end: length,
        ..Lane::default()
    })
    .collect()
}

fn delivery(lane: &Lane, offset: i64, (received_us, bytes): Message) -> Delivery<'_> {
    let envelope = Envelope {
        event_id: "id".into(),
        event_type: "type".into(),
        received_us,
        content_type: "".into(),
        record: None,
        effect: Effect::None,
        kept: Vec::new(),
    };
    Delivery::new(lane, offset, envelope, vec![0; bytes])
}

struct Bench<'a> {
    schedule: Schedule<'a>,
    lanes: &'a [Lane],
    /// By lane: the topic's messages, and the next that the reader fetches unless the lane is shut.
    topics: Vec<(Vec<Message>, Option<usize>)>,
    now: Instant,
}

impl<'a> Bench<'a> {
    /// `message` is given a lane's index and an offset.
    fn new(
        lanes: &'a [Lane],
        sharing: &[Sharing],
        connections: usize,
        mut message: impl FnMut(usize, i64) -> Message,
    ) -> Self {
        let habits = sharing
            .iter()
            .map(|&sharing| Habits { sharing, ..Habits::new(sharing != Sharing::Plain) });
        let mut schedule = Schedule::new(lanes, &habits.collect::<Vec<_>>(), connections);
        schedule.ring.clear();
        for source in &mut schedule.sources {
            (source.chores, source.is_in_ring) = (Vec::new(), false);
        }
        let topic = |(index, lane): (usize, &Lane)| {
            ((0..lane.first_end).map(|offset| message(index, offset)).collect(), Some(0))
        };
        Self {
            schedule,
            lanes,
            topics: lanes.iter().enumerate().map(topic).collect(),
            now: Instant::now(),
        }
    }

    /// Hands over up to `count` messages of a lane. Returns whether the reader may go on.
    fn fetch(&mut self, index: usize, count: usize) -> bool {
        let (messages, next) = &mut self.topics[index];
        let offsets = next.map_or(0..0, |next| next..messages.len().min(next + count));
        *next = next.map(|_| offsets.end);
        let deliveries = &mut offsets
            .map(|offset| delivery(&self.lanes[index], offset as i64, messages[offset]))
            .collect();
        let (has_unread, mut orders) = (&|lane: &Lane, next| next < lane.first_end, Vec::new());
        self.now += 10 * MS;
        let arrivals = Arrivals { deliveries, idle: Duration::ZERO, now_us: NOW_US, has_unread };
        let may_go_on = self.schedule.admit(arrivals, &mut orders, self.now);
        for (lane, start) in orders {
            let index = self.lanes.iter().position(|other| other.key() == lane.key()).unwrap();
            assert_eq!(self.topics[index].1.is_some(), start.is_none(), "an order changes nothing");
            self.topics[index].1 = start.map(|offset| offset as usize);
        }
        may_go_on
    }

    fn fetch_all(&mut self) {
        (0..self.lanes.len()).for_each(|index| _ = self.fetch(index, usize::MAX / 2));
    }

    fn turn(&mut self) -> Option<Turn<'a>> {
        self.schedule.next_turn(false, self.now)
    }

    fn commit(&mut self, turn: Turn<'a>, done: usize, work: Duration) -> Vec<Delivery<'a>> {
        let bytes = turn.batch[..done].iter().map(Delivery::bytes).sum();
        let progress = Progress { taken: turn.size(), done, bytes, work, commit: MS };
        self.now += work;
        self.schedule.end_turn(turn, Ok(Success { progress, ..Success::default() }), self.now)
    }

    fn fail(&mut self, turn: Turn<'a>, remedy: Remedy, after: Duration) {
        self.now += after;
        assert!(self.schedule.end_turn(turn, Err(remedy), self.now).is_empty());
    }

    /// The sizes of the next turns, if a turn of some size takes `cost`.
    fn sizes(&mut self, turns: usize, cost: impl Fn(u32) -> Duration) -> Vec<usize> {
        let take = |_| {
            self.fetch_all();
            let turn = self.turn().unwrap();
            let size = turn.size();
            self.commit(turn, size, cost(size as u32)).len()
        };
        (0..turns).map(take).collect()
    }
}

fn small(_: usize, offset: i64) -> Message {
    (offset, 10)
}

#[test]
fn whatever_happens_each_delivery_is_stored_once_in_order_and_within_bounds() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let sharing =
            [Sharing::Plain, Sharing::Plain, Sharing::ByLane, Sharing::Related, Sharing::InOrder];
        let (lanes, largest) =
            (lanes(sharing.len(), 3, 60), rng.choice([100, 100_000, 1 << 20]).unwrap());
        let mut clocks = vec![0; lanes.len()];
        let mut bench = Bench::new(&lanes, &sharing, rng.usize(1..=4), |lane, _| {
            clocks[lane] += rng.i64(0..100);
            (clocks[lane], if rng.u8(..100) == 0 { LARGE_BYTES + 1 } else { rng.usize(..largest) })
        });
        let (mut running, mut stored, mut last_us) = (Vec::<Turn<'_>>::new(), HashMap::new(), 0);
        let mut may_fetch = true;
        for step in 0.. {
            assert!(step < 100_000, "seed {seed} is stuck");
            if stored.values().sum::<i64>() == 60 * lanes.len() as i64 {
                break;
            }
            may_fetch =
                bench.fetch(rng.usize(..lanes.len()), if may_fetch { rng.usize(..4) } else { 0 });
            let queued: usize =
                bench.schedule.sources.iter().map(|source| source.queue.bytes).sum();
            assert!(queued < 80 << 20, "seed {seed} has {queued} bytes queued");
            if running.len() < bench.schedule.connections {
                running.extend(bench.turn());
            }
            let large =
                running.iter().flat_map(|turn| &turn.batch).filter(|delivery| delivery.is_large);
            assert!(large.count() <= 1);
            let Some(index) = rng.choice(0..running.len()).filter(|_| rng.u8(..8) == 0) else {
                continue;
            };
            let turn = running.swap_remove(index);
            assert!(
                turn.size() == 1
                    || turn.batch.iter().map(Delivery::bytes).sum::<usize>() <= TURN_BYTES
            );
            let (size, took) = (turn.size(), rng.choice([MS, MS, 300 * MS]).unwrap());
            let remedies = [
                Remedy::Narrow,
                Remedy::Repeat,
                Remedy::SlowDown,
                Remedy::Wait("".into()),
                Remedy::Pause("".into()),
            ];
            if let Some(remedy) = remedies.get(rng.usize(..30)) {
                bench.fail(turn, remedy.clone(), took);
                continue;
            }
            for delivery in
                bench.commit(turn, if rng.bool() { size } else { rng.usize(1..=size) }, took)
            {
                let next = stored.entry(delivery.lane.key()).or_default();
                assert_eq!(
                    std::mem::replace(next, delivery.offset + 1),
                    delivery.offset,
                    "seed {seed}"
                );
                if sharing[delivery.lane.source_index] == Sharing::InOrder {
                    let received_us = delivery.envelope.received_us;
                    assert!(
                        std::mem::replace(&mut last_us, received_us) <= received_us,
                        "seed {seed}"
                    );
                }
                if delivery.is_large {
                    bench.schedule.release_large();
                }
            }
        }
    }
}

#[test]
fn sources_take_turns_however_long_their_backlogs() {
    let lanes = lanes(3, 1, 1000);
    let mut bench = Bench::new(&lanes, &[Sharing::ByLane; 3], 1, small);
    bench.fetch_all();
    let take = |_| {
        let turn = bench.turn().unwrap();
        bench.commit(turn, 1, MS)[0].lane.source_index
    };
    assert_eq!((0..6).map(take).collect::<Vec<_>>(), [0, 1, 2, 0, 1, 2]);
}

#[test]
fn plain_sources_share_a_turn_until_one_fails() {
    let lanes = lanes(3, 1, 5);
    let mut bench =
        Bench::new(&lanes, &[Sharing::Plain, Sharing::ByLane, Sharing::Plain], 4, small);
    bench.fetch_all();
    let shared = bench.turn().unwrap();
    assert_eq!((&shared.sources[..], shared.size()), (&[0, 2][..], 10));
    bench.fail(shared, Remedy::Narrow, MS);
    let apart: Vec<_> = std::iter::from_fn(|| bench.turn()).map(|turn| turn.sources).collect();
    assert_eq!(apart, [[1], [0], [2]]);
}

#[test]
fn a_backlog_is_split_by_lane_over_as_many_connections_as_its_steps_allow() {
    for (sharing, expected) in
        [(Sharing::Plain, 4), (Sharing::ByLane, 4), (Sharing::Related, 2), (Sharing::InOrder, 1)]
    {
        let lanes = lanes(1, 4, 2);
        let mut bench = Bench::new(&lanes, &[sharing], 4, |_, offset| (offset, 600_000));
        bench.fetch_all();
        let turns: Vec<_> = std::iter::from_fn(|| bench.turn()).collect();
        assert_eq!(turns.len(), expected, "{sharing:?}");
    }
}

#[test]
fn events_erasures_and_other_operations_never_share_a_turn() {
    let lanes = lanes(1, 1, 0);
    let mut bench = Bench::new(&lanes, &[Sharing::Plain], 1, small);
    let classes = [
        Class::Event,
        Class::Event,
        Class::Erasure,
        Class::Operation,
        Class::Operation,
        Class::Event,
    ];
    for (class, offset) in classes.into_iter().zip(0..) {
        let mut delivery = delivery(&lanes[0], offset, (offset, 10));
        delivery.class = class;
        bench.schedule.sources[0].queue.push(delivery, NOW_US, &mut Vec::new());
    }
    bench.schedule.enter_ring(0);
    assert_eq!(bench.sizes(4, |_| MS), [2, 1, 2, 1]);
}

#[test]
fn turns_grow_until_they_take_their_time() {
    let lanes = lanes(1, 1, 20_000);
    let sizes = |turns, cost: fn(u32) -> Duration| {
        Bench::new(&lanes, &[Sharing::ByLane], 1, small).sizes(turns, cost)
    };
    assert_eq!(sizes(5, |_| MS), [8, 16, 32, 64, 128]);
    assert_eq!(sizes(4, |size| 50 * MS * size), [8, 5, 5, 5]);
    assert_eq!(sizes(4, |size| 4000 * MS * size), [8, 1, 1, 1]);
    // A cost that does not depend on the size is spread over many.
    assert_eq!(sizes(12, |_| 900 * MS)[11], 512);
}

#[test]
fn a_turn_that_fails_or_times_out_comes_back_smaller_with_the_same_first_delivery() {
    for (remedy, expected) in
        [(Remedy::Narrow, [256, 64, 16, 4, 1, 1]), (Remedy::SlowDown, [256, 1, 1, 1, 1, 1])]
    {
        let lanes = lanes(1, 1, 256);
        let mut bench = Bench::new(&lanes, &[Sharing::Plain], 1, small);
        bench.fetch_all();
        for size in expected {
            let turn = bench.turn().unwrap();
            assert_eq!((turn.batch[0].offset, turn.size()), (0, size));
            bench.fail(turn, remedy.clone(), MS);
        }
    }
}

#[test]
fn locked_sources_leave_a_connection_free_and_do_not_stop_the_reader() {
    let lanes = lanes(4, 1, 100);
    let mut bench = Bench::new(&lanes, &[Sharing::ByLane; 4], 3, |_, offset| (offset, 200_000));
    let began = bench.now + 10 * MS;
    for index in 0..3 {
        bench.fetch(index, 1);
        let turn =
            std::iter::from_fn(|| bench.turn()).find(|turn| turn.sources == [index]).unwrap();
        bench.fail(turn, Remedy::Wait("a lock".into()), 600 * MS);
        bench.schedule.sources[index].habits.events.not_before = Some(began + 3000 * MS);
    }
    assert!((0..3).all(|index| bench.fetch(index, 100)));
    bench.now = began + 3000 * MS;
    bench.fetch(3, 1);
    let turns: Vec<_> =
        std::iter::from_fn(|| bench.turn()).map(|turn| (turn.sources[0], turn.is_slow())).collect();
    assert_eq!(turns, [(0, true), (1, true), (3, false)]);
    let stall = bench.schedule.stalls().remove(0);
    assert_eq!(
        (stall.since, stall.cause, &stall.detail[..]),
        (began, StallCause::Locked, "a lock")
    );
}

#[test]
fn a_paused_source_does_not_fetch_again_what_it_would_drop_again() {
    let lanes = lanes(2, 1, 2);
    let mut bench = Bench::new(&lanes, &[Sharing::ByLane; 2], 2, |_, offset| {
        (offset, [10, 1 << 20][offset as usize])
    });
    bench.fetch(0, 2);
    let turn = bench.turn().unwrap();
    bench.fail(turn, Remedy::Pause("".into()), 600 * MS);
    for _ in 0..10 {
        bench.fetch(0, 0);
        assert_eq!(bench.topics[0].1, None);
    }
}

#[test]
fn a_lane_that_stays_unread_holds_the_others_back_only_for_a_while() {
    let lanes = lanes(1, 2, 5);
    let mut bench = Bench::new(&lanes, &[Sharing::InOrder], 1, small);
    bench.fetch(0, 5);
    assert!(bench.turn().is_none());
    bench.schedule.intake.reader_idle = 6000 * MS;
    assert_eq!(bench.turn().unwrap().size(), 5);
}

#[test]
fn chores_get_a_tenth_of_the_time_beside_a_backlog() {
    let lanes = lanes(1, 1, 100);
    let mut bench = Bench::new(&lanes, &[Sharing::Related], 2, small);
    bench.fetch_all();
    let take = |_| {
        bench.schedule.call_for(0, Chore::Fill);
        let turn = bench.turn().unwrap();
        assert!(bench.turn().is_none());
        let (is_chore, done) = (turn.chore.is_some(), turn.batch.len().min(1));
        bench.commit(turn, done, MS);
        is_chore
    };
    let chores = (0..25).zip((0..25).map(take)).filter(|(_, is_chore)| *is_chore);
    assert_eq!(chores.map(|(turn, _)| turn).collect::<Vec<_>>(), [0, 10, 20]);
}
