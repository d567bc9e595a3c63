//! The kinds of value that a key of the config can have, each with its parser.

mod glob;
mod list;
mod name;
mod network;
mod secret;
mod template;
mod units;

pub use glob::Glob;
pub use list::{List, Secrets};
pub use name::check_name;
pub use network::Network;
pub use secret::SecretRef;
pub use template::{Hole, Part, Template, Word, is_header_name};
pub use units::{Period, Size};
