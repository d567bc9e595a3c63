//! Decides whether a request is authentic.

use secrecy::{ExposeSecret, SecretString};

use super::twilio;
use crate::crypto::{Algorithm, Key};
use crate::protocol::body::{Body, BodyError};
use crate::protocol::context::Context;
use crate::protocol::refusal::Refusal;
use crate::protocol::request::Head;
use crate::protocol::scheme::{Claim, Scheme, Words};
use crate::source_keys::Procedure;

/// A source's schemes, each with the secrets that suit it.
pub(super) struct Verifier {
    pub schemes: Vec<Keyed>,
    pub secrets: Vec<SecretString>,
    pub public_url: Option<String>,
    pub endpoint_id: Option<String>,
}

pub(super) struct Keyed {
    pub scheme: Scheme,
    pub keys: Vec<SecretKey>,
}

pub(super) struct SecretKey {
    /// The index of the secret that it was made from.
    pub secret: usize,
    pub algorithm: Algorithm,
    pub key: Key,
}

impl Verifier {
    pub fn new(
        schemes: &[Scheme],
        public_url: Option<String>,
        endpoint_id: Option<String>,
    ) -> Self {
        let schemes =
            schemes.iter().map(|scheme| Keyed { scheme: scheme.clone(), keys: Vec::new() });
        Self { schemes: schemes.collect(), secrets: Vec::new(), public_url, endpoint_id }
    }

    /// Gives a secret to the schemes that it suits. The error is the form that was expected of it.
    pub fn add_secret(&mut self, secret: SecretString) -> Result<(), String> {
        let text = secret.expose_secret();
        let is_marked_for = |scheme: &Scheme| {
            !scheme.key_prefix.is_empty() && text.trim_start().starts_with(&scheme.key_prefix)
        };
        // A public key must never serve as a shared secret, since anyone could sign with it.
        let marked = self.schemes.iter().find(|keyed| is_marked_for(&keyed.scheme));
        let is_public = marked.unwrap_or(&self.schemes[0]).scheme.algorithm.is_public_key();
        let mut failure = None;
        let mut is_taken = false;
        for (position, Keyed { scheme, keys }) in self.schemes.iter_mut().enumerate() {
            let is_meant = position == 0 || scheme.key_prefix.is_empty() || is_marked_for(scheme);
            if !is_meant || scheme.algorithm.is_public_key() != is_public {
                continue;
            }
            let algorithms = match scheme.procedure {
                Some(Procedure::Twilio) => &[Algorithm::HmacSha1, Algorithm::HmacSha256][..],
                None => &[scheme.algorithm],
            };
            for &algorithm in algorithms {
                match key_bytes(scheme, text).and_then(|bytes| Ok(Key::new(algorithm, &bytes)?)) {
                    Ok(key) => {
                        keys.push(SecretKey { secret: self.secrets.len(), algorithm, key });
                        is_taken = true;
                    }
                    Err(expected) => failure = failure.or(Some(expected)),
                }
            }
        }
        self.secrets.push(secret);
        if is_taken {
            Ok(())
        } else {
            Err(failure.unwrap_or_else(|| "of a form that the signature takes".into()))
        }
    }

    /// The HMAC key of one secret, or of the first that has one.
    pub fn shared_key(&self, secret: Option<usize>) -> Option<Vec<u8>> {
        self.schemes.iter().find_map(|Keyed { scheme, keys }| {
            let mut shared = keys.iter().filter(|key| matches!(key.key, Key::Mac(_)));
            let key = shared.find(|key| secret.is_none_or(|secret| secret == key.secret))?;
            key_bytes(scheme, self.secrets[key.secret].expose_secret()).ok()
        })
    }

    /// Refuses a request whose headers already rule it out, before its body is read.
    pub fn screen(&self, head: Head<'_>) -> Result<(), Refusal> {
        self.any_scheme(|Keyed { scheme, keys }| {
            if scheme.reads_fields {
                return Ok(());
            }
            let claim = scheme.claim(&Context::new(head, None))?;
            let is_wrong = scheme.algorithm.sends_secret()
                && !keys.iter().any(|key| key.key.accepts(&[], &claim.signatures));
            if is_wrong { Err(Refusal::WrongSignature) } else { Ok(()) }
        })
    }

    /// The index of the secret that the request was signed with.
    pub fn verify(&self, head: Head<'_>, body: &Body<'_>) -> Result<usize, Refusal> {
        self.any_scheme(|keyed| self.verify_by(keyed, head, body))
    }

