//! Which step of a campaign is due, and when a person may be contacted.

use std::time::Duration;

use jiff::civil;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Case, CaseKind, Move, Stage};
use crate::Time;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Channel {
    Email,
    Push,
    InApp,
    Webhook,
}

impl Channel {
    /// An in-app message waits to be fetched, so it disturbs nobody.
    pub fn interrupts(self) -> bool {
        self != Self::InApp
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub after: Duration,
    /// Without one it counts from the case's opening, and applies in either stage.
    pub stage: Option<Stage>,
    pub channel: Channel,
    pub template: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Campaign {
    /// The share of cases that get no message, from 0 to 1.
    pub holdout: f64,
    steps: Vec<(String, Step)>,
}

/// How the settings have changed a step.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StepHistory {
    pub added_at: Time,
    /// When its delay was last changed, and what that was before.
    pub retimed: Option<(Time, Duration)>,
}

/// What to do about the steps of an open case that are not yet settled.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StepPlan<'a> {
    /// Each with its name and when it fell due.
    pub due: Vec<(&'a str, &'a Step, Time)>,
    pub skipped: Vec<(&'a str, &'a Step, &'static str)>,
    pub next_at: Option<Time>,
}

impl Campaign {
    /// A step's name leaves out its delay and its template, so that changing those does not repeat it.
    pub fn new(holdout: f64, steps: Vec<Step>) -> Self {
        let name = |index: usize, step: &Step| {
            let number = steps[..=index]
                .iter()
                .filter(|other| (other.stage, other.channel) == (step.stage, step.channel))
                .count();
            format!("{}.{}.{number}", step.stage.map_or("opened", Into::into), step.channel)
        };
        let mut steps: Vec<_> =
            steps.iter().enumerate().map(|(index, step)| (name(index, step), step.clone())).collect();
        steps.sort_by_key(|(_, step)| step.after);
        Self { holdout, steps }
    }

    pub fn steps(&self) -> impl Iterator<Item = (&str, &Step)> {
        self.steps.iter().map(|(name, step)| (name.as_str(), step))
    }

    pub fn step(&self, name: &str) -> Option<&Step> {
        self.steps().find(|(known, _)| *known == name).map(|(_, step)| step)
    }

    /// `last_sent` says when a channel was last used for the case.
    pub fn plan(
        &self,
        case: &Case,
        is_settled: impl Fn(&str) -> bool,
        history: impl Fn(&str) -> StepHistory,
        last_sent: impl Fn(Channel) -> Option<Time>,
        max_lateness: Duration,
        now: Time,
    ) -> StepPlan<'_> {
        let since =
            |step: &Step| if step.stage == Some(Stage::Lapsed) { case.heard_lapsed_at } else { Some(case.heard_at) };
        let due_at = |name: &str, step: &Step| {
            // A delay that was shortened makes the step due from that change on, not overdue.
            let since = since(step)?;
            let not_before = history(name).retimed.map(|(changed_at, old_delay)| changed_at.min(since + old_delay));
            Some((since + step.after).max(not_before.unwrap_or(Time::EPOCH)))
        };
        let applies = |step: &Step| step.stage.is_none_or(|stage| stage == case.stage);
        let mut plan = StepPlan::default();
        for (name, step) in self.steps().filter(|(name, _)| !is_settled(name)) {
            let Some(at) = due_at(name, step) else { continue };
            let overtakes = |(other_name, other): (&str, &Step)| {
                other.channel.interrupts() == step.channel.interrupts()
                    && applies(other)
                    && due_at(other_name, other)
                        .is_some_and(|later| (at, step.after) < (later, other.after) && later <= now)
            };
            let skip = match () {
                () if at > now => {
                    plan.next_at = Some(plan.next_at.map_or(at, |next| next.min(at)));
                    continue;
                }
                () if !applies(step) => "stage_passed",
                () if at < history(name).added_at => "before_campaign",
                () if self.steps().any(overtakes) => "superseded",
                // Adding a step renumbers those after it, so this one may have gone under another name.
                () if last_sent(step.channel) >= since(step).map(|since| since + step.after) => "superseded",
                () if now > at + max_lateness => "too_old",
                () => {
                    plan.due.push((name, step, at));
                    continue;
                }
            };
            plan.skipped.push((name, step, skip));
        }
        plan
    }
}

/// How long after a restore it takes to have read every customer again.
const CATCHING_UP: Duration = Duration::from_hours(72);

impl Step {
    pub fn template(&self, case: &Case) -> String {
        self.template.clone().unwrap_or_else(|| format!("{}.{}", case.kind, case.stage))
    }

    /// Whether a server that heard of the case at once could have sent this before a restore, which lost the record of
    /// that. A message in the app is shown once however often it is sent.
    pub fn may_have_gone_before(&self, restored_at: Time, case: &Case) -> bool {
        let reason = if self.stage == Some(Stage::Lapsed) { Move::Lapsed } else { Move::Opened };
        let transition = case.transitions.iter().rfind(|transition| transition.reason == reason);
        let at = transition.map_or(case.opened_at(), |transition| transition.at);
        // The reads that follow a restore find what was lost in it, and do not say when that began.
        let was_lost = case.found_by_read && (restored_at..restored_at + CATCHING_UP).contains(&at);
        let since = match reason {
            Move::Opened if was_lost => case.period_start,
            _ if was_lost => case.access_ends.map_or(at, |end| end.min(at)),
            _ => at,
        };
        self.channel != Channel::InApp && since + self.after <= restored_at
    }

    /// Telling someone that their payment failed is not marketing, even once their access has ended.
    pub fn is_win_back(&self, case: &Case) -> bool {
        case.stage == Stage::Lapsed && (self.stage.is_some() || case.kind != CaseKind::BillingIssue)
    }
}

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
