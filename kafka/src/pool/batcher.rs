//! Which messages leave together, when, and through which producer. It does no I/O.
//!
//! A partition has one batch in flight, and the next gathers meanwhile. A lone message need not
//! wait for other lone ones, unless they have its key. So the messages of a key are never with two
//! producers at once, and keep their order through any retry.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// These send at once, so a batch may leave them in pieces.
pub const PROMPT: Range<usize> = 0..8;
/// These wait a millisecond, so a batch leaves them as one request.
pub const PATIENT: Range<usize> = 8..12;
/// With more messages of a partition in flight, librdkafka holds the next piece back, and its
/// thread spins until they are confirmed.
const FEW: usize = 4;
/// What can be handed over within that millisecond, and what librdkafka puts in one request.
const BATCH_MESSAGES: usize = 512;
const BATCH_BYTES: usize = 900_000;

pub trait Queued {
    fn key(&self) -> &str;
    /// Roughly what it takes in memory and in a request.
    fn bytes(&self) -> usize;
    /// Whether nobody waits for it any more, or should.
    fn is_abandoned(&self) -> bool;
}

pub struct Batcher<T> {
    /// By topic, then by partition: an index into `partitions`.
    indexes: HashMap<Arc<str>, HashMap<i32, usize>>,
    partitions: Vec<Partition<T>>,
    /// The partitions that may have something to start. One can be listed twice.
    changed: VecDeque<usize>,
    /// By producer.
    flights: [usize; PATIENT.end],
    /// Of all that waits or is in flight.
    bytes: usize,
    max_bytes: usize,
}

struct Partition<T> {
    name: (Arc<str>, i32),
    waiting: VecDeque<T>,
    /// For each batch in flight its producer, and its key if it is a lone message.
    flights: Vec<(usize, Option<String>)>,
}

pub struct Batch<T> {
    pub topic: Arc<str>,
    pub partition: i32,
    pub messages: Vec<T>,
    pub flight: Flight,
}

/// To be given to `Batcher::land` once each message of its batch is confirmed or has failed.
#[derive(Clone, Copy)]
pub struct Flight {
    pub producer: usize,
    index: usize,
    bytes: usize,
}

impl<T: Queued> Batcher<T> {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            indexes: HashMap::new(),
            partitions: Vec::new(),
            changed: VecDeque::new(),
            flights: [0; _],
            bytes: 0,
            max_bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Gives the message back if there is no room for it.
    pub fn push(&mut self, (topic, partition): (&str, i32), message: T) -> Result<(), T> {
        let index = self.index_of(topic, partition);
        // Or a partition whose broker is away would come to fill the room of all.
        self.drop_abandoned(index);
        if self.bytes + message.bytes() > self.max_bytes && !self.is_empty() {
            return Err(message);
        }
        self.bytes += message.bytes();
        let waiting = &mut self.partitions[index].waiting;
        waiting.push_back(message);
        if waiting.len() == 1 {
            self.changed.push_back(index);
        }
        Ok(())
    }

    fn index_of(&mut self, topic: &str, partition: i32) -> usize {
        if let Some(&index) = self.indexes.get(topic).and_then(|indexes| indexes.get(&partition)) {
            return index;
        }
        let (topic, index) = (Arc::<str>::from(topic), self.partitions.len());
        self.indexes.entry(topic.clone()).or_default().insert(partition, index);
        let name = (topic, partition);
        self.partitions.push(Partition { name, waiting: VecDeque::new(), flights: Vec::new() });
        index
    }

    fn drop_abandoned(&mut self, index: usize) {
        let waiting = &mut self.partitions[index].waiting;
        while let Some(message) = waiting.pop_front_if(|message| message.is_abandoned()) {
            self.bytes -= message.bytes();
        }
    }

    /// A batch that may leave now.
    pub fn next_batch(&mut self) -> Option<Batch<T>> {
        while let Some(index) = self.changed.pop_front() {
            self.drop_abandoned(index);
            if self.may_start(&self.partitions[index]) {
                return Some(self.start(index));
            }
        }
        None
    }

    fn may_start(&self, Partition { waiting, flights, .. }: &Partition<T>) -> bool {
        let Some(first) = waiting.front() else { return false };
        let is_other =
            |(_, key): &(usize, Option<String>)| key.as_ref().is_some_and(|key| key != first.key());
        flights.is_empty()
            || (waiting.len() == 1
                && flights.iter().all(is_other)
                && self.flights[PROMPT].contains(&0))
    }

