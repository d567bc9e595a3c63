//! Where the members of an object are in its text.

use std::ops::Range;

use super::cursor::Cursor;

pub struct Member {
    /// With its quotes.
    pub name: Range<usize>,
    pub has_escapes: bool,
    pub value: Range<usize>,
}

/// Calls `each` for the top-level members, in their order. `None` if `json` is no object.
pub fn members(json: &str, mut each: impl FnMut(Member)) -> Option<()> {
    let mut cursor = Cursor::new(json);
    let mut more = cursor.peek() == b'{' && cursor.open(b'}').ok()?;
    while more {
        let key = cursor.key().ok()?;
        cursor.peek();
        let start = cursor.at;
        cursor.skip_value().ok()?;
        each(Member { name: key.span, has_escapes: key.has_escapes, value: start..cursor.at });
        more = cursor.more(b'}').ok()?;
    }
    cursor.end().ok().filter(|()| !json.trim().is_empty())
}
