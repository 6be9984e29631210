//! Times each route and page, once for every sampled customer.

use std::net::SocketAddr;
use std::time::Instant;

use serde_json::Value;
use steadycat_testkit::{ADMIN_KEY, Webhook, now_ms};

use super::Column;
use super::population::Sample;
use crate::http::{self, Connection};
use crate::measure::{median, millis_since};

/// A request, its body, and text that the answer must have. `{made}` is an id from the answer before.
const REQUESTS: &[(&str, &str, &str)] = &[
    ("GET /healthz", "", "ok"),
    ("GET /readyz", "", ""),
    ("GET /openapi.json", "", "paths"),
    ("GET /v1/customers/{user}/entitlements/pro", "", r#""active":true"#),
    ("GET /v1/customers/{user}", "", "{user}"),
    ("POST /v1/customers/{user}/sync", "", "{user}"),
    ("GET /v1/customers/{user}/wallet", "", r#""credits":50"#),
    ("POST /v1/customers/{user}/wallet/transactions", r#"{"adjustments":{"credits":-5}}"#, r#""credits":45"#),
    ("POST /v1/customers/{user}/wallet/transactions/{made}/reverse", "", r#""credits":50"#),
    ("POST /v1/customers/{user}/wallet/holds", r#"{"amounts":{"credits":5}}"#, r#""credits":45"#),
    ("POST /v1/customers/{user}/wallet/holds/{made}/settle", r#"{"amounts":{"credits":2}}"#, r#""credits":48"#),
    (
        "POST /v1/customers/{user}/grants?environment=sandbox",
        r#"{"entitlement":"extra","expires_at":"2035-01-01T00:00:00Z","reason":"a test"}"#,
        "promotional",
    ),
    ("POST /v1/customers/{user}/grants/revoke?environment=sandbox", r#"{"entitlement":"extra","reason":"a test"}"#, ""),
    ("GET /v1/customers/{user}/wallet/ledger", "", "reversal"),
    ("GET /v1/customers/{user}/cases", "", "cancelled"),
    ("GET /v1/customers/{user}/messages", "", "items"),
    ("PUT /v1/customers/{user}/contact", r#"{"name":"A"}"#, ""),
    ("PATCH /v1/customers/{user}/contact", r#"{"locale":"de"}"#, ""),
    ("GET /v1/customers/{user}/contact", "", "de"),
    ("POST /v1/suppressions", r#"{"customer":"{user}"}"#, ""),
    ("GET /v1/suppressions", "", "manual"),
    ("GET /v1/suppressions?q={user}", "", "{user}"),
    ("GET /suppressions", "", "Lift"),
    ("POST /v1/suppressions/lift", r#"{"customer":"{user}"}"#, ""),
    ("GET /v1/changes", "", "entitlements"),
    ("GET /v1/endpoints", "", "app"),
    ("GET /v1/endpoints/app/dead-letters", "", "items"),
    ("GET /v1/status", "", "accepted"),
    ("GET /v1/events", "", "processed"),
    ("GET /v1/events?type=INITIAL_PURCHASE&status=processed", "", "INITIAL_PURCHASE"),
    ("GET /v1/events?type=TRANSFER", "", r#""items":[]"#),
    ("GET /v1/events?only=flagged", "", r#""items":[]"#),
    ("GET /v1/events/{event}", "", "{transaction}"),
    ("POST /v1/events/{event}/reprocess", "", ""),
    ("GET /v1/failed-events", "", r#""items":[]"#),
    ("POST /v1/failed-events/reprocess", "", ""),
    ("GET /v1/customers?q={transaction}", "", "{user}"),
    ("GET /v1/customers?q=customer@example.com", "", "aliases"),
    ("GET /v1/customers/{user}/explanation", "", "{event}"),
    ("GET /v1/customers?q={user}", "", "{user}"),
    ("GET /v1/customers?status=active", "", "aliases"),
    ("GET /v1/customers?status=paused", "", "items"),
    ("GET /v1/cases?status=lost", "", "items"),
    ("GET /v1/cases?kind=price_consent", "", "items"),
    ("GET /v1/uncredited", "", "items"),
    ("GET /v1/review-window", "", "{"),
    ("GET /v1/tables", "", "items"),
    ("GET /v1/campaigns", "", "cancelled"),
    ("POST /v1/campaigns/cancelled/preview", r#"{"step":{"after":"1h","channel":"in_app","text":"Stay"}}"#, "Stay"),
    ("PUT /v1/campaigns/price_consent", r#"{"steps":[{"after":"1h","channel":"in_app"}]}"#, "1h"),
    ("GET /v1/drift", "", "items"),
    ("GET /v1/overview?range=90d", "", "{"),
    ("GET /v1/alerts", "", "{"),
    ("GET /v1/reconciliation", "", "{"),
    ("GET /v1/audit", "", "admin key"),
    ("POST /v1/endpoints/app/replay", "", ""),
    ("GET /v1/templates", "", "subject"),
    ("GET /v1/templates/cancelled.at_risk/email", "", "subscription"),
    ("GET /v1/recovery", "", "cancelled"),
    ("GET /v1/recovery/funnel", "", "cancelled"),
    ("POST /v1/recovery/pause", "", ""),
    ("POST /v1/recovery/resume", "", ""),
    ("GET /metrics", "", "latency_seconds_count"),
    ("GET /login", "", "form"),
    ("GET /?range=24h", "", "Volume"),
    ("GET /?range=90d", "", "Volume"),
    ("GET /customers?q={transaction}", "", "{user}"),
    ("GET /customer?id={user}", "", "Cancellation"),
    ("GET /events", "", "Older"),
    ("GET /event?id={event}", "", "{transaction}"),
    ("GET /recovery", "", "Recovery"),
    ("GET /recovery?weeks=0", "", "Recovery"),
    ("GET /cases", "", "Older"),
    ("GET /cases?kind=price_consent", "", "Cases"),
    ("GET /cases?status=contacted", "", "Cases"),
    ("GET /customers?status=paused", "", "Customers"),
    ("GET /events?status=failed&from=2020-01-01", "", "Events"),
    ("GET /campaigns", "", "Cancelled"),
    ("GET /campaign?kind=price_consent", "", "Step 1"),
    ("GET /templates", "", "iframe"),
    ("GET /reconciliation", "", "Reconciliation"),
    ("GET /audit", "", "Audit"),
    ("GET /v1/recovery/cases.csv", "", "{user}"),
    ("DELETE /v1/customers/{user}", "", ""),
];
/// A GET that takes longer is not repeated. Later requests rest on what the others do for each customer.
const SLOW_MS: f64 = 500.0;

pub async fn time_each(address: SocketAddr, samples: &[Sample]) -> Column {
    let (client, mut made) = (reqwest::Client::builder().no_proxy().build().unwrap(), vec![Value::Null; samples.len()]);
    let mut column = vec![("`POST /webhooks/revenuecat`".into(), time_webhooks(address, samples).await)];
    for &(request, body, expected) in REQUESTS {
        let mut times = Vec::new();
        for (Sample { user, event, transaction }, made) in samples.iter().zip(&mut made) {
            let values = [("{user}", &**user), ("{event}", event), ("{transaction}", transaction)];
            let before = made.take();
            let values = values.into_iter().chain(before.as_str().map(|id| ("{made}", id)));
            let fill =
                |text: &str| values.clone().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
            let (method, path) = request.split_once(' ').unwrap();
            let call = client.request(method.parse().unwrap(), format!("http://{address}{}", fill(path)));
            let call = call.bearer_auth(ADMIN_KEY).header("idempotency-key", request).body(fill(body));

            let started = Instant::now();
            let response = call.send().await.unwrap();
            let (status, answer) = (response.status(), response.text().await.unwrap());
            times.push(millis_since(started));
            assert!(status.is_success() && answer.contains(&fill(expected)), "{request}: {status} {answer:.2000}");
            *made = serde_json::from_str::<Value>(&answer).unwrap_or_default()["id"].clone();
            if method == "GET" && millis_since(started) > SLOW_MS {
                break;
            }
        }
        column.push((format!("`{request}`"), median(times)));
    }
    column
}

async fn time_webhooks(address: SocketAddr, samples: &[Sample]) -> f64 {
    let (mut connection, mut times) = (Connection::open(address).await, Vec::new());
    for number in 0..samples.len() {
        let id = format!("newcomer-{number}");
        let request = http::webhook(&Webhook::new("INITIAL_PURCHASE", &id, &id, now_ms()).body());
        let started = Instant::now();
        assert!(connection.send(&request).await.contains("accepted"));
        times.push(millis_since(started));
    }
    median(times)
}
