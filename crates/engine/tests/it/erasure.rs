use std::time::Duration;

use itertools::Itertools;
use rand::prelude::*;
use steadycat_core::Environment;
use steadycat_engine::{AppContact, Config, OpeningBalance, Receipt, Refusal, Repair, Suppressible};
use steadycat_revenuecat::webhook::EventType;
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};
use strum::VariantNames;

use crate::harness::{Harness, START, credits, id, later, pack, purchase};

on_both_databases!(
    erasure_leaves_no_id_or_address_and_nothing_brings_them_back,
    erasure_costs_nobody_paid_access,
    erasure_covers_those_who_bought_nothing,
    only_an_act_of_their_own_brings_them_back,
    a_new_alias_in_a_renewal_is_erased_too,
    the_feed_has_the_erased_ids_until_it_is_pruned,
    no_event_of_any_type_keeps_an_erased_id_or_changes_owner,
    neither_a_rebuild_nor_opening_balances_undo_an_erasure,
    pruning_bodies_changes_nothing_else,
);

const ALIASES: [&str; 2] = ["forget-me", "$RCAnonymousID:forget-too"];

fn theirs(webhook: Webhook) -> Webhook {
    let attributes = serde_json::json!({ "$email": { "value": "forget@example.com", "updated_at_ms": START } });
    let webhook = webhook.with("original_transaction_id", "1000").with("transaction_id", "1000");
    webhook.with("aliases", ALIASES.to_vec()).with("subscriber_attributes", attributes)
}

impl Harness {
    /// Until then the feed has the ids that were erased.
    fn prune_feed(&self) {
        self.set_clock(self.now().millis() + 1);
        while self.jobs().prune_changes(Duration::ZERO).unwrap() {}
    }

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
    harness.recovery().suppress(&[Suppressible::Email("forget@example.com")], "unsubscribed").unwrap();
    harness.upkeep().audit("operator", "sync_customer", Some(ALIASES[0]), "done").unwrap();
    harness.index_all();
    assert!(database.dump().contains("forget@example.com"));

    harness.set_clock(START + 500);
    assert!(harness.upkeep().erase(&id(ALIASES[1])).unwrap());
    assert_eq!(harness.deliver(&events), [Receipt::Duplicate; 5]);
    let never_seen = bought.clone().with("id", "delayed").with("event_timestamp_ms", START + 5);
    harness.deliver([&never_seen, &later(&bought, "UNCANCELLATION", START + 2000)]);
    harness.jobs().discover(&ALIASES.map(id), None).unwrap();
    harness
        .recovery()
        .refresh_contact(&id(ALIASES[0]), &[("$email".into(), harness.now(), "forget@example.com".into())], Vec::new())
        .unwrap();
    harness.upkeep().audit("operator", "erase_customer", Some(ALIASES[0]), "done").unwrap();
    harness.index_all();
    harness.assert_rebuilds_the_same();

    harness.prune_feed();
    let left = database.dump();
    assert!(!left.contains("forget") && left.contains("bystander"), "{left}");
    assert!(ALIASES.iter().all(|alias| harness.view_of(alias, Environment::Production).is_none()));
    assert_eq!(harness.jobs().customers_to_read(&ALIASES.map(id), false).unwrap(), (vec![id("bystander")], vec![]));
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
    assert!(harness.is_pro("renews") && harness.view_of("renews", Environment::Production).is_none());
    let spent = harness.adjust("renews", "job", -30).unwrap();
    assert_eq!(harness.queries().statements(&id("renews"), Environment::Production).unwrap()["credits"].balance, 120);
    harness.wallets().reverse(&id("renews"), &spent.id, None).unwrap().unwrap();
    assert!(harness.view_of("renews", Environment::Production).is_none());
    harness.adjust("renews", "gift", 1).unwrap();
    assert_eq!((harness.is_pro("renews"), harness.balance("renews")), (true, 100 + 50 + 1));
    harness.assert_rebuilds_the_same();

    harness.upkeep().erase(&id("renews")).unwrap();
    assert!(harness.is_pro("renews") && harness.view_of("renews", Environment::Production).is_none());
    harness.assert_rebuilds_the_same();
}

