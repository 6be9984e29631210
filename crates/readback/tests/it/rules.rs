//! Read-back wins, and never wrongly.

use std::num::NonZeroUsize;
use std::time::Duration;

use steadycat_core::{Environment, Time};
use steadycat_engine::Lane;
use steadycat_readback::{Pass, ReadBack};
use steadycat_sandbox::{Action, Decline, Fault, Interval, Order, Route, Store, Target};
use steadycat_testkit::{TestDatabase, on_both_databases};

use crate::rig::{Rig, blocking, id, monthly};

on_both_databases!(async
    a_silent_login_is_found_by_a_sync,
    a_read_repairs_each_kind_of_lost_event,
    events_after_a_read_apply_on_top_and_those_before_do_not,
    a_lost_transfer_is_repaired_on_both_sides,
    a_read_that_lacks_a_recent_event_is_repeated_before_it_is_believed,
    a_read_joins_events_that_begin_after_it,
    a_slow_read_never_overwrites_a_newer_one,
    no_failure_revokes_anything,
    grace_without_a_stated_end_holds_until_a_recheck,
    sandbox_purchases_stay_out_of_production,
    every_page_is_read_and_the_key_stays_at_home,
);

async fn a_silent_login_is_found_by_a_sync(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.deliver(rig.act("$RCAnonymousID:1", monthly()));
    assert!(rig.act("$RCAnonymousID:1", Action::Login { to: "A".into() }).is_empty());
    assert_eq!(rig.reason("A"), "no_purchase");

    assert_eq!(rig.synced("A").await, "subscribed");
    let view = blocking(|| rig.engine.queries().customer(&id("A"), Environment::Production)).unwrap().unwrap();
    assert_eq!((view.customer.identity.aliases().len(), view.holdings.subscriptions.len()), (2, 1));
    rig.assert_rebuilds();
}

async fn a_read_repairs_each_kind_of_lost_event(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    for (user, action) in [("renewed", monthly()), ("refunded", monthly()), ("lifetime", Action::purchase("lifetime"))]
    {
        rig.deliver(rig.act(user, action));
    }
    rig.wait("1d");
    rig.act("refunded", Action::Refund(Target::LATEST));
    rig.act("lifetime", Action::Refund(Target::LATEST));
    rig.act("unheard-of", Action::Grant { entitlement: "pro".into(), length: Interval::days(90) });
    rig.act("browsing", Action::SetAttribute { name: "$email".into(), value: "a@example.com".into() });
    assert_eq!([rig.reason("refunded"), rig.synced("refunded").await], ["subscribed", "expired"]);
    rig.wait("70d");

    let users = ["renewed", "lifetime", "unheard-of"];
    let before = ["expired", "lifetime", "no_purchase"];
    let dry = rig.pass(Pass::DryRun, |_| {}).await.unwrap();
    assert_eq!(users.map(|user| rig.reason(user)), before);
    let report = rig.pass(Pass::Reconcile, |_| {}).await.unwrap();
    assert_eq!(users.map(|user| rig.reason(user)), ["subscribed", "refunded", "promotional"]);
    let kinds = report.drift_by_kind.iter().map(|(kind, count)| format!("{kind} {count}")).collect::<Vec<_>>();
    assert_eq!(kinds, ["missing_access 2", "excess_access 1", "unknown_customer 1"]);
    assert_eq!((report.read, report.empty, dry.drift_by_kind), (5, 1, report.drift_by_kind));

    // Two renewals were lost, and it is still one subscription.
    let renewed = blocking(|| rig.engine.queries().customer(&id("renewed"), Environment::Production)).unwrap().unwrap();
    assert_eq!(renewed.holdings.subscriptions.len(), 1);
    assert_eq!(rig.pass(Pass::Reconcile, |_| {}).await.unwrap().drifted_customers, 0);
    rig.assert_rebuilds();
}

