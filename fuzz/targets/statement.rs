//! Any SQL in the settings is taken or refused.
#![no_main]

use steadycat_tables::{ReadQuery, WriteStatement};

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = text.parse::<ReadQuery>();
    if text.parse::<WriteStatement>().is_ok() {
        assert!(text.contains("{user}"));
    }
});
