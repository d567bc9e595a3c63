use serde_json::{Value, json};

use super::*;

#[derive(Debug, Clone)]
struct Event {
    change: Change<'static>,
    state: Value,
    previous: Option<Value>,
}

fn event(shape: Shape, clock: Clock, version: i64, state: Value) -> Event {
    let change = Change { shape, clock, version, rank: 0, locator: "".into() };
    Event { change, state, previous: None }
}

fn timed(version: i64, rank: i16, state: Value, previous: Option<Value>) -> Event {
    let mut event = Event { previous, ..event(Shape::Snapshot, Clock::Time, version, state) };
    event.change.rank = rank;
    event
}

#[derive(Debug, PartialEq)]
struct Seen {
    version: i64,
    state: Option<Value>,
    ambiguous: bool,
}

const DAY: i64 = 86_400_000_000;
const LIMITS: Limits = Limits { max_bytes: 1 << 20, now_us: 1000, changed_us: 1000 };

fn offer(row: &mut Option<Row<'_>>, event: &Event, limits: Limits) -> Result<Verdict, String> {
    let previous = event.previous.as_ref().map(|previous| previous.to_string().into());
    judge(row, &event.change, limits, || Ok((event.state.to_string().into(), previous)))
}

fn fold<'a>(events: impl IntoIterator<Item = &'a Event>) -> Seen {
    let mut row = None;
    events.into_iter().for_each(|event| _ = offer(&mut row, event, LIMITS).unwrap());
    let row = row.unwrap();
    assert_eq!(row.deleted, row.state.is_none());
    let state = row.state.map(|state| {
        assert_eq!(state.bytes(), state.json().len());
        serde_json::from_str(&state.json()).unwrap()
    });
    if let Some(patches) = row.patches {
        assert_eq!(serde_json::from_str::<Patches>(&patches.json()).unwrap(), patches);
    }
    Seen { version: row.stamp.0, state, ambiguous: row.ambiguous }
}

fn in_both_orders(a: &Event, b: &Event) -> Seen {
    assert_eq!(fold([a, b]), fold([b, a]));
    fold([a, b])
}

#[test]
fn an_equal_counter_is_stale_unless_it_deletes() {
    let [first, second] = [1, 2].map(|n| event(Shape::Snapshot, Clock::Counter, 3, json!(n)));
    assert_eq!(
        fold([&first, &second]),
        Seen { version: 3, state: Some(json!(1)), ambiguous: false }
    );
    let delete = event(Shape::Delete, Clock::Counter, 3, Value::Null);
    assert_eq!(in_both_orders(&first, &delete).state, None);
}

#[test]
fn at_one_time_a_delete_wins_and_then_the_lifecycle() {
    let (created, updated) = (timed(5, 0, json!("a"), None), timed(5, 1, json!("b"), None));
    let expected = Seen { version: 5, state: Some(json!("b")), ambiguous: false };
    assert_eq!(in_both_orders(&created, &updated), expected);
    let delete = event(Shape::Delete, Clock::Time, 5, Value::Null);
    assert_eq!(in_both_orders(&updated, &delete).state, None);
}

