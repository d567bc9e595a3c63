//! Where a partition resumes: one pure function of the offsets.

use hookgate_kafka::Bounds;
use hookgate_store::offsets::Claimed;

#[derive(Debug, Clone)]
pub struct Facts {
    pub raw: Bounds,
    pub topic_id: String,
    pub postgres: Claimed,
    pub group: Option<i64>,
    /// The topic ID and offset of the last entry in `.seen`, if `needs_seen`.
    pub last_seen: Option<(String, i64)>,
}

impl Facts {
    /// Whether the group's offset has expired, or was deleted or set back.
    pub fn needs_seen(&self) -> bool {
        self.group.is_none_or(|group| group < self.postgres.published)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Start {
    pub stored: i64,
    pub published: i64,
    /// `.raw` cannot bring Postgres up to date, so `.seen` and `.records` are read first.
    pub refill: bool,
    /// The ledger may name positions that now hold other messages.
    pub forget_positions: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    #[error("offsets {from} to {} expired before they were published", to - 1)]
    Expired { from: i64, to: i64 },
    #[error("the raw topic was deleted and created again, so unread events may be gone")]
    Recreated,
    #[error("the raw topic ends at offset {high}, but {reached} had been read; Kafka lost data")]
    Truncated { high: i64, reached: i64 },
}

pub fn resume(facts: &Facts) -> Result<Start, Gap> {
    let Facts { raw: Bounds { low, high }, ref topic_id, ref postgres, group, ref last_seen } =
        *facts;
    let seen = last_seen.as_ref().filter(|(id, _)| id == topic_id).map(|(_, offset)| offset + 1);
    let published = postgres.published.max(group.max(seen).unwrap_or(0));
    let reached = published.max(postgres.stored);
    let known_id = postgres.topic_id.as_ref().or(last_seen.as_ref().map(|(id, _)| id));

    let gap = if known_id.is_some_and(|id| id != topic_id) {
        Some(Gap::Recreated)
    } else if reached > high {
        Some(Gap::Truncated { high, reached })
    } else {
        (published < low).then_some(Gap::Expired { from: published, to: low })
    };
    let forget_positions = matches!(gap, Some(Gap::Truncated { .. }));
    let (stored, published) = match gap {
        None => (postgres.stored, published),
        Some(gap) if !postgres.gap_accepted => return Err(gap),
        Some(Gap::Expired { .. }) => (postgres.stored, low),
        Some(Gap::Recreated | Gap::Truncated { .. }) => (-1, low),
    };
    Ok(Start { stored: stored.max(low), published, refill: stored < low, forget_positions })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `.raw` holds offsets 10 to 99.
    fn facts(stored: i64, group: Option<i64>) -> Facts {
        let topic_id = (stored >= 0).then(|| "now".into());
        let postgres = Claimed { topic_id, stored, ..Claimed::default() };
        Facts {
            raw: Bounds { low: 10, high: 100 },
            topic_id: "now".into(),
            postgres,
            group,
            last_seen: None,
        }
    }

    fn start(stored: i64, published: i64, refill: bool) -> Result<Start, Gap> {
        Ok(Start { stored, published, refill, forget_positions: false })
    }

    fn accepted(mut facts: Facts) -> Result<Start, Gap> {
        facts.postgres.gap_accepted = true;
        resume(&facts)
    }

    #[test]
    fn each_side_resumes_from_its_own_offset() {
        assert_eq!(resume(&facts(50, Some(40))), start(50, 40, false));
        assert_eq!(resume(&facts(10, Some(100))), start(10, 100, false));
    }

    #[test]
    fn a_database_older_than_raw_is_refilled() {
        assert_eq!(resume(&facts(9, Some(40))), start(10, 40, true));
        assert_eq!(resume(&facts(-1, Some(40))), start(10, 40, true));
    }

    #[test]
    fn a_lost_group_offset_comes_from_seen_or_postgres() {
        let mut facts = Facts { last_seen: Some(("now".into(), 39)), ..facts(50, None) };
        assert!(facts.needs_seen());
        assert_eq!(resume(&facts), start(50, 40, false));
        facts.postgres.published = 45;
        assert_eq!(resume(&facts), start(50, 45, false));
        facts.group = Some(0);
        assert!(facts.needs_seen());
    }

    #[test]
    fn expired_events_stop_the_partition_until_accepted() {
        assert_eq!(resume(&facts(50, Some(9))), Err(Gap::Expired { from: 9, to: 10 }));
        assert_eq!(resume(&facts(-1, None)), Err(Gap::Expired { from: 0, to: 10 }));
        assert_eq!(accepted(facts(50, Some(9))), start(50, 10, false));
    }

    #[test]
    fn a_recreated_topic_is_noticed_with_or_without_postgres() {
        let recreated = Facts { topic_id: "new".into(), ..facts(50, Some(50)) };
        assert_eq!(resume(&recreated), Err(Gap::Recreated));
        assert_eq!(accepted(recreated), start(10, 10, true));
        let wiped = Facts { last_seen: Some(("old".into(), 20)), ..facts(-1, None) };
        assert_eq!(resume(&wiped), Err(Gap::Recreated));
    }

    #[test]
    fn a_shortened_topic_is_read_again_once_accepted() {
        assert_eq!(resume(&facts(101, Some(90))), Err(Gap::Truncated { high: 100, reached: 101 }));
        let start = Start { stored: 10, published: 10, refill: true, forget_positions: true };
        assert_eq!(accepted(facts(101, Some(90))), Ok(start));
    }
}
