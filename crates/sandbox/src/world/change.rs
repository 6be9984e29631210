//! Product changes, and what each store charges for one.

use std::sync::Arc;

use jiff::Timestamp;

use super::account::{Account, Held};
use super::period::{Period, PeriodType};
use super::purchase::{Next, Purchase, Switch};
use crate::event::{Notice, Reason};
use crate::{ActionError, Interval, Product, ReplacementMode, Store, Timing};

/// Keeps a period that is made of converted time from being empty.
const LEAST_CONVERTED_TIME: Interval = Interval::minutes(1);

/// The terms of an immediate change.
struct Quote {
    price_cents: u64,
    /// `None` keeps the cycle.
    new_length: Option<Interval>,
}

impl Account<'_> {
    pub fn change_product(
        &mut self,
        held: Held,
        to: &str,
        timing: Option<Timing>,
        mode: Option<ReplacementMode>,
    ) -> Result<(), ActionError> {
        let (product, now) = (self.catalogue_product(to)?, self.now);
        let purchase = self.purchase(held);
        let timing = settle_timing(purchase, &product, timing, mode)?;
        purchase.require_renewing()?;
        match timing {
            Timing::Now => {
                purchase.require_period_started(now)?;
                let quote = quote(purchase, &product, mode, now)?;
                self.switch(held, product, &quote, mode);
            }
            Timing::Deferred => {
                purchase.next = Next::ChangeTo(product.clone());
                let to = (purchase.store() != Store::Stripe).then_some(product);
                self.announce(held, Notice::ProductChange { to });
            }
        }
        Ok(())
    }

    fn switch(&mut self, held: Held, product: Arc<Product>, quote: &Quote, mode: Option<ReplacementMode>) {
        let now = self.now;
        let old = self.purchase(held);
        let (last, old_end) = (old.latest().transaction.clone(), old.period_end());
        let keeps_cycle = quote.new_length.is_none();
        let priced_as = if mode == Some(ReplacementMode::WithoutProration) { priced_as(old) } else { &product };
        // Time that is converted between equal prices ends when it would have.
        let ends_the_same =
            quote.new_length.is_some_and(|length| (now + length).as_second().abs_diff(old_end.as_second()) <= 1);
        let keeps_end = keeps_cycle || (last.store == Store::PlayStore && ends_the_same);
        let switch = Switch { from: old.id, old_end, keeps_cycle: keeps_end, priced_as: priced_as.clone() };

        let is_backdated = keeps_cycle && last.store == Store::Stripe && !last.readings.stripe_change_starts_now;
        let mut transaction =
            self.next_transaction(held, product.clone(), if is_backdated { last.starts_at } else { now });
        transaction.price_cents = if last.family_shared { 0 } else { quote.price_cents };
        if transaction.price_cents > 0 {
            // The charge goes through, so the card works.
            self.purchase(held).failure = None;
        } else if last.is_trial() {
            transaction.period_type = PeriodType::Trial;
        }
        let notice = if last.store == Store::PlayStore { Notice::InitialPurchase } else { self.renewal_notice(held) };

        self.end_for_switch(held, product);
        let ends_at = quote.new_length.map_or(old_end, |length| now + length);
        let successor = self.continue_with(held, Period { switched: true, ..Period::new(transaction, Some(ends_at)) });
        self.purchase(successor).switch = Some(switch);
        self.announce_charge(successor, notice);
    }

    fn end_for_switch(&mut self, held: Held, product: Arc<Product>) {
        let old = self.purchase(held);
        old.latest_mut().switched = true;
        let (store, readings) = (old.store(), *old.readings());
        let notice =
            Notice::ProductChange { to: matches!(store, Store::AppStore | Store::RcBilling).then_some(product) };
        if readings.product_change_keeps_expiry {
            self.announce(held, notice);
            self.end_now(held);
        } else {
            self.end_now(held);
            self.announce(held, notice);
        }
        if store == Store::PlayStore && readings.expiration_after_play_change {
            self.announce(held, Notice::Expiration(Reason::Unsubscribe));
        }
    }
}

