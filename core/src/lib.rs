//! Configuration, signatures, event identity and version order. Nothing here uses the network.

pub mod api_path;
pub mod config;
mod crypto;
pub mod envelope;
pub mod fields;
mod form;
pub mod json;
pub mod metrics;
pub mod order;
pub mod payload;
pub mod presets;
mod protocol;
pub mod record;
pub mod source;
mod source_keys;
pub mod throttle;
mod time;
mod values;
