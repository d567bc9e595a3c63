//! The consumer's side of extraction: from a message's value and its locator to a row's state.
//!
//! A locator is words separated by spaces, with `%` and spaces percent-escaped in their values.
//! An empty one means the whole of a JSON body.
//!
//! | Word | Meaning |
//! |---|---|
//! | `form` | The body is a form, read as a flat object |
//! | `form=NAME` | The body is a form, whose field NAME holds the JSON |
//! | `state=POINTER` | Where the state is |
//! | `previous=POINTER` | Where the earlier values of the changed fields are |
//! | `name=POINTER value=POINTER` | The state is one field, with this name and value |
//! | `empty` | The state has no fields |

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::form::Form;
use crate::json::{self, JsonError, Matches, Paths, Pointer, Slot};

/// JSON texts that jsonb has no reason to refuse for their escapes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Payload<'a> {
    pub state: Cow<'a, str>,
    pub previous: Option<Cow<'a, str>>,
}

impl Payload<'_> {
    fn into_owned(self) -> Payload<'static> {
        let own = |text: Cow<'_, str>| Cow::from(text.into_owned());
        Payload { state: own(self.state), previous: self.previous.map(own) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("the body is not UTF-8")]
    NotUtf8,
    #[error("the body is {0}")]
    Json(#[from] JsonError),
    #[error("the form has no field {0:?}")]
    NoFormField(String),
    #[error("the body has nothing where the locator {0:?} expects the state")]
    NoState(String),
    #[error("the locator {0:?} is invalid, or a newer hookgate edge wrote it")]
    Locator(String),
}

/// How a body holds its JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format<'a> {
    Json,
    Form,
    FormField(&'a str),
}

impl Format<'_> {
    /// `locator`, for a body of this format.
    pub fn locator(self, locator: &str) -> Cow<'_, str> {
        match self {
            Self::Json => locator.into(),
            Self::Form => format!("form {locator}").into(),
            Self::FormField(name) => format!("{} {locator}", locator_word("form", name)).into(),
        }
    }
}

pub(crate) fn text_of(body: &[u8]) -> Result<&str, PayloadError> {
    let text = str::from_utf8(body).map_err(|_| PayloadError::NotUtf8)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

pub(crate) fn locator_word(name: &str, value: &str) -> String {
    format!("{name}={}", value.replace('%', "%25").replace(' ', "%20"))
}

#[derive(Default)]
struct Places {
    paths: Paths,
    state: Slot,
    previous: Option<Slot>,
    name: Option<Slot>,
    value: Slot,
    empty: bool,
}

pub fn read<'a>(locator: &str, body: &'a [u8]) -> Result<Payload<'a>, PayloadError> {
    let invalid = || PayloadError::Locator(locator.into());
    let mut places = Places::default();
    let mut form_field = None;
    for word in locator.split(' ').filter(|word| !word.is_empty()) {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let value = percent_decode_str(value).decode_utf8_lossy();
        let mut slot = || value.parse().map(|at: Pointer| places.paths.field(&at));
        match name {
            "form" => form_field = Some(value),
            "state" => places.state = slot().map_err(|_| invalid())?,
            "previous" => places.previous = Some(slot().map_err(|_| invalid())?),
            "name" => places.name = Some(slot().map_err(|_| invalid())?),
            "value" => places.value = slot().map_err(|_| invalid())?,
            "empty" => places.empty = true,
            _ => return Err(invalid()),
        }
    }
    let text = text_of(body)?;
    let payload = match form_field.map(|name| (name, Form::parse(text))) {
        None => places.take(text)?,
        Some((name, form)) if name.is_empty() => {
            places.take(&form.to_json(|_| true))?.map(Payload::into_owned)
        }
        Some((name, form)) => {
            let json = form.get(&name).ok_or_else(|| PayloadError::NoFormField(name.into()))?;
            places.take(json)?.map(Payload::into_owned)
        }
    };
    payload.ok_or_else(|| PayloadError::NoState(locator.into()))
}

