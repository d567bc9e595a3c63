//! Makes the request that a provider would send, for every scheme with a shared secret.

use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::verifier::{SecretKey, key_bytes};
use super::{Source, twilio};
use crate::config::SourceConfig;
use crate::crypto::{Encoding, Key};
use crate::json::{self, Item, Pointer, Slot};
use crate::protocol::Protocol;
use crate::protocol::body::{FORM, JSON, looks_like_form};
use crate::protocol::context::{Context, digest};
use crate::protocol::request::{Head, Request};
use crate::protocol::scheme::Scheme;
use crate::source_keys::Procedure;
use crate::time::Unit;
use crate::values::{Hole, Part, Template};

/// A request being put together.
#[derive(Debug, Clone)]
pub struct Draft {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// Signing keeps these, and adds those that the provider would send as well.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// When it is sent, in Unix microseconds.
    pub at_us: i64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignError {
    #[error("this source's signature takes the provider's private key")]
    PublicKey,
    #[error("this source has the event type in the `{0}` header, so the type must be given")]
    NoType(String),
    #[error("this source has the event type in the payload, so the type cannot be given apart")]
    TypeInPayload,
    #[error("the request lacks part of what is signed, which is {0:?}")]
    Incomplete(String),
    #[error("the signature or its time goes inside the payload, which must be a JSON object")]
    NotAnObject,
}

impl Draft {
    /// A POST of `body` to `target`.
    pub fn new(target: &str, body: impl Into<Vec<u8>>, at_us: i64) -> Self {
        Self {
            method: "POST".into(),
            target: target.into(),
            headers: Vec::new(),
            body: body.into(),
            at_us,
        }
    }

    /// The request as it would arrive without delay.
    pub fn request(&self) -> Request<'_, Vec<(String, String)>> {
        let Self { method, target, headers, body, at_us } = self;
        Request { method, target, headers, body, received_us: *at_us }
    }

    fn head(&self) -> Head<'_> {
        Head::of(&self.request())
    }

    fn default_header(&mut self, name: &str, value: impl FnOnce() -> String) {
        if !self.head().has_header(name) {
            self.headers.push((name.into(), value()));
        }
    }

    fn add_parameter(&mut self, name: &str, value: &str) {
        let mut pair = form_urlencoded::Serializer::new(String::new());
        self.target.push(if self.target.contains('?') { '&' } else { '?' });
        self.target.push_str(&pair.append_pair(name, value).finish());
    }

    /// Puts `text` where `place` reads it from. In a body it is written as `json`.
    fn put(&mut self, place: &Hole, text: &str, json: &str) -> Result<(), SignError> {
        match place {
            Hole::Header(name) => self.default_header(name, || text.into()),
            Hole::Query(name) => self.add_parameter(name, text),
            Hole::Field(pointer, _) => {
                let body =
                    str::from_utf8(&self.body).ok().and_then(|body| json::set(body, pointer, json));
                self.body = body.ok_or(SignError::NotAnObject)?.into();
            }
            _ => return Err(SignError::NotAnObject),
        }
        Ok(())
    }
}

impl SourceConfig {
    /// Adds the headers that tell the provider's events apart: type, ID, tenant and time.
    pub fn add_headers(
        &self,
        draft: &mut Draft,
        event_type: Option<&str>,
    ) -> Result<(), SignError> {
        add_headers(&self.protocol, draft, event_type)
    }
}

