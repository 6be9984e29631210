//! The currencies that are kept here, what each product grants of them, and how that has changed over time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Environment, Every, Store, Time, is_default};

/// Balances stay where JSON numbers are exact.
pub const MAX_BALANCE: i64 = (1 << 53) - 1;
pub const MAX_AMOUNT: i64 = 1_000_000_000_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Currency {
    pub products: BTreeMap<String, Grant>,
    pub trials: bool,
    pub family_shared: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub free: Option<FreeAllowance>,
}

/// What anyone has while no subscription grants the currency.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FreeAllowance {
    pub amount: i64,
    pub every: Every,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub amount: i64,
    /// Whether what is unused ends with the billing period, or with each cycle of it.
    pub expires: bool,
    /// How often the amount is granted within a paid period. `None` is once.
    #[serde(skip_serializing_if = "is_default")]
    pub every: Option<Every>,
    /// The most that is carried into the next allowance.
    #[serde(skip_serializing_if = "is_default")]
    pub rollover: i64,
    /// What a free trial grants in its place.
    #[serde(skip_serializing_if = "is_default")]
    pub trial: Option<i64>,
    /// What a subscription's first payment grants on top.
    #[serde(skip_serializing_if = "is_default")]
    pub first: i64,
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

    /// Whether it gives anything to subscribers who paid under `earlier`, or takes the free allowance from them.
    pub fn reaches_back(&self, earlier: Option<&Self>) -> bool {
        let is_new = |product: &String| earlier.is_none_or(|earlier| !earlier.products.contains_key(product));
        let has_new_free = self.free.is_some() && earlier.is_none_or(|earlier| earlier.free.is_none());
        let mut new_grants = self.products.iter().filter(|(product, _)| is_new(product));
        has_new_free || new_grants.any(|(_, grant)| grant.every.is_some() || self.free.is_some())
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

    pub fn free_at(&self, code: &str, environment: Environment, time: Time) -> Option<FreeAllowance> {
        let version = self.at(time).filter(|it| it.holds_from <= time && it.environments.contains(&environment))?;
        version.currencies.get(code)?.free
    }

    pub fn ever_free(&self, code: &str) -> bool {
        self.0.iter().any(|version| version.currencies.get(code).is_some_and(|currency| currency.free.is_some()))
    }

    /// Whether anything has ever been granted that a transfer moves.
    pub fn follows_transfers(&self) -> bool {
        self.0.iter().flat_map(|version| version.currencies.values()).any(|currency| {
            currency.free.is_some() || currency.products.values().any(|grant| grant.expires || grant.every.is_some())
        })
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
