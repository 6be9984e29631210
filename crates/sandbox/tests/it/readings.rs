use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};
use steadycat_sandbox::{ReadingChoice, Readings, Scenario};

use crate::support::{
    ANONYMOUS, Served, column, day, day_ms, outline, play, purchase_events, row, truth, world_reading,
};

const MONTHLY: &str = "purchase product=pro_monthly";

/// What `look` finds in the last event, with the switch off and then on.
fn last_event(switch: &str, steps: &str, look: impl Fn(&Value) -> Value) -> Value {
    ["", switch].iter().map(|readings| look(purchase_events(readings, steps).last().unwrap())).collect()
}

fn last_field(switch: &str, steps: &str, key: &str) -> Value {
    last_event(switch, steps, |event| event[key].clone())
}

async fn off_and_on(switch: &str, steps: &str, look: impl AsyncFn(Served) -> Value) -> Value {
    json!([look(Served::after(steps).await).await, look(Served::reading(switch, steps).await).await])
}

#[test]
fn a_seed_sets_every_switch_each_way() {
    assert!(Readings::default().switched_on().is_empty());
    let counts = (0..100).flat_map(|seed| Readings::from_seed(seed).switched_on()).counts();
    assert_eq!(counts.len(), json!(Readings::default()).as_object().unwrap().len());
    assert!(counts.values().all(|count| (30..70).contains(count)), "{counts:?}");
}

#[test]
fn a_scenario_names_its_readings_and_later_words_win() {
    let text = r#"
        readings = ["seeded", "play_renewal_gap", "early_failure=false"]
        step = [{ user = "a", action = "purchase", product = "pro_monthly", store = "play_store" }, { action = "renew" }]
        expect = [{ user = "a", entitlements = { pro = true } }]"#;
    let scenario = Scenario::parse(text, Path::new("seeded.toml")).unwrap();
    for seed in 0..4 {
        let world = scenario.play(seed, str::to_owned).unwrap().world;
        let expected = Readings { play_renewal_gap: true, early_failure: false, ..Readings::from_seed(seed) };
        assert_eq!((world.config().readings, world.events().len()), (expected, 2));
    }
    for word in ["gap", "early_failure=maybe"] {
        assert!(word.parse::<ReadingChoice>().unwrap_err().to_string().contains("play_renewal_gap"));
    }
}

#[test]
fn the_app_store_may_charge_on_time() {
    let times = last_field("app_store_charges_on_time", &format!("{MONTHLY}; renew"), "event_timestamp_ms");
    assert_eq!(times, json!([day_ms(30) - 8 * 3_600_000, day_ms(30)]));
}

#[tokio::test]
async fn a_deferred_change_charged_early_takes_effect_only_at_the_turn() {
    let steps = "purchase product=max_monthly; change_product to=pro_monthly";
    let served = Served::reading("early_charge_for_deferred_change", steps).await;
    let renewal = served.play("a", "wait 29d 20h").remove(0);
    assert_eq!(row(&renewal, "type product_id purchased_at_ms"), json!(["RENEWAL", "pro_monthly", day_ms(30)]));
    let found = served.subscription().await;
    assert_eq!(
        row(&found, "auto_renewal_status entitlements ends_at"),
        json!(["has_already_renewed", ["pro", "premium"], day_ms(60)])
    );
    assert_eq!(found["pending_changes"]["product"]["store_identifier"], "pro_monthly");
    assert_eq!(found["pending_changes"]["store_subscription_identifier"], renewal["transaction_id"]);
    let ends = || truth(&served.sandbox.world(), "a").entitlements.values().map(|held| held.expires_at).collect_vec();
    assert_eq!(ends(), [Some(day(30)), Some(day(60))]);

    assert!(served.play("a", "renew").is_empty());
    assert_eq!(column(&served.all("/customers/a/subscriptions").await, "status"), json!(["expired", "active"]));
    assert_eq!(ends(), [Some(day(60))]);
}

#[tokio::test]
async fn an_early_failure_is_a_pending_change_until_the_period_ends() {
    let cases = [
        (" grace=16d", json!({ "status": "in_grace_period", "pending_payment": true }), ""),
        (
            "",
            json!({ "status": "in_billing_retry", "pending_payment": true, "gives_access": false }),
            "EXPIRATION(BILLING_ERROR)@30",
        ),
    ];
    for (grace, pending, at_the_end) in cases {
        let served = Served::reading("early_failure", &format!("{MONTHLY}; decline_card{grace}")).await;
        assert_eq!(outline(&served.play("a", "wait 29d 20h")), "BILLING_ISSUE@29 CANCELLATION(BILLING_ERROR)@29");
        let found = served.subscription().await;
        assert_eq!(row(&found, "status gives_access pending_changes"), json!(["active", true, pending]));
        assert_eq!(outline(&served.play("a", "wait 4h")), at_the_end);
        assert_eq!(served.subscription().await["status"], pending["status"]);
    }
    let events = purchase_events("early_failure", &format!("{MONTHLY}; decline_card grace=16d; wait 29d 20h; recover"));
    assert_eq!(events[1]["grace_period_expiration_at_ms"], day_ms(46));
    assert_eq!(row(&events[3], "type purchased_at_ms"), json!(["RENEWAL", day_ms(30)]));
}

