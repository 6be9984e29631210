//! Where a purchase stands by the latest read of it. Events fill in what the API leaves out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::payment::{Sale, is_same_product};
use crate::{Ending, NextPeriod, Observed, PeriodKind, ReadStamp, Renewal, Standing, Terms, Time};

/// How long access holds when a read grants it without an end, as in grace. Rechecks come well within this.
const HOLD: Duration = Duration::from_hours(24);
/// RevenueCat takes up to an hour to notice that a cancelled subscription has ended. Then access holds only briefly.
const EXPIRY_LAG: Duration = Duration::from_hours(1);
const BRIEF_HOLD: Duration = Duration::from_mins(10);
/// On Play a period can end this long before Google renews it, and meanwhile the API shows no access.
const PLAY_RENEWAL_GAP: Duration = Duration::from_hours(6);
/// How soon a read is repeated if the change that it shows is due already.
const OVERDUE_RECHECK: Duration = Duration::from_mins(15);

/// The latest read that listed a purchase.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub stamp: ReadStamp,
    pub observed: Observed,
}

impl Sighting {
    /// Whether an event's period is this one, which the read shows.
    pub fn is_same_period(&self, seen: &Terms, told: &Standing) -> bool {
        // The caller has matched the stores.
        let told = Sale { terms: &told.terms, from_read: false, ..self.observed.sale(seen) };
        self.observed.sale(seen).likeness(told).is_same()
    }

    /// The terms of the last period whose entitlements are known. Those of another product are, once an event says so.
    pub fn latest_terms(&self, told: Option<&Standing>) -> Terms {
        let is_known = |next: &Terms| {
            next.product == self.observed.terms.product || told.is_some_and(|told| self.is_same_period(next, told))
        };
        self.observed.renewed_period().filter(is_known).unwrap_or_else(|| self.observed.terms.clone())
    }

    /// `told` is what events say of the purchase's latest period, and `previous` of the one before.
    pub fn standing(&self, told: Option<&Standing>, previous: Option<&Standing>) -> Standing {
        let (observed, read_at) = (&self.observed, self.stamp.at);
        let mut terms = self.latest_terms(told);
        let is_next = terms.start != observed.terms.start;
        let lacks_entitlements =
            terms.product != observed.terms.product || (terms.entitlements.is_empty() && observed.ending.is_some());
        if let Some(like) = told.into_iter().chain(previous).find(|told| is_same_product(&told.terms, &terms))
            && lacks_entitlements
        {
            terms.entitlements.clone_from(&like.terms.entitlements);
        }
        let mut renewal = match observed.next {
            Some(NextPeriod::Paid { renewal, .. }) if is_next => renewal,
            _ => observed.renewal,
        };
        let mut billing_issue = observed.has_failed_payment();

        let told = told.filter(|told| self.is_same_period(&terms, told));
        if let Some(told) = told {
            terms.start = told.terms.start;
            terms.product = terms.product.or_else(|| told.terms.product.clone());
            if told.renewal == Renewal::Never && told.terms.kind != PeriodKind::Temporary {
                (renewal, terms.kind) = (Renewal::Never, told.terms.kind);
            }
            if observed.one_time {
                terms.end = told.terms.end;
            }
            // Apple tries a day early, and only a new period ends that failure. The API may not show it until then.
            billing_issue |= told.billing_issue && observed.store.is_apple() && terms.end > Some(read_at);
        }
        let over = terms.end.map_or(read_at, |end| end.min(read_at));
        let in_gap = self.is_in_renewal_gap() && told.is_none_or(|told| told.ended.is_none() && !told.billing_issue);
        let ending = observed.ending.filter(|_| !in_gap);
        let ended = ending.map(|ending| told.and_then(|told| told.ended).unwrap_or((ending, over)));
        let for_life = terms.end.is_none() && told.is_some_and(|told| told.terms.end.is_none());
        if ended.is_none() && !observed.one_time && !for_life {
            let announced = told.and_then(|told| told.terms.grace_end).filter(|&end| end > read_at);
            terms.grace_end = match terms.end {
                _ if in_gap => Some(over + PLAY_RENEWAL_GAP),
                Some(end) if end > read_at => {
                    let promised = (observed.next == Some(NextPeriod::Failed { grace: true })).then(|| end + HOLD);
                    announced.or(promised).filter(|_| billing_issue)
                }
                _ => Some(announced.unwrap_or(read_at + self.hold())),
            };
            terms.end = terms.end.or(Some(over));
        }
        Standing { terms, renewal, billing_issue, ended, decided_by: self.stamp.id.clone() }
    }

    /// The running period, if `latest` is the next one.
    pub fn outgoing(&self, latest: &Standing) -> Option<Standing> {
        let running = &self.observed.terms;
        let is_next = self.observed.renewed_period().is_some_and(|next| self.is_same_period(&next, latest));
        is_next.then(|| Standing { terms: running.clone(), renewal: Renewal::On, ..latest.clone() })
    }

    /// When what the read shows is going to change, so that it should be repeated.
    pub fn change_due_at(&self) -> Option<Time> {
        let (observed, read_at) = (&self.observed, self.stamp.at);
        let is_set_to_change = matches!(observed.renewal, Renewal::Changing | Renewal::Paused);
        let due_at = match observed.next {
            _ if observed.terms.start > read_at + OVERDUE_RECHECK => observed.terms.start,
            _ if self.is_in_renewal_gap() => read_at,
            _ if observed.ending.is_some() => return None,
            Some(NextPeriod::Paid { start, .. }) => start,
            Some(NextPeriod::Failed { .. }) => observed.terms.end?,
            None if is_set_to_change || self.hold() == BRIEF_HOLD => observed.terms.end?,
            None => return None,
        };
        let is_long_overdue = read_at > due_at + PLAY_RENEWAL_GAP;
        (!is_long_overdue).then(|| if due_at > read_at { due_at } else { read_at + OVERDUE_RECHECK.min(self.hold()) })
    }

    fn is_in_renewal_gap(&self) -> bool {
        let Observed { store, renewal, ending, terms, .. } = &self.observed;
        store.is_play()
            && matches!(renewal, Renewal::On | Renewal::Changing)
            && *ending == Some(Ending::Expired)
            && terms.end.is_some_and(|end| self.stamp.at < end + PLAY_RENEWAL_GAP && end <= self.stamp.at + EXPIRY_LAG)
    }

    /// How long access holds if the period is over and the read still gives it.
    fn hold(&self) -> Duration {
        let Observed { renewal, terms, .. } = &self.observed;
        let was_to_end = matches!(renewal, Renewal::Off | Renewal::Paused) && !self.observed.has_failed_payment();
        let just_ended = terms.end.is_some_and(|end| end <= self.stamp.at && self.stamp.at < end + EXPIRY_LAG);
        if was_to_end && just_ended { BRIEF_HOLD } else { HOLD }
    }
}