fn add_headers(
    protocol: &Protocol,
    draft: &mut Draft,
    event_type: Option<&str>,
) -> Result<(), SignError> {
    let content_type = if looks_like_form(&draft.body) { FORM } else { JSON };
    draft.default_header("content-type", || content_type.into());
    let type_parts = protocol.identity.event_type.first().map(|template| &template.parts[..]);
    match (type_parts.unwrap_or_default(), event_type) {
        ([Part::Hole { hole: Hole::Header(name), .. }, rest @ ..], Some(event_type)) => {
            // Of "issues.opened" the header may hold only what comes before the dot.
            let value = match rest {
                [Part::Text(text), ..] => event_type.split(text).next().unwrap_or(event_type),
                _ => event_type,
            };
            draft.default_header(name, || value.into());
        }
        ([Part::Hole { hole: Hole::Header(name), .. }, ..], None) => {
            if !has_any_header(draft, &protocol.identity.event_type) {
                return Err(SignError::NoType(name.clone()));
            }
        }
        (_, Some(_)) => return Err(SignError::TypeInPayload),
        (_, None) => {}
    }
    let rule = &protocol.identity.fallback;
    let now = Timestamp::from_microsecond(draft.at_us).unwrap_or_default().to_string();
    for (templates, value) in [
        (&rule.event_id, random_id()),
        (&protocol.schemes[0].signed, random_id()),
        (&rule.tenant, "example".into()),
        (&rule.tiebreak, now),
    ] {
        let first = templates.first().filter(|_| !has_any_header(draft, templates));
        for name in first.into_iter().flat_map(Template::headers) {
            draft.default_header(name, || value.clone());
        }
    }
    Ok(())
}

/// Whether one of the templates reads headers, and the draft already has all of those.
fn has_any_header(draft: &Draft, templates: &[Template]) -> bool {
    templates.iter().any(|template| {
        let mut names = template.headers().peekable();
        names.peek().is_some() && names.all(|name| draft.head().has_header(name))
    })
}

fn random_id() -> String {
    let mut bytes = [0; 16];
    openssl::rand::rand_bytes(&mut bytes).expect("the system has randomness");
    hex::encode(bytes)
}

impl Source {
    /// Completes `draft` as the provider would, and signs it with the first shared secret.
    /// `event_type` is for providers that send it in a header.
    pub fn sign(&self, mut draft: Draft, event_type: Option<&str>) -> Result<Draft, SignError> {
        let mut schemes =
            self.verifier.schemes.iter().filter(|keyed| !keyed.scheme.algorithm.is_public_key());
        let signer = schemes.find_map(|keyed| Some((&keyed.scheme, keyed.keys.first()?)));
        let (scheme, key) = signer.ok_or(SignError::PublicKey)?;
        add_headers(&self.protocol, &mut draft, event_type)?;
        if let Some(credentials) = &self.basic_auth {
            let encoded = Encoding::Base64.encode(credentials.expose_secret().as_bytes());
            draft.default_header("authorization", || format!("Basic {encoded}"));
        }
        if scheme.procedure == Some(Procedure::Twilio)
            && !looks_like_form(&draft.body)
            && !draft.body.is_empty()
        {
            draft.add_parameter(twilio::BODY_DIGEST, &digest(&draft.body));
        }
        let place = scheme.from[0].only_hole().expect("`from` was checked to be one hole");
        self.add_nonces(scheme, place, &mut draft)?;
        let (timestamp, before) = add_timestamp(scheme, &mut draft)?;
        let signature = |draft: &Draft, item: Option<Item<'_, '_>>| {
            let bytes = self.signature(scheme, key, draft, item, timestamp.as_deref());
            let bytes = bytes.ok_or_else(|| SignError::Incomplete(scheme.signed[0].to_string()))?;
            Ok([&before[..], &scheme.prefix, &scheme.encoding.encode(&bytes)].concat())
        };
        let body = self.protocol.body(&draft.body, draft.head());
        let root = scheme.reads_fields.then(|| body.document().map(|document| document.root()));
        match (place, root.transpose().map_err(|_| SignError::NotAnObject)?) {
            (Hole::Field(pointer, _), Some(root)) => {
                let signed = sign_items(root, pointer, |item| signature(&draft, Some(item)))?;
                drop(body);
                draft.body = signed.into();
            }
            (_, root) => {
                let text = signature(&draft, root)?;
                drop(body);
                draft.put(place, &text, "")?;
            }
        }
        Ok(draft)
    }

