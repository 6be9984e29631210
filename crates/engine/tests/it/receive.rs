use std::collections::BTreeMap;

use serde_json::json;
use steadycat_core::{Environment, Policy, Reason, UserId};
use steadycat_engine::{Engine, EventFilter, Flag, Outcome, Receipt, Skip, Status};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START, purchase};

on_both_databases!(
    a_known_id_has_no_second_effect,
    copies_that_race_are_accepted_once,
    each_event_gets_an_outcome_that_survives_a_restart,
    odd_events_are_stored,
    an_environment_can_be_off_and_on_again,
    doubt_about_a_transfer_is_flagged_whenever_it_arises,
    explain_follows_a_purchase_through_transfers,
    a_newer_database_is_refused_untouched,
);

fn a_known_id_has_no_second_effect(database: &TestDatabase) {
    let harness = Harness::new(database);
    let (first, impostor) = (purchase("e1", "A"), purchase("e1", "B"));
    assert_eq!(harness.deliver([&first, &first]), [Receipt::Accepted, Receipt::Duplicate]);
    let version = harness.version("A");

    harness.set_clock(START + 9 * DAY_MS);
    assert_eq!(harness.deliver([&first, &impostor]), [Receipt::Duplicate, Receipt::ConflictingDuplicate]);
    assert_eq!((harness.version("A"), harness.view_of("B", Environment::Production)), (version, None));

    let detail = harness.queries().event("e1").unwrap().unwrap();
    assert_eq!(detail.body, Some(first.body().into_bytes()));
    assert_eq!((detail.record.duplicates, &detail.record.flags[..]), (3, &[Flag::ConflictingDuplicate][..]));
    let kept: Vec<_> = detail.redeliveries.into_iter().filter_map(|again| again.differing_body).collect();
    assert_eq!(kept, [impostor.body().into_bytes()]);
    assert_eq!(harness.queries().events(EventFilter::Flagged, None, 10).unwrap(), [detail.record]);
}

/// Each thread has an engine of its own, as separate processes would.
fn copies_that_race_are_accepted_once(database: &TestDatabase) {
    let harness = Harness::new(database);
    let events: Vec<_> = (0..30).map(|n| purchase(&format!("e{n}"), &format!("user{}", n % 7))).collect();
    let race = || {
        let replica = Harness::new(database);
        events.iter().flat_map(|event| replica.deliver([event])).filter(|&receipt| receipt == Receipt::Accepted).count()
    };
    let accepted: usize =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(race)).map(|thread| thread.join().unwrap()))
            .iter()
            .sum();
    let status = harness.queries().status().unwrap();
    assert_eq!((accepted, status.accepted, status.duplicates, status.pending), (30, 30, 90, 0));
}

fn each_event_gets_an_outcome_that_survives_a_restart(database: &TestDatabase) {
    let harness = Harness::new(database);
    harness.set_clock(START + 31 * DAY_MS);
    let event = |event_type, id| Webhook::new(event_type, id, "A", START);
    let malformed =
        Outcome::Failed { malformed: true, cause: "`purchased_at_ms` must be a time in milliseconds".into() };
    let events = [
        (Webhook::new("RENEWAL", "renewal", "A", START + 30 * DAY_MS), Outcome::Processed),
        (event("INITIAL_PURCHASE", "late"), Outcome::Skipped(Skip::StaleTransition)),
        (event("TEST", "test"), Outcome::Skipped(Skip::TestEvent)),
        (event("BRAND_NEW", "new"), Outcome::Skipped(Skip::UnknownType)),
        (event("RENEWAL", "nowhere").without("environment"), Outcome::Skipped(Skip::UnsupportedEnvironment)),
        (event("RENEWAL", "broken").with("purchased_at_ms", "yesterday"), malformed),
    ];
    harness.deliver(events.iter().map(|(event, _)| event).chain([&events[0].0]));
    harness.store([&event("INVOICE_ISSUANCE", "waiting")]);

    let restarted = Harness::new(database);
    for (event, outcome) in &events {
        assert_eq!(&restarted.outcome(event.0["id"].as_str().unwrap()), outcome);
    }
    assert_eq!(restarted.outcome("waiting"), Outcome::Pending);
    let once = |reasons: &[&str]| reasons.iter().map(|reason| (reason.to_string(), 1)).collect::<BTreeMap<_, _>>();
    let skipped_by_reason =
        once(&["duplicate_delivery", "stale_transition", "test_event", "unknown_type", "unsupported_environment"]);
    let counts =
        Status { accepted: 7, duplicates: 1, processed: 1, skipped: 5, failed: 1, pending: 1, ..Status::default() };
    assert_eq!(
        restarted.queries().status().unwrap(),
        Status { skipped_by_reason, failed_by_reason: once(&["malformed_event"]), ..counts }
    );
}

