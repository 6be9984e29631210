//! The state of a v2 subscription: the running period at the top level, and the next in `pending_changes`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalogue::product;
use crate::world::{Customer, Next, Period, Purchase, Standing};

pub(super) fn state(holder: &Customer, purchase: &Purchase, now: Timestamp) -> Value {
    let current = purchase.current(now);
    let prepaid = prepaid(holder, purchase, now);
    let latest = prepaid.unwrap_or(purchase).latest();
    let on_top = if purchase.readings().latest_id_on_top { latest } else { current };
    let status = status(purchase, current);
    let mut state = json!({
        "object": "subscription",
        "starts_at": purchase.first().api_start().as_millisecond(),
        "current_period_starts_at": current.transaction.api_start().as_millisecond(),
        "current_period_ends_at": current.reported_expiry().map(Timestamp::as_millisecond),
        "ends_at": latest.reported_expiry().map(Timestamp::as_millisecond),
        "gives_access": purchase.shows_access(),
        "pending_payment": matches!(status, "in_grace_period" | "in_billing_retry" | "incomplete"),
        "auto_renewal_status": if prepaid.is_some() { "has_already_renewed" } else { renewal_status(purchase) },
        "status": status,
        "store_subscription_identifier": on_top.transaction.api_id(),
        "management_url": purchase.store().management_url(),
    });
    let mut pending = prepaid.map_or_else(|| unpaid_next_period(purchase), |next| prepaid_next_period(purchase, next));
    if let Some(fields) = pending.as_object_mut() {
        fields.retain(|key, value| state[key] != *value);
    }
    state["pending_changes"] = pending;
    state
}

/// The purchase whose latest period is the next one, if that has been charged.
fn prepaid<'a>(holder: &'a Customer, purchase: &'a Purchase, now: Timestamp) -> Option<&'a Purchase> {
    match purchase.standing {
        Standing::HandingOver => holder.purchase(purchase.successor?),
        _ => purchase.has_renewed_early(now).then_some(purchase),
    }
}

fn prepaid_next_period(purchase: &Purchase, next: &Purchase) -> Value {
    let period = next.latest();
    let mut fields = json!({
        "current_period_starts_at": period.transaction.api_start().as_millisecond(),
        "current_period_ends_at": period.reported_expiry().map(Timestamp::as_millisecond),
        "store_subscription_identifier": period.transaction.api_id(),
        "status": "active",
        "auto_renewal_status": renewal_status(next),
    });
    if next.id != purchase.id {
        fields["product"] = product(next.product(), next.store());
    }
    fields
}

/// Null unless a change is waiting or the charge has failed.
fn unpaid_next_period(purchase: &Purchase) -> Value {
    let end = purchase.period_end();
    let mut fields = match (purchase.standing, &purchase.next) {
        (Standing::FailedEarly, _) => {
            let has_grace = purchase.latest().grace_until.is_some();
            let status = if has_grace { "in_grace_period" } else { "in_billing_retry" };
            json!({ "status": status, "pending_payment": true, "gives_access": has_grace })
        }
        (Standing::Active, Next::ChangeTo(next)) => json!({
            "current_period_starts_at": end.as_millisecond(),
            "current_period_ends_at": (end + next.period()).as_millisecond(),
            "status": "active",
            "auto_renewal_status": "will_renew",
        }),
        _ => Value::Null,
    };
    if let (Next::ChangeTo(next), false) = (&purchase.next, purchase.is_over()) {
        fields["product"] = product(next, purchase.store());
    }
    fields
}

fn status(purchase: &Purchase, current: &Period) -> &'static str {
    match purchase.standing {
        Standing::Active | Standing::Upcoming | Standing::HandingOver | Standing::FailedEarly => {
            if current.transaction.is_trial() { "trialing" } else { "active" }
        }
        Standing::InGrace | Standing::PastDue => "in_grace_period",
        Standing::InBillingRetry { .. } | Standing::Unpaid { .. } => "in_billing_retry",
        Standing::Incomplete { .. } => "incomplete",
        Standing::Paused { .. } => "paused",
        Standing::AwaitingRenewal { .. } | Standing::Refunded | Standing::Ended | Standing::Replaced => "expired",
    }
}

fn renewal_status(purchase: &Purchase) -> &'static str {
    match &purchase.next {
        _ if purchase.is_over() => "will_not_renew",
        Next::Lapse { .. } => "will_not_renew",
        Next::AwaitConsent => "requires_price_increase_consent",
        Next::Pause(_) if purchase.gives_access() => "will_pause",
        Next::Renew | Next::Pause(_) => "will_renew",
        // In Play's gap there is no running period for a change to wait on.
        Next::ChangeTo(_) if matches!(purchase.standing, Standing::AwaitingRenewal { .. }) => "will_renew",
        Next::ChangeTo(_) => "will_change_product",
    }
}

pub(super) fn lists_entitlements(purchase: &Purchase) -> bool {
    match status(purchase, purchase.latest()) {
        "expired" => false,
        "in_billing_retry" => !purchase.readings().no_entitlements_in_billing_retry,
        _ => true,
    }
}
