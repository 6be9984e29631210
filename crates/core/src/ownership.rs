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
    /// It decides between claims of one millisecond. The user's id must not, since an erasure replaces that.
    #[serde(default)]
    pub event: EventId,
    pub user: UserId,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StoreUse {
    pub environment: Environment,
    pub store: Store,
    pub user: UserId,
    pub since: Time,
}

/// One purchase's way from holder to holder.
pub struct Trail {
    pub custody: Custody,
    /// Those of the latest millisecond, so that two which are sent in it cannot pass it back and forth for ever.
    followed: BTreeSet<EventId>,
}

impl Trail {
    pub fn starting_at(custody: Custody) -> Self {
        Self { custody, followed: BTreeSet::new() }
    }

    /// Follows the first transfer that takes the purchase from `holder`, who has it now. Returns whether there is one.
    pub fn follow(&mut self, purchase: &PurchaseKey, holder: &Customer) -> bool {
        let Custody { since, user, .. } = &self.custody;
        let (event, from, to) = (EventId::default(), Vec::new(), user.clone());
        let earliest = Transfer { at: *since, event, from, to, store: None, environment: None };
        let next = holder.transfers.range(earliest..).find(|transfer| {
            transfer.fits(Some(&purchase.store), Some(purchase.environment))
                && !self.followed.contains(&transfer.event)
                && transfer.sources(holder).contains(user)
                && !transfer.is_doubtful(holder)
        });
        let Some(transfer) = next else { return false };
        if transfer.at > *since {
            self.followed.clear();
        }
        self.followed.insert(transfer.event.clone());
        self.custody = Custody { since: transfer.at, event: transfer.event.clone(), user: transfer.to.clone() };
        true
    }
}

impl Transfer {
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

    pub(crate) fn fits(&self, store: Option<&Store>, environment: Option<Environment>) -> bool {
        self.store.as_ref().zip(store).is_none_or(|(ours, theirs)| ours.may_be(theirs))
            && self.environment.zip(environment).is_none_or(|(ours, theirs)| ours == theirs)
    }
}
