//! Switching plans is not income.

use itertools::Itertools;
use rand::prelude::*;
use steadycat_core::{Currency, Grant, UserId};
use steadycat_engine::{Config, Repair};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START, later, refund_of};

on_both_databases!(
    each_change_gives_its_allowance_in_any_order,
    each_change_gives_its_lasting_credits_in_any_order,
    what_was_spent_comes_off_the_next_plan,
    a_change_does_not_move_what_another_subscription_covered,
    what_an_earlier_holder_spent_comes_off_the_next_plan,
    a_play_subscription_that_renews_was_not_replaced,
    a_deferred_change_on_play_earns_no_second_bonus,
    credits_roll_over_into_a_deferred_change_after_transfers,
    a_subscription_that_begins_as_another_ends_is_its_own,
);

const MINUTE_MS: i64 = 60_000;
const ORDERS: usize = 12;

fn day(day: i64) -> i64 {
    START + day * DAY_MS
}

fn plans(expires: bool) -> Config {
    plans_like(Grant { expires, ..Grant::default() })
}

fn plans_like(grant: Grant) -> Config {
    let products = [("small", 500), ("large", 2000)].map(|(id, amount)| (id.into(), Grant { amount, ..grant }));
    let currency = Currency { products: products.into(), ..Currency::default() };
    Config { currencies: [("credits".into(), currency)].into(), ..Config::default() }
}

fn subscribe(store: &str, product: &str, price: f64) -> Webhook {
    let bought = Webhook::new("INITIAL_PURCHASE", "%bought", "%A", START);
    bought.with("store", store).with("product_id", product).with("price", price)
}

/// The events of an immediate change, as each store sends them. The last announces the new plan.
fn change(old: &Webhook, at: i64, product: &str, price: f64) -> [Webhook; 2] {
    let new = |event_type| later(old, event_type, at).with("product_id", product).with("price", price);
    let own_period = |event: Webhook| event.with("transaction_id", format!("%{at}")).with("purchased_at_ms", at);
    let new = match old.0["store"].as_str().unwrap() {
        "APP_STORE" => own_period(new("RENEWAL")).with("expiration_at_ms", at + 30 * DAY_MS),
        "PLAY_STORE" => own_period(new("INITIAL_PURCHASE")).with("original_transaction_id", format!("%{at}")),
        _ => new("RENEWAL"),
    };
    [later(old, "PRODUCT_CHANGE", at).with("price", 0), new.with("id", format!("%changed{at}"))]
}

fn history(first: Webhook, changes: &[(i64, &str, f64)]) -> Vec<Webhook> {
    let mut events = vec![first];
    for &(at, product, price) in changes {
        events.extend(change(events.last().unwrap(), at, product, price));
    }
    events
}

fn refunded(mut events: Vec<Webhook>) -> Vec<Webhook> {
    events.push(refund_of(events.last().unwrap(), day(16)));
    events
}

fn upgrade(store: &str, price: f64) -> Vec<Webhook> {
    history(subscribe(store, "small", 10.0), &[(day(15), "large", price)])
}

/// Three times down and up again within six minutes.
fn flapping(store: &str) -> Vec<Webhook> {
    let changes = [("small", 0.0), ("large", 30.0)].into_iter().cycle().zip(1..=6);
    let changes = changes.map(|((product, price), minute)| (START + minute * MINUTE_MS, product, price));
    history(subscribe(store, "large", 40.0), &changes.collect_vec())
}

#[track_caller]
fn assert_in_any_order(database: &TestDatabase, config: Config, histories: Vec<(&str, Vec<Webhook>, i64)>) {
    let (harness, mut dice) = (Harness::with_config(database, config), StdRng::seed_from_u64(1));
    harness.set_clock(day(20));
    for (number, (name, events, balance)) in histories.iter().flat_map(|history| [history; ORDERS]).enumerate() {
        let mut order = events.iter().map(|event| event.numbered(number)).collect_vec();
        order.shuffle(&mut dice);
        order.iter().for_each(|event| drop(harness.deliver([event, &order[0]])));
        assert_eq!(harness.balance(&format!("{number}-A")), *balance, "{name}, trial {number}");
    }
    assert_eq!(harness.upkeep().rebuild(Repair::No, |_, _| {}).unwrap().examples, []);
}

