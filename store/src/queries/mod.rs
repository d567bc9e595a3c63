//! What the operator's commands and the console ask of the tables. Nothing here writes.

pub mod dead_letters;
pub mod jobs;
pub mod ledger;
pub mod records;
pub mod sources;
pub mod waiting_rows;

use std::time::SystemTime;

use jiff::Timestamp;

use crate::db::micros_of;

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::from_microsecond(micros_of(time)).unwrap_or_default()
}
