use serde_json::{Value, json};

use crate::support::{column, play, truth, world, world_reading};

#[track_caller]
fn check(steps: &str, expected_amounts: &[i64], expected_balance: i64) {
    let mut world = world();
    let events = play(&mut world, "a", steps);
    let amounts: Vec<_> = events.iter().filter_map(|event| event["adjustments"][0]["amount"].as_i64()).collect();
    assert_eq!(amounts, expected_amounts);
    assert_eq!(truth(&world, "a").balances.get("CRD").copied().unwrap_or(0), expected_balance);
}

#[test]
fn payments_grant_in_proportion_to_the_charge() {
    check("purchase product=coins_100 quantity=3", &[300], 300);
    check("purchase product=premium_monthly family_shared=true", &[], 0);
    check("purchase product=pro_monthly store=stripe; wait 15d; change_product to=premium_monthly", &[13], 13);
    check("purchase product=premium_monthly store=stripe; fail_billing past_due=true", &[50, -50], 0);
}

#[test]
fn allowances_expire_and_are_spent_first() {
    let steps =
        "purchase product=coins_100; purchase product=premium_monthly; spend_currency currency=CRD amount=30; expire";
    check(steps, &[100, 50, -20], 100);
}

#[test]
fn a_refund_stops_at_zero_and_its_reversal_returns_what_it_took() {
    let refunded = "purchase product=coins_100; spend_currency currency=CRD amount=70; refund";
    check(refunded, &[100, -30], 0);
    check(&format!("{refunded}; reverse_refund"), &[100, -30, 30], 30);
    check(
        "purchase product=coins_100; purchase product=premium_monthly; expire; refund product=premium_monthly",
        &[100, 50, -50],
        100,
    );
}

#[test]
fn api_spends_echo_only_when_switched_on() {
    let steps = "grant_currency currency=GEM amount=9; spend_currency currency=GEM amount=4";
    for (echo_api_currency, sources) in [(false, json!(["admin_api"])), (true, json!(["admin_api", "server_api"]))] {
        let mut world = world_reading(&format!("echo_api_currency={echo_api_currency}"));
        assert_eq!(column(&play(&mut world, "a", steps), "source"), sources);
        assert_eq!(world.webhook_coverage("a").balances, echo_api_currency);
    }
}

#[test]
fn a_purchase_and_its_currency_share_a_transaction() {
    let events = play(&mut world(), "a", "purchase product=starter_pack environment=sandbox");
    assert_eq!(events[0]["transaction_id"], events[1]["transaction_id"]);
    assert_eq!(column(&events, "environment"), json!(["SANDBOX", null]));
    assert_eq!((&events[1]["purchase_environment"], &events[1]["updated_balance"]), (&json!("SANDBOX"), &Value::Null));
}
