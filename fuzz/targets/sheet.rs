//! Any file of opening balances is loaded or refused, and each balance is on a line of it.
#![no_main]

use steadycat_engine::parse_opening_balances;

libfuzzer_sys::fuzz_target!(|rows: &str| {
    for text in [rows.to_owned(), format!("app_user_id,credits,expires_at\n{rows}")] {
        match parse_opening_balances(&text, &["credits"].into()) {
            Ok((balances, _)) => assert!(balances.iter().all(|&(line, _)| line > 1 && line as usize <= text.len())),
            Err(faults) => assert!(!faults.is_empty()),
        }
    }
});
