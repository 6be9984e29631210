//! What RevenueCat knows but no webhook has said.

use std::sync::Arc;

use serde::Serialize;

use super::World;
use super::customer::Customer;
use super::purchase::Standing;
use crate::event::Detail;

/// Which parts of the truth about a user id follow from the events so far, if all of them are delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct WebhookCoverage {
    /// No silent merge hides a purchase from this id, no temporary grant is running, and no first Stripe invoice
    /// is open.
    pub access: bool,
    /// One event has named all of the customer's ids together.
    pub aliases: bool,
    /// As `access`, and no balance has changed without an event.
    pub balances: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Untold {
    /// Ids that no event links to all of the customer's history.
    cut_off: Vec<Arc<str>>,
    merge: bool,
    pub currency: bool,
    has_history: bool,
}

impl World {
    pub fn webhook_coverage(&self, user: &str) -> WebhookCoverage {
        let Some(customer @ Customer { untold, .. }) = self.customer(user) else {
            let told = !self.directory.was_deleted(user);
            return WebhookCoverage { access: told, aliases: told, balances: told };
        };
        let is_cut_off = untold.cut_off.iter().any(|id| **id == *user);
        let access = !is_cut_off && !customer.has_access_that_only_the_api_shows();
        WebhookCoverage { access, aliases: !untold.merge, balances: access && !untold.currency }
    }
}

impl Customer {
    pub(super) fn note_event(&mut self, detail: &Detail) {
        self.untold.has_history = true;
        match detail {
            // A transfer lists the ids of its receiver, but does not promise that they are one customer.
            Detail::Transfer { .. } if self.untold.merge => self.untold.cut_off = self.all_ids(),
            Detail::Transfer { .. } | Detail::TemporaryGrant { .. } => {}
            Detail::Purchase { .. } | Detail::Currency(_) => {
                self.untold.cut_off.clear();
                self.untold.merge = false;
            }
        }
    }

    /// Call before the two are merged.
    pub(super) fn note_merge(&mut self, other: &Customer) {
        let cut_off = |side: &Customer, opposite: &Customer| {
            if opposite.untold.has_history { side.all_ids() } else { side.untold.cut_off.clone() }
        };
        self.untold = Untold {
            cut_off: [cut_off(self, other), cut_off(other, self)].concat(),
            merge: true,
            currency: self.untold.currency || other.untold.currency,
            has_history: self.untold.has_history || other.untold.has_history,
        };
    }

    /// A temporary grant's event names no entitlement, and an incomplete subscription's look like a paid one's.
    fn has_access_that_only_the_api_shows(&self) -> bool {
        let is_incomplete = self.purchases.iter().any(|held| matches!(held.standing, Standing::Incomplete { .. }));
        is_incomplete || !self.temporary_grants.is_empty()
    }

    fn all_ids(&self) -> Vec<Arc<str>> {
        self.profile.aliases.iter().map(|alias| alias.id.clone()).collect()
    }
}
