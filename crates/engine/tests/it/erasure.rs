use std::time::Duration;

use steadycat_core::{Environment, UserId};
use steadycat_engine::{AppContact, Config, OpeningBalance, Receipt, Repair, Suppressible};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START, credits, later, pack, purchase};

on_both_databases!(
    erasure_leaves_no_id_or_address_and_nothing_brings_them_back,
    erasure_costs_nobody_paid_access,
    erasure_covers_those_who_bought_nothing,
    neither_a_rebuild_nor_opening_balances_undo_an_erasure,
    pruning_bodies_changes_nothing_else,
);

const ALIASES: [&str; 2] = ["forget-me", "$RCAnonymousID:forget-too"];

fn id(user: &str) -> UserId {
    UserId::new(user).unwrap()
}

fn theirs(webhook: Webhook) -> Webhook {
    let attributes = serde_json::json!({ "$email": { "value": "forget@example.com", "updated_at_ms": START } });
    let webhook = webhook.with("original_transaction_id", "1000").with("transaction_id", "1000");
    webhook.with("aliases", ALIASES.to_vec()).with("subscriber_attributes", attributes)
}

impl Harness {
    pub fn index_all(&self) {
        while self.upkeep().index_events().unwrap() {}
    }

    fn assert_rebuilds_the_same(&self) {
        assert_eq!(self.upkeep().rebuild(Repair::No, |_, _| {}).unwrap().examples, []);
    }
}

fn erasure_leaves_no_id_or_address_and_nothing_brings_them_back(database: &TestDatabase) {
    let harness = Harness::with_config(database, Config { reread_every: Some(Duration::from_hours(1)), ..credits() });
    let bought = theirs(purchase("bought", ALIASES[0]));
    let in_sandbox = bought.clone().with("id", "tested").with("environment", "SANDBOX");
    // Its stamp will be ahead of the erasure, and yet its retry is no new payment.
    let ahead = later(&bought, "RENEWAL", START + 1000);
    let events =
        [later(&bought, "CANCELLATION", START), ahead, in_sandbox, pack("coins", ALIASES[0], "2000"), bought.clone()];
    harness.deliver(events.iter().chain([&bought.clone().with("price", 1), &purchase("other", "bystander")]));
    harness.adjust(ALIASES[1], "spend", -10).unwrap();
    harness
        .recovery()
        .set_contact(&id(ALIASES[1]), AppContact { name: Some("forget".into()), ..AppContact::default() })
        .unwrap();
    harness.recovery().suppress(&[Suppressible::Email("forget@example.com").key()], "unsubscribed").unwrap();
    harness.upkeep().audit("operator", "sync_customer", Some(ALIASES[0]), "done").unwrap();
    harness.index_all();
    assert!(database.dump().contains("forget@example.com"));

    harness.set_clock(START + 500);
    assert!(harness.upkeep().erase(&id(ALIASES[1])).unwrap());
    assert_eq!(harness.deliver(&events), [Receipt::Duplicate; 5]);
    let never_seen = bought.clone().with("id", "delayed").with("event_timestamp_ms", START + 5);
    harness.deliver([&never_seen, &later(&bought, "UNCANCELLATION", START + 2000)]);
    harness.jobs().discover(&ALIASES.map(id)).unwrap();
    harness
        .recovery()
        .set_attributes(&id(ALIASES[0]), &[("$email".into(), harness.now(), "forget@example.com".into())])
        .unwrap();
    harness.upkeep().audit("operator", "erase_customer", Some(ALIASES[0]), "done").unwrap();
    harness.index_all();
    harness.assert_rebuilds_the_same();

    let left = database.dump();
    assert!(!left.contains("forget") && left.contains("bystander"), "{left}");
    assert!(ALIASES.iter().all(|alias| harness.view_of(alias, Environment::Production).is_none()));
    assert_eq!(harness.jobs().customers_to_read(&ALIASES.map(id), false).unwrap(), [id("bystander")]);
    assert_eq!(database.sql("SELECT reason FROM suppressions"), "unsubscribed");
    assert_eq!([ALIASES[0], "stranger"].map(|user| harness.upkeep().erase(&id(user)).unwrap()), [true, false]);
}

