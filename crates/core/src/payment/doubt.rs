//! When a subscription's list of transactions is worth a call.

use std::time::Duration;

use super::{Funding, Payment, SAME_MOMENT, is_same_product};
use crate::{API_LAG, PurchaseKey, Time};

/// The subscriptions whose list of transactions may settle what `payments` leave open, from
/// `since` on: a period that is unconfirmed, a gap between two, an early end that nothing explains, or less revenue
/// than the known payments add up to.
pub fn subscriptions_in_doubt<'a>(payments: &[Payment<'a>], since: Time) -> Vec<&'a PurchaseKey> {
    /// Less than any store's shortest period in production.
    const GAP: Duration = Duration::from_hours(24);
    let mut in_doubt = Vec::new();
    for payment in payments.iter().filter(|payment| payment.store.lists_transactions() && !payment.lead.one_time) {
        let sightings = || payment.reports.iter().filter_map(|&report| Some((report, report.seen()?)));
        let Some((report, seen)) = sightings().filter(|(_, seen)| !seen.listed).max_by_key(|(_, seen)| seen.latest)
        else {
            continue;
        };
        let listed_at = sightings().filter(|(_, seen)| seen.listed).map(|(_, seen)| seen.latest.at).max();
        let is_alike = |other: &Payment<'_>| {
            let is_another_purchase =
                payment.is_announced() && other.is_announced() && !other.lead.purchase.is_same(&payment.lead.purchase);
            !is_another_purchase
                && is_same_product(other.terms(), payment.terms())
                && (other.store, other.terms().family_shared) == (payment.store, payment.terms().family_shared)
        };
        let is_covered = |time: Time| {
            let covers = |other: &Payment<'_>| {
                other.terms().start <= time && other.paid_until().is_some_and(|end| time < end + GAP)
            };
            payments.iter().any(|other| is_alike(other) && covers(other))
        };
        let (start, from) = (payment.terms().start, seen.first_start.max(since));
        let ends = payments.iter().filter_map(|other| Some(other.paid_until()? + GAP));
        let has_gap = ends.chain([from]).any(|time| from <= time && time + GAP < start && !is_covered(time));
        let unconfirmed = matches!(payment.funding, Funding::Unconfirmed | Funding::MaybeDuplicate) && start >= since;
        let cut_short = seen.latest.end.filter(|&end| {
            payment.paid_until().is_some_and(|until| end + SAME_MOMENT < until)
                && payment.charged_at >= since
                && payment.refunded_at().is_none()
                && payment.replaced_at.is_none()
        });
        let lacks_money = seen.latest.total_usd_micros.is_some_and(|total| {
            let own = payments.iter().filter(|other| {
                is_alike(other)
                    && other.funding == Funding::Charged
                    && other.charged_at + API_LAG < seen.latest.at
                    && seen.first_start <= other.terms().start + SAME_MOMENT
                    && other.terms().start <= start
            });
            // Rates of exchange may differ, but not by half a payment.
            total + payment.price_usd_micros.unwrap_or(0) / 2 < own.map(Payment::kept_usd_micros).sum()
        });
        let wanted = (listed_at.is_none() && (has_gap || unconfirmed || lacks_money)) || cut_short > listed_at;
        if wanted && !in_doubt.contains(&&report.purchase) {
            in_doubt.push(&report.purchase);
        }
    }
    in_doubt
}
