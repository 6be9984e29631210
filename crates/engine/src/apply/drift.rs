//! How a read of RevenueCat differed from our state.

use std::collections::BTreeSet;

use itertools::Itertools;
use steadycat_core::{Drift, DriftKind, Environment, Holdings, UserId};

use crate::records::WorkingSet;
use crate::{Result, Resulting};

/// What we hold to be true of a customer, in both environments.
#[derive(Default)]
pub(super) struct Belief {
    aliases: BTreeSet<UserId>,
    holdings: [Holdings; 2],
}

impl Belief {
    pub fn about(state: &mut WorkingSet<'_>, user: &UserId) -> Result<Self> {
        let Some(id) = state.find(user)? else { return Ok(Self::default()) };
        Ok(Self { holdings: state.holdings(id, state.now)?, aliases: state.customer(id)?.identity.aliases().clone() })
    }

    /// Compares it with what holds after a read. Most reads only confirm what we had, and those are not published.
    pub fn conclude(self, state: &mut WorkingSet<'_>, user: &UserId) -> Result<Resulting> {
        let (id, after) = (state.customer_of(user)?, Self::about(state, user)?);
        let (kind, most) = if self.aliases.is_empty() {
            (DriftKind::UnknownCustomer, 1)
        } else {
            (DriftKind::MissingAlias, usize::MAX)
        };
        let learned = after.aliases.difference(&self.aliases).take(most);
        let mut drift = learned.map(|alias| Drift::new(kind, Environment::Production, alias.to_string())).collect_vec();
        for ((old, new), environment) in self.holdings.iter().zip(&after.holdings).zip(Environment::ALL) {
            drift.extend(old.drift(new, environment));
            if !old.looks_like(new) {
                state.publish_access(id, environment)?;
            }
        }
        // A read can end or reopen a case and leave access as it was.
        state.request_review(id)?;
        let [production, _] = after.holdings;
        let active = production.entitlements.into_iter().filter(|(_, decision)| decision.access.active);
        Ok(Resulting::Read { active: active.map(|(name, _)| name).collect(), drift })
    }
}
