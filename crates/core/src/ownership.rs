//! Who holds a purchase: the customer that its latest event names, then the receiver of each later transfer.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Customer, Environment, EventId, PurchaseKey, Store, Time, UserId};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Transfer {
    pub at: Time,
    pub event: EventId,
    pub from: Vec<UserId>,
    pub to: UserId,
    pub store: Option<Store>,
    pub environment: Option<Environment>,
}

/// An id holding a purchase from some moment on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Custody {
    pub since: Time,
    pub user: UserId,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StoreUse {
    pub environment: Environment,
    pub store: Store,
    pub user: UserId,
    pub since: Time,
}

impl Custody {
    /// The first transfer that takes the purchase from this holder, who is `customer`. `followed` lists the transfers
    /// that brought it here, so that two in the same millisecond cannot pass it back and forth for ever.
    pub fn next_transfer<'a>(
        &self,
        purchase: &PurchaseKey,
        customer: &'a Customer,
        followed: &BTreeSet<EventId>,
    ) -> Option<&'a Transfer> {
        customer.transfers.iter().find(|transfer| {
            transfer.at >= self.since
                && transfer.fits(Some(&purchase.store), Some(purchase.environment))
                && !followed.contains(&transfer.event)
                && transfer.sources(customer).contains(&self.user)
                && !transfer.is_doubtful(customer)
        })
    }
}

impl Transfer {
    pub fn custody(&self) -> Custody {
        Custody { since: self.at, user: self.to.clone() }
    }

    /// Whether the source had purchases in more than one place that this transfer could mean.
    pub(crate) fn is_doubtful(&self, source: &Customer) -> bool {
        if self.store.is_some() && self.environment.is_some() {
            return false;
        }
        let sources = self.sources(source);
        let bought = (source.stores.iter())
            .filter(|used| used.since <= self.at && sources.contains(&used.user))
            .map(|used| (Some(&used.store), Some(used.environment)));
        let received = (source.transfers.iter())
            .filter(|earlier| earlier.at <= self.at && earlier.event != self.event && sources.contains(&earlier.to))
            .map(|earlier| (earlier.store.as_ref(), earlier.environment));
        let places: BTreeSet<_> = (bought.chain(received))
            .filter(|&(store, environment)| self.fits(store, environment))
            .map(|(store, environment)| (self.store.as_ref().or(store), self.environment.or(environment)))
            .collect();
        places.len() > 1
    }

    /// The ids that the source was known by when the transfer happened. A later merge adds none.
    fn sources<'a>(&'a self, source: &'a Customer) -> BTreeSet<&'a UserId> {
        let mut ids = BTreeSet::new();
        for id in &self.from {
            if !ids.contains(id) {
                ids.extend(source.identity.known_as(id, self.at));
            }
        }
        ids
    }

    fn fits(&self, store: Option<&Store>, environment: Option<Environment>) -> bool {
        self.store.as_ref().zip(store).is_none_or(|(ours, theirs)| ours.may_be(theirs))
            && self.environment.zip(environment).is_none_or(|(ours, theirs)| ours == theirs)
    }
}
