//! One way of signing: where the signature is, and what it covers.

use std::borrow::Cow;
use std::time::Duration;

use super::context::{Context, Quoting};
use super::refusal::Refusal;
use crate::crypto::{Algorithm, Encoding};
use crate::json::Paths;
use crate::source_keys::{Procedure, SignatureTable};
use crate::time::{Unit, parse_time};
use crate::values::{Hole, List, Part, Template, Word};

const DEFAULT_TOLERANCE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub(crate) struct Scheme {
    pub procedure: Option<Procedure>,
    pub algorithm: Algorithm,
    pub encoding: Encoding,
    pub from: List<Template>,
    pub split: Option<String>,
    pub prefix: String,
    pub timestamp: Option<SignedTime>,
    /// Templates for the signed text. The first that can be filled is used.
    pub signed: List<Template>,
    pub require: Vec<List<Template>>,
    pub key_encoding: Encoding,
    pub key_prefix: String,
    pub url_decode: String,
    pub inflate_first: bool,
    /// Whether the signature or its text is in the body's fields, so that parsing comes first.
    pub reads_fields: bool,
    /// Whether it covers fields instead of the body, so that each item of a batch has its own.
    pub signs_items: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct SignedTime {
    /// Where the time is. If empty, it is in the signature's own header, as in `t=…,v1=…`.
    pub from: List<Template>,
    pub prefix: String,
    pub unit: Unit,
    pub tolerance: Option<Duration>,
    /// Whether it is a field of the signed body, and so is read only once the signature matches.
    pub is_in_signed_body: bool,
}

/// The signatures and the signed time that a request brings, not yet verified.
pub(crate) struct Claim<'a> {
    pub signatures: Vec<Vec<u8>>,
    pub timestamp: Option<Cow<'a, str>>,
}

/// What fills `{body}`, `{timestamp}` and the other one-word holes of the signed text.
pub(crate) struct Words<'a> {
    pub body: &'a [u8],
    pub timestamp: Option<&'a str>,
    pub secret: &'a str,
    pub public_url: Option<&'a str>,
    pub endpoint_id: Option<&'a str>,
}

