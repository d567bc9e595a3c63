use std::collections::BTreeMap;

use fastrand::Rng;
use hookgate_core::envelope::{Change, Operation};
use hookgate_core::fields::state_locator;
use hookgate_core::record::Record;

use super::*;
use crate::delivery::{Lane, SharedOffset};

const NOW_US: i64 = 1_700_000_000_000_000;
const YEAR_US: i64 = 365 * 86_400_000_000;

fn lane() -> Lane {
    Lane { max_state: 1000, ..Lane::default() }
}

fn event(id: &str, record: &str, shape: Shape, version: i64) -> Envelope<'static> {
    let locator = state_locator(&"".parse().unwrap()).into();
    Envelope {
        event_id: id.to_owned().into(),
        event_type: "changed".into(),
        received_us: NOW_US,
        content_type: "application/json".into(),
        record: Some(Record::new("".into(), "".into(), record.to_owned().into(), false)),
        effect: Effect::Change(Change { shape, clock: Clock::Time, version, rank: 0, locator }),
        kept: Vec::new(),
    }
}

fn operation(action: Action, id: &str, event: Envelope<'static>) -> Envelope<'static> {
    Operation { action, event }.envelope("test", id.into(), NOW_US)
}

/// Each state has one field, which names its event.
fn deliveries(
    lane: &Lane,
    envelopes: impl IntoIterator<Item = Envelope<'static>>,
) -> Vec<Delivery<'_>> {
    let delivery = |(envelope, offset): (Envelope<'static>, i64)| {
        let body = format!(r#"{{"f{}":"{}"}}"#, offset % 3, envelope.event().event_id);
        Delivery::new(lane, offset, envelope, body.into_bytes())
    };
    envelopes.into_iter().zip(0..).map(delivery).collect()
}

fn folded<'a>(
    batch: &'a [Delivery<'a>],
    ledger: Ledger<'a>,
    rows: HashMap<RecordKey<'a>, Slot<'a>>,
) -> Fold<'a> {
    let mut fold = Fold::new(batch, ledger, rows, true);
    while fold.advance().is_some() {}
    fold
}

fn names(outcomes: &[Option<Outcome>]) -> Vec<&'static str> {
    outcomes.iter().map(|outcome| outcome.map_or("duplicate", Outcome::name)).collect()
}

fn state_of(stored: &StoredRow<'_>) -> Option<serde_json::Value> {
    stored.row.state.as_ref().map(|state| state.json().parse().unwrap())
}

/// Stores the batches one after another, and loads only the contents that `needs_content` asks for.
fn store_in<'a>(
    batches: impl Iterator<Item = &'a [Delivery<'a>]>,
) -> (Vec<Option<Outcome>>, Vec<String>) {
    let (mut ledger, mut table, mut outcomes) =
        (Ledger::new(), BTreeMap::<_, StoredRow<'static>>::new(), Vec::new());
    for batch in batches {
        let load = |(key, stored): (&RecordKey<'a>, &StoredRow<'static>)| {
            let (mut stored, has_patches) = (stored.clone(), stored.row.patches.is_some());
            if !batch
                .iter()
                .any(|one| key_of(one) == Some(*key) && needs_content(one, &stored, has_patches))
            {
                stored.row = Row { state: None, previous: None, patches: None, ..stored.row };
            }
            (*key, Slot::new(stored, true))
        };
        let fold = folded(batch, ledger, table.iter().map(load).collect());
        table.extend(
            fold.unwritten.iter().map(|key| (*key, fold.rows[key].stored.clone().into_owned())),
        );
        outcomes.extend(&fold.outcomes);
        ledger = fold.ledger;
    }
    let describe = |stored: &StoredRow<'_>| {
        let StoredRow {
            row: Row { stamp, ambiguous, deleted, .. },
            epoch,
            event_id,
            changed_by,
            ..
        } = stored;
        assert_eq!(stored.row.state.is_none(), *deleted, "a state was lost");
        format!("{:?}", (stamp, ambiguous, epoch, event_id, changed_by, state_of(stored)))
    };
    (outcomes, table.values().map(describe).collect())
}

