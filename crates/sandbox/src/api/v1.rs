//! `GET /v1/subscribers/{id}`, which creates the customers that it does not know.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::{Answer, Call};
use crate::world::{Customer, Next, Purchase, Standing, Transaction};
use crate::{Environment, Store};

pub(super) fn get(call: &mut Call) -> Answer {
    let status = if call.customer().is_ok() { StatusCode::OK } else { StatusCode::CREATED };
    call.world.create_customer(&call.request.id)?;
    let now = call.world.now();
    let subscriber = subscriber(call.customer()?);
    Ok((
        status,
        json!({ "request_date": date(now), "request_date_ms": now.as_millisecond(), "subscriber": subscriber }),
    ))
}

fn subscriber(customer: &Customer) -> Value {
    // A refunded one-time purchase has no expiry that could show it as over, so it disappears.
    let is_shown = |purchase: &Purchase| purchase.gives_access() || !purchase.is_one_time();
    let entitlements =
        customer.longest_grantors(is_shown).into_iter().map(|(key, purchase)| (key, entitlement(purchase)));
    let (mut subscriptions, mut one_time) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let shown = customer.listed_purchases().filter(|purchase| is_shown(purchase));
    for purchase in shown.sorted_by_key(|purchase| purchase.latest().access_ends_at()) {
        let product = purchase.product().id_in(purchase.store());
        if purchase.is_one_time() {
            one_time.entry(product).or_default().push(one_time_purchase(purchase));
        } else {
            subscriptions.insert(product, subscription(purchase));
        }
    }
    let mut managed = customer.purchases.iter().filter(|purchase| purchase.shows_access() && !purchase.is_one_time());
    let apple = customer.purchases.iter().find(|purchase| purchase.store() == Store::AppStore);
    json!({
        "original_app_user_id": customer.profile.original_id(),
        "first_seen": date(customer.profile.first_seen()),
        "last_seen": date(customer.changed_at),
        "original_application_version": apple.map(|_| "1.0"),
        "original_purchase_date": apple.map(|purchase| date(purchase.first().starts_at)),
        "management_url": managed.find_map(|purchase| purchase.store().management_url()),
        "entitlements": Value::from_iter(entitlements),
        "subscriptions": subscriptions,
        "non_subscriptions": one_time,
        "other_purchases": {},
        "subscriber_attributes": customer.profile.attributes_json(),
    })
}

fn entitlement(purchase: &Purchase) -> Value {
    let latest = purchase.latest();
    json!({
        "expires_date": latest.access_ends_at().map(date),
        "grace_period_expires_date": latest.reported_grace().map(date),
        "product_identifier": purchase.product().id_in(purchase.store()),
        "purchase_date": date(latest.transaction.starts_at),
    })
}

fn subscription(purchase: &Purchase) -> Value {
    let latest = purchase.latest();
    let (cancelled_at, resumes_at) = match (&purchase.next, purchase.standing) {
        (_, Standing::Paused { until }) => (None, Some(until)),
        (&Next::Pause(length), Standing::Active) => (None, latest.ends_at.map(|end| end + length)),
        (&Next::Lapse { cancelled_at, .. }, _) => (cancelled_at, None),
        _ => (None, None),
    };
    let mut object = sale(&latest.transaction);
    object["expires_date"] = json!(latest.access_ends_at().map(date));
    object["original_purchase_date"] = json!(date(purchase.first().starts_at));
    object["period_type"] = json!(if latest.transaction.is_trial() { "trial" } else { "normal" });
    object["ownership_type"] = json!(if latest.transaction.family_shared { "FAMILY_SHARED" } else { "PURCHASED" });
    object["unsubscribe_detected_at"] = json!(cancelled_at.map(date));
    object["billing_issues_detected_at"] = json!(purchase.billing_issue_at.map(date));
    object["grace_period_expires_date"] = json!(latest.reported_grace().map(date));
    object["refunded_at"] = json!(latest.refunded_at.map(date));
    object["auto_resume_date"] = json!(resumes_at.map(date));
    object
}

fn one_time_purchase(purchase: &Purchase) -> Value {
    let mut object = sale(purchase.first());
    object["id"] = json!(format!("{:016x}", purchase.id));
    object
}

fn sale(transaction: &Transaction) -> Value {
    json!({
        "display_name": transaction.product.id,
        "is_sandbox": transaction.environment == Environment::Sandbox,
        "price": { "amount": transaction.price(), "currency": "USD" },
        "purchase_date": date(transaction.starts_at),
        "store": transaction.store,
        "store_transaction_id": transaction.webhook_id(),
    })
}

/// In whole seconds.
fn date(time: Timestamp) -> String {
    format!("{time:.0}")
}
