use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use reqwest::Method;
use serde_json::{Value, json};
use steadycat_sandbox::{ApiConfig, Environment, Permission};

use crate::lifecycles::populated;
use crate::support::{ANONYMOUS, Answer, Served, column, day, day_ms, row, send, truth};

async fn v1(served: &Served, user: &str) -> Answer {
    send(served.request(Method::GET, &format!("/v1/subscribers/{user}"), ApiConfig::V1_KEY)).await
}

#[tokio::test]
async fn both_versions_agree_with_the_truth_on_random_lifecycles() {
    let (world, _) = populated(4, 60);
    let served = Served::start(world.clone()).await;
    served.sandbox.api_config().rate_limits = None;
    served.sandbox.api_config().max_page_size = NonZeroUsize::MIN;

    let customers = served.all("/customers").await;
    let originals: BTreeSet<_> = world.user_ids().map(|id| truth(&world, id).aliases.remove(0)).collect();
    assert_eq!(customers.len(), originals.len());
    for user in &originals {
        let mut in_either = BTreeSet::new();
        for environment in [Environment::Production, Environment::Sandbox] {
            let mut held = served.all(&format!("/customers/{user}/subscriptions?environment={environment}")).await;
            held.extend(served.all(&format!("/customers/{user}/purchases?environment={environment}")).await);
            let mut active = BTreeSet::new();
            for purchase in held.iter().filter(|held| held["gives_access"] == true || held["status"] == "owned") {
                let entitlements = served.follow(purchase["entitlements"].clone()).await;
                active.extend(entitlements.iter().map(|found| found["lookup_key"].as_str().unwrap().to_owned()));
            }
            assert_eq!(active, world.truth(user, environment).entitlements.into_keys().collect(), "{user}");
            in_either.extend(active);
        }
        assert_eq!(served.all(&format!("/customers/{user}/active_entitlements")).await.len(), in_either.len());
        assert_eq!(
            column(&served.all(&format!("/customers/{user}/aliases")).await, "id"),
            json!(truth(&world, user).aliases)
        );

        let body = v1(&served, user).await.body;
        let unexpired = |end: &Value| end.is_null() || end.as_str() > body["request_date"].as_str();
        let entitlements = body["subscriber"]["entitlements"].as_object().unwrap().iter();
        let active = entitlements.filter(|(_, found)| unexpired(&found["expires_date"])).map(|(key, _)| key.clone());
        assert_eq!(active.collect::<BTreeSet<_>>(), in_either, "{user}");
    }
}

#[tokio::test]
async fn subscriptions_show_their_standing() {
    let cases = [
        (" trial=true", "trialing", "will_renew", true),
        ("; cancel", "active", "will_not_renew", true),
        ("; wait 29d 23h", "active", "has_already_renewed", true),
        ("; change_product to=pro_annual", "active", "will_change_product", true),
        ("; fail_billing grace=3d", "in_grace_period", "will_renew", true),
        ("; fail_billing", "in_billing_retry", "will_renew", false),
        (" store=play_store; pause length=9d", "active", "will_pause", true),
        (" store=play_store; pause length=9d; wait 31d", "paused", "will_renew", false),
        ("; refund", "expired", "will_not_renew", false),
    ];
    for (steps, status, renewal, access) in cases {
        let served = Served::after(&format!("purchase product=pro_monthly{steps}")).await;
        let found = &served.all("/customers/a/subscriptions").await[0];
        let shown = json!([found["status"], found["auto_renewal_status"], found["gives_access"]]);
        assert_eq!(shown, json!([status, renewal, access]), "{steps}");
    }
}