#[test]
fn equal_states_are_no_conflict() {
    let same = timed(5, 1, json!({"n": 1}), None);
    assert!(!fold([&same, &same]).ambiguous);
    assert!(!tie::differ(r#"{"a": 1, "b": 2}"#, r#"{"b":2,"a":1}"#));
}

#[test]
fn previous_values_decide_a_guess_which_stays_marked_until_a_higher_version() {
    let before = timed(5, 1, json!({"plan": {"id": "a", "n": 1}}), None);
    let after = json!({"plan": {"id": "b", "n": 1}, "note": "x"});
    let update = timed(5, 1, after.clone(), Some(json!({"plan": {"id": "a"}, "note": null})));
    let expected = Seen { version: 5, state: Some(after), ambiguous: true };
    assert_eq!(in_both_orders(&before, &update), expected);
    assert!(!fold([&before, &update, &timed(6, 0, json!({}), None)]).ambiguous);
}

#[test]
fn there_and_back_in_one_second_goes_to_the_later_arrival_as_a_guess() {
    let (a, b) = (json!({"n": "a"}), json!({"n": "b"}));
    let (there, back) = (timed(5, 1, b.clone(), Some(a.clone())), timed(5, 1, a, Some(b.clone())));
    assert_eq!(fold([&back, &there]), Seen { version: 5, state: Some(b), ambiguous: true });
}

#[test]
fn a_fetched_state_settles_a_tie_but_beats_no_newer_event_or_delete() {
    let fetched = |state| event(Shape::Snapshot, Clock::Fetched, 5, json!(state));
    let [a, b] = ["a", "b"].map(|state| timed(5, 1, json!(state), None));
    let expected = Seen { version: 5, state: Some(json!("d")), ambiguous: false };
    assert_eq!(fold([&a, &b, &fetched("c"), &fetched("d"), &a]), expected);
    assert_eq!(
        in_both_orders(&fetched("c"), &timed(6, 0, json!("e"), None)).state,
        Some(json!("e"))
    );
    let delete = event(Shape::Delete, Clock::Time, 5, Value::Null);
    assert_eq!(in_both_orders(&fetched("c"), &delete).state, None);
}

#[test]
fn arrival_time_alone_revives_nothing() {
    let delete = event(Shape::Delete, Clock::Guess, 1, Value::Null);
    let late = event(Shape::Snapshot, Clock::Guess, 2, json!({}));
    assert_eq!([fold([&delete, &late]).state, fold([&late, &delete]).state], [None, None]);
    assert!(fold([&late]).ambiguous);
}

#[test]
fn a_late_partial_sets_only_the_fields_that_no_newer_one_set() {
    let third = event(Shape::Partial, Clock::Counter, 3, json!({"a": 3}));
    let second = event(Shape::Partial, Clock::Counter, 2, json!({"a": 2, "b": 2}));
    let expected = Seen { version: 3, state: Some(json!({"a": 3, "b": 2})), ambiguous: false };
    assert_eq!(in_both_orders(&third, &second), expected);
}

#[test]
fn partials_at_one_time_conflict_only_on_a_shared_field() {
    let partial = |state| event(Shape::Partial, Clock::Time, 5, state);
    let merged = in_both_orders(&partial(json!({"a": 1})), &partial(json!({"b": 1})));
    assert_eq!(merged, Seen { version: 5, state: Some(json!({"a": 1, "b": 1})), ambiguous: false });
    assert!(fold([&partial(json!({"a": 1})), &partial(json!({"a": 2}))]).ambiguous);
}

#[test]
fn an_event_far_in_the_future_loses_to_any_other_and_marks_the_row() {
    let real = timed(5, 0, json!("real"), None);
    for shape in [Shape::Snapshot, Shape::Delete] {
        let ahead = event(shape, Clock::Time, 2 * DAY, json!("ahead"));
        assert!(fold([&ahead]).ambiguous);
        let expected = |ambiguous| Seen { version: 5, state: Some(json!("real")), ambiguous };
        assert_eq!([fold([&ahead, &real]), fold([&real, &ahead])], [false, true].map(expected));
        let fetched = event(Shape::Snapshot, Clock::Fetched, 5, json!("real"));
        assert_eq!(fold([&ahead, &fetched]), expected(false));
    }
    let partial = |version, state| event(Shape::Partial, Clock::Time, version, state);
    let history = [partial(2 * DAY, json!({"a": 0, "b": 0})), partial(5, json!({"a": 5}))];
    let expected = Seen { version: 5, state: Some(json!({"a": 5, "b": 0})), ambiguous: true };
    assert_eq!(fold(&history), expected);
}

#[test]
fn counters_final_deletes_and_a_wrong_time_zone_are_not_the_future() {
    let real = timed(5, 0, json!("real"), None);
    let counters = [9, 9 * DAY].map(|n| event(Shape::Snapshot, Clock::Counter, n, json!(n)));
    assert_eq!(in_both_orders(&counters[0], &counters[1]).version, 9 * DAY);
    let last = event(Shape::Delete, Clock::Counter, i64::MAX, Value::Null);
    assert_eq!(in_both_orders(&real, &last).state, None);
    assert_eq!(in_both_orders(&real, &timed(DAY / 2, 0, json!(1), None)).version, DAY / 2);
}

#[test]
fn a_clock_that_is_always_ahead_keeps_its_order() {
    let mut row = None;
    for day in 0..5 {
        let limits = Limits { now_us: 9 * day * DAY, changed_us: 9 * (day - 1) * DAY, ..LIMITS };
        let ahead = timed(limits.now_us + 3 * DAY, 0, json!(day), None);
        assert_eq!(offer(&mut row, &ahead, limits), Ok(Verdict::Applied));
    }
}

#[test]
fn an_event_that_would_make_the_row_too_large_leaves_it_as_it_was() {
    let (mut row, limits) = (None, Limits { max_bytes: 40, ..LIMITS });
    let partial = |version, state| event(Shape::Partial, Clock::Counter, version, state);
    offer(&mut row, &partial(1, json!({"a": 1})), limits).unwrap();
    let error = offer(&mut row, &partial(2, json!({"a": 2, "b": "x".repeat(9)})), limits);
    assert_eq!(error.unwrap_err(), "the record would take 43 bytes, and max_body allows 40");
    let row = row.unwrap();
    assert_eq!((row.stamp.0, &*row.state.unwrap().json()), (1, r#"{"a":1}"#));
}

/// The expected row comes from playing the history forwards, without `judge`.
#[test]
fn any_shuffle_and_repetition_of_a_history_ends_in_the_same_row() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let clock = if rng.bool() { Clock::Counter } else { Clock::Time };
        let (mut history, mut state) = (Vec::<Event>::new(), None::<Value>);
        let (mut version, mut rank) = (0, 0);
        for step in 0..rng.usize(1..10) {
            let may_tie = clock == Clock::Time && state.is_some();
            (version, rank) =
                if may_tie && rng.bool() { (version, rank + 1) } else { (version + 1, 0) };
            let names = ["a", "b", "c"].into_iter().filter(|_| rng.bool());
            let fields: Value = names.map(|name| (name, step)).collect();
            let shape = rng.choice([Shape::Snapshot, Shape::Partial, Shape::Delete]).unwrap();
            state = match shape {
                Shape::Delete => None,
                Shape::Snapshot => Some(fields.clone()),
                _ => {
                    let mut state = state.unwrap_or(json!({}));
                    state.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
                    Some(state)
                }
            };
            history.push(event(shape, clock, version, fields));
            history[step].change.rank = rank;
        }
        let mut arrivals: Vec<_> = history.iter().flat_map(|e| vec![e; rng.usize(1..4)]).collect();
        rng.shuffle(&mut arrivals);
        assert_eq!(fold(arrivals), Seen { version, state, ambiguous: false }, "seed {seed}");
    }
}
