use steadycat_core::Environment;
use steadycat_engine::{CustomerView, Repair};
use steadycat_testkit::{TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, NoChannels, START, later, purchase};

on_both_databases!(each_kind_of_damage_is_reported_and_repaired, a_wrong_case_is_reported_and_repaired);

fn each_kind_of_damage_is_reported_and_repaired(database: &TestDatabase) {
    let harness = Harness::new(database);
    let merged = purchase("e1", "A").with("aliases", vec!["A2"]);
    harness.deliver([&merged, &purchase("e2", "B"), &Webhook::transfer("e3", "B", "C", START + 1)]);
    let views = || ["A", "A2", "B", "C", "ghost"].map(|user| harness.view_of(user, Environment::Production));
    let unversioned = || views().map(|view| view.map(|view| CustomerView { version: 0, ..view }));
    let rebuild = |repair| harness.rebuild(repair, |_, _| {}).unwrap();

    let (right, versioned) = (unversioned(), views());
    let clean = rebuild(Repair::Yes);
    assert_eq!((clean.facts, clean.customers, clean.purchases, clean.differences), (3, 3, 2, 0));
    assert_eq!(views(), versioned);

    let damages = [
        (
            "UPDATE purchases SET state = replace(state, 'pro\"]', 'gold\"]')",
            "purchase production/app_store/A-subscription",
        ),
        ("UPDATE purchases SET customer = 1", "purchase production/app_store/B-subscription"),
        ("DELETE FROM purchases", "purchase production/app_store/A-subscription"),
        ("INSERT INTO purchases VALUES ('ghost', 1, 1, 0, '{}')", "purchase ghost"),
        ("UPDATE customers SET state = 'not state' WHERE id = 1", "customer A"),
        ("DELETE FROM aliases WHERE alias = 'A2'", "customer A"),
        ("INSERT INTO aliases VALUES ('ghost', 1)", "alias ghost"),
        ("UPDATE aliases SET customer = 1 WHERE alias = 'C'", "customer C"),
        ("INSERT INTO customers VALUES (99, 1, 1, '{}')", "customer #99"),
    ];
    for (damage, subject) in damages {
        let version = harness.version("A");
        database.sql(damage);
        assert_eq!(rebuild(Repair::No).examples[0].subject, subject, "{damage}");
        assert_eq!(rebuild(Repair::Yes).examples[0].subject, subject, "{damage}");
        assert_eq!((rebuild(Repair::No).differences, unversioned()), (0, right.clone()), "{damage}");
        assert!(harness.version("A") >= version + i64::from(subject.contains('A')), "{damage}");
    }
}

fn a_wrong_case_is_reported_and_repaired(database: &TestDatabase) {
    let harness = Harness::new(database);
    let bought = purchase("e1", "A");
    harness.deliver([&bought, &later(&bought, "CANCELLATION", START).with("cancel_reason", "UNSUBSCRIBE")]);
    for damage in ["UPDATE cases SET cents = 1", "DELETE FROM cases"] {
        harness.review_due(&NoChannels).unwrap();
        database.sql(damage);
        for repair in [Repair::No, Repair::Yes] {
            let found = harness.rebuild(repair, |_, _| {}).unwrap().examples;
            assert_eq!(found[0].derived.as_deref(), Some("cancelled, at_risk, 999 cents"), "{damage}");
        }
        assert_eq!(database.sql("SELECT cents FROM cases"), "999", "{damage}");
    }
}
