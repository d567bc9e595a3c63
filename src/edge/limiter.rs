//! A source's rate limit: a token bucket, kept as the one time at which it will be full again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hookgate_core::config::RateLimit;

pub struct Limiter {
    pub limit: RateLimit,
    start: Instant,
    /// In nanoseconds since `start`.
    full_at: AtomicU64,
}

impl Limiter {
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, start: Instant::now(), full_at: AtomicU64::new(0) }
    }

    /// Takes a token, or says how long it is until there is one.
    pub fn admit(&self, now: Instant) -> Result<(), Duration> {
        let now = (now - self.start).as_nanos() as u64;
        let token = (1e9 / self.limit.per_second) as u64;
        let latest = now.saturating_add(token.saturating_mul(u64::from(self.limit.burst) - 1));
        let take =
            |full_at: u64| (full_at <= latest).then(|| full_at.max(now).saturating_add(token));
        let taken = self.full_at.try_update(Relaxed, Relaxed, take);
        taken.map(drop).map_err(|full_at| Duration::from_nanos(full_at - latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_then_the_rate_and_idleness_earns_only_one_burst() {
        let limiter = Limiter::new(RateLimit { per_second: 2.0, burst: 3 });
        let at = |millis| limiter.start + Duration::from_millis(millis);
        let passed = |millis| (0..10).filter(|_| limiter.admit(at(millis)).is_ok()).count();
        assert_eq!(passed(0), 3);
        assert_eq!(limiter.admit(at(100)), Err(Duration::from_millis(400)));
        assert_eq!([passed(500), passed(1500), passed(60_000)], [1, 2, 3]);
    }
}
