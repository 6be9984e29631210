//! Arbitrary events, sensible or not, drawn from few ids and times so that they collide.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use steadycat_core::Environment;
use steadycat_engine::{CustomerView, Repair};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START};

on_both_databases!(any_order_and_any_duplication_give_the_rebuilt_state);

const USERS: [&str; 5] = ["A", "B", "C", "D", "E"];
/// Stands in ids for the number of the case, so that cases can share a database.
const CASE: &str = "%";

fn any_order_and_any_duplication_give_the_rebuilt_state(database: &TestDatabase) {
    let other_database = database.sibling();
    let (in_order, shuffled) = (Harness::new(database), Harness::new(&other_database));
    let cases = std::env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap());
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let case = std::cell::Cell::new(0);
    let set_day = |day| [&in_order, &shuffled].iter().for_each(|harness| harness.set_clock(START + day * DAY_MS));

    let result = TestRunner::new(config).run(&history(), |(events, deliveries, batch)| {
        let number = case.replace(case.get() + 1);
        let webhook = |index: usize| events[index].clone().with("id", format!("{CASE}e{index}")).numbered(number);
        let views = |harness: &Harness| {
            let each = USERS.iter().cartesian_product(Environment::ALL);
            each.map(|(user, environment)| harness.view_of(&format!("{number}-{user}"), environment)).collect_vec()
        };
        set_day(20);

        in_order.deliver(&(0..events.len()).map(webhook).collect_vec());
        let mut before = views(&shuffled);
        for indexes in deliveries.chunks(batch) {
            shuffled.deliver(&indexes.iter().copied().map(webhook).collect_vec());
            let after = views(&shuffled);
            for (old, new) in before.iter().zip(&after).filter_map(|(old, new)| old.as_ref().zip(new.as_ref())) {
                let same =
                    old.holdings == new.holdings && old.customer.identity.aliases() == new.customer.identity.aliases();
                prop_assert!(
                    new.version > old.version || (same && new.version == old.version),
                    "{old:?} became {new:?}"
                );
            }
            before = after;
        }
        for day in [3, 9, 20] {
            set_day(day);
            let state =
                |harness| views(harness).into_iter().map(|view| view.map(|view| CustomerView { version: 0, ..view }));
            prop_assert_eq!(state(&in_order).collect_vec(), state(&shuffled).collect_vec());
        }
        Ok(())
    });
    result.unwrap();
    let rebuilt = shuffled.upkeep().rebuild(Repair::No, |_, _| {}).unwrap();
    assert_eq!(rebuilt.examples, []);
    assert!(rebuilt.purchases > cases as usize);
}

/// Events, the order in which to deliver them with repeats, and how many to apply at a time.
fn history() -> impl Strategy<Value = (Vec<Webhook>, Vec<usize>, usize)> {
    let event = prop_oneof![6 => lifecycle(), 3 => transfer(), 1 => alias()];
    prop::collection::vec(event, 1..14).prop_flat_map(|events| {
        let all = (0..events.len()).collect_vec();
        let deliveries =
            subsequence(all.clone(), 0..=all.len()).prop_map(move |repeats| [all.clone(), repeats].concat());
        (Just(events), deliveries.prop_shuffle(), 1..5_usize)
    })
}

fn user() -> impl Strategy<Value = String> {
    select(&USERS[..]).prop_map(|user| format!("{CASE}{user}"))
}

fn time() -> impl Strategy<Value = i64> {
    prop_oneof![20 => 0..8_i64, 1 => Just(90_000)].prop_map(|day| START + day * DAY_MS)
}

fn place() -> impl Strategy<Value = (Option<&'static str>, Option<&'static str>)> {
    let store = prop_oneof![6 => Just(Some("APP_STORE")), 2 => Just(Some("STRIPE")), 1 => Just(Some("PROMOTIONAL")), 2 => Just(None)];
    (store, prop_oneof![8 => Just(Some("PRODUCTION")), 1 => Just(Some("SANDBOX")), 1 => Just(None)])
}

fn lifecycle() -> impl Strategy<Value = Webhook> {
    let types = "INITIAL_PURCHASE RENEWAL NON_RENEWING_PURCHASE CANCELLATION UNCANCELLATION BILLING_ISSUE EXPIRATION \
                 SUBSCRIPTION_PAUSED PRODUCT_CHANGE SUBSCRIPTION_EXTENDED REFUND_REVERSED TEMPORARY_ENTITLEMENT_GRANT";
    let reason = select(&["UNSUBSCRIBE", "BILLING_ERROR", "CUSTOMER_SUPPORT"][..]);
    let period = (0..3_i64, prop::option::weighted(0.85, 4..12_i64), prop::option::of(8..15_i64));
    let product =
        (subsequence(vec!["pro", "gold"], 0..=2), select(&["monthly", "annual"][..]), select(&[0.0, 9.99][..]));
    (select(types.split_whitespace().collect_vec()), user(), time(), place(), 0..2, reason, period, product).prop_map(
        |(kind, user, at, (store, environment), purchase, reason, (start, end, grace), (grants, product, price))| {
            let day = |day| START + day * DAY_MS;
            Webhook::new(kind, "", &user, at)
                .with("store", store)
                .with("environment", environment)
                .with("original_transaction_id", format!("{CASE}p{purchase}"))
                .with("cancel_reason", reason)
                .with("expiration_reason", reason)
                .with("purchased_at_ms", day(start * 2))
                .with("expiration_at_ms", end.map(day))
                .with("grace_period_expiration_at_ms", grace.map(day))
                .with("entitlement_ids", grants)
                .with("product_id", product)
                .with("price", price)
        },
    )
}

fn transfer() -> impl Strategy<Value = Webhook> {
    (prop::collection::vec(user(), 1..3), user(), time(), place()).prop_map(|(from, to, at, (store, environment))| {
        Webhook::transfer("", "", &to, at)
            .with("transferred_from", from)
            .with("store", store)
            .with("environment", environment)
    })
}

fn alias() -> impl Strategy<Value = Webhook> {
    (user(), user(), time())
        .prop_map(|(one, other, at)| Webhook::new("SUBSCRIBER_ALIAS", "", &one, at).with("aliases", vec![other]))
}
