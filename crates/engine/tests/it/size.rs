//! What is stored, and done, follows the news and not the size of a customer.

use itertools::Itertools;
use rand::prelude::*;
use steadycat_core::{Environment, UserId};
use steadycat_engine::{Outcome, Receipt, Repair, Skip};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START, credits, later, pack, purchase, refund_of};

on_both_databases!(
    packs_and_passes_stay_out_of_the_record,
    a_shared_id_gives_each_purchase_to_its_own_receiver,
    a_purchase_that_goes_back_and_forth_ends_with_the_last_receiver,
    replicas_know_each_others_events_before_they_are_applied,
);

fn pass(number: i64) -> Webhook {
    let (id, at) = (format!("pass{number}"), START - number * DAY_MS / 4);
    let bought = Webhook::new("NON_RENEWING_PURCHASE", &id, "A", at).with("product_id", "pass");
    bought.with("transaction_id", &*id).with("original_transaction_id", id).with("expiration_at_ms", at + DAY_MS)
}

fn packs_and_passes_stay_out_of_the_record(database: &TestDatabase) {
    let harness = Harness::with_config(database, credits());
    let coins = |number: i64| {
        pack(&format!("coins{number}"), "A", &number.to_string()).with("purchased_at_ms", START + number * 7_200_000)
    };
    let record_bytes = |numbers: std::ops::Range<i64>| {
        harness.deliver(&numbers.rev().flat_map(|number| [coins(number), pass(number)]).collect_vec());
        assert!(harness.is_pro("A"));
        while harness.jobs().follow_clock().unwrap() {}
        let bytes = "SELECT length(answer) + length(subscriptions) + length(state) + length(wallet) FROM customers";
        database.sql(bytes).parse::<i64>().unwrap()
    };
    let (small, large) = (record_bytes(0..50), record_bytes(50..300));
    assert!(large < small + 50, "{small} {large}");

    // Their check is read from the stored answer, which still follows a purchase in the archive.
    let stored = harness.queries().stored_answers(&[UserId::new("A").unwrap()]).unwrap();
    assert!(harness.queries().stored_access(&stored[0], "pro", Environment::Production).unwrap().active);
    harness.deliver(&[pass(0), pass(1), pass(2), pass(3), coins(7)].map(|bought| refund_of(&bought, START)));
    assert_eq!((harness.is_pro("A"), harness.balance("A")), (false, 299 * 100));
    assert_eq!(harness.upkeep().rebuild(Repair::No, |_, _| {}).unwrap().examples, []);
}

/// In batches of every size, since much is left to the end of a batch.
fn deliver_shuffled(harness: &Harness, mut events: Vec<Webhook>) {
    let mut dice = StdRng::seed_from_u64(12);
    events.shuffle(&mut dice);
    while !events.is_empty() {
        let kept = events.len().saturating_sub(dice.random_range(1..20));
        harness.deliver(&events.split_off(kept));
    }
    assert_eq!(harness.upkeep().rebuild(Repair::No, |_, _| {}).unwrap().examples, []);
}

fn a_shared_id_gives_each_purchase_to_its_own_receiver(database: &TestDatabase) {
    let harness = Harness::new(database);
    let story = |number: i64| {
        let (id, at) = (format!("bought{number}"), START + 2 * number);
        let bought = Webhook::new("INITIAL_PURCHASE", &id, "guest", at).with("original_transaction_id", id);
        [bought, Webhook::transfer(&format!("moved{number}"), "guest", &format!("user{number}"), at + 1)]
    };
    deliver_shuffled(&harness, (0..60).flat_map(story).collect());
    for number in 0..60 {
        let held = harness.view_of(&format!("user{number}"), Environment::Production).unwrap().holdings.subscriptions;
        assert_eq!(held.iter().map(|it| &it.key.original_transaction).collect_vec(), [&format!("bought{number}")]);
    }
    assert!(!harness.is_pro("guest"));

    let vague = Webhook::transfer("vague", "guest", "other", START + 500).without("store");
    harness.deliver([&later(&purchase("web", "guest"), "RENEWAL", START).with("store", "STRIPE"), &vague]);
    assert_eq!(harness.outcome("vague"), Outcome::Skipped(Skip::AmbiguousTransfer));
}

fn a_purchase_that_goes_back_and_forth_ends_with_the_last_receiver(database: &TestDatabase) {
    let harness = Harness::new(database);
    let transfer = |number: i64| {
        let (from, to) = if number % 2 == 1 { ("A", "B") } else { ("B", "A") };
        Webhook::transfer(&format!("t{number}"), from, to, START + number)
    };
    deliver_shuffled(&harness, (1..=101).map(transfer).chain([purchase("bought", "A")]).collect());
    assert_eq!([harness.is_pro("A"), harness.is_pro("B")], [false, true]);
}

fn replicas_know_each_others_events_before_they_are_applied(database: &TestDatabase) {
    let (one, other) = (Harness::new(database), Harness::new(database));
    let [a, b, c] = ["a", "b", "c"].map(|id| purchase(id, id));
    assert_eq!(one.store([&a, &a]), [Receipt::Accepted, Receipt::Duplicate]);
    assert_eq!(other.store([&a, &b]), [Receipt::Duplicate, Receipt::Accepted]);
    assert_eq!(one.store([&b]), [Receipt::Duplicate]);

    // A failover has lost the end of the log, and another event has taken its place.
    ["log", "bodies"].iter().for_each(|table| drop(database.sql(&format!("DELETE FROM {table} WHERE seq = 2"))));
    assert_eq!(other.store([&c]), [Receipt::Accepted]);
    assert_eq!(one.store([&a, &b, &c]), [Receipt::Duplicate, Receipt::Accepted, Receipt::Duplicate]);
    other.apply_pending().unwrap();
    assert_eq!(one.store([&a, &b, &c]), [Receipt::Duplicate; 3]);
}

#[test]
fn an_event_with_an_enormous_list_is_stored_and_parked() {
    let database = TestDatabase::sqlite();
    let harness = Harness::new(&database);
    let names: Vec<_> = (0..20_000).map(|number| format!("n{number}")).collect();
    for field in ["aliases", "entitlement_ids"] {
        harness.deliver([&crate::harness::purchase(field, "A").with(field, names.clone())]);
        assert_eq!(harness.outcome(field).detail(), Some(&*format!("`{field}` must be at most 64 KiB")));
    }
    assert_eq!(database.sql("SELECT alias FROM aliases"), "A");
}
