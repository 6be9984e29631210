//! How our state differed from RevenueCat's, and when to look again.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::store::BILLING_RETRY_WINDOW;
use crate::{Access, Environment, Holdings, Reason, Subscription, Time, Trigger, is_default};

pub const RECHECK_AFTER: Duration = Duration::from_secs(30);
/// Most renewals have been announced by then. After that it is how often an overdue one is looked for.
const RENEWAL_PATIENCE: Duration = Duration::from_mins(30);
const GRACE_RECHECK: Duration = Duration::from_hours(3);
const BILLING_RETRY_RECHECK: Duration = Duration::from_hours(24);
const EXPIRY_TOLERANCE: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    pub kind: DriftKind,
    pub environment: Environment,
    /// The entitlement, alias or currency.
    pub subject: String,
    /// For an entitlement: our access before the read, and after it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub change: Option<[Lasting; 2]>,
    /// The same for a currency's balance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub balances: Option<[i64; 2]>,
}

impl Drift {
    pub fn new(kind: DriftKind, environment: Environment, subject: String) -> Self {
        Self { kind, environment, subject, change: None, balances: None }
    }

    pub fn of_balance(environment: Environment, currency: String, correction: i64, after: i64) -> Self {
        let balances = Some([after.saturating_sub(correction), after]);
        Self { balances, ..Self::new(DriftKind::WrongBalance, environment, currency) }
    }
}

/// How long access lasts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lasting {
    NoAccess,
    Until(Time),
    NoEnd,
}

impl From<Access> for Lasting {
    fn from(access: Access) -> Self {
        if access.active { access.expires_at.map_or(Self::NoEnd, Self::Until) } else { Self::NoAccess }
    }
}

impl fmt::Display for Lasting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAccess => f.write_str("no access"),
            Self::Until(end) => write!(f, "access until {}", Time::from_millis(end.seconds() * 1000)),
            Self::NoEnd => f.write_str("access with no end"),
        }
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DriftKind {
    /// RevenueCat gives access and we did not.
    MissingAccess,
    ExcessAccess,
    WrongExpiry,
    MissingAlias,
    UnknownCustomer,
    WrongBalance,
}

impl Holdings {
    /// How `self` was wrong, given what is known `after` a read.
    pub fn drift(&self, after: &Self, environment: Environment) -> Vec<Drift> {
        let names: std::collections::BTreeSet<_> = self.entitlements.keys().chain(after.entitlements.keys()).collect();
        let differ = |name: &String| {
            let [old, new] =
                [self, after].map(|side| side.entitlements.get(name).map(|it| it.access).filter(|it| it.active));
            let kind = match (old, new) {
                (None, Some(_)) => DriftKind::MissingAccess,
                (Some(_), None) => DriftKind::ExcessAccess,
                // Access without a stated end is held for a while from each read, which is no disagreement.
                (Some(old), Some(new)) if !matches!(new.reason, Reason::GracePeriod | Reason::AwaitingRenewal) => {
                    let [old, new] = [old, new].map(|access| access.expires_at.unwrap_or(Time::MAX));
                    (old.distance(new) > EXPIRY_TOLERANCE).then_some(DriftKind::WrongExpiry)?
                }
                _ => return None,
            };
            let change = Some([old, new].map(|access| access.map_or(Lasting::NoAccess, Lasting::from)));
            Some(Drift { change, ..Drift::new(kind, environment, name.clone()) })
        };
        names.into_iter().filter_map(differ).collect()
    }

    /// Whether an app could not tell the two apart.
    pub fn looks_like(&self, other: &Self) -> bool {
        fn face(Subscription { key, standing, access }: &Subscription) -> impl PartialEq {
            let terms = &standing.terms;
            (
                key,
                access,
                terms.start,
                terms.end,
                &terms.product,
                &terms.entitlements,
                standing.will_renew(),
                standing.billing_issue,
            )
        }
        self.subscriptions.iter().map(face).eq(other.subscriptions.iter().map(face))
            && self
                .entitlements
                .iter()
                .map(|(name, it)| (name, it.access))
                .eq(other.entitlements.iter().map(|(name, it)| (name, it.access)))
    }

    /// The first time after a read at `read_at` that there is a particular reason for another.
    pub fn next_risk(&self, read_at: Time) -> Option<(Time, Trigger)> {
        let risk = |Subscription { standing, access, .. }: &Subscription| {
            let end = standing.terms.end?;
            match (standing.billing_issue, access.active) {
                (true, true) => Some((read_at + GRACE_RECHECK, Trigger::BillingIssue)),
                (false, true) if standing.renewal == crate::Renewal::Never && standing.terms.grace_end.is_some() => {
                    Some((read_at + GRACE_RECHECK, Trigger::PeriodEnded))
                }
                (true, false) if read_at < end + BILLING_RETRY_WINDOW => {
                    Some((read_at + BILLING_RETRY_RECHECK, Trigger::BillingIssue))
                }
                // A cancelled subscription too: its UNCANCELLATION may have been lost.
                (false, _)
                    if standing.ended.is_none()
                        && standing.renewal != crate::Renewal::Never
                        && (access.active || read_at < end) =>
                {
                    Some((
                        if read_at < end && !standing.will_renew() { end } else { end.max(read_at) + RENEWAL_PATIENCE },
                        Trigger::PeriodEnded,
                    ))
                }
                _ => None,
            }
        };
        let recheck = self.unconfirmed.then(|| (read_at + RECHECK_AFTER, Trigger::Recheck));
        let change = self.change_due_at.map(|due_at| (due_at, Trigger::ChangeDue));
        self.subscriptions.iter().filter_map(risk).chain(recheck).chain(change).min()
    }
}
