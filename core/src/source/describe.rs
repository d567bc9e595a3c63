//! Shows how a source reads events, without its secrets.

use crate::config::SourceConfig;
use crate::presets;
use crate::protocol::Protocol;
use crate::protocol::event::{Event, Selector};
use crate::protocol::refusal::Refusal;
use crate::protocol::request::{Head, Headers, Request};

/// What a preset does, for listing it.
#[derive(Debug)]
pub struct Summary {
    pub name: &'static str,
    pub description: String,
    pub algorithms: Vec<&'static str>,
    pub has_handshake: bool,
    pub has_batches: bool,
    pub spools: bool,
}

impl Summary {
    pub fn of_presets() -> Result<Vec<Self>, String> {
        let summary = |&(name, _): &(&'static str, _)| {
            let table = presets::table(name)?;
            let protocol = Protocol::new(&table, 0)?;
            let mut algorithms: Vec<_> =
                protocol.schemes.iter().map(|scheme| scheme.algorithm.name()).collect();
            algorithms.dedup();
            Ok(Self {
                name,
                description: table.description.unwrap_or_default(),
                algorithms,
                has_handshake: !protocol.handshakes.is_empty(),
                has_batches: table.batch.is_some(),
                spools: table.spool == Some(true),
            })
        };
        presets::ALL.iter().map(summary).collect()
    }
}

impl SourceConfig {
    /// The events in a request, with no check of who sent it. A stored event can be read again
    /// from its body, `kept` and content type, though `{^/…}` and `{query:…}` then find nothing.
    pub fn read_unverified<'a, H: Headers>(
        &'a self,
        request: &Request<'a, H>,
    ) -> Result<Vec<Event<'a>>, Refusal> {
        let head = Head::of(request);
        self.protocol.events(head, &self.protocol.body(request.body, head))
    }

    /// The first `on` pattern that fits, of the rule that applied to `event`.
    pub fn rule_pattern(&self, event: &Event<'_>) -> Option<&str> {
        let mut patterns = self.protocol.identity.rule(event.rule).on.iter();
        patterns.find(|glob| glob.matches(&event.envelope.event_type)).map(|glob| glob.as_str())
    }

    /// Where `selector` looked in `event`, as the config spells it.
    pub fn selector_texts(&self, event: &Event<'_>, selector: Selector) -> Vec<String> {
        let identity = &self.protocol.identity;
        let rule = identity.rule(event.rule);
        let templates = match selector {
            Selector::EventType => &identity.event_type[..],
            Selector::EventId => &rule.event_id,
            Selector::Tenant => &rule.tenant,
            Selector::Kind => &rule.kind,
            Selector::RecordId => &rule.record_id,
            Selector::Version => &rule.version,
            Selector::Timestamp => &rule.timestamp,
            Selector::Lifecycle => {
                let stages = rule.lifecycle.iter().flat_map(|lifecycle| &lifecycle.order);
                return stages
                    .flat_map(|stage| stage.iter())
                    .map(|glob| glob.as_str().into())
                    .collect();
            }
            Selector::State => {
                return rule.states.iter().map(|state| state.pointer.to_string()).collect();
            }
        };
        templates.iter().map(ToString::to_string).collect()
    }
}
