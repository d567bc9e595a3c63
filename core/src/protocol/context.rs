//! Fills templates from a request.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

use super::request::Head;
use crate::json::{self, Item};
use crate::values::{Hole, Part, Template, Word};

/// What holes are filled from.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a, 's> {
    pub head: Head<'a>,
    pub item: Option<Item<'a, 's>>,
    /// The event's bytes.
    pub bytes: &'s [u8],
    pub event_type: &'s str,
    pub answer: &'s str,
}

/// How a hole's value is written between a template's texts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quoting {
    None,
    /// Escapes, in each value, the character that follows its hole. Otherwise `{/a}:{/b}` would
    /// give the same ID for `x:y` and `z` as for `x` and `y:z`.
    Distinct,
    /// For the inside of a JSON string.
    Json,
}

impl<'a, 's> Context<'a, 's> {
    pub fn new(head: Head<'a>, item: Option<Item<'a, 's>>) -> Self {
        Self { head, item, bytes: &[], event_type: "", answer: "" }
    }

    /// The JSON that a pointer leads to.
    pub fn json(&self, hole: &Hole) -> Option<&'a str> {
        match hole {
            Hole::Field(_, slot) => self.item?.get(*slot),
            Hole::Outer(_, slot) => self.item?.get_outside(*slot),
            _ => None,
        }
    }

    /// The hole's text. An empty one counts as missing.
    pub fn value(&self, hole: &Hole) -> Option<Cow<'a, str>> {
        let value: Cow<'a, str> = match hole {
            Hole::Field(..) | Hole::Outer(..) => json::text(self.json(hole)?)?,
            Hole::Header(name) => self.head.header(name)?.into(),
            Hole::Query(name) => self.head.parameter(name)?,
            Hole::Word(Word::Method) => self.head.method.into(),
            Hole::Word(Word::Received) => self.head.received_us.to_string().into(),
            Hole::Word(Word::Digest) => digest(self.bytes).into(),
            Hole::Word(Word::Body) => str::from_utf8(self.bytes).ok()?.to_owned().into(),
            Hole::Word(Word::Answer) => self.answer.to_owned().into(),
            Hole::Word(Word::Type) => self.event_type.to_owned().into(),
            Hole::TypePart(number) => {
                self.event_type.split(['.', '/', ':']).nth(number - 1)?.to_owned().into()
            }
            // Only the signed text has these, and it fills them itself.
            Hole::Word(Word::Url | Word::Timestamp | Word::Secret | Word::EndpointId) => {
                return None;
            }
        };
        (!value.is_empty()).then_some(value)
    }

    /// The template's text, if every hole that needs a value has one.
    pub fn fill(&self, template: &'a Template, quoting: Quoting) -> Option<Cow<'a, str>> {
        let value_of = |part: &'a Part| match part {
            Part::Text(text) => Some(text.into()),
            Part::Hole { hole, optional } => self.value(hole).or(optional.then(Cow::default)),
        };
        if let ([only], Quoting::None | Quoting::Distinct) = (&template.parts[..], quoting) {
            return value_of(only);
        }
        let mut filled = String::new();
        for (index, part) in template.parts.iter().enumerate() {
            let value = value_of(part)?;
            filled.reserve(if index == 0 { 128 } else { 0 });
            match (part, quoting, template.parts.get(index + 1)) {
                (Part::Hole { .. }, Quoting::Json, _) => {
                    let quoted = json::quote(&value);
                    filled.push_str(&quoted[1..quoted.len() - 1]);
                }
                (Part::Hole { .. }, Quoting::Distinct, Some(Part::Text(next))) => {
                    push_escaped(&mut filled, &value, next.as_bytes()[0]);
                }
                _ => filled.push_str(&value),
            }
        }
        Some(filled.into())
    }

    /// As `fill`, but a pointer to an object or array gives its JSON.
    pub fn text_or_json(&self, template: &'a Template) -> Option<Cow<'a, str>> {
        let json = || self.json(template.only_hole()?).filter(|json| json.starts_with(['{', '[']));
        self.fill(template, Quoting::None).or_else(|| json().map(Cow::from))
    }

    /// The text of the first template that can be filled.
    pub fn first(&self, templates: &'a [Template], quoting: Quoting) -> Option<Cow<'a, str>> {
        templates.iter().find_map(|template| self.fill(template, quoting))
    }
}

fn push_escaped(text: &mut String, value: &str, separator: u8) {
    let mut rest = value;
    let separator = if separator.is_ascii() { separator } else { b'%' };
    while let Some(at) = memchr::memchr2(b'%', separator, rest.as_bytes()) {
        text.push_str(&rest[..at]);
        text.push_str(percent_encoding::percent_encode_byte(rest.as_bytes()[at]));
        rest = &rest[at + 1..];
    }
    text.push_str(rest);
}

/// SHA-256, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    let mut digits = vec![0; 64];
    hex::encode_to_slice(Sha256::digest(bytes), &mut digits).expect("two digits for each byte");
    String::from_utf8(digits).expect("hex is ASCII")
}
