//! Configuration, signatures, event identity and version order. Nothing here uses the network.
//!
//! A source goes up through the layers: `source_keys` is its table as written, made of `values`;
//! `presets` fills in what the table leaves out; `protocol` compiles it; `config` puts it with the
//! rest of the file; and `source` adds its secrets and receives requests.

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