fn erasure_costs_nobody_paid_access(database: &TestDatabase) {
    let harness = Harness::with_config(database, credits());
    let bought = |user: &str| purchase(user, user);
    harness.deliver([&bought("gave"), &bought("will-give"), &bought("renews"), &pack("coins", "renews", "2000")]);
    harness.deliver([&Webhook::transfer("before", "gave", "received", START + 1)]);
    harness.set_clock(START + DAY_MS);
    for user in ["gave", "will-give", "renews"] {
        harness.upkeep().erase(&id(user)).unwrap();
    }
    harness.deliver([&Webhook::transfer("after", "will-give", "restored", START + DAY_MS + 1)]);
    let users = ["gave", "received", "will-give", "restored", "renews"];
    assert_eq!(users.map(|user| harness.is_pro(user)), [false, true, false, true, true]);
    harness.assert_rebuilds_the_same();

    harness.set_clock(START + 31 * DAY_MS);
    harness.deliver([&Webhook::new("RENEWAL", "renewed", "renews", START + 30 * DAY_MS)]);
    assert_eq!((harness.is_pro("renews"), harness.balance("renews")), (true, 100 + 50));
    harness.assert_rebuilds_the_same();

    harness.upkeep().erase(&id("renews")).unwrap();
    assert!(harness.is_pro("renews") && harness.view_of("renews", Environment::Production).is_none());
    harness.assert_rebuilds_the_same();
}

fn erasure_covers_those_who_bought_nothing(database: &TestDatabase) {
    let harness = Harness::new(database);
    harness.jobs().discover(&[id(ALIASES[0])]).unwrap();
    harness
        .recovery()
        .set_contact(&id(ALIASES[1]), AppContact { name: Some("forget".into()), ..AppContact::default() })
        .unwrap();
    for user in [ALIASES, ALIASES].concat() {
        assert!(harness.upkeep().erase(&id(user)).unwrap());
        harness.upkeep().audit("operator", "erase_customer", Some(user), "done").unwrap();
    }
    harness.jobs().discover(&ALIASES.map(id)).unwrap();
    assert!(!database.dump().contains("forget"));
}

fn neither_a_rebuild_nor_opening_balances_undo_an_erasure(database: &TestDatabase) {
    let (harness, user) = (Harness::with_config(database, credits()), id(ALIASES[0]));
    let opening = [OpeningBalance {
        user: user.clone(),
        environment: Environment::Production,
        currency: "credits".into(),
        amount: 7,
    }];
    harness.wallets().open_balances(&opening).unwrap();
    let erase_once = |_, _| assert!(harness.upkeep().erase(&user).unwrap());
    assert_eq!(harness.upkeep().rebuild(Repair::Yes, erase_once).unwrap().differences, 0);
    harness.wallets().open_balances(&opening).unwrap();
    assert!(!database.dump().contains("forget"));
    assert_eq!(database.sql("SELECT sum(amount) FROM ledger"), "7");
}

fn pruning_bodies_changes_nothing_else(database: &TestDatabase) {
    let harness = Harness::new(database);
    let (old, retention) = (theirs(purchase("old", ALIASES[0])), Duration::from_hours(7 * 24));
    harness.deliver([&old]);
    harness.set_clock(START + 8 * DAY_MS);
    harness.deliver([&purchase("new", "B")]);
    assert!(!harness.jobs().prune_bodies(retention).unwrap(), "its contact details have not been copied yet");

    let before = harness.view_of(ALIASES[0], Environment::Production);
    harness.index_all();
    while harness.jobs().prune_bodies(retention).unwrap() {}
    assert_eq!(["old", "new"].map(|id| harness.queries().event(id).unwrap().unwrap().body.is_some()), [false, true]);
    assert_eq!(harness.deliver([&old]), [Receipt::Duplicate]);
    assert_eq!(harness.view_of(ALIASES[0], Environment::Production), before);
    assert_eq!(harness.recovery().contact(&id(ALIASES[0])).unwrap().email.unwrap(), "forget@example.com");
    harness.assert_rebuilds_the_same();
}
