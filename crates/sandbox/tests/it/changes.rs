use serde_json::{Value, json};
use steadycat_sandbox::Event;

use crate::support::{column, day_ms, day_of, outline, play, purchase_events, row, truth, world_reading};

/// The type, price, first day and last day of the period that the last change starts.
#[track_caller]
fn changed(store: &str, steps: &str) -> Value {
    let events = purchase_events("", &format!("purchase store={store} {steps}"));
    let last = events.last().unwrap();
    json!([last["type"], last["price"], day_of(&last["purchased_at_ms"]), day_of(&last["expiration_at_ms"])])
}

#[test]
fn each_of_plays_replacement_modes_has_its_own_price_and_end() {
    // The 20 days left at 9.99 are worth just under 10 at 19.99.
    let cases = [
        ("mode=without_proration", json!(["INITIAL_PURCHASE", 0.0, 10, 30])),
        ("mode=with_time_proration", json!(["INITIAL_PURCHASE", 0.0, 10, 19])),
        ("mode=charge_full_price", json!(["INITIAL_PURCHASE", 19.99, 10, 49])),
        ("mode=charge_prorated_price", json!(["INITIAL_PURCHASE", 6.67, 10, 30])),
        ("mode=deferred; renew", json!(["RENEWAL", 19.99, 30, 60])),
        ("mode=without_proration; renew", json!(["RENEWAL", 19.99, 30, 60])),
    ];
    for (mode, expected) in cases {
        let steps = format!("product=pro_monthly; wait 10d; change_product to=premium_monthly {mode}");
        assert_eq!(changed("play_store", &steps), expected, "{mode}");
    }
}

#[test]
fn a_free_upgrade_on_play_cannot_be_converted_into_more_time() {
    let steps = "product=pro_monthly; wait 10d; change_product to=max_monthly mode=without_proration; \
        change_product to=pro_monthly mode=with_time_proration";
    assert_eq!(changed("play_store", steps), json!(["INITIAL_PURCHASE", 0.0, 10, 30]));
}

#[test]
fn an_uncharged_change_keeps_a_trial_a_trial() {
    let steps = "purchase product=pro_monthly store=play_store trial=true; \
        change_product to=premium_monthly mode=without_proration; renew";
    let events = purchase_events("", steps);
    assert_eq!(column(&events, "period_type"), json!(["TRIAL", "TRIAL", "TRIAL", "NORMAL"]));
    assert_eq!(row(&events[3], "is_trial_conversion purchased_at_ms"), json!([true, day_ms(7)]));
}

#[test]
fn stripe_prorates() {
    let cases = [
        ("product=pro_monthly; wait 15d; change_product to=max_monthly", json!(["RENEWAL", 15.0, 0, 30])),
        ("product=max_monthly; wait 15d; change_product to=pro_monthly", json!(["RENEWAL", 0.0, 0, 30])),
        ("product=pro_monthly; wait 15d; change_product to=pro_annual", json!(["RENEWAL", 74.99, 15, 380])),
        ("product=pro_annual; wait 15d; change_product to=pro_monthly", json!(["RENEWAL", 0.0, 15, 45])),
        ("product=pro_monthly trial=true; wait 2d; change_product to=max_monthly", json!(["RENEWAL", 39.99, 2, 32])),
    ];
    for (steps, expected) in cases {
        assert_eq!(changed("stripe", &format!("{steps} timing=now")), expected, "{steps}");
    }
}

#[test]
fn stripe_takes_several_changes_within_minutes() {
    let steps = "purchase product=pro_monthly store=stripe; wait 15d; change_product to=premium_monthly; wait 2m; \
        change_product to=pro_monthly timing=now; wait 2m; change_product to=premium_monthly";
    let mut events = purchase_events("", steps);
    events.retain(|event| event["type"] == "RENEWAL");
    assert_eq!(column(&events, "price"), json!([5.0, 0.0, 5.0]));
    assert_eq!(column(&events, "expiration_at_ms"), json!(vec![day_ms(30); 3]));
}

#[test]
fn web_billing_upgrades_at_once_at_the_full_price_and_downgrades_later() {
    let steps = "purchase product=pro_monthly store=rc_billing; wait 10d; change_product to=premium_monthly; \
        wait 1d; change_product to=pro_monthly; renew";
    let events = purchase_events("", steps);
    assert_eq!(outline(&events[1..]), "PRODUCT_CHANGE@10 RENEWAL@10 PRODUCT_CHANGE@11 RENEWAL@40");
    assert_eq!(column(&events, "price"), json!([9.99, 0.0, 19.99, 0.0, 9.99]));
    assert_eq!(column(&events, "new_product_id"), json!([null, "premium_monthly", null, "pro_monthly", null]));
}

#[test]
fn transactions_say_what_happened_to_them() {
    let mut world = world_reading("");
    play(&mut world, "a", "purchase product=pro_monthly; extend by=1d; renew; change_product to=max_monthly; renew");
    let flags = |world: &_| -> Vec<_> {
        let transactions = truth(world, "a").transactions;
        transactions.iter().map(|paid| (paid.extended, paid.switched, paid.changed_hands)).collect()
    };
    assert_eq!(
        flags(&world),
        [(true, false, false), (false, true, false), (false, true, false), (false, false, false)]
    );
    play(&mut world, "b", "restore from=a");
    assert!(flags(&world).iter().all(|&(_, _, changed_hands)| changed_hands));

    let ids: Vec<_> = truth(&world, "a").transactions.into_iter().map(|paid| paid.id).collect();
    let expected = [Some(0), Some(0), Some(1), Some(1), Some(2), Some(3), None].map(|at| at.map(|at| &*ids[at]));
    assert_eq!(world.events().iter().map(Event::transaction).collect::<Vec<_>>(), expected);
}
