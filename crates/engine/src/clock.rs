//! The time. A machine's own clock may be wrong, so on PostgreSQL every process keeps the database's, and any process
//! follows RevenueCat's if that is far from it.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::RwLock;
use steadycat_core::{RemoteClock, TOLERATED_SKEW_MS, Time};

use crate::{Engine, Result};

/// The database's time is not taken from an answer that took longer, unless there is no other.
const SLOW_ANSWER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Clock {
    own: Arc<dyn Fn() -> Time + Send + Sync>,
    /// `None` for a clock that is right by definition.
    corrections: Option<Arc<RwLock<Corrections>>>,
}

#[derive(Default)]
struct Corrections {
    /// What the database's clock showed, and when.
    database: Option<(Time, Instant)>,
    revenuecat: RemoteClock,
}

/// A clock that is wrong, and is not being used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Skew {
    pub whose: &'static str,
    pub against: &'static str,
    pub ahead_ms: i64,
}

impl Clock {
    /// For simulated time, which nothing corrects.
    pub fn new(now: impl Fn() -> Time + Send + Sync + 'static) -> Self {
        Self { own: Arc::new(now), corrections: None }
    }

    /// For a machine's clock.
    pub fn fallible(now: impl Fn() -> Time + Send + Sync + 'static) -> Self {
        Self { corrections: Some(Arc::default()), ..Self::new(now) }
    }

    pub fn system() -> Self {
        Self::fallible(|| Time::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    pub fn now(&self) -> Time {
        let Some(corrections) = self.corrections.as_ref().map(|it| it.read()) else { return (self.own)() };
        let shared = self.shared_time(&corrections);
        corrections.overruling(shared).unwrap_or(shared)
    }

    fn shared_time(&self, corrections: &Corrections) -> Time {
        corrections.database.map_or_else(|| (self.own)(), |(time, at)| time + at.elapsed())
    }
}

impl Corrections {
    /// RevenueCat's time, if it is far from `shared`.
    fn overruling(&self, shared: Time) -> Option<Time> {
        let theirs = self.revenuecat.time_ms(steady_ms())?;
        ((theirs - shared.millis()).abs() > TOLERATED_SKEW_MS).then(|| Time::from_millis(theirs))
    }
}

fn steady_ms() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as i64
}

impl Engine {
    pub fn keeps_simulated_time(&self) -> bool {
        self.clock.corrections.is_none()
    }

    /// By this machine alone.
    pub fn uncorrected_now(&self) -> Time {
        (self.clock.own)()
    }

    /// Sets the clock by the database's, if that has one of its own.
    pub fn follow_database_clock(&self) -> Result<()> {
        let Some(corrections) = &self.clock.corrections else { return Ok(()) };
        let answer = self.database.read(|db| {
            let asked_at = Instant::now();
            Ok(db.server_time()?.map(|millis| (Time::from_millis(millis), asked_at.elapsed(), Instant::now())))
        })?;
        let (Some((time, took, at)), mut corrections) = (answer, corrections.write()) else { return Ok(()) };
        // It showed that at some moment of the call, so a clock that is within the call's length is left alone.
        let is_off = |(known, since): (Time, Instant)| {
            let ours = known + at.duration_since(since);
            took < SLOW_ANSWER && (ours < time || ours > time + took + Duration::from_millis(1))
        };
        if corrections.database.is_none_or(is_off) {
            corrections.database = Some((time, at));
        }
        Ok(())
    }

    /// Takes the date on an answer that RevenueCat has just given.
    pub fn note_revenuecat_time(&self, date: Time) {
        if let Some(corrections) = &self.clock.corrections {
            corrections.write().revenuecat.observe(steady_ms(), date.millis());
        }
    }

    pub fn clock_skew(&self) -> Option<Skew> {
        let corrections = self.clock.corrections.as_ref()?.read();
        let keeper = if corrections.database.is_some() { "The database's" } else { "This machine's" };
        let shared = self.clock.shared_time(&corrections);
        let lead_ms = |time: Time, right: Time| time.millis() - right.millis();
        let shared_lead_ms = corrections.overruling(shared).map_or(0, |right| lead_ms(shared, right));
        let skews = [
            Skew { whose: keeper, against: "RevenueCat's", ahead_ms: shared_lead_ms },
            Skew {
                whose: "This machine's",
                against: "the database's",
                ahead_ms: lead_ms(self.uncorrected_now(), shared),
            },
        ];
        skews.into_iter().find(|skew| skew.ahead_ms.abs() > TOLERATED_SKEW_MS)
    }
}

impl std::fmt::Display for Skew {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { whose, against, ahead_ms } = self;
        let (seconds, side) = ((ahead_ms.abs() + 500) / 1000, if *ahead_ms > 0 { "ahead of" } else { "behind" });
        write!(f, "{whose} clock is {seconds} s {side} {against}, which is used instead.")
    }
}
