//! Puts derived state in the place of live state. It works on rows, since what it replaces may not decode. Wallets and
//! versions are not derived, and stay.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Environment, Time};
use steadycat_store::{ArchiveRow, CustomerId, CustomerRow, Db, PartId};

use crate::records::{Importance, Record, State, WorkingSet};
use crate::settings::Settings;
use crate::storage::counter::Counters;
use crate::storage::json;
use crate::{Error, Result};

/// One customer who differs.
pub(super) struct Mend {
    pub derived: CustomerId,
    pub live: Option<CustomerId>,
    /// The live customers that their ids lead to.
    pub named: Vec<CustomerId>,
    /// Whether the feed is to be told.
    pub is_news: bool,
}

/// Returns the live id of each.
pub(super) fn replace_states(
    live: &mut Db,
    derived: &mut Db,
    mends: &[Mend],
    settings: &Arc<Settings>,
    now: Time,
) -> Result<Vec<CustomerId>> {
    let mut counters = Counters::default();
    let ids: Vec<_> =
        mends.iter().map(|mend| mend.live.map_or_else(|| counters.next_customer_id(live), Ok)).try_collect()?;
    counters.save(live)?;
    let live_ids: HashMap<_, _> = mends.iter().map(|mend| mend.derived).zip(ids.iter().copied()).collect();

    let mut stored: HashMap<_, _> = live.customers(ids.iter().copied())?.into_iter().map(|row| (row.id, row)).collect();
    let heads = derived.customers(live_ids.keys().copied())?.into_iter().map(|right| {
        let id = live_ids[&right.id];
        CustomerRow { state: right.state, ..stored.remove(&id).unwrap_or_else(|| Record::blank_row(id)) }
    });
    live.save_customers(&heads.collect_vec())?;
    let mut days: BTreeMap<_, _> = blank_days(live, &ids)?.into_iter().map(|row| (row.id, row)).collect();
    for right in derived.archives(live_ids.keys().copied())? {
        let id = PartId::new(live_ids[&right.id.customer()], right.id.day());
        let wallet = days.remove(&id).and_then(|row| row.wallet);
        days.insert(id, ArchiveRow { id, state: right.state, wallet });
    }
    live.save_archive_days(&days.into_values().collect_vec())?;

    let mut state = WorkingSet::new(live, settings.clone(), now);
    let sound = state.load_whole(&ids)?;
    state.restore_links(&sound)?;
    for (mend, &id) in mends.iter().zip(&ids).filter(|(_, id)| sound.contains(id)) {
        state.customer(id)?.identity.aliases().clone().iter().for_each(|alias| state.point_alias(alias, Some(id)));
        state.renew_answer(id)?;
        state.request_review(id)?;
        if mend.is_news {
            // Their allowances may have expired while they could not be read.
            state.wake_at(id, now);
            Environment::ALL.into_iter().try_for_each(|it| state.publish(id, it, Importance::Major))?;
        }
    }
    state.save().map(|()| ids)
}

/// Removes a customer that no fact gives. Their wallet goes to `heir`.
pub(super) fn remove(
    live: &mut Db,
    id: CustomerId,
    heir: Option<CustomerId>,
    settings: &Arc<Settings>,
    now: Time,
) -> Result<()> {
    let days = blank_days(live, &[id])?;
    let Some(heir) = heir else {
        live.delete_archive_days(days.iter().map(|row| row.id))?;
        return Ok(live.delete_customer(id, None)?);
    };
    let head = live.customers([id])?.pop().ok_or(Error::DamagedState)?;
    live.save_customers(&[CustomerRow { state: json::compress(&State::default()), ..head }])?;
    live.save_archive_days(&days)?;
    let mut state = WorkingSet::new(live, settings.clone(), now);
    state.merge(id, heir)?;
    Environment::ALL.into_iter().try_for_each(|environment| state.publish(heir, environment, Importance::Major))?;
    state.save()
}

/// These customers' archives, with only their wallets left.
fn blank_days(live: &mut Db, ids: &[CustomerId]) -> Result<Vec<ArchiveRow>> {
    let blank = json::compress(&State::default());
    Ok(live.archives(ids.iter().copied())?.into_iter().map(|row| ArchiveRow { state: blank.clone(), ..row }).collect())
}