fn settle_timing(
    purchase: &Purchase,
    to: &Product,
    asked: Option<Timing>,
    mode: Option<ReplacementMode>,
) -> Result<Timing, ActionError> {
    let usual = usual_timing(purchase.product(), to).ok_or_else(|| ActionError::NotInGroup(to.id.clone()))?;
    let fixed = match mode {
        Some(mode) => purchase.require_store(&[Store::PlayStore], "replacement modes").map(|()| mode.timing())?,
        None if matches!(purchase.store(), Store::AppStore | Store::RcBilling) => usual,
        None => return Ok(asked.unwrap_or(usual)),
    };
    if asked.is_none_or(|asked| asked == fixed) { Ok(fixed) } else { Err(ActionError::TimingFixed(fixed)) }
}

/// The App Store's rule, and the default elsewhere. `None` if there is no changing between the two.
fn usual_timing(from: &Product, to: &Product) -> Option<Timing> {
    let (old, new) = (from.subscription.as_ref()?, to.subscription.as_ref()?);
    let immediate = new.tier > old.tier || (new.tier == old.tier && new.period == old.period);
    (from.id != to.id && old.group == new.group).then_some(if immediate { Timing::Now } else { Timing::Deferred })
}

fn quote(old: &Purchase, to: &Product, mode: Option<ReplacementMode>, now: Timestamp) -> Result<Quote, ActionError> {
    let from = old.product();
    let left = Interval::between(now, old.period_end());
    let in_trial = old.latest().transaction.is_trial();
    let full_price = u64::from(to.price_cents);
    let old_price = if in_trial { 0 } else { u64::from(from.price_cents) };
    let for_time_left = |cents: u64| scale(cents, left.as_millis().into(), from.period().as_millis().into());
    let difference = Quote { price_cents: for_time_left(full_price.saturating_sub(old_price)), new_length: None };
    let new_cycle = |price_cents, length| Quote { price_cents, new_length: Some(length) };
    let same_length = from.period() == to.period();

    Ok(match (old.store(), mode) {
        (Store::Stripe, _) if same_length && !in_trial => difference,
        (Store::Stripe, _) => new_cycle(full_price.saturating_sub(for_time_left(old_price)), to.period()),
        (_, Some(ReplacementMode::WithoutProration)) => Quote { price_cents: 0, new_length: None },
        (_, Some(ReplacementMode::WithTimeProration)) => new_cycle(0, convert_time(left, priced_as(old), to)),
        (_, Some(ReplacementMode::ChargeProratedPrice)) if same_length && to.price_cents > from.price_cents => {
            difference
        }
        (_, Some(ReplacementMode::ChargeProratedPrice)) => return Err(ActionError::NotProratable),
        (Store::PlayStore, _) => new_cycle(full_price, to.period() + convert_time(left, priced_as(old), to)),
        // The App Store and Web Billing refund the unused time, and no webhook says so.
        _ => new_cycle(full_price, to.period()),
    })
}

fn priced_as(purchase: &Purchase) -> &Arc<Product> {
    let switch = purchase.switch.as_ref().filter(|_| purchase.periods.len() == 1);
    switch.map_or(purchase.product(), |switch| &switch.priced_as)
}

/// How long `to` lasts for the money that `time` of `from` is worth.
fn convert_time(time: Interval, from: &Product, to: &Product) -> Interval {
    let cross =
        |priced: &Product, timed: &Product| u128::from(priced.price_cents) * u128::from(timed.period().as_millis());
    Interval::millis(scale(time.as_millis(), cross(from, to), cross(to, from))).max(LEAST_CONVERTED_TIME)
}

/// Rounded up.
fn scale(value: u64, numerator: u128, denominator: u128) -> u64 {
    u64::try_from(u128::from(value).saturating_mul(numerator).div_ceil(denominator)).unwrap_or(u64::MAX)
}
