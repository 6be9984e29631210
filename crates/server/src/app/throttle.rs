//! Makes background work give way to requests, without ever stopping it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// At this many requests a second a worker rests for as long as it works, and at ten times as many, ten times as long.
const EVEN_RATE: f64 = 400.0;
const LONGEST_REST: Duration = Duration::from_secs(2);

/// Counts webhooks, checks and spends.
#[derive(Clone, Default)]
pub(crate) struct Traffic(Arc<AtomicU64>);

impl Traffic {
    pub fn count(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn throttle(&self) -> Throttle {
        Throttle { traffic: self.clone(), last: (Instant::now(), self.0.load(Relaxed)) }
    }
}

/// One worker's view of the traffic since its last round.
pub(crate) struct Throttle {
    traffic: Traffic,
    last: (Instant, u64),
}

impl Throttle {
    /// How long to rest after a round that began at `started`.
    pub fn rest_after(&mut self, started: Instant) -> Duration {
        let (now, count) = (Instant::now(), self.traffic.0.load(Relaxed));
        let (then, before) = std::mem::replace(&mut self.last, (now, count));
        rest(now - started, count - before, now - then)
    }
}

fn rest(worked: Duration, requests: u64, during: Duration) -> Duration {
    let share = worked.div_duration_f64(during.max(Duration::from_nanos(1)));
    Duration::from_secs_f64(share * requests as f64 / EVEN_RATE).min(LONGEST_REST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_grows_with_the_traffic_up_to_a_limit() {
        let rests =
            [0, 400, 4000, 400_000].map(|requests| rest(Duration::from_millis(125), requests, Duration::from_secs(1)));
        assert_eq!(rests, [0, 125, 1250, 2000].map(Duration::from_millis));
    }
}
