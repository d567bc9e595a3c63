//! Two snapshots with the same time and rank.

use serde_json::Value;

use super::Row;

pub(super) enum Guess {
    Same,
    HeldIsLater,
    IncomingIsLater,
}

pub(super) fn guess(held: &Row<'_>, incoming: &Row<'_>) -> Guess {
    let [held_json, new_json] =
        [held.state.as_ref(), incoming.state.as_ref()].map(|state| state.map(|state| state.json()));
    if held_json == new_json {
        return Guess::Same;
    }
    let parse = |json: Option<&str>| json.and_then(|json| serde_json::from_str::<Value>(json).ok());
    let (held_state, new_state) = (parse(held_json.as_deref()), parse(new_json.as_deref()));
    if held_state.is_some() && held_state == new_state {
        return Guess::Same;
    }
    let follows = |later: &Row<'_>, earlier: &Option<Value>| match (
        parse(later.previous.as_deref()),
        earlier,
    ) {
        (Some(Value::Object(previous)), Some(state)) if !previous.is_empty() => {
            describes(&Value::Object(previous), state)
        }
        _ => false,
    };
    match follows(held, &new_state) && !follows(incoming, &held_state) {
        true => Guess::HeldIsLater,
        false => Guess::IncomingIsLater,
    }
}

/// Previous values list only the fields that changed, with null for one that was absent.
fn describes(previous: &Value, state: &Value) -> bool {
    match previous {
        Value::Object(fields) if state.is_object() => {
            fields.iter().all(|(name, value)| describes(value, &state[name]))
        }
        _ => previous == state,
    }
}

/// Whether two JSON texts differ in more than spacing and the order of keys.
pub(super) fn differ(a: &str, b: &str) -> bool {
    let parse = |json| serde_json::from_str::<Value>(json).ok();
    a != b && parse(a).is_none_or(|a| Some(a) != parse(b))
}
