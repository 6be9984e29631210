use std::collections::BTreeMap;

use serde::Serialize;
use steadycat_core::{Access, Subscription, UserId};
use steadycat_engine::CustomerView;
use utoipa::ToSchema;

use super::Timestamp;

#[derive(Serialize, ToSchema)]
#[schema(as = Access)]
pub(crate) struct AccessBody {
    active: bool,
    /// When access ends or ended, grace and leeway included. Null for a lifetime purchase, and for none.
    #[schema(required)]
    expires_at: Option<Timestamp>,
    /// Why access is or is not given.
    #[schema(example = "subscribed")]
    reason: &'static str,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Customer)]
pub(crate) struct CustomerBody {
    /// It can change in a merge. Every alias keeps working.
    id: String,
    /// Every id of this customer, `id` included.
    aliases: Vec<String>,
    environment: &'static str,
    /// Only grows, within one environment.
    version: i64,
    entitlements: BTreeMap<String, AccessBody>,
    /// Every purchase that gives or gave access, oldest period first.
    subscriptions: Vec<SubscriptionBody>,
    balances: BTreeMap<String, i64>,
    /// Only in the feed, when these ids have been erased. Delete what you keep of them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    erased: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Subscription)]
struct SubscriptionBody {
    store: String,
    /// Null if only RevenueCat's API has told of the purchase.
    original_transaction_id: Option<String>,
    product_id: Option<String>,
    /// The product that an announced change leads to.
    next_product_id: Option<String>,
    entitlements: Vec<String>,
    #[serde(flatten)]
    access: AccessBody,
    period_starts_at: Timestamp,
    /// The end of the paid period, without grace or leeway.
    period_ends_at: Option<Timestamp>,
    will_renew: bool,
    billing_issue: bool,
    family_shared: bool,
}

impl From<Access> for AccessBody {
    fn from(access: Access) -> Self {
        Self { active: access.active, expires_at: access.expires_at.map(Timestamp), reason: access.reason.into() }
    }
}

impl From<CustomerView> for CustomerBody {
    fn from(view: CustomerView) -> Self {
        let (identity, holdings) = (view.customer.identity, view.holdings);
        Self {
            id: identity.preferred().map(UserId::to_string).unwrap_or_default(),
            aliases: identity.aliases().iter().map(UserId::to_string).collect(),
            environment: view.environment.into(),
            version: view.version,
            entitlements: holdings
                .entitlements
                .into_iter()
                .map(|(key, decision)| (key, decision.access.into()))
                .collect(),
            subscriptions: holdings.subscriptions.into_iter().map(Into::into).collect(),
            balances: view.balances,
            erased: view.erased,
        }
    }
}

impl From<Subscription> for SubscriptionBody {
    fn from(Subscription { key, standing, access }: Subscription) -> Self {
        Self {
            store: key.store.as_str().to_owned(),
            original_transaction_id: (!key.is_observed()).then_some(key.original_transaction),
            will_renew: access.active && standing.will_renew(),
            billing_issue: standing.billing_issue,
            product_id: standing.terms.product,
            next_product_id: standing.terms.next_product,
            entitlements: standing.terms.entitlements,
            access: access.into(),
            period_starts_at: Timestamp(standing.terms.start),
            period_ends_at: standing.terms.end.map(Timestamp),
            family_shared: standing.terms.family_shared,
        }
    }
}
