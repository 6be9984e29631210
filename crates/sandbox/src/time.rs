//! The sandbox's clock, and lengths of time as people write them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// Moves only when it is advanced.
    Frozen(Timestamp),
    /// Follows real time. Advancing it grows the offset.
    Running { offset: SignedDuration },
}

impl Clock {
    pub const REAL_TIME: Self = Self::Running { offset: SignedDuration::ZERO };

    /// Frozen at `age` before the real present, for a history that should end now.
    pub fn frozen_ago(age: Interval) -> Self {
        Self::Frozen(Timestamp::now() - age)
    }

    /// In whole milliseconds, like every time that RevenueCat sends.
    pub fn now(self) -> Timestamp {
        Timestamp::from_millisecond(self.exact().as_millisecond()).expect("truncating keeps a time in range")
    }

    pub(crate) fn skip_to(&mut self, time: Timestamp) {
        let gap = self.exact().duration_until(time).max(SignedDuration::ZERO);
        match self {
            Self::Frozen(frozen) => *frozen += gap,
            Self::Running { offset } => *offset += gap,
        }
    }

    fn exact(self) -> Timestamp {
        match self {
            Self::Frozen(time) => time,
            Self::Running { offset } => Timestamp::now() + offset,
        }
    }
}

/// A length of time from zero to a century, written like `90s`, `12h` or `30d 6h`. A day is 24 hours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Interval {
    millis: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a length of time from 0s to 100 years; write it like 90s, 15m, 12h or 30d")]
pub struct InvalidInterval(String);

impl Interval {
    pub const ZERO: Self = Self { millis: 0 };
    const MAX_MILLIS: u64 = 36_525 * 24 * 60 * 60 * 1000;

    pub const fn millis(millis: u64) -> Self {
        Self { millis: if millis < Self::MAX_MILLIS { millis } else { Self::MAX_MILLIS } }
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self::millis(seconds.saturating_mul(1000))
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes.saturating_mul(60))
    }

    pub const fn hours(hours: u64) -> Self {
        Self::minutes(hours.saturating_mul(60))
    }

    pub const fn days(days: u64) -> Self {
        Self::hours(days.saturating_mul(24))
    }

    /// Zero if `end` is not after `start`.
    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        Self::millis(u64::try_from(end.as_millisecond() - start.as_millisecond()).unwrap_or(0))
    }

    pub const fn as_millis(self) -> u64 {
        self.millis
    }
}

impl From<Interval> for std::time::Duration {
    fn from(interval: Interval) -> Self {
        Self::from_millis(interval.millis)
    }
}

impl Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::millis(self.millis + other.millis)
    }
}

impl Add<Interval> for Timestamp {
    type Output = Timestamp;

    fn add(self, interval: Interval) -> Timestamp {
        self.checked_add(std::time::Duration::from(interval)).unwrap_or(Timestamp::MAX)
    }
}

impl Sub<Interval> for Timestamp {
    type Output = Timestamp;

    fn sub(self, interval: Interval) -> Timestamp {
        self.checked_sub(std::time::Duration::from(interval)).unwrap_or(Timestamp::MIN)
    }
}

impl FromStr for Interval {
    type Err = InvalidInterval;

    fn from_str(text: &str) -> Result<Self, InvalidInterval> {
        let duration = text.trim().parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let millis = duration.ok().and_then(|duration| u64::try_from(duration.as_millis()).ok());
        millis
            .filter(|&millis| millis <= Self::MAX_MILLIS)
            .map(Self::millis)
            .ok_or_else(|| InvalidInterval(text.into()))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let day = Self::days(1).millis;
        match (self.millis / day, SignedDuration::from_millis((self.millis % day) as i64)) {
            (0, rest) => write!(f, "{rest:#}"),
            (days, SignedDuration::ZERO) => write!(f, "{days}d"),
            (days, rest) => write!(f, "{days}d {rest:#}"),
        }
    }
}

impl TryFrom<String> for Interval {
    type Error = InvalidInterval;

    fn try_from(text: String) -> Result<Self, InvalidInterval> {
        text.parse()
    }
}

impl From<Interval> for String {
    fn from(interval: Interval) -> Self {
        interval.to_string()
    }
}
