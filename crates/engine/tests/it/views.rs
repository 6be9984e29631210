//! The SQL views, as an operator queries them.

use steadycat_core::{Policy, UserId};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, now_ms, on_both_databases};

use crate::harness::{Harness, NoChannels, credits, later, purchase};

on_both_databases!(
    the_views_show_each_alias_and_follow_the_database_clock,
    customers_are_counted_once_whatever_their_aliases,
    a_removed_tester_leaves_the_views,
);

fn the_views_show_each_alias_and_follow_the_database_clock(database: &TestDatabase) {
    let harness = Harness::with_config(database, credits());
    let lifetime =
        purchase("e2", "A").with("expiration_at_ms", None::<i64>).with("entitlement_ids", vec!["gold", "o\0dd"]);
    harness.deliver([
        &purchase("e1", "A").with("aliases", vec!["B"]),
        &lifetime.with("original_transaction_id", "2").with("product_id", "x"),
    ]);

    // By the engine's clock `pro` has yet to end, and by the database's it ended long ago.
    let of_b = |condition: &str| {
        database.sql(&format!(
            "SELECT entitlement FROM current_entitlements WHERE app_user_id = 'B' AND {condition} ORDER BY 1"
        ))
    };
    assert_eq!(of_b("active AND expires_at IS NULL"), "gold\no\u{fffd}dd");
    assert_eq!(of_b("NOT active AND expires_at < '2024-01-01'"), "pro");
    assert_eq!(
        database.sql("SELECT app_user_id, environment, currency, balance FROM current_balances ORDER BY 1"),
        "A|production|credits|50\nB|production|credits|50"
    );
}

fn customers_are_counted_once_whatever_their_aliases(database: &TestDatabase) {
    let (harness, now) = (Harness::with_config(database, credits()), now_ms());
    harness.set_clock(now);
    let bought = |user: &str, days_ago| {
        Webhook::new("INITIAL_PURCHASE", user, user, now - days_ago * DAY_MS).with("aliases", vec![format!("{user}2")])
    };
    let unpaid = later(&bought("unpaid", 31), "BILLING_ISSUE", now - DAY_MS);
    let unpaid = unpaid.with("grace_period_expiration_at_ms", now + DAY_MS);
    harness.deliver([&bought("paid", 1), &bought("gone", 90), &bought("unpaid", 31), &unpaid]);
    harness.recovery().review_due(&NoChannels).unwrap();

    for (query, answer) in [
        ("SELECT count(*) FROM customer_subscriptions WHERE active", "2"),
        ("SELECT app_user_id, product_id FROM customer_subscriptions WHERE reason = 'grace_period'", "unpaid|monthly"),
        ("SELECT count(*), count(DISTINCT customer) FROM current_entitlements WHERE active", "4|2"),
        ("SELECT count(*) FROM customer_entitlements WHERE active", "2"),
        ("SELECT sum(balance) FROM customer_balances", "50"),
        ("SELECT app_user_id, kind, status, stage FROM customer_cases", "unpaid|billing_issue|open|at_risk"),
    ] {
        assert_eq!(database.sql(query), answer, "{query}");
    }
}

fn a_removed_tester_leaves_the_views(database: &TestDatabase) {
    let in_production = |harness: &Harness| {
        while harness.jobs().republish().unwrap() {}
        database.sql("SELECT count(*) FROM current_entitlements WHERE environment = 'production'")
    };
    let policy = Policy { sandbox_testers: [UserId::new("A").unwrap()].into(), ..Policy::default() };
    let harness = Harness::with_policy(database, policy);
    harness.deliver([&purchase("e1", "A").with("environment", "SANDBOX")]);
    assert_eq!([in_production(&harness), in_production(&Harness::new(database))], ["1", "0"]);
}
