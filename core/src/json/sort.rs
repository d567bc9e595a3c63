//! Puts the members of each object in the order in which jsonb keeps them.
//!
//! Postgres spends about a fifth of a new row's time sorting them, and skips that if they come
//! sorted. Consumers can be multiplied, and the database cannot.

use std::ops::Range;

use super::cursor::{Cursor, JsonError};

/// JSON of the same value, without whitespace, and with short names first, then by their bytes.
pub fn in_jsonb_order(json: &str) -> Result<Vec<u8>, JsonError> {
    let mut sorter = Sorter {
        text: json.as_bytes(),
        cursor: Cursor::new(json),
        out: Vec::with_capacity(json.len()),
        members: Vec::with_capacity(64),
    };
    sorter.value()?;
    sorter.cursor.end().map(|()| sorter.out)
}

struct Sorter<'a> {
    text: &'a [u8],
    cursor: Cursor<'a>,
    out: Vec<u8>,
    /// Of the objects that are open, outermost first.
    members: Vec<Member<'a>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member<'a> {
    /// The name's length and first bytes, which settle most comparisons.
    lead: u64,
    name: &'a [u8],
    /// Where it is in the output. Of two with one name the last counts, so their order stays.
    start: usize,
    end: usize,
}

impl Sorter<'_> {
    fn value(&mut self) -> Result<(), JsonError> {
        match self.cursor.peek() {
            b'{' => self.object(),
            b'[' => self.array(),
            _ => {
                let start = self.cursor.at;
                self.cursor.skip_value()?;
                self.out.extend_from_slice(&self.text[start..self.cursor.at]);
                Ok(())
            }
        }
    }

    fn array(&mut self) -> Result<(), JsonError> {
        self.out.push(b'[');
        let mut more = self.cursor.open(b']')?;
        while more {
            self.value()?;
            self.out.push(b',');
            more = self.cursor.more(b']')?;
        }
        self.close(b']');
        Ok(())
    }

    fn object(&mut self) -> Result<(), JsonError> {
        self.out.push(b'{');
        let (first, start, mut has_escapes) = (self.members.len(), self.out.len(), false);
        let mut more = self.cursor.open(b'}')?;
        while more {
            let (key, start) = (self.cursor.key()?, self.out.len());
            has_escapes |= key.has_escapes;
            let name = &self.text[key.span];
            self.out.extend_from_slice(name);
            self.out.push(b':');
            self.value()?;
            self.out.push(b',');
            self.members.push(Member { lead: lead_of(name), name, start, end: self.out.len() });
            more = self.cursor.more(b'}')?;
        }
        // With escapes, names that look different may be one.
        if !has_escapes && !self.members[first..].is_sorted() {
            self.reorder(first, start..self.out.len());
        }
        self.members.truncate(first);
        self.close(b'}');
        Ok(())
    }

    fn reorder(&mut self, first: usize, written: Range<usize>) {
        self.members[first..].sort_unstable();
        for member in &self.members[first..] {
            self.out.extend_from_within(member.start..member.end);
        }
        self.out.drain(written);
    }

    fn close(&mut self, closer: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(closer);
    }
}

fn lead_of(quoted: &[u8]) -> u64 {
    let bytes = (1..7).map(|at| quoted.get(at).copied().unwrap_or(0));
    bytes.fold(quoted.len().min(0xffff) as u64, |lead, byte| lead << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    fn sorted(json: &str) -> String {
        String::from_utf8(super::in_jsonb_order(json).unwrap()).unwrap()
    }

    #[test]
    fn short_names_come_first_at_every_depth() {
        assert_eq!(
            sorted(
                r#" { "abcdefgz": [ {"b": 1.10, "a": ", "}, [ ], {} ], "z": null, "abcdefga": "\n", "": 0 } "#
            ),
            r#"{"":0,"z":null,"abcdefga":"\n","abcdefgz":[{"a":", ","b":1.10},[],{}]}"#
        );
    }

    #[test]
    fn the_last_of_a_repeated_name_stays_last() {
        assert_eq!(sorted(r#"{"b":2,"a":3,"b":1,"a":0}"#), r#"{"a":3,"a":0,"b":2,"b":1}"#);
        let escaped = r#"{"\u0061":1,"a":2}"#;
        assert_eq!(sorted(escaped), escaped);
    }
}
