//! Every check that stands between a step that is due and its sending.

use std::time::Duration;

use jiff::tz::TimeZone;

use crate::{Arm, Channel, ContactPolicy, Environment, Time};

/// A case that waits for the pause to end is looked at again this often.
pub const PAUSED_RECHECK: Duration = Duration::from_mins(10);
const SETTINGS_RECHECK: Duration = Duration::from_secs(30);
const EVENTS_RECHECK: Duration = Duration::from_secs(1);
const SHORTEST_READ_WAIT: Duration = Duration::from_secs(5);
const LONGEST_READ_WAIT: Duration = Duration::from_mins(10);

/// All that decides whether one message goes now.
#[derive(Debug, Clone)]
pub struct Circumstances {
    pub arm: Arm,
    pub due_at: Time,
    /// What was sent between a backup and its restore is not on record.
    pub may_have_gone: bool,
    pub is_paused: bool,
    /// Whether its channel has as many sends under way as it may.
    pub channel_is_busy: bool,
    /// Channels and templates come from a process's own file. One that lacks this step may lack those too.
    pub process_has_step: bool,
    /// `None` on a channel that does not interrupt.
    pub interruption: Option<Interruption>,
    /// Whether RevenueCat has just been read, or cannot be.
    pub is_fresh: bool,
    /// An event that is acknowledged and not yet applied may be the very payment that ends the case.
    pub has_unapplied_facts: bool,
}

/// What matters only to a message that interrupts someone.
#[derive(Debug, Clone)]
pub struct Interruption {
    /// Why the customer or their address must get nothing.
    pub suppression: Option<String>,
    pub is_win_back: bool,
    pub marketing_consent: Option<bool>,
    pub zone: TimeZone,
    pub last_contact: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Send,
    /// Until RevenueCat has been read, or else until then.
    AwaitRead(Time),
    Wait(&'static str, Time),
    Skip(String),
}

/// Where a channel's messages go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Customer,
    /// The team's own inbox.
    Testers,
    Nobody,
}

impl Channel {
    /// Sandbox customers may be anyone, such as a store's reviewer, so nothing that leaves the app reaches them.
    pub fn audience(self, environment: Environment) -> Audience {
        match (self, environment) {
            (Self::InApp, _) | (_, Environment::Production) => Audience::Customer,
            (Self::Email, Environment::Sandbox) => Audience::Testers,
            (_, Environment::Sandbox) => Audience::Nobody,
        }
    }
}

impl Circumstances {
    pub fn verdict(&self, policy: &ContactPolicy, now: Time) -> Verdict {
        if self.arm == Arm::Holdout {
            return Verdict::Skip("holdout".into());
        }
        if self.may_have_gone {
            return Verdict::Skip("maybe_sent_before_restore".into());
        }
        if self.is_paused {
            return Verdict::Wait("paused", now + PAUSED_RECHECK);
        }
        if !self.process_has_step {
            return Verdict::Wait("awaiting_settings", now + SETTINGS_RECHECK);
        }
        if let Some(objection) = self.interruption.as_ref().and_then(|it| it.objection(policy, now)) {
            return objection;
        }
        if self.channel_is_busy {
            return Verdict::Wait(
                "channel_busy",
                now + (now.since(self.due_at) / 4).clamp(EVENTS_RECHECK, SETTINGS_RECHECK),
            );
        }
        if !self.is_fresh {
            // The longer that RevenueCat has been failing, the less often it is asked.
            return Verdict::AwaitRead(now + (now.since(self.due_at) / 4).clamp(SHORTEST_READ_WAIT, LONGEST_READ_WAIT));
        }
        if self.has_unapplied_facts { Verdict::Wait("awaiting_events", now + EVENTS_RECHECK) } else { Verdict::Send }
    }
}

impl Interruption {
    fn objection(&self, policy: &ContactPolicy, now: Time) -> Option<Verdict> {
        if let Some(reason) = &self.suppression {
            return Some(Verdict::Skip(format!("suppressed: {reason}")));
        }
        if self.is_win_back && !self.marketing_consent.unwrap_or(!policy.win_back_needs_consent) {
            return Some(Verdict::Skip("no_consent".into()));
        }
        let earliest = policy.earliest(&self.zone, self.last_contact, now);
        let is_too_soon = self.last_contact.is_some_and(|last| now < last + policy.min_gap);
        (earliest > now).then_some(Verdict::Wait(if is_too_soon { "min_gap" } else { "quiet_hours" }, earliest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Edit = fn(&mut Circumstances);

    fn noon() -> Time {
        Time::EPOCH + Duration::from_hours(36)
    }

    fn interruption(circumstances: &mut Circumstances) -> &mut Interruption {
        circumstances.interruption.as_mut().unwrap()
    }

    #[test]
    fn each_objection_holds_a_message_back() {
        let policy = ContactPolicy { win_back_needs_consent: true, ..ContactPolicy::default() };
        let cases: [(Edit, Verdict); 12] = [
            (|_| {}, Verdict::Send),
            (|it| (it.arm, it.is_paused) = (Arm::Holdout, true), Verdict::Skip("holdout".into())),
            (|it| it.is_paused = true, Verdict::Wait("paused", noon() + PAUSED_RECHECK)),
            (|it| it.process_has_step = false, Verdict::Wait("awaiting_settings", noon() + SETTINGS_RECHECK)),
            (|it| interruption(it).suppression = Some("bounced".into()), Verdict::Skip("suppressed: bounced".into())),
            (|it| interruption(it).is_win_back = true, Verdict::Skip("no_consent".into())),
            (|it| interruption(it).marketing_consent = Some(false), Verdict::Send),
            (|it| interruption(it).last_contact = Some(noon()), Verdict::Wait("min_gap", noon() + policy.min_gap)),
            (|it| it.may_have_gone = true, Verdict::Skip("maybe_sent_before_restore".into())),
            (|it| it.channel_is_busy = true, Verdict::Wait("channel_busy", noon() + EVENTS_RECHECK)),
            (|it| it.is_fresh = false, Verdict::AwaitRead(noon() + SHORTEST_READ_WAIT)),
            (|it| it.has_unapplied_facts = true, Verdict::Wait("awaiting_events", noon() + EVENTS_RECHECK)),
        ];
        for (edit, verdict) in cases {
            let mut circumstances = Circumstances {
                arm: Arm::Treated,
                due_at: noon(),
                may_have_gone: false,
                is_paused: false,
                channel_is_busy: false,
                process_has_step: true,
                interruption: Some(Interruption {
                    suppression: None,
                    is_win_back: false,
                    marketing_consent: None,
                    zone: TimeZone::UTC,
                    last_contact: None,
                }),
                is_fresh: true,
                has_unapplied_facts: false,
            };
            edit(&mut circumstances);
            assert_eq!(circumstances.verdict(&policy, noon()), verdict, "{circumstances:?}");
        }
    }

    #[test]
    fn a_sandbox_customer_is_reached_only_in_the_app() {
        let channels = [Channel::InApp, Channel::Email, Channel::Push, Channel::Webhook];
        assert_eq!(channels.map(|it| it.audience(Environment::Production)), [Audience::Customer; 4]);
        let in_sandbox = [Audience::Customer, Audience::Testers, Audience::Nobody, Audience::Nobody];
        assert_eq!(channels.map(|it| it.audience(Environment::Sandbox)), in_sandbox);
    }
}
