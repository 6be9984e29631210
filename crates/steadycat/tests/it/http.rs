use serde_json::json;
use steadycat_core::Time;
use steadycat_revenuecat::signature::{HEADER, SigningSecret};
use steadycat_testkit::{ADMIN_KEY, DAY_MS, SIGNING_SECRET, TestDatabase, Webhook, now_ms, on_both_databases};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::served::{Served, answer, purchase, refusal, steadycat};

on_both_databases!(async a_purchase_shows_under_every_alias, an_operator_finds_and_reprocesses_failures);

async fn a_purchase_shows_under_every_alias(database: &TestDatabase) {
    let served = Served::start(database);
    let now = now_ms();
    let event = Webhook::new("INITIAL_PURCHASE", "e1", "user 1", now).with("aliases", vec!["$RCAnonymousID:a/b"]);
    let (first, second) = tokio::join!(answer(served.signed(event.body())), answer(served.signed(event.body())));
    let mut outcomes = [first, second].map(|(status, body)| format!("{status} {}", body["outcome"]));
    outcomes.sort();
    assert_eq!(outcomes, [r#"200 "accepted""#, r#"200 "duplicate""#]);
    served.settled().await;

    let time = |millis| Time::from_millis(now + millis).to_string();
    let access = json!({"active": true, "expires_at": time(30 * DAY_MS + DAY_MS / 4), "reason": "subscribed"});
    assert_eq!(answer(served.get("/v1/customers/user%201/entitlements/pro")).await, (200, access.clone()));
    let version = answer(served.get("/v1/customers/user%201")).await.1["version"].as_i64().unwrap();
    assert!((now * 1000..1 << 53).contains(&version));
    let customer = json!({
        "id": "user 1", "aliases": ["$RCAnonymousID:a/b", "user 1"], "environment": "production", "version": version,
        "entitlements": {"pro": access}, "balances": {},
        "subscriptions": [{
            "store": "app_store", "original_transaction_id": "user 1-subscription", "product_id": "monthly",
            "next_product_id": null, "entitlements": ["pro"], "active": true, "expires_at": access["expires_at"],
            "reason": "subscribed", "period_starts_at": time(0), "period_ends_at": time(30 * DAY_MS),
            "will_renew": true, "billing_issue": false, "family_shared": false,
        }],
    });
    assert_eq!(answer(served.get("/v1/customers/%24RCAnonymousID%3Aa%2Fb")).await, (200, customer));

    let none = (200, json!({"active": false, "expires_at": null, "reason": "no_purchase"}));
    for path in
        ["user%201/entitlements/pro?environment=sandbox", "user%201/entitlements/gold", "%00'--/entitlements/pro"]
    {
        assert_eq!(answer(served.get(&format!("/v1/customers/{path}"))).await, none);
    }
    assert_eq!(refusal(served.get("/v1/customers/USER%201")).await, "404 unknown-customer");
}

async fn an_operator_finds_and_reprocesses_failures(database: &TestDatabase) {
    let served = Served::start(database);
    let broken = |user| purchase(user).with("expiration_at_ms", "soon");
    served.deliver(&[broken("A"), purchase("B"), broken("C")]).await;

    let page = answer(served.admin("/v1/events?only=failed&limit=1")).await.1;
    assert_eq!(
        (&page["items"][0]["id"], &page["items"][0]["reason"]),
        (&json!("bought-by-C"), &json!("malformed_event"))
    );
    let page =
        answer(served.admin(&format!("/v1/events?only=failed&after={}", page["next"].as_str().unwrap()))).await.1;
    assert_eq!((&page["items"][0]["id"], &page["next"]), (&json!("bought-by-A"), &json!(null)));
    let event = answer(served.admin("/v1/events/bought-by-A")).await.1;
    assert!(
        event["body"].as_str().unwrap().contains("soon")
            && event["detail"].as_str().unwrap().contains("expiration_at_ms")
    );

    let post = |path| served.client.post(served.url(path)).bearer_auth(ADMIN_KEY);
    assert_eq!(answer(post("/v1/failed-events/reprocess")).await, (202, json!({"queued": 2})));
    assert_eq!(answer(post("/v1/events/bought-by-B/reprocess")).await, (202, json!({"queued": 1})));
    assert_eq!(refusal(post("/v1/events/nothing/reprocess")).await, "404 unknown-event");
    let counts = served.settled().await;
    assert_eq!([&counts["accepted"], &counts["processed"], &counts["failed"]], [3, 1, 2]);
}

#[tokio::test]
async fn each_credential_that_is_set_is_enforced() {
    let database = TestDatabase::sqlite();
    let served = Served::run(steadycat(&database).arg("serve").env("STEADYCAT_WEBHOOK_AUTHORIZATION", "Basic abc"));
    let body = purchase("A").body();
    let signed = |secret, skew: i64| {
        let signature = SigningSecret::new(secret).sign(body.as_bytes(), now_ms() / 1000 + skew);
        served.unsigned(&*body).header("authorization", "Basic abc").header(HEADER, signature)
    };
    let cases = [
        (served.signed(&*body), "401 wrong-authorization"),
        (served.signed(&*body).header("authorization", "Basic abcd"), "401 wrong-authorization"),
        (served.unsigned(&*body).header("authorization", "Basic abc"), "401 missing-signature"),
        (served.unsigned(&*body).header("authorization", "Basic abc").header(HEADER, "t=x"), "401 malformed-signature"),
        (signed("another secret", 0), "401 wrong-signature"),
        (signed(SIGNING_SECRET, -400), "401 expired-signature"),
        (signed(SIGNING_SECRET, 400), "401 expired-signature"),
        (served.client.get(served.url("/v1/customers/A")), "401 wrong-key"),
        (served.client.get(served.url("/v1/customers/A")).bearer_auth(""), "401 wrong-key"),
        (served.get("/v1/status"), "403 admin-key-required"),
        (served.admin("/v1/customers/A"), "404 unknown-customer"),
    ];
    for (request, expected) in cases {
        assert_eq!(refusal(request).await, expected);
    }
    assert_eq!(served.settled().await["accepted"], 0);
    assert_eq!(answer(signed(SIGNING_SECRET, -200)).await, (200, json!({"outcome": "accepted"})));
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause() {
    let database = TestDatabase::sqlite();
    let served = Served::start(&database);
    let padded = |bytes: usize| Some(purchase("A").body()).map(|body| " ".repeat(bytes - body.len()) + &body).unwrap();
    let cases = [
        (served.signed("<html>"), "400 not-json"),
        (served.signed("{}"), "400 no-event"),
        (served.signed(purchase("A").without("id").body()), "400 no-event-id"),
        (served.signed(purchase("A").without("type").body()), "400 no-event-type"),
        (served.signed("[".repeat(500_000)), "400 nested-too-deep"),
        (served.signed(padded((1 << 20) + 1)), "413 body-too-large"),
        (served.get("/v1/customers/A?environment=staging"), "400 invalid-parameter"),
        (served.get("/v1/customers/%FF"), "400 invalid-parameter"),
        (served.get("/webhooks/revenuecat"), "405 method-not-allowed"),
        (served.get("/v2"), "404 unknown-route"),
    ];
    for (request, expected) in cases {
        assert_eq!(refusal(request).await, expected);
    }
    assert_eq!(served.unsigned("{}").send().await.unwrap().headers()["connection"], "close");
    assert_eq!(answer(served.signed(padded(1 << 20))).await.0, 200);
    assert_eq!(
        answer(served.signed(&b"{\"event\":{\"id\":\"x\",\"type\":\"RENEWAL\",\"price\":1e999,\"a\":\"\xff\"}}"[..]))
            .await
            .0,
        200
    );
    assert_eq!(served.settled().await["accepted"], 2);
}

#[tokio::test]
async fn slow_clients_are_cut_off_and_hold_nobody_up() {
    let database = TestDatabase::sqlite();
    let served = Served::start(&database);
    let stall = async |start: &str| {
        let mut stream = TcpStream::connect(served.process.address).await.unwrap();
        stream.write_all(start.as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        reply
    };
    let head = format!("POST /webhooks/revenuecat HTTP/1.1\r\nhost: x\r\n{HEADER}: t=1\r\ncontent-length: 9\r\n\r\n{{");
    let events = [purchase("A")];
    let (mid_head, mid_body, ()) = tokio::join!(stall("POST /webhooks"), stall(&head), served.deliver(&events));
    assert!(!mid_head.contains("200") && mid_body.starts_with("HTTP/1.1 408"), "{mid_head}{mid_body}");
}

#[tokio::test]
async fn the_openapi_document_lists_each_route_and_the_key_that_it_really_needs() {
    let database = TestDatabase::sqlite();
    let served = Served::start(&database);
    let document = answer(served.client.get(served.url("/openapi.json"))).await.1;
    assert!(document["paths"]["/v1/customers/{id}/entitlements/{key}"]["get"].is_object());
    for (path, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/v1")) {
        for (method, operation) in methods.as_object().unwrap() {
            let request = || served.client.request(method.to_uppercase().parse().unwrap(), served.url(path));
            assert_eq!(refusal(request()).await, "401 wrong-key", "{path}");
            let forbidden = answer(request().bearer_auth(steadycat_testkit::API_KEY)).await.0 == 403;
            assert_eq!(forbidden, operation["security"][0]["admin_key"].is_array(), "{path}");
        }
    }
}
