//! The one place that decides whose fault a failure is, and what is done about it.
//!
//! The user's SQL can raise any SQLSTATE, so a code proves nothing. What fails for one event alone
//! is that event's fault, unless there is evidence that the step fails for others too.

use std::time::{Duration, Instant};

use hookgate_core::envelope::Step;
use hookgate_store::{Cause, Error, Refusal};

/// After this a streak starts again, so a source that it has paused tries further events.
const STREAK_LIFE: Duration = Duration::from_secs(3600);
/// A step that only ever times out takes long to say so, and so fewer timeouts are put up with.
const TIMEOUT_WEIGHT: u32 = 10;
/// How often in a row one event may take its connection down before it is a dead letter.
pub const MAX_LOST_CONNECTIONS: u32 = 5;

/// Why a transaction did not commit.
#[derive(Debug)]
pub enum Halt {
    Postgres(Error),
    /// A table or statement fails for events in general, for this reason.
    Broken(String),
    TimedOut,
    /// It has found out something that changes how the batch is to be stored.
    Learned,
    /// The stored state that its first delivery needs is large.
    NeedsRoom,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Postgres(error)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Remedy {
    /// The same batch, at once.
    Repeat,
    /// A smaller batch, until the delivery at fault stands alone.
    Narrow,
    /// One delivery, and then more as time allows, since this batch ran out of it.
    SlowDown,
    /// Another session is in the way. A smaller batch, for as long as it takes.
    Wait(String),
    /// Treat the first delivery as a large one.
    MakeRoom,
    /// The delivery's state is a dead letter, for this reason.
    Refuse(String),
    /// Only an operator can mend it. The source is tried again every few seconds.
    Pause(String),
    /// It concerns every source: end the pipeline, and read both offsets again.
    Restart,
}

/// What a failed batch consisted of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Several,
    /// One delivery, whose state is still to be stored.
    OneState,
    /// One delivery or row that has no state left to refuse.
    One,
}

pub fn remedy(halt: &Halt, extent: Extent) -> Remedy {
    let refusal = match halt {
        Halt::Learned => return Remedy::Repeat,
        Halt::NeedsRoom => return Remedy::MakeRoom,
        Halt::TimedOut => return Remedy::SlowDown,
        // The events before the one that broke the limit are still stored.
        Halt::Broken(_) if extent == Extent::Several => return Remedy::Narrow,
        Halt::Broken(cause) | Halt::Postgres(Error::Misfit(cause)) => {
            return Remedy::Pause(cause.clone());
        }
        Halt::Postgres(Error::Unreachable(_) | Error::Changed(_) | Error::NewerSchema) => {
            return Remedy::Restart;
        }
        Halt::Postgres(Error::Refused(refusal)) => refusal,
    };
    // It came from hookgate's own SQL, whose codes mean what they say.
    match (refusal.cause, extent) {
        (Cause::Contention, _) => Remedy::Wait(refusal.without_value()),
        (Cause::Timeout, _) => Remedy::SlowDown,
        (Cause::Outage, _) => Remedy::Restart,
        (_, Extent::Several) => Remedy::Narrow,
        (Cause::Data | Cause::Obstacle, Extent::OneState) => Remedy::Refuse(refusal.to_string()),
        _ => Remedy::Pause(refusal.without_value()),
    }
}

/// Whether a step's refusal could as well come from the deployment. If so, the last event that
/// succeeded in the step is tried again as a witness.
pub fn calls_for_witness(refusal: &Refusal) -> bool {
    // That something exists already may well be the witness's own doing.
    let is_duplicate =
        ["42701", "42710", "42723", "42P04", "42P06", "42P07"].contains(&&refusal.code[..]);
    !refusal.is_raised && !is_duplicate && !matches!(refusal.cause, Cause::Data | Cause::Obstacle)
}

/// The failures of one step since it last took an event.
#[derive(Debug, Clone, Copy, Default)]
pub struct Streak(Option<(Instant, u32)>);

/// A table or statement that fits the database, and has refused one event.
pub struct Case<'a> {
    pub step: &'a Step,
    pub refusal: &'a Refusal,
    /// How the step has answered the witness, if one was tried and refused.
    pub witness: Option<&'a Refusal>,
    /// It does not count towards the cap. A redrive that fails again must not pause the source.
    pub is_uncounted: bool,
    /// The source's `max_dead_letters`.
    pub cap: u32,
}

