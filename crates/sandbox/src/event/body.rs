//! The JSON of a webhook, with the keys of RevenueCat's published samples.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{CurrencyChange, CurrencySource, Detail, Event, Notice, Reason};
use crate::Store;
use crate::world::{COUNTRY, Profile, Transaction, dollars};

/// Under `Readings::store_sometimes_missing`.
const EVENTS_PER_MISSING_STORE: u128 = 5;

pub(super) fn render(event: &Event) -> Value {
    let mut fields = match &event.detail {
        Detail::Purchase { transaction, expires_at, notice } => {
            let mut fields = match notice {
                Notice::ConsentRequired | Notice::ConsentApproved => sale(transaction),
                _ => purchase(transaction, *expires_at, notice),
            };
            if !transaction.readings.store_sometimes_missing || !event.id.is_multiple_of(EVENTS_PER_MISSING_STORE) {
                fields["store"] = shout(&transaction.store).into();
            }
            name_customer(&mut fields, &event.customer);
            fields["original_app_user_id"] = json!(event.customer.original_id());
            fields
        }
        Detail::Transfer { from, store, environment } => json!({
            "app_id": store.app_id(),
            "store": shout(store),
            "environment": shout(environment),
            "transferred_from": Value::from_iter(from.ids()),
            "transferred_to": Value::from_iter(event.customer.ids()),
        }),
        Detail::TemporaryGrant { store } => {
            json!({ "app_id": store.app_id(), "app_user_id": event.customer.current_id(), "store": shout(store) })
        }
        Detail::Currency(change) => {
            let mut fields = currency(change);
            name_customer(&mut fields, &event.customer);
            fields
        }
    };
    fields["id"] = event.id().into();
    fields["type"] = json!(event.kind());
    fields["event_timestamp_ms"] = event.timestamp.as_millisecond().into();
    Value::from_iter([("api_version", "1.0".into()), ("event", fields)])
}

fn name_customer(fields: &mut Value, customer: &Profile) {
    fields["app_user_id"] = customer.current_id().into();
    fields["aliases"] = customer.ids().collect();
    fields["subscriber_attributes"] = customer.attributes_json();
    fields["experiments"] = json!([]);
}

/// What every event about a purchase has.
fn sale(transaction: &Transaction) -> Value {
    let mut fields = json!({
        "product_id": transaction.product.id_in(transaction.store),
        "environment": shout(&transaction.environment),
        "transaction_id": transaction.webhook_id(),
        "original_transaction_id": transaction.original_id,
        "country_code": COUNTRY,
        "currency": "USD",
    });
    if let Some(app_id) = transaction.store.app_id() {
        fields["app_id"] = app_id.into();
    }
    fields
}

fn purchase(transaction: &Transaction, expires_at: Option<Timestamp>, notice: &Notice) -> Value {
    let Transaction { product, store, .. } = transaction;
    let price = match notice {
        Notice::InitialPurchase | Notice::Renewal { .. } | Notice::NonRenewingPurchase | Notice::RefundReversed => {
            dollars(transaction.price_cents + transaction.owed_cents)
        }
        Notice::Cancellation(Reason::CustomerSupport) => -transaction.price(),
        _ => 0.0,
    };
    let mut fields = json!({
        "period_type": shout(&transaction.period_type),
        "purchased_at_ms": transaction.starts_at.as_millisecond(),
        "expiration_at_ms": expires_at.map(Timestamp::as_millisecond),
        "entitlement_id": null,
        "entitlement_ids": (!product.entitlements.is_empty()).then_some(&product.entitlements),
        "presented_offering_id": transaction.offering(),
        "is_family_share": transaction.family_shared,
        "price": price,
        "price_in_purchased_currency": price,
        "tax_percentage": 0.0,
        "commission_percentage": f64::from(store.commission_percent()) / 100.0,
        "takehome_percentage": f64::from(100 - store.commission_percent()) / 100.0,
        "offer_code": null,
        "metadata": null,
        "renewal_number": product.subscription.is_some().then_some(transaction.renewal_number),
    });
    if let (Value::Object(fields), Value::Object(common)) = (&mut fields, sale(transaction)) {
        fields.extend(common);
    }
    if let Some((key, value)) = field_of_notice(transaction, notice) {
        fields[key] = value;
    }
    fields
}

fn field_of_notice(transaction: &Transaction, notice: &Notice) -> Option<(&'static str, Value)> {
    Some(match notice {
        Notice::Renewal { converts_trial } => ("is_trial_conversion", json!(converts_trial)),
        Notice::NonRenewingPurchase if transaction.store != Store::Promotional => {
            ("quantity", json!(transaction.quantity))
        }
        Notice::Cancellation(reason) => ("cancel_reason", json!(reason)),
        Notice::Expiration(reason) => ("expiration_reason", json!(reason)),
        Notice::BillingIssue { grace_until } => {
            ("grace_period_expiration_at_ms", json!(grace_until.map(Timestamp::as_millisecond)))
        }
        Notice::Paused { resumes_at } => ("auto_resume_at_ms", json!(resumes_at.as_millisecond())),
        Notice::ProductChange { to: Some(product) } => ("new_product_id", json!(product.id_in(transaction.store))),
        _ => return None,
    })
}

fn currency(change: &CurrencyChange) -> Value {
    let mut fields = match &change.source {
        CurrencySource::InAppPurchase(transaction) => json!({
            "app_id": transaction.store.app_id(),
            "country_code": COUNTRY,
            "product_id": transaction.product.id_in(transaction.store),
            "product_display_name": transaction.product.id,
            "purchase_environment": shout(&transaction.environment),
            "store": shout(&transaction.store),
            "transaction_id": transaction.webhook_id(),
        }),
        _ => json!({}),
    };
    fields["source"] = change.source.to_string().into();
    fields["virtual_currency_transaction_id"] = format!("vatx{:016x}", change.id).into();
    fields["adjustments"] = Value::from_iter(change.adjustments.iter().map(|adjustment| {
        let code = &adjustment.currency;
        json!({ "amount": adjustment.amount, "currency": { "code": code, "name": code, "description": null } })
    }));
    // The field is one integer, so it has a meaning only for one currency.
    if let [only] = change.adjustments.as_slice() {
        fields["updated_balance"] = only.balance_after.into();
    }
    fields
}

/// Webhooks spell in capitals what the REST API spells in lower case.
fn shout(value: &impl ToString) -> String {
    value.to_string().to_uppercase()
}
