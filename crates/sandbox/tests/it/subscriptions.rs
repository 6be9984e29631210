use serde_json::{Value, json};
use steadycat_sandbox::{Clock, Environment, Interval, World};

use crate::support::{START, column, day, day_of, outline, play, truth, world, world_reading};

/// Each event as `TYPE(reason)@day`, currency aside, and the day on which `pro` ends.
#[track_caller]
fn check(store: &str, steps: &str, expected_events: &str, expected_end: Option<i64>) -> Vec<Value> {
    let mut world = world();
    let mut events = play(&mut world, "a", &format!("purchase product=pro_monthly store={store}{steps}"));
    events.retain(|event| event["type"] != "VIRTUAL_CURRENCY_TRANSACTION");
    assert_eq!(events[0]["type"], "INITIAL_PURCHASE");
    assert_eq!(outline(&events[1..]), expected_events);
    let end = truth(&world, "a").entitlements.get("pro").map(|access| access.expires_at.unwrap().as_millisecond());
    assert_eq!(end.map(|end| day_of(&end.into())), expected_end);
    events
}

#[test]
fn renews_by_itself_and_the_app_store_charges_early() {
    let play = check("play_store", "; wait 61d", "RENEWAL@30 RENEWAL@60", Some(90));
    assert_eq!(play[2]["product_id"], "pro_monthly:monthly");
    assert_eq!(play[2]["transaction_id"], format!("{}..1", play[0]["transaction_id"].as_str().unwrap()));

    let apple = check("app_store", "; wait 29d 20h", "RENEWAL@29", Some(60));
    assert_eq!(apple[1]["purchased_at_ms"], day(30).as_millisecond());
    assert_eq!(apple[1]["original_transaction_id"], apple[0]["transaction_id"]);
}

#[test]
fn a_trial_is_free_and_converts() {
    let events = check("stripe", " trial=true; renew; renew", "RENEWAL@7 RENEWAL@37", Some(67));
    assert_eq!(column(&events, "period_type"), json!(["TRIAL", "NORMAL", "NORMAL"]));
    assert_eq!(column(&events, "price"), json!([0.0, 9.99, 9.99]));
    assert_eq!(column(&events, "is_trial_conversion"), json!([null, true, false]));
}

#[test]
fn cancelling_keeps_access_to_the_end_of_the_period() {
    check("app_store", "; cancel; wait 29d", "CANCELLATION(UNSUBSCRIBE)@0", Some(30));
    check("app_store", "; expire", "CANCELLATION(UNSUBSCRIBE)@0 EXPIRATION(UNSUBSCRIBE)@30", None);
    check(
        "play_store",
        "; cancel; uncancel; renew",
        "CANCELLATION(UNSUBSCRIBE)@0 UNCANCELLATION@0 RENEWAL@30",
        Some(60),
    );
    check("stripe", "; cancel; uncancel; renew", "CANCELLATION(UNSUBSCRIBE)@0 RENEWAL@30", Some(60));
    check("stripe", "; terminate", "CANCELLATION(DEVELOPER_INITIATED)@0 EXPIRATION(DEVELOPER_INITIATED)@0", None);
}

#[test]
fn coming_back_is_a_renewal_only_on_the_app_store() {
    let steps = |store| format!("; expire; wait 5d; purchase product=pro_monthly store={store}");
    let lapse = "CANCELLATION(UNSUBSCRIBE)@0 EXPIRATION(UNSUBSCRIBE)@30";
    let apple = check("app_store", &steps("app_store"), &format!("{lapse} RENEWAL@35"), Some(65));
    let play = check("play_store", &steps("play_store"), &format!("{lapse} INITIAL_PURCHASE@35"), Some(65));
    assert_eq!(apple[3]["original_transaction_id"], apple[0]["original_transaction_id"]);
    assert_ne!(play[3]["original_transaction_id"], play[0]["original_transaction_id"]);
}

const FAILURE: &str = "BILLING_ISSUE@30 CANCELLATION(BILLING_ERROR)@30";

