//! When a subscription's list of transactions is worth a call.

use std::time::Duration;

use super::report::Seen;
use super::{Funding, Payment, SAME_MOMENT, is_same_product};
use crate::{API_LAG, PurchaseKey, Time};

/// Less than any store's shortest period in production.
const GAP: Duration = Duration::from_hours(24);

/// The subscriptions whose list of transactions may settle what `payments` leave open, from `since` on.
pub fn subscriptions_in_doubt<'a>(payments: &[Payment<'a>], since: Time) -> Vec<&'a PurchaseKey> {
    let mut in_doubt = Vec::new();
    for payment in payments.iter().filter(|payment| payment.store.lists_transactions() && !payment.lead.one_time) {
        let sightings = || payment.reports.iter().filter_map(|&report| Some((report, report.seen()?)));
        let Some((report, seen)) = sightings().filter(|(_, seen)| !seen.listed).max_by_key(|(_, seen)| seen.latest)
        else {
            continue;
        };
        let listed_at = sightings().filter(|(_, seen)| seen.listed).map(|(_, seen)| seen.latest.at).max();
        let period = SeenPeriod { payment, seen, payments, since };
        let wants_first_listing =
            listed_at.is_none() && (period.is_unconfirmed() || period.follows_a_gap() || period.lacks_money());
        if (wants_first_listing || period.unexplained_end() > listed_at) && !in_doubt.contains(&&report.purchase) {
            in_doubt.push(&report.purchase);
        }
    }
    in_doubt
}

/// A period as the latest read showed it, among all of its customer's payments.
struct SeenPeriod<'p, 'a> {
    payment: &'p Payment<'a>,
    seen: &'p Seen,
    payments: &'p [Payment<'a>],
    since: Time,
}

impl<'a> SeenPeriod<'_, 'a> {
    fn is_unconfirmed(&self) -> bool {
        matches!(self.payment.funding, Funding::Unconfirmed | Funding::MaybeDuplicate) && self.start() >= self.since
    }

    /// Whether its subscription ran before it for a time that no known payment covers.
    fn follows_a_gap(&self) -> bool {
        let is_covered = |time: Time| {
            self.same_subscription()
                .any(|other| other.terms().start <= time && other.paid_until().is_some_and(|end| time < end + GAP))
        };
        let from = self.seen.first_start.max(self.since);
        let ends = self.payments.iter().filter_map(|other| Some(other.paid_until()? + GAP));
        ends.chain([from]).any(|time| from <= time && time + GAP < self.start() && !is_covered(time))
    }

    /// Whether its subscription has earned less than the known payments add up to.
    fn lacks_money(&self) -> bool {
        let Some(total) = self.seen.latest.total_usd_micros else { return false };
        let counted = self.same_subscription().filter(|other| {
            other.funding == Funding::Charged
                && other.charged_at + API_LAG < self.seen.latest.at
                && self.seen.first_start <= other.terms().start + SAME_MOMENT
                && other.terms().start <= self.start()
        });
        // Rates of exchange may differ, but not by half a payment.
        total + self.payment.price_usd_micros.unwrap_or(0) / 2 < counted.map(Payment::kept_usd_micros).sum()
    }

    /// When it ended early, if no refund or change of plan says why.
    fn unexplained_end(&self) -> Option<Time> {
        let payment = self.payment;
        self.seen.latest.end.filter(|&end| {
            payment.paid_until().is_some_and(|until| end + SAME_MOMENT < until)
                && payment.charged_at >= self.since
                && payment.refunded_at().is_none()
                && payment.replaced_at.is_none()
        })
    }

    /// The payments that may be of its subscription.
    fn same_subscription(&self) -> impl Iterator<Item = &Payment<'a>> {
        let own = self.payment;
        self.payments.iter().filter(move |other| {
            let is_another_purchase =
                own.is_announced() && other.is_announced() && !other.lead.purchase.is_same(&own.lead.purchase);
            !is_another_purchase
                && is_same_product(other.terms(), own.terms())
                && (other.store, other.terms().family_shared) == (own.store, own.terms().family_shared)
        })
    }

    fn start(&self) -> Time {
        self.payment.terms().start
    }
}
