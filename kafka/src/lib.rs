//! hookgate's use of Kafka: client settings, topics, producing and reading.

mod client;
mod diagnosis;
mod native;
mod pool;
mod producer;
mod provision;
mod reader;
mod receipt;
mod retention;
mod rights;
mod scan;
mod settings;
mod setup_error;
mod spread;
mod topics;
mod worker;

pub use client::{Logged, Member};
pub use native::partition_of;
pub use pool::Pool;
pub use producer::{Headers, Message, Producer};
pub use provision::{MIN_IN_SYNC, REPLICAS, ensure_topics, inspect_topics};
pub use reader::{Bounds, Reader, headers_of};
pub use receipt::Receipt;
pub use retention::raw_retentions_ms;
pub use rights::{Operation, Resource, Right, Role};
pub use scan::{Scan, ScanError, Span};
pub use settings::Kafka;
pub use setup_error::SetupError;
pub use spread::{FIRST_PARTITIONS, NEW_PARTITIONS, PartitionCounts, Spreads};
pub use topics::{SEGMENT, Topic, Topics};

/// A partition of a named topic.
pub type Partition = (String, i32);
