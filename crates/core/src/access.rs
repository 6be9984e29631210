//! Judges a customer's purchases against the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::join::{Joined, join};
use crate::{
    Customer, Environment, EventId, Purchase, PurchaseKey, Renewal, ReviewWindow, Standing, Time, UserId, is_default,
};

/// The settings that access depends on. They apply when it is read, so changing them needs no rebuild.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// How long a renewing production subscription keeps access while its RENEWAL is on its way.
    pub leeway: Duration,
    /// Customers whose sandbox purchases also give access in production.
    pub sandbox_testers: BTreeSet<UserId>,
    pub environments: BTreeSet<Environment>,
    /// The latest that an operator has opened. No settings file has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<ReviewWindow>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            leeway: Duration::from_hours(6),
            sandbox_testers: BTreeSet::new(),
            environments: Environment::ALL.into(),
            review: None,
        }
    }
}

impl Policy {
    /// The answer for an entitlement that nothing has ever granted.
    pub fn no_access(&self, environment: Environment) -> Access {
        let reason = if self.environments.contains(&environment) { Reason::NoPurchase } else { Reason::EnvironmentOff };
        Access { active: false, expires_at: None, reason }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub active: bool,
    /// When access ends or ended, grace and leeway included. `None` if it never ends, or never began.
    pub expires_at: Option<Time>,
    pub reason: Reason,
}

/// Why access is or is not given.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Subscribed,
    Trial,
    Lifetime,
    Purchased,
    Promotional,
    FamilyShared,
    TemporaryGrant,
    GracePeriod,
    AwaitingRenewal,
    SandboxTester,
    ReviewWindow,
    Expired,
    BillingIssue,
    Paused,
    Refunded,
    Revoked,
    NotAtRevenuecat,
    NoPurchase,
    EnvironmentOff,
}

/// An entitlement's access, with the purchase and the event that decide it.
#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub access: Access,
    pub purchase: PurchaseKey,
    pub decided_by: EventId,
}

/// A purchase that gives or gave access: a subscription, a lifetime purchase or a grant.
#[derive(Debug, Clone, PartialEq)]
pub struct Subscription {
    pub key: PurchaseKey,
    pub standing: Standing,
    pub access: Access,
}

/// What a customer has in one environment at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Holdings {
    pub entitlements: BTreeMap<String, Decision>,
    pub subscriptions: Vec<Subscription>,
    /// A read lacks what a recent event announced.
    pub unconfirmed: bool,
    /// When the first change that a read showed falls due.
    pub change_due_at: Option<Time>,
}

impl Holdings {
    /// `purchases` are all that the customer holds, in both environments. Consumables may be left out.
    pub fn judge(
        customer: &Customer,
        purchases: &[&Purchase],
        environment: Environment,
        policy: &Policy,
        now: Time,
    ) -> Self {
        let mut holdings = Self::within(customer, purchases, environment, policy, now);
        if environment == Environment::Production
            && let Some(admission) = policy.admission(customer, now)
        {
            for (name, mut decision) in
                Self::within(customer, purchases, Environment::Sandbox, policy, now).entitlements
            {
                if decision.access.active {
                    decision.access = admission.admit(decision.access);
                    holdings.offer(name, decision);
                }
            }
        }
        holdings
    }

    /// When the clock alone next changes any of it, if it was judged at `now`.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let running = self.subscriptions.iter().filter(|subscription| subscription.access.active);
        let ends = running.flat_map(|subscription| [subscription.standing.terms.end, subscription.access.expires_at]);
        let active = self.entitlements.values().map(|decision| decision.access).filter(|access| access.active);
        ends.chain(active.map(|access| access.expires_at)).flatten().filter(|&moment| moment > now).min()
    }

    /// Whether any access has run out since then.
    pub fn has_ended_since(&self, time: Time) -> bool {
        let subscriptions = self.subscriptions.iter().map(|subscription| subscription.access);
        let mut all = subscriptions.chain(self.entitlements.values().map(|decision| decision.access));
        all.any(|access| !access.active && access.expires_at >= Some(time))
    }

    /// When each subscription that is set to renew is due to.
    pub fn renewals(&self) -> impl Iterator<Item = Time> {
        let standings = self.subscriptions.iter().map(|subscription| &subscription.standing);
        standings.filter(|it| it.will_renew()).filter_map(|it| it.terms.end)
    }

    fn within(
        customer: &Customer,
        purchases: &[&Purchase],
        environment: Environment,
        policy: &Policy,
        now: Time,
    ) -> Self {
        let mut holdings = Self::default();
        if !policy.environments.contains(&environment) {
            return holdings;
        }
        let mut joined = join(
            customer,
            purchases.iter().copied().filter(|it| it.key.environment == environment && !it.is_consumable()),
        );
        joined.sort_by_key(|it| (it.standing.terms.start, &it.purchase.key));

        for one @ &Joined { purchase: Purchase { key, .. }, ref standing, ref outgoing, unconfirmed, change_due_at } in
            &joined
        {
            let succeeded_at = one.succeeded_at(&joined);
            let awaits_renewal = environment == Environment::Production && succeeded_at.is_none();
            let mut standing = standing.clone();
            if let Some(at) = one.replaced_at(&joined) {
                standing.terms.end = standing.terms.end.map(|end| end.min(at));
                standing.renewal = Renewal::Off;
            }
            if standing.terms.next_product.is_some() && standing.terms.end.is_some_and(|end| succeeded_at >= Some(end))
            {
                // The payment that grace was waiting for has bought the announced product.
                standing.terms.grace_end = None;
                standing.billing_issue = false;
            }
            let access = standing.access(now, if awaits_renewal { policy.leeway } else { Duration::ZERO });
            for name in &standing.terms.entitlements {
                holdings.offer(
                    name.clone(),
                    Decision { access, purchase: key.clone(), decided_by: standing.decided_by.clone() },
                );
            }
            if let Some(outgoing) = outgoing {
                holdings.offer_outgoing(key, outgoing.clone(), &standing, now);
            }
            holdings.subscriptions.push(Subscription { key: key.clone(), standing, access });
            holdings.unconfirmed |= unconfirmed;
            holdings.change_due_at = holdings.change_due_at.into_iter().chain(change_due_at).min();
        }
        if environment == Environment::Production {
            customer.temporary.decisions(now).for_each(|(name, decision)| holdings.offer(name, decision));
            holdings.unconfirmed |= customer.temporary.is_unconfirmed();
        }
        holdings
    }

    /// What only the previous product gave lasts until the new period starts, even if that was paid for early.
    fn offer_outgoing(&mut self, key: &PurchaseKey, mut outgoing: Standing, current: &Standing, now: Time) {
        outgoing.terms.end = outgoing.terms.end.map(|end| end.min(current.terms.start)).or(Some(current.terms.start));
        outgoing.terms.grace_end = None;
        let access = outgoing.access(now, Duration::ZERO);
        for name in outgoing.terms.entitlements.into_iter().filter(|name| !current.terms.entitlements.contains(name)) {
            self.offer(name, Decision { access, purchase: key.clone(), decided_by: current.decided_by.clone() });
        }
    }

    /// Any purchase that grants an entitlement is enough; the one that lasts longest decides.
    fn offer(&mut self, name: String, decision: Decision) {
        let strength = |decision: &Decision| (decision.access.active, decision.access.expires_at.unwrap_or(Time::MAX));
        if self.entitlements.get(&name).is_none_or(|best| strength(&decision) > strength(best)) {
            self.entitlements.insert(name, decision);
        }
    }
}
