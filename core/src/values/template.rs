//! Text with holes, such as `"{header:x-event}.{/action}"`. A hole is a placeholder in braces,
//! which is filled from each request.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::json::{Paths, Pointer, Slot};

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template {
    text: String,
    pub(crate) parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    Text(String),
    /// An optional hole, `{…?}`, counts as filled when it has no value.
    Hole {
        hole: Hole,
        optional: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hole {
    Field(Pointer, Slot),
    /// A field of an enclosing batch element.
    Outer(Pointer, Slot),
    Header(String),
    Query(String),
    /// A part of the event type, counted from 1, between `.`, `/` and `:`.
    TypePart(usize),
    Word(Word),
}

crate::envelope::named_enum! {
    /// The holes that are one word. Each key of a source allows only some.
    Word {
        Type = "type",
        Digest = "digest",
        Received = "received",
        Body = "body",
        Method = "method",
        Url = "url",
        Timestamp = "timestamp",
        Secret = "secret",
        EndpointId = "endpoint_id",
        Answer = "answer",
    }
}

impl Hole {
    fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('/') {
            return Ok(Self::Field(text.parse()?, Slot::default()));
        }
        if let Some(pointer) = text.strip_prefix('^') {
            return Ok(Self::Outer(pointer.parse()?, Slot::default()));
        }
        match text.split_once(':').map(|(place, name)| (place, name.trim())) {
            Some(("header", name)) if is_header_name(name) => {
                Ok(Self::Header(name.to_ascii_lowercase()))
            }
            Some(("query", name)) if !name.is_empty() => Ok(Self::Query(name.into())),
            Some(("type", digit)) if matches!(digit.as_bytes(), [b'1'..=b'9']) => {
                Ok(Self::TypePart(usize::from(digit.as_bytes()[0] - b'0')))
            }
            _ => Word::from_name(text).map(Self::Word).ok_or_else(|| {
                format!(
                    "unknown hole {{{text}}}; expected {{/pointer}}, {{header:name}}, \
                     {{query:name}} or a word like {{body}}"
                )
            }),
        }
    }

    pub fn is_type(&self) -> bool {
        matches!(self, Self::TypePart(_) | Self::Word(Word::Type))
    }

    pub fn reads_fields(&self) -> bool {
        matches!(self, Self::Field(..) | Self::Outer(..))
    }
}

pub fn is_header_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('/') || text.starts_with("^/") {
            if text.contains("{/") {
                return Err(format!("in {text:?}, put every pointer in braces"));
            }
            let hole = Part::Hole { hole: Hole::parse(text)?, optional: false };
            return Ok(Self { text: text.into(), parts: vec![hole] });
        }
        // Any other brace is text, so that a reply can be JSON.
        let opens_hole =
            |after: &str| after.starts_with(|c| matches!(c, '/' | '^' | 'a'..='z' | 'A'..='Z'));
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((open, _)) =
            rest.match_indices('{').find(|(at, _)| opens_hole(&rest[at + 1..]))
        {
            parts.extend((open > 0).then(|| Part::Text(rest[..open].into())));
            let (inside, after) =
                rest[open + 1..].split_once('}').ok_or_else(|| format!("{text:?} lacks a `}}`"))?;
            let name = inside.strip_suffix('?');
            parts.push(Part::Hole {
                hole: Hole::parse(name.unwrap_or(inside))?,
                optional: name.is_some(),
            });
            rest = after;
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.into())));
        Ok(Self { text: text.into(), parts })
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Template {
    pub(crate) fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.parts.iter().filter_map(|part| match part {
            Part::Hole { hole, .. } => Some(hole),
            Part::Text(_) => None,
        })
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = &str> {
        self.holes().filter_map(|hole| match hole {
            Hole::Header(name) => Some(&name[..]),
            _ => None,
        })
    }

    /// The hole, if there is nothing else.
    pub(crate) fn only_hole(&self) -> Option<&Hole> {
        self.holes().next().filter(|_| self.parts.len() == 1)
    }

    pub(crate) fn has(&self, word: Word) -> bool {
        self.holes().any(|hole| *hole == Hole::Word(word))
    }

    pub(crate) fn reads_fields(&self) -> bool {
        self.holes().any(Hole::reads_fields)
    }

    /// Registers its pointers with `paths`, and checks that it has no words but the `allowed`.
    pub(crate) fn bind(
        &mut self,
        key: &str,
        allowed: &[Word],
        paths: &mut Paths,
    ) -> Result<(), String> {
        for part in &mut self.parts {
            match part {
                Part::Hole { hole: Hole::Field(at, slot) | Hole::Outer(at, slot), .. } => {
                    *slot = paths.field(at);
                }
                Part::Hole { hole: Hole::TypePart(_), .. } if !allowed.contains(&Word::Type) => {
                    return Err(format!("`{key}` cannot use the event type"));
                }
                Part::Hole { hole: Hole::Word(word), .. } if !allowed.contains(word) => {
                    return Err(format!("`{key}` cannot use {{{}}}", word.name()));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
