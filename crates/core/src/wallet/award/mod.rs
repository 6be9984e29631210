//! What each payment grants. Credits follow money, and switching plans is not income.

mod eligibility;
mod handover;
mod keys;
mod lineage;
mod proration;
mod share;

use std::collections::{BTreeMap, BTreeSet};

use self::eligibility::Eligibility;
pub use self::keys::{companion_keys, lot_keys};
use self::share::Share;
use super::credit::Carry;
use super::lot::Origin;
use crate::{Credit, CurrencyHistory, Customer, EventId, Funding, Lot, Payment, Time, UserId};

/// All that awards depend on, besides the payments.
pub struct Awarding<'a> {
    pub settings: &'a CurrencyHistory,
    /// Consumables that are meant to grant nothing.
    pub no_credits: &'a BTreeSet<String>,
    /// The lots that are stored under [`lot_keys`] and [`companion_keys`].
    pub lots: &'a BTreeMap<&'a str, &'a Lot>,
    /// When each payer's opening balance of each currency was loaded.
    pub opened_at: &'a BTreeMap<(&'a UserId, &'a str), Time>,
    /// The payments that these facts tell of get, by the current settings, what those of their time did not grant.
    pub credit_late: &'a BTreeSet<EventId>,
    /// Whether the rules overrule what format 1 granted.
    pub overrule_inherited: bool,
    /// Finds the payers, and everyone to whom a transfer may have passed their subscriptions.
    pub customers: &'a dyn Fn(&UserId) -> Option<&'a Customer>,
    /// Under format 1 a transfer moved no credits, and those before this stay so.
    pub transfers_count_from: Time,
}

/// A lot that a payment should have.
#[derive(Debug, Clone, PartialEq)]
pub struct Award {
    /// The payment's place.
    pub payment: usize,
    pub key: String,
    /// `None` leaves an inherited lot with whoever has it.
    pub owner: Option<UserId>,
    pub lot: Lot,
    pub withheld: Option<Withheld>,
    /// Whether the settings would have a one-time purchase's credits expire, which Apple forbids.
    pub expires_unduly: bool,
}

/// Why a payment that one would expect to grant credits has none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Withheld {
    /// A consumable that no setting names, or a product that used to grant.
    Unmapped,
    Unconfirmed,
    MaybeDuplicate,
}

/// The lots of one payment.
struct Lots {
    /// The payer's, and then one for each later holder of its subscription, with when they got it.
    holders: Vec<(Time, Award)>,
    bonus: Lot,
    /// Whether one would expect it to grant credits.
    is_expected: bool,
}

impl Awarding<'_> {
    /// Whether a lot's amounts stand whatever the rules say. They have nothing to say of a currency that is gone.
    pub fn leaves_alone(&self, lot: &Lot) -> bool {
        let is_known = |code: &String| self.settings.0.iter().any(|version| version.currencies.contains_key(code));
        lot.is_inherited() && !(self.overrule_inherited && lot.credits.keys().all(is_known))
    }
}

