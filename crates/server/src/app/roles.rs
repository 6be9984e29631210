//! What each role may do.

use steadycat_core::Amounts;
use steadycat_engine::Role;

use super::Caller;
use crate::problem::{Problem, ProblemKind};

/// Each route and each page needs one of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    /// Spending, holding and reversing, the feed, contact details and in-app messages.
    RunApp,
    /// One customer's access, wallet and cases, and a sync or an adjustment of them.
    ServeCustomer,
    /// Searches, events and drift.
    Investigate,
    SeeOverview,
    /// The reports of recovery, its templates and its pause.
    RunRecovery,
    ReadMetrics,
    Administer,
}

impl Caller {
    pub fn has(&self, right: Right) -> bool {
        use Right::{Investigate, ReadMetrics, RunApp, RunRecovery, SeeOverview, ServeCustomer};
        match self.role {
            Role::Backend => matches!(right, RunApp | ServeCustomer),
            Role::Metrics => right == ReadMetrics,
            Role::Support => matches!(right, ServeCustomer | Investigate | SeeOverview),
            Role::Growth => matches!(right, SeeOverview | RunRecovery),
            Role::Admin => true,
        }
    }

    pub fn require(&self, right: Right) -> Result<(), Problem> {
        let refusal =
            || ProblemKind::AdminKeyRequired.because(format!("a key with the role `{}` may not do this", self.role));
        self.has(right).then_some(()).ok_or_else(refusal)
    }

    pub fn require_within_limit(&self, adjustments: &Amounts) -> Result<(), Problem> {
        match self.limit.filter(|&limit| adjustments.values().any(|change| change.saturating_abs() > limit)) {
            Some(limit) => {
                Err(ProblemKind::OverLimit.because(format!("this key may change a balance by {limit} at most")))
            }
            None => Ok(()),
        }
    }
}
