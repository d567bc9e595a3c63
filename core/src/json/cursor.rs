//! JSON's grammar (RFC 8259), checked while moving over the text.

use std::ops::Range;

/// Far below what Postgres and subscribers' parsers can take.
pub const MAX_DEPTH: usize = 100;
/// The most items in a batch, counting the elements that enclose them. It bounds the memory that
/// one request can claim.
pub const MAX_ITEMS: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("not JSON: unexpected character at byte {0}")]
    Unexpected(usize),
    #[error("not JSON: it ends too early")]
    Truncated,
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("a batch of more than {MAX_ITEMS} items")]
    TooManyItems,
}

type Result<T> = std::result::Result<T, JsonError>;

pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    pub at: usize,
    depth: usize,
}

/// A member's name, with its quotes.
pub(super) struct Key {
    pub span: Range<usize>,
    pub has_escapes: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { bytes: text.as_bytes(), at: 0, depth: 0 }
    }

    /// Moves past whitespace and gives the next byte, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.current() {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return byte,
            }
        }
    }

    pub fn end(&mut self) -> Result<()> {
        self.peek();
        if self.at == self.bytes.len() { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Enters the object or array under the cursor. False if it was empty, and is left again.
    #[inline(always)]
    pub fn open(&mut self, closer: u8) -> Result<bool> {
        if self.depth == MAX_DEPTH {
            return Err(JsonError::TooDeep);
        }
        self.at += 1;
        if self.peek() == closer {
            self.at += 1;
            return Ok(false);
        }
        self.depth += 1;
        Ok(true)
    }

    /// After a member or element: true if another follows, false once `closer` is passed.
    #[inline(always)]
    pub fn more(&mut self, closer: u8) -> Result<bool> {
        let byte = self.peek();
        if byte == closer {
            self.depth -= 1;
        } else if byte != b',' {
            return Err(self.unexpected());
        }
        self.at += 1;
        Ok(byte == b',')
    }

    /// Reads a member's name and its colon.
    #[inline(always)]
    pub fn key(&mut self) -> Result<Key> {
        if self.peek() != b'"' {
            return Err(self.unexpected());
        }
        let start = self.at;
        let has_escapes = self.string()?;
        let span = start..self.at;
        if self.peek() != b':' {
            return Err(self.unexpected());
        }
        self.at += 1;
        Ok(Key { span, has_escapes })
    }

    #[inline(always)]
    pub fn skip_value(&mut self) -> Result<()> {
        match self.peek() {
            b'"' => self.string().map(drop),
            b'{' => self.skip_container(b'}'),
            b'[' => self.skip_container(b']'),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number(),
        }
    }

    fn skip_container(&mut self, closer: u8) -> Result<()> {
        let mut more = self.open(closer)?;
        while more {
            if closer == b'}' {
                self.key()?;
            }
            self.skip_value()?;
            more = self.more(closer)?;
        }
        Ok(())
    }

    /// Moves past a string and says whether it had escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<bool> {
        self.at += 1;
        let mut has_escapes = false;
        loop {
            self.skip_plain_text();
            match self.current() {
                b'"' => {
                    self.at += 1;
                    return Ok(has_escapes);
                }
                b'\\' => {
                    has_escapes = true;
                    self.escape()?;
                }
                0..0x20 => return Err(self.unexpected()),
                _ => self.at += 1,
            }
        }
    }

    /// Moves, eight bytes at a time, up to a quote, a backslash or a control character.
    #[inline(always)]
    fn skip_plain_text(&mut self) {
        const ONES: u64 = u64::MAX / 0xff;
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        while let Some(chunk) = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*chunk);
            let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            let stops = (equal(b'"') | equal(b'\\') | below(word, 0x20)) & (ONES << 7);
            if stops != 0 {
                self.at += stops.trailing_zeros() as usize / 8;
                return;
            }
            self.at += 8;
        }
    }

    fn escape(&mut self) -> Result<()> {
        self.at += 1;
        let hex_digits = match self.current() {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => 0,
            b'u' => 4,
            _ => return Err(self.unexpected()),
        };
        self.at += 1;
        for _ in 0..hex_digits {
            if !self.current().is_ascii_hexdigit() {
                return Err(self.unexpected());
            }
            self.at += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Result<()> {
        if !self.bytes[self.at..].starts_with(word) {
            return Err(self.unexpected());
        }
        self.at += word.len();
        Ok(())
    }

    fn number(&mut self) -> Result<()> {
        self.take(b"-");
        if !self.take(b"0") {
            self.digits()?;
        }
        if self.take(b".") {
            self.digits()?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<()> {
        let start = self.at;
        while self.current().is_ascii_digit() {
            self.at += 1;
        }
        if self.at == start { Err(self.unexpected()) } else { Ok(()) }
    }

    #[inline(always)]
    fn take(&mut self, any_of: &[u8]) -> bool {
        // Not `self.at += usize::from(found)`: rustc 1.95 drops that addition when it optimizes.
        if !any_of.contains(&self.current()) {
            return false;
        }
        self.at += 1;
        true
    }

    #[inline(always)]
    fn current(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(0)
    }

    #[cold]
    fn unexpected(&self) -> JsonError {
        if self.at < self.bytes.len() {
            JsonError::Unexpected(self.at + 1)
        } else {
            JsonError::Truncated
        }
    }
}
