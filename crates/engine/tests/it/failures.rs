use steadycat_core::UserId;
use steadycat_engine::{AppContact, EventFilter, Outcome};
use steadycat_testkit::{TestDatabase, on_both_databases};

use crate::harness::{Harness, START, purchase};

on_both_databases!(
    one_bad_event_blocks_no_other_and_is_retried_parked_and_reprocessed,
    reprocessing_changes_nothing_that_was_right,
    a_value_that_cannot_be_decoded_is_an_error_and_stays,
);

fn one_bad_event_blocks_no_other_and_is_retried_parked_and_reprocessed(database: &TestDatabase) {
    let harness = Harness::new(database);
    harness.deliver([&purchase("first", "damaged").with("entitlement_ids", vec!["other"])]);
    database.sql("CREATE TABLE sound AS SELECT state FROM customers");
    database.sql(&format!("UPDATE customers SET state = {}", database.compressed("not state")));

    let mut events: Vec<_> = (0..20).map(|n| purchase(&format!("e{n}"), &format!("user{n}"))).collect();
    events.insert(7, purchase("bad", "damaged").with("original_transaction_id", "second"));
    harness.deliver(&events);
    assert!((0..20).all(|n| harness.is_pro(&format!("user{n}"))));
    let counts = || {
        harness
            .queries()
            .status()
            .map(|status| (status.accepted, status.retried, status.pending, status.failed))
            .unwrap()
    };
    assert_eq!(counts(), (22, 1, 1, 0));

    for (seconds, retried) in [(0, 1), (1, 2), (5, 2), (6, 3), (36, 4), (155, 4)] {
        harness.set_clock(START + seconds * 1000);
        harness.apply_pending().unwrap();
        assert_eq!(counts(), (22, retried, 1, 0), "after {seconds} s");
    }
    harness.set_clock(START + 156_000);
    harness.apply_pending().unwrap();
    assert_eq!(counts(), (22, 4, 0, 1));
    let parked = harness.queries().events(EventFilter::Failed, None, 10).unwrap().remove(0);
    assert_eq!((parked.id.0.as_str(), parked.attempts, parked.outcome.reason()), ("bad", 5, Some("could_not_apply")));

    database.sql("UPDATE customers SET state = (SELECT state FROM sound) WHERE id = 1");
    assert_eq!(harness.reprocess_failed().unwrap(), 1);
    harness.apply_pending().unwrap();
    assert_eq!(
        (counts(), harness.outcome("bad"), harness.is_pro("damaged")),
        ((22, 4, 0, 0), Outcome::Processed, true)
    );
}

fn reprocessing_changes_nothing_that_was_right(database: &TestDatabase) {
    let harness = Harness::new(database);
    let refund = purchase("refund", "A").with("type", "CANCELLATION").with("cancel_reason", "CUSTOMER_SUPPORT");
    harness.deliver([&purchase("bought", "A"), &refund.with("event_timestamp_ms", START + 1)]);
    let before = harness.queries().status().unwrap();

    assert!(harness.reprocess("bought").unwrap() && !harness.reprocess("unheard of").unwrap());
    assert_eq!(harness.queries().status().unwrap().pending, 1);
    harness.apply_pending().unwrap();
    assert_eq!((harness.queries().status().unwrap(), harness.is_pro("A")), (before, false));
}

fn a_value_that_cannot_be_decoded_is_an_error_and_stays(database: &TestDatabase) {
    let (harness, user) = (Harness::new(database), UserId::new("A").unwrap());
    harness.jobs().register_endpoint("app").unwrap();
    harness.recovery().set_contact(&user, AppContact::default()).unwrap();
    harness.update_value("unsubscribe_key", |key: &mut Option<u8>| *key = Some(1)).unwrap();
    database.sql("UPDATE notes SET value = 'damaged'");
    database.sql("UPDATE contacts SET state = 'damaged'");

    let error = harness.update_value("unsubscribe_key", |key: &mut Option<u8>| *key = Some(2)).unwrap_err();
    assert!(error.to_string().contains("`unsubscribe_key` cannot be read"), "{error}");
    assert!(harness.jobs().claim_changes("app", 1).is_err());
    harness.deliver([&purchase("e1", "A").with("country_code", "DE")]);
    harness.index_all();
    assert!(harness.recovery().contact(&user).is_err());
    assert_eq!(database.sql("SELECT value FROM notes UNION SELECT state FROM contacts"), "damaged");
}
