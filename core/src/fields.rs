//! Single values of a stored body, for the user's SQL and for API paths.

use std::borrow::Cow;

use crate::envelope::Envelope;
use crate::json::{self, Matches, Paths, Pointer};
use crate::payload::{self, Format, Payload, locator_word};

/// A JSON text that Postgres can store.
pub struct Fields<'a>(Cow<'a, str>);

impl<'a> From<Payload<'a>> for Fields<'a> {
    fn from(payload: Payload<'a>) -> Self {
        Self(payload.state)
    }
}

impl<'a> Fields<'a> {
    /// An event's whole body. `form_field` is its source's.
    pub fn of(envelope: &Envelope<'_>, body: &'a [u8], form_field: Option<&str>) -> Option<Self> {
        let format = match envelope.content_type.ends_with("urlencoded") {
            true => form_field.map_or(Format::Form, Format::FormField),
            false => Format::Json,
        };
        payload::read(&format.locator(""), body).ok().map(Self::from)
    }

    pub fn json(&self) -> &str {
        &self.0
    }

    /// A string's own text, or else the value's JSON. `None` for null or nothing.
    pub fn text(&self, pointer: &Pointer) -> Option<String> {
        let mut paths = Paths::default();
        let slot = paths.field(pointer);
        let value = Matches::new(&self.0, &paths).ok()?.root(&self.0).get(slot)?;
        (value != "null").then(|| json::text(value).unwrap_or(value.into()).into_owned())
    }
}

/// The locator of a JSON body whose state is at `pointer`.
pub fn state_locator(pointer: &Pointer) -> String {
    locator_word("state", pointer.as_str())
}
