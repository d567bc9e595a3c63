use super::*;
use crate::workload::Role;

const WORKLOAD: Workload = Workload { seed: 1 };

/// An update, and a newer event of the same record.
fn pair(role: Role, newer_deletes: bool) -> (Event, Event) {
    let mut pairs = (0..).map(|number| (WORKLOAD.event(number), WORKLOAD.event(number + 1)));
    let fits = |(older, newer): &(Event, Event)| {
        older.role() == role
            && older.record() == newer.record()
            && older.version < newer.version
            && (older.deletes, newer.deletes) == (false, newer_deletes)
    };
    pairs.find(fits).unwrap()
}

/// A checker that saw these events and their outcomes on the topics.
fn having_seen(shown: &[(Event, &str)]) -> Checker {
    let mut checker = Checker::new(WORKLOAD);
    for (event, outcome) in shown {
        let (key, event_id) = (&event.key(), &event.id());
        let (version, body, state) =
            (&event.stored_version().to_string(), event.body(), event.state());
        let seen = Sighting { key, event_id, version, value: Some(body.as_bytes()) };
        checker.saw_event(&seen, outcome);
        if *outcome == "applied" {
            let value = (!event.deletes).then_some(state.as_bytes());
            checker.saw_record(&Sighting { value, ..seen });
        }
    }
    checker
}

fn breaches(checker: &Checker) -> Vec<Breach> {
    Breach::ALL.into_iter().filter(|&breach| checker.findings.count(breach) > 0).collect()
}

/// Lost, repeated, regressed and revived, when `sent` got a 2xx and the topics held `shown`.
fn judge(sent: [Event; 2], shown: &[(Event, &str)]) -> [u64; 4] {
    let mut checker = having_seen(shown);
    let mut receipts = vec![Receipt::Unsent; sent[1].number as usize + 1];
    sent.iter().for_each(|event| receipts[event.number as usize] = Receipt::Acknowledged);
    checker.judge_topics(&receipts);
    assert_eq!(checker.findings.count(Breach::Wrong), 0, "{}", checker.findings);
    [Breach::Lost, Breach::Repeated, Breach::Regressed, Breach::Revived]
        .map(|breach| checker.findings.count(breach))
}

#[test]
fn each_breach_is_told_from_the_others() {
    let (old, new) = pair(Role::Customer, false);
    let sent = [old, new];
    assert_eq!(judge(sent, &[(new, "applied"), (old, "stale")]), [0; 4]);
    assert_eq!(judge(sent, &[(new, "applied")]), [1, 0, 0, 0]);
    assert_eq!(judge(sent, &[(new, "applied"), (old, "stale"), (old, "stale")]), [0, 1, 0, 0]);
    // Once on `.events`, once on `.records`, and once more for being the last word there.
    assert_eq!(judge(sent, &[(new, "applied"), (old, "applied")]), [0, 0, 3, 0]);
    let (old, delete) = pair(Role::Customer, true);
    assert_eq!(judge([old, delete], &[(delete, "applied"), (old, "applied")]), [0, 0, 0, 3]);
}

#[test]
fn a_mapped_row_must_be_its_records_newest_state_in_every_column() {
    let accounts = mapped::TABLES.iter().find(|table| table.name == "accounts").unwrap();
    let judge = |shown: [Event; 2], rows: &[[String; 2]]| {
        let mut checker = having_seen(&shown.map(|event| (event, "applied")));
        checker.judge_table(accounts, rows);
        breaches(&checker)
    };
    let row = |event: Event| [event.id(), event.state()];
    let (old, new) = pair(Role::Branch, false);
    assert_eq!(judge([old, new], &[row(new)]), []);
    assert_eq!(judge([old, new], &[]), [Breach::Lost]);
    assert_eq!(judge([old, new], &[row(old)]), [Breach::Regressed]);
    for column in ["parent", "email"] {
        let mut blanked: Value = new.state().parse().unwrap();
        blanked[column] = Value::Null;
        let rows = [[new.id(), blanked.to_string()]];
        assert_eq!(judge([old, new], &rows), [Breach::Lost, Breach::Wrong]);
    }
    let (old, delete) = pair(Role::Branch, true);
    assert_eq!(judge([old, delete], &[]), []);
    assert_eq!(judge([old, delete], &[row(old)]), [Breach::Revived]);
}

#[test]
fn a_grant_follows_the_order_on_events_and_not_the_versions() {
    let is_right = |shown: &[(Event, &str)], granted_by: Option<Event>| {
        let mut checker = having_seen(shown);
        checker.judge_grants(granted_by.iter().map(|by| [by.record_id(), by.id()]).collect());
        checker.findings.is_empty()
    };
    let (grant, revoke) = pair(Role::Customer, true);
    let in_order = [(grant, "applied"), (revoke, "applied")];
    assert!(is_right(&in_order, None) && !is_right(&in_order, Some(grant)));
    let reversed = [(revoke, "applied"), (grant, "stale")];
    assert!(is_right(&reversed, Some(grant)) && !is_right(&reversed, None));

    let (old, new) = pair(Role::Customer, false);
    let reversed = [(new, "applied"), (old, "stale")];
    assert!(is_right(&reversed, Some(old)) && !is_right(&reversed, Some(new)));
    assert!(!is_right(&[], Some(old)));
}

#[test]
fn a_statement_must_run_once_for_each_event_of_its_sources() {
    let [customer, report, contact] =
        [Role::Customer, Role::Report, Role::Contact].map(|role| pair(role, false).0);
    let judge = |runs: &[Event]| {
        let mut checker = having_seen(&[customer, report, contact].map(|event| (event, "applied")));
        checker.judge_effects(runs.iter().map(|event| [event.id()]).collect());
        breaches(&checker)
    };
    assert_eq!(judge(&[report, customer]), []);
    assert_eq!(judge(&[customer]), [Breach::Lost]);
    assert_eq!(judge(&[customer, report, report]), [Breach::Repeated]);
    assert_eq!(judge(&[customer, report, contact]), [Breach::Wrong]);
}

#[test]
fn status_must_fail_and_name_the_holder_of_a_lock() {
    let is_right = |answer: Option<(i32, &str)>| {
        let status =
            answer.map(|(code, output)| Status { exit_code: Some(code), output: output.into() });
        let mut checker = Checker::new(WORKLOAD);
        checker.judge_status(status.as_ref(), 421);
        checker.findings.is_empty()
    };
    assert!(is_right(Some((1, "counter waits for a lock (pid 421)"))));
    assert!(!is_right(Some((0, "counter waits for a lock (pid 421)"))));
    assert!(!is_right(Some((1, "counter waits for a lock (pid 4210)"))));
    assert!(!is_right(None));
}