/// At least one for each payment, in their order.
pub fn awards(payments: &[Payment<'_>], awarding: &Awarding<'_>) -> Vec<Award> {
    let keys = keys::assign(payments, awarding.lots).into_iter().enumerate();
    let mut all: Vec<_> = keys.map(|(index, key)| Lots::blank(&payments[index], index, key, awarding)).collect();
    for code in awarding.settings.codes() {
        let mut shares: Vec<Share> = Vec::with_capacity(payments.len());
        for (index, payment) in payments.iter().enumerate() {
            let (earlier, [lots, ..]) = all.split_at_mut(index) else { unreachable!("the index is in range") };
            let own = &mut lots.holders[0].1;
            let eligibility = Eligibility::of(payment, code, awarding.lots.get(own.key.as_str()).copied(), awarding);
            let mut share = Share::of(payments, index, &eligibility, &shares);
            if let Some(credit) = share.credit.as_mut().filter(|credit| credit.expires_at.is_some()) {
                link(credit, code, &payments[..=index], &shares, earlier);
            }
            if let Some(inherited) = own.lot.credits.get(code) {
                share.inherit(inherited, payment);
            }
            own.lot.pinned.extend(eligibility.pinned.map(|grant| (code.to_owned(), grant)));
            own.expires_unduly |= payment.lead.one_time && eligibility.grant.is_some_and(|grant| grant.expires);

            // An allowance ends with its plan, unless format 1 saw that plan end and let it run on.
            let ends_here = own.lot.derived || !is_replaced_under_format_1(payments, index);
            let cover = share.cover.filter(|_| awarding.settings.ever_free(code));
            lots.grant(code, share.credit.clone(), cover, payment.replaced_at.filter(|_| ends_here));
            if share.bonus > 0 && lineage::is_first_charge(payments, index) {
                lots.bonus.grant(code, Credit::new(share.bonus, payment.charged_at, None));
            }
            lots.is_expected |= eligibility.counts;
            shares.push(share);
        }
    }
    all.into_iter().zip(payments).flat_map(|(lots, payment)| lots.into_awards(payment, awarding)).collect()
}

impl Lots {
    fn blank(payment: &Payment<'_>, index: usize, key: String, awarding: &Awarding<'_>) -> Self {
        let mut holders = vec![(Time::EPOCH, blank(payment, index, key, awarding))];
        let refund = holders[0].1.lot.refund;
        let companion = |origin| Lot { refund, derived: true, origin, ..Lot::default() };
        for (custody, number) in handover::later_holders(payment, awarding).into_iter().zip(1..) {
            let key = keys::of_holder(&holders[0].1.key, number);
            holders.push((custody.since, Award::new(index, key, Some(custody.user), companion(Origin::Transfer))));
        }
        Self { holders, bonus: companion(Origin::Bonus), is_expected: false }
    }

    /// Gives each holder their part of a credit, and of the time in which it replaces the free allowance.
    fn grant(&mut self, code: &str, mut credit: Option<Credit>, cover: Option<(Time, Time)>, ends_at: Option<Time>) {
        for index in 0..self.holders.len() {
            let handed_over_at = self.holders.get(index + 1).map(|&(since, _)| since);
            let (since, Award { key, lot, .. }) = &mut self.holders[index];
            let held = cover.map(|(from, until)| (from.max(*since), handed_over_at.map_or(until, |at| at.min(until))));
            lot.covers.extend(held.filter(|(from, until)| from < until).map(|held| (code.to_owned(), held)));

            let Some(mut own) = credit.take() else { continue };
            credit = handed_over_at.and_then(|at| handover::split(&mut own, key, at));
            lot.handed_over |= credit.is_some();
            ends_at.into_iter().for_each(|at| own.cut_short(at));
            lot.credits.insert(code.to_owned(), own);
        }
    }

    /// Each lot that has an allowance of the currency, in the order that they were held.
    fn allowances<'a>(&'a self, code: &'a str) -> impl Iterator<Item = (&'a String, &'a Credit)> {
        let credits = self.holders.iter().filter_map(move |(_, it)| Some((&it.key, it.lot.credits.get(code)?)));
        credits.filter(|(_, credit)| credit.expires_at.is_some())
    }

    fn into_awards(self, payment: &Payment<'_>, awarding: &Awarding<'_>) -> Vec<Award> {
        let mut awards: Vec<_> = self.holders.into_iter().map(|(_, award)| award).collect();
        let own = &mut awards[0];
        own.withheld = withheld(payment, own, awarding).filter(|_| self.is_expected);
        if !self.bonus.is_empty() {
            let bonus = Award::new(own.payment, keys::of_bonus(&own.key), Some(payment.payer.clone()), self.bonus);
            awards.push(bonus);
        }
        awards
    }
}

impl Award {
    pub fn new(payment: usize, key: String, owner: Option<UserId>, lot: Lot) -> Self {
        Self { payment, key, owner, lot, withheld: None, expires_unduly: false }
    }
}

