//! Twilio signs the URL and the sorted fields of a form, or a URL that holds the body's digest.

use std::borrow::Cow;

use crate::crypto::Algorithm;
use crate::form::Form;
use crate::protocol::body::Body;
use crate::protocol::context::digest;
use crate::protocol::refusal::Refusal;
use crate::protocol::request::Head;

pub(super) const BODY_DIGEST: &str = "bodySHA256";

/// The HMAC that the request asks for.
pub(super) fn algorithm(head: &Head<'_>) -> Result<Algorithm, Refusal> {
    let settings = head.header("x-twilio-webhooks-signature-settings").unwrap_or_default();
    let entries = settings.split(',').filter_map(|entry| entry.split_once('='));
    let mut named =
        entries.filter(|(name, value)| name.trim() == "algorithm" && !value.trim().is_empty());
    match named.next().map(|(_, value)| value.trim().to_ascii_uppercase()).as_deref() {
        None | Some("HMAC_SHA1") => Ok(Algorithm::HmacSha1),
        Some("HMAC_SHA256") => Ok(Algorithm::HmacSha256),
        Some(_) => Err(Refusal::MalformedSignature),
    }
}

/// What follows the URL in the signed text. `None` if the signature would not cover the body.
pub(super) fn signed_fields(head: &Head<'_>, body: &Body<'_>) -> Option<Vec<u8>> {
    if let Some(claimed) = head.parameter(BODY_DIGEST) {
        return (claimed == digest(body.sent)).then(Vec::new);
    }
    if body.sent.is_empty() {
        return Some(Vec::new());
    }
    let mut form = body.form()?;
    let exact;
    // The usual parser forgives stray bytes, such as whitespace at the end. A signature must cover
    // them, so such a body is parsed again, exactly.
    let sent = body.plain().ok()?;
    if !sent.is_ascii() || sent.trim_ascii_end().len() < sent.len() {
        exact = Form::parse_exactly(str::from_utf8(sent).ok()?);
        form = &exact;
    }
    // For speed, names are sorted by their first 8 bytes as one number, and by text only on a tie.
    let leading = |name: &str| {
        let short =
            || name.bytes().chain([0; 8]).take(8).fold(0, |word, byte| word << 8 | u64::from(byte));
        name.as_bytes().first_chunk().map_or_else(short, |bytes| u64::from_be_bytes(*bytes))
    };
    let mut fields: Vec<_> =
        form.fields().map(|(name, value)| (leading(name), name, value)).collect();
    fields.sort_unstable();
    fields.dedup();
    let mut text = Vec::with_capacity(body.sent.len());
    for (_, name, value) in fields {
        text.extend_from_slice(name.as_bytes());
        text.extend_from_slice(value.as_bytes());
    }
    Some(text)
}

/// Twilio signs some URLs with their port and some without, whichever way they were given.
pub(super) fn url_spellings(url: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let other = move || {
        let (scheme, rest) = url.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        Some(match authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
            Some((host, _)) => format!("{scheme}://{host}{path}"),
            None => {
                format!("{scheme}://{authority}:{}{path}", if scheme == "https" { 443 } else { 80 })
            }
        })
    };
    std::iter::once(url.into()).chain(std::iter::once_with(other).flatten().map(Cow::from))
}
