//! What each payment grants. Credits follow money, and switching plans is not income.

mod eligibility;
mod keys;
mod proration;

use std::collections::{BTreeMap, BTreeSet};

use self::eligibility::Eligibility;
pub use self::keys::lot_keys;
use self::proration::Prepaid;
use crate::{Credit, CurrencyHistory, EventId, Funding, Grant, Lot, MAX_AMOUNT, Payment, Time, UserId};

/// All that awards depend on, besides the payments.
pub struct Awarding<'a> {
    pub settings: &'a CurrencyHistory,
    /// Consumables that are meant to grant nothing.
    pub no_credits: &'a BTreeSet<String>,
    /// The lots that are stored under [`lot_keys`].
    pub lots: &'a BTreeMap<&'a str, &'a Lot>,
    /// When each payer's opening balance of each currency was loaded.
    pub opened_at: &'a BTreeMap<(&'a UserId, &'a str), Time>,
    /// The payments that these facts tell of get, by the current settings, what those of their time did not grant.
    pub credit_late: &'a BTreeSet<EventId>,
    /// Whether the rules overrule what format 1 granted.
    pub overrule_inherited: bool,
}

/// The lot that a payment should have.
#[derive(Debug, Clone, PartialEq)]
pub struct Award {
    pub key: String,
    /// `None` leaves an inherited lot with whoever has it.
    pub owner: Option<UserId>,
    pub lot: Lot,
    pub withheld: Option<Withheld>,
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

/// What one payment grants of one currency, and what it leaves to a plan that replaces it.
#[derive(Clone, Default)]
struct Share {
    credit: Option<Credit>,
    /// `None` while nothing has been charged in this chain of switches.
    prepaid: Option<Prepaid>,
    /// Whether the chain rests on a payment or a trial that counts here.
    funded: bool,
}

impl Awarding<'_> {
    /// Whether a lot's amounts stand whatever the rules say. They have nothing to say of a currency that is gone.
    pub fn leaves_alone(&self, lot: &Lot) -> bool {
        let is_known = |code: &String| self.settings.0.iter().any(|version| version.currencies.contains_key(code));
        lot.is_inherited() && !(self.overrule_inherited && lot.credits.keys().all(is_known))
    }
}

