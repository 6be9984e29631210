//! Any body is decoded or refused, and what is decoded has an id that can be stored.
#![no_main]

use steadycat_core::Time;
use steadycat_engine::{Delivery, Source};
use steadycat_revenuecat::webhook::Event;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(delivery) = Delivery::parse(body, Source::Webhook, Time::from_millis(1_700_000_000_000)) {
        assert!(!delivery.id().0.is_empty() && !delivery.id().0.contains(char::is_control));
        Event::parse(&String::from_utf8_lossy(body)).expect("it was decoded").attributes(&["$email"]);
    }
});
