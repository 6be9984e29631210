//! The rules of state. Everything here is a pure function of facts and of a time that is passed in.
//!
//! A [`Customer`] and a [`Purchase`] each keep a bounded summary of their facts. Recording a fact only ever takes a
//! minimum, a maximum or a union, so the order of facts and their repetition cannot change the summary.

mod access;
mod budget;
mod customer;
mod drift;
mod fact;
mod identity;
mod join;
mod ownership;
mod payment;
mod pseudonym;
mod purchase;
mod reading;
mod recovery;
mod sighting;
mod standing;
mod store;
mod temporary;
mod time;
mod wallet;

pub use access::{Access, Decision, Holdings, Policy, Reason, Subscription};
pub use budget::{CallBudget, Urgency};
pub use customer::Customer;
pub use drift::{Drift, DriftKind, RECHECK_AFTER};
pub use fact::{
    Change, CurrencyEvent, EventId, Fact, Heard, Inert, News, PeriodKind, PriceConsent, PurchaseEvent, Terms,
    TransferEvent,
};
pub use identity::{Identity, UserId};
pub use ownership::{Custody, Transfer};
pub use payment::{Funding, Payment, Report, payments, subscriptions_in_doubt};
pub use pseudonym::Renaming;
pub use purchase::{Purchase, PurchaseKey, Recorded};
pub use reading::{API_LAG, Balances, Lists, NextPeriod, Observed, ReadStamp, Reading, StoreTransaction, Trigger};
pub use recovery::{
    Arm, Campaign, Case, CaseKind, CaseStatus, Channel, ContactPolicy, Estimate, Move, QuietHours, Sample, Stage, Step,
    StepHistory, StepPlan, Transition, cases, is_trouble,
};
pub use standing::{Ending, Renewal, Standing};
pub use store::{Environment, Store};
pub use temporary::LONGEST_TEMPORARY_GRANT;
pub use time::Time;
pub use wallet::{
    Allowances, Award, Awarding, Cause, Credit, Currency, CurrencyHistory, CurrencySettings, Grant, Lot, MAX_AMOUNT,
    MAX_BALANCE, Posting, Transaction, Withheld, awards, by_product, carry_over, lot_keys, redraw,
};

/// Lets serde leave a default value out, which keeps stored facts and state small.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