fn only_an_act_of_their_own_brings_them_back(database: &TestDatabase) {
    let harness = Harness::with_config(database, credits());
    let day = |days: i64| START + days * DAY_MS;
    let renewal = |user: &str, at| Webhook::new("RENEWAL", &format!("renewed-{user}"), user, at);
    let users = ["renews", "recovers", "repeats", "resubscribes", "buys", "restores"];
    let bought = users.map(|user| purchase(&format!("bought-{user}"), user));
    harness.deliver(&bought);
    harness.deliver([
        &later(&bought[1], "EXPIRATION", day(0) + 1).with("expiration_reason", "BILLING_ERROR"),
        &later(&bought[3], "CANCELLATION", day(0) + 1),
    ]);
    harness.deliver([&later(&bought[2], "SUBSCRIBER_ALIAS", day(0)).with("aliases", vec!["logged-out"])]);
    let granted = harness.adjust("logged-out", "old", 5).unwrap();
    users.iter().for_each(|user| assert!(harness.upkeep().erase(&id(user)).unwrap()));

    harness.set_clock(day(40));
    assert_eq!(harness.adjust("repeats", "old", 5), Ok(granted));
    assert_eq!(harness.adjust("repeats", "old", 6), Err(Refusal::KeyReused));
    harness.deliver([
        &renewal("renews", day(30)),
        &renewal("recovers", day(39)),
        &renewal("resubscribes", day(39)),
        &pack("pack", "buys", "2000").with("event_timestamp_ms", day(39)),
        &Webhook::transfer("restored", "other", "restores", day(39)),
    ]);
    let is_known = |user| harness.view_of(user, Environment::Production).is_some();
    assert_eq!(users.map(is_known), [false, false, false, true, true, true]);
    assert_eq!(["renews", "recovers", "resubscribes"].map(|user| harness.is_pro(user)), [true; 3]);
    harness.assert_rebuilds_the_same();
}

fn a_new_alias_in_a_renewal_is_erased_too(database: &TestDatabase) {
    let harness = Harness::new(database);
    let renewal = |user: &str, alias: &str| {
        let renewal = Webhook::new("RENEWAL", &format!("renewed-{alias}"), user, START + 30 * DAY_MS);
        renewal.with("aliases", vec![user, alias]).with("original_transaction_id", user.len().to_string())
    };
    for user in ["forget-me", "old"] {
        let number = user.len().to_string();
        let bought = purchase(&number, user).with("original_transaction_id", &*number).with("transaction_id", number);
        harness.deliver([&bought]);
        harness.upkeep().erase(&id(user)).unwrap();
    }
    harness.set_clock(START + 31 * DAY_MS);
    let own_purchase = pack("pack", "buyer", "2000").with("event_timestamp_ms", START + 29 * DAY_MS);
    let reinstalled = renewal("forget-me", "forget-too").with("id", "renewed").with("transaction_id", "3000");
    harness.deliver([&reinstalled, &own_purchase, &renewal("old", "buyer")]);

    harness.prune_feed();
    assert!(!database.dump().contains("forget") && harness.view_of("buyer", Environment::Production).is_some());
    assert_eq!(["forget-me", "forget-too", "buyer"].map(|user| harness.is_pro(user)), [true; 3]);
    harness.assert_rebuilds_the_same();
}

fn the_feed_has_the_erased_ids_until_it_is_pruned(database: &TestDatabase) {
    let harness = Harness::new(database);
    harness.deliver([&theirs(purchase("bought", ALIASES[0]))]);
    harness.jobs().register_endpoint("app").unwrap();
    let before = harness.queries().changes(None, 10).unwrap().unwrap();
    harness.upkeep().erase(&id(ALIASES[0])).unwrap();

    let polled = harness.queries().changes(Some(before.next), 10).unwrap().unwrap().items;
    let pushed = harness.jobs().claim_changes("app", 10).unwrap().unwrap();
    assert_eq!(pushed.into_iter().map(|change| change.view).collect::<Vec<_>>(), polled);
    assert_eq!(polled.iter().map(|item| item.environment).collect::<Vec<_>>(), Environment::ALL);
    for item in polled {
        assert!(item.erased && item.version > before.items[0].version && item.holdings.entitlements.is_empty());
        assert_eq!(*item.customer.identity.aliases(), ALIASES.map(id).into());
    }
    while harness.jobs().prune_changes(Duration::from_secs(1)).unwrap() {}
    assert!(database.dump().contains("forget"));
    harness.prune_feed();
    assert!(!database.dump().contains("forget"));
}

