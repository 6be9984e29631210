//! One history for each rule that the model of `properties` leaves out.

use itertools::Itertools;
use steadycat_core::{Cause, Currency, Environment, Every, FreeAllowance, Grant, PortionKind, RefillKind, Time};
use steadycat_engine::{Config, Opened, OpeningBalance, Refusal, Request, Term};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use super::holds::hold;
use super::model::months_after;
use super::{day, plans};
use crate::harness::{Harness, START, credits, id, later, pack, purchase, request};

on_both_databases!(
    a_statement_says_what_expires_and_what_comes_next,
    a_subscriber_from_before_gets_the_months_to_come,
    a_newly_mapped_plan_leaves_the_free_allowance_until_it_pays,
    a_change_of_plan_ends_the_old_schedule,
    the_free_allowance_needs_no_customer_and_is_not_doubled_by_a_login,
    grace_gives_the_free_allowance_and_recovery_keeps_the_rollover,
    what_was_free_before_a_login_stays_free,
    a_grant_expires_and_is_reversed_like_any_other,
    an_opening_balance_expires_and_is_never_loaded_twice,
    a_pack_never_expires_and_settings_that_say_so_are_noted,
);

fn annual(event: &str, user: &str) -> Webhook {
    purchase(event, user).with("product_id", "annual").with("expiration_at_ms", months_after(START, 12))
}

fn a_statement_says_what_expires_and_what_comes_next(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans());
    harness.deliver([&annual("e1", "A"), &pack("e2", "A", "t")]);
    harness.set_clock(day(1));
    harness.adjust("A", "job", -180).unwrap();
    let (statement, next_month) = (harness.statement("A"), Time::from_millis(months_after(START, 1)));
    let parts = statement.parts.iter().map(|it| (it.kind, it.amount, it.expires_at, it.rolls_over)).collect_vec();
    assert_eq!(parts, [(PortionKind::Allowance, 320, Some(next_month), 320), (PortionKind::Lasting, 100, None, 0)]);
    assert_eq!(statement.next.map(|it| (it.kind, it.amount, it.at)), Some((RefillKind::Allowance, 500, next_month)));

    harness.set_clock(months_after(START, 2));
    assert_eq!(harness.balance("A"), 100 + 700 + 500);
    let entries = harness.ledger_of("A").into_iter().take(3).map(|entry| (entry.cause, entry.amount)).collect_vec();
    assert_eq!(entries, [(Cause::Allowance, 500), (Cause::Expiry, -120), (Cause::Allowance, 500)]);
    harness.assert_rebuilds_alike();
}

fn a_subscriber_from_before_gets_the_months_to_come(database: &TestDatabase) {
    let before = Harness::new(database);
    before.deliver([&annual("e1", "A")]);
    let harness = Harness::started_at(database, plans(), day(45));
    assert_eq!(harness.spendable("A"), 0);
    for (months, balance) in [(2, 500), (3, 1000), (11, 1200)] {
        harness.set_clock(months_after(START, months));
        assert_eq!(harness.balance("A"), balance, "month {months}");
    }
    harness.set_clock(months_after(START, 12));
    assert_eq!(harness.spendable("A"), 10);
    harness.assert_rebuilds_alike();
}

fn a_newly_mapped_plan_leaves_the_free_allowance_until_it_pays(database: &TestDatabase) {
    let mut unmapped = plans();
    unmapped.currencies.get_mut("credits").unwrap().products.retain(|product, _| product == "coins");
    let (before, monthly) = (Harness::with_config(database, unmapped), purchase("e2", "B"));
    before.deliver([&annual("e1", "A"), &monthly]);
    before.set_clock(day(1));
    ["A", "B"].into_iter().for_each(|user| drop(before.adjust(user, "job", -6).unwrap()));

    let harness = Harness::started_at(database, plans(), day(2));
    harness.deliver([&later(&monthly, "CANCELLATION", day(2))]);
    assert_eq!(["A", "B"].map(|user| harness.spendable(user)), [4; 2]);
    harness.set_clock(months_after(START, 1));
    assert_eq!(harness.balance("A"), 500);
    harness.assert_rebuilds_alike();
}

