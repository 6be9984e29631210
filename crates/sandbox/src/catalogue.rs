//! What the project sells.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use serde::Deserialize;

use crate::{FileError, Interval, Store, file};

const MONTH: Interval = Interval::days(30);
const YEAR: Interval = Interval::days(365);

/// The products. The project's entitlements and currencies are those that the products name.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<Product>")]
pub struct Catalogue {
    products: Vec<Arc<Product>>,
}

/// A subscription, a consumable, or else a lifetime purchase.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    pub id: String,
    pub price_cents: u32,
    #[serde(default)]
    pub entitlements: Vec<String>,
    pub subscription: Option<Terms>,
    #[serde(default)]
    pub consumable: bool,
    /// Currency that RevenueCat credits for each payment.
    #[serde(default)]
    pub grants: Vec<CurrencyGrant>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub period: Interval,
    pub trial: Option<Interval>,
    /// A store sells a customer one subscription of a group at a time.
    #[serde(default)]
    pub group: String,
    /// A change to a higher tier is an upgrade.
    #[serde(default)]
    pub tier: u8,
    /// Makes the product's id on Play `id:base_plan`.
    pub play_base_plan: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CurrencyGrant {
    pub currency: String,
    pub amount: u32,
    /// What is unspent at the end of the subscription period is removed.
    #[serde(default)]
    pub expires: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CatalogueError {
    #[error("product `{0}` is listed twice")]
    Duplicate(String),
    #[error("product `{0}` needs a price above zero")]
    Free(String),
    #[error("product `{0}` cannot be both a subscription and a consumable")]
    ConsumableSubscription(String),
    #[error("the period and the trial of product `{0}` must last at least a minute")]
    PeriodTooShort(String),
    #[error("product `{0}` is no subscription, so its currency cannot expire")]
    ExpiryWithoutPeriod(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CatalogueFile {
    product: Catalogue,
}

impl Catalogue {
    pub fn new(products: Vec<Product>) -> Result<Self, CatalogueError> {
        if let Some(id) = products.iter().map(|product| &product.id).duplicates().next() {
            return Err(CatalogueError::Duplicate(id.clone()));
        }
        products.iter().try_for_each(Product::check)?;
        Ok(Self { products: products.into_iter().map(Arc::new).collect() })
    }

    /// The built-in products and `max_monthly`, a third monthly tier, for more plan changes.
    pub fn with_tiers() -> Self {
        let terms = Terms { period: MONTH, tier: 3, play_base_plan: Some("monthly".into()), ..Terms::default() };
        let mut catalogue = Self::default();
        catalogue.products.push(Arc::new(Product {
            id: "max_monthly".into(),
            price_cents: 3999,
            entitlements: vec!["pro".into(), "premium".into()],
            subscription: Some(terms),
            ..Product::default()
        }));
        catalogue
    }

    /// From a TOML file of `[[product]]` tables.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        file::parse(&file::read_text(path)?, path).map(|CatalogueFile { product }| product)
    }

    pub fn products(&self) -> &[Arc<Product>] {
        &self.products
    }

    pub fn product(&self, id: &str) -> Option<&Arc<Product>> {
        self.products.iter().find(|product| product.id == id)
    }

    /// Lookup keys.
    pub fn entitlements(&self) -> impl Iterator<Item = &str> {
        self.products.iter().flat_map(|product| &product.entitlements).map(String::as_str).unique()
    }

    /// Currency codes.
    pub fn currencies(&self) -> impl Iterator<Item = &str> {
        self.products.iter().flat_map(|product| &product.grants).map(|grant| grant.currency.as_str()).unique()
    }
}

impl Default for Catalogue {
    fn default() -> Self {
        static DEFAULT: LazyLock<CatalogueFile> =
            LazyLock::new(|| toml::from_str(include_str!("catalogue.toml")).expect("the built-in catalogue is valid"));
        DEFAULT.product.clone()
    }
}

impl TryFrom<Vec<Product>> for Catalogue {
    type Error = CatalogueError;

    fn try_from(products: Vec<Product>) -> Result<Self, CatalogueError> {
        Self::new(products)
    }
}

impl Product {
    /// The `product_id` of webhooks.
    pub fn id_in(&self, store: Store) -> String {
        match self.subscription.as_ref().and_then(|terms| terms.play_base_plan.as_ref()) {
            Some(base_plan) if store == Store::PlayStore => format!("{}:{base_plan}", self.id),
            _ => self.id.clone(),
        }
    }

    /// Panics unless it is a subscription.
    pub(crate) fn period(&self) -> Interval {
        self.subscription.as_ref().expect("only subscriptions have periods").period
    }

    /// A yearly subscription as the App Store bills it month by month. It grants none of the year's currency.
    pub(crate) fn commitment_plan(&self) -> Option<Self> {
        let yearly = self.subscription.as_ref().filter(|terms| terms.period == YEAR)?;
        Some(Self {
            id: format!("{}:monthly", self.id),
            price_cents: self.price_cents.div_ceil(12),
            entitlements: self.entitlements.clone(),
            subscription: Some(Terms { period: MONTH, trial: None, ..yearly.clone() }),
            ..Self::default()
        })
    }

    fn check(&self) -> Result<(), CatalogueError> {
        let too_short = |terms: &Terms| terms.period.min(terms.trial.unwrap_or(terms.period)) < Interval::minutes(1);
        let error = match &self.subscription {
            _ if self.price_cents == 0 => CatalogueError::Free,
            Some(_) if self.consumable => CatalogueError::ConsumableSubscription,
            Some(terms) if too_short(terms) => CatalogueError::PeriodTooShort,
            None if self.grants.iter().any(|grant| grant.expires) => CatalogueError::ExpiryWithoutPeriod,
            _ => return Ok(()),
        };
        Err(error(self.id.clone()))
    }
}
