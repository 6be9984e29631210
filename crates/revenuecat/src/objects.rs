//! The v2 API's objects, cut to the fields in use. Enumerations stay strings, since new values come without notice.

use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
    pub next_page: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Customer {
    pub id: String,
    pub last_seen_at: Option<i64>,
}

/// A customer, or one of their aliases.
#[derive(Debug, Clone, Deserialize)]
pub struct Named {
    pub id: String,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Entitlement {
    /// RevenueCat's own.
    pub id: Option<String>,
    pub lookup_key: String,
}

#[derive(Debug, Clone, Deserialize)]
pub struct ActiveEntitlement {
    pub entitlement_id: String,
    pub expires_at: Option<i64>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Product {
    pub id: String,
    pub store_identifier: String,
    /// Set unless it is a subscription.
    pub one_time: Option<serde::de::IgnoredAny>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct WebhookIntegration {
    pub url: String,
}

/// What subscriptions and one-time purchases have in common.
#[derive(Debug, Clone, Deserialize)]
pub struct Holding {
    pub id: String,
    pub customer_id: Option<String>,
    pub original_customer_id: Option<String>,
    /// RevenueCat's own id, not the store's.
    pub product_id: Option<String>,
    pub entitlements: List<Entitlement>,
    pub environment: String,
    pub store: String,
    pub ownership: Option<String>,
    pub status: String,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Subscription {
    #[serde(flatten)]
    pub holding: Holding,
    pub gives_access: bool,
    pub auto_renewal_status: Option<String>,
    pub starts_at: Option<i64>,
    pub current_period_starts_at: i64,
    pub current_period_ends_at: Option<i64>,
    pub ends_at: Option<i64>,
    pub pending_payment: Option<bool>,
    pub store_subscription_identifier: Option<StoreId>,
    pub total_revenue_in_usd: Option<Revenue>,
    pub pending_changes: Option<PendingChanges>,
    pub management_url: Option<String>,
}

/// The next period, where it differs from the running one.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct PendingChanges {
    pub product: Option<Product>,
    pub current_period_starts_at: Option<i64>,
    pub current_period_ends_at: Option<i64>,
    pub store_subscription_identifier: Option<StoreId>,
    pub status: Option<String>,
    pub auto_renewal_status: Option<String>,
    pub pending_payment: Option<bool>,
    pub gives_access: Option<bool>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct SubscriptionTransaction {
    pub id: StoreId,
    pub purchased_at: i64,
    pub product_store_identifier: String,
    pub expiration_date: Option<i64>,
    pub revenue_in_usd: Option<Revenue>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Purchase {
    #[serde(flatten)]
    pub holding: Holding,
    pub purchased_at: i64,
    pub quantity: Option<u32>,
    pub store_purchase_identifier: Option<StoreId>,
    pub revenue_in_usd: Option<Revenue>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Revenue {
    pub gross: f64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Balance {
    pub currency_code: String,
    pub balance: i64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub value: Option<String>,
    pub updated_at: i64,
}

/// RevenueCat's own examples show a store's id both as text and as a number.
#[derive(Debug, Clone, Deserialize, strum::Display)]
#[serde(untagged)]
pub enum StoreId {
    #[strum(to_string = "{0}")]
    Text(String),
    #[strum(to_string = "{0}")]
    Number(u64),
}
