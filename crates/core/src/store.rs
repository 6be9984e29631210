//! Where a purchase was made.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// No store tries a failed payment for longer.
pub(crate) const BILLING_RETRY_WINDOW: Duration = Duration::from_hours(60 * 24);

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Environment {
    #[default]
    Production,
    Sandbox,
}

impl Environment {
    pub const ALL: [Self; 2] = [Self::Production, Self::Sandbox];
}

/// How transaction ids begin, and in which store.
const RECOGNISABLE: [(&str, &str); 3] = [("GPA.", "play_store"), ("si_", "stripe"), ("txRcb", "rc_billing")];

/// RevenueCat's name for a store, in lower case. The set is open: new stores appear without notice.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Store(String);

impl Store {
    /// For an event that names none.
    pub const UNKNOWN: &str = "unknown";
    /// For access that an operator has given here, of which RevenueCat knows nothing.
    pub const LOCAL: &str = "steadycat";
    const KNOWN: &[&str] =
        &["app_store", "play_store", "stripe", "rc_billing", "amazon", "mac_app_store", "paddle", "roku", "test_store"];

    pub fn new(name: &str) -> Self {
        Self(name.to_ascii_lowercase())
    }

    pub fn known() -> impl Iterator<Item = Self> {
        Self::KNOWN.iter().chain(&["promotional"]).map(|name| Self::new(name))
    }

    /// For an event that names none. Some stores' transaction ids have a form of their own.
    pub fn of_transaction(id: &str) -> Self {
        let store = RECOGNISABLE.iter().find(|(prefix, _)| id.starts_with(prefix));
        Self::new(store.map_or(Self::UNKNOWN, |(_, store)| store))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_promotional(&self) -> bool {
        self.0 == "promotional" || self.is_local()
    }

    pub fn is_local(&self) -> bool {
        self.0 == Self::LOCAL
    }

    pub fn is_unknown(&self) -> bool {
        self.0 == Self::UNKNOWN
    }

    /// One that is unknown could be any whose transaction ids would not have given it away.
    pub(crate) fn may_be(&self, other: &Self) -> bool {
        let is_recognisable = |store: &Self| RECOGNISABLE.iter().any(|&(_, name)| name == store.0);
        self == other
            || (self.is_unknown() && !is_recognisable(other))
            || (other.is_unknown() && !is_recognisable(self))
    }

    /// Web stores may use one id for every invoice of a subscription.
    pub(crate) fn has_unique_transaction_ids(&self) -> bool {
        !self.is_web()
    }

    /// Whether RevenueCat's API lists a subscription's transactions.
    pub fn lists_transactions(&self) -> bool {
        self.is_apple() || self.is_play()
    }

    pub(crate) fn is_play(&self) -> bool {
        self.0 == "play_store"
    }

    pub(crate) fn is_web(&self) -> bool {
        matches!(self.as_str(), "stripe" | "rc_billing" | "paddle")
    }

    pub(crate) fn is_apple(&self) -> bool {
        matches!(self.as_str(), "app_store" | "mac_app_store")
    }

    pub fn is_stripe(&self) -> bool {
        self.0 == "stripe"
    }
}