fn each_change_gives_its_allowance_in_any_order(database: &TestDatabase) {
    let of_store = |store| {
        [
            (store, upgrade(store, 15.0), 2000),
            (store, refunded(upgrade(store, 15.0)), 0),
            (store, flapping(store), 2000),
        ]
    };
    let seconds_apart = [(1, "large", 30.0), (2, "small", 0.0), (3, "large", 30.0), (4, "small", 0.0)];
    let restarting =
        seconds_apart.iter().fold(vec![subscribe("STRIPE", "small", 10.0)], |mut events, &(step, product, price)| {
            let at = START + step * 15_000;
            let [changed, renewed] = change(events.last().unwrap(), at, product, price);
            events.extend([changed, renewed.with("purchased_at_ms", at).with("expiration_at_ms", at + 30 * DAY_MS)]);
            events
        });
    let histories = ["APP_STORE", "PLAY_STORE", "STRIPE", "RC_BILLING"].into_iter().flat_map(of_store);
    assert_in_any_order(
        database,
        plans(true),
        histories.chain([("each change starts a new period", restarting, 500)]).collect(),
    );
}

fn each_change_gives_its_lasting_credits_in_any_order(database: &TestDatabase) {
    let at_the_end = history(subscribe("APP_STORE", "small", 10.0), &[(day(30) - 60 * MINUTE_MS, "large", 40.0)]);
    let histories = vec![
        ("half a period of the difference", upgrade("STRIPE", 15.0), 500 + 750),
        ("a token charge buys a token share", upgrade("STRIPE", 0.5), 500 + 91),
        ("Apple refunds half of the old plan", upgrade("APP_STORE", 40.0), 250 + 2000),
        ("a free change", upgrade("PLAY_STORE", 0.0), 500),
        ("a refund takes back only what the change gave", refunded(upgrade("STRIPE", 15.0)), 500),
        ("Stripe charges again for what it has just given back", flapping("STRIPE"), 2000),
        ("as good as a renewal", at_the_end, 2500),
    ];
    assert_in_any_order(database, plans(false), histories);
}

fn what_was_spent_comes_off_the_next_plan(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans(true));
    let changes = [(day(1), "large", 30.0), (day(2), "small", 0.0), (day(3), "large", 28.0)];
    let events = history(subscribe("STRIPE", "small", 10.0), &changes).iter().map(|it| it.numbered(0)).collect_vec();
    harness.deliver(&events[..1]);
    harness.adjust("0-A", "first", -300).unwrap();
    let mut balances = Vec::new();
    for (today, change) in (1..).zip(events[1..].chunks(2)) {
        harness.set_clock(day(today));
        harness.deliver(change);
        balances.push(harness.balance("0-A"));
        harness.adjust("0-A", &format!("day {today}"), -50).unwrap();
    }
    assert_eq!(balances, [1700, 150, 1600]);
}

fn a_change_does_not_move_what_another_subscription_covered(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans(true));
    let ends_first = subscribe("STRIPE", "small", 10.0).with("id", "web").with("expiration_at_ms", day(20));
    let events = upgrade("PLAY_STORE", 15.0).iter().map(|event| event.numbered(0)).collect_vec();
    harness.deliver([&ends_first.with("original_transaction_id", "web").numbered(0), &events[0]]);
    harness.set_clock(day(1));
    harness.adjust("0-A", "spend", -300).unwrap();
    harness.set_clock(day(21));
    harness.deliver(&events[1..]);
    assert_eq!(harness.balance("0-A"), 2000);
}

fn what_an_earlier_holder_spent_comes_off_the_next_plan(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans(true));
    let events = upgrade("APP_STORE", 40.0).iter().map(|event| event.numbered(0)).collect_vec();
    let of_b = |event: &Webhook| {
        event.clone().with("app_user_id", "B").with("original_app_user_id", "B").with("aliases", vec!["B"])
    };
    harness.deliver([&events[0]]);
    harness.set_clock(day(1));
    harness.adjust("0-A", "spend", -300).unwrap();
    let mistake = harness.adjust("0-A", "mistake", -100).unwrap();
    harness.set_clock(day(16));
    harness.deliver([&Webhook::transfer("t", "0-A", "B", day(2)), &of_b(&events[1]), &of_b(&events[2])]);
    assert_eq!(harness.balance("B"), 1600);
    harness.wallets().reverse(&UserId::new("0-A").unwrap(), &mistake.id, None).unwrap().unwrap();
    assert_eq!([harness.balance("0-A"), harness.balance("B")], [0, 1700]);

    // A had another allowance too, which was to expire first and so covered that spend.
    let late = subscribe("STRIPE", "small", 10.0).with("id", "web").with("expiration_at_ms", day(20));
    harness.deliver([&late.with("original_transaction_id", "web").with("transaction_id", "web").numbered(0)]);
    assert_eq!(harness.balance("B"), 2000);
    assert_eq!(harness.upkeep().rebuild(Repair::No, |_, _| {}).unwrap().examples, []);
}