#[tokio::test]
async fn after_an_early_charge_the_top_level_is_still_the_running_period() {
    let served = Served::after("wait 0s").await;
    let events = served.play("a", "purchase product=pro_monthly trial=true; wait 6d 20h; cancel");
    let found = served.subscription().await;
    assert_eq!(
        row(&found, "status store_subscription_identifier current_period_ends_at ends_at"),
        json!(["trialing", events[0]["transaction_id"], day_ms(7), day_ms(37)])
    );
    let next = json!({
        "status": "active",
        "auto_renewal_status": "will_not_renew",
        "store_subscription_identifier": events[1]["transaction_id"],
        "current_period_starts_at": day_ms(7),
        "current_period_ends_at": day_ms(37),
    });
    assert_eq!(found["pending_changes"], next);

    served.play("a", "wait 4h");
    assert_eq!(row(&served.subscription().await, "status pending_changes"), json!(["active", null]));
}

#[tokio::test]
async fn a_waiting_change_shows_only_what_will_differ() {
    let served = Served::after("purchase product=pro_monthly; change_product to=pro_annual").await;
    let mut pending = served.subscription().await["pending_changes"].take();
    pending["product"] = pending["product"]["store_identifier"].take();
    let next = json!({
        "product": "pro_annual",
        "auto_renewal_status": "will_renew",
        "current_period_starts_at": day_ms(30),
        "current_period_ends_at": day_ms(395),
    });
    assert_eq!(pending, next);
}

#[tokio::test]
async fn what_has_expired_or_been_refunded_lists_no_entitlements() {
    for (steps, listed) in [("cancel", json!(["pro"])), ("expire", json!([])), ("refund", json!([]))] {
        let served = Served::after(&format!("purchase product=pro_monthly; {steps}")).await;
        assert_eq!(served.subscription().await["entitlements"], listed, "{steps}");
    }
    let served = Served::after("purchase product=lifetime; refund").await;
    assert_eq!(served.all("/customers/a/purchases").await[0]["entitlements"]["items"], json!([]));
}

#[tokio::test]
async fn only_transactions_show_the_end_of_grace() {
    let served = Served::after("purchase product=pro_monthly; renew; fail_billing grace=3d").await;
    let subscription = &served.all("/customers/a/subscriptions").await[0];
    assert_eq!(subscription["ends_at"], day(60).as_millisecond());
    let transactions =
        served.all(&format!("/subscriptions/{}/transactions", subscription["id"].as_str().unwrap())).await;
    assert_eq!(
        column(&transactions, "effective_expiration_date"),
        json!([30, 63].map(|days| day(days).as_millisecond()))
    );
    assert_eq!(transactions[1]["id"], subscription["store_subscription_identifier"]);
}

#[tokio::test]
async fn keys_projects_and_permissions_are_checked() {
    let served = Served::after("purchase product=lifetime").await;
    let cases = [
        ("proj_sandbox", "sk_wrong", (401, "authentication_error")),
        ("proj_sandbox", ApiConfig::V1_KEY, (401, "authentication_error")),
        ("proj_other", ApiConfig::V2_KEY, (404, "resource_missing")),
    ];
    for (project, key, expected) in cases {
        let request = served.request(Method::GET, &format!("/v2/projects/{project}/customers/a"), key);
        assert_eq!(send(request).await.error(), expected);
    }
    let answer = send(served.request(Method::GET, "/v1/subscribers/a", ApiConfig::V2_KEY)).await;
    assert_eq!((answer.status, answer.body["code"].is_number()), (401, true));

    served.sandbox.api_config().permissions = [Permission::WriteCustomers, Permission::ReadEntitlements].into();
    assert_eq!(served.get("/customers/a").await.status, 200);
    assert_eq!(served.get("/customers/a/purchases").await.error(), (403, "authorization_error"));
    assert_eq!(served.get("/entitlements?expand=items.product").await.error(), (403, "authorization_error"));
}