    fn any_scheme<T>(&self, check: impl Fn(&Keyed) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let mut refusal = Refusal::MissingSignature;
        for keyed in self.schemes.iter().filter(|keyed| !keyed.keys.is_empty()) {
            match check(keyed) {
                Ok(passed) => return Ok(passed),
                Err(found) => refusal = refusal.max(found),
            }
        }
        Err(refusal)
    }

    fn verify_by(&self, keyed: &Keyed, head: Head<'_>, body: &Body<'_>) -> Result<usize, Refusal> {
        let scheme = &keyed.scheme;
        let root =
            |refusal| body.document().map(|document| document.root()).map_err(unreadable(refusal));
        let item = scheme.reads_fields.then(|| root(Refusal::MissingSignature)).transpose()?;
        let check = |item| {
            let context = Context::new(head, item);
            let claim = scheme.claim(&context)?;
            match scheme.procedure {
                Some(Procedure::Twilio) => self.match_twilio(keyed, &claim, head, body),
                None => self.match_templates(keyed, &claim, &context, body),
            }
        };
        let secret = match item {
            Some(root) if scheme.signs_items => {
                root.leaves().try_fold(0, |_, item| check(Some(item)))?
            }
            _ => check(item)?,
        };
        if let Some(time) = scheme.timestamp.as_ref().filter(|time| time.is_in_signed_body) {
            let context = Context::new(head, Some(root(Refusal::MalformedSignature)?));
            let text = scheme.signed_time(time, &context, "".into());
            time.check(&text.map_err(|_| Refusal::MalformedSignature)?, head.received_us)?;
        }
        Ok(secret)
    }

    pub fn words<'a>(
        &'a self,
        secret: usize,
        body: &'a [u8],
        timestamp: Option<&'a str>,
    ) -> Words<'a> {
        Words {
            body,
            timestamp,
            secret: self.secrets[secret].expose_secret(),
            public_url: self.public_url.as_deref(),
            endpoint_id: self.endpoint_id.as_deref(),
        }
    }

    fn match_templates(
        &self,
        Keyed { scheme, keys }: &Keyed,
        claim: &Claim<'_>,
        context: &Context<'_, '_>,
        body: &Body<'_>,
    ) -> Result<usize, Refusal> {
        let bytes = match scheme.inflate_first {
            true => body.plain().map_err(unreadable(Refusal::WrongSignature))?,
            false => body.sent,
        };
        for SecretKey { secret, key, .. } in keys {
            let words = self.words(*secret, bytes, claim.timestamp.as_deref());
            let message = scheme.message(context, &words).ok_or(Refusal::MissingHeader)?;
            if key.accepts(&message, &claim.signatures) {
                return Ok(*secret);
            }
        }
        Err(Refusal::WrongSignature)
    }

    fn match_twilio(
        &self,
        keyed: &Keyed,
        claim: &Claim<'_>,
        head: Head<'_>,
        body: &Body<'_>,
    ) -> Result<usize, Refusal> {
        let algorithm = twilio::algorithm(&head)?;
        let url = head.url(self.public_url.as_deref()).ok_or(Refusal::MissingHeader)?;
        let fields = twilio::signed_fields(&head, body).ok_or(Refusal::WrongSignature)?;
        let matching = twilio::url_spellings(&url).find_map(|url| {
            let message = [url.as_bytes().into(), fields[..].into()];
            let mut keys = keyed.keys.iter().filter(|key| key.algorithm == algorithm);
            keys.find(|key| key.key.accepts(&message, &claim.signatures))
        });
        matching.map(|key| key.secret).ok_or(Refusal::WrongSignature)
    }
}

/// The key in a secret, without its prefix and encoding.
pub(super) fn key_bytes(scheme: &Scheme, secret: &str) -> Result<Vec<u8>, String> {
    if scheme.algorithm.is_public_key() && secret.trim_start().starts_with("-----BEGIN") {
        return Ok(secret.trim_start().into());
    }
    let marked = secret.trim_start().strip_prefix(&scheme.key_prefix);
    let text = marked.filter(|_| !scheme.key_prefix.is_empty()).unwrap_or(secret);
    let bytes = scheme.key_encoding.decode_key(text).filter(|bytes| !bytes.is_empty());
    bytes.ok_or_else(|| format!("a key in {}", scheme.key_encoding.name()))
}

fn unreadable(otherwise: Refusal) -> impl Fn(BodyError) -> Refusal {
    move |error| match error {
        BodyError::TooLarge => Refusal::InflatesTooLarge,
        _ => otherwise,
    }
}
