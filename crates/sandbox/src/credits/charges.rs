//! The charges that bear on a wallet.

use std::collections::HashSet;

use crate::world::{Freshness, Period, Purchase, Switch};
use crate::{Environment, World};

/// A customer, by their original id.
pub(super) type Owner<'a> = &'a str;

/// A period or a one-time purchase, even if its price was zero.
pub(super) struct Charge<'a> {
    pub owner: Owner<'a>,
    pub purchase: u64,
    pub period: &'a Period,
    /// The immediate change that began the period.
    pub switch: Option<&'a Switch>,
    /// An unpaid Stripe period that a later charge describes again.
    pub is_paid_later: bool,
}

pub(super) fn owner_of<'a>(world: &'a World, user: &'a str) -> Owner<'a> {
    world.customer(user).map_or(user, |customer| customer.profile.original_id())
}

/// Oldest first: the owner's own, and those of anyone with whom a transfer has split a chain of switches.
pub(super) fn linked_charges<'a>(world: &'a World, owner: Owner<'a>, environment: Environment) -> Vec<Charge<'a>> {
    let (mut charges, mut seen, mut waiting) = (Vec::new(), HashSet::from([owner]), vec![owner]);
    while let Some(owner) = waiting.pop() {
        for (purchase, index) in world.periods_charged_to(owner, environment) {
            let (period, next) = (&purchase.periods[index], purchase.periods.get(index + 1));
            let switch = purchase.switch.as_ref().filter(|_| index == 0);
            let is_paid_later = next.is_some_and(|next| next.transaction.starts_at == period.transaction.starts_at);
            charges.push(Charge { owner, purchase: purchase.id, period, switch, is_paid_later });
            if period.switched {
                waiting.extend(neighbours(world, purchase).filter(|&other| seen.insert(other)));
            }
        }
    }
    charges.sort_by_key(|charge| charge.period.transaction.charged_at);
    charges
}

/// Who was charged for the periods just before and after the purchase.
fn neighbours<'a>(world: &'a World, purchase: &Purchase) -> impl Iterator<Item = Owner<'a>> {
    let find = |id| world.read_purchase(id, Freshness::Current).map(|(_, purchase)| purchase);
    let before = purchase.switch.as_ref().and_then(|switch| find(switch.from)).map(|old| &*old.latest().transaction);
    let after = purchase.successor.and_then(find).map(Purchase::first);
    before.into_iter().chain(after).map(|transaction| owner_of(world, &transaction.buyer))
}
