//! Publishes the answers that a change to the settings of access has changed.

use itertools::Itertools;
use steadycat_core::Environment;
use steadycat_store::{CustomerId, Db, Lock};

use crate::working_set::WorkingSet;
use crate::{Engine, Error, Result};

/// The oldest version of the settings that some published answer may be from, or zero.
const SINCE: &str = "republish_since";
const AFTER: &str = "republish_after";
const PAGE: usize = 500;

pub(crate) fn request_republishing(db: &mut Db, outgoing_version: i64) -> Result<()> {
    if db.cursor(SINCE)? == 0 {
        db.set_cursor(SINCE, outgoing_version)?;
    }
    Ok(db.set_cursor(AFTER, 0)?)
}

impl Engine {
    /// Goes over a page of customers, if a change is waiting. Returns whether there may be more.
    pub fn republish(&self) -> Result<bool> {
        if self.store.read(|db| db.cursor(SINCE))? == 0 {
            return Ok(false);
        }
        self.store.write(Lock::State, |db| {
            let (settings, since, after) = (self.settings(db)?, db.cursor(SINCE)?, db.cursor(AFTER)?);
            let ids = db.customers_after(CustomerId(after), PAGE)?.iter().map(|row| row.id).collect_vec();
            let Some(last) = ids.last().filter(|_| since > 0) else {
                return Ok(db.set_cursor(SINCE, 0).map(|()| false)?);
            };
            db.set_cursor(AFTER, last.0)?;

            let (now, policy) = (self.now(), &settings.config.policy);
            let outgoing = settings.policies[since as usize - 1..].iter().filter(|old| *old != policy).collect_vec();
            let mut state = WorkingSet::new(db, now);
            let loaded =
                state.load_accounts(ids.iter().copied()).and_then(|()| state.load_holdings(ids.iter().copied()));
            if let Err(Error::DamagedState) = loaded {
                // Each is then loaded alone, so that only the damaged one is passed over.
                state = WorkingSet::new(db, now);
            } else {
                loaded?;
            }
            for &id in &ids {
                let current = match state.holdings(id, policy, now) {
                    // `rebuild` publishes what it repairs.
                    Err(Error::DamagedState) => continue,
                    holdings => holdings?,
                };
                // A change that was undone mid-way has been published for some, so any other policy counts.
                for old in &outgoing {
                    let before = state.holdings(id, old, now)?;
                    for ((before, current), environment) in before.iter().zip(&current).zip(Environment::ALL) {
                        if !before.looks_like(current) {
                            state.publish_access(id, environment, policy)?;
                            state.wake_at(id, now);
                        }
                    }
                }
            }
            state.save().map(|()| true)
        })
    }
}
