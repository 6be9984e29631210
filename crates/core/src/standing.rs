//! Folds the events of one billing period into where that period stands.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::purchase::Update;
use crate::{Access, Change, EventId, PeriodKind, Reason, Terms, Time, is_default};

/// What is known of a billing period. It holds no clock: [`Standing::access`] judges it against one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub terms: Terms,
    pub renewal: Renewal,
    #[serde(default, skip_serializing_if = "is_default")]
    pub billing_issue: bool,
    /// Set when a fact, and not the clock, ended access.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: Option<(Ending, Time)>,
    pub decided_by: EventId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Renewal {
    /// Not a subscription.
    Never,
    On,
    /// On, and announced to be for another product.
    Changing,
    Off,
    Paused,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Expired,
    Unpaid,
    Paused,
    Refunded,
    Revoked,
    /// RevenueCat no longer lists it for this customer.
    Unlisted,
}

impl Standing {
    pub fn will_renew(&self) -> bool {
        matches!(self.renewal, Renewal::On | Renewal::Changing) && !self.billing_issue && self.ended.is_none()
    }

    /// Whether RevenueCat's API lists it among purchases, and not among subscriptions.
    pub fn is_one_time(&self) -> bool {
        self.renewal == Renewal::Never && self.terms.kind == PeriodKind::Normal
    }

    /// `leeway` is how long a renewal may be awaited after the period's end.
    pub fn access(&self, now: Time, leeway: Duration) -> Access {
        let denied = |reason, at| Access { active: false, expires_at: Some(at), reason };
        if let Some((ending, at)) = self.ended {
            return denied(ending.into(), at);
        }
        let Some(end) = self.terms.end else {
            return Access { active: true, expires_at: None, reason: self.reason_to_grant() };
        };
        let until = self.terms.grace_end.unwrap_or(end).max(if self.will_renew() { end + leeway } else { end });
        let granted = |reason| Access { active: true, expires_at: Some(until), reason };
        match (now < end, now < until) {
            (true, _) => granted(self.reason_to_grant()),
            (false, true) if self.billing_issue => granted(Reason::GracePeriod),
            (false, true) => granted(Reason::AwaitingRenewal),
            (false, false) if self.billing_issue => denied(Reason::BillingIssue, until),
            (false, false) if self.renewal == Renewal::Paused => denied(Reason::Paused, until),
            (false, false) => denied(Reason::Expired, until),
        }
    }

    fn reason_to_grant(&self) -> Reason {
        match self.terms.kind {
            PeriodKind::Promotional => Reason::Promotional,
            PeriodKind::Temporary => Reason::TemporaryGrant,
            _ if self.terms.family_shared => Reason::FamilyShared,
            _ if self.terms.end.is_none() => Reason::Lifetime,
            PeriodKind::Trial => Reason::Trial,
            _ if self.renewal == Renewal::Never => Reason::Purchased,
            _ => Reason::Subscribed,
        }
    }

    /// `updates` are of one period, and there is at least one.
    pub(crate) fn fold(mut updates: Vec<&Update>) -> Self {
        // An update with no believable stamp goes right after the period's opening, so that any later event overrides it.
        let start = updates[0].terms.start;
        let opened = updates.iter().filter(|update| update.change.opens_period()).filter_map(|update| update.at).max();
        let time = |update: &Update| match update.at {
            Some(at) => at,
            None if update.change.opens_period() => Time::EPOCH,
            None => opened.unwrap_or(start),
        };
        updates.sort_by_key(|update| (time(update), update.change));

        let mut standing = Self::opened_by(updates[0]);
        for update in &updates {
            standing.apply(update, time(update));
        }
        // Only a purchase, or the return of one, can say "for ever"; any other event without an end merely lacks it.
        let bought =
            updates.iter().any(|update| update.change.opens_period() || update.change == Change::RefundReversed);
        if standing.terms.end.is_none() && !bought {
            standing.ended.get_or_insert((Ending::Expired, start));
        }
        standing
    }

    /// Applies later updates of the same period.
    pub(crate) fn followed_by(mut self, mut updates: Vec<&Update>) -> Self {
        updates.sort_by_key(|update| (update.time(), update.change));
        updates.into_iter().for_each(|update| self.apply(update, update.time()));
        self
    }

