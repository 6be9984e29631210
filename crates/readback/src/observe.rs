//! Turns the API's subscriptions and purchases into what the rules need.

use steadycat_core::{Ending, NextPeriod, Observed, PeriodKind, Renewal, Store, StoreTransaction, Terms, Time, UserId};
use steadycat_engine::{ManagementPage, storable};
use steadycat_revenuecat::objects::{
    Holding, PendingChanges, Purchase, Revenue, StoreId, Subscription, SubscriptionTransaction,
};

/// `product` is the store's id of the product. `None` for an environment that this release does not know.
pub(crate) fn subscription(subscription: Subscription, product: Option<String>) -> Option<Observed> {
    let next = next_period(&subscription);
    let Subscription { holding, current_period_starts_at: start, current_period_ends_at: end, ends_at, .. } =
        subscription;
    let status = holding.status.clone();

    let mut observed = common(holding, product, start, subscription.store_subscription_identifier)?;
    observed.first_start = Time::from_millis(subscription.starts_at.unwrap_or(start));
    observed.terms.end =
        if matches!(next, Some(NextPeriod::Paid { .. })) { end } else { ends_at.max(end) }.map(Time::from_millis);
    observed.terms.next_product =
        subscription.pending_changes.and_then(|changes| Some(storable(&changes.product?.store_identifier)));
    observed.renewal = match status.as_str() {
        _ if observed.store.is_promotional() => Renewal::Never,
        "paused" => Renewal::Paused,
        _ => renewal(subscription.auto_renewal_status.as_deref().unwrap_or_default()),
    };
    if observed.store.is_promotional() {
        observed.terms.kind = PeriodKind::Promotional;
    } else if status == "trialing" {
        observed.terms.kind = PeriodKind::Trial;
    }
    observed.billing_issue = is_failing(&status);
    observed.ending = (!subscription.gives_access).then_some(match status.as_str() {
        "in_billing_retry" | "incomplete" => Ending::Unpaid,
        "paused" => Ending::Paused,
        _ => Ending::Expired,
    });
    observed.revenue_usd_micros = subscription.total_revenue_in_usd.map(usd_micros);
    observed.earned = observed.revenue_usd_micros > Some(0) && subscription.pending_payment != Some(true);
    Some(Observed { next, ..observed })
}

pub(crate) fn page(Observed { environment, store, terms, .. }: &Observed, url: &str) -> ManagementPage {
    ManagementPage { environment: *environment, store: store.clone(), product: terms.product.clone(), url: url.into() }
}

/// The top level describes the running period, and `pending_changes` whatever differs in the next.
fn next_period(subscription: &Subscription) -> Option<NextPeriod> {
    let unchanged = PendingChanges::default();
    let changes = subscription.pending_changes.as_ref().unwrap_or(&unchanged);
    let running_end = subscription.current_period_ends_at?;
    let end = changes.current_period_ends_at.or(subscription.ends_at).filter(|&end| end > running_end);
    let status = changes.status.as_deref().unwrap_or_default();
    if is_failing(status) || changes.pending_payment == Some(true) {
        return Some(NextPeriod::Failed { grace: changes.gives_access.unwrap_or(status == "in_grace_period") });
    }
    let has_renewed = subscription.auto_renewal_status.as_deref() == Some("has_already_renewed") && end.is_some();
    (has_renewed && subscription.gives_access && changes.gives_access != Some(false)).then(|| NextPeriod::Paid {
        start: Time::from_millis(changes.current_period_starts_at.unwrap_or(running_end)),
        end: end.map(Time::from_millis),
        transaction: changes.store_subscription_identifier.as_ref().map(|id| storable(&id.to_string())),
        renewal: changes.auto_renewal_status.as_deref().map_or(Renewal::On, renewal),
    })
}

fn renewal(auto_renewal_status: &str) -> Renewal {
    match auto_renewal_status {
        "will_renew" | "has_already_renewed" | "requires_price_increase_consent" => Renewal::On,
        "will_change_product" => Renewal::Changing,
        "will_pause" => Renewal::Paused,
        _ => Renewal::Off,
    }
}

fn is_failing(status: &str) -> bool {
    matches!(status, "in_grace_period" | "in_billing_retry")
}

fn usd_micros(revenue: Revenue) -> i64 {
    // The report squares revenue, and no subscription earns so much.
    (revenue.gross.clamp(-1e5, 1e5) * 1e6).round() as i64
}

pub(crate) fn transaction(transaction: SubscriptionTransaction) -> StoreTransaction {
    StoreTransaction {
        id: storable(&transaction.id.to_string()),
        product: storable(&transaction.product_store_identifier),
        start: Time::from_millis(transaction.purchased_at),
        end: transaction.expiration_date.map(Time::from_millis),
        revenue_usd_micros: transaction.revenue_in_usd.map(usd_micros),
    }
}

pub(crate) fn purchase(purchase: Purchase, product: Option<String>) -> Option<Observed> {
    let ending = (purchase.holding.status == "refunded").then_some(Ending::Refunded);
    let observed = common(purchase.holding, product, purchase.purchased_at, purchase.store_purchase_identifier)?;
    let revenue_usd_micros = purchase.revenue_in_usd.map(usd_micros);
    Some(Observed { one_time: true, ending, quantity: purchase.quantity, revenue_usd_micros, ..observed })
}

fn common(holding: Holding, product: Option<String>, start_ms: i64, transaction: Option<StoreId>) -> Option<Observed> {
    let start = Time::from_millis(start_ms);
    let terms = Terms {
        start,
        end: None,
        grace_end: None,
        product,
        next_product: None,
        entitlements: holding.entitlements.items.into_iter().map(|entitlement| entitlement.lookup_key).collect(),
        transaction: transaction.map(|id| storable(&id.to_string())),
        kind: PeriodKind::Normal,
        family_shared: holding.ownership.as_deref() == Some("family_shared"),
    };
    Some(Observed {
        id: storable(&holding.id),
        environment: holding.environment.parse().ok()?,
        store: Store::new(&storable(&holding.store)),
        one_time: false,
        first_start: start,
        terms,
        renewal: Renewal::Never,
        billing_issue: false,
        ending: None,
        earned: false,
        quantity: None,
        revenue_usd_micros: None,
        next: None,
        transactions: Vec::new(),
        buyer: holding
            .original_customer_id
            .filter(|buyer| Some(buyer) != holding.customer_id.as_ref())
            .and_then(UserId::new),
    })
}
