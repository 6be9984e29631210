//! Wording that passes the check renders for any customer's name and locale, with a subject of one line.
#![no_main]

use std::sync::LazyLock;

use steadycat_channels::{TemplateContext, Templates};
use steadycat_core::Wording;

const NAME: &str = "billing_issue.at_risk";

static TEMPLATES: LazyLock<Templates> = LazyLock::new(|| Templates::load(None, None).unwrap());

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str)| {
    let (locale, name, words) = input;
    let wording =
        Wording { subject: Some(words.into()), text: Some("{{ access_ends or store }}".into()), button: None };
    if TEMPLATES.check_wording(&wording).is_ok() {
        let context = TemplateContext {
            customer_name: Some(name.into()),
            locale: Some(locale.into()),
            ..TemplateContext::sample()
        };
        let email = TEMPLATES.reworded(NAME, &wording).unwrap().email(NAME, &context).unwrap();
        assert!(!email.subject.contains(['\r', '\n']));
    }
});
