//! What is left of an allowance follows its subscription to a new holder.

use super::Awarding;
use crate::wallet::credit::Carry;
use crate::{Credit, Custody, Payment, Time, Trail};

/// In one paid period. After that, its allowance stays where it is.
pub(super) const MOST_HANDOVERS: usize = 50;

/// Each who got the payment's subscription while its period ran, in order.
pub(super) fn later_holders(payment: &Payment<'_>, awarding: &Awarding<'_>) -> Vec<Custody> {
    let since = if payment.proof.seen().is_none() { payment.proof.at } else { payment.charged_at };
    let has_passed_any_on =
        (awarding.customers)(payment.payer).is_some_and(|it| it.outgoing_since(since).next().is_some());
    if !has_passed_any_on || payment.terms().is_consumable() || payment.store.is_promotional() {
        return Vec::new();
    }
    let purchase = payment.lead.purchase.in_store(payment.store.clone());
    let ends = [payment.credited_until(), payment.ended_early_at()];
    let end = ends.into_iter().flatten().min().unwrap_or(Time::MAX);
    let mut trail =
        Trail::starting_at(Custody { since, event: payment.proof.source.clone(), user: payment.payer.clone() });
    let way = std::iter::from_fn(|| {
        let holder = (awarding.customers)(&trail.custody.user)?;
        trail.follow(&purchase, holder).then(|| trail.custody.clone())
    });
    let in_period = way.take_while(|custody| custody.since < end);
    in_period.filter(|custody| custody.since >= awarding.transfers_count_from).take(MOST_HANDOVERS).collect()
}

/// Ends the credit of the lot `key` at a transfer, and returns the rest of it. Lasting credits stay behind.
pub(super) fn split(credit: &mut Credit, key: &str, at: Time) -> Option<Credit> {
    if !credit.is_timed() {
        return None;
    }
    let at = at.max(credit.starts_at);
    let mut rest = Credit::new(credit.amount, at, credit.expires_at);
    (rest.schedule, rest.rollover) = (credit.schedule, credit.rollover);
    let cycle = credit.cycle_at(at);
    let is_first_cycle = cycle.start == credit.starts_at;
    if credit.expires_at.is_some() {
        let earlier = credit.follows.iter().filter(|_| is_first_cycle).cloned();
        rest.follows = std::iter::once(key.to_owned()).chain(earlier).collect();
        rest.follows_since = credit.follows_since.filter(|_| is_first_cycle).or(Some(cycle.start));
        let can_carry = credit.can_carry();
        // An early renewal may change hands before the period that it renews has ended.
        let yet_to_come = credit.carry.take_if(|carry| carry.at > at);
        rest.carry = yet_to_come.or(can_carry.then(|| Carry { from: key.to_owned(), at, amount: 0 }));
    } else if is_first_cycle {
        rest.given_before = credit.given_before.max(credit.amount);
    } else if cycle.start < at {
        rest.given_before = credit.amount;
    }
    credit.cut_short(at);
    Some(rest)
}
