//! Recovery cases, and when someone may be contacted about one.
//!
//! Cases are a pure function of a customer's facts, their resolved holdings and the clock. Nothing about a case depends
//! on the order in which those facts arrived, except when we first heard of it, which only times its messages.

mod campaign;
mod derive;
mod evidence;
mod lift;
mod message;
mod permission;
mod policy;

use serde::{Deserialize, Serialize};

pub use self::campaign::{Campaign, Channel, Step, StepHistory, StepPlan, Wording};
pub use self::derive::cases;
pub use self::evidence::is_trouble;
pub use self::lift::{Arm, Estimate, Sample};
pub use self::message::MessageStatus;
pub use self::permission::{Audience, Circumstances, Interruption, PAUSED_RECHECK, Verdict};
pub use self::policy::{ContactPolicy, QuietHours};
use crate::{EventId, PurchaseKey, Time};

#[derive(
    Debug,
    Clone,
    Copy,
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
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CaseKind {
    BillingIssue,
    TrialCancelled,
    Cancelled,
    PriceConsent,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// The customer still has access.
    AtRisk,
    Lapsed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CaseStatus {
    Open,
    Recovered,
    Lost,
    Closed,
}

/// What moved a case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Move {
    Opened,
    Lapsed,
    Paid,
    Uncancelled,
    ConsentGiven,
    /// A read found the subscription in good standing again.
    InGoodStanding,
    Refunded,
    ProductChanged,
    Paused,
    Transferred,
    OtherAccess,
    /// Another case has taken its place.
    Rerouted,
    WindowEnded,
}

impl Move {
    pub fn status(self) -> CaseStatus {
        match self {
            Self::Opened | Self::Lapsed => CaseStatus::Open,
            Self::Paid | Self::Uncancelled | Self::ConsentGiven | Self::InGoodStanding => CaseStatus::Recovered,
            Self::WindowEnded => CaseStatus::Lost,
            _ => CaseStatus::Closed,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub at: Time,
    pub reason: Move,
    /// `None` if the clock alone did it.
    pub event: Option<EventId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub purchase: PurchaseKey,
    pub kind: CaseKind,
    pub period_start: Time,
    pub product: Option<String>,
    /// In event time. The first opens it, and the last says how it stands.
    pub transitions: Vec<Transition>,
    pub stage: Stage,
    /// When access ends or ended.
    pub access_ends: Option<Time>,
    /// Whether a store has stated that end. If not, it is only how long access is held until the next read.
    pub end_is_stated: bool,
    pub at_risk_usd_micros: i64,
    /// Whether that is what others pay for the product, since this customer has yet to pay for it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub at_risk_is_estimate: bool,
    /// Net of any refund.
    pub recovered_usd_micros: i64,
    /// The later of when it last opened and when we heard of that, and the same for its lapse.
    pub heard_at: Time,
    pub heard_lapsed_at: Option<Time>,
    /// Whether we heard of it as it happened, and not from an import.
    pub live: bool,
    /// Whether a read opened it, which does not say when the trouble began.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub found_by_read: bool,
    /// When the clock alone may next move it.
    pub review_at: Option<Time>,
}

impl Case {
    pub fn last_transition(&self) -> &Transition {
        self.transitions.last().expect("a case starts with its opening")
    }

    pub fn status(&self) -> CaseStatus {
        self.last_transition().reason.status()
    }

    pub fn is_open(&self) -> bool {
        self.status() == CaseStatus::Open
    }

    pub fn opened_at(&self) -> Time {
        self.transitions[0].at
    }

    pub fn closed_at(&self) -> Option<Time> {
        (!self.is_open()).then(|| self.last_transition().at)
    }

    /// The same for every delivery order, whatever the events' ids.
    pub fn key(&self) -> String {
        format!("{}/{}/{}", self.purchase, self.kind, self.period_start.millis())
    }
}
