//! Where RevenueCat's documents leave two readings, which of them the sandbox plays.

use std::collections::BTreeMap;
use std::str::FromStr;

use itertools::Itertools;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::chance::Stream;

/// Every switch is off by default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readings {
    /// The App Store charges when a period starts, not hours before. Nothing is then early.
    pub app_store_charges_on_time: bool,
    /// The App Store charges early for a deferred change too.
    pub early_charge_for_deferred_change: bool,
    /// An App Store charge fails when it is tried, before the period ends.
    pub early_failure: bool,
    /// After an early charge, `store_subscription_identifier` is that of the period to come.
    pub latest_id_on_top: bool,
    /// Play renews up to three hours late, and until then the API shows the subscription as expired.
    pub play_renewal_gap: bool,
    /// Coming back is a RENEWAL outside the App Store too, though of a new original transaction.
    pub return_is_renewal: bool,

    /// A payment in grace starts a new cycle, except on Web Billing, which is documented to keep it.
    pub recovery_restarts_cycle: bool,
    /// Play tries to collect for 30 days, not 60.
    pub short_play_retry: bool,
    /// Stripe's grace is reported as other stores' is, not folded into the expiry.
    pub stripe_grace_apart: bool,
    /// A subscription in billing retry lists no entitlements.
    pub no_entitlements_in_billing_retry: bool,

    /// An EXPIRATION follows the CANCELLATION of a refund.
    pub expiration_after_refund: bool,
    /// A refunded App Store subscription gives no access, but renews at the end of the period.
    pub refund_keeps_renewal: bool,
    /// Revenue in the API still counts what was refunded.
    pub revenue_ignores_refunds: bool,
    /// The revenue of a subscription's transactions is null.
    pub no_transaction_revenue: bool,

    /// The PRODUCT_CHANGE of an immediate change gives the end that the old period would have had.
    pub product_change_keeps_expiry: bool,
    /// An immediate change on Play also sends an EXPIRATION of the old order.
    pub expiration_after_play_change: bool,
    /// When Stripe keeps the cycle, the new product's period starts at the change, not with the cycle.
    pub stripe_change_starts_now: bool,
    /// A deferred change on Play takes effect as an INITIAL_PURCHASE.
    pub play_deferred_change_is_purchase: bool,

    /// Every period of a Stripe subscription has the first one's transaction id.
    pub stripe_reuses_id: bool,
    /// For Stripe and Web Billing, the API gives an id of the subscription that no webhook has.
    pub api_ids_differ: bool,
    /// Starts in the API are a second off those of webhooks, across UTC midnight where that is near.
    pub api_start_differs: bool,
    /// One purchase event in five has no `store`.
    pub store_sometimes_missing: bool,

    /// Currency changes through the API send a webhook.
    pub echo_api_currency: bool,
    /// Currency expires without a webhook.
    pub silent_currency_expiry: bool,
    /// The currency event of a refund gives the whole grant, even if less was left to take.
    pub nominal_currency_refund: bool,
    /// A merge keeps only the older customer's currency.
    pub merge_drops_currency: bool,

    /// `active_entitlements` leaves out sandbox purchases.
    pub active_entitlements_production_only: bool,
    /// `expires_at` in `active_entitlements` leaves out grace.
    pub active_entitlements_without_grace: bool,
}

/// One word of `--readings`, or of a scenario's `readings`: `seeded`, `NAME` or `NAME=false`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct ReadingChoice(Choice);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Choice {
    Seeded,
    Switch { name: String, on: bool },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not `seeded`, NAME or NAME=false; the names are {}", .0, Readings::default().switches().keys().join(", "))]
pub struct InvalidReading(String);

impl Readings {
    /// Each switch is on for half of all seeds, independently of the others.
    pub fn from_seed(seed: u64) -> Self {
        let mut dice = Stream::Readings.dice(seed);
        let mut switches = Self::default().switches();
        switches.values_mut().for_each(|on| *on = dice.random());
        Self::from_switches(switches)
    }

    /// Later choices win. `seeded` sets every switch.
    pub fn choose(self, choices: &[ReadingChoice], seed: u64) -> Self {
        choices.iter().fold(self, |readings, ReadingChoice(choice)| match choice {
            Choice::Seeded => Self::from_seed(seed),
            Choice::Switch { name, on } => {
                let mut switches = readings.switches();
                switches.insert(name.clone(), *on);
                Self::from_switches(switches)
            }
        })
    }

    /// The names of the switches that are on.
    pub fn switched_on(self) -> Vec<String> {
        self.switches().into_iter().filter_map(|(name, on)| on.then_some(name)).collect()
    }

    /// Through serde, so that the struct is the only list of names.
    fn switches(self) -> BTreeMap<String, bool> {
        serde_json::to_value(self).and_then(serde_json::from_value).expect("every field is a bool")
    }

    fn from_switches(switches: BTreeMap<String, bool>) -> Self {
        serde_json::from_value(switches.into_iter().collect()).expect("every field is named")
    }
}

impl FromStr for ReadingChoice {
    type Err = InvalidReading;

    fn from_str(text: &str) -> Result<Self, InvalidReading> {
        if text == "seeded" {
            return Ok(Self(Choice::Seeded));
        }
        let (name, value) = text.split_once('=').unwrap_or((text, "true"));
        match value.parse() {
            Ok(on) if Readings::default().switches().contains_key(name) => {
                Ok(Self(Choice::Switch { name: name.into(), on }))
            }
            _ => Err(InvalidReading(text.into())),
        }
    }
}

impl TryFrom<String> for ReadingChoice {
    type Error = InvalidReading;

    fn try_from(text: String) -> Result<Self, InvalidReading> {
        text.parse()
    }
}
