//! Which payments belong to one subscription.

use std::time::Duration;

use crate::payment::{SAME_MOMENT, may_be_announced};
use crate::store::BILLING_RETRY_WINDOW;
use crate::{Funding, Payment, Time};

/// A renewal begins within this long of the end of the period before it. Later, the subscription has lapsed.
const RENEWAL_GAP: Duration = Duration::from_hours(24);

/// The place of the paid period that this payment renews without a lapse.
pub(super) fn renewed(payments: &[Payment<'_>], index: usize) -> Option<usize> {
    let previous = previous(payments, index)?;
    let (old, new) = (&payments[previous], &payments[index]);
    // A read shows a period as cut short by a change of plan that was as good as its renewal.
    let gave_way = |at: Time| old.terminated_at() == Some(at) && at.is_within(SAME_MOMENT, new.terms().start);
    (old.ended_early_at().is_none_or(gave_way) && begins_as_ends(new, old)).then_some(previous)
}

/// Whether nothing was charged for its subscription before. One whose beginning we do not know was charged before.
pub(super) fn is_first_charge(payments: &[Payment<'_>], index: usize) -> bool {
    let earlier = std::iter::successors(previous(payments, index), |&index| previous(payments, index));
    let mut first = &payments[index];
    for payment in earlier.map(|index| &payments[index]) {
        if !matches!(payment.funding, Funding::Trial | Funding::Free | Funding::Unpaid) {
            return false;
        }
        first = payment;
    }
    // A free purchase on Play is a change of some plan that was paid for.
    let is_change = first.funding == Funding::Free && first.store.is_play();
    // Only its webhook tells a new subscription from a return to an old one.
    let has_paid_there =
        |old: &Payment<'_>| old.funding == Funding::Charged && is_subscription_in_same_store(old, first);
    let may_be_return = !first.is_announced() && payments[..index].iter().any(has_paid_there);
    !may_be_return && !first.lead.one_time && !first.store.is_promotional() && !is_change && first.begins_subscription()
}

/// The place of the payment before it in its subscription. Where ids do not say, dates may.
fn previous(payments: &[Payment<'_>], index: usize) -> Option<usize> {
    let (earlier, new) = (&payments[..index], &payments[index]);
    let is_renewed = |old: &Payment<'_>| payments.iter().any(|other| renews(other, old));
    let goes_on_as_new = |old: &Payment<'_>| {
        // A read does not give the id that ties a subscription's periods together.
        let is_read = !old.is_announced() || !new.is_announced();
        is_subscription_in_same_store(old, new)
            && ((is_read && begins_as_ends(new, old)) || is_deferred_change(new, old))
            && !is_renewed(old)
    };
    let latest = |fits: &dyn Fn(&Payment<'_>) -> bool| {
        earlier.iter().rposition(|old| old.funding != Funding::MaybeDuplicate && fits(old))
    };
    (new.switch.map(|switch| switch.from))
        .or_else(|| latest(&|old| renews(new, old)))
        .or_else(|| latest(&|old| old.shares_purchase(new) || goes_on_as_new(old)))
}

fn renews(new: &Payment<'_>, old: &Payment<'_>) -> bool {
    old.terms().start < new.terms().start && begins_as_ends(new, old) && old.shares_purchase(new)
}

/// Whether it is the plan that `old` was to change to at its end, under a new id. Apple would have kept the id, and
/// only Play calls such a change a purchase.
fn is_deferred_change(new: &Payment<'_>, old: &Payment<'_>) -> bool {
    let may_go_on = new.store.is_play() || !(new.store.is_apple() || new.begins_subscription());
    let is_retried = |end: Time| (end..end + BILLING_RETRY_WINDOW).contains(&new.terms().start);
    may_go_on
        && old.replaced_at.is_none()
        && old.terms().product != new.terms().product
        && old.changes().any(|change| may_be_announced(new.terms(), &change.terms))
        && (begins_as_ends(new, old) || (old.failed_to_renew() && old.paid_until().is_some_and(is_retried)))
}

fn is_subscription_in_same_store(old: &Payment<'_>, new: &Payment<'_>) -> bool {
    old.store == new.store && !old.lead.one_time
}

fn begins_as_ends(new: &Payment<'_>, old: &Payment<'_>) -> bool {
    old.paid_until().is_some_and(|end| end.is_within(RENEWAL_GAP, new.terms().start))
}
