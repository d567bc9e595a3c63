//! A key that takes one value or a list of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::secret::SecretRef;

#[derive(Debug, Clone)]
pub struct List<T>(Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<T> From<List<T>> for Vec<T> {
    fn from(list: List<T>) -> Self {
        list.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = deserializer.deserialize_any(OneOrMany::<T, T>(PhantomData))?;
        Ok(Self(values.map_or_else(|many| many, |one| vec![one])))
    }
}

/// Secrets, each with its line.
#[derive(Debug, Clone, Default)]
pub struct Secrets(pub Vec<Spanned<SecretRef>>);

impl<'de> Deserialize<'de> for Secrets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// One secret (`Ok`) or a list of them (`Err`).
        struct Either(Result<SecretRef, Vec<Spanned<Either>>>);

        impl<'de> Deserialize<'de> for Either {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(OneOrMany(PhantomData)).map(Self)
            }
        }

        fn flatten(either: Spanned<Either>) -> Vec<Spanned<SecretRef>> {
            let span = either.span();
            match either.into_inner().0 {
                Ok(one) => vec![Spanned::new(span, one)],
                Err(many) => many.into_iter().flat_map(flatten).collect(),
            }
        }

        Spanned::deserialize(deserializer).map(flatten).map(Self)
    }
}

/// Reads one value (`Ok`) or a list (`Err`). Unlike an untagged enum it keeps the inner error and
/// its line, and its errors never quote a value, which may be a secret.
struct OneOrMany<One, Each>(PhantomData<(One, Each)>);

const EXPECTED: &str = "a quoted string, a table or a list";

impl<'de, One: Deserialize<'de>, Each: Deserialize<'de>> Visitor<'de> for OneOrMany<One, Each> {
    type Value = Result<One, Vec<Each>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        One::deserialize(StrDeserializer::new(text)).map(Ok)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        One::deserialize(MapAccessDeserializer::new(map)).map(Ok)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, values: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(values)).map(Err)
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Self::Value, E> {
        self.visit_f64(0.0)
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Self::Value, E> {
        self.visit_f64(0.0)
    }

    fn visit_i128<E: de::Error>(self, _: i128) -> Result<Self::Value, E> {
        self.visit_f64(0.0)
    }

    fn visit_u128<E: de::Error>(self, _: u128) -> Result<Self::Value, E> {
        self.visit_f64(0.0)
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self::Value, E> {
        Err(E::invalid_type(de::Unexpected::Other("a number"), &EXPECTED))
    }
}