#[tokio::test]
async fn the_latest_id_may_be_on_top_after_an_early_charge() {
    let served = Served::reading("latest_id_on_top", MONTHLY).await;
    let renewal = served.play("a", "wait 29d 20h").remove(0);
    let found = served.subscription().await;
    let top = row(&found, "store_subscription_identifier current_period_starts_at");
    assert_eq!(top, json!([renewal["transaction_id"], day_ms(0)]));
    assert_eq!(found["pending_changes"].get("store_subscription_identifier"), None);
}

#[tokio::test]
async fn in_plays_renewal_gap_the_api_denies_access_that_the_customer_has() {
    let served = Served::reading("play_renewal_gap", &format!("{MONTHLY} store=play_store; wait 30d")).await;
    let shown = row(&served.subscription().await, "status gives_access auto_renewal_status entitlements");
    assert_eq!(shown, json!(["expired", false, "will_renew", []]));
    assert_eq!(served.active_entitlements().await, json!([]));
    assert_eq!(served.access_and_coverage(), json!([true, true]));

    let renewal = served.play("a", "wait 3h").remove(0);
    assert_eq!(row(&renewal, "type purchased_at_ms expiration_at_ms"), json!(["RENEWAL", day_ms(30), day_ms(60)]));
}

#[test]
fn coming_back_and_deferred_changes_may_have_the_other_type() {
    let back = format!("{MONTHLY} store=stripe; expire; {MONTHLY} store=stripe");
    assert_eq!(last_field("return_is_renewal", &back, "type"), json!(["INITIAL_PURCHASE", "RENEWAL"]));
    let change = format!("{MONTHLY} store=play_store; change_product to=pro_annual; renew");
    assert_eq!(last_field("play_deferred_change_is_purchase", &change, "type"), json!(["RENEWAL", "INITIAL_PURCHASE"]));
}

#[test]
fn recovery_in_grace_may_restart_the_cycle_except_on_web_billing() {
    for (store, restarted) in [("play_store", 33), ("rc_billing", 30)] {
        let steps = format!("{MONTHLY} store={store}; fail_billing grace=7d; wait 3d; recover");
        assert_eq!(
            last_field("recovery_restarts_cycle", &steps, "purchased_at_ms"),
            json!([day_ms(30), day_ms(restarted)])
        );
    }
}

#[test]
fn stripe_may_report_grace_apart() {
    let events = purchase_events("stripe_grace_apart", &format!("{MONTHLY} store=stripe; fail_billing grace=7d"));
    assert_eq!(row(&events[1], "expiration_at_ms grace_period_expiration_at_ms"), json!([day_ms(30), day_ms(37)]));
}

#[tokio::test]
async fn billing_retry_may_list_no_entitlements() {
    let listed = async |served: Served| served.subscription().await["entitlements"].take();
    let steps = format!("{MONTHLY}; fail_billing");
    assert_eq!(off_and_on("no_entitlements_in_billing_retry", &steps, listed).await, json!([["pro"], []]));
}

#[tokio::test]
async fn a_refunded_app_store_subscription_may_renew() {
    let served = Served::reading("refund_keeps_renewal", &format!("{MONTHLY}; refund; wait 29d")).await;
    let shown = row(&served.subscription().await, "status gives_access auto_renewal_status");
    assert_eq!(shown, json!(["expired", false, "will_renew"]));
    assert_eq!(served.access_and_coverage(), json!([false, true]));
    assert_eq!(outline(&served.play("a", "wait 1d")), "RENEWAL@30");
    assert_eq!(served.access_and_coverage(), json!([true, true]));
}

#[tokio::test]
async fn revenue_may_count_refunds_or_be_missing() {
    let steps = format!("{MONTHLY}; renew; refund");
    let gross = async |served: Served| {
        let each = served.transactions().await.iter().map(|paid| paid["revenue_in_usd"]["gross"].clone()).collect_vec();
        json!([served.subscription().await["total_revenue_in_usd"]["gross"], each])
    };
    let with_refunds = off_and_on("revenue_ignores_refunds", &steps, gross).await;
    assert_eq!(with_refunds, json!([[9.99, [9.99, 0.0]], [19.98, [9.99, 9.99]]]));
    assert_eq!(gross(Served::reading("no_transaction_revenue", &steps).await).await, json!([9.99, [null, null]]));
}

