//! A change of plan on Play gives the subscription a new id. If it changes hands before that, the next payment shares
//! neither an id nor a customer with the last, and only the transfers tie the two together.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use steadycat_store::{CustomerId, PartId};

use super::WorkingSet;
use crate::Result;

/// For each customer, those who may have got a subscription from them with such a change under way. No later fact
/// takes an heir away, so the order of facts cannot matter.
#[derive(Default)]
pub(super) struct Heirs(HashMap<CustomerId, HashSet<CustomerId>>);

impl Heirs {
    /// The parts with the subscriptions of its customer's heirs, and of those whose heir its customer is.
    pub fn tied_to(&mut self, state: &mut WorkingSet<'_>, part: PartId) -> Result<Vec<PartId>> {
        let id = part.customer();
        if part.day() > 0 || state.customer(id)?.count_transfers() == 0 {
            return Ok(Vec::new());
        }
        let (mut tied, aliases) = (self.of(state, id)?.iter().copied().collect_vec(), state.aliases(id)?);
        for sender in state.with_senders(aliases)? {
            if self.of(state, sender)?.contains(&id) {
                tied.push(sender);
            }
        }
        Ok(tied.into_iter().map(|customer| PartId::new(customer, 0)).collect())
    }

    fn of(&mut self, state: &mut WorkingSet<'_>, id: CustomerId) -> Result<&HashSet<CustomerId>> {
        Ok(match self.0.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(find_heirs(state, id)?),
        })
    }
}

fn find_heirs(state: &mut WorkingSet<'_>, id: CustomerId) -> Result<HashSet<CustomerId>> {
    let reports = &state.part(PartId::new(id, 0))?.state().reports;
    let changes = reports.iter().filter(|report| report.foretells_new_id()).cloned().collect_vec();
    let aliases = state.aliases(id)?;
    let heirs = state.with_receivers(aliases, |transfer| changes.iter().any(|it| it.may_be_moved_by(transfer)))?;
    Ok(heirs.into_iter().collect())
}
