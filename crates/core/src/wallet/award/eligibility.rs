//! Whether a payment counts for a currency, and under which version of the settings.

use std::time::Duration;

use super::Awarding;
use crate::{Currency, CurrencySettings, Grant, Lot, Payment, PeriodKind, Time};

/// The most by which Apple charges for a renewal before its period starts.
const EARLY_CHARGE: Duration = Duration::from_hours(24);
/// The old system has stopped granting by then, so a webhook that is on its way at the cut-over is ours to credit.
const CUT_OVER_GAP: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Eligibility {
    /// What its product grants.
    pub grant: Option<Grant>,
    /// Set if that grant is to be remembered, since the settings of its time do not give it.
    pub pinned: Option<Grant>,
    /// Whether it is ours to credit, and not already part of an opening balance.
    pub is_after_set_up: bool,
    /// Whether the settings also reward its kind: a trial, or a family-shared copy.
    pub counts: bool,
    /// Whether a trial with no amount of its own gets the product's.
    pub rewards_trials: bool,
    pub first_mapped: Option<Mapping>,
}

/// The first that the settings said of a payment's product since it was charged.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub grant: Grant,
    pub since: Time,
    /// Whether its buyer had the free allowance until then.
    pub follows_free: bool,
}

impl Eligibility {
    pub fn of(payment: &Payment<'_>, code: &str, stored: Option<&Lot>, awarding: &Awarding<'_>) -> Self {
        let opened_at = awarding.opened_at.get(&(payment.payer, code)).copied();
        let inherited = stored.filter(|lot| lot.is_inherited()).and_then(|lot| lot.credits.get(code));
        let earlier_pin = stored.and_then(|lot| lot.pinned.get(code)).copied();
        // Format 1 may have forgotten when a currency was first set up, but it granted only while one was.
        let was_set_up = inherited.is_some() || earlier_pin.is_some();

        // A product that was mapped while its webhook was on the way counts too.
        let times = [Some(payment.charged_at), payment.proof.delivered_at].into_iter().flatten();
        let versions: Vec<&Currency> = times
            .filter_map(|time| {
                let settings = awarding.settings.at(time)?;
                let set_up_at = *settings.set_up_at.get(code)?;
                let is_ours =
                    (set_up_at <= time || was_set_up) && !is_in_opening_balance(payment, set_up_at, opened_at);
                currency_in(settings, payment, code).filter(|_| is_ours)
            })
            .collect();
        let grant_in = |currency: &Currency| currency.grant_for(payment.terms().product.as_deref()?, payment.store);
        let first_mapped = first_mapped(payment, code, awarding);
        let mapping = versions.iter().find(|currency| grant_in(currency).is_some());
        let Some(&currency) = mapping.or(versions.first()) else { return Self { first_mapped, ..Self::default() } };

        let is_late = payment.reports.iter().any(|report| awarding.credit_late.contains(&report.source));
        let current = awarding.settings.0.last().and_then(|settings| settings.currencies.get(code));
        // Format 1 had its chance to credit what it applied, and an operator may have made up for a miss by hand.
        let of_its_time = grant_in(currency).filter(|_| !(payment.proof.inherited && payment.is_announced()));
        let pinned = match inherited {
            Some(credit) if stored.is_some_and(|lot| !awarding.leaves_alone(lot)) => {
                let amount = credit.amount / i64::from(payment.quantity.max(1));
                (!is_commitment(payment, currency)).then_some(Grant {
                    amount,
                    expires: credit.expires_at.is_some(),
                    ..Grant::default()
                })
            }
            Some(_) => None,
            None => earlier_pin.or_else(|| current.and_then(grant_in).filter(|_| is_late && of_its_time.is_none())),
        };
        let (terms, grant) = (payment.terms(), pinned.or(of_its_time));
        let rewards_trials = was_set_up || currency.trials;
        let is_unrewarded_trial =
            terms.kind == PeriodKind::Trial && !rewards_trials && grant.is_none_or(|grant| grant.trial.is_none());
        let counts = !is_unrewarded_trial && (was_set_up || currency.family_shared || !terms.family_shared);
        Self { grant, pinned, is_after_set_up: true, counts, rewards_trials, first_mapped }
    }
}

fn first_mapped(payment: &Payment<'_>, code: &str, awarding: &Awarding<'_>) -> Option<Mapping> {
    let (terms, in_force) = (payment.terms(), awarding.settings.until(payment.charged_at).len().checked_sub(1)?);
    awarding.settings.0[in_force..].iter().find_map(|settings| {
        let currency = currency_in(settings, payment, code).filter(|it| it.family_shared || !terms.family_shared)?;
        let (grant, since) = (currency.grant_for(terms.product.as_deref()?, payment.store)?, settings.holds_from);
        let before = awarding.settings.0[in_force..].iter().rfind(|earlier| earlier.holds_from < since);
        let follows_free = before.and_then(|it| currency_in(it, payment, code)).is_some_and(|it| it.free.is_some());
        Some(Mapping { grant, since, follows_free })
    })
}

fn currency_in<'a>(settings: &'a CurrencySettings, payment: &Payment<'_>, code: &str) -> Option<&'a Currency> {
    settings.currencies.get(code).filter(|_| settings.environments.contains(&payment.lead.purchase.environment))
}

/// An opening balance holds all that was charged before the currency was set up, whenever we hear of it.
fn is_in_opening_balance(payment: &Payment<'_>, set_up_at: Time, opened_at: Option<Time>) -> bool {
    let Some(cut_over) = opened_at.map(|opened_at| opened_at.min(set_up_at)) else { return false };
    let doubt = if payment.may_be_early() { EARLY_CHARGE } else { Duration::ZERO };
    let was_on_its_way = payment.proof.delivered_at >= Some(cut_over) && payment.charged_at + CUT_OVER_GAP >= cut_over;
    payment.charged_at - doubt < cut_over && !was_on_its_way
}

/// Format 1 took a month of an App Store commitment for the product before the colon.
fn is_commitment(payment: &Payment<'_>, currency: &Currency) -> bool {
    let product = payment.terms().product.as_deref().unwrap_or_default();
    payment.store.is_apple() && product.contains(':') && !currency.products.contains_key(product)
}
