//! Ties a problem to the file and line that it came from.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use toml::Spanned;

use super::inputs::Inputs;
use crate::values::SecretRef;

/// `file:line: cause`. It never quotes the file, which may hold secrets.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    message: String,
    /// The config names a variable or file that this machine lacks, and may be right otherwise.
    pub is_absence: bool,
}

/// The file that a config was read from.
#[derive(Debug, Clone)]
pub struct Origin {
    path: PathBuf,
    line_ends: Arc<[usize]>,
    pub inputs: Inputs,
}

impl Origin {
    pub fn new(path: &Path, text: &str) -> Self {
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Self { path: path.to_owned(), line_ends, inputs: Inputs::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What relative paths in the file are relative to.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// An error about the whole file.
    pub fn error(&self, cause: impl std::fmt::Display) -> ConfigError {
        ConfigError { message: format!("{}: {cause}", self.path.display()), is_absence: false }
    }

    /// An error about the bytes of the file in `span`.
    pub fn error_at(&self, span: Range<usize>, cause: impl std::fmt::Display) -> ConfigError {
        let line = self.line_ends.partition_point(|&end| end < span.start) + 1;
        let message = format!("{}:{line}: {cause}", self.path.display());
        ConfigError { message, is_absence: false }
    }

    /// Reads a file that the config names; `key` names it in the error.
    pub fn file(&self, key: &str, path: &Spanned<PathBuf>) -> Result<String, ConfigError> {
        let file = Spanned::new(path.span(), SecretRef::File(path.get_ref().clone()));
        Ok(self.secret(key, &file)?.expose_secret().to_owned())
    }

    /// Reads a secret; `key` names it in the error.
    pub fn secret(
        &self,
        key: &str,
        secret: &Spanned<SecretRef>,
    ) -> Result<SecretString, ConfigError> {
        let value = read(secret.get_ref(), self.directory(), &self.inputs);
        value.map_err(|(cause, is_absence)| ConfigError {
            is_absence,
            ..self.error_at(secret.span(), format_args!("{key}: {cause}"))
        })
    }
}

/// Reads a secret's value, or says why not and whether it is simply absent. A relative file is
/// looked for in `base`.
fn read(secret: &SecretRef, base: &Path, inputs: &Inputs) -> Result<SecretString, (String, bool)> {
    let (text, origin) = match secret {
        SecretRef::Literal(text) => (text.expose_secret().to_owned(), "the value".to_owned()),
        SecretRef::Env(name) => {
            let origin = format!("the environment variable {name}");
            // `VarError` prints a value that is not Unicode.
            let text = std::env::var(name).map_err(|_| (format!("{origin} is not set"), true))?;
            (text, origin)
        }
        SecretRef::File(path) => {
            let path = base.join(path);
            let origin = format!("the file {}", path.display());
            let text = inputs
                .read(&path)
                .map_err(|error| (format!("cannot read {origin}: {error}"), !path.exists()))?;
            (text, origin)
        }
    };
    // Editors and `echo` add a line ending; no provider's secret has one.
    let text = text.trim_end_matches(['\r', '\n']);
    if text.trim().is_empty() {
        return Err((format!("{origin} is empty"), false));
    }
    Ok(text.into())
}
