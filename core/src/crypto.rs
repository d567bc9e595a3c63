//! Secrets in the form that each algorithm needs, and the comparisons themselves.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose};
use hmac::{Hmac, KeyInit};
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Public};
use openssl::sign::Verifier;
use serde::Deserialize;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

/// The signed text in pieces, so that the body is not copied.
pub type Message<'a> = [Cow<'a, [u8]>];

/// Public-key checks are slow, so one request may ask for only this many.
const MAX_PUBLIC_KEY_CHECKS: usize = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    HmacSha1,
    #[default]
    HmacSha256,
    HmacSha512,
    Ed25519,
    /// Ed25519 over the SHA-256 of the signed text.
    Ed25519Sha256,
    EcdsaSha256,
    /// The secret itself is sent.
    Token,
    Basic,
}

impl Algorithm {
    pub fn is_public_key(self) -> bool {
        matches!(self, Self::Ed25519 | Self::Ed25519Sha256 | Self::EcdsaSha256)
    }

    pub fn sends_secret(self) -> bool {
        matches!(self, Self::Token | Self::Basic)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::HmacSha1 => "HMAC-SHA1",
            Self::HmacSha256 => "HMAC-SHA256",
            Self::HmacSha512 => "HMAC-SHA512",
            Self::Ed25519 | Self::Ed25519Sha256 => "Ed25519",
            Self::EcdsaSha256 => "ECDSA",
            Self::Token => "token",
            Self::Basic => "Basic auth",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    Text,
    Hex,
    LowercaseHex,
    Base64,
    Base64url,
}

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const BASE64_KEY: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    ANY_PADDING.with_decode_allow_trailing_bits(true),
);
const BASE64_URL: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::URL_SAFE, ANY_PADDING.with_encode_padding(false));

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Hex => "hex",
            Self::LowercaseHex => "lowercase-hex",
            Self::Base64 => "base64",
            Self::Base64url => "base64url",
        }
    }

    pub fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Text => Some(text.into()),
            Self::LowercaseHex if text.bytes().any(|byte| byte.is_ascii_uppercase()) => None,
            Self::Hex | Self::LowercaseHex => {
                // The library skips a leading `0x`. Asking for this exact length refuses one.
                let mut bytes = vec![0; text.len() / 2];
                hex::decode_to_slice(text, &mut bytes).ok().map(|()| bytes)
            }
            Self::Base64 => general_purpose::STANDARD.decode(text).ok(),
            Self::Base64url => BASE64_URL.decode(text).ok(),
        }
    }

    /// As `decode`, but forgiving what happens to keys when they are copied.
    pub(crate) fn decode_key(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Text => self.decode(text),
            Self::Base64 => BASE64_KEY.decode(text.trim()).ok(),
            _ => self.decode(text.trim()),
        }
    }

    pub fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Text => String::from_utf8_lossy(bytes).into_owned(),
            Self::Hex | Self::LowercaseHex => hex::encode(bytes),
            Self::Base64 => general_purpose::STANDARD.encode(bytes),
            Self::Base64url => BASE64_URL.encode(bytes),
        }
    }
}

/// An HMAC that has already taken its key.
#[derive(Clone)]
pub enum Mac {
    Sha1(Hmac<Sha1>),
    Sha256(Hmac<Sha256>),
    Sha512(Hmac<Sha512>),
}

impl Mac {
    /// SHA-256, unless `algorithm` is another HMAC.
    pub fn new(algorithm: Algorithm, key: &[u8]) -> Self {
        fn keyed<M: KeyInit>(key: &[u8]) -> M {
            M::new_from_slice(key).expect("HMAC takes a key of any length")
        }
        match algorithm {
            Algorithm::HmacSha1 => Self::Sha1(keyed(key)),
            Algorithm::HmacSha512 => Self::Sha512(keyed(key)),
            _ => Self::Sha256(keyed(key)),
        }
    }

    pub fn with_tag<T>(&self, message: &Message<'_>, take: impl FnOnce(&[u8]) -> T) -> T {
        fn run<M: hmac::Mac + Clone, T>(
            mac: &M,
            message: &Message<'_>,
            take: impl FnOnce(&[u8]) -> T,
        ) -> T {
            let mut mac = mac.clone();
            message.iter().for_each(|piece| mac.update(piece));
            take(&mac.finalize().into_bytes())
        }
        match self {
            Self::Sha1(mac) => run(mac, message, take),
            Self::Sha256(mac) => run(mac, message, take),
            Self::Sha512(mac) => run(mac, message, take),
        }
    }
}

/// A secret that is sent as it is. Comparing digests hides its length too.
pub struct Token([u8; 32]);

impl Token {
    pub fn new(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }

    pub fn matches(&self, sent: &[u8]) -> bool {
        Self::new(sent).0.ct_eq(&self.0).into()
    }
}

pub enum Key {
    Mac(Box<Mac>),
    Token(Token),
    Public(Algorithm, PKey<Public>),
}

impl Key {
    /// The error says what was expected, and nothing of `bytes`.
    pub fn new(algorithm: Algorithm, bytes: &[u8]) -> Result<Self, &'static str> {
        if algorithm.sends_secret() {
            if algorithm == Algorithm::Basic && !bytes.contains(&b':') {
                return Err("of the form user:password");
            }
            return Ok(Self::Token(Token::new(bytes)));
        }
        if !algorithm.is_public_key() {
            return Ok(Self::Mac(Box::new(Mac::new(algorithm, bytes))));
        }
        let (id, expected) = match algorithm {
            Algorithm::EcdsaSha256 => (Id::EC, "an elliptic-curve public key"),
            _ => (Id::ED25519, "an Ed25519 public key"),
        };
        let key = match bytes {
            [b'-', b'-', b'-', b'-', b'-', ..] => PKey::public_key_from_pem(bytes),
            _ if bytes.len() == 32 => PKey::public_key_from_raw_bytes(bytes, Id::ED25519),
            _ => PKey::public_key_from_der(bytes),
        };
        key.ok()
            .filter(|key| key.id() == id)
            .map(|key| Self::Public(algorithm, key))
            .ok_or(expected)
    }

    pub fn accepts(&self, message: &Message<'_>, signatures: &[Vec<u8>]) -> bool {
        match self {
            Self::Mac(mac) => mac.with_tag(message, |tag| {
                signatures.iter().any(|signature| tag.ct_eq(signature).into())
            }),
            Self::Token(token) => signatures.iter().any(|sent| token.matches(sent)),
            Self::Public(algorithm, key) => {
                let mut text = message.concat();
                if *algorithm == Algorithm::Ed25519Sha256 {
                    text = Sha256::digest(text).to_vec();
                }
                signatures.iter().take(MAX_PUBLIC_KEY_CHECKS).any(|signature| {
                    let verifier = match algorithm {
                        Algorithm::EcdsaSha256 => Verifier::new(MessageDigest::sha256(), key),
                        _ => Verifier::new_without_digest(key),
                    };
                    verifier
                        .and_then(|mut check| check.verify_oneshot(signature, &text))
                        .unwrap_or(false)
                })
            }
        }
    }
}
