//! Any rows under the header of RevenueCat's export are imported or refused, and no event of theirs fails.
#![no_main]

use std::sync::LazyLock;

use steadycat_engine::{Clock, Config, Engine};
use steadycat_testkit::TestDatabase;

const HEADER: &str = "rc_original_app_user_id,rc_last_seen_app_user_id_alias,product_identifier,start_time,end_time,store,\
    is_sandbox,is_trial_period,price_in_usd,store_transaction_id,original_store_transaction_id,refunded_at,\
    unsubscribe_detected_at,billing_issues_detected_at,entitlement_identifiers,renewal_number";
const ROW: [&str; 16] = [
    "a",
    "a",
    "pro_monthly",
    "2026-01-01 00:00:00",
    "2026-02-01 00:00:00",
    "app_store",
    "false",
    "false",
    "9.99",
    "1",
    "1",
    "",
    "",
    "",
    "\"[\"\"pro\"\"]\"",
    "1",
];

static ENGINE: LazyLock<(Engine, TestDatabase)> = LazyLock::new(|| {
    let database = TestDatabase::sqlite();
    (Engine::open(database.url.parse().unwrap(), Config::default(), Clock::system()).unwrap(), database)
});

libfuzzer_sys::fuzz_target!(|changes: Vec<(u8, &str)>| {
    let mut row = ROW;
    changes.iter().for_each(|&(column, text)| row[usize::from(column) % ROW.len()] = text);
    let imported = ENGINE.0.import(format!("{HEADER}\n{}\n", row.join(",")).as_bytes(), |_, _| {});
    assert!(imported.is_ok() || !changes.is_empty(), "{imported:?}");
    assert_eq!(ENGINE.0.queries().status().unwrap().failed, 0);
});
