//! hookgate's tables in Postgres, and all of its SQL.

mod db;
mod error;
mod insert;
pub mod jobs;
pub mod queries;
mod schema;
mod settings;
mod shared_db;

pub use db::{Db, Param, RESET_LIMITS, column, micros_of, time_of};
pub use error::Error;
pub use insert::{Column, Jsonb};
pub use schema::{inspect_tables, is_current, migrate, migration_script};
pub use settings::Postgres;
pub use shared_db::SharedDb;