fn a_play_subscription_that_renews_was_not_replaced(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans(true));
    let kept = subscribe("PLAY_STORE", "small", 4.99).numbered(0);
    harness.deliver([&kept]);
    harness.set_clock(day(20));
    harness.adjust("0-A", "spend", -200).unwrap();

    // It is the free change of another subscription, of which nothing else is known.
    let other = later(&kept, "INITIAL_PURCHASE", day(10)).with("original_transaction_id", "other").with("price", 0);
    let other = other.with("transaction_id", "other").with("product_id", "unmapped").with("purchased_at_ms", day(10));
    let renewal = later(&kept, "RENEWAL", day(30)).with("transaction_id", "second").with("purchased_at_ms", day(30));
    harness.set_clock(day(31));
    harness.deliver([&other.with("expiration_at_ms", day(25)), &renewal.with("expiration_at_ms", day(60))]);
    assert_eq!(harness.balance("0-A"), 500);
}

/// The user's small plan ends on day 10, and is to become the large one then.
fn deferred_change(user: &str) -> [Webhook; 2] {
    let bought = Webhook::new("INITIAL_PURCHASE", "%bought", user, START).with("expiration_at_ms", day(10));
    let bought = bought.with("store", "PLAY_STORE").with("product_id", "small");
    [bought.clone(), later(&bought, "PRODUCT_CHANGE", day(2)).with("new_product_id", "large").with("price", 0)]
}

/// Nothing in it names an earlier purchase.
fn new_order(product: &str, at: i64) -> Webhook {
    let bought = Webhook::new("INITIAL_PURCHASE", "%new", "%A", at).with("store", "PLAY_STORE");
    bought.with("product_id", product).with("original_transaction_id", "%order").with("transaction_id", "%order")
}

/// From B to A, by way of someone who has bought nothing.
fn transfers() -> [Webhook; 2] {
    let transfers = [Webhook::transfer("%there", "%B", "%C", day(4)), Webhook::transfer("%on", "%C", "%A", day(5))];
    transfers.map(|transfer| transfer.with("store", "PLAY_STORE"))
}

fn a_deferred_change_on_play_earns_no_second_bonus(database: &TestDatabase) {
    let [bought, changed] = deferred_change("%A");
    let failed = later(&bought, "BILLING_ISSUE", day(10));
    let unpaid = later(&bought, "CANCELLATION", day(10)).with("cancel_reason", "BILLING_ERROR").without("store");
    let then = |events: &[Webhook]| [&[bought.clone(), changed.clone()], events].concat();
    let moved_by =
        |transfers: [Webhook; 2]| [&deferred_change("%B")[..], &transfers, &[new_order("large", day(10))]].concat();
    let transfers_with = |field, value: serde_json::Value| transfers().map(|it| it.with(field, value.clone()));
    let histories = vec![
        ("on time", then(&[new_order("large", day(10))]), 2525),
        ("paid on a retry", then(&[failed.clone(), new_order("large", day(19))]), 2525),
        ("only its cancellation tells of the failure", then(&[unpaid, new_order("large", day(19))]), 2525),
        ("another plan is another subscription", then(&[failed, new_order("small", day(19))]), 1050),
        ("so is a return after no failure", then(&[new_order("large", day(19))]), 2550),
        ("after transfers", moved_by(transfers()), 2000),
        ("transfers in another store", moved_by(transfers_with("store", "APP_STORE".into())), 2025),
        ("transfers in the sandbox", moved_by(transfers_with("environment", "SANDBOX".into())), 2025),
        ("transfers before the purchase", moved_by(transfers_with("event_timestamp_ms", day(-1).into())), 2025),
    ];
    assert_in_any_order(database, plans_like(Grant { first: 25, ..Grant::default() }), histories);
}

fn credits_roll_over_into_a_deferred_change_after_transfers(database: &TestDatabase) {
    let events = [&deferred_change("%B")[..], &transfers(), &[new_order("large", day(10))]].concat();
    let config = plans_like(Grant { expires: true, rollover: 300, ..Grant::default() });
    assert_in_any_order(database, config, vec![("after transfers", events, 2300)]);
}

fn a_subscription_that_begins_as_another_ends_is_its_own(database: &TestDatabase) {
    let in_store =
        |store: &str, events: &[Webhook]| events.iter().map(|it| it.clone().with("store", store)).collect_vec();
    let [bought, changed] = deferred_change("%A");
    let then = |events: &[Webhook]| [&[bought.clone(), changed.clone()], events].concat();
    let renewal = later(&bought, "RENEWAL", day(10)).with("transaction_id", "%second").with("purchased_at_ms", day(10));
    let renewal = renewal.with("expiration_at_ms", day(40));
    let histories = vec![
        ("on the web, a purchase is no change", in_store("STRIPE", &then(&[new_order("large", day(10))])), 2050),
        ("it is not the plan that was announced", then(&[new_order("small", day(10))]), 550),
        ("the other renewed", then(&[renewal, new_order("large", day(10) + MINUTE_MS)]), 2850),
    ];
    let config = plans_like(Grant { expires: true, rollover: 300, first: 25, ..Grant::default() });
    assert_in_any_order(database, config, histories);
}
