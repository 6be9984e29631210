//! The currencies that are kept here, what each product grants of them, and how that has changed over time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Environment, Store, Time};

/// Balances stay where JSON numbers are exact.
pub const MAX_BALANCE: i64 = (1 << 53) - 1;
pub const MAX_AMOUNT: i64 = 1_000_000_000_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Currency {
    pub products: BTreeMap<String, Grant>,
    pub trials: bool,
    pub family_shared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub amount: i64,
    /// Whether what is unused ends with the billing period.
    pub expires: bool,
}

/// What one version of the settings says about credits.
#[derive(Debug, Clone, PartialEq)]
pub struct CurrencySettings {
    pub holds_from: Time,
    pub currencies: BTreeMap<String, Currency>,
    /// When each of them came into use.
    pub set_up_at: BTreeMap<String, Time>,
    pub environments: BTreeSet<Environment>,
}

/// Every version, oldest first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CurrencyHistory(pub Vec<CurrencySettings>);

impl Currency {
    /// Play names a base plan after a colon, and a setting may leave that out. On the App Store such a suffix names a
    /// commitment plan, whose monthly payment must not be taken for the product's own.
    pub fn grant_for(&self, product: &str, store: &Store) -> Option<Grant> {
        if store.is_play() { by_product(&self.products, product) } else { self.products.get(product) }.copied()
    }
}

impl CurrencySettings {
    pub fn maps(&self, product: &str, store: &Store) -> bool {
        self.currencies.values().any(|currency| currency.grant_for(product, store).is_some())
    }
}

impl CurrencyHistory {
    /// The version in force then. The first also stands for the time before it.
    pub fn at(&self, time: Time) -> Option<&CurrencySettings> {
        self.until(time).last()
    }

    /// The versions that had been in force by then.
    pub fn until(&self, time: Time) -> &[CurrencySettings] {
        let count = self.0.partition_point(|version| version.holds_from <= time);
        &self.0[..count.max(1).min(self.0.len())]
    }

    /// When the first currency came into use. `None` if none ever has.
    pub fn first_set_up_at(&self) -> Option<Time> {
        self.0.iter().flat_map(|version| version.set_up_at.values()).min().copied()
    }

    /// Those that are or ever were kept here.
    pub fn codes(&self) -> BTreeSet<&str> {
        self.0.iter().flat_map(|version| version.currencies.keys()).map(String::as_str).collect()
    }
}

/// The setting for a product, or else that for the part of its id before a colon.
pub fn by_product<'a, T>(settings: &'a BTreeMap<String, T>, product: &str) -> Option<&'a T> {
    settings.get(product).or_else(|| settings.get(product.split_once(':')?.0))
}