#[test]
fn a_failure_without_grace_ends_access_and_recovery_restarts_the_cycle() {
    let lapsed = format!("{FAILURE} EXPIRATION(BILLING_ERROR)@30");
    let events = check("app_store", "; fail_billing", &lapsed, None);
    assert_eq!(events[1]["event_timestamp_ms"], events[3]["event_timestamp_ms"]);
    check("app_store", "; fail_billing; wait 5d; recover", &format!("{lapsed} RENEWAL@35"), Some(65));
    check("play_store", "; decline_card; recover; renew", "RENEWAL@30", Some(60));
}

#[test]
fn grace_keeps_access_and_recovery_within_it_keeps_the_cycle() {
    let events = check("play_store", "; fail_billing grace=7d; wait 3d", FAILURE, Some(37));
    assert_eq!(day_of(&events[1]["grace_period_expiration_at_ms"]), 37);
    assert_eq!(day_of(&events[2]["expiration_at_ms"]), 30);
    check("play_store", "; fail_billing grace=7d; wait 3d; recover", &format!("{FAILURE} RENEWAL@33"), Some(60));
    check("play_store", "; fail_billing grace=7d; wait 99d", &format!("{FAILURE} EXPIRATION(BILLING_ERROR)@37"), None);
}

#[test]
fn stripe_folds_grace_into_the_expiry_and_renews_at_zero_while_past_due() {
    let events = check("stripe", "; fail_billing grace=7d", FAILURE, Some(37));
    assert_eq!(events[1]["grace_period_expiration_at_ms"], Value::Null);
    assert_eq!(day_of(&events[1]["expiration_at_ms"]), 37);

    let expected = "RENEWAL@30 BILLING_ISSUE@30 RENEWAL@60 RENEWAL@61";
    let events = check("stripe", "; fail_billing past_due=true; wait 31d; recover", expected, Some(90));
    assert_eq!(column(&events, "price"), json!([9.99, 0.0, 0.0, 0.0, 9.99]));
}

#[test]
fn a_refund_ends_access_at_once_and_can_be_reversed() {
    let refund = "CANCELLATION(CUSTOMER_SUPPORT)@3";
    let events = check("play_store", "; wait 3d; refund; wait 60d", refund, None);
    assert_eq!((&events[1]["price"], day_of(&events[1]["expiration_at_ms"])), (&json!(-9.99), 3));
    check("app_store", "; wait 3d; refund; wait 1d; reverse_refund", &format!("{refund} REFUND_REVERSED@4"), Some(30));
    check("app_store", "; wait 3d; refund; wait 40d; reverse_refund", &format!("{refund} REFUND_REVERSED@43"), None);

    let mut world = world_reading("expiration_after_refund");
    let events = play(&mut world, "a", "purchase product=pro_monthly; refund");
    assert_eq!(column(&events, "type"), json!(["INITIAL_PURCHASE", "CANCELLATION", "EXPIRATION"]));
}

#[test]
fn a_pause_starts_at_the_end_of_the_period() {
    let paused = "SUBSCRIPTION_PAUSED@0 EXPIRATION(SUBSCRIPTION_PAUSED)@30";
    let events = check("play_store", "; pause length=14d; wait 29d", "SUBSCRIPTION_PAUSED@0", Some(30));
    assert_eq!(day_of(&events[1]["auto_resume_at_ms"]), 44);
    check("play_store", "; pause length=14d; wait 40d", paused, None);
    check("play_store", "; pause length=14d; wait 45d", &format!("{paused} RENEWAL@44"), Some(74));
    check("play_store", "; pause length=14d; wait 32d; resume", &format!("{paused} RENEWAL@32"), Some(62));
}

#[test]
fn an_extension_moves_the_renewal() {
    check("play_store", "; extend by=5d; wait 36d", "SUBSCRIPTION_EXTENDED@0 RENEWAL@35", Some(65));
}

