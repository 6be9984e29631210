//! Bounces and complaints, in the shapes that Resend and Postmark document, and the list that they go on.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use serde_json::{Value, json};
use steadycat_standins::SmtpStandIn;
use steadycat_testkit::{TestDatabase, on_both_databases};

use crate::shop::{ONE_EMAIL, Shop, campaign};

on_both_databases!(async the_list_says_whose_suppression_it_is_until_they_are_erased);

const KEY: [u8; 24] = [7; 24];
const PASSWORD: &str = "a-password-for-postmark";

async fn start<'a>(database: &'a TestDatabase) -> Shop<'a> {
    let mut shop = Shop::new(database).await;
    shop.start(&format!(
        "[email]\nresend_secret = 'whsec_{}'\npostmark_password = '{PASSWORD}'",
        BASE64_STANDARD.encode(KEY)
    ))
    .await;
    shop
}

/// Signed as Svix does, which sends a second signature while a secret is being replaced.
async fn from_resend(shop: &Shop<'_>, key: &[u8], age: i64, body: &Value) -> u16 {
    let seconds = shop.sandbox.now().as_second() - age;
    let signature =
        Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(format!("msg_1.{seconds}.{body}")).finalize();
    let signatures = format!("v1,b2xk v1,{}", BASE64_STANDARD.encode(signature.into_bytes()));
    let request =
        shop.request(Method::POST, "/webhooks/resend").header("svix-id", "msg_1").header("svix-timestamp", seconds);
    request.header("svix-signature", signatures).body(body.to_string()).send().await.unwrap().status().as_u16()
}

async fn from_postmark(shop: &Shop<'_>, password: &str, body: &Value) -> u16 {
    let request = shop.request(Method::POST, "/webhooks/postmark").basic_auth("postmark", Some(password));
    request.json(body).send().await.unwrap().status().as_u16()
}

async fn reason(shop: &Shop<'_>, address: &str) -> Value {
    shop.get(&format!("/v1/suppressions?q={address}")).await["items"][0]["reason"].clone()
}

#[tokio::test]
async fn only_a_signed_permanent_bounce_or_complaint_from_resend_suppresses() {
    let database = TestDatabase::sqlite();
    let mut shop = start(&database).await;
    let event = |kind: &str, to: &str, bounce: Value| json!({"type": kind, "created_at": "2026-01-01T12:00:00.000Z", "data": {"email_id": "1", "to": [to], "bounce": bounce}});
    let permanent = json!({"type": "Permanent", "subType": "General", "message": "No such user"});
    let dead = event("email.bounced", "forged@example.com", permanent.clone());
    assert_eq!([from_resend(&shop, &[8; 24], 0, &dead).await, from_resend(&shop, &KEY, 301, &dead).await], [401, 401]);
    assert_eq!(reason(&shop, "forged@example.com").await, json!(null));

    for (kind, address, bounce, expected) in [
        ("email.bounced", "dead@example.com", permanent.clone(), json!("bounce")),
        ("email.bounced", "plain@example.com", json!({"message": "No such user"}), json!("bounce")),
        ("email.bounced", "full@example.com", json!({"type": "Transient", "subType": "MailboxFull"}), json!(null)),
        ("email.bounced", "later@example.com", json!({"type": "Temporary"}), json!(null)),
        ("email.bounced", "x@privaterelay.appleid.com", permanent, json!(null)),
        ("email.complained", "angry@example.com", json!(null), json!("complaint")),
        ("email.delivered", "fine@example.com", json!(null), json!(null)),
    ] {
        let to = format!("Someone <{}>", address.to_uppercase());
        assert_eq!(from_resend(&shop, &KEY, 0, &event(kind, &to, bounce)).await, 200);
        assert_eq!(reason(&shop, address).await, expected, "{address}");
    }
    assert_eq!(
        from_resend(&shop, &KEY, 0, &json!({"type": "domain.created", "data": {"name": "acme.example"}})).await,
        200
    );
    shop.stop().await;
}

