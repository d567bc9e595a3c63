//! Sizes and lengths of time, as people write them.

use std::time::Duration;

use jiff::SpanRelativeTo;
use serde::{Deserialize, Deserializer, de};

/// A positive length of time, such as `"500ms"`, `"90s"` or `"35 days"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn days(days: u64) -> Self {
        Self::seconds(days * 86_400)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        value
            .as_str()
            .and_then(|text| text.trim().to_lowercase().parse::<jiff::Span>().ok())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|signed| Duration::try_from(signed).ok())
            .filter(|duration| !duration.is_zero())
            .map(Self)
            .ok_or_else(|| {
                de::Error::custom(r#"expected a length of time with its unit, like "5s" or "7d""#)
            })
    }
}

/// A number of bytes, or a text such as `"25 MiB"`.
pub type Size = bytesize::ByteSize;