/// The reason for the event's dead letter, or that the step is broken.
pub fn judge(case: &Case<'_>, streak: &mut Streak, now: Instant) -> Result<String, Halt> {
    let Case { step, refusal, witness, is_uncounted, cap } = *case;
    let logged = refusal.without_value();
    if witness.is_some_and(|answer| answer.message == refusal.message) {
        return Err(Halt::Broken(format!(
            "{step} now fails even for an event that succeeded earlier: {logged}"
        )));
    }
    if !is_uncounted {
        let current = streak.0.filter(|(since, _)| now - *since < STREAK_LIFE);
        let (since, weight) = current.unwrap_or((now, 0));
        if weight >= cap {
            let weighing = if refusal.cause == Cause::Timeout {
                ", where a timeout counts as ten"
            } else {
                ""
            };
            return Err(Halt::Broken(format!(
                "{step} has failed too often in a row (max_dead_letters = {cap}{weighing}), now with {logged}"
            )));
        }
        let added = if refusal.cause == Cause::Timeout { TIMEOUT_WEIGHT } else { 1 };
        streak.0 = Some((since, weight.saturating_add(added)));
    }
    Ok(refusal.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(code: &str, cause: Cause) -> Refusal {
        let message = format!("error {code}: \"a value\"");
        Refusal { code: code.into(), message, cause, is_raised: false }
    }

    fn remedies(halt: Halt) -> [Remedy; 3] {
        [Extent::Several, Extent::OneState, Extent::One].map(|extent| remedy(&halt, extent))
    }

    fn refused(code: &str, cause: Cause) -> Halt {
        Error::Refused(refusal(code, cause)).into()
    }

    /// How many of these refusals in a row become dead letters.
    fn letters(refusal: &Refusal, is_uncounted: bool, streak: &mut Streak, now: Instant) -> usize {
        let case =
            Case { step: &Step::Sql("a".into()), refusal, witness: None, is_uncounted, cap: 20 };
        (0..100).take_while(|_| judge(&case, streak, now).is_ok()).count()
    }

    #[test]
    fn a_state_that_postgres_refuses_is_found_and_then_refused_once() {
        let reason = "Postgres: error 22P05: \"a value\" (22P05)".into();
        let pause =
            Remedy::Pause("Postgres: an error whose text may quote the event (22P05)".into());
        assert_eq!(
            remedies(refused("22P05", Cause::Data)),
            [Remedy::Narrow, Remedy::Refuse(reason), pause]
        );
    }

    #[test]
    fn neither_a_lock_nor_a_slow_server_makes_a_dead_letter_or_a_pause() {
        let waits = remedies(refused("55P03", Cause::Contention));
        assert!(waits.iter().all(|remedy| matches!(remedy, Remedy::Wait(_))));
        for halt in [refused("57014", Cause::Timeout), Halt::TimedOut] {
            assert!(remedies(halt).iter().all(|remedy| *remedy == Remedy::SlowDown));
        }
    }

    #[test]
    fn only_what_concerns_the_whole_database_restarts_the_pipeline() {
        let lost = Error::Unreachable(String::new()).into();
        for halt in [lost, Error::NewerSchema.into(), refused("53100", Cause::Outage)] {
            assert!(remedies(halt).iter().all(|remedy| *remedy == Remedy::Restart));
        }
        let misfit = remedies(Error::Misfit("no such table".into()).into());
        assert!(misfit.iter().all(|remedy| *remedy == Remedy::Pause("no such table".into())));
    }

    #[test]
    fn a_broken_step_pauses_the_source_only_at_the_event_that_showed_it() {
        let pause = || Remedy::Pause("cause".into());
        assert_eq!(remedies(Halt::Broken("cause".into())), [Remedy::Narrow, pause(), pause()]);
    }

    #[test]
    fn any_code_is_the_events_fault_unless_a_witness_fails_in_the_same_way() {
        let step = &Step::Sql("a".into());
        let other = refusal("23505", Cause::Obstacle);
        for (code, cause) in
            [("42601", Cause::Other), ("53200", Cause::Outage), ("57014", Cause::Timeout)]
        {
            let refusal = &refusal(code, cause);
            let verdict = |witness| {
                let case = Case { step, refusal, witness, is_uncounted: false, cap: 20 };
                judge(&case, &mut Streak::default(), Instant::now())
            };
            assert!(calls_for_witness(refusal));
            assert_eq!(verdict(None).unwrap(), refusal.to_string());
            assert!(verdict(Some(&other)).is_ok());
            let Err(Halt::Broken(cause)) = verdict(Some(refusal)) else { panic!("{code}") };
            assert!(cause.contains(code) && !cause.contains("a value"), "{cause}");
        }
    }

    #[test]
    fn bad_data_and_deliberate_errors_need_no_witness() {
        assert!(!calls_for_witness(&refusal("22P02", Cause::Data)));
        assert!(!calls_for_witness(&refusal("42P06", Cause::Other)));
        assert!(!calls_for_witness(&Refusal { is_raised: true, ..refusal("XY123", Cause::Other) }));
    }

    #[test]
    fn the_cap_counts_timeouts_tenfold_and_redrives_not_at_all() {
        let (bad, now) = (refusal("22P02", Cause::Data), Instant::now());
        assert_eq!(letters(&bad, false, &mut Streak::default(), now), 20);
        assert_eq!(letters(&bad, true, &mut Streak::default(), now), 100);
        assert_eq!(
            letters(&refusal("57014", Cause::Timeout), false, &mut Streak::default(), now),
            2
        );
    }

    #[test]
    fn a_streak_lapses_after_an_hour() {
        let (bad, now, mut streak) =
            (refusal("22P02", Cause::Data), Instant::now(), Streak::default());
        assert_eq!(letters(&bad, false, &mut streak, now), 20);
        assert_eq!(letters(&bad, false, &mut streak, now + STREAK_LIFE / 2), 0);
        assert_eq!(letters(&bad, false, &mut streak, now + STREAK_LIFE), 20);
    }
}
