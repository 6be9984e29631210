//! When a person may be contacted.

use std::time::Duration;

use jiff::civil;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Time;

/// From the first time of day until the second, perhaps across midnight.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct QuietHours(pub civil::Time, pub civil::Time);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContactPolicy {
    pub quiet_hours: Option<QuietHours>,
    /// For customers whose own is unknown.
    #[serde(with = "jiff::fmt::serde::tz::optional")]
    pub time_zone: Option<TimeZone>,
    pub min_gap: Duration,
    /// A step that is overdue by more is too old to be true.
    pub max_lateness: Duration,
    pub win_back_needs_consent: bool,
}

impl Default for ContactPolicy {
    fn default() -> Self {
        Self {
            quiet_hours: Some(QuietHours(civil::time(21, 0, 0, 0), civil::time(8, 0, 0, 0))),
            time_zone: None,
            min_gap: Duration::from_hours(20),
            max_lateness: Duration::from_hours(72),
            win_back_needs_consent: true,
        }
    }
}

impl ContactPolicy {
    /// The best guess at a customer's zone, from their `own` and the `country` that they bought in.
    pub fn zone_for(&self, own: Option<&str>, country: Option<&str>) -> TimeZone {
        let named = |name| TimeZone::get(name).ok();
        let of_country =
            |code| include_str!("zones.txt").lines().find_map(|line| line.strip_prefix(code)?.strip_prefix(' '));
        let guessed = || country.and_then(of_country).and_then(named);
        own.and_then(named).or_else(|| self.time_zone.clone()).or_else(guessed).unwrap_or(TimeZone::UTC)
    }

    /// The first moment from `now` on at which a person may be interrupted.
    pub fn earliest(&self, zone: &TimeZone, last_contact: Option<Time>, now: Time) -> Time {
        let at = last_contact.map_or(now, |last| now.max(last + self.min_gap));
        self.quiet_hours.and_then(|quiet| quiet.end_after(at, zone)).unwrap_or(at)
    }
}

impl QuietHours {
    /// `None` if `at` is not quiet.
    fn end_after(self, at: Time, zone: &TimeZone) -> Option<Time> {
        let (Self(start, end), local) = (self, zone.to_datetime(jiff::Timestamp::from_millisecond(at.millis()).ok()?));
        let quiet =
            if start <= end { (start..end).contains(&local.time()) } else { !(end..start).contains(&local.time()) };
        let day = if local.time() < end { local.date() } else { local.date().tomorrow().ok()? };
        let over = zone.to_ambiguous_timestamp(day.to_datetime(end)).later().ok()?;
        quiet.then(|| Time::from_millis(over.as_millisecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_the_customers_own_then_the_settings_then_their_countrys() {
        let unset = ContactPolicy::default();
        let set = ContactPolicy { time_zone: TimeZone::get("Europe/Paris").ok(), ..unset.clone() };
        let zones = [(&set, Some("Asia/Tokyo"), "US"), (&set, None, "US"), (&unset, None, "US"), (&unset, None, "#")]
            .map(|(policy, own, country)| policy.zone_for(own, Some(country)).iana_name().unwrap().to_owned());
        assert_eq!(zones, ["Asia/Tokyo", "Europe/Paris", "America/Denver", "UTC"]);
        assert!(include_str!("zones.txt").lines().skip(1).all(|line| TimeZone::get(&line[3..]).is_ok()));
    }

    #[test]
    fn quiet_hours_follow_the_customers_clock_through_a_change_to_summer_time() {
        let time = |text: &str| Time::from_millis(text.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        let new_york = TimeZone::get("America/New_York").unwrap();
        let cases = [
            ("2026-03-07T20:59:00-05:00", None, "2026-03-07T20:59:00-05:00"),
            ("2026-03-07T21:00:00-05:00", None, "2026-03-08T08:00:00-04:00"),
            ("2026-03-08T07:59:00-04:00", None, "2026-03-08T08:00:00-04:00"),
            ("2026-03-09T12:00:00-04:00", Some("2026-03-08T19:00:00-04:00"), "2026-03-09T15:00:00-04:00"),
            ("2026-03-09T12:00:00-04:00", Some("2026-03-09T09:00:00-04:00"), "2026-03-10T08:00:00-04:00"),
        ];
        for (now, last, expected) in cases {
            assert_eq!(
                ContactPolicy::default().earliest(&new_york, last.map(time), time(now)),
                time(expected),
                "{now}"
            );
        }
    }
}
