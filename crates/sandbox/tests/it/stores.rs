use serde_json::json;

use crate::support::{START, Served, column, day_ms, outline, play, purchase_events, row, truth, world};

const STANDING: &str = "status gives_access pending_payment";

#[test]
fn web_billing_ids_end_in_the_second_that_the_period_starts() {
    let events = purchase_events("", "purchase product=pro_monthly store=rc_billing; renew");
    let id = |index: usize| events[index]["transaction_id"].as_str().unwrap().split_once("..").unwrap();
    assert_eq!((&id(0).0[..5], id(0).1, id(1)), ("txRcb", "1800000000", (id(0).0, "1802592000")));
    assert_eq!(events[0]["store"], "RC_BILLING");
}

#[tokio::test]
async fn each_store_gives_up_collecting_in_its_own_time() {
    let cases = [("", "rc_billing", 30), ("", "play_store", 60), ("short_play_retry", "play_store", 30)];
    for (readings, store, days) in cases {
        let steps = format!("purchase product=pro_monthly store={store}; fail_billing; wait {}d", days - 1);
        let served = Served::reading(readings, &steps).await;
        assert_eq!(row(&served.subscription().await, "store status"), json!([store, "in_billing_retry"]));
        assert!(served.play("a", "wait 1d").is_empty());
        assert_eq!(served.subscription().await["status"], "expired");
    }
}

#[tokio::test]
async fn a_commitment_plan_bills_monthly_under_its_own_id() {
    let served = Served::after("wait 0s").await;
    let events = served.play("a", "purchase product=pro_annual commitment=true; renew");
    let shown = row(&events[1], "product_id price expiration_at_ms entitlement_ids");
    assert_eq!(shown, json!(["pro_annual:monthly", 6.67, day_ms(60), ["pro"]]));

    let product =
        served.get(&format!("/products/{}", served.subscription().await["product_id"].as_str().unwrap())).await;
    assert_eq!(product.body["store_identifier"], "pro_annual:monthly");
    assert_eq!(served.transactions().await[0]["product_store_identifier"], "pro_annual:monthly");
}

#[tokio::test]
async fn a_temporary_grant_shows_only_in_active_entitlements_and_lasts_a_day() {
    let served = Served::after("wait 0s").await;
    let event = served.play("a", "temporary_grant product=pro_monthly").remove(0);
    let expected = json!({
        "type": "TEMPORARY_ENTITLEMENT_GRANT",
        "id": event["id"],
        "event_timestamp_ms": START.as_millisecond(),
        "app_id": "app1a2b3c4d01",
        "app_user_id": "a",
        "store": "APP_STORE",
    });
    assert_eq!(event, expected);
    assert_eq!(served.active_entitlements().await, json!([day_ms(1)]));
    assert!(served.all("/customers/a/subscriptions").await.is_empty());
    assert_eq!(served.access_and_coverage(), json!([true, false]));

    assert!(served.play("a", "wait 24h").is_empty());
    assert_eq!(served.access_and_coverage(), json!([false, true]));
}

#[test]
fn a_confirmed_purchase_replaces_its_temporary_grant() {
    let mut world = world();
    let temporary = |world: &_| (truth(world, "a").temporary_grant, truth(world, "a").entitlements["pro"].temporary);
    play(&mut world, "a", "temporary_grant product=pro_monthly store=play_store confirmed_after=2h; wait 1h");
    assert_eq!(temporary(&world), (true, true));
    let events = play(&mut world, "a", "wait 1h");
    assert_eq!(row(&events[0], "type store"), json!(["INITIAL_PURCHASE", "PLAY_STORE"]));
    assert_eq!(temporary(&world), (false, false));

    play(&mut world, "a", "temporary_grant product=lifetime");
    assert_eq!(temporary(&world), (true, false));
}

