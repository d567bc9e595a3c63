use std::collections::{HashMap, HashSet};
use std::iter::{from_fn, repeat_with};

use super::*;

/// Every event of a run that is told to end after `deliveries`.
fn events_of_run(seed: u64, deliveries: usize) -> Vec<Event> {
    let mut schedule = Schedule::new(seed);
    let mut numbers: Vec<_> = repeat_with(|| schedule.next_delivery()).take(deliveries).collect();
    numbers.extend(from_fn(|| schedule.leftover()));
    numbers.into_iter().map(|number| Workload { seed }.event(number)).collect()
}

#[test]
fn the_last_states_satisfy_the_constraints_wherever_the_run_ends() {
    for seed in 0..40 {
        let events = events_of_run(seed, 1000 + 7 * seed as usize);
        // In the order of arrival, and the first of a version wins, as in hookgate.
        let mut newest = HashMap::new();
        for event in events.iter().filter(|event| event.source() == Source::Billing) {
            let held = newest.entry(event.record_id()).or_insert(event);
            if (event.version, event.deletes) > (held.version, held.deletes) {
                *held = event;
            }
        }
        newest.retain(|_, event| !event.deletes);
        // Any state of a ticket may be the last that gets through.
        let tickets = events.iter().filter(|event| event.role() == Role::Ticket);
        let mut emails = HashSet::new();
        for event in newest.values().copied().chain(tickets) {
            for field in event.family.constrained_fields(event) {
                match field {
                    ("email", email) => assert!(emails.insert(email), "{}", event.state()),
                    (_, Some(parent)) => assert!(newest.contains_key(&parent), "{}", event.state()),
                    (_, None) => {}
                }
            }
        }
    }
}

#[test]
fn email_addresses_pass_one_way_and_both_ways() {
    let mut holders = HashMap::<_, HashSet<_>>::new();
    for event in events_of_run(1, 2000) {
        for field in event.family.constrained_fields(&event) {
            if let ("email", Some(email)) = field {
                holders.entry(email).or_default().insert(event.record());
            }
        }
    }
    let passed_on = |name| {
        holders.iter().filter(|(email, all)| email.starts_with(name) && all.len() == 2).count()
    };
    assert!((1..passed_on("sales")).contains(&passed_on("office")));
}
