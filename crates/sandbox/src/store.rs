//! Where a purchase is made.

use jiff::Timestamp;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::chance::Dice;
use crate::world::Transaction;
use crate::{Interval, Readings};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Store {
    #[default]
    AppStore,
    PlayStore,
    Stripe,
    /// Web Billing.
    RcBilling,
    /// RevenueCat's own grants. Nothing can be bought here.
    #[value(skip)]
    Promotional,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Environment {
    #[default]
    Production,
    Sandbox,
}

impl Store {
    pub const SELLING: [Self; 4] = [Self::AppStore, Self::PlayStore, Self::Stripe, Self::RcBilling];

    pub(crate) fn app_id(self) -> Option<&'static str> {
        match self {
            Self::AppStore => Some("app1a2b3c4d01"),
            Self::PlayStore => Some("app1a2b3c4d02"),
            Self::Stripe => Some("app1a2b3c4d03"),
            Self::RcBilling => Some("app1a2b3c4d04"),
            Self::Promotional => None,
        }
    }

    pub(crate) fn commission_percent(self) -> u32 {
        match self {
            Self::AppStore => 30,
            Self::PlayStore => 15,
            Self::Stripe | Self::RcBilling | Self::Promotional => 0,
        }
    }

    pub(crate) fn management_url(self) -> Option<&'static str> {
        match self {
            Self::AppStore => Some("https://apps.apple.com/account/subscriptions"),
            Self::PlayStore => Some("https://play.google.com/store/account/subscriptions"),
            Self::RcBilling => Some("https://billing.example/portal"),
            Self::Stripe | Self::Promotional => None,
        }
    }

    /// How long after a failure the store still tries to collect.
    pub(crate) fn retry_window(self, readings: &Readings) -> Interval {
        match self {
            Self::RcBilling => Interval::days(30),
            Self::PlayStore if readings.short_play_retry => Interval::days(30),
            _ => Interval::days(60),
        }
    }

    /// In the store's own format, with enough random digits that worlds with different seeds do not collide.
    pub(crate) fn new_transaction_id(self, dice: &mut Dice, now: Timestamp) -> String {
        let mut digits = |count: u32| dice.random_range(10_u64.pow(count - 1)..10_u64.pow(count));
        match self {
            Self::AppStore => digits(18).to_string(),
            Self::PlayStore => format!("GPA.{}-{}-{}-{}", digits(4), digits(4), digits(4), digits(5)),
            Self::Stripe => format!("si_{:016x}", dice.random::<u64>()),
            Self::RcBilling => format!("txRcb{:032x}..{}", dice.random::<u128>(), now.as_second()),
            Self::Promotional => format!("{:032x}", dice.random::<u128>()),
        }
    }

    /// `None` where a renewal's id owes nothing to the last one's.
    pub(crate) fn renewal_id(self, last: &Transaction, starts_at: Timestamp) -> Option<String> {
        match self {
            Self::PlayStore => Some(format!("{}..{}", stem(&last.id), last.renewal_number - 1)),
            Self::RcBilling => Some(format!("{}..{}", stem(&last.id), starts_at.as_second())),
            _ => None,
        }
    }

    /// A web store's id for the whole subscription, which no webhook gives.
    pub(crate) fn subscription_id(self, original_id: &str) -> Option<String> {
        match self {
            Self::Stripe => Some(original_id.replacen("si_", "sub_", 1)),
            Self::RcBilling => Some(stem(original_id).replacen("txRcb", "subRcb", 1)),
            _ => None,
        }
    }
}

fn stem(transaction_id: &str) -> &str {
    transaction_id.split_once("..").map_or(transaction_id, |(stem, _)| stem)
}
