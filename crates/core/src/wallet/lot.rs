//! The credits that one payment granted, and what the ledger holds for them so far.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Grant, Time, is_default};

/// Why a ledger entry exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Purchase,
    Refund,
    RefundReversed,
    Expiry,
    Spend,
    Grant,
    Reversal,
    OpeningBalance,
    /// One of RevenueCat's own currency events.
    Revenuecat,
    /// A later fact has changed what a payment grants, or RevenueCat's balance differs from the other entries' sum.
    Correction,
}

/// What a payment, an opening balance or one of RevenueCat's currency events granted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lot {
    pub(super) credits: BTreeMap<String, Credit>,
    /// The latest word on a refund, and whether that was its reversal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) refund: Option<(Time, bool)>,
    /// Whether [`awards`](super::awards) decides its amounts. Those that format 1 granted stand as they are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) derived: bool,
    /// By currency, the grants that an operator has had it credited with, in place of the settings of its time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) pinned: BTreeMap<String, Grant>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Credit {
    pub(super) amount: i64,
    pub(super) starts_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) expires_at: Option<Time>,
    /// When it would have expired, if a change of plan has ended it sooner.
    #[serde(default, skip_serializing_if = "is_default")]
    bought_until: Option<Time>,
    /// The lots of the plans that ran earlier in this paid period. What was spent of them comes off the amount.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) follows: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) spent_before: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) drawn: i64,
    posted: Posted,
}

/// What the ledger holds for a credit so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Posted {
    granted: i64,
    /// Set once the period has ended, even if nothing was left.
    #[serde(skip_serializing_if = "is_default")]
    expired: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    refunded: i64,
}

/// An entry that the ledger lacks.
#[derive(Debug, Clone, PartialEq)]
pub struct Posting {
    pub currency: String,
    pub amount: i64,
    pub cause: Cause,
    pub at: Time,
}

impl Credit {
    pub fn new(amount: i64, starts_at: Time, expires_at: Option<Time>) -> Self {
        Self {
            amount,
            starts_at,
            expires_at,
            bought_until: None,
            follows: Vec::new(),
            spent_before: 0,
            drawn: 0,
            posted: Posted::default(),
        }
    }

    pub(super) fn cut_short(&mut self, at: Time) {
        if self.expires_at > Some(at) {
            self.bought_until = self.bought_until.or(self.expires_at.replace(at));
        }
    }

    /// When it was due to expire as a spend drew on it. A later change of plan does not move that spend.
    pub(super) fn due_at(&self) -> Option<Time> {
        self.bought_until.or(self.expires_at)
    }

    pub(super) fn unused(&self) -> i64 {
        self.granted() - self.drawn
    }

    fn granted(&self) -> i64 {
        self.amount - self.spent_before.min(self.amount.max(0))
    }

    fn terms(&self) -> impl PartialEq {
        (self.amount, self.starts_at, self.expires_at, &self.follows)
    }
}

impl Posted {
    fn net(self) -> i64 {
        self.granted - self.expired.unwrap_or(0) - self.refunded
    }
}

impl Lot {
    /// Each currency is granted once, a grant of nothing aside. Returns whether this was that once.
    pub fn grant(&mut self, currency: &str, credit: Credit) -> bool {
        let is_first = self.credits.get(currency).is_none_or(|known| known.amount == 0 && credit.amount != 0);
        if is_first {
            self.credits.insert(currency.to_owned(), credit);
        }
        is_first
    }

    pub fn is_empty(&self) -> bool {
        self.credits.is_empty()
    }

    /// Whether there is anything in it to store.
    pub fn is_blank(&self) -> bool {
        self.is_empty() && self.pinned.is_empty()
    }

    pub fn first_granted_at(&self) -> Option<Time> {
        self.credits.values().map(|credit| credit.starts_at).min()
    }

    pub fn is_inherited(&self) -> bool {
        !self.derived && !self.is_empty()
    }

    /// Its amount of a currency, and from when that could be spent.
    pub fn granted(&self, currency: &str) -> Option<(i64, Time)> {
        self.credits.get(currency).map(|credit| (credit.amount, credit.starts_at))
    }

    /// What its entries in the ledger add up to, by currency.
    pub fn posted(&self) -> impl Iterator<Item = (&str, i64)> {
        self.credits.iter().map(|(currency, credit)| (currency.as_str(), credit.posted.net()))
    }