#[tokio::test]
async fn a_price_increase_needs_consent() {
    let asked = "purchase product=pro_monthly store=play_store; raise_price";
    assert_eq!(
        Served::after(asked).await.subscription().await["auto_renewal_status"],
        "requires_price_increase_consent"
    );

    let agreed = purchase_events("", &format!("{asked}; consent; renew"));
    assert_eq!(outline(&agreed[1..]), "PRICE_INCREASE_CONSENT_REQUIRED@0 PRICE_INCREASE_CONSENT_APPROVED@0 RENEWAL@30");
    assert_eq!(column(&agreed, "price"), json!([9.99, null, null, 11.99]));
    assert_eq!(row(&agreed[1], "transaction_id expiration_at_ms"), json!([agreed[0]["transaction_id"], null]));

    let ignored = purchase_events("", &format!("{asked}; wait 40d"));
    assert_eq!(outline(&ignored[2..]), "CANCELLATION(PRICE_INCREASE)@30 EXPIRATION(PRICE_INCREASE)@30");
}

#[tokio::test]
async fn an_unpaid_stripe_subscription_renews_at_zero_without_access_until_it_is_paid() {
    let served = Served::after("purchase product=pro_monthly store=stripe").await;
    let events = served.play("a", "fail_billing unpaid=true; wait 65d");
    let failure = "BILLING_ISSUE@30 CANCELLATION(BILLING_ERROR)@30 EXPIRATION(BILLING_ERROR)@30";
    assert_eq!(outline(&events), format!("{failure} RENEWAL@60 RENEWAL@90"));
    assert_eq!(row(&events[4], "price expiration_at_ms"), json!([0.0, day_ms(120)]));
    assert_eq!(row(&served.subscription().await, STANDING), json!(["in_billing_retry", false, true]));
    assert_eq!(served.access_and_coverage(), json!([false, true]));

    let paid = served.play("a", "recover").remove(0);
    assert_eq!(row(&paid, "type price purchased_at_ms"), json!(["RENEWAL", 9.99, day_ms(90)]));
    assert_eq!(served.access_and_coverage(), json!([true, true]));
}

#[tokio::test]
async fn an_incomplete_stripe_subscription_looks_bought_but_gives_nothing_until_it_is_paid() {
    let served = Served::after("wait 0s").await;
    let events = served.play("a", "purchase product=pro_monthly store=stripe incomplete=true; wait 22h");
    assert_eq!(outline(&events), "INITIAL_PURCHASE@0 BILLING_ISSUE@0 CANCELLATION(BILLING_ERROR)@0");
    assert_eq!(row(&events[0], "price expiration_at_ms"), json!([9.99, day_ms(30)]));
    let found = served.subscription().await;
    assert_eq!(row(&found, STANDING), json!(["incomplete", false, true]));
    assert_eq!(found["total_revenue_in_usd"]["gross"], 0.0);
    assert_eq!(served.access_and_coverage(), json!([false, false]));

    let paid = served.play("a", "recover").remove(0);
    assert_eq!(
        row(&paid, "type price purchased_at_ms expiration_at_ms"),
        json!(["RENEWAL", 9.99, day_ms(0), day_ms(30)])
    );
    assert_eq!(served.access_and_coverage(), json!([true, true]));
}

#[test]
fn an_incomplete_subscription_expires_after_23_hours() {
    let events = purchase_events("", "purchase product=pro_monthly store=stripe incomplete=true; wait 90d");
    assert_eq!(outline(&events[3..]), "EXPIRATION(BILLING_ERROR)@0");
    assert_eq!(events[3]["expiration_at_ms"], START.as_millisecond() + 23 * 3_600_000);
}

#[tokio::test]
async fn play_can_block_renewal_after_a_payment_that_went_through() {
    let served = Served::after("wait 0s").await;
    let events = served.play("a", "purchase product=pro_annual store=play_store renewal_blocked=true; wait 364d");
    assert_eq!(outline(&events), "INITIAL_PURCHASE@0 CANCELLATION(BILLING_ERROR)@0");
    let found = served.subscription().await;
    assert_eq!(row(&found, "status pending_payment auto_renewal_status"), json!(["active", false, "will_not_renew"]));
    assert_eq!(outline(&served.play("a", "wait 1d")), "EXPIRATION(BILLING_ERROR)@365");
}
