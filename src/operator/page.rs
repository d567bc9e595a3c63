//! Text for a terminal. Everything on it is escaped, since much of it is a sender's.

use std::io::{ErrorKind, Write};

use comfy_table::{Table, presets::NOTHING};
use hookgate_toolbox::dead_letters::Letter;
use jiff::Timestamp;
use serde::Serialize;

use crate::offline::printable;

const CELL_CHARACTERS: usize = 120;

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: &str) {
        self.0 += &printable(text);
        self.0.push('\n');
    }

    /// Indented, so that no line of it can pass for one of ours.
    pub fn block(&mut self, title: &str, text: &str) {
        self.line(title);
        text.lines().for_each(|line| self.line(&format!("  {line}")));
    }

    pub fn fields(&mut self, fields: impl IntoIterator<Item = (impl AsRef<str>, String)>) {
        let fields: Vec<_> = fields.into_iter().collect();
        let width = fields.iter().map(|(name, _)| name.as_ref().len()).max().unwrap_or(0);
        for (name, value) in fields {
            self.line(&format!("{:width$}  {value}", name.as_ref()));
        }
    }

    /// Nothing, if there are no rows. Long cells are cut.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let cell = |text: String| match text.char_indices().nth(CELL_CHARACTERS) {
            Some((end, _)) => printable(&text[..end]) + "…",
            None => printable(&text),
        };
        let mut table = Table::new();
        table.load_style(NOTHING).set_header(header);
        table.add_rows(rows.into_iter().map(|row| row.map(cell)));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        if !table.is_empty() {
            let gap = if self.0.is_empty() { "" } else { "\n" };
            self.0 += &format!("{gap}{}\n", table.trim_fmt());
        }
    }

    pub fn letters(&mut self, letters: &[Letter]) {
        let row = |letter: &Letter| {
            let Letter { id, source, event_id, step, reason, failed_at, .. } = letter;
            [&id.to_string(), &time(*failed_at), source, event_id, &step.to_string(), reason]
                .map(Into::into)
        };
        self.table(
            ["LETTER", "FAILED", "SOURCE", "EVENT", "STEP", "REASON"],
            letters.iter().map(row),
        );
    }

    /// One line. JSON may hold some control characters as they are, and this escapes those too.
    pub fn json(&mut self, value: &impl Serialize) -> serde_json::Result<()> {
        for character in serde_json::to_string(value)?.chars() {
            match crate::offline::is_unprintable(character) {
                true => self.0 += &format!("\\u{:04x}", character as u32),
                false => self.0.push(character),
            }
        }
        self.0.push('\n');
        Ok(())
    }

    pub fn print(self) -> std::io::Result<()> {
        self.print_if_read().map(drop)
    }

    /// Returns false once the reader has gone, as `head` does.
    pub fn print_if_read(self) -> std::io::Result<bool> {
        match std::io::stdout().write_all(self.0.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            written => written.map(|()| true),
        }
    }
}

pub fn time(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