impl Places {
    fn take<'a>(&self, text: &'a str) -> Result<Option<Payload<'a>>, JsonError> {
        let scan = Matches::new(text, &self.paths)?;
        let root = scan.root(text);
        let state = match self.name {
            _ if self.empty => Some("{}".into()),
            None => root.get(self.state).map(storable),
            Some(name) => root.get(name).and_then(json::text).map(|name| {
                let value = root.get(self.value).unwrap_or("null");
                storable(&format!("{{{}:{value}}}", json::quote(&name))).into_owned().into()
            }),
        };
        let previous = self.previous.and_then(|slot| root.get(slot)).map(storable);
        Ok(state.map(|state| Payload { state, previous }))
    }
}

/// Valid JSON, with the escapes that jsonb refuses (NUL, lone surrogates) replaced by U+FFFD.
fn storable(json: &str) -> Cow<'_, str> {
    const ESCAPE: usize = r"\u0000".len();
    let unit_at = |at: usize| {
        let digits = json.get(at..at + ESCAPE)?.strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut result = Cow::from(json);
    let mut at = 0;
    while let Some(found) = memchr::memchr(b'\\', &json.as_bytes()[at..]) {
        at += found;
        at += match unit_at(at) {
            None => 2,
            Some(0xD800..0xDC00) if matches!(unit_at(at + ESCAPE), Some(0xDC00..0xE000)) => {
                2 * ESCAPE
            }
            Some(0 | 0xD800..0xE000) => {
                result.to_mut().replace_range(at..at + ESCAPE, r"\ufffd");
                ESCAPE
            }
            Some(_) => ESCAPE,
        };
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(locator: &str, body: &str) -> String {
        read(locator, body.as_bytes()).unwrap().state.into_owned()
    }

    #[test]
    fn state_and_previous_are_exact_slices() {
        let body = br#"{"d": {"o": { "n" : 1.10 }, "a b": {"n": 12345678901234567890123}}}"#;
        let payload = read("state=/d/o previous=/d/a%20b", body).unwrap();
        assert!(matches!(payload.state, Cow::Borrowed(r#"{ "n" : 1.10 }"#)));
        assert_eq!(payload.previous.unwrap(), r#"{"n": 12345678901234567890123}"#);
    }

    #[test]
    fn only_what_jsonb_refuses_is_replaced() {
        for (sent, stored) in [
            (r#"{"a":"\u0000"}"#, r#"{"a":"\ufffd"}"#),
            (r#"{"a":"\\u0000"}"#, r#"{"a":"\\u0000"}"#),
            (r#"{"\u0000":"\\\u0000"}"#, r#"{"\ufffd":"\\\ufffd"}"#),
            (r#"["\ud83d\uDE0A","\ud83d"]"#, r#"["\ud83d\uDE0A","\ufffd"]"#),
            (r#""\ude0a\ud83d\ud83d\ude0a\né""#, r#""\ufffd\ufffd\ud83d\ude0a\né""#),
        ] {
            assert_eq!(state("", sent), stored);
        }
    }

    #[test]
    fn forms_and_pairs_become_objects() {
        assert_eq!(state("form", "b=x+y&a=1&a=%00\n"), r#"{"a":["1","\ufffd"],"b":"x y"}"#);
        assert_eq!(state("form=payload", "payload=%7B%22a%22%3A%22x+y%22%7D"), r#"{"a":"x y"}"#);
        assert_eq!(state("name=/n value=/v", r#"{"n":"a\"b","v":[1]}"#), r#"{"a\"b":[1]}"#);
        assert_eq!(state("name=/n value=/v", r#"{"n":"cleared"}"#), r#"{"cleared":null}"#);
        assert_eq!(state("empty", r#"{"n":1}"#), "{}");
    }

    #[test]
    fn a_missing_state_or_an_unknown_word_is_an_error() {
        for body in [r#"{"b":{}}"#, r#"{"a":null}"#, "[]"] {
            assert!(matches!(read("state=/a", body.as_bytes()), Err(PayloadError::NoState(_))));
        }
        assert!(matches!(read("xml", b"{}"), Err(PayloadError::Locator(_))));
    }
}