    fn start(&mut self, index: usize) -> Batch<T> {
        let Partition { name: (topic, partition), waiting, flights } = &mut self.partitions[index];
        let (mut messages, mut bytes) = (Vec::with_capacity(waiting.len().min(BATCH_MESSAGES)), 0);
        while let Some(message) = waiting.pop_front_if(|next| {
            messages.is_empty()
                || (messages.len() < BATCH_MESSAGES && bytes + next.bytes() <= BATCH_BYTES)
        }) {
            bytes += message.bytes();
            messages.push(message);
        }
        let producers = if messages.len() <= FEW { PROMPT } else { PATIENT };
        let producer = producers.min_by_key(|&one| self.flights[one]).expect("there are some");
        self.flights[producer] += 1;
        flights.push((producer, (messages.len() == 1).then(|| messages[0].key().to_owned())));
        let flight = Flight { producer, index, bytes };
        Batch { topic: topic.clone(), partition: *partition, messages, flight }
    }

    pub fn land(&mut self, Flight { producer, index, bytes }: Flight) {
        // A second flight of a partition only ever takes an idle producer.
        self.partitions[index].flights.retain(|(other, _)| *other != producer);
        self.flights[producer] -= 1;
        self.bytes -= bytes;
        self.changed.push_back(index);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;

    #[derive(Debug, Default)]
    struct Note {
        key: String,
        number: usize,
        is_abandoned: Rc<Cell<bool>>,
    }

    impl Queued for Note {
        fn key(&self) -> &str {
            &self.key
        }

        fn bytes(&self) -> usize {
            100
        }

        fn is_abandoned(&self) -> bool {
            self.is_abandoned.get()
        }
    }

    fn note(key: impl ToString) -> Note {
        Note { key: key.to_string(), ..Note::default() }
    }

    fn send(batcher: &mut Batcher<Note>, partition: i32, key: impl ToString) -> Option<Flight> {
        batcher.push(("t", partition), note(key)).unwrap();
        Some(batcher.next_batch()?.flight)
    }

    #[test]
    fn lone_messages_take_idle_producers_and_the_rest_leave_as_one_batch() {
        let mut batcher = Batcher::new(usize::MAX);
        let flights: Vec<_> = (0..30).filter_map(|key| send(&mut batcher, 0, key)).collect();
        assert!(flights.iter().map(|flight| flight.producer).eq(PROMPT));
        assert!(send(&mut batcher, 1, "elsewhere").is_some());
        for flight in flights {
            assert!(batcher.next_batch().is_none());
            batcher.land(flight);
        }
        let batch = batcher.next_batch().unwrap();
        assert!(
            batch.messages.len() == 30 - PROMPT.len() && PATIENT.contains(&batch.flight.producer)
        );
    }

    #[test]
    fn a_partition_that_gets_no_answers_leaves_room_for_the_others() {
        let mut batcher = Batcher::new(300);
        send(&mut batcher, 0, "a").unwrap();
        let given_up = Rc::new(Cell::new(false));
        let waiting = || Note { is_abandoned: given_up.clone(), ..note("a") };
        assert_eq!(
            [(); 3].map(|()| batcher.push(("t", 0), waiting()).is_ok()),
            [true, true, false]
        );
        given_up.set(true);
        assert!(send(&mut batcher, 0, "a").is_none() && send(&mut batcher, 1, "b").is_some());
    }

    #[test]
    fn whatever_lands_first_a_key_is_in_one_flight_at_a_time_and_in_order() {
        for seed in 0..200 {
            let (mut rng, mut batcher) = (fastrand::Rng::with_seed(seed), Batcher::new(usize::MAX));
            let (keys, mut flying) = (rng.usize(1..40), Vec::<Batch<Note>>::new());
            let (mut pushed, mut last, mut landed) = (0, HashMap::new(), 0);
            while landed < 300 {
                if pushed < 300 && rng.u8(..4) > 0 {
                    let key = rng.usize(..keys);
                    batcher
                        .push(("t", key as i32 % 3), Note { number: pushed, ..note(key) })
                        .unwrap();
                    pushed += 1;
                } else if !flying.is_empty() {
                    let batch = flying.swap_remove(rng.usize(..flying.len()));
                    landed += batch.messages.len();
                    batcher.land(batch.flight);
                } else {
                    assert!(pushed < 300, "seed {seed}: messages are left behind");
                }
                while let Some(batch) = batcher.next_batch() {
                    for Note { key, number, .. } in &batch.messages {
                        let mut others = flying.iter().flat_map(|batch| &batch.messages);
                        assert!(others.all(|other| other.key != *key), "seed {seed}");
                        assert!(last.insert(key.clone(), *number) < Some(*number), "seed {seed}");
                    }
                    flying.push(batch);
                }
            }
            assert!(batcher.is_empty());
        }
    }
}
