use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::json;
use steadycat_sandbox::{Chance, Fault, Interval, RateLimits, Route};

use crate::support::{Served, send, truth};

const SUBSCRIPTIONS: &str = "/customers/a/subscriptions";

#[tokio::test]
async fn each_domain_has_its_own_limit_per_sandbox_minute() {
    let served = Served::after("purchase product=pro_monthly; wait 20s").await;
    served.sandbox.api_config().rate_limits = Some(RateLimits { customer_information: 2, ..RateLimits::default() });

    let headers = served.get(SUBSCRIPTIONS).await.headers;
    assert_eq!(headers["date"], "Fri, 15 Jan 2027 08:00:20 GMT");
    assert_eq!(
        [&headers["revenuecat-rate-limit-current-usage"], &headers["revenuecat-rate-limit-current-limit"]],
        ["1", "2"]
    );
    assert_eq!(served.get("/customers/a").await.status, 200);
    let refused = served.get(SUBSCRIPTIONS).await;
    assert_eq!((refused.error(), refused.headers["retry-after"].to_str().unwrap()), ((429, "rate_limit_error"), "40"));
    assert_eq!(served.get("/products").await.status, 200);

    served.play("a", "wait 40s");
    assert_eq!(served.get(SUBSCRIPTIONS).await.status, 200);
    assert_eq!((served.sandbox.calls()[&Route::ListSubscriptions], served.sandbox.total_calls()), (3, 5));
}

#[tokio::test]
async fn faults_strike_the_next_calls_of_their_route() {
    let served = Served::after("purchase product=pro_monthly").await;
    served.sandbox.add_fault(Fault::RateLimited { retry_after_seconds: 7 }.for_next(1).on(Route::ListSubscriptions));
    served.sandbox.add_fault(Fault::UNAVAILABLE.for_next(2).on(Route::ListSubscriptions));
    assert_eq!(served.get("/customers/a").await.status, 200);
    assert_eq!(served.get(SUBSCRIPTIONS).await.headers["retry-after"], "7");
    for status in [503, 503, 200] {
        assert_eq!(served.get(SUBSCRIPTIONS).await.status, status);
    }
    assert!(served.sandbox.faults().is_empty());
}

#[tokio::test]
async fn a_fault_rate_is_seeded() {
    let failures = async || {
        let served = Served::after("purchase product=pro_monthly").await;
        served.sandbox.add_fault(Fault::UNAVAILABLE.at_rate(Chance::percent(30)));
        let mut failures = Vec::new();
        for call in 0..100 {
            failures.extend((served.get(SUBSCRIPTIONS).await.status == 503).then_some(call));
        }
        failures
    };
    let first = failures().await;
    assert!((15..45).contains(&first.len()));
    assert_eq!(first, failures().await);
}

#[tokio::test]
async fn a_stale_answer_lacks_the_last_minute() {
    let served = Served::after("purchase product=pro_monthly; wait 1d; refund; wait 59s").await;
    served.sandbox.add_fault(Fault::STALE.always());
    assert_eq!(served.all(SUBSCRIPTIONS).await[0]["gives_access"], true);
    served.play("a", "wait 1s");
    assert_eq!(served.all(SUBSCRIPTIONS).await[0]["gives_access"], false);
}

#[tokio::test]
async fn a_slow_answer_is_held_back() {
    let served = Served::after("purchase product=pro_monthly").await;
    served.sandbox.add_fault(Fault::Slow { delay: Interval::millis(60) }.always());
    let start = Instant::now();
    assert_eq!(served.get(SUBSCRIPTIONS).await.status, 200);
    assert!(start.elapsed() >= Duration::from_millis(60));
}

#[tokio::test]
async fn a_write_that_timed_out_was_applied_and_is_safe_to_retry() {
    let served = Served::after("purchase product=coins_100").await;
    served.sandbox.add_fault(Fault::AppliedThenTimedOut { hang: Interval::ZERO }.for_next(1));
    assert_eq!(served.get("/customers/a").await.status, 200);
    for status in [504, 200] {
        let request = served.v2(Method::POST, "/customers/a/virtual_currencies/transactions");
        let request = request.header("Idempotency-Key", "k").json(&json!({ "adjustments": { "CRD": -30 } }));
        assert_eq!(send(request).await.status, status);
        assert_eq!(truth(&served.sandbox.world(), "a").balances["CRD"], 70);
    }
}

#[tokio::test]
async fn a_locked_resource_says_how_long_to_wait() {
    let served = Served::after("purchase product=pro_monthly").await;
    served.sandbox.add_fault(Fault::Locked { backoff_ms: 250 }.for_next(1));
    let answer = served.get(SUBSCRIPTIONS).await;
    assert_eq!(answer.error(), (423, "resource_locked_error"));
    assert_eq!((&answer.body["backoff_ms"], &answer.body["retryable"]), (&json!(250), &json!(true)));
    assert_eq!(served.get(SUBSCRIPTIONS).await.status, 200);
}
