//! A wrong clock changes nothing.

use steadycat_core::Time;
use steadycat_engine::{Clock, Delivery, Engine, Source};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, now_ms};

use crate::harness::credits;

fn a_day_ahead() -> Clock {
    Clock::fallible(|| Time::from_millis(now_ms() + DAY_MS))
}

fn open(database: &TestDatabase, clock: Clock) -> Engine {
    let engine = Engine::open(database.url.parse().unwrap(), credits(), clock).unwrap();
    engine.upkeep().adopt_settings().unwrap();
    engine
}

/// Gives someone an allowance that has an hour left at `now`.
fn subscribe(engine: &Engine, now: i64) {
    let bought = Webhook::new("INITIAL_PURCHASE", "e1", "A", now - 30 * DAY_MS + 3_600_000);
    engine.receive(&[Delivery::parse(bought.body(), Source::Webhook, engine.now()).unwrap()]).unwrap();
    engine.apply_pending().unwrap();
    engine.jobs().follow_clock().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_is_a_day_ahead_keeps_the_databases_time_and_says_so() {
    let database = TestDatabase::postgres();
    let engine = open(&database, a_day_ahead());
    subscribe(&engine, now_ms());
    assert_eq!(database.sql("SELECT sum(amount) FROM ledger"), "50");
    assert!(engine.clock_skew().unwrap().to_string().starts_with("This machine's clock is 8640"));
    assert_eq!(open(&database, Clock::system()).clock_skew(), None);
}

#[test]
fn a_server_that_is_a_day_ahead_of_revenuecat_keeps_revenuecats_time_and_says_so() {
    let database = TestDatabase::sqlite();
    open(&database, Clock::system());
    let engine = open(&database, a_day_ahead());
    [now_ms() - 1000, now_ms()].into_iter().for_each(|date| engine.note_revenuecat_time(Time::from_millis(date)));
    subscribe(&engine, now_ms());
    assert_eq!(database.sql("SELECT sum(amount) FROM ledger"), "50");
    let skew = engine.clock_skew().unwrap().to_string();
    assert_eq!(skew, "This machine's clock is 86400 s ahead of RevenueCat's, which is used instead.");
}
