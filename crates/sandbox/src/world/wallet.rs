//! The currency that RevenueCat keeps. Both environments share one balance.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rand::RngExt;

use super::account::{Account, Held};
use super::period::Period;
use crate::ActionError;
use crate::event::{Adjustment, CurrencyChange, CurrencySource, Detail};

const MAX_BALANCE: i64 = 2_000_000_000;

/// Amounts by currency code.
pub type Balances = BTreeMap<String, i64>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Wallet {
    /// Soonest to expire first, which is the order of spending.
    lots: Vec<Lot>,
}

#[derive(Debug, Clone)]
pub(super) struct Lot {
    currency: String,
    amount: i64,
    /// `Timestamp::MAX` is never.
    expires_at: Timestamp,
}

impl Wallet {
    pub fn balance(&self, currency: &str) -> i64 {
        self.lots.iter().filter(|lot| lot.currency == currency).map(|lot| lot.amount).sum()
    }

    /// Without those at zero.
    pub fn balances(&self) -> Balances {
        self.lots.iter().map(|lot| (lot.currency.clone(), self.balance(&lot.currency))).collect()
    }

    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        self.lots.first().map(|lot| lot.expires_at).filter(|&time| time != Timestamp::MAX)
    }

    pub(super) fn absorb(&mut self, other: Wallet) {
        other.lots.into_iter().for_each(|lot| self.put(lot));
    }

    /// Adds as much as fits.
    fn put(&mut self, lot: Lot) {
        let amount = lot.amount.min(MAX_BALANCE - self.balance(&lot.currency));
        if amount > 0 {
            let place = self.lots.partition_point(|held| held.expires_at <= lot.expires_at);
            self.lots.insert(place, Lot { amount, ..lot });
        }
    }

    /// Removes as much as there is, and returns it.
    fn take(&mut self, currency: &str, mut wanted: i64) -> Vec<Lot> {
        let mut taken = Vec::new();
        for lot in self.lots.iter_mut().filter(|lot| lot.currency == currency) {
            let amount = wanted.min(lot.amount);
            lot.amount -= amount;
            wanted -= amount;
            taken.push(Lot { amount, ..lot.clone() });
        }
        self.lots.retain(|lot| lot.amount > 0);
        taken
    }
}