impl Scheme {
    pub fn new(table: SignatureTable, paths: &mut Paths) -> Result<Self, String> {
        let mut bind = |key, list: Option<List<Template>>, default: &str, allowed: &[Word]| {
            let default = (!default.is_empty()).then(|| default.parse()).transpose()?;
            let mut list = list.unwrap_or_else(|| default.into_iter().collect());
            list.iter_mut().try_for_each(|template| template.bind(key, allowed, paths))?;
            Ok::<_, String>(list)
        };
        let is_twilio = table.scheme == Some(Procedure::Twilio);
        let algorithm = table.algorithm.unwrap_or(if is_twilio {
            Algorithm::HmacSha1
        } else {
            Algorithm::HmacSha256
        });
        let (from, prefix, encoding) = match algorithm {
            _ if is_twilio => ("{header:x-twilio-signature}", "", Encoding::Base64),
            Algorithm::Basic => ("{header:authorization}", "Basic ", Encoding::Base64),
            Algorithm::Token => ("{header:x-signature}", "", Encoding::Text),
            _ => ("{header:x-signature}", "", Encoding::Hex),
        };
        let from = match table.header {
            Some(_) if table.from.is_some() => {
                return Err("give `header` or `from`, not both".into());
            }
            Some(name) => bind("signature.header", None, &format!("{{header:{name}}}"), &[])?,
            None => bind("signature.from", table.from, from, &[])?,
        };
        if from.is_empty() || from.iter().any(|template| template.only_hole().is_none()) {
            return Err("`signature.from` must be one hole, like \"{header:x-signature}\"".into());
        }
        let words =
            [Word::Body, Word::Method, Word::Url, Word::Timestamp, Word::Secret, Word::EndpointId];
        let signed = bind("signature.signed", table.signed, "{body}", &words)?;
        let signs_body = signed.iter().all(|template| template.has(Word::Body));
        if signed.is_empty()
            || signed.iter().any(|text| {
                !text.has(Word::Body) && !text.reads_fields() && !text.has(Word::Timestamp)
            })
        {
            return Err("`signature.signed` covers nothing of the event; add {body}".into());
        }
        let timestamp = table.timestamp.map(|time| {
            let from = bind("signature.timestamp.from", time.from, "", &[])?;
            let is_in_signed_body = signs_body
                && from.iter().any(Template::reads_fields)
                && !signed.iter().any(|template| template.has(Word::Timestamp));
            if from.is_empty() && (time.prefix.is_none() || table.split.is_none()) {
                return Err(
                    "`signature.timestamp` needs `from`, or a `prefix` and the signature's `split`"
                        .to_owned(),
                );
            }
            if !is_in_signed_body && !signed.iter().all(|template| template.has(Word::Timestamp)) {
                return Err(
                    "`signature.signed` leaves out {timestamp}, so anyone could change it".into()
                );
            }
            Ok(SignedTime {
                from,
                prefix: time.prefix.unwrap_or_default(),
                unit: time.unit.unwrap_or_default(),
                tolerance: time.tolerance.map_or(Some(DEFAULT_TOLERANCE), |tolerance| tolerance.0),
                is_in_signed_body,
            })
        });
        let timestamp = timestamp.transpose()?;
        if timestamp.is_none() && signed.iter().any(|template| template.has(Word::Timestamp)) {
            return Err(
                "`signature.signed` has {timestamp}, but no `timestamp` says where it is".into()
            );
        }
        if table.split.as_deref() == Some("") {
            return Err("`signature.split` is empty".into());
        }
        let require = table.require.unwrap_or_default().into_iter();
        let require: Vec<_> = require
            .map(|any| bind("signature.require", Some(any), "", &[]))
            .collect::<Result<_, _>>()?;
        let early_time =
            timestamp.iter().filter(|time| !time.is_in_signed_body).map(|time| &time.from);
        let reads_fields = [&from, &signed]
            .into_iter()
            .chain(early_time)
            .chain(&require)
            .any(|list| list.iter().any(Template::reads_fields));
        Ok(Self {
            procedure: table.scheme,
            algorithm,
            encoding: table.encoding.unwrap_or(encoding),
            from,
            split: table.split,
            prefix: table.prefix.unwrap_or(prefix.into()),
            timestamp,
            signed,
            require,
            key_encoding: table.key_encoding.unwrap_or(match algorithm {
                Algorithm::EcdsaSha256 => Encoding::Base64,
                _ if algorithm.is_public_key() => Encoding::Hex,
                _ => Encoding::Text,
            }),
            key_prefix: table.key_prefix.unwrap_or_default(),
            url_decode: table.url_decode.unwrap_or_default(),
            inflate_first: table.inflate_first.unwrap_or(false),
            reads_fields,
            signs_items: reads_fields && !signs_body,
        })
    }

    pub fn covers_query(&self) -> bool {
        self.procedure == Some(Procedure::Twilio)
            || self.signed.iter().all(|template| template.has(Word::Url))
    }