    /// Whether a signed request shows a secret to whoever reads it.
    pub fn sends_secret(&self) -> bool {
        let mut schemes = self.verifier.schemes.iter().filter(|keyed| !keyed.keys.is_empty());
        self.basic_auth.is_some() || schemes.any(|keyed| keyed.scheme.algorithm.sends_secret())
    }

    /// Puts a random value in each signed field next to the signature, such as Mailgun's `token`.
    fn add_nonces(
        &self,
        scheme: &Scheme,
        place: &Hole,
        draft: &mut Draft,
    ) -> Result<(), SignError> {
        fn parent(hole: &Hole) -> Option<&str> {
            let Hole::Field(pointer, _) = hole else { return None };
            Some(pointer.as_str().rsplit_once('/')?.0).filter(|parent| !parent.is_empty())
        }
        let beside = |hole: &&Hole| parent(hole).is_some() && parent(hole) == parent(place);
        for hole in scheme.signed[0].holes().filter(beside) {
            let nonce = random_id();
            draft.put(hole, &nonce, &json::quote(&nonce))?;
        }
        Ok(())
    }

    fn signature(
        &self,
        scheme: &Scheme,
        key: &SecretKey,
        draft: &Draft,
        item: Option<Item<'_, '_>>,
        timestamp: Option<&str>,
    ) -> Option<Vec<u8>> {
        let Key::Mac(mac) = &key.key else {
            return key_bytes(scheme, self.verifier.secrets[key.secret].expose_secret()).ok();
        };
        let head = draft.head();
        let body = self.protocol.body(&draft.body, head);
        let message = match scheme.procedure {
            Some(Procedure::Twilio) => {
                let url = head.url(self.verifier.public_url.as_deref())?;
                vec![url.into_bytes().into(), twilio::signed_fields(&head, &body)?.into()]
            }
            None => {
                let bytes = if scheme.inflate_first { body.plain().ok()? } else { body.sent };
                scheme.message(
                    &Context::new(head, item),
                    &self.verifier.words(key.secret, bytes, timestamp),
                )?
            }
        };
        Some(mac.with_tag(&message, <[u8]>::to_vec))
    }
}

/// Gives the signed time, and what must go before the signature if the time is sent beside it.
fn add_timestamp(
    scheme: &Scheme,
    draft: &mut Draft,
) -> Result<(Option<String>, String), SignError> {
    let Some(time) = &scheme.timestamp else { return Ok((None, String::new())) };
    let number = match time.unit {
        Unit::Auto | Unit::S => draft.at_us / 1_000_000,
        Unit::Ms => draft.at_us / 1_000,
        Unit::Us => draft.at_us,
        Unit::Ns => draft.at_us.saturating_mul(1_000),
    };
    let text = format!("{}{number}", time.prefix);
    let before = match time.from.first().and_then(Template::only_hole) {
        None => [&text, scheme.split.as_deref().unwrap_or_default()].concat(),
        Some(place) => {
            let is_number = time.is_in_signed_body && time.prefix.is_empty();
            draft.put(place, &text, &if is_number { text.clone() } else { json::quote(&text) })?;
            String::new()
        }
    };
    Ok((Some(number.to_string()), before))
}

/// The text of `root`, with each item's signature at `pointer` in it.
fn sign_items(
    root: Item<'_, '_>,
    pointer: &Pointer,
    signature: impl Fn(Item<'_, '_>) -> Result<String, SignError>,
) -> Result<String, SignError> {
    let (whole, offset) = (root.json(), root.span(Slot::default()).start);
    let mut signed = String::new();
    let mut copied = 0;
    for item in root.leaves() {
        let span = item.span(Slot::default());
        signed.push_str(&whole[copied..span.start - offset]);
        let value = json::quote(&signature(item)?);
        signed.push_str(&json::set(item.json(), pointer, &value).ok_or(SignError::NotAnObject)?);
        copied = span.end - offset;
    }
    Ok(signed + &whole[copied..])
}
