//! Webhook events. An event holds shared snapshots and renders its body on demand, so that millions fit in memory.

mod body;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::world::{Profile, Transaction};
use crate::{Environment, Product, Store};

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Event {
    pub(crate) id: u128,
    pub(crate) timestamp: Timestamp,
    /// The customer as they were then; for a transfer, the one who receives.
    pub(crate) customer: Arc<Profile>,
    pub(crate) detail: Detail,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum EventKind {
    InitialPurchase,
    Renewal,
    NonRenewingPurchase,
    Cancellation,
    Uncancellation,
    BillingIssue,
    Expiration,
    SubscriptionPaused,
    ProductChange,
    SubscriptionExtended,
    RefundReversed,
    PriceIncreaseConsentRequired,
    PriceIncreaseConsentApproved,
    TemporaryEntitlementGrant,
    Transfer,
    VirtualCurrencyTransaction,
}

impl Event {
    /// In the form of a UUID.
    pub fn id(&self) -> String {
        let hex = format!("{:032X}", self.id);
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    pub fn kind(&self) -> EventKind {
        match &self.detail {
            Detail::Transfer { .. } => EventKind::Transfer,
            Detail::TemporaryGrant { .. } => EventKind::TemporaryEntitlementGrant,
            Detail::Currency(_) => EventKind::VirtualCurrencyTransaction,
            Detail::Purchase { notice, .. } => match notice {
                Notice::InitialPurchase => EventKind::InitialPurchase,
                Notice::Renewal { .. } => EventKind::Renewal,
                Notice::NonRenewingPurchase => EventKind::NonRenewingPurchase,
                Notice::Cancellation(_) => EventKind::Cancellation,
                Notice::Uncancellation => EventKind::Uncancellation,
                Notice::BillingIssue { .. } => EventKind::BillingIssue,
                Notice::Expiration(_) => EventKind::Expiration,
                Notice::Paused { .. } => EventKind::SubscriptionPaused,
                Notice::ProductChange { .. } => EventKind::ProductChange,
                Notice::Extended => EventKind::SubscriptionExtended,
                Notice::RefundReversed => EventKind::RefundReversed,
                Notice::ConsentRequired => EventKind::PriceIncreaseConsentRequired,
                Notice::ConsentApproved => EventKind::PriceIncreaseConsentApproved,
            },
        }
    }

    /// The `StoreTransaction::id` that a purchase event is about, whatever id its body gives.
    pub fn transaction(&self) -> Option<&str> {
        match &self.detail {
            Detail::Purchase { transaction, .. } => Some(&transaction.id),
            _ => None,
        }
    }

    /// Every id in the body, on both sides of a transfer.
    pub fn user_ids(&self) -> impl Iterator<Item = &str> {
        let source = match &self.detail {
            Detail::Transfer { from, .. } => Some(from),
            _ => None,
        };
        let has_aliases = !matches!(self.detail, Detail::TemporaryGrant { .. });
        let ids = source.into_iter().chain([&self.customer]).flat_map(|profile| profile.ids());
        ids.filter(move |&id| has_aliases || id == self.customer.current_id())
    }

    pub fn json(&self) -> serde_json::Value {
        body::render(self)
    }

    /// The bytes to sign and send; the same at every call.
    pub fn body(&self) -> Vec<u8> {
        serde_json::to_vec(&self.json()).expect("a JSON value serialises")
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Detail {
    Purchase { transaction: Arc<Transaction>, expires_at: Option<Timestamp>, notice: Notice },
    Transfer { from: Arc<Profile>, store: Store, environment: Environment },
    TemporaryGrant { store: Store },
    Currency(Arc<CurrencyChange>),
}

/// What an event says about a purchase.
#[derive(Debug, Clone)]
pub(crate) enum Notice {
    InitialPurchase,
    Renewal { converts_trial: bool },
    NonRenewingPurchase,
    Cancellation(Reason),
    Uncancellation,
    BillingIssue { grace_until: Option<Timestamp> },
    Expiration(Reason),
    Paused { resumes_at: Timestamp },
    ProductChange { to: Option<Arc<Product>> },
    Extended,
    RefundReversed,
    ConsentRequired,
    ConsentApproved,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Reason {
    Unsubscribe,
    BillingError,
    DeveloperInitiated,
    PriceIncrease,
    CustomerSupport,
    SubscriptionPaused,
}

#[derive(Debug)]
pub(crate) struct CurrencyChange {
    pub id: u64,
    pub source: CurrencySource,
    pub adjustments: Vec<Adjustment>,
}

#[derive(Debug)]
pub(crate) struct Adjustment {
    pub currency: String,
    pub amount: i64,
    pub balance_after: i64,
}

#[derive(Debug, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum CurrencySource {
    InAppPurchase(Arc<Transaction>),
    AdminApi,
    ServerApi,
    Expiration,
}