    fn opened_by(update: &Update) -> Self {
        let renews = update.change != Change::BoughtOnce
            && update.terms.end.is_some()
            && matches!(update.terms.kind, PeriodKind::Normal | PeriodKind::Trial | PeriodKind::Intro);
        Self {
            terms: update.terms.clone(),
            renewal: if renews { Renewal::On } else { Renewal::Never },
            billing_issue: false,
            ended: None,
            decided_by: update.event.clone(),
        }
    }

    fn apply(&mut self, update: &Update, at: Time) {
        let before = (self.ended, self.billing_issue);
        if !update.terms.entitlements.is_empty() {
            self.terms.entitlements.clone_from(&update.terms.entitlements);
        }
        let stated_end = update.terms.end.or(self.terms.end);
        match update.change {
            Change::GrantedTemporarily | Change::BoughtOnce | Change::Subscribed | Change::Renewed => {
                *self = Self::opened_by(update);
            }
            Change::Extended => {
                self.terms.end = stated_end;
                self.reopen_until(stated_end, at);
            }
            Change::ProductChanged => {
                // It proves no payment, so it may shorten the period but not lengthen it.
                self.terms.end = stated_end.min(self.terms.end);
                self.terms.next_product.clone_from(&update.terms.next_product);
                if self.renewal == Renewal::On {
                    self.renewal = Renewal::Changing;
                }
            }
            Change::Cancelled => self.set_renewal(Renewal::Off, stated_end),
            Change::Paused => self.set_renewal(Renewal::Paused, stated_end),
            Change::Uncancelled => {
                self.set_renewal(Renewal::On, stated_end);
                self.reopen_until(stated_end, at);
            }
            Change::CancelledUnpaid => {
                self.terms.end = stated_end.max(self.terms.end);
                self.billing_issue = true;
            }
            Change::BillingIssue => {
                self.terms.end = stated_end;
                self.terms.grace_end = update.terms.grace_end;
                self.billing_issue = true;
                self.reopen_until(update.terms.grace_end, at);
            }
            Change::Refunded => {
                self.ended = Some((Ending::Refunded, self.terms.end.map_or(at, |end| end.min(at))));
                // The store stops retrying, so a reversal gives back only the time that was paid for.
                self.terms.grace_end = None;
            }
            Change::Revoked => self.end(Ending::Revoked, stated_end, at),
            Change::Expired if self.billing_issue => self.end(Ending::Unpaid, stated_end, at),
            Change::Expired => self.end(Ending::Expired, stated_end, at),
            Change::ExpiredUnpaid => self.end(Ending::Unpaid, stated_end, at),
            Change::ExpiredPaused => self.end(Ending::Paused, stated_end, at),
            Change::RefundReversed => {
                self.terms.end = stated_end.max(self.terms.end);
                self.ended = None;
            }
        }
        let moot = self.ended.is_some() || update.change == Change::CancelledUnpaid;
        if !moot || before.0 != self.ended || (self.ended.is_none() && before.1 != self.billing_issue) {
            self.decided_by.clone_from(&update.event);
        }
    }

    fn set_renewal(&mut self, renewal: Renewal, end: Option<Time>) {
        self.terms.end = end;
        if self.renewal != Renewal::Never {
            self.renewal = renewal;
        }
    }

    /// An expiration gives way to a later event that says there is time left. A refund does not.
    fn reopen_until(&mut self, until: Option<Time>, at: Time) {
        if until > Some(at) && !matches!(self.ended, Some((Ending::Refunded | Ending::Revoked, _))) {
            self.ended = None;
        }
    }

    fn end(&mut self, ending: Ending, stated_end: Option<Time>, at: Time) {
        let until = stated_end.max(self.terms.grace_end).map_or(at, |until| until.min(at));
        // The expiration that follows a refund says nothing of renewal, should the refund be reversed.
        if self.ended.is_none() {
            self.ended = Some((ending, until));
            self.set_renewal(if ending == Ending::Paused { Renewal::Paused } else { Renewal::Off }, self.terms.end);
        }
    }
}

impl From<Ending> for Reason {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Expired => Self::Expired,
            Ending::Unpaid => Self::BillingIssue,
            Ending::Paused => Self::Paused,
            Ending::Refunded => Self::Refunded,
            Ending::Revoked => Self::Revoked,
            Ending::Unlisted => Self::NotAtRevenuecat,
        }
    }
}
