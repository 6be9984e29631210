//! A read keeps only what is new in it.

use steadycat_core::Environment;
use steadycat_engine::Lane;
use steadycat_sandbox::{Action, Order, Route, Store, Target};
use steadycat_testkit::{TestDatabase, on_both_databases};

use crate::rig::{Rig, blocking, id, monthly};
use crate::wallets::with_credits;

on_both_databases!(async
    a_read_that_changes_nothing_adds_no_fact,
    reads_that_name_each_other_settle_down,
    a_repeated_read_still_overrules_an_event,
    a_new_pack_stores_no_old_one_again,
);

fn count(database: &TestDatabase, query: &str) -> i64 {
    database.sql(query).parse().unwrap()
}

async fn a_read_that_changes_nothing_adds_no_fact(database: &TestDatabase) {
    let rig = with_credits(database).await;
    rig.deliver([rig.act("A", monthly()), rig.act("A", Action::purchase("coins_100"))].concat());
    for _ in 0..5 {
        rig.wait("1d");
        assert_eq!(rig.synced("A").await, "subscribed");
    }
    assert_eq!(count(database, "SELECT count(*) FROM log WHERE type = 'READ'"), 1);
    let timeline = blocking(|| rig.engine.queries().explain(&id("A"))).unwrap().unwrap().timeline;
    let narration = timeline.last().unwrap().narration();
    assert!(narration.contains("it said the same until 2026-01-0"), "{narration}");
    rig.assert_rebuilds();

    rig.act("A", Action::Refund(Target::product("pro_monthly")));
    rig.wait("1h");
    rig.synced("A").await;
    assert!(!rig.access("A", Environment::Production).active);
    assert_eq!(count(database, "SELECT count(*) FROM log WHERE type = 'READ'"), 2);
    rig.assert_rebuilds();
}

async fn reads_that_name_each_other_settle_down(database: &TestDatabase) {
    let rig = with_credits(database).await;
    // Each holds what the other bought, so a read of either names both.
    for (buyer, holder, store) in [("A", "B", Store::AppStore), ("B", "A", Store::PlayStore)] {
        rig.deliver(rig.act(buyer, Action::Purchase(Order { store, ..Order::of("pro_monthly") })));
        rig.deliver(rig.act(holder, Action::Restore { from: buyer.into(), store, environment: Default::default() }));
    }
    for user in ["A", "B"].repeat(3) {
        rig.wait("1h");
        assert_eq!(rig.synced(user).await, "subscribed");
    }
    assert_eq!(count(database, "SELECT count(*) FROM log WHERE type = 'READ'"), 2);
}

async fn a_repeated_read_still_overrules_an_event(database: &TestDatabase) {
    let rig = with_credits(database).await;
    rig.act("A", Action::purchase("coins_100"));
    let phantom = steadycat_testkit::Webhook::new("INITIAL_PURCHASE", "e1", "A", rig.engine.now().millis());
    rig.deliver_bodies([phantom.body().into_bytes()]);
    assert_eq!(rig.synced("A").await, "subscribed");
    rig.wait("1h");
    assert_eq!(rig.synced("A").await, "not_at_revenuecat");
    assert_eq!(blocking(|| rig.engine.queries().status()).unwrap().drift_by_kind["excess_access"], 1);
    rig.assert_rebuilds();
}

async fn a_new_pack_stores_no_old_one_again(database: &TestDatabase) {
    let rig = with_credits(database).await;
    let buy = || [rig.wait("3h"), rig.act("A", Action::purchase("coins_100"))].concat();
    let credits = async || {
        rig.wait("1h");
        rig.synced("A").await;
        blocking(|| rig.engine.queries().customer(&id("A"), Environment::Production)).unwrap().unwrap().balances["credits"]
    };
    let last_read_bytes = || count(database, "SELECT length(fact) FROM log ORDER BY seq DESC LIMIT 1");
    rig.deliver((0..120).flat_map(|_| buy()).collect());
    assert_eq!(credits().await, 12_000);
    let whole_list = last_read_bytes();

    rig.drain(Lane::Events).await;
    let calls = rig.sandbox.calls()[&Route::ListPurchases];
    rig.deliver(buy());
    rig.wait("1m");
    rig.drain(Lane::Events).await;
    assert_eq!(rig.sandbox.calls()[&Route::ListPurchases], calls);

    // These two webhooks are lost.
    buy();
    assert_eq!(credits().await, 12_200);
    assert!(last_read_bytes() * 5 < whole_list, "{} of {whole_list}", last_read_bytes());
    rig.act("A", Action::Refund(Target::product("coins_100")));
    assert_eq!(credits().await, 12_100);
    rig.assert_rebuilds();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_a_wrong_clock_dated_ahead_does_not_outrank_later_ones() {
    use steadycat_core::{Fact, FactKind, Lists, Reading, Trigger};
    let database = TestDatabase::sqlite();
    let rig = Rig::new(&database).await;
    let (now, lists) = (rig.engine.now(), Lists::PURCHASES);
    let (observed, balances, temporary, packs) = Default::default();
    let asked_at = now + std::time::Duration::from_hours(24);
    let nothing = Reading { trigger: Trigger::Sync, asked_at, lists, observed, balances, temporary, packs };
    let fact = Fact { at: Some(now), users: vec![id("A")], kind: FactKind::Read(Box::new(nothing)) };
    blocking(|| rig.engine.record_readings(&[fact])).unwrap();

    rig.wait("10m");
    rig.act("A", monthly());
    assert_eq!(rig.synced("A").await, "subscribed");
    rig.assert_rebuilds();
}