fn a_change_of_plan_ends_the_old_schedule(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans());
    let upgrade = |user| {
        let bought = Webhook::new("RENEWAL", &format!("{user}2"), user, day(40)).with("product_id", "annual_max");
        bought.with("expiration_at_ms", months_after(day(40), 12))
    };
    harness.deliver([&annual("A1", "A"), &annual("B1", "B")]);
    harness.set_clock(day(35));
    ["A", "B"].into_iter().for_each(|user| drop(harness.adjust(user, "job", -300).unwrap()));
    harness.set_clock(day(40));
    harness.deliver([&upgrade("A")]);
    // The new plan's month, less what was spent of the old one's, with what had rolled over into that.
    assert_eq!(harness.balance("A"), 2000 - 300 + 500);
    harness.set_clock(months_after(day(40), 3));
    harness.deliver([&upgrade("B")]);
    assert_eq!(["A", "B"].map(|user| harness.balance(user)), [2000; 2]);
    harness.assert_rebuilds_alike();
}

fn the_free_allowance_needs_no_customer_and_is_not_doubled_by_a_login(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans());
    assert_eq!(harness.spendable("device"), 10);
    assert_eq!(
        harness.adjust("device", "big", -11),
        Err(Refusal::NotEnough { currency: "credits".into(), balance: 10 })
    );
    assert_eq!(database.sql("SELECT (SELECT count(*) FROM log) + (SELECT count(*) FROM customers)"), "0");

    for (number, spent, left) in [(0, [3, 4], 3), (1, [8, 9], 0)] {
        let users = ["device", "account"].map(|name| format!("{name}{number}"));
        users.iter().zip(spent).for_each(|(user, amount)| drop(harness.adjust(user, user, -amount).unwrap()));
        harness
            .deliver([&Webhook::new("SUBSCRIBER_ALIAS", &users[0], &users[1], START).with("aliases", users.to_vec())]);
        assert_eq!(harness.balance(&users[0]), left);
    }
    harness.assert_rebuilds_alike();
    harness.set_clock(day(17));
    assert_eq!(["account0", "account1"].map(|user| harness.spendable(user)), [10; 2]);
}

fn what_was_free_before_a_login_stays_free(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans());
    let log_in = |device, user| {
        harness.deliver([&Webhook::new("SUBSCRIBER_ALIAS", device, user, day(1)).with("aliases", vec![device, user])]);
    };
    harness.deliver([&purchase("e1", "subscriber")]);
    harness.set_clock(day(1));
    harness.adjust("subscriber", "job", -45).unwrap();
    harness.adjust("phone", "try", -10).unwrap();
    log_in("phone", "subscriber");
    assert_eq!(harness.balance("subscriber"), 5);

    let held = hold(&harness, "render", 10).unwrap();
    harness.adjust("tablet", "try", -10).unwrap();
    harness.close("A", &held.id, None).unwrap();
    log_in("tablet", "A");
    assert_eq!(harness.balance("A"), 0);
    harness.set_clock(day(31));
    assert_eq!(["subscriber", "A"].map(|user| harness.spendable(user)), [10; 2]);
    harness.assert_rebuilds_alike();
}

fn grace_gives_the_free_allowance_and_recovery_keeps_the_rollover(database: &TestDatabase) {
    let harness = Harness::with_config(database, plans());
    let bought = purchase("e1", "A");
    harness.deliver([&bought]);
    harness.set_clock(day(33));
    harness.deliver([&later(&bought, "BILLING_ISSUE", day(30)).with("grace_period_expiration_at_ms", day(46))]);
    assert_eq!((harness.is_pro("A"), harness.spendable("A")), (true, 10));
    harness.deliver([&Webhook::new("RENEWAL", "e2", "A", day(30)).with("event_timestamp_ms", day(33))]);
    assert_eq!(harness.balance("A"), 50 + 30);
    harness.assert_rebuilds_alike();
}

