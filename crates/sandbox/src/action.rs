//! What a customer, a store or the developer can do. One definition serves the library, scenario files, the
//! control routes and the command line.

use std::num::NonZeroU8;

use serde::{Deserialize, Serialize};

use crate::{Environment, Interval, Store};

#[derive(
    Debug, Clone, PartialEq, Eq, Serialize, Deserialize, clap::Subcommand, strum::IntoStaticStr, strum::VariantNames,
)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
#[command(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    /// Buy a subscription, a lifetime product or a consumable, or start a trial
    Purchase(Order),
    /// Buy while the store is unreachable, so that RevenueCat lends access for up to 24 hours
    TemporaryGrant(Outage),
    /// Move the clock to the start of the next period
    Renew(Target),
    /// Turn renewal off; access stays until the period ends
    Cancel(Target),
    /// Turn renewal back on
    Uncancel(Target),
    /// Make the next renewal fail, whenever the clock reaches it
    DeclineCard(Decline),
    /// Make the next renewal fail, and move the clock to it
    FailBilling(Decline),
    /// Fix the payment method; an open billing failure is paid at once
    Recover(Target),
    /// Turn renewal off if it is on, and move the clock to the end of access
    Expire(Target),
    /// End a subscription now, without a refund
    Terminate(Target),
    /// Refund the latest payment; its access ends now
    Refund(Target),
    /// Undo a refund (App Store)
    ReverseRefund(Target),
    /// Pause from the end of the period (Play)
    Pause {
        length: Interval,
        #[serde(flatten)]
        #[command(flatten)]
        target: Target,
    },
    /// End a pause early
    Resume(Target),
    /// Lengthen the current period for free (App Store, Play)
    Extend {
        by: Interval,
        #[serde(flatten)]
        #[command(flatten)]
        target: Target,
    },
    /// Change to another subscription of the same group
    ChangeProduct {
        to: String,
        /// Default: now for upgrades and crossgrades of equal length, else deferred
        #[arg(long)]
        timing: Option<Timing>,
        /// How Play charges for it; default: charge_full_price or deferred, by the timing
        #[arg(long)]
        mode: Option<ReplacementMode>,
        #[serde(flatten)]
        #[command(flatten)]
        target: Target,
    },
    /// Ask for consent to a higher price, without which the subscription lapses (App Store, Play)
    RaisePrice(Target),
    /// Agree to the higher price
    Consent(Target),
    /// Grant a promotional entitlement
    Grant { entitlement: String, length: Interval },
    /// Revoke a promotional entitlement
    Revoke { entitlement: String },
    /// Log in; an anonymous customer is merged into the account, and no webhook is sent
    Login { to: String },
    /// Restore the purchases that another customer holds, which transfers them
    Restore {
        from: String,
        #[serde(default)]
        #[arg(long, default_value_t)]
        store: Store,
        #[serde(default)]
        #[arg(long, default_value_t)]
        environment: Environment,
    },
    /// Set an attribute such as $email; an empty value clears it
    SetAttribute { name: String, value: String },
    /// Add currency, as from RevenueCat's dashboard
    GrantCurrency { currency: String, amount: u32 },
    /// Spend currency, as through RevenueCat's API
    SpendCurrency { currency: String, amount: u32 },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub product: String,
    #[serde(default)]
    #[arg(long, default_value_t)]
    pub store: Store,
    #[serde(default)]
    #[arg(long, default_value_t)]
    pub environment: Environment,
    /// Start with the product's free trial
    #[serde(default)]
    #[arg(long)]
    pub trial: bool,
    /// Receive a copy through Family Sharing (App Store)
    #[serde(default)]
    #[arg(long)]
    pub family_shared: bool,
    /// How many of a consumable
    #[arg(long)]
    pub quantity: Option<NonZeroU8>,
    /// Pay for a yearly product month by month, under the id PRODUCT:monthly (App Store)
    #[serde(default)]
    #[arg(long)]
    pub commitment: bool,
    /// The first invoice fails, and expires unless it is recovered within 23 hours (Stripe)
    #[serde(default)]
    #[arg(long)]
    pub incomplete: bool,
    /// The payment succeeds, and the store at once turns renewal off as a billing error (Play)
    #[serde(default)]
    #[arg(long)]
    pub renewal_blocked: bool,
}