#[test]
fn where_batches_are_cut_changes_nothing() {
    let lane = lane();
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let random = |_| {
            let shape = rng
                .choice([Shape::Snapshot, Shape::Snapshot, Shape::Partial, Shape::Delete])
                .unwrap();
            let version = rng.i64(0..6) + if rng.u8(..8) == 0 { NOW_US + YEAR_US } else { 0 };
            let event =
                event(&rng.u8(..40).to_string(), rng.choice(["a", "b"]).unwrap(), shape, version);
            let actions = [
                Action::Force,
                Action::Correct,
                Action::Disown,
                Action::Void,
                Action::Offer,
                Action::Erase,
            ];
            match actions.get(rng.usize(..60)) {
                Some(action) => operation(action.clone(), &rng.u64(..).to_string(), event),
                None => event,
            }
        };
        let all = deliveries(&lane, (0..30).map(random).collect::<Vec<_>>());
        let whole = store_in([&all[..]].into_iter());
        for size in [1, 2, 7] {
            assert_eq!(store_in(all.chunks(size)), whole, "seed {seed}, batches of {size}");
        }
    }
}

#[test]
fn a_row_is_written_and_published_once_with_its_last_change() {
    let lane = lane();
    let events = [("1", 1), ("3", 3), ("3", 3), ("2", 2)]
        .map(|(id, version)| event(id, "a", Shape::Snapshot, version));
    let batch = deliveries(&lane, events);
    let fold = folded(&batch, Ledger::new(), HashMap::new());
    assert_eq!(names(&fold.outcomes), ["applied", "applied", "duplicate", "stale"]);
    assert_eq!((&fold.new[..], fold.unwritten.len()), (&[0, 1, 3][..], 1));
    let [(1, stored)] = &fold.into_published_rows()[..] else {
        panic!("one row, with the second delivery")
    };
    assert_eq!(state_of(stored), Some(serde_json::json!({"f1": "3"})));
}

#[test]
fn a_state_that_is_refused_or_too_large_is_a_dead_letter_and_leaves_the_row_as_it_was() {
    let lane = lane();
    let mut batch = deliveries(
        &lane,
        [1, 2, 3].map(|version| event(&version.to_string(), "a", Shape::Partial, version)),
    );
    batch[1].refused = Some("no".into());
    batch[2].body = format!(r#"{{"long":"{}"}}"#, "x".repeat(1000)).into_bytes();
    let fold = folded(&batch, Ledger::new(), HashMap::new());
    assert_eq!(names(&fold.outcomes), ["applied", "dead_letter", "dead_letter"]);
    assert_eq!(fold.dead_letters[0], (1, Step::Record, "no".into()));
    assert_eq!(state_of(fold.row_of(&batch[0]).unwrap()), Some(serde_json::json!({"f0": "1"})));
}

#[test]
fn an_erasure_bars_later_events_and_their_steps() {
    let (lane, update) = (lane(), |id, version| event(id, "a", Shape::Snapshot, version));
    let batch =
        deliveries(&lane, [operation(Action::Erase, "erase", update("", 0)), update("late", 9)]);
    let fold = folded(&batch, Ledger::new(), HashMap::new());
    assert_eq!(names(&fold.outcomes), ["applied", "erased"]);
    assert_eq!([0, 1].map(|index| fold.outcome_to_act_on(index)), [Some(Outcome::Applied), None]);
}

#[test]
fn a_delivery_that_was_stored_and_not_published_keeps_its_outcome_and_does_nothing_again() {
    let lane = lane();
    let batch = deliveries(
        &lane,
        [1, 2].map(|version| event(&version.to_string(), "a", Shape::Snapshot, version)),
    );
    let Fold { ledger, rows, .. } = folded(&batch, Ledger::new(), HashMap::new());
    let rows = rows.into_iter().map(|(key, slot)| (key, Slot::new(slot.stored, true))).collect();
    lane.stored.set(2);
    let again = folded(&batch, ledger, rows);
    assert_eq!(names(&again.outcomes), ["applied", "applied"]);
    assert!(
        again.new.is_empty() && again.unwritten.is_empty() && again.outcome_to_act_on(0).is_none()
    );
    assert_eq!(
        again.into_published_rows().iter().map(|(index, _)| *index).collect::<Vec<_>>(),
        [1]
    );
}

#[test]
fn the_last_state_before_a_delete_is_kept_until_the_record_lives_again() {
    let lane = Lane { published: SharedOffset::new(9), ..lane() };
    let shapes = [Shape::Snapshot, Shape::Delete, Shape::Delete, Shape::Snapshot];
    let batch = deliveries(
        &lane,
        shapes.into_iter().zip(1..).map(|(shape, n)| event(&n.to_string(), "a", shape, n)),
    );
    let last_live = |count| {
        let fold = folded(&batch[..count], Ledger::new(), HashMap::new());
        fold.rows.values().next().unwrap().last_live.as_ref().map(|live| live.event_id.to_string())
    };
    assert_eq!([1, 2, 3, 4].map(last_live), [None, Some("1".into()), Some("1".into()), None]);
}