/// Each customer's id is in one field of an event of each type. Someone else claims their purchase in the same moment.
fn no_event_of_any_type_keeps_an_erased_id_or_changes_owner(database: &TestDatabase) {
    const FIELDS: [&str; 7] = [
        "app_user_id",
        "original_app_user_id",
        "aliases",
        "transferred_from",
        "transferred_to",
        "redeemed_from",
        "redeemed_by",
    ];
    let (harness, mut dice) = (Harness::with_config(database, credits()), StdRng::seed_from_u64(1));
    let (mut users, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for (field, outcome) in FIELDS.into_iter().cartesian_product(["alias", "transfer", "redeemer_owns"]) {
        let (user, rival) =
            (format!("forget-{}", users.len()), format!("{}-{}", ["a", "z"][users.len() % 2], users.len()));
        let address =
            serde_json::json!({ "$email": { "value": format!("{user}@example.com"), "updated_at_ms": START } });
        let shared = format!("shared-{}", users.len());
        let claim =
            |event: &str, user| purchase(&format!("{event}-{shared}"), user).with("original_transaction_id", &*shared);
        before.push(claim("first", &user).with("transaction_id", &*shared).with("subscriber_attributes", address));
        before.push(claim("second", &rival).with("transaction_id", &*shared));
        for event_type in EventType::VARIANTS.iter().chain(&["NOT_YET_KNOWN"]) {
            let other = format!("other-{}", before.len() + after.len());
            let event = Webhook::new(event_type, &other, &other, START).with("redemption_outcome", outcome);
            let event = event.with("redeemed_by", vec![&*other]).with("transferred_to", vec![&*other]);
            let event = event.with("environment", *["PRODUCTION", "SANDBOX", "MARS"].choose(&mut dice).unwrap());
            let event = if field.ends_with("id") { event.with(field, &*user) } else { event.with(field, vec![&*user]) };
            if dice.random() { &mut before } else { &mut after }.push(event);
        }
        users.push(user);
    }
    harness.deliver(&before);
    harness.index_all();
    users.iter().for_each(|user| assert!(harness.upkeep().erase(&id(user)).unwrap()));
    harness.deliver(after.iter().chain(&before));
    harness.index_all();
    harness.prune_feed();
    harness.assert_rebuilds_the_same();
    assert_eq!(database.dump().split('|').find(|cell| cell.contains("forget")), None);
}

fn erasure_covers_those_who_bought_nothing(database: &TestDatabase) {
    let harness = Harness::new(database);
    harness.jobs().discover(&[id(ALIASES[0])], None).unwrap();
    harness
        .recovery()
        .set_contact(&id(ALIASES[1]), AppContact { name: Some("forget".into()), ..AppContact::default() })
        .unwrap();
    for user in [ALIASES, ALIASES].concat() {
        assert!(harness.upkeep().erase(&id(user)).unwrap());
        harness.upkeep().audit("operator", "erase_customer", Some(user), "done").unwrap();
    }
    harness.jobs().discover(&ALIASES.map(id), None).unwrap();
    assert!(!database.dump().contains("forget"));
}

fn neither_a_rebuild_nor_opening_balances_undo_an_erasure(database: &TestDatabase) {
    let (harness, user) = (Harness::with_config(database, credits()), id(ALIASES[0]));
    let opening = [OpeningBalance {
        user: user.clone(),
        environment: Environment::Production,
        expires_at: None,
        currency: "credits".into(),
        amount: 7,
    }];
    harness.wallets().open_balances(&opening).unwrap();
    let erase_once = |_, _| assert!(harness.upkeep().erase(&user).unwrap());
    assert_eq!(harness.upkeep().rebuild(Repair::Yes, erase_once).unwrap().differences, 0);
    harness.wallets().open_balances(&opening).unwrap();
    harness.prune_feed();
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
