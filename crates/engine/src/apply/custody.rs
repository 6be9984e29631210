//! Keeps each purchase in the record of whoever holds it.

use std::collections::BTreeMap;

use itertools::Itertools;
use steadycat_core::{EventId, PurchaseKey, Time, Trail, UserId};
use steadycat_store::CustomerId;

use crate::records::WorkingSet;
use crate::{Error, Flag, Result};

/// Beyond this many transfers, customers or purchases, settling costs too much to repeat for each fact of a batch.
const FEW: usize = 16;

/// Customers whose transfers may now move something else, each with the time from which that is so.
#[derive(Default)]
pub(super) struct Unsettled(Vec<(UserId, Time)>);

#[derive(Default)]
pub(super) struct Settled {
    pub moved: Vec<PurchaseKey>,
    pub flags: Vec<(EventId, Flag)>,
}

/// Where a purchase ended up.
pub(super) struct Placed {
    pub holder: UserId,
    /// If it changed hands.
    pub taken_from: Option<CustomerId>,
}

impl Unsettled {
    pub fn add(&mut self, user: &UserId, since: Time) {
        self.0.push((user.clone(), since));
    }

    /// Settles them if that is cheap, and otherwise leaves them to `later`.
    pub fn settle_few(mut self, state: &mut WorkingSet<'_>, later: &mut Self) -> Result<Settled> {
        match self.reach(state, FEW)? {
            Some(reached) => settle(state, &reached),
            None => {
                later.0.append(&mut self.0);
                Ok(Settled::default())
            }
        }
    }

    pub fn settle_all(self, state: &mut WorkingSet<'_>) -> Result<Settled> {
        let reached = self.reach(state, usize::MAX)?.unwrap_or_default();
        settle(state, &reached)
    }

    /// Everyone who may hold a purchase that passed through one of them. `None` if any count exceeds `most`.
    fn reach(&self, state: &mut WorkingSet<'_>, most: usize) -> Result<Option<BTreeMap<CustomerId, Time>>> {
        let mut reached = BTreeMap::new();
        // The earliest go first, so that nobody is gone over twice.
        for (user, since) in self.0.iter().sorted_by_key(|(_, since)| since) {
            let mut frontier = vec![user.clone()];
            while let Some(user) = frontier.pop() {
                let id = state.customer_of(&user)?;
                if reached.contains_key(&id) {
                    continue;
                }
                reached.insert(id, *since);
                let head = state.record(id)?.head.state();
                let purchases = if head.has_archived_access { usize::MAX } else { head.purchases.len() };
                if reached.len().max(head.customer.count_transfers()).max(purchases) > most {
                    return Ok(None);
                }
                let receivers = head.customer.outgoing_since(*since).map(|it| &it.to).unique().cloned().collect_vec();
                state.load_users(&receivers)?;
                frontier.extend(receivers);
            }
        }
        Ok(Some(reached))
    }
}

fn settle(state: &mut WorkingSet<'_>, reached: &BTreeMap<CustomerId, Time>) -> Result<Settled> {
    let (mut settled, mut held) = (Settled::default(), Vec::new());
    for (&id, &since) in reached {
        let customer = state.customer(id)?;
        let doubtful = customer.outgoing_since(since).filter(|transfer| customer.doubts(transfer));
        settled.flags.extend(doubtful.map(|transfer| (transfer.event.clone(), Flag::AmbiguousTransfer)));
        held.extend(state.held_by(id)?);
    }
    for key in held.into_iter().sorted() {
        if place(state, &key)?.taken_from.is_some() {
            settled.moved.push(key);
        }
    }
    Ok(settled)
}

/// Follows a purchase from its latest event through each later transfer.
pub(super) fn place(state: &mut WorkingSet<'_>, key: &PurchaseKey) -> Result<Placed> {
    let (previous, purchase) = state.purchase(key)?;
    let (is_transferable, mut trail) = (purchase.is_transferable(), Trail::starting_at(purchase.claim().clone()));
    let holder = loop {
        let id = state.customer_of(&trail.custody.user)?;
        if !is_transferable || !trail.follow(key, state.customer(id)?) {
            break id;
        }
    };
    if *state.purchase(key)?.1.custody() != trail.custody {
        state.purchase_mut(key)?.ok_or(Error::DamagedState)?.set_custody(trail.custody.clone());
    }
    if holder != previous {
        state.hand_over(key, holder)?;
        [previous, holder].into_iter().try_for_each(|id| state.publish_access(id, key.environment))?;
    }
    Ok(Placed { holder: trail.custody.user, taken_from: Some(previous).filter(|&id| id != holder) })
}
