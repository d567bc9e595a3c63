//! What the edge makes of a request: a refusal, a handshake's reply, or events.

mod describe;
mod diagnose;
mod sign;
mod stored;
mod trace;
mod twilio;
mod verifier;

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

pub use self::describe::Summary;
pub use self::sign::{Draft, SignError};
use self::verifier::Verifier;
use crate::config::{ConfigError, Origin, SourceConfig};
pub use crate::crypto::{Algorithm, Encoding, Token};
use crate::protocol::Protocol;
use crate::protocol::body::Body;
use crate::protocol::context::Quoting;
pub use crate::protocol::effect::FINAL_VERSION;
pub use crate::protocol::event::{Event, Selector, Selectors, UNKNOWN_TYPE};
pub use crate::protocol::handshake::Reply;
use crate::protocol::handshake::{Handshake, MAX_UNSIGNED_BYTES};
pub use crate::protocol::refusal::Refusal;
use crate::protocol::request::Head;
pub use crate::protocol::request::{Headers, Request};
use crate::source_keys::Auth;
pub use crate::time::{Unit, parse_counter, parse_time};
pub use crate::values::{Glob, Template};

/// A source with its secrets read.
pub struct Source {
    protocol: Arc<Protocol>,
    verifier: Verifier,
    verify_token: Option<SecretString>,
    basic_auth: Option<SecretString>,
}

#[derive(Debug)]
pub enum Received<'a> {
    /// The request only tests the endpoint. It gets this reply, and nothing is stored.
    Handshake(Reply),
    /// At least one event. `secret` is the index of the secret that matched, and `reply` is the
    /// answer to give once all the events are durable.
    Events { events: Vec<Event<'a>>, secret: usize, reply: &'a Reply },
}

impl Source {
    pub fn new(config: &SourceConfig, origin: &Origin) -> Result<Self, ConfigError> {
        let (protocol, keys) = (config.protocol.clone(), &config.table);
        let key = |name: &str| format!("sources.{}.{name}", config.name);
        let mut verifier =
            Verifier::new(&protocol.schemes, config.public_url.clone(), keys.endpoint_id.clone());
        for secret in config.secrets() {
            verifier.add_secret(origin.secret(&key("secrets"), secret)?).map_err(|expected| {
                origin.error_at(
                    secret.span(),
                    format_args!("{}: the secret is not {expected}", key("secrets")),
                )
            })?;
        }
        if verifier.secrets.is_empty() {
            let cause = format_args!(
                "the source `{}` has no `secrets`, so nothing could be verified",
                config.name
            );
            return Err(origin.error_at(config.span.clone(), cause));
        }
        let token = |name, secret: &Option<_>| {
            secret.as_ref().map(|secret| origin.secret(&key(name), secret)).transpose()
        };
        Ok(Self {
            verify_token: token("verify_token", &keys.verify_token)?,
            basic_auth: token("basic_auth", &keys.basic_auth)?,
            protocol,
            verifier,
        })
    }

    pub fn secret_count(&self) -> usize {
        self.verifier.secrets.len()
    }

    /// `text` without any of the source's secrets, for showing a sender's data.
    pub fn redact(&self, text: &str) -> String {
        let secrets =
            self.verifier.secrets.iter().chain(&self.verify_token).chain(&self.basic_auth);
        secrets.fold(text.into(), |text: String, secret| {
            text.replace(secret.expose_secret().trim(), "[secret]")
        })
    }

    pub fn status(&self, refusal: Refusal) -> u16 {
        refusal.status(self.protocol.missing_status)
    }

    /// Refuses a request early if its method and headers already rule it out, so that its body
    /// need not be read. `receive` checks it all again.
    pub fn screen<H: Headers>(&self, request: &Request<'_, H>) -> Result<(), Refusal> {
        let head = Head::of(request);
        self.admit(head).and_then(|()| self.verifier.screen(head)).or_else(|refusal| {
            let is_small = match head.header("content-length") {
                Some(length) => {
                    length.parse().is_ok_and(|length: usize| length <= MAX_UNSIGNED_BYTES)
                }
                None => !head.has_header("transfer-encoding"),
            };
            let may_be_handshake =
                is_small && self.handshakes(false).any(|one| one.may_match(head));
            if may_be_handshake { Ok(()) } else { Err(refusal) }
        })
    }

    pub fn receive<'a, H: Headers>(
        &'a self,
        request: &Request<'a, H>,
    ) -> Result<Received<'a>, Refusal> {
        let head = Head::of(request);
        let body = self.protocol.body(request.body, head);
        if request.body.len() <= MAX_UNSIGNED_BYTES
            && let Some(reply) = self.answer_handshake(None, head, &body)?
        {
            return Ok(Received::Handshake(reply));
        }
        self.admit(head)?;
        let secret = self.verifier.verify(head, &body)?;
        if let Some(reply) = self.answer_handshake(Some(secret), head, &body)? {
            return Ok(Received::Handshake(reply));
        }
        if !self.takes_events(head.method) {
            return Err(Refusal::Method);
        }
        let mut events = self.protocol.events(head, &body)?;
        trace::attach(head, &mut events);
        Ok(Received::Events { events, secret, reply: &self.protocol.reply })
    }

    fn takes_events(&self, method: &str) -> bool {
        self.protocol.methods.iter().any(|known| known == method)
    }

    /// Checks the method and any Basic credentials that are needed beside the signature.
    fn admit(&self, head: Head<'_>) -> Result<(), Refusal> {
        if !self.takes_events(head.method)
            && !self.handshakes(true).any(|one| one.method == head.method)
        {
            return Err(Refusal::Method);
        }
        let Some(expected) = &self.basic_auth else { return Ok(()) };
        let sent = head.header("authorization").and_then(|value| value.split_once(' '));
        sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
            .and_then(|(_, encoded)| Encoding::Base64.decode(encoded.trim()))
            .filter(|credentials| is_secret(expected, credentials))
            .map(drop)
            .ok_or(Refusal::WrongCredentials)
    }

    fn handshakes(&self, signed: bool) -> impl Iterator<Item = &Handshake> {
        self.protocol.handshakes.iter().filter(move |handshake| handshake.is_signed() == signed)
    }

    /// Tries the signed handshakes if a `secret` has matched, else the unsigned ones.
    fn answer_handshake(
        &self,
        secret: Option<usize>,
        head: Head<'_>,
        body: &Body<'_>,
    ) -> Result<Option<Reply>, Refusal> {
        for handshake in self.handshakes(secret.is_some()) {
            let Some(context) = handshake.matches(head, body) else { continue };
            if let Auth::Token(template) = &handshake.auth {
                let pair = self.verify_token.as_ref().zip(context.fill(template, Quoting::None));
                if !pair.is_some_and(|(expected, sent)| is_secret(expected, sent.as_bytes())) {
                    return Err(Refusal::WrongVerifyToken);
                }
            }
            let key = self.verifier.shared_key(secret);
            if let Some(reply) = handshake.reply(context, key.as_deref()) {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }
}

fn is_secret(secret: &SecretString, sent: &[u8]) -> bool {
    Token::new(secret.expose_secret().as_bytes()).matches(sent)
}
