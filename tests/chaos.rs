//! A short run of `make chaos`: every kind of fault once, on one broker.
//!
//! It is a program of its own so that it runs alone. On a machine that other tests keep busy, the
//! senders' retries after an outage starve the broker.

use hookgate_chaos::{Fault, Setup, scenarios};

#[test]
fn every_kind_of_fault_leaves_the_promises_intact() {
    let setup = Setup {
        binary: env!("CARGO_BIN_EXE_hookgate").into(),
        seed: 1,
        brokers: 1,
        rate: 300,
        kafka_client: "'session.timeout.ms' = 3000".into(),
        may_mount: true,
        keep: None,
    };
    let report = scenarios::faults::run(&setup, 10_000, 0, Fault::all()).unwrap();
    assert!(report.has_passed() && report.verdict.acknowledged > 9000, "{report}");
}
