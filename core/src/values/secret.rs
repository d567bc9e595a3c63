//! A value that the config holds itself or only points to.

use std::fmt;
use std::path::PathBuf;

use secrecy::SecretString;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A string, `{ env = … }` or `{ file = … }`. It is read only when needed, so that the edge can
/// run without the consumer's secrets, and the consumer without the edge's.
#[derive(Debug, Clone)]
pub enum SecretRef {
    Literal(SecretString),
    Env(String),
    File(PathBuf),
}

impl<'de> Deserialize<'de> for SecretRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SecretVisitor)
    }
}

struct SecretVisitor;

const FORMS: &str = "a quoted string, { env = \"NAME\" } or { file = \"PATH\" }";

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = SecretRef;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(FORMS)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<SecretRef, E> {
        Ok(SecretRef::Literal(text.into()))
    }

    // librdkafka's settings are often numbers and flags.
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<SecretRef, E> {
        self.visit_str(&number.to_string())
    }

    // Other numbers are taken too, since serde's error for a wrong type would print the secret.
    fn visit_u64<E: de::Error>(self, number: u64) -> Result<SecretRef, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<SecretRef, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<SecretRef, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<SecretRef, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<SecretRef, E> {
        self.visit_str(&flag.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<SecretRef, A::Error> {
        let invalid = || {
            de::Error::custom(format!("expected {FORMS}; a key that has dots in it needs quotes"))
        };
        let secret = match map.next_key::<String>()?.as_deref() {
            Some("env") => SecretRef::Env(map.next_value()?),
            Some("file") => SecretRef::File(map.next_value()?),
            _ => return Err(invalid()),
        };
        map.next_key::<String>()?.map_or(Ok(secret), |_| Err(invalid()))
    }
}