/// Ties the allowance of the last of `payments` to those that it replaces or renews.
fn link(credit: &mut Credit, code: &str, payments: &[Payment<'_>], shares: &[Share], lots: &[Lots]) {
    let index = payments.len() - 1;
    let replaced: Vec<_> = earlier_plans(payments, index, shares).collect();
    let followed = replaced.iter().flat_map(|&earlier| lots[earlier].allowances(code));
    credit.follows = followed.map(|(key, _)| key.clone()).collect();

    let previous = match payments[index].switch {
        Some(switch) => replaced.first().copied().filter(|&earlier| earlier == switch.from),
        None if shares.iter().any(|it| it.credit.as_ref().is_some_and(Credit::can_carry)) => {
            lineage::renewed(payments, index)
        }
        None => None,
    };
    let last = previous.and_then(|earlier| lots[earlier].allowances(code).last()).filter(|(_, it)| it.can_carry());
    credit.carry = last.map(|(key, earlier)| {
        let at = earlier.expires_at.map_or(credit.starts_at, |end| end.max(credit.starts_at));
        Carry { from: key.clone(), at, amount: 0 }
    });
    credit.follows_since = credit.follows_since.filter(|_| !credit.follows.is_empty());
}

/// An award with no credits yet, or with those that format 1 granted.
fn blank(payment: &Payment<'_>, index: usize, key: String, awarding: &Awarding<'_>) -> Award {
    let refund = payment.refund.map(|word| (word.at, !word.refunded));
    match awarding.lots.get(key.as_str()).filter(|lot| awarding.leaves_alone(lot)) {
        Some(&inherited) => {
            let is_news = payment.refund.is_some_and(|word| !word.report.inherited);
            let refund = if is_news { refund } else { inherited.refund };
            Award::new(
                index,
                key,
                None,
                Lot { refund, handed_over: false, covers: BTreeMap::new(), ..inherited.clone() },
            )
        }
        None => {
            let lot = Lot { refund, derived: true, ..Lot::default() };
            Award::new(index, key, Some(payment.payer.clone()), lot)
        }
    }
}

/// The places of the earlier plans of this paid period whose allowances count against this one's, latest first.
fn earlier_plans(payments: &[Payment<'_>], index: usize, shares: &[Share]) -> impl Iterator<Item = usize> {
    let switched_at = payments[index].switch.map(|switch| switch.at);
    // The first charge after a trial starts the first paid period.
    let previous = move |&index: &usize| {
        let from = payments[index].switch?.from;
        (shares[from].prepaid.is_some() || payments[index].funding != Funding::Charged).then_some(from)
    };
    let counts = move |&earlier: &usize| {
        payments[earlier].credited_until() > switched_at && payments[earlier].refunded_at().is_none()
    };
    std::iter::successors(previous(&index), previous).filter(counts)
}

fn is_replaced_under_format_1(payments: &[Payment<'_>], index: usize) -> bool {
    let mut successors = payments[index..].iter().filter(|it| it.switch.is_some_and(|switch| switch.from == index));
    successors.any(|successor| successor.lead.inherited)
}

fn withheld(payment: &Payment<'_>, award: &Award, awarding: &Awarding<'_>) -> Option<Withheld> {
    let product = payment.terms().product.as_ref()?;
    if !award.lot.is_empty() || payment.refunded_at().is_some() || awarding.no_credits.contains(product) {
        return None;
    }
    let versions = awarding.settings.until(payment.proof.delivered_at.unwrap_or(payment.charged_at));
    let (was_mapped, is_mapped) = (
        versions.iter().any(|version| version.maps(product, payment.store)),
        versions.last().is_some_and(|version| version.maps(product, payment.store)),
    );
    let is_consumable = payment.lead.one_time && payment.terms().is_consumable();
    match payment.funding {
        // A mapped one that has nothing is a change of plan that earned none, unless format 1 missed it.
        Funding::Charged if is_mapped => payment.proof.inherited.then_some(Withheld::Unmapped),
        Funding::Charged => (is_consumable || was_mapped).then_some(Withheld::Unmapped),
        Funding::Unconfirmed if is_mapped => Some(Withheld::Unconfirmed),
        Funding::MaybeDuplicate if is_mapped => Some(Withheld::MaybeDuplicate),
        _ => None,
    }
}
