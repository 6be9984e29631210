//! Subscriptions and one-time purchases.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::{Answer, Call, ok};
use super::catalogue::{entitlement, product_id};
use super::error::ApiError;
use super::page::Item;
use super::subscription::{self, lists_entitlements};
use crate::Store;
use crate::world::{COUNTRY, Customer, Period, Purchase, dollars};

pub(super) fn list_subscriptions(call: &mut Call) -> Answer {
    list(call, |purchase| !purchase.is_one_time())
}

pub(super) fn list_one_time(call: &mut Call) -> Answer {
    list(call, Purchase::is_one_time)
}

pub(super) fn get(call: &mut Call) -> Answer {
    let (holder, purchase) = named_in_path(call)?;
    ok(object(call, holder, purchase))
}

pub(super) fn list_entitlements(call: &mut Call) -> Answer {
    call.page(entitlements(call, named_in_path(call)?.1))
}

pub(super) fn list_transactions(call: &mut Call) -> Answer {
    let (_, purchase) = named_in_path(call)?;
    if !matches!(purchase.store(), Store::AppStore | Store::PlayStore) {
        let message = "Only App Store and Play Store subscriptions list their transactions".into();
        return Err(ApiError::InvalidRequest(message));
    }
    call.page(purchase.periods.iter().map(|period @ Period { transaction, .. }| {
        let revenue = (!purchase.readings().no_transaction_revenue).then(|| revenue(purchase, [period]));
        let object = json!({
            "object": "subscription_transaction",
            "id": transaction.id,
            "purchased_at": transaction.api_start().as_millisecond(),
            "product_store_identifier": transaction.product.id_in(transaction.store),
            "revenue_in_local_currency": revenue,
            "revenue_in_usd": revenue,
            "expiration_date": period.reported_expiry().map(Timestamp::as_millisecond),
            "effective_expiration_date": period.access_ends_at().map(Timestamp::as_millisecond),
        });
        (transaction.id.clone(), object)
    }))
}

fn list(call: &Call, wanted: impl Fn(&Purchase) -> bool) -> Answer {
    let (environment, customer) = (call.request.environment()?, call.customer()?);
    let purchases = customer.listed_purchases().filter(|purchase| wanted(purchase));
    let purchases = purchases.filter(|purchase| environment.is_none_or(|only| only == purchase.environment()));
    call.page(purchases.map(|purchase| (api_id(purchase), object(call, customer, purchase))))
}

fn api_id(purchase: &Purchase) -> String {
    format!("{}{:016x}", if purchase.is_one_time() { "purch" } else { "sub" }, purchase.id)
}

fn path_of(purchase: &Purchase) -> String {
    format!("/{}/{}", if purchase.is_one_time() { "purchases" } else { "subscriptions" }, api_id(purchase))
}

fn named_in_path<'a>(call: &'a Call) -> Result<(&'a Customer, &'a Purchase), ApiError> {
    let id = &call.request.id;
    let number = id.strip_prefix("sub").or(id.strip_prefix("purch")).and_then(|hex| u64::from_str_radix(hex, 16).ok());
    let found = number.and_then(|number| call.world.read_purchase(number, call.freshness));
    let found = found.filter(|(_, purchase)| call.request.path.contains(&path_of(purchase)));
    found.ok_or(ApiError::Missing("subscription or purchase"))
}

fn entitlements(call: &Call, purchase: &Purchase) -> impl Iterator<Item = Item> {
    let keys = purchase.product().entitlements.iter().filter(|_| lists_entitlements(purchase));
    keys.map(|key| entitlement(call, key, false))
}

fn object(call: &Call, holder: &Customer, purchase: &Purchase) -> Value {
    let first = purchase.first();
    let buyer = call.world.customer(&first.buyer).map_or(&*first.buyer, |buyer| buyer.profile.original_id());
    let mut object =
        if purchase.is_one_time() { one_time(purchase) } else { subscription(holder, purchase, call.world.now()) };
    object["id"] = json!(api_id(purchase));
    object["customer_id"] = json!(holder.profile.original_id());
    object["original_customer_id"] = json!(buyer);
    object["product_id"] = json!((first.store != Store::Promotional).then(|| product_id(&first.product, first.store)));
    object["presented_offering_id"] = json!(first.offering());
    object["entitlements"] =
        call.embedded(&format!("{}/entitlements", path_of(purchase)), entitlements(call, purchase));
    object["environment"] = json!(first.environment);
    object["store"] = json!(first.store);
    object["ownership"] = json!(if first.family_shared { "family_shared" } else { "purchased" });
    object["country"] = json!(COUNTRY);
    object
}

fn one_time(purchase: &Purchase) -> Value {
    let transaction = purchase.first();
    json!({
        "object": "purchase",
        "purchased_at": transaction.api_start().as_millisecond(),
        "revenue_in_usd": revenue(purchase, &purchase.periods),
        "quantity": transaction.quantity,
        "status": if purchase.gives_access() { "owned" } else { "refunded" },
        "store_purchase_identifier": transaction.api_id(),
    })
}

fn subscription(holder: &Customer, purchase: &Purchase, now: Timestamp) -> Value {
    let mut object = subscription::state(holder, purchase, now);
    object["total_revenue_in_usd"] = revenue(purchase, &purchase.periods);
    object
}

fn revenue<'a>(purchase: &Purchase, periods: impl IntoIterator<Item = &'a Period>) -> Value {
    let counts_refunded = purchase.readings().revenue_ignores_refunds;
    let kept = periods.into_iter().filter(|period| counts_refunded || period.refunded_at.is_none());
    let gross: u64 = kept.map(|period| period.transaction.price_cents).sum();
    let commission = gross * u64::from(purchase.store().commission_percent()) / 100;
    let [gross, commission, proceeds] = [gross, commission, gross - commission].map(dollars);
    json!({ "currency": "USD", "gross": gross, "commission": commission, "tax": 0.0, "proceeds": proceeds })
}
