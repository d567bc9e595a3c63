//! hookgate's tables in Postgres, and all of its SQL.
//!
//! Each public module stands for one table, apart from these: `tables` and `statements` run what
//! the user has configured, `steps` holds both for one source, and `queries` serves the operator.

mod db;
pub mod dead_letters;
mod error;
mod insert;
pub mod jobs;
pub mod ledger;
pub mod offsets;
pub mod queries;
pub mod records;
mod schema;
mod settings;
mod shared_db;
pub mod stalls;
pub mod statements;
pub mod steps;
pub mod tables;
pub mod tallies;

pub use db::{Db, Param, column, micros_of, time_of};
pub use error::{Cause, Error, Refusal};
pub use schema::{check_not_newer, inspect_tables, is_current, migrate, migration_script};
pub use settings::Postgres;
pub use shared_db::SharedDb;
