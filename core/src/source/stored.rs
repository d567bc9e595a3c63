//! Identifies stored bytes again, with no signature and so with no secret.

use crate::config::SourceConfig;
use crate::envelope::Envelope;
use crate::protocol::body::FORM;
use crate::protocol::event::Event;
use crate::protocol::request::{Head, Request};
use crate::values::{Hole, Template};

impl SourceConfig {
    /// What the edge would make today of a stored event's body and kept headers.
    pub fn identify_again(&self, stored: &Envelope<'_>, body: &[u8]) -> Vec<Event<'static>> {
        let mut headers: Vec<_> =
            stored.kept.iter().map(|(name, value)| (&**name, &**value)).collect();
        // A body that does not look like a form is read as JSON all the same.
        headers.push(("content-type", FORM));
        let received_us = stored.received_us;
        let request =
            Request { method: "POST", target: &self.path, headers: &headers, body, received_us };
        let head = Head::of(&request);
        let events = self.protocol.events(head, &self.protocol.body(body, head));
        let mut events: Vec<_> = events.into_iter().flatten().map(Event::into_owned).collect();
        if let Some(api) = &self.work.api {
            events.iter_mut().for_each(|event| api.demote(&mut event.envelope));
        }
        events
    }

    /// Whether its selectors read the URL or a batch's outer fields, neither of which is stored.
    pub fn reads_unstored_values(&self) -> bool {
        let mut holes = self.protocol.identity.selectors().flat_map(Template::holes);
        holes.any(|hole| matches!(hole, Hole::Query(_) | Hole::Outer(..)))
    }

    /// Whether any of its records are ordered by a counter, and whether any by a time.
    pub fn clocks(&self) -> (bool, bool) {
        let (table, rules) = (&self.table, || self.table.rules.iter());
        (
            table.version.is_some() || rules().any(|rule| rule.version.is_some()),
            table.timestamp.is_some() || rules().any(|rule| rule.timestamp.is_some()),
        )
    }
}
