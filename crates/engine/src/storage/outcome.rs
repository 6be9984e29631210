//! What became of an event.

use serde::{Deserialize, Serialize};
use steadycat_core::{Drift, Inert, PurchaseKey, Standing, UserId};
use steadycat_store::OutcomeRow;

#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// Stored, and not yet in the state.
    Pending,
    Processed,
    Skipped(Skip),
    /// It could not be applied, and will be tried again.
    Retried {
        cause: String,
    },
    /// Parked until an operator reprocesses it.
    Failed {
        malformed: bool,
        cause: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Skip {
    DuplicateDelivery,
    StaleTransition,
    UnsupportedEnvironment,
    UnknownType,
    TestEvent,
    NoEntitlementNamed,
    FuturePeriod,
    AmbiguousTransfer,
}

/// Something about an event that an operator should look at, whatever its outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Flag {
    ConflictingDuplicate,
    UnbelievableTime,
    /// A payment that grants nothing, although it is a consumable or its product used to.
    Uncredited,
    AmbiguousTransfer,
}

/// The state that an event resulted in, at the moment it was applied.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resulting {
    Purchase {
        holder: UserId,
        standing: Standing,
    },
    Transfer {
        moved: Vec<PurchaseKey>,
    },
    /// `active` names the entitlements in production after the read.
    Read {
        active: Vec<String>,
        drift: Vec<Drift>,
    },
}

impl Resulting {
    pub fn into_drift(self) -> Vec<Drift> {
        if let Self::Read { drift, .. } = self { drift } else { Vec::new() }
    }
}

const MALFORMED: &str = "malformed_event";

impl Outcome {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    pub fn reason(&self) -> Option<&'static str> {
        match self {
            Self::Pending | Self::Processed => None,
            Self::Skipped(skip) => Some(skip.into()),
            Self::Failed { malformed: true, .. } => Some(MALFORMED),
            Self::Retried { .. } | Self::Failed { .. } => Some("could_not_apply"),
        }
    }

    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Retried { cause } | Self::Failed { cause, .. } => Some(cause),
            Self::Pending | Self::Processed | Self::Skipped(_) => None,
        }
    }

    pub(crate) fn of(row: &OutcomeRow) -> Self {
        let cause = row.detail.clone().unwrap_or_default();
        let reason = row.reason.as_deref().unwrap_or_default();
        match (row.outcome.as_str(), reason.parse()) {
            ("processed", _) => Self::Processed,
            ("skipped", Ok(skip)) => Self::Skipped(skip),
            ("retried", _) => Self::Retried { cause },
            _ => Self::Failed { malformed: reason == MALFORMED, cause },
        }
    }
}

impl From<Inert> for Skip {
    fn from(inert: Inert) -> Self {
        match inert {
            Inert::TestEvent => Self::TestEvent,
            Inert::UnknownType => Self::UnknownType,
            Inert::UnsupportedEnvironment => Self::UnsupportedEnvironment,
            Inert::NoEntitlementNamed => Self::NoEntitlementNamed,
            Inert::FuturePeriod => Self::FuturePeriod,
        }
    }
}
