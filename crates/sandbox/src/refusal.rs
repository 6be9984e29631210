//! Why an action is impossible.

use crate::{Store, Timing};

/// A refused action sends no event and changes no purchase or balance.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ActionError {
    #[error("RevenueCat refuses `{0}` as a user id")]
    InvalidUserId(String),
    #[error("there is no customer `{0}`")]
    UnknownCustomer(String),
    #[error("the catalogue has no product `{0}`")]
    UnknownProduct(String),
    #[error("the catalogue has no entitlement `{0}`")]
    UnknownEntitlement(String),
    #[error("the catalogue has no currency `{0}`")]
    UnknownCurrency(String),
    #[error("the customer has no purchase that this could apply to")]
    NoSuchPurchase,
    #[error("{store} does not offer {feature}")]
    Unsupported { store: Store, feature: &'static str },
    #[error("the customer already has `{0}` from this store")]
    AlreadyOwned(String),
    #[error("`{0}` has no trial")]
    NoTrial(String),
    #[error("the customer has subscribed in this store before, and so gets no trial")]
    TrialUsed,
    #[error("only consumables can be bought several at a time")]
    QuantityNotAllowed,
    #[error("consumables and trials cannot be shared with a family")]
    NotShareable,
    #[error("the subscription is {0}")]
    WrongStanding(&'static str),
    #[error("the subscription is not set to renew")]
    NotRenewing,
    #[error("the subscription is not cancelled")]
    NotCancelled,
    #[error("the App Store has already charged for the next period; advance the clock to its start")]
    AlreadyRenewed,
    #[error("`grace`, `past_due` and `unpaid` exclude each other; choose one")]
    SeveralDeclines,
    #[error("`{0}` is not a yearly subscription, so it has no commitment plan")]
    NoCommitmentPlan(String),
    #[error("`{0}` needs a subscription that is charged at once")]
    NeedsFirstCharge(&'static str),
    #[error("`charge_prorated_price` is only for a dearer plan of the same length")]
    NotProratable,
    #[error("no price increase is waiting for consent")]
    NoPriceIncrease,
    #[error("`{0}` has no entitlement to grant")]
    NoEntitlement(String),
    #[error("a temporary grant lasts 24 hours, so the purchase must be confirmed by then")]
    OutageTooLong,
    #[error("nothing was paid for this period, or it has been refunded")]
    NothingToRefund,
    #[error("the purchase has not been refunded")]
    NotRefunded,
    #[error("`{0}` is not another subscription of the same group")]
    NotInGroup(String),
    #[error("the store decides when a change takes effect, and for this one its timing is `{0}`")]
    TimingFixed(Timing),
    #[error("the customer already has a promotional grant of `{0}`")]
    AlreadyGranted(String),
    #[error("the customer has no promotional grant of `{0}`")]
    NotGranted(String),
    #[error("the length of time must be above zero")]
    ZeroLength,
    #[error("nobody can log in to an anonymous id")]
    AnonymousLogin,
    #[error("both ids name the same customer")]
    SameCustomer,
    #[error("the balance of {currency} is {balance}, which is not enough")]
    NotEnough { currency: String, balance: i64 },
    #[error("the balance of {0} would pass 2,000,000,000")]
    BalanceTooHigh(String),
}
