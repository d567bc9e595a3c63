//! Breaks a running hookgate in every way that we can, and checks its promises from outside.

mod check;
mod faults;
mod handler;
pub mod scenarios;
mod senders;
mod subscriber;
mod system;
mod trial;
mod wait;
mod workload;

pub use check::{Breach, Findings};
pub use faults::Fault;
pub use system::{Setup, Wire};
pub use trial::Verdict;