#[test]
fn each_store_changes_product_at_once_in_its_own_way() {
    let upgrade = "; wait 15d; change_product to=premium_monthly";
    let apple = check("app_store", upgrade, "PRODUCT_CHANGE@15 RENEWAL@15", Some(45));
    assert_eq!(
        (&apple[1]["product_id"], &apple[1]["new_product_id"]),
        (&json!("pro_monthly"), &json!("premium_monthly"))
    );

    let play = check("play_store", upgrade, "PRODUCT_CHANGE@15 INITIAL_PURCHASE@15", Some(52));
    assert_eq!((play[1].get("new_product_id"), day_of(&play[1]["expiration_at_ms"])), (None, 15));
    assert_ne!(play[2]["original_transaction_id"], play[0]["original_transaction_id"]);

    let stripe = check("stripe", upgrade, "PRODUCT_CHANGE@15 RENEWAL@15", Some(30));
    assert_eq!((&stripe[2]["purchased_at_ms"], &stripe[2]["price"]), (&stripe[0]["purchased_at_ms"], &json!(5.0)));
}

#[test]
fn a_deferred_change_keeps_the_old_entitlements_until_the_period_ends() {
    let mut world = world();
    let steps = "purchase product=premium_monthly store=play_store; change_product to=pro_monthly; wait 29d";
    let before = play(&mut world, "a", steps);
    assert!(truth(&world, "a").is_active("premium"));

    let renewal = play(&mut world, "a", "renew").pop().unwrap();
    assert_eq!((&renewal["type"], &renewal["entitlement_ids"]), (&json!("RENEWAL"), &json!(["pro"])));
    assert_ne!(renewal["original_transaction_id"], before[0]["original_transaction_id"]);
    assert_eq!(truth(&world, "a").entitlements.keys().collect::<Vec<_>>(), ["pro"]);
}

#[test]
fn an_entitlement_lasts_as_long_as_its_longest_grantor() {
    let mut world = world();
    play(&mut world, "a", "purchase product=lifetime; purchase product=pro_monthly; expire");
    assert_eq!(truth(&world, "a").entitlements["pro"].expires_at, None);
    play(&mut world, "a", "refund product=lifetime");
    assert!(!truth(&world, "a").is_active("pro"));
}

#[test]
fn promotional_grants_end_by_time_or_revocation() {
    let mut world = world();
    let events = play(&mut world, "a", "grant entitlement=pro length=3d; grant entitlement=premium length=9d; wait 4d");
    assert_eq!(column(&events, "type"), json!(["NON_RENEWING_PURCHASE", "NON_RENEWING_PURCHASE", "EXPIRATION"]));
    assert_eq!((&events[0]["store"], events[0].get("app_id")), (&json!("PROMOTIONAL"), None));
    assert_eq!(truth(&world, "a").entitlements.keys().collect::<Vec<_>>(), ["premium"]);

    let events = play(&mut world, "a", "revoke entitlement=premium; wait 9d");
    assert_eq!(column(&events, "cancel_reason"), json!(["DEVELOPER_INITIATED"]));
    assert!(truth(&world, "a").entitlements.is_empty());
}

#[test]
fn environments_stay_apart() {
    let mut world = world();
    let events = play(&mut world, "a", "purchase product=pro_annual environment=sandbox");
    assert_eq!(events[0]["environment"], "SANDBOX");
    assert!(world.truth("a", Environment::Sandbox).is_active("pro"));
    assert!(!truth(&world, "a").is_active("pro"));
}

#[test]
fn actions_at_one_instant_get_rising_timestamps() {
    let events = play(&mut world(), "a", "purchase product=pro_monthly; cancel; uncancel");
    let start = START.as_millisecond();
    assert_eq!(column(&events, "event_timestamp_ms"), json!([start, start + 1, start + 2]));
}

#[test]
fn a_running_clock_keeps_its_offset() {
    let mut world = World::new(1, Clock::REAL_TIME);
    assert_eq!(play(&mut world, "a", "purchase product=pro_monthly; wait 31d").len(), 2);
    let ahead = Interval::between(jiff::Timestamp::now(), world.clock().now());
    assert!(ahead > Interval::days(30) && ahead < Interval::days(32), "{ahead}");
}
