//! The rules of state. Everything here is a pure function of facts and of a time that is passed in.
//!
//! A [`Customer`] and a [`Purchase`] each keep a bounded summary of their facts. Recording a fact only ever takes a
//! minimum, a maximum or a union, so the order of facts and their repetition cannot change the summary.

mod access;
mod admission;
mod budget;
mod customer;
mod drift;
mod fact;
mod identity;
mod join;
mod ownership;
mod packs;
mod payment;
mod plural;
mod pseudonym;
mod purchase;
mod read_plan;
mod reading;
mod recovery;
mod send_result;
mod sighting;
mod skew;
mod standing;
mod store;
mod table;
mod temporary;
mod time;
mod wallet;

pub use access::{Access, Decision, Holdings, Policy, Reason, Subscription};
pub use admission::{Admission, ReviewWindow};
pub use budget::{CallBudget, Urgency};
pub use customer::Customer;
pub use drift::{Drift, DriftKind, Lasting, RECHECK_AFTER};
pub use fact::{
    Change, CurrencyEvent, EventId, Fact, FactKind, Heard, Inert, Malformed, PeriodKind, PriceConsent, PurchaseEvent,
    Remark, Terms, TransferEvent,
};
pub use identity::{Identity, UserId};
pub use ownership::{Custody, Trail, Transfer};
pub use packs::{PackList, Packs};
pub use payment::{Funding, Payment, Report, payments, subscriptions_in_doubt};
pub use plural::counted;
pub use pseudonym::Renaming;
pub use purchase::{Purchase, PurchaseKey, Recorded};
pub use read_plan::{Glance, Planning, ReadPlan, Unread};
pub use reading::{
    API_LAG, Balances, Confirmation, Lists, NextPeriod, Observed, ReadStamp, Reading, StoreTransaction, Trigger,
};
pub use recovery::{
    Arm, Audience, Campaign, Case, CaseKind, CaseStatus, Channel, Circumstances, ContactPolicy, Estimate, Interruption,
    MessageStatus, Move, PAUSED_RECHECK, QuietHours, Sample, Stage, Step, StepHistory, StepPlan, Transition, Verdict,
    Wording, cases, is_trouble,
};
pub use send_result::SendResult;
pub use skew::{RemoteClock, TOLERATED_SKEW_MS};
pub use standing::{Ending, Renewal, Standing};
pub use store::{Environment, Store};
pub use table::{AppRow, Buyer, Expiry, RowFault, RowState, TableSubject, cell, other_spelling, sql};
pub use temporary::LONGEST_TEMPORARY_GRANT;
pub use time::Time;
pub use wallet::{
    Allowances, Amounts, Award, Awarding, Balance, Cause, Credit, Currency, CurrencyHistory, CurrencySettings, Every,
    FREE_KEY, FreeAllowance, FreeUse, Grant, Hold, Keeper, Loan, Lot, MAX_AMOUNT, MAX_BALANCE, Moment, NoKeeper,
    OutOfRange, Portion, PortionKind, Posting, Progress, Refill, RefillKind, Settlement, StatedBalance, Statement,
    Transaction, Viewpoint, Wallet, Withheld, awards, by_product, check_adjustments, companion_keys, lot_keys,
};

/// Lets serde leave a default value out, which keeps stored facts and state small.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
