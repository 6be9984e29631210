//! The address behind a message's button.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use steadycat_core::CaseKind;
use url::Url;

const PLACEHOLDERS: [&str; 4] = ["{app_user_id}", "{email}", "{product_id}", "{locale}"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A URL from the settings, with placeholders.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Link(String);

impl Link {
    /// The values are in the order of [`PLACEHOLDERS`].
    pub(super) fn fill(&self, values: [&str; 4]) -> Option<Url> {
        self.filled(values).parse().ok()
    }

    fn filled(&self, values: [&str; 4]) -> String {
        let fill = |text: String, (name, value)| text.replace(name, &utf8_percent_encode(value, ESCAPED).to_string());
        PLACEHOLDERS.into_iter().zip(values).fold(self.0.clone(), fill)
    }
}

impl TryFrom<String> for Link {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let link = Self(text);
        if link.filled([""; 4]).contains(['{', '}']) {
            return Err(format!("a link may have only these placeholders: {}", PLACEHOLDERS.join(", ")));
        }
        match ["a", "b"].map(|value| link.fill([value; 4])) {
            [Some(one), Some(other)] if one.authority() == other.authority() => Ok(link),
            [Some(_), Some(_)] => Err("a placeholder may not stand in a link's host".into()),
            _ => Err("a link must be a whole URL, such as https://acme.example/billing".into()),
        }
    }
}

/// Apple's page for payment methods, which suits a failed payment better than the list of subscriptions.
pub(super) fn payment_page(store: &str, kind: CaseKind) -> Option<&'static str> {
    let is_apple = matches!(store, "app_store" | "mac_app_store");
    (is_apple && kind == CaseKind::BillingIssue).then_some("https://apps.apple.com/account/billing")
}

/// Web stores have no page that is the same for every app.
pub(super) fn store_page(store: &str) -> Option<&'static str> {
    match store {
        "app_store" | "mac_app_store" => Some("https://apps.apple.com/account/subscriptions"),
        "play_store" => Some("https://play.google.com/store/account/subscriptions"),
        "amazon" => Some("https://www.amazon.com/gp/mas/your-account/myapps/yoursubscriptions"),
        "roku" => Some("https://my.roku.com/account/subscriptions"),
        _ => None,
    }
}