    /// Whether it grants the same as `other`, whatever has been spent or posted of either.
    pub fn grants_the_same(&self, other: &Self) -> bool {
        let ours = self.credits.iter().map(|(currency, credit)| (currency, credit.terms()));
        let theirs = other.credits.iter().map(|(currency, credit)| (currency, credit.terms()));
        ours.eq(theirs)
            && self.refunded_at() == other.refunded_at()
            && (self.derived, &self.pinned) == (other.derived, &other.pinned)
    }

    /// Makes it grant what `right` does. Returns the entries that undo what it no longer grants; the rest of the
    /// difference comes from [`Lot::settle`], once spends have been drawn again.
    pub fn revise(&mut self, mut right: Self, now: Time) -> Vec<Posting> {
        let mut undone = Vec::new();
        for (currency, old) in std::mem::take(&mut self.credits) {
            let amount = match right.credits.get_mut(&currency) {
                None => -old.posted.net(),
                Some(credit) => {
                    (credit.posted, credit.drawn) = (old.posted, credit.expires_at.map_or(0, |_| old.drawn));
                    let runs_again = credit.expires_at != old.expires_at && credit.expires_at.is_none_or(|at| at > now);
                    credit.posted.expired.take_if(|_| runs_again).unwrap_or(0)
                }
            };
            undone.extend((amount != 0).then_some(Posting { currency, amount, cause: Cause::Correction, at: now }));
        }
        *self = right;
        undone
    }

    /// What is left of its allowances that have yet to expire.
    pub fn unused(&self) -> impl Iterator<Item = (&str, i64)> {
        let open = self.coming_expiries().filter(|_| self.refunded_at().is_none());
        open.map(|(currency, _)| (currency, self.credits[currency].unused()))
    }

    /// From when its allowances can be drawn on, and until when. `None` if it has none.
    pub fn allowance_span(&self) -> Option<(Time, Time)> {
        self.credits
            .values()
            .filter_map(|credit| Some((credit.starts_at, credit.expires_at?)))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Whether a change of plan has ended one of its allowances early.
    pub fn was_replaced(&self) -> bool {
        self.credits.values().any(|credit| credit.bought_until.is_some())
    }

    /// The keys of the lots whose draws come off its allowances.
    pub fn predecessors(&self) -> impl Iterator<Item = &str> {
        self.credits.values().flat_map(|credit| &credit.follows).map(String::as_str)
    }

    /// The expiries that the ledger does not hold yet.
    pub fn coming_expiries(&self) -> impl Iterator<Item = (&str, Time)> {
        let open = self.credits.iter().filter(|(_, credit)| credit.posted.expired.is_none());
        open.filter_map(|(currency, credit)| Some((currency.as_str(), credit.expires_at?)))
    }

    /// The entries that bring the ledger up to date. `cause` is that of the grant itself.
    pub fn settle(&mut self, cause: Cause, now: Time) -> Vec<Posting> {
        let (refunded_at, refund_time) = (self.refunded_at(), self.refund.map_or(now, |(at, _)| at));
        let mut postings = Vec::new();
        for (currency, credit) in &mut self.credits {
            let (was, granted) = (credit.posted, credit.granted());
            let ended = credit.expires_at.filter(|&end| end <= now || was.expired.is_some());
            let expired = ended.map(|end| if refunded_at.is_some_and(|at| at < end) { 0 } else { credit.unused() });
            // A refund takes back all that has not expired, spent or not. That is where a debt comes from.
            let refunded = if refunded_at.is_some() { granted - expired.unwrap_or(0) } else { 0 };
            credit.posted = Posted { granted, expired, refunded };
            let changes = [
                (granted - was.granted, if was.granted == 0 { cause } else { Cause::Correction }, credit.starts_at),
                (was.expired.unwrap_or(0) - expired.unwrap_or(0), Cause::Expiry, ended.unwrap_or(now)),
                (
                    was.refunded - refunded,
                    if refunded_at.is_some() { Cause::Refund } else { Cause::RefundReversed },
                    refund_time,
                ),
            ];
            let changes = changes.into_iter().filter(|&(amount, ..)| amount != 0);
            postings.extend(changes.map(|(amount, cause, at)| Posting {
                currency: currency.clone(),
                amount,
                cause,
                at,
            }));
        }
        postings
    }

    pub(super) fn refunded_at(&self) -> Option<Time> {
        self.refund.and_then(|(at, reversed)| (!reversed).then_some(at))
    }
}
