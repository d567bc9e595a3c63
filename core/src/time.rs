//! Times and counters as senders write them. Nothing passes through a float.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;

/// What a numeric time counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// Guessed from the number's size, which is right for every time from 1974 to 5138.
    #[default]
    Auto,
    S,
    Ms,
    Us,
    Ns,
}

/// A number in `unit` or a date, as Unix microseconds. A date without an offset is in UTC.
pub fn parse_time(text: &str, unit: Unit) -> Option<i64> {
    let text = text.trim();
    let Some(number) = Decimal::parse(text) else { return parse_date(text) };
    let shift = match unit {
        Unit::S => 6,
        Unit::Ms => 3,
        Unit::Us => 0,
        Unit::Ns => -3,
        Unit::Auto => match number.shifted(0)?.unsigned_abs() {
            0..100_000_000_000 => 6,
            100_000_000_000..100_000_000_000_000 => 3,
            100_000_000_000_000..100_000_000_000_000_000 => 0,
            _ => -3,
        },
    };
    number.shifted(shift)?.try_into().ok()
}

/// A whole number, also when written as `3.0` or `3e2`.
pub fn parse_counter(text: &str) -> Option<i64> {
    let number = Decimal::parse(text.trim())?;
    (number.exponent >= 0).then(|| number.shifted(0)?.try_into().ok())?
}

fn parse_date(text: &str) -> Option<i64> {
    let iso = |text: &str| {
        let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
        // A zone name without an offset is not UTC, and there is no database to look it up in.
        let bare = pieces.time_zone_annotation().is_none().then_some(Offset::UTC);
        let civil = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
        pieces.to_numeric_offset().or(bare)?.to_timestamp(civil).ok()
    };
    // Ruby and Go put a space before the zone.
    let spaced = || match text.trim_end_matches(" UTC").trim_end_matches(" GMT") {
        rest if rest.len() < text.len() && !rest.contains(" +") => iso(rest),
        rest => rest.rsplit_once(' ').and_then(|(time, zone)| iso(&[time, zone].concat())),
    };
    let mail = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    Some(iso(text).or_else(spaced).or_else(mail)?.as_microsecond())
}

/// `digits` times ten to the `exponent`.
struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse::<i64>() {
            return Some(Self { digits: whole.into(), exponent: 0 });
        }
        if !text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-'))
        {
            return None;
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = fraction[..fraction.len().min(18)].trim_end_matches('0');
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Some(Self {
            digits: [whole, fraction].concat().parse().ok()?,
            exponent: i32::from(exponent.parse::<i16>().ok()?) - fraction.len() as i32,
        })
    }

    /// The whole part, after moving the point `places` to the right.
    fn shifted(&self, places: i32) -> Option<i128> {
        let exponent = self.exponent + places;
        let factor = 10_i128.checked_pow(exponent.unsigned_abs())?;
        if exponent < 0 { Some(self.digits / factor) } else { self.digits.checked_mul(factor) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_gives_the_same_instant() {
        for text in [
            "1678077496",
            "1678077496000",
            "1678077496000000",
            "1678077496000000999",
            "1678077496.0",
            "1.678077496E9",
            " 1678077496 ",
            "2023-03-06T04:38:16Z",
            "2023-03-06t04:38:16z",
            "2023-03-06T04:38:16.000000999Z",
            "2023-03-06T07:38:16+03:00",
            "2023-03-05T21:38:16-0700",
            "2023-03-06T04:38:16",
            "2023-03-06 04:38:16",
            "2023-03-06 04:38:16 UTC",
            "2023-03-06 07:38:16 +0300",
            "2023-03-06 04:38:16 +0000 UTC",
            "20230306T043816Z",
            "Mon, 06 Mar 2023 04:38:16 GMT",
            "Mon, 6 Mar 2023 07:38:16 +0300",
        ] {
            assert_eq!(parse_time(text, Unit::Auto), Some(1_678_077_496_000_000), "{text}");
        }
    }

    #[test]
    fn fractions_and_units_are_exact() {
        assert_eq!(parse_time("1789999993.000201", Unit::Auto), Some(1_789_999_993_000_201));
        assert_eq!(parse_time("5", Unit::Ms), Some(5_000));
        assert_eq!(parse_time("5", Unit::Auto), Some(5_000_000));
    }

    #[test]
    fn what_is_ambiguous_or_too_large_is_no_time() {
        let zoned = "2023-03-06T04:38:16[Asia/Tokyo]";
        for text in ["", ".", "01/02/2024", "2023-03-06 04:38:16 CST", zoned, "1e99", "1,5", ".-5"]
        {
            assert_eq!(parse_time(text, Unit::Auto), None, "{text}");
        }
    }

    #[test]
    fn counters_are_whole_and_keep_every_digit() {
        assert_eq!(parse_counter("9007199254740993"), Some(9_007_199_254_740_993));
        assert_eq!(parse_counter("3.0"), Some(3));
        assert_eq!(parse_counter("3e2"), Some(300));
        for text in ["3.5", "9223372036854775808", "v3", "2023-03-06"] {
            assert_eq!(parse_counter(text), None, "{text}");
        }
    }
}
