//! A stored event, beside what today's config makes of its bytes.

use std::cmp::Ordering;

use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::Action;
use hookgate_core::envelope::{Clock, Effect, Envelope};
use tokio_postgres::Row;

use crate::messages::TopicMessage;

const IMPORT_ID_PREFIX: &str = "hookgate:import:";

/// What today's config makes of a stored event. Fetched and imported states
/// were never read with its selectors, and stay as they are.
pub fn identify_again(
    source: &SourceConfig,
    event: &Envelope<'static>,
    body: &[u8],
) -> Option<Envelope<'static>> {
    if event.is_fetched() || event.event_id.starts_with(IMPORT_ID_PREFIX) {
        return Some(event.clone());
    }
    let [again] = <[_; 1]>::try_from(source.identify_again(event, body)).ok()?;
    Some(again.envelope)
}

/// An event on `.raw` that rows were or may be made of.
pub struct Reading {
    pub entry: TopicMessage,
    /// Under the ID that the ledger and the rows know it by.
    pub today: Envelope<'static>,
    /// Its ID today, if that is another.
    pub new_id: Option<String>,
}

impl Reading {
    pub fn of(source: &SourceConfig, entry: TopicMessage) -> Option<Self> {
        let (stored, action) = (entry.envelope.event(), entry.envelope.action());
        if !action.is_none_or(Action::offers_event)
            || matches!(stored.effect, Effect::Unparseable(_))
        {
            return None;
        }
        let mut today = identify_again(source, stored, &entry.body)?;
        let id = std::mem::replace(&mut today.event_id, stored.event_id.clone());
        let new_id = (id != stored.event_id && action.is_none()).then(|| id.into_owned());
        Some(Self { entry, today, new_id })
    }

    pub fn stored(&self) -> &Envelope<'static> {
        self.entry.envelope.event()
    }

    /// A config that finds nothing in an event is more likely wrong than the row is.
    pub fn is_unreadable(&self) -> bool {
        self.stored().change().is_some() && self.today.change().is_none()
    }

    pub fn is_misread(&self) -> bool {
        !self.is_unreadable() && self.stored().change() != self.today.change()
    }

    /// Whether it may be in the row of a record that is not its own.
    pub fn has_moved(&self) -> bool {
        self.is_misread() && self.stored().change().is_some() && self.changes_record()
    }

    pub fn changes_record(&self) -> bool {
        self.stored().record != self.today.record
    }

    /// Only spares the consumers what their guard is sure to refuse.
    pub fn may_change(&self, row: Option<&Row>) -> bool {
        let Some((_, change)) = self.today.change() else { return false };
        let row = row.filter(|row| row.get("is_whole") && change.clock != Clock::Guess);
        row.is_none_or(|row| match change.version.cmp(&row.get("version")) {
            Ordering::Equal => row.get::<_, &str>("event_id") != self.today.event_id,
            order => order.is_gt(),
        })
    }

    /// Names this message, even across a recreated topic.
    pub fn place(&self) -> String {
        let TopicMessage { partition, offset, envelope, .. } = &self.entry;
        format!("{partition} {offset} {}", envelope.received_us)
    }

    pub fn without_content(&self) -> Envelope<'static> {
        Envelope { effect: Effect::None, kept: Vec::new(), ..self.stored().clone() }
    }
}

/// All that today's config reads in it.
pub fn describe(Reading { today, new_id, .. }: &Reading) -> String {
    let mut text = new_id.clone().unwrap_or_default();
    today.write_headers("", |_, value| text.extend(["\0", &String::from_utf8_lossy(value)]));
    text
}
