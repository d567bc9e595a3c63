//! Patterns for event types.

use serde::Deserialize;
use wildmatch::WildMatch;

use super::list::List;

/// `*` stands for any text and `?` for one character.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "String")]
pub struct Glob {
    text: String,
    form: Form,
}

/// A preset tries up to a hundred patterns for each event, so the usual forms are plain compares.
#[derive(Debug, Clone)]
enum Form {
    Exact,
    Prefix,
    Suffix,
    Other(WildMatch),
}

impl From<String> for Glob {
    fn from(text: String) -> Self {
        let form = match text.matches(['*', '?']).count() {
            0 => Form::Exact,
            1 if text.ends_with('*') => Form::Prefix,
            1 if text.starts_with('*') => Form::Suffix,
            _ => Form::Other(WildMatch::new(&text)),
        };
        Self { text, form }
    }
}

impl Glob {
    #[inline]
    pub fn matches(&self, text: &str) -> bool {
        let (pattern, bytes) = (self.text.as_bytes(), text.as_bytes());
        match &self.form {
            Form::Exact => bytes == pattern,
            Form::Prefix => {
                let prefix = &pattern[..pattern.len() - 1];
                prefix.is_empty() || (bytes.first() == prefix.first() && bytes.starts_with(prefix))
            }
            Form::Suffix => bytes.ends_with(&pattern[1..]),
            Form::Other(pattern) => pattern.matches(text),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl List<Glob> {
    pub fn matches(&self, text: &str) -> bool {
        self.iter().any(|glob| glob.matches(text))
    }
}
