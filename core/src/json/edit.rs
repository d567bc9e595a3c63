//! Changes one value and leaves every other byte as it was.

use super::{Matches, Paths, Pointer, quote};

/// `text` with the JSON `value` at `pointer`, making the objects that lead there.
/// `None` if `text` is not JSON, or something other than an object is in the way.
pub fn set(text: &str, pointer: &Pointer, value: &str) -> Option<String> {
    let mut paths = Paths::default();
    let slot = paths.field(pointer);
    let span = Matches::new(text, &paths).ok()?.root(text).span(slot);
    if !span.is_empty() {
        return Some([&text[..span.start], value, &text[span.end..]].concat());
    }
    let parent: Pointer = pointer.as_str().rsplit_once('/')?.0.parse().ok()?;
    let member = format!("{}:{value}", quote(&pointer.segments().last()?));
    let slot = paths.field(&parent);
    let object = match Matches::new(text, &paths).ok()?.root(text).get(slot) {
        None => format!("{{{member}}}"),
        Some(object) => match object.strip_prefix('{')? {
            rest if rest.trim_start().starts_with('}') => format!("{{{member}{rest}"),
            rest => format!("{{{member},{rest}"),
        },
    };
    set(text, &parent, &object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_replaced_or_added_and_the_rest_stays() {
        let set = |text| set(text, &"/a/b".parse().unwrap(), "7");
        assert_eq!(
            set(r#"{"n": 1.10, "a": {"b": null}}"#).unwrap(),
            r#"{"n": 1.10, "a": {"b": 7}}"#
        );
        assert_eq!(set(r#"{"a": { }}"#).unwrap(), r#"{"a": {"b":7 }}"#);
        assert_eq!(set("{ \"n\": 1 }\n").unwrap(), "{\"a\":{\"b\":7}, \"n\": 1 }\n");
        assert_eq!(set(r#"{"a": 1}"#), None);
    }
}
