//! W3C Trace Context: a request's `traceparent` travels with its events.

use crate::envelope::header::TRACE_PARENT;
use crate::protocol::event::Event;
use crate::protocol::request::Head;

const LENGTH: usize = 55;

pub(super) fn attach<'a>(head: Head<'a>, events: &mut [Event<'a>]) {
    let Some(sent) = head.header(TRACE_PARENT) else { return };
    let parent = valid(sent).filter(|_| !head.is_ambiguous(TRACE_PARENT));
    for event in events {
        let kept = &mut event.envelope.kept;
        kept.retain(|(name, _)| name != TRACE_PARENT);
        kept.extend(parent.map(|parent| (TRACE_PARENT.into(), parent.into())));
    }
}

/// A later version may add fields, which are cut off since nothing bounds them.
fn valid(text: &str) -> Option<&str> {
    let (known, rest) = text.split_at_checked(LENGTH)?;
    let is_in_place = |(index, byte): (usize, u8)| match index {
        2 | 35 | 52 => byte == b'-',
        _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
    };
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    let is_valid = known.bytes().enumerate().all(is_in_place)
        && !known.starts_with("ff")
        && is_set(&known[3..35])
        && is_set(&known[36..52])
        && (rest.is_empty() || (rest.starts_with('-') && !known.starts_with("00")));
    is_valid.then_some(known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_standard_form_passes() {
        let (trace, span) = ("1a".repeat(16), "2b".repeat(8));
        let good = format!("00-{trace}-{span}-01");
        assert_eq!(valid(&good), Some(&good[..]));
        let later = format!("01-{trace}-{span}-01-more");
        assert_eq!(valid(&later), Some(&later[..LENGTH]));
        for bad in [
            format!("{good}-more"),
            good.to_uppercase(),
            good.replace("00-", "ff-"),
            good.replace(&trace, &"0".repeat(32)),
            good.replace(&span, &"0".repeat(16)),
            good.replace("-01", "-é"),
            good[1..].to_owned(),
        ] {
            assert_eq!(valid(&bad), None, "{bad}");
        }
    }
}