#[test]
fn an_immediate_change_may_be_told_in_other_ways() {
    let upgrade = |store| format!("{MONTHLY} store={store}; wait 10d; change_product to=max_monthly");
    let events = purchase_events("product_change_keeps_expiry", &upgrade("play_store"));
    assert_eq!(row(&events[1], "type expiration_at_ms"), json!(["PRODUCT_CHANGE", day_ms(30)]));

    let events = purchase_events("expiration_after_play_change", &upgrade("play_store"));
    assert_eq!(outline(&events[1..]), "PRODUCT_CHANGE@10 EXPIRATION(UNSUBSCRIBE)@10 INITIAL_PURCHASE@10");
    assert_eq!(row(&events[2], "transaction_id expiration_at_ms"), json!([events[0]["transaction_id"], day_ms(10)]));

    let period = |event: &Value| row(event, "purchased_at_ms expiration_at_ms");
    let periods = last_event("stripe_change_starts_now", &upgrade("stripe"), period);
    assert_eq!(periods, json!([[day_ms(0), day_ms(30)], [day_ms(10), day_ms(30)]]));
}

#[tokio::test]
async fn stripe_may_reuse_one_id() {
    let served = Served::reading("stripe_reuses_id", "wait 0s").await;
    let events = served.play("a", &format!("{MONTHLY} store=stripe; renew; change_product to=max_monthly"));
    let first = &events[0]["transaction_id"];
    assert_eq!(column(&events, "transaction_id"), json!([first, first, first, first]));
    assert_eq!(served.subscription().await["store_subscription_identifier"], *first);
    assert_eq!(truth(&served.sandbox.world(), "a").transactions.iter().map(|paid| &paid.id).unique().count(), 3);
}

#[tokio::test]
async fn only_the_web_stores_ids_may_differ_in_the_api() {
    for (store, prefix, is_same) in
        [("stripe", "sub_", false), ("rc_billing", "subRcb", false), ("play_store", "GPA.", true)]
    {
        let served = Served::reading("api_ids_differ", "wait 0s").await;
        let event = served.play("a", &format!("{MONTHLY} store={store}")).remove(0);
        let id = served.subscription().await["store_subscription_identifier"].take();
        assert!(id.as_str().unwrap().starts_with(prefix), "{id}");
        assert_eq!(id == event["transaction_id"], is_same);
    }
}

#[tokio::test]
async fn the_apis_start_may_be_a_second_off_across_midnight() {
    const MIDNIGHT: i64 = 1_800_057_600_000;
    for (wait, start) in [("15h 59m 59s 500ms", MIDNIGHT + 500), ("16h 200ms", MIDNIGHT - 800)] {
        let served = Served::reading("api_start_differs", &format!("wait {wait}; {MONTHLY}")).await;
        assert_eq!(row(&served.subscription().await, "starts_at current_period_starts_at"), json!([start, start]));
        assert_eq!(served.transactions().await[0]["purchased_at"], start);
    }
}

#[test]
fn some_purchase_events_may_lack_their_store_but_no_transfer_does() {
    let mut world = world_reading("store_sometimes_missing");
    let events = play(&mut world, "a", &format!("{MONTHLY}; wait 15000d"));
    let missing = events.iter().filter(|event| event.get("store").is_none()).count();
    assert!(events.len() == 501 && (70..130).contains(&missing), "{missing}");
    for (to, from) in [("b", "a"), ("a", "b")].repeat(20) {
        assert_eq!(play(&mut world, to, &format!("restore from={from}"))[0]["store"], "APP_STORE");
    }
}

#[test]
fn currency_may_change_without_an_event_that_adds_up() {
    let mut world = world_reading("silent_currency_expiry");
    let events = play(&mut world, "a", "purchase product=premium_monthly; expire");
    assert_eq!(column(&events, "source"), json!([null, "in_app_purchase", null, null]));
    assert_eq!((truth(&world, "a").balances.len(), world.webhook_coverage("a").balances), (0, false));

    let mut world = world_reading("nominal_currency_refund echo_api_currency");
    let events = play(&mut world, "a", "purchase product=coins_100; spend_currency currency=CRD amount=70; refund");
    let taken = events.last().unwrap();
    assert_eq!((&taken["adjustments"][0]["amount"], &taken["updated_balance"]), (&json!(-100), &json!(0)));
    assert!(!world.webhook_coverage("a").balances);

    let mut world = world_reading("merge_drops_currency");
    play(&mut world, "a", "purchase product=coins_100");
    play(&mut world, ANONYMOUS, "purchase product=starter_pack; login to=a; purchase product=lifetime");
    assert_eq!(
        (json!(truth(&world, "a").balances), world.webhook_coverage("a").balances),
        (json!({ "CRD": 100 }), false)
    );
}

#[tokio::test]
async fn active_entitlements_may_leave_out_the_sandbox_and_grace() {
    let ends = async |served: Served| served.active_entitlements().await;
    let tested = format!("{MONTHLY} environment=sandbox");
    assert_eq!(off_and_on("active_entitlements_production_only", &tested, ends).await, json!([[day_ms(30)], []]));
    let failed = format!("{MONTHLY}; fail_billing grace=3d");
    assert_eq!(
        off_and_on("active_entitlements_without_grace", &failed, ends).await,
        json!([[day_ms(33)], [day_ms(30)]])
    );
}
