//! `hookgate.jobs` and `hookgate.queues`.

use sha2::{Digest, Sha256};

/// A digest of names that hold no NUL.
pub fn digest(names: [&str; 3]) -> [u8; 16] {
    let hasher = names
        .iter()
        .fold(Sha256::new(), |hasher, name| hasher.chain_update(name).chain_update([0]));
    hasher.finalize()[..16].try_into().expect("SHA-256 is longer")
}
