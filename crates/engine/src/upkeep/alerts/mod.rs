//! Alerts. Their state is one value that replicas share, so each fires once and resolves once, whoever notices.

mod rules;
mod volume;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use steadycat_core::Time;

pub use self::rules::AlertKind;
pub use self::volume::Volume;
use crate::{Result, Upkeep};

const KEY: &str = "alerts";
const RESOLVED_KEPT: usize = 20;
const NOTICES_KEPT: usize = 200;
/// Longer than a send can take, so a notice is tried again only if that failed or its process died.
const RETRY_AFTER: Duration = Duration::from_mins(1);
const GIVE_UP_AFTER: Duration = Duration::from_hours(24);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    /// What was seen when it fired. It names no customer.
    pub evidence: String,
    pub fired_at: Time,
    pub resolved_at: Option<Time>,
}

/// That an alert fired or resolved, on its way to one destination.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertNotice {
    pub alert: Alert,
    pub destination: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Alerts {
    pub firing: Vec<Alert>,
    /// Newest first.
    pub resolved: Vec<Alert>,
    /// Each with when it is next tried.
    unsent: Vec<(AlertNotice, Time)>,
    /// The queue's depth in each of the last few minutes.
    depths: Vec<(Time, i64)>,
    key_rejected_at: Option<Time>,
    key_accepted_at: Option<Time>,
}

impl Alert {
    /// Makes `firing` those of `troubles`, each a kind and its evidence. Returns those that resolved or fired.
    pub fn follow(firing: &mut Vec<Self>, mut troubles: Vec<(AlertKind, String)>, now: Time) -> Vec<Self> {
        let over = firing.extract_if(.., |alert| troubles.iter().all(|(kind, _)| *kind != alert.kind));
        let mut changes: Vec<_> = over.map(|alert| Self { resolved_at: Some(now), ..alert }).collect();
        troubles.retain(|&(kind, _)| firing.iter().all(|alert| alert.kind != kind));
        for (kind, evidence) in troubles {
            firing.push(Self { kind, evidence, fired_at: now, resolved_at: None });
            changes.extend(firing.last().cloned());
        }
        changes
    }
}

impl AlertNotice {
    /// The same at every attempt.
    pub fn id(&self) -> String {
        let state = if self.alert.resolved_at.is_some() { "resolved" } else { "firing" };
        format!("alert_{}_{}_{state}", self.alert.kind, self.alert.fired_at.millis())
    }
}

impl Upkeep<'_> {
    pub fn alerts(&self) -> Result<Alerts> {
        self.value(KEY)
    }

    /// Fires and resolves alerts, queues a notice of each change for each destination, and returns the changes.
    pub fn check_alerts(&self, destinations: &[&str]) -> Result<Vec<Alert>> {
        let (now, known) = (self.now(), self.alerts()?);
        let findings = self
            .database
            .snapshot(|db| self.settings(db).and_then(|settings| rules::check(db, &known, &settings, now)))?;
        self.update_value(KEY, |alerts: &mut Alerts| {
            // Another replica has just acted, on findings at least as fresh as these.
            if alerts.firing != known.firing {
                return Vec::new();
            }
            alerts.sample_depth(findings.queued, now);
            let changes = Alert::follow(&mut alerts.firing, findings.troubles, now);
            alerts.resolved.splice(..0, changes.iter().filter(|alert| alert.resolved_at.is_some()).cloned());
            alerts.resolved.truncate(RESOLVED_KEPT);
            for (alert, destination) in itertools::iproduct!(&changes, destinations) {
                alerts.unsent.push((AlertNotice { alert: alert.clone(), destination: (*destination).into() }, now));
            }
            alerts.unsent.drain(..alerts.unsent.len().saturating_sub(NOTICES_KEPT));
            changes
        })
    }

    /// Takes each destination's oldest notice, if it is due, so that a resolution never overtakes its alert.
    pub fn claim_alert_notices(&self) -> Result<Vec<AlertNotice>> {
        if self.alerts()?.unsent.is_empty() {
            return Ok(Vec::new());
        }
        let now = self.now();
        self.update_value(KEY, |alerts: &mut Alerts| {
            alerts.unsent.retain(|(it, _)| now < it.alert.resolved_at.unwrap_or(it.alert.fired_at) + GIVE_UP_AFTER);
            let (mut seen, mut claimed) = (foldhash::HashSet::default(), Vec::new());
            for (notice, due_at) in &mut alerts.unsent {
                if seen.insert(notice.destination.clone()) && *due_at <= now {
                    *due_at = now + RETRY_AFTER;
                    claimed.push(notice.clone());
                }
            }
            claimed
        })
    }

    pub fn settle_alert_notice(&self, notice: &AlertNotice) -> Result<()> {
        self.update_value(KEY, |alerts: &mut Alerts| alerts.unsent.retain(|(unsent, _)| unsent != notice))
    }

    /// Notes when this process last saw RevenueCat accept our key, and begin to reject it.
    pub fn note_key_health(&self, accepted_at: Option<Time>, rejected_at: Option<Time>) -> Result<()> {
        self.update_value(KEY, |alerts: &mut Alerts| {
            alerts.key_rejected_at = alerts.key_rejected_at.max(rejected_at);
            if alerts.key_rejected_at > alerts.key_accepted_at {
                alerts.key_accepted_at = alerts.key_accepted_at.max(accepted_at);
            }
        })
    }
}

impl Alerts {
    fn fired_at(&self, kind: AlertKind) -> Option<Time> {
        self.firing.iter().find(|alert| alert.kind == kind).map(|alert| alert.fired_at)
    }

    fn sample_depth(&mut self, depth: i64, now: Time) {
        if depth < rules::DEEP_QUEUE {
            self.depths.clear();
        } else if self.depths.last().is_none_or(|&(at, _)| now.since(at) >= Duration::from_mins(1)) {
            self.depths.push((now, depth));
            self.depths.drain(..self.depths.len().saturating_sub(rules::GROWING_MINUTES + 1));
        }
    }
}
