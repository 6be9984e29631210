//! Tells a quiet app from a stopped pipeline, by its own history and by the renewals that were due.

use std::time::Duration;

use steadycat_core::{Environment, Time};
use steadycat_store::Db;

use crate::{Backlog, Result, Series, Upkeep};

const ARRIVALS: Series = Series::Arrivals(Environment::Production);
const DAY: Duration = Duration::from_hours(24);
/// The busier the app, the shorter the window that can show a drop.
const WINDOWS: [(Duration, &str); 4] = [
    (Duration::from_mins(12), "12 minutes"),
    (Duration::from_hours(1), "hour"),
    (Duration::from_hours(6), "6 hours"),
    (DAY, "day"),
];
/// A shortfall must be this many standard deviations of a Poisson count, so a usual count under 25 never alarms.
const DEVIATIONS: i64 = 5;
/// How late a store may be with a renewal.
const RENEWAL_PATIENCE: Duration = Duration::from_hours(2);
const SILENT_RENEWALS: i64 = 4;

/// Production webhooks in the last hour, and what they are judged against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Volume {
    pub arrived: i64,
    /// `None` until there are two days of history.
    pub usual: Option<i64>,
    /// Renewals that have fallen due since the last webhook of any kind.
    pub silent_renewals: i64,
}

impl Upkeep<'_> {
    pub fn volume(&self) -> Result<Volume> {
        self.database.snapshot(|db| measure(db, Duration::from_hours(1), self.now()))
    }
}

pub(super) fn check(db: &mut Db, backlog: &Backlog, fired_at: Option<Time>, now: Time) -> Result<Option<String>> {
    // It must not resolve just because night has come, nor change while the counts are out of date.
    let still_silent = fired_at.is_some_and(|fired_at| backlog.last_arrival.is_none_or(|last| last < fired_at));
    if still_silent || backlog.counts_behind > Duration::from_mins(1) {
        return Ok(fired_at.map(|_| String::new()));
    }
    for (window, name) in WINDOWS {
        let Volume { arrived, usual, silent_renewals } = measure(db, window, now)?;
        let usual = usual.unwrap_or(0);
        if arrived * 4 < usual && (usual - arrived).pow(2) >= DEVIATIONS.pow(2) * usual {
            return Ok(Some(format!("{arrived} arrived in the last {name}, against a usual {usual} at this time.")));
        }
        if silent_renewals >= SILENT_RENEWALS {
            return Ok(Some(format!("{silent_renewals} renewals have fallen due since the last webhook arrived.")));
        }
    }
    Ok(None)
}

fn measure(db: &mut Db, window: Duration, now: Time) -> Result<Volume> {
    let Some((first, last)) = ARRIVALS.span(db)? else {
        return Ok(Volume { arrived: 0, usual: None, silent_renewals: 0 });
    };
    let mut earlier = |period: Duration, most: u32| -> Result<Vec<i64>> {
        let ends = (1..=most).map(|back| now - period * back).filter(|&end| end - window >= first);
        let mut counts = ends.map(|end| ARRIVALS.sum(db, end - window..end)).collect::<Result<Vec<_>>>()?;
        counts.sort_unstable();
        Ok(counts)
    };
    // The lower median of the last weeks ignores both a sale and an outage. Until then, the quietest day is safe.
    let usual = match earlier(DAY * 7, 4)? {
        weeks if weeks.len() >= 2 => Some(weeks[(weeks.len() - 1) / 2]),
        _ => Some(earlier(DAY, 7)?).filter(|days| days.len() >= 2).map(|days| days[0]),
    };
    let silence = last..now - RENEWAL_PATIENCE;
    Ok(Volume {
        arrived: ARRIVALS.sum(db, now - window..now)?,
        usual,
        silent_renewals: Series::RenewalsDue.sum(db, silence)?,
    })
}
