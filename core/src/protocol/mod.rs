//! How one sender talks to us: how it signs, which handshakes it sends, and what its events mean.

pub mod body;
mod condition;
pub mod context;
pub mod effect;
pub mod event;
pub mod handshake;
mod identity;
pub mod refusal;
pub mod request;
mod rule;
pub mod scheme;

use self::body::{Body, BodyError, BodySettings};
use self::context::Context;
use self::event::Event;
use self::handshake::{Handshake, Reply};
use self::identity::Identity;
use self::refusal::Refusal;
use self::request::Head;
use self::scheme::Scheme;
use crate::json::Paths;
use crate::source_keys::{Auth, SourceTable};
use crate::values::{Hole, Template, is_header_name};

/// A source's keys, checked and compiled for reading requests. It holds no secret.
#[derive(Debug)]
pub(crate) struct Protocol {
    body: BodySettings,
    pub methods: Vec<String>,
    /// The HTTP status for a request without a signature.
    pub missing_status: u16,
    /// The ways in which a request may be signed. There is at least one.
    pub schemes: Vec<Scheme>,
    pub handshakes: Vec<Handshake>,
    pub identity: Identity,
    pub reply: Reply,
}

impl Protocol {
    pub fn new(table: &SourceTable, max_body: usize) -> Result<Self, String> {
        let mut paths = Paths::default();
        table.batch.iter().flat_map(|list| list.iter()).for_each(|path| paths.batch(path));
        let methods: Vec<_> = match &table.methods {
            Some(methods) => methods.iter().map(|method| method.to_ascii_uppercase()).collect(),
            None => vec!["POST".into()],
        };
        let signatures = table.signature.clone().map_or(vec![Default::default()], Vec::from);
        let schemes = signatures.into_iter().map(|table| Scheme::new(table, &mut paths));
        let schemes = schemes.collect::<Result<Vec<_>, _>>()?;
        if schemes.is_empty() || methods.is_empty() {
            return Err("`signature` and `methods` cannot be empty lists".into());
        }
        let takes_events = |method: &str| methods.iter().any(|known| known == method);
        // A GET carries its event in the query, which anyone could change unless it is signed.
        if takes_events("GET") && !schemes.iter().all(Scheme::covers_query) {
            return Err("`methods` has GET, but the signature does not cover the {url}".into());
        }
        let handshakes = table.handshake.iter().flat_map(|list| list.iter());
        let handshakes =
            handshakes.map(|table| Handshake::new(table.clone(), takes_events, &mut paths));
        let handshakes = handshakes.collect::<Result<_, _>>()?;
        let missing_status = table.missing_status.unwrap_or(400);
        if !(400..500).contains(&missing_status) {
            return Err("`missing_status` must be from 400 to 499".into());
        }
        if table.form_field.as_ref().is_some_and(|name| !is_header_name(name) || name.len() > 64) {
            return Err(
                "`form_field` must be a short name of letters, digits, `-`, `_` and `.`".into()
            );
        }
        let protocol = Self {
            identity: Identity::new(table, &mut paths)?,
            reply: Reply::fixed(table.reply.clone().unwrap_or_default())?,
            body: BodySettings { paths, max_bytes: max_body, form_field: table.form_field.clone() },
            methods,
            missing_status,
            schemes,
            handshakes,
        };
        if let Some(template) =
            protocol.identity.published().find(|text| protocol.is_credential(text))
        {
            return Err(format!(
                "{:?} would put a signature or credential on Kafka",
                template.to_string()
            ));
        }
        Ok(protocol)
    }

    pub fn body<'a>(&'a self, sent: &'a [u8], head: Head<'a>) -> Body<'a> {
        Body::new(sent, head, &self.body)
    }

    /// The events in a body. One that cannot be parsed becomes a single event, for the dead letters.
    pub fn events<'a>(
        &'a self,
        head: Head<'a>,
        body: &Body<'a>,
    ) -> Result<Vec<Event<'a>>, Refusal> {
        match body.document() {
            Ok(document) => Ok(self.identity.events(head, body, document)),
            Err(BodyError::TooLarge) => Err(Refusal::InflatesTooLarge),
            Err(error) => {
                let mut event =
                    Event::unparseable(body.whole(), error.to_string(), head.received_us);
                event.envelope.kept = self.identity.kept(&Context::new(head, None));
                Ok(vec![event])
            }
        }
    }

    fn is_credential(&self, template: &Template) -> bool {
        let tokens = self.handshakes.iter().filter_map(|handshake| match &handshake.auth {
            Auth::Token(template) => Some(template),
            _ => None,
        });
        let places = self.schemes.iter().flat_map(|scheme| scheme.from.iter()).chain(tokens);
        let places: Vec<_> = places.flat_map(Template::holes).collect();
        template.holes().any(|hole| {
            places.contains(&hole)
                || matches!(hole, Hole::Header(name) if name.ends_with("authorization") || name == "cookie")
        })
    }
}
