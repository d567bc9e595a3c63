//! A record's state, in a form in which one field can be changed without reading the others.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::json;

#[derive(Debug, Clone)]
pub enum State<'a> {
    Text(Cow<'a, str>),
    /// Once a partial event has needed its fields.
    Object(Box<Object<'a>>),
}

impl<'a> State<'a> {
    pub fn json(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Object(object) => object.json().into(),
        }
    }

    pub fn into_json(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => text,
            Self::Object(object) => object.json().into(),
        }
    }

    /// The length of its JSON.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Object(object) => object.bytes(),
        }
    }

    /// Finds the fields, the first time that it is called.
    pub(super) fn object(&mut self) -> Result<&mut Object<'a>, String> {
        if let Self::Text(text) = self {
            let mut object = Object::index(text)?;
            object.text = std::mem::take(text);
            *self = Self::Object(object.into());
        }
        let Self::Object(object) = self else { unreachable!("it has just been made one") };
        Ok(object)
    }
}

/// The start and end of a piece of text. A state is at most 1 GiB.
type Span = (u32, u32);

/// A JSON object as it came, with changes on top. Values stay text, so that no number is rounded.
#[derive(Debug, Clone, Default)]
pub struct Object<'a> {
    text: Cow<'a, str>,
    /// The names in `text`, without their quotes and sorted, each with its value.
    members: Vec<(Span, Span)>,
    /// These hide the members of the same name.
    changes: BTreeMap<String, String>,
    /// Of the fields, each with a comma after it.
    field_bytes: usize,
}

fn piece(text: &str, (start, end): Span) -> &str {
    &text[start as usize..end as usize]
}

/// What a field adds to the JSON of an object.
pub(super) fn field_bytes(name: &str, value_bytes: usize) -> usize {
    let is_plain = !name.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\');
    let quoted = if is_plain { name.len() + 2 } else { json::quote(name).len() };
    quoted + ":,".len() + value_bytes
}

impl Object<'_> {
    /// All but `text` itself, which the caller moves in.
    fn index(text: &str) -> Result<Self, String> {
        let (mut members, mut escaped) = (Vec::new(), BTreeMap::new());
        let found = json::members(text, |json::Member { name, has_escapes, value }| {
            let value = (value.start as u32, value.end as u32);
            match has_escapes {
                true => _ = escaped.insert(json::text(&text[name]).unwrap_or_default(), value),
                false => members.push(((name.start as u32 + 1, name.end as u32 - 1), value)),
            }
        });
        found.ok_or("a record with partial events needs JSON objects as its states")?;
        // Of two members with one name the last counts, as in Postgres.
        members.reverse();
        members.sort_by_key(|(name, _)| piece(text, *name));
        members.dedup_by_key(|(name, _)| piece(text, *name));
        members.retain(|(name, value)| {
            let name = piece(text, *name);
            if escaped.get(name).is_some_and(|other| other < value) {
                escaped.remove(name);
            }
            !escaped.contains_key(name)
        });

        let own = |(name, value): (Cow<'_, str>, Span)| (name.into(), piece(text, value).into());
        let changes = escaped.into_iter().map(own).collect();
        let object = Object { text: text.into(), members, changes, field_bytes: 0 };
        let field_bytes = object.fields().map(|(name, value)| field_bytes(name, value.len())).sum();
        let Object { members, changes, .. } = object;
        Ok(Self { text: Cow::default(), members, changes, field_bytes })
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.changes.get(name).map(String::as_str).or_else(|| {
            let at = self.members.binary_search_by_key(&name, |(own, _)| piece(&self.text, *own));
            Some(piece(&self.text, self.members[at.ok()?].1))
        })
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.field_bytes = self.field_bytes.saturating_add_signed(self.growth(name, value));
        self.changes.insert(name.into(), value.into());
    }

    /// By how many bytes `set` would lengthen the JSON.
    pub(super) fn growth(&self, name: &str, value: &str) -> isize {
        match self.get(name) {
            Some(held) => value.len() as isize - held.len() as isize,
            None => field_bytes(name, value.len()) as isize,
        }
    }

    /// Each name with its value's JSON.
    pub(super) fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        let members = self.members.iter();
        let members =
            members.map(|(name, value)| (piece(&self.text, *name), piece(&self.text, *value)));
        let changes = self.changes.iter().map(|(name, value)| (&name[..], &value[..]));
        members.filter(|(name, _)| !self.changes.contains_key(*name)).chain(changes)
    }

    pub(super) fn bytes(&self) -> usize {
        self.field_bytes.max(1) + 1
    }

    fn json(&self) -> String {
        let mut json = String::with_capacity(self.bytes());
        json.push('{');
        for (index, (name, value)) in self.fields().enumerate() {
            json.extend([if index == 0 { "" } else { "," }, &json::quote(name), ":", value]);
        }
        json + "}"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_object_keeps_its_other_values_and_knows_its_length() {
        let text =
            r#" {"b": 1.10, "\u0061": 1, "a": 2, "c": 1, "\u0063": [ 3 ], "q\"": 4, "b": 1.20} "#;
        let mut state = State::Text(text.into());
        let object = state.object().unwrap();
        assert_eq!(["a", "c", "z"].map(|name| object.get(name)), [Some("2"), Some("[ 3 ]"), None]);
        object.set("a", "null");
        object.set("z\n", "7");
        assert_eq!(state.json(), r#"{"b":1.20,"a":null,"c":[ 3 ],"q\"":4,"z\n":7}"#);
        assert_eq!(state.bytes(), state.json().len());
    }

    #[test]
    fn only_an_object_has_fields_and_anything_else_stays_as_it_was() {
        for text in ["[]", "7", "", "{"] {
            let mut state = State::Text(text.into());
            assert!(state.object().is_err() && state.json() == text);
        }
        assert_eq!(State::Text("{ }".into()).object().unwrap().bytes(), 2);
    }
}