/// A production purchase that RevenueCat cannot validate yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Outage {
    pub product: String,
    #[serde(default)]
    #[arg(long, default_value_t)]
    pub store: Store,
    /// When the purchase follows, 24h at most; default: it never does
    #[arg(long)]
    pub confirmed_after: Option<Interval>,
}

/// Which of a customer's purchases is meant. By default the newest that has not ended, or else the newest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Only a purchase of this product
    #[arg(long)]
    pub product: Option<String>,
    /// Only a purchase in this store
    #[arg(long)]
    pub store: Option<Store>,
    /// Only a purchase in this environment
    #[arg(long)]
    pub environment: Option<Environment>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Decline {
    /// How long access outlasts the failure; default: not at all
    #[arg(long)]
    pub grace: Option<Interval>,
    /// Keep access and go on renewing at a price of zero (Stripe)
    #[serde(default)]
    #[arg(long)]
    pub past_due: bool,
    /// End access and go on renewing at a price of zero (Stripe)
    #[serde(default)]
    #[arg(long)]
    pub unpaid: bool,
    #[serde(flatten)]
    #[command(flatten)]
    pub target: Target,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Timing {
    Now,
    Deferred,
}

/// Play's ways to replace a subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum ReplacementMode {
    /// No charge; the period ends when it would have
    WithoutProration,
    /// No charge; the time left is converted at the two prices
    WithTimeProration,
    /// The full price, for a full period plus the converted time
    ChargeFullPrice,
    /// The difference in price for the time left; only to a dearer plan of the same length
    ChargeProratedPrice,
    /// At the end of the period
    Deferred,
}

impl ReplacementMode {
    pub(crate) fn timing(self) -> Timing {
        if self == Self::Deferred { Timing::Deferred } else { Timing::Now }
    }
}

impl Action {
    /// One of `product`, from the App Store, in production.
    pub fn purchase(product: &str) -> Self {
        Self::Purchase(Order::of(product))
    }

    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// The user id that the action names besides the one who acts.
    pub(crate) fn other_user_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Login { to: user } | Self::Restore { from: user, .. } => Some(user),
            _ => None,
        }
    }

    /// Every product id that the action names.
    pub fn products_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let (named, target) = match self {
            Self::Purchase(Order { product, .. }) | Self::TemporaryGrant(Outage { product, .. }) => {
                (Some(product), None)
            }
            Self::ChangeProduct { to, target, .. } => (Some(to), Some(target)),
            Self::Renew(target)
            | Self::Cancel(target)
            | Self::Uncancel(target)
            | Self::Recover(target)
            | Self::Expire(target)
            | Self::Terminate(target)
            | Self::Refund(target)
            | Self::ReverseRefund(target)
            | Self::Resume(target)
            | Self::RaisePrice(target)
            | Self::Consent(target)
            | Self::Pause { target, .. }
            | Self::Extend { target, .. }
            | Self::DeclineCard(Decline { target, .. })
            | Self::FailBilling(Decline { target, .. }) => (None, Some(target)),
            _ => (None, None),
        };
        named.into_iter().chain(target.and_then(|target| target.product.as_mut()))
    }
}

impl Order {
    pub fn of(product: &str) -> Self {
        Self { product: product.into(), ..Self::default() }
    }
}

impl Target {
    pub const LATEST: Self = Self { product: None, store: None, environment: None };

    pub fn product(id: &str) -> Self {
        Self { product: Some(id.into()), ..Self::LATEST }
    }
}
