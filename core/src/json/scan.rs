//! One pass that checks a text, splits its batch and notes where each wanted value is.

use std::ops::Range;

use super::cursor::{Cursor, JsonError, MAX_ITEMS};
use super::paths::{Node, Paths, Slot};

/// Positions in a text. The first item is the whole of it.
#[derive(Debug)]
pub struct Matches {
    items: Vec<Nesting>,
    /// `width` spans for each item; an empty one is an absent value.
    spans: Vec<(u32, u32)>,
    width: usize,
}

#[derive(Debug)]
struct Nesting {
    parent: Option<usize>,
    has_items: bool,
}

/// The whole text, or one element of its batch.
#[derive(Debug, Clone, Copy)]
pub struct Item<'text, 'scan> {
    text: &'text str,
    scan: &'scan Matches,
    index: usize,
}

impl Matches {
    /// `text` must be under 4 GiB, which the limit on bodies sees to.
    pub fn new(text: &str, paths: &Paths) -> Result<Self, JsonError> {
        let scan = Self { items: Vec::new(), spans: Vec::new(), width: paths.fields.len() };
        let mut walk = Walk { text, cursor: Cursor::new(text), paths, scan };
        walk.item(None, 0)?;
        walk.cursor.end()?;
        Ok(walk.scan)
    }

    /// `text` is the one that was scanned.
    pub fn root<'text>(&self, text: &'text str) -> Item<'text, '_> {
        Item { text, scan: self, index: 0 }
    }
}

impl<'text, 'scan> Item<'text, 'scan> {
    /// The JSON in a slot, unless it is absent or null.
    pub fn get(&self, slot: Slot) -> Option<&'text str> {
        Some(&self.text[self.span(slot)]).filter(|json| !json.is_empty() && *json != "null")
    }

    /// As `get`, in the nearest enclosing element that has the value.
    pub fn get_outside(&self, slot: Slot) -> Option<&'text str> {
        let parent = Self { index: self.scan.items[self.index].parent?, ..*self };
        parent.get(slot).or_else(|| parent.get_outside(slot))
    }

    /// Empty if the value is absent.
    pub fn span(&self, slot: Slot) -> Range<usize> {
        let (start, end) = self.scan.spans[self.index * self.scan.width + slot.0];
        start as usize..end as usize
    }

    pub fn json(&self) -> &'text str {
        &self.text[self.span(Slot::default())]
    }

    pub fn is_root(&self) -> bool {
        self.index == 0
    }

    /// The text's innermost items, in order: an element that holds none stands for itself.
    pub fn leaves(self) -> impl Iterator<Item = Item<'text, 'scan>> {
        let leaves = self.scan.items.iter().enumerate().filter(|(_, item)| !item.has_items);
        leaves.map(move |(index, _)| Self { index, ..self })
    }
}

struct Walk<'a> {
    text: &'a str,
    cursor: Cursor<'a>,
    paths: &'a Paths,
    scan: Matches,
}

impl Walk<'_> {
    fn item(&mut self, parent: Option<usize>, batch: usize) -> Result<(), JsonError> {
        let Matches { items, spans, width } = &mut self.scan;
        let item = items.len();
        if item > MAX_ITEMS {
            return Err(JsonError::TooManyItems);
        }
        if let Some(parent) = parent {
            items[parent].has_items = true;
        }
        items.push(Nesting { parent, has_items: false });
        spans.resize(spans.len() + *width, (0, 0));
        self.noting(item, Some(0), |walk| walk.contents(item, Some(0), Some(batch)))
    }

    #[inline(always)]
    fn value(
        &mut self,
        item: usize,
        field: Option<usize>,
        batch: Option<usize>,
    ) -> Result<(), JsonError> {
        if field.is_none() && batch.is_none() {
            return self.cursor.skip_value();
        }
        self.noting(item, field, |walk| match batch {
            Some(node) if walk.paths.batch[node].starts_item => walk.item(Some(item), node),
            _ => walk.contents(item, field, batch),
        })
    }

    /// Notes the span that `read` moves over as the value of `field`.
    fn noting(
        &mut self,
        item: usize,
        field: Option<usize>,
        read: impl FnOnce(&mut Self) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        let Some(field) = field else { return read(self) };
        self.forget(item, field);
        self.cursor.peek();
        let start = self.cursor.at;
        read(self)?;
        self.scan.spans[item * self.scan.width + field] = (start as u32, self.cursor.at as u32);
        Ok(())
    }

    /// Of a repeated key the last counts, as in jsonb, so nothing of the earlier may stay.
    fn forget(&mut self, item: usize, field: usize) {
        if std::mem::take(&mut self.scan.spans[item * self.scan.width + field]) != (0, 0) {
            for child in &self.paths.fields[field].children {
                self.forget(item, child.node);
            }
        }
    }

    fn contents(
        &mut self,
        item: usize,
        field: Option<usize>,
        batch: Option<usize>,
    ) -> Result<(), JsonError> {
        let paths = self.paths;
        let field = field.map(|node| &paths.fields[node]).filter(|node| !node.is_leaf());
        let batch = batch.map(|node| &paths.batch[node]).filter(|node| !node.is_leaf());
        match self.cursor.peek() {
            _ if field.is_none() && batch.is_none() => self.cursor.skip_value(),
            b'{' => self.members(item, field, batch),
            b'[' => self.elements(item, field, batch),
            _ => self.cursor.skip_value(),
        }
    }

    fn members(
        &mut self,
        item: usize,
        field: Option<&Node>,
        batch: Option<&Node>,
    ) -> Result<(), JsonError> {
        let text = self.text;
        let mut more = self.cursor.open(b'}')?;
        while more {
            let key = self.cursor.key()?;
            let unescaped;
            let name = if key.has_escapes {
                unescaped = super::text(&text[key.span]).unwrap_or_default();
                unescaped.as_bytes()
            } else {
                &text.as_bytes()[key.span.start + 1..key.span.end - 1]
            };
            let child = |node: Option<&Node>| node?.member(name);
            self.value(item, child(field), child(batch))?;
            more = self.cursor.more(b'}')?;
        }
        Ok(())
    }

    fn elements(
        &mut self,
        item: usize,
        field: Option<&Node>,
        batch: Option<&Node>,
    ) -> Result<(), JsonError> {
        let mut more = self.cursor.open(b']')?;
        let mut index = 0;
        while more {
            let child = |node: Option<&Node>| node?.element(index);
            self.value(item, child(field), child(batch))?;
            more = self.cursor.more(b']')?;
            index += 1;
        }
        Ok(())
    }
}