#[tokio::test]
async fn bad_requests_get_revenuecats_errors() {
    let served = Served::after("purchase product=lifetime").await;
    for path in ["/customers/b", "/subscriptions/sub1", "/entitlements/pro", "/offerings"] {
        assert_eq!(served.get(path).await.error(), (404, "resource_missing"), "{path}");
    }
    for query in ["?limit=x", "?starting_after=b", "/a?expand=x", "/a/purchases?environment=SANDBOX"] {
        assert_eq!(served.get(&format!("/customers{query}")).await.error(), (400, "parameter_error"), "{query}");
    }
    assert_eq!(served.post("/customers", json!({ "id": "a" })).await.error(), (409, "resource_already_exists"));
    assert_eq!(served.post("/customers", json!({ "id": "a b" })).await.error(), (400, "parameter_error"));
    assert_eq!(
        send(served.v2(Method::POST, "/customers").body(r#"{"id":"b"}"#)).await.error(),
        (400, "invalid_request")
    );
}

#[tokio::test]
async fn the_customer_list_keeps_its_place_through_merges_and_deletions() {
    let served = Served::after("set_attribute name=$email value=a@example.com").await;
    for user in [ANONYMOUS, "b", "c"] {
        served.play(user, "purchase product=lifetime");
    }
    let first_page = served.get("/customers?limit=2").await.body;
    served.play(ANONYMOUS, "login to=a");
    assert_eq!(send(served.v2(Method::DELETE, "/customers/b")).await.status, 200);
    assert_eq!(column(&served.follow(first_page).await, "id"), json!(["a", ANONYMOUS, "c"]));
    assert_eq!(column(&served.all("/customers?search=a@example.com").await, "id"), json!(["a"]));

    served.sandbox.api_config().next_page_origin = "http://127.0.0.1:9".into();
    let next_page = &served.get("/customers?limit=0").await.body["next_page"];
    assert_eq!(next_page, "http://127.0.0.1:9/v2/projects/proj_sandbox/customers?limit=0&starting_after=a");
}

#[tokio::test]
async fn v1_creates_the_customers_that_it_is_asked_for() {
    let served = Served::after("wait 1d").await;
    assert_eq!([v1(&served, "b").await.status, v1(&served, "b").await.status], [201, 200]);
    assert_eq!(served.get("/customers/b").await.status, 200);
}

#[tokio::test]
async fn grants_and_attributes_can_be_written() {
    let served = Served::after("purchase product=coins_100").await;
    let pro = served.all("/entitlements?expand=items.product").await.remove(0);
    assert_eq!(pro["products"]["items"].as_array().unwrap().len(), 20);
    assert_eq!(pro["state"], "active");

    for days in [5, 9] {
        let grant = json!({ "entitlement_id": pro["id"], "expires_at": day(days).as_millisecond() });
        let answer = served.post("/customers/a/actions/grant_entitlement", grant).await;
        assert_eq!(answer.body["active_entitlements"]["items"][0]["expires_at"], day(5).as_millisecond());
    }
    served.post("/customers/a/actions/revoke_granted_entitlement", json!({ "entitlement_id": pro["id"] })).await;
    assert!(truth(&served.sandbox.world(), "a").entitlements.is_empty());

    served.post("/customers/a/attributes", json!({ "attributes": [{ "name": "team", "value": "red" }] })).await;
    assert_eq!(served.get("/customers/a?expand=attributes").await.body["attributes"]["items"][0]["value"], "red");
}

#[tokio::test]
async fn currency_transactions_are_atomic_and_idempotent() {
    let served = Served::after("purchase product=starter_pack").await;
    let transact = |key: &str, adjustments: Value| {
        let request = served.v2(Method::POST, "/customers/a/virtual_currencies/transactions");
        send(request.header("Idempotency-Key", key).json(&json!({ "adjustments": adjustments })))
    };
    assert_eq!(transact("k", json!({ "CRD": -1, "GEM": i64::MIN })).await.error(), (422, "unprocessable_entity_error"));
    for _ in 0..2 {
        assert_eq!(transact("k", json!({ "CRD": -50, "GEM": -5 })).await.body["items"][0]["balance"], 150);
    }
    assert_eq!(transact("k", json!({ "CRD": -1 })).await.error(), (409, "idempotency_error"));
    assert_eq!(column(&served.all("/customers/a/virtual_currencies").await, "balance"), json!([150]));
    let with_empty = served.all("/customers/a/virtual_currencies?include_empty_balances=true").await;
    assert_eq!(column(&with_empty, "balance"), json!([150, 0]));
}