    /// Reads the signature and what goes with it, and checks the signed time.
    pub fn claim<'a>(&'a self, context: &Context<'a, '_>) -> Result<Claim<'a>, Refusal> {
        let holes = || self.from.iter().flat_map(Template::holes);
        let Some((hole, text)) = holes().find_map(|hole| Some((hole, context.value(hole)?))) else {
            let is_sent = holes()
                .any(|hole| matches!(hole, Hole::Header(name) if context.head.has_header(name)));
            return Err(if is_sent {
                Refusal::MalformedSignature
            } else {
                Refusal::MissingSignature
            });
        };
        if self.require.iter().any(|any| context.first(any, Quoting::None).is_none()) {
            return Err(Refusal::MissingHeader);
        }
        let encoded = self.entries(&text).filter_map(|entry| self.without_prefix(entry));
        let signatures: Vec<_> = encoded.filter_map(|entry| self.encoding.decode(entry)).collect();
        if signatures.is_empty()
            || matches!(hole, Hole::Header(name) if context.head.is_ambiguous(name))
        {
            return Err(Refusal::MalformedSignature);
        }
        let Some(time) = self.timestamp.as_ref().filter(|time| !time.is_in_signed_body) else {
            return Ok(Claim { signatures, timestamp: None });
        };
        let timestamp = self.signed_time(time, context, text)?;
        time.check(&timestamp, context.head.received_us)?;
        Ok(Claim { signatures, timestamp: Some(timestamp) })
    }

    /// The signed time, as it was sent. `signature` is the whole text that holds the signature.
    pub fn signed_time<'a>(
        &self,
        time: &'a SignedTime,
        context: &Context<'a, '_>,
        signature: Cow<'a, str>,
    ) -> Result<Cow<'a, str>, Refusal> {
        let text = match time.from.is_empty() {
            true => signature,
            false => context.first(&time.from, Quoting::None).ok_or(Refusal::MissingHeader)?,
        };
        let prefix = &time.prefix[..];
        let found = match text {
            _ if prefix.is_empty() => Some(text),
            Cow::Borrowed(text) => {
                self.entries(text).find_map(|entry| entry.strip_prefix(prefix)).map(Cow::from)
            }
            Cow::Owned(text) => self
                .entries(&text)
                .find_map(|entry| entry.strip_prefix(prefix))
                .map(|entry| entry.to_owned().into()),
        };
        found.ok_or(Refusal::MalformedSignature)
    }

    pub fn entries<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let mut rest = Some(text);
        std::iter::from_fn(move || {
            let text = rest?;
            let separator = self.split.as_deref().and_then(|separator| {
                let at = text
                    .as_bytes()
                    .windows(separator.len())
                    .position(|window| window.iter().eq(separator.as_bytes()))?;
                Some(at..at + separator.len())
            });
            rest = separator.clone().map(|separator| &text[separator.end..]);
            Some(separator.map_or(text, |separator| &text[..separator.start]))
        })
    }

    fn without_prefix<'t>(&self, entry: &'t str) -> Option<&'t str> {
        let (prefix, rest) = entry.split_at_checked(self.prefix.len())?;
        // HTTP's "Basic" and "Bearer" are the same in any case.
        let matches = prefix == self.prefix
            || (self.algorithm.sends_secret() && prefix.eq_ignore_ascii_case(&self.prefix));
        matches.then_some(rest)
    }

    /// The signed text, if the request has all of it.
    pub fn message<'a>(
        &'a self,
        context: &Context<'a, '_>,
        words: &Words<'a>,
    ) -> Option<Vec<Cow<'a, [u8]>>> {
        self.signed.iter().find_map(|template| self.fill(template, context, words))
    }

    fn fill<'a>(
        &self,
        template: &'a Template,
        context: &Context<'a, '_>,
        words: &Words<'a>,
    ) -> Option<Vec<Cow<'a, [u8]>>> {
        let mut message = Vec::with_capacity(template.parts.len());
        for part in &template.parts {
            let text: Cow<'a, str> = match part {
                Part::Text(text) => text.into(),
                Part::Hole { hole: Hole::Word(Word::Body), .. } => {
                    message.push(words.body.into());
                    continue;
                }
                Part::Hole { hole, optional } => {
                    let value = match hole {
                        Hole::Word(Word::Timestamp) => words.timestamp.map(Cow::from),
                        Hole::Word(Word::Secret) => Some(words.secret.into()),
                        Hole::Word(Word::EndpointId) => words.endpoint_id.map(Cow::from),
                        Hole::Word(Word::Url) => context
                            .head
                            .url(words.public_url)
                            .map(|url| self.decode_url(url).into()),
                        _ => context.value(hole),
                    };
                    // An optional hole is signed as empty only if its field is absent or `""`.
                    // Otherwise anyone could put an object there and keep the signature valid.
                    let is_absent = || context.json(hole).is_none_or(|json| json == "\"\"");
                    value.or_else(|| (*optional && is_absent()).then(Cow::default))?
                }
            };
            message.push(match text {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            });
        }
        Some(message)
    }

    fn decode_url(&self, url: String) -> String {
        if !url.contains('%') {
            return url;
        }
        self.url_decode.chars().filter(char::is_ascii).fold(url, |url, character| {
            url.replace(
                percent_encoding::percent_encode_byte(character as u8),
                &character.to_string(),
            )
        })
    }
}

impl SignedTime {
    pub fn check(&self, text: &str, now_us: i64) -> Result<(), Refusal> {
        let Some(tolerance) = self.tolerance else { return Ok(()) };
        let signed_us = parse_time(text, self.unit).ok_or(Refusal::MalformedSignature)?;
        match u128::from(signed_us.abs_diff(now_us)) <= tolerance.as_micros() {
            true => Ok(()),
            false => Err(Refusal::StaleTimestamp),
        }
    }
}