fn a_grant_expires_and_is_reversed_like_any_other(database: &TestDatabase) {
    let harness = Harness::with_config(database, credits());
    let grant =
        |key, until| harness.make(Request { term: Term::Until(Time::from_millis(until)), ..request("A", key, 30) });
    harness.adjust("A", "lasting", 5).unwrap();
    let (first, second) = (grant("first", day(2)).unwrap(), grant("second", day(4)).unwrap());
    assert_eq!(grant("first", day(3)), Err(Refusal::KeyReused));
    assert_eq!(grant("past", START), Err(Refusal::AlreadyExpired(Time::from_millis(START))));
    harness.set_clock(day(1));
    harness.adjust("A", "job", -10).unwrap();
    let reverse = |key| harness.wallets().reverse(&id("A"), key, None).unwrap().map(|it| it.balances["credits"]);
    assert_eq!(reverse(&first.id), Err(Refusal::NotEnough { currency: "credits".into(), balance: 5 }));

    harness.set_clock(day(3));
    assert_eq!((harness.balance("A"), grant("first", day(2))), (35, Ok(first.clone())));
    assert_eq!([reverse(&second.id), reverse(&second.id)], [Ok(5), Ok(5)]);
    harness.set_clock(day(5));
    assert_eq!(harness.balance("A"), 5);
    harness.assert_rebuilds_alike();
}

fn an_opening_balance_expires_and_is_never_loaded_twice(database: &TestDatabase) {
    let harness = Harness::with_config(database, credits());
    let open = |rows: &[(&str, i64, Option<i64>)]| {
        let balance = |&(user, amount, until): &(&str, i64, Option<i64>)| OpeningBalance {
            user: id(user),
            environment: Environment::Production,
            currency: "credits".into(),
            amount,
            expires_at: until.map(Time::from_millis),
        };
        harness.wallets().open_balances(&rows.iter().map(balance).collect_vec()).unwrap()
    };
    let file = [("A", 5, None), ("A", 40, Some(day(9))), ("B", 7, None), ("C", 9, Some(day(-1)))];
    assert_eq!([open(&file), open(&file)], [4, 0].map(|new| Opened::Loaded { new }));
    assert_eq!(open(&[("B", 7, Some(day(9)))]), Opened::Conflicts(vec![(0, 7, None)]));
    assert_eq!(open(&[("A", 40, Some(day(8)))]), Opened::Conflicts(vec![(0, 40, Some(Time::from_millis(day(9))))]));
    let spent = harness.adjust("A", "job", -30).unwrap();
    assert_eq!(["A", "B", "C"].map(|user| harness.balance(user)), [15, 7, 0]);

    harness.upkeep().erase(&id("A")).unwrap();
    assert!(!database.sql("SELECT state FROM transactions").contains("/A\""));
    harness.wallets().reverse(&id("A"), &spent.id, None).unwrap().unwrap();
    assert_eq!(harness.spendable("A"), 45);
    harness.set_clock(day(9));
    assert_eq!(harness.spendable("A"), 5);
    harness.assert_rebuilds_alike();
}

fn a_pack_never_expires_and_settings_that_say_so_are_noted(database: &TestDatabase) {
    let grant = Grant { amount: 100, expires: true, every: Some(Every::Day), ..Grant::default() };
    let free = Some(FreeAllowance { amount: 1, every: Every::Day });
    let currency =
        Currency { products: [("coins".into(), grant), ("monthly".into(), grant)].into(), free, ..Currency::default() };
    let harness = Harness::with_config(
        database,
        Config { currencies: [("credits".into(), currency)].into(), ..Config::default() },
    );
    harness.deliver([&pack("e1", "A", "t"), &purchase("e2", "B")]);
    harness.set_clock(START + 400 * DAY_MS);
    assert_eq!((harness.spendable("A"), harness.queries().sold_once().unwrap()), (101, vec!["coins"]));
}