/// One for each payment, in their order.
pub fn awards(payments: &[Payment<'_>], awarding: &Awarding<'_>) -> Vec<Award> {
    let keys = keys::assign(payments, awarding.lots);
    let mut awards: Vec<_> = payments.iter().zip(keys).map(|(payment, key)| blank(payment, key, awarding)).collect();
    let mut expected = vec![false; payments.len()];
    for code in awarding.settings.codes() {
        let mut shares: Vec<Share> = Vec::with_capacity(payments.len());
        for (index, payment) in payments.iter().enumerate() {
            let stored = awarding.lots.get(awards[index].key.as_str()).copied();
            let eligibility = Eligibility::of(payment, code, stored, awarding);
            let mut share = share(payments, index, &eligibility, &shares);
            if let Some(credit) = share.credit.as_mut().filter(|credit| credit.expires_at.is_some()) {
                credit.follows =
                    earlier_allowances(payments, index, &shares).map(|it| awards[it].key.clone()).collect();
            }
            let lot = &mut awards[index].lot;
            if let Some(inherited) = lot.credits.get(code) {
                share.inherit(inherited);
            }
            if let Some(credit) = &mut share.credit {
                // An allowance ends with its plan, unless format 1 saw that plan end and let it run on.
                let ends_here = lot.derived || !is_replaced_under_format_1(payments, index);
                if let Some(replaced_at) = payment.replaced_at.filter(|_| ends_here) {
                    credit.cut_short(replaced_at);
                }
                lot.credits.insert(code.to_owned(), credit.clone());
            }
            lot.pinned.extend(eligibility.pinned.map(|grant| (code.to_owned(), grant)));
            expected[index] |= eligibility.counts;
            shares.push(share);
        }
    }
    for ((award, payment), expected) in awards.iter_mut().zip(payments).zip(expected) {
        award.withheld = withheld(payment, award, awarding).filter(|_| expected);
    }
    awards
}

/// An award with no credits yet, or with those that format 1 granted.
fn blank(payment: &Payment<'_>, key: String, awarding: &Awarding<'_>) -> Award {
    let refund = payment.refund.map(|word| (word.at, !word.refunded));
    match awarding.lots.get(key.as_str()).filter(|lot| awarding.leaves_alone(lot)) {
        Some(&inherited) => {
            let is_news = payment.refund.is_some_and(|word| !word.report.inherited);
            let lot = Lot { refund: if is_news { refund } else { inherited.refund }, ..inherited.clone() };
            Award { key, owner: None, lot, withheld: None }
        }
        None => {
            let lot = Lot { refund, derived: true, ..Lot::default() };
            Award { key, owner: Some(payment.payer.clone()), lot, withheld: None }
        }
    }
}

fn share(payments: &[Payment<'_>], index: usize, eligibility: &Eligibility, earlier: &[Share]) -> Share {
    let payment = &payments[index];
    let before = payment.switch.map(|switch| &earlier[switch.from]);
    let left = payment.switch.and_then(|switch| Some(before?.prepaid?.left_at(&payments[switch.from], switch.at)));
    let charged = payment.funding == Funding::Charged;
    let funded = match (payment.funding, before) {
        (Funding::Charged, _) | (Funding::Trial, None) => eligibility.counts,
        (Funding::Free | Funding::Trial, Some(before)) => before.funded && eligibility.is_after_set_up,
        _ => false,
    };
    let starts_at = payment.switch.map_or(payment.terms().start.min(payment.charged_at), |switch| switch.at);
    let credit = eligibility.grant.filter(|_| funded).and_then(|Grant { amount, expires }| {
        let amount = amount.checked_mul(payment.quantity.into()).filter(|amount| *amount <= MAX_AMOUNT)?;
        let expires_at = payment.terms().end.filter(|_| expires);
        let amount = match (expires_at, left) {
            (Some(_), _) => amount,
            (None, _) if before.is_some() && !charged => 0,
            (None, Some(left)) => left.prorate(payment, amount),
            (None, None) => amount,
        };
        (amount > 0).then(|| Credit::new(amount, starts_at, expires_at))
    });
    let lasting = credit.as_ref().filter(|credit| credit.expires_at.is_none()).map_or(0, |credit| credit.amount);
    let prepaid = if charged { Some(left.unwrap_or(Prepaid::nothing(payment)).plus(payment, lasting)) } else { left };
    Share { credit, prepaid: prepaid.map(|prepaid| prepaid.running_as(payment)), funded }
}

impl Share {
    fn inherit(&mut self, credit: &Credit) {
        if let (Some(prepaid), None) = (&mut self.prepaid, credit.expires_at) {
            prepaid.credits = credit.amount as f64;
        }
        (self.credit, self.funded) = (Some(credit.clone()), true);
    }
}

/// The places of the earlier plans of this paid period whose allowances count against this one's.
fn earlier_allowances(payments: &[Payment<'_>], index: usize, shares: &[Share]) -> impl Iterator<Item = usize> {
    let switched_at = payments[index].switch.map(|switch| switch.at);
    // The first charge after a trial starts the first paid period.
    let previous = move |&index: &usize| {
        let from = payments[index].switch?.from;
        (shares[from].prepaid.is_some() || payments[index].funding != Funding::Charged).then_some(from)
    };
    std::iter::successors(previous(&index), previous).filter(move |&earlier| {
        let has_allowance = shares[earlier].credit.as_ref().is_some_and(|credit| credit.expires_at.is_some());
        has_allowance && payments[earlier].terms().end > switched_at && payments[earlier].refunded_at().is_none()
    })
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