#[tokio::test]
async fn only_an_authenticated_hard_bounce_complaint_or_unsubscribe_from_postmark_suppresses() {
    let database = TestDatabase::sqlite();
    let mut shop = start(&database).await;
    let changed = |reason: Value| json!({"RecordType": "SubscriptionChange", "SuppressSending": !reason.is_null(), "SuppressionReason": reason});
    let records = [
        (json!({"RecordType": "Bounce", "Type": "HardBounce", "TypeCode": 1, "Inactive": true}), json!("bounce")),
        (json!({"RecordType": "Bounce", "Type": "SoftBounce", "TypeCode": 4096, "Inactive": false}), json!(null)),
        (json!({"RecordType": "Bounce", "Type": "AutoResponder", "TypeCode": 64}), json!(null)),
        (json!({"RecordType": "SpamComplaint", "Type": "SpamComplaint", "TypeCode": 100_001}), json!("complaint")),
        (changed("ManualSuppression".into()), json!("unsubscribed")),
        (changed(json!(null)), json!(null)),
        (json!({"RecordType": "Delivery"}), json!(null)),
    ];
    for (number, (mut record, expected)) in records.into_iter().enumerate() {
        let address = format!("user{number}@example.com");
        let field = if record["Type"].is_null() { "Recipient" } else { "Email" };
        record[field] = address.as_str().into();
        assert_eq!((from_postmark(&shop, "a guess", &record).await, reason(&shop, &address).await), (401, json!(null)));
        assert_eq!(
            (from_postmark(&shop, PASSWORD, &record).await, reason(&shop, &address).await),
            (200, expected),
            "{record}"
        );
    }
    shop.stop().await;

    shop.start("").await;
    assert_eq!(from_postmark(&shop, "", &json!({"RecordType": "Delivery"})).await, 401);
    shop.stop().await;
}

async fn the_list_says_whose_suppression_it_is_until_they_are_erased(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    shop.start(&campaign(&smtp.url(), "", ONE_EMAIL)).await;
    shop.deliver(&shop.fail_billing(&["leaver"], 7)).await;
    shop.index().await;
    shop.post("/v1/suppressions", json!({"email": "stranger@example.com"})).await;
    shop.wait("1h").await;
    let link = smtp.received.all()[0].header("list-unsubscribe").unwrap();
    let link = link.trim().trim_matches(['<', '>']).replace("https://pay.example", "");
    shop.call(Method::POST, &link, None).await;

    let first = shop.get("/v1/suppressions?limit=2").await;
    let rest = shop.get(&format!("/v1/suppressions?after={}", first["next"].as_str().unwrap())).await["items"].take();
    let mut rows =
        Vec::from_iter(
            first["items"].as_array().unwrap().iter().chain(rest.as_array().unwrap()).map(|it| {
                format!("{} {} {} {}", it["kind"], it["email"], it["customer"], it["reason"]).replace('"', "")
            }),
        );
    rows.sort();
    assert_eq!(
        rows,
        [
            "customer null leaver unsubscribed",
            "email leaver@example.com leaver unsubscribed",
            "unknown null null manual"
        ]
    );
    assert_eq!(shop.get("/v1/suppressions?q=leaver").await["items"].as_array().unwrap().len(), 2);

    shop.post("/v1/suppressions", json!({"email": "stranger@example.com", "reason": "complaint"})).await;
    assert_eq!(reason(&shop, "stranger@example.com").await, "complaint");
    shop.post("/v1/suppressions/lift", json!({"id": first["items"][0]["id"]})).await;
    assert_eq!(reason(&shop, "leaver").await, json!(null));

    // Whether the link is followed before the erasure or after it, nothing leads from the address to the customer.
    shop.post("/v1/suppressions", json!({"customer": "leaver", "reason": "unsubscribed"})).await;
    shop.call(Method::DELETE, "/v1/customers/leaver", None).await;
    shop.call(Method::POST, &link, None).await;
    assert_eq!(database.sql("SELECT count(*) - count(alias) FROM suppressions"), "3");
    shop.stop().await;
}
