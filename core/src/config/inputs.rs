//! The files that a config was made from, so that a change to any of them can be noticed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// A digest of a file's content, or `None` if it cannot be read. Its time and size would not do,
/// since a swapped link or a copy may keep both.
pub type Fingerprint = Option<[u8; 32]>;
pub type Fingerprints = BTreeMap<PathBuf, Fingerprint>;

/// Clones share one list.
#[derive(Debug, Clone, Default)]
pub struct Inputs(Arc<Mutex<Fingerprints>>);

impl Inputs {
    pub fn read(&self, path: &Path) -> io::Result<String> {
        let text = fs::read_to_string(path);
        self.note(path, text.as_ref().ok().map(|text| Sha256::digest(text).into()));
        text
    }

    /// Notes a file that a library is about to read by itself.
    pub fn watch(&self, path: &Path) -> Fingerprint {
        let fingerprint = fingerprint(path);
        self.note(path, fingerprint);
        fingerprint
    }

    /// The files as they are now, if any differs from when it was read.
    pub fn changed(&self) -> Option<Fingerprints> {
        let read = self.files().clone();
        let now: Fingerprints = read.keys().map(|path| (path.clone(), fingerprint(path))).collect();
        (now != read).then_some(now)
    }

    fn note(&self, path: &Path, fingerprint: Fingerprint) {
        // Pipes are left out: looking for a change would read them a second time.
        if path.is_file() || !path.exists() {
            self.files().entry(path.to_owned()).or_insert(fingerprint);
        }
    }

    fn files(&self) -> MutexGuard<'_, Fingerprints> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn fingerprint(path: &Path) -> Fingerprint {
    path.is_file().then(|| fs::read(path).ok()).flatten().map(|bytes| Sha256::digest(bytes).into())
}