impl Account<'_> {
    /// All of the adjustments or none.
    pub fn adjust_currency(&mut self, adjustments: &Balances, source: CurrencySource) -> Result<(), ActionError> {
        for (currency, &amount) in adjustments {
            let balance = self.customer.wallet.balance(currency);
            if !self.config.catalogue.currencies().any(|known| known == currency) {
                return Err(ActionError::UnknownCurrency(currency.clone()));
            } else if amount < -balance {
                return Err(ActionError::NotEnough { currency: currency.clone(), balance });
            } else if amount > MAX_BALANCE - balance {
                return Err(ActionError::BalanceTooHigh(currency.clone()));
            }
        }
        self.change_wallet(source, |wallet| {
            for (currency, &amount) in adjustments {
                match amount {
                    ..0 => _ = wallet.take(currency, -amount),
                    0.. => wallet.put(Lot { currency: currency.clone(), amount, expires_at: Timestamp::MAX }),
                }
            }
        });
        Ok(())
    }

    pub fn credit_grants(&mut self, held: Held) {
        let lots = grants_of(self.purchase(held).latest());
        self.credit(held, lots);
    }

    pub fn claw_back_grants(&mut self, held: Held) {
        let now = self.now;
        let period = self.purchase(held).latest().clone();
        let mut granted = grants_of(&period);
        granted.retain(|lot| lot.expires_at > now);
        let take =
            |wallet: &mut Wallet| granted.iter().flat_map(|lot| wallet.take(&lot.currency, lot.amount)).collect();
        let source = CurrencySource::InAppPurchase(period.transaction);
        let taken: Vec<Lot> = if self.config.readings.nominal_currency_refund {
            let taken: Vec<Lot> = take(&mut self.customer.wallet);
            self.report_whole_grant(source, &granted, &taken);
            taken
        } else {
            self.change_wallet(source, take)
        };
        self.purchase(held).clawback = taken;
    }

    pub fn return_clawback(&mut self, held: Held) {
        let lots = std::mem::take(&mut self.purchase(held).clawback);
        self.credit(held, lots);
    }

    pub fn expire_currency(&mut self) {
        let now = self.now;
        if self.customer.wallet.next_expiry().is_some_and(|expiry| expiry <= now) {
            self.change_wallet(CurrencySource::Expiration, |wallet| wallet.lots.retain(|lot| lot.expires_at > now));
        }
    }

    fn credit(&mut self, held: Held, lots: Vec<Lot>) {
        let now = self.now;
        let source = CurrencySource::InAppPurchase(self.purchase(held).latest().transaction.clone());
        self.change_wallet(source, |wallet| {
            lots.into_iter().filter(|lot| lot.expires_at > now).for_each(|lot| wallet.put(lot));
        });
    }

    /// Reports what really changed, so that a customer's events add up to their balance.
    fn change_wallet<T>(&mut self, source: CurrencySource, change: impl FnOnce(&mut Wallet) -> T) -> T {
        let mut touched = self.customer.wallet.balances();
        let result = change(&mut self.customer.wallet);
        for lot in &self.customer.wallet.lots {
            touched.entry(lot.currency.clone()).or_insert(0);
        }
        let adjustment = |(currency, before): (String, i64)| {
            let balance_after = self.customer.wallet.balance(&currency);
            (balance_after != before).then_some(Adjustment { currency, amount: balance_after - before, balance_after })
        };
        let adjustments = touched.into_iter().filter_map(adjustment).collect();
        self.report(source, adjustments);
        result
    }

    /// Reports a refund as if all that was granted had still been there to take.
    fn report_whole_grant(&mut self, source: CurrencySource, granted: &[Lot], taken: &[Lot]) {
        let total = |lots: &[Lot]| lots.iter().map(|lot| lot.amount).sum::<i64>();
        self.customer.untold.currency |= total(taken) != total(granted);
        let adjustment = |lot: &Lot| Adjustment {
            currency: lot.currency.clone(),
            amount: -lot.amount,
            balance_after: self.customer.wallet.balance(&lot.currency),
        };
        let adjustments = granted.iter().map(adjustment).collect();
        self.report(source, adjustments);
    }

    fn report(&mut self, source: CurrencySource, adjustments: Vec<Adjustment>) {
        if adjustments.is_empty() {
            return;
        }
        let is_silent = match source {
            CurrencySource::ServerApi => !self.config.readings.echo_api_currency,
            CurrencySource::Expiration => self.config.readings.silent_currency_expiry,
            CurrencySource::InAppPurchase(_) | CurrencySource::AdminApi => false,
        };
        if is_silent {
            self.customer.untold.currency = true;
        } else {
            let change = CurrencyChange { id: self.dice.random(), source, adjustments };
            self.emit(Detail::Currency(change.into()));
        }
    }
}

/// In proportion to the charge, which leaves nothing for trials, shared copies and unpaid periods. A raised
/// price buys no more.
fn grants_of(period: &Period) -> Vec<Lot> {
    let product = &period.transaction.product;
    let list_price = u64::from(product.price_cents) * u64::from(period.transaction.quantity);
    let share = |amount: u32| {
        let paid_for = u128::from(amount) * u128::from(period.transaction.price_cents.min(list_price));
        paid_for.div_ceil(product.price_cents.into()).min(MAX_BALANCE as u128) as i64
    };
    let lots = product.grants.iter().map(|grant| Lot {
        currency: grant.currency.clone(),
        amount: share(grant.amount),
        expires_at: period.ends_at.filter(|_| grant.expires).unwrap_or(Timestamp::MAX),
    });
    lots.collect()
}