async fn events_after_a_read_apply_on_top_and_those_before_do_not(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let bought = rig.act("A", monthly());
    rig.wait("1d");
    let refunded = rig.act("A", Action::Refund(Target::LATEST));
    rig.wait("1d");
    rig.act("A", Action::ReverseRefund(Target::LATEST));
    rig.wait("1d");
    assert_eq!(rig.synced("A").await, "subscribed");
    rig.deliver([refunded, bought].concat());
    assert_eq!(rig.reason("A"), "subscribed");

    rig.wait("1d");
    rig.deliver(rig.act("A", Action::Cancel(Target::LATEST)));
    let period_end = Time::from_millis("2026-01-31T00:00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond());
    assert_eq!(rig.access("A", Environment::Production).expires_at, Some(period_end));
    rig.deliver(
        rig.act("B", Action::Restore { from: "A".into(), store: Store::AppStore, environment: Default::default() }),
    );
    assert_eq!([rig.reason("A"), rig.reason("B")], ["no_purchase", "subscribed"]);
    rig.assert_rebuilds();
}

async fn a_lost_transfer_is_repaired_on_both_sides(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.deliver(rig.act("A", monthly()));
    rig.wait("1d");
    rig.drain(Lane::Events).await;
    rig.act("B", Action::Restore { from: "A".into(), store: Store::AppStore, environment: Default::default() });
    rig.wait("1d");

    assert_eq!(rig.synced("B").await, "subscribed");
    rig.wait("5s");
    rig.drain(Lane::Events).await;
    assert_eq!(rig.reason("A"), "not_at_revenuecat");
    rig.assert_rebuilds();
}

async fn a_read_that_lacks_a_recent_event_is_repeated_before_it_is_believed(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.act("buyer", Action::purchase("coins_100"));
    rig.deliver(rig.act("refunded", monthly()));
    rig.wait("1d");
    rig.deliver([rig.act("buyer", monthly()), rig.act("refunded", Action::Refund(Target::LATEST))].concat());

    rig.sandbox.add_fault(Fault::STALE.always());
    for (pause, calls) in [("5s", 2), ("31s", 4)] {
        rig.wait(pause);
        rig.drain(Lane::Events).await;
        assert_eq!([rig.reason("buyer"), rig.reason("refunded")], ["subscribed", "refunded"]);
        assert_eq!(rig.sandbox.calls()[&Route::ListSubscriptions], calls);
    }
    rig.sandbox.clear_faults();
    for _ in 0..3 {
        rig.wait("31s");
        rig.drain(Lane::Events).await;
    }
    assert_eq!([rig.reason("buyer"), rig.reason("refunded")], ["subscribed", "refunded"]);
    assert_eq!(rig.sandbox.calls()[&Route::ListSubscriptions], 6);
}

async fn a_slow_read_never_overwrites_a_newer_one(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.deliver(rig.act("A", monthly()));
    rig.wait("1d");
    rig.sandbox.add_fault(Fault::Slow { delay: Interval::seconds(1) }.for_next(1).on(Route::ListSubscriptions));
    let newer = async {
        while !rig.sandbox.calls().contains_key(&Route::ListSubscriptions) {
            tokio::task::yield_now().await;
        }
        rig.act("A", Action::Refund(Target::LATEST));
        rig.wait("1s");
        rig.synced("A").await
    };
    assert_eq!(tokio::join!(rig.synced("A"), newer), ("expired".into(), "expired".into()));
}

async fn no_failure_revokes_anything(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.deliver([rig.act("A", monthly()), rig.act("A", Action::purchase("lifetime"))].concat());
    rig.wait("1d");
    let facts = || database.sql("SELECT count(*) FROM log");
    let before = facts();

    for (key, project) in [("sk_sandbox_v1", "proj_sandbox"), ("sk_sandbox_v2", "proj_other")] {
        let mut settings = rig.settings.clone();
        (settings.project.key, settings.project.id) = (key.into(), project.into());
        let wrong = ReadBack::new(rig.engine.clone(), settings).unwrap();
        let _ = (wrong.sync(id("A")).await, wrong.work(Lane::Events).await);
        assert!(wrong.pass(Pass::Reconcile, |_| {}).await.is_err() && wrong.health().last_error.is_some());
        rig.wait("1m");
    }
    for fault in
        [Fault::UNAVAILABLE.always().on(Route::ListPurchases), Fault::RateLimited { retry_after_seconds: 60 }.always()]
    {
        rig.sandbox.add_fault(fault);
        assert!(rig.sync(id("A")).await.is_err());
        rig.sandbox.clear_faults();
    }
    assert_eq!((rig.reason("A"), facts()), ("lifetime".into(), before));
}

async fn grace_without_a_stated_end_holds_until_a_recheck(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.deliver(rig.act("A", monthly()));
    rig.act("A", Action::FailBilling(Decline { grace: Some(Interval::days(3)), ..Decline::default() }));
    rig.wait("12h");
    assert_eq!([rig.reason("A"), rig.synced("A").await], ["expired", "grace_period"]);
    assert!(rig.access("A", Environment::Production).expires_at <= Some(rig.engine.now() + Duration::from_hours(24)));

    let mut reasons = Vec::new();
    for _ in 0..5 {
        rig.wait("13h");
        rig.drain(Lane::Events).await;
        rig.drain(Lane::Sweep).await;
        reasons.push(rig.reason("A"));
    }
    assert_eq!(reasons, ["grace_period", "grace_period", "grace_period", "grace_period", "billing_issue"]);
}

async fn sandbox_purchases_stay_out_of_production(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.act(
        "A",
        Action::Purchase(Order { environment: steadycat_sandbox::Environment::Sandbox, ..Order::of("pro_monthly") }),
    );
    assert_eq!(rig.synced("A").await, "no_purchase");
    assert!(rig.access("A", Environment::Sandbox).active);
}

async fn every_page_is_read_and_the_key_stays_at_home(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let elsewhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    rig.sandbox.api_config().max_page_size = NonZeroUsize::MIN;
    rig.sandbox.api_config().next_page_origin = format!("http://{}", elsewhere.local_addr().unwrap());
    for store in [Store::AppStore, Store::PlayStore, Store::Stripe] {
        rig.act("A", Action::Purchase(Order { store, ..Order::of("premium_monthly") }));
    }

    rig.sync(id("A")).await.unwrap();
    let holdings =
        blocking(|| rig.engine.queries().customer(&id("A"), Environment::Production)).unwrap().unwrap().holdings;
    assert_eq!(holdings.entitlements.keys().collect::<Vec<_>>(), ["premium", "pro"]);
    assert_eq!(holdings.subscriptions.iter().filter(|it| it.standing.terms.product.is_some()).count(), 3);
    assert!(elsewhere.accept().is_err());
}

async fn a_read_joins_events_that_begin_after_it(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    rig.act("A", monthly());
    rig.wait("45d");
    assert_eq!(rig.synced("A").await, "subscribed");
    rig.deliver([rig.act("A", Action::Renew(Target::LATEST)), rig.act("A", Action::Refund(Target::LATEST))].concat());
    assert_eq!(rig.reason("A"), "refunded");
}
