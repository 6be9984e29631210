//! Which step of a campaign is due.

use std::time::Duration;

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
    Hash,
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
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub wording: Wording,
}

/// Words of one step that take the place of its template's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Wording {
    /// The subject of an email, and the title of any other message.
    pub subject: Option<String>,
    pub text: Option<String>,
    pub button: Option<String>,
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
        Self::of_named(
            holdout,
            steps.iter().enumerate().map(|(index, step)| (name(index, step), step.clone())).collect(),
        )
    }

    /// A case gets each name at most once, whatever is later changed about its step.
    pub fn of_named(holdout: f64, mut steps: Vec<(String, Step)>) -> Self {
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
        let since = |step: &Step| step.counts_from(case);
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

    /// Each step that is to come if the case stays open, with its name and when it falls due.
    pub fn schedule<'a>(&'a self, case: &Case) -> impl Iterator<Item = (&'a str, &'a Step, Time)> {
        self.steps().filter_map(|(name, step)| {
            let at = step.counts_from(case).or(case.access_ends)? + step.after;
            let is_lapsed_by_then = case.stage == Stage::Lapsed || case.access_ends.is_some_and(|end| end <= at);
            (step.stage != Some(Stage::AtRisk) || !is_lapsed_by_then).then_some((name, step, at))
        })
    }
}

/// How long after a restore it takes to have read every customer again.
const CATCHING_UP: Duration = Duration::from_hours(72);

impl Step {
    pub fn new(after: Duration, channel: Channel) -> Self {
        Self { after, stage: None, channel, template: None, wording: Wording::default() }
    }

    pub fn template(&self, kind: CaseKind, stage: Stage) -> String {
        self.template.clone().unwrap_or_else(|| format!("{kind}.{stage}"))
    }

    /// `None` while the case has yet to reach its stage.
    fn counts_from(&self, case: &Case) -> Option<Time> {
        if self.stage == Some(Stage::Lapsed) { case.heard_lapsed_at } else { Some(case.heard_at) }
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