fn odd_events_are_stored(database: &TestDatabase) {
    let harness = Harness::new(database);
    let noise: String = (0..40_000_u64).map(|n| char::from(b'!' + (n * n % 89) as u8)).collect();
    let oddities =
        [json!("a\0b"), json!(noise), json!(u64::MAX), json!(-1e300), json!([[], {}]), json!(true), json!(null)];
    let mut events = Vec::new();
    for field in purchase("", "").0.as_object().unwrap().keys() {
        for odd in oddities.iter().filter(|odd| odd.is_string() || !["id", "type"].contains(&field.as_str())) {
            let name = format!("odd{}", events.len());
            events.push(purchase(&name, &name).with(field, odd.clone()));
        }
    }
    assert!(harness.deliver(&events).iter().all(|&receipt| receipt == Receipt::Accepted));
    let status = harness.queries().status().unwrap();
    assert_eq!((status.accepted, status.pending, status.retried), (events.len() as i64, 0, 0));
    assert_eq!(status.failed_by_reason.keys().collect::<Vec<_>>(), ["malformed_event"]);
    assert_eq!(harness.outcome("a\0b"), Outcome::Processed);
}

fn an_environment_can_be_off_and_on_again(database: &TestDatabase) {
    let reason = |harness: &Harness| harness.pro("A", Environment::Sandbox).reason;
    let off =
        Harness::with_policy(database, Policy { environments: [Environment::Production].into(), ..Policy::default() });
    off.deliver([&purchase("e1", "A").with("environment", "SANDBOX")]);
    assert_eq!(
        (off.outcome("e1"), reason(&off)),
        (Outcome::Skipped(Skip::UnsupportedEnvironment), Reason::EnvironmentOff)
    );
    assert_eq!(reason(&Harness::new(database)), Reason::Subscribed);
}

fn doubt_about_a_transfer_is_flagged_whenever_it_arises(database: &TestDatabase) {
    let harness = Harness::new(database);
    harness.deliver([&purchase("apple", "A"), &Webhook::transfer("transfer", "A", "B", START + 1).without("store")]);
    assert!(harness.is_pro("B") && harness.queries().status().unwrap().flagged.is_empty());
    harness.deliver([&purchase("play", "A").with("store", "PLAY_STORE")]);
    assert!(!harness.is_pro("B"));
    assert_eq!(harness.queries().event("transfer").unwrap().unwrap().record.flags, [Flag::AmbiguousTransfer]);
}

fn explain_follows_a_purchase_through_transfers(database: &TestDatabase) {
    let harness = Harness::new(database);
    let unrelated = purchase("unrelated", "A").with("store", "PLAY_STORE");
    let transfers = [Webhook::transfer("t2", "B", "C", START + 2), Webhook::transfer("t1", "A", "B", START + 1)];
    harness.deliver(transfers.iter().chain([&purchase("bought", "A"), &unrelated]));

    let explanation = harness.queries().explain(&UserId::new("C").unwrap()).unwrap().unwrap();
    let timeline: Vec<_> = explanation.timeline.iter().map(|record| (record.id.0.as_str(), record.seq.0)).collect();
    assert_eq!(timeline, [("bought", 3), ("t1", 2), ("t2", 1)]);
    assert_eq!(explanation.production.holdings.entitlements["pro"].decided_by.0, "bought");
}

fn a_newer_database_is_refused_untouched(database: &TestDatabase) {
    Harness::new(database).deliver([&purchase("e1", "A")]);
    database.sql("INSERT INTO migrations VALUES (9000)");
    let contents = || match database.url.strip_prefix("sqlite://") {
        Some(path) => std::fs::read(path).unwrap(),
        None => database.sql("SELECT * FROM migrations, log").into_bytes(),
    };
    let before = contents();
    let error = Engine::open(database.url.parse().unwrap(), Default::default(), steadycat_engine::Clock::system())
        .err()
        .unwrap();
    assert!(error.to_string().contains("schema version 9000"), "{error}");
    assert!(contents() == before);
}
