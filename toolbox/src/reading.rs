//! A stored event, beside what today's config makes of its bytes.

use std::cmp::Ordering;

use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Clock, Effect, Envelope};
use hookgate_store::queries::records::RowVersion;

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

/// An event on `.raw` that has made a row, or may make one.
pub struct Reading {
    pub message: TopicMessage,
    /// As today's config reads it, but with the event ID that the ledger and the rows know.
    pub today: Envelope<'static>,
    /// Its ID today, if that is another.
    pub new_id: Option<String>,
}

impl Reading {
    pub fn of(source: &SourceConfig, message: TopicMessage) -> Option<Self> {
        let (stored, action) = (message.envelope.event(), message.envelope.action());
        if !action.is_none_or(Action::offers_event)
            || matches!(stored.effect, Effect::Unparseable(_))
        {
            return None;
        }
        let mut today = identify_again(source, stored, &message.body)?;
        let id = std::mem::replace(&mut today.event_id, stored.event_id.clone());
        let new_id = (id != stored.event_id && action.is_none()).then(|| id.into_owned());
        Some(Self { message, today, new_id })
    }

    pub fn stored(&self) -> &Envelope<'static> {
        self.message.envelope.event()
    }

    /// It once changed a row, and today's config finds no change in it. Such a config is more
    /// likely wrong than the row is.
    pub fn is_unreadable(&self) -> bool {
        self.stored().change().is_some() && self.today.change().is_none()
    }

    pub fn is_misread(&self) -> bool {
        !self.is_unreadable() && self.stored().change() != self.today.change()
    }

    /// Whether it was filed under the wrong record, whose row may hold its state.
    pub fn has_moved(&self) -> bool {
        self.is_misread() && self.stored().change().is_some() && self.changes_record()
    }

    pub fn changes_record(&self) -> bool {
        self.stored().record != self.today.record
    }

    /// False only if the consumers are sure to find the event stale, so that it need not be sent.
    pub fn may_change(&self, row: Option<&RowVersion>) -> bool {
        let Some((_, change)) = self.today.change() else { return false };
        let row = row.filter(|row| !row.has_patches && change.clock != Clock::Guess);
        row.is_none_or(|row| match change.version.cmp(&row.version) {
            Ordering::Equal => row.event_id != self.today.event_id,
            order => order.is_gt(),
        })
    }

    /// Names this message, even across a recreated topic.
    pub fn place(&self) -> String {
        let TopicMessage { partition, offset, envelope, .. } = &self.message;
        format!("{partition} {offset} {}", envelope.received_us)
    }

    pub fn without_content(&self) -> Envelope<'static> {
        Envelope { effect: Effect::None, kept: Vec::new(), ..self.stored().clone() }
    }
}

/// All that today's config reads in the event, as text to take a digest of.
pub fn describe(Reading { today, new_id, .. }: &Reading) -> String {
    let mut text = new_id.clone().unwrap_or_default();
    today.write_headers("", |_, value| text.extend(["\0", &String::from_utf8_lossy(value)]));
    text
}
