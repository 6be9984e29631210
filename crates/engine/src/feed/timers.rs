//! Publishes what the clock alone changes: access that runs out, and allowances that expire.

use itertools::Itertools;
use steadycat_core::{Access, Environment, Time};
use steadycat_store::{CustomerId, Db, Lock};

use crate::wallet::Books;
use crate::working_set::WorkingSet;
use crate::{Engine, Error, Result};

const PAGE: usize = 500;

impl Engine {
    /// Fires a page of the timers that are due, and returns whether there may be more.
    pub fn fire_timers(&self) -> Result<bool> {
        if self.store.read(|db| db.due_timers(self.now().millis(), 1))?.is_empty() {
            return Ok(false);
        }
        match self.store.write(Lock::State, |db| self.fire(db, PAGE)) {
            // One damaged customer must not stop everyone's clock. `rebuild` sets their timers again.
            Err(Error::DamagedState) => match self.store.write(Lock::State, |db| self.fire(db, 1)) {
                Err(Error::DamagedState) => {
                    self.store.write(Lock::State, |db| take_due(db, self.now(), 1).map(|_| true))
                }
                result => result,
            },
            result => result,
        }
    }

    fn fire(&self, db: &mut Db, limit: usize) -> Result<bool> {
        let (settings, now) = (self.settings(db)?, self.now());
        let timers = take_due(db, now, limit)?;
        let mut state = WorkingSet::new(db, now);
        let mut due = timers.iter().copied().unique_by(|&(_, id)| id).collect_vec();
        state.load_accounts(due.iter().map(|&(_, id)| id))?;
        due.retain(|&(_, id)| state.has_account(id));
        state.load_holdings(due.iter().map(|&(_, id)| id))?;

        let mut books = Books::new(&mut state, now);
        books.load(due.iter().map(|&(_, id)| id), Vec::new())?;
        for &(due_at, id) in &due {
            let holdings = books.state.holdings(id, &settings.config.policy, now)?;
            let mut next = Vec::new();
            for (holdings, environment) in holdings.iter().zip(Environment::ALL) {
                let subscriptions = holdings.subscriptions.iter().map(|subscription| subscription.access);
                let (running, over): (Vec<Access>, Vec<Access>) = subscriptions
                    .chain(holdings.entitlements.values().map(|decision| decision.access))
                    .partition(|access| access.active);
                if over.iter().any(|access| access.expires_at >= Some(due_at)) {
                    books.state.publish_access(id, environment, &settings.config.policy)?;
                }
                next.extend(
                    running.iter().filter_map(|access| access.expires_at).chain(books.expire(id, environment)?),
                );
            }
            next.into_iter().min().into_iter().for_each(|next| books.state.wake_at(id, next));
        }
        books.save()?;
        state.save()?;
        Ok(timers.len() == limit)
    }
}

/// Earliest first.
fn take_due(db: &mut Db, now: Time, limit: usize) -> Result<Vec<(Time, CustomerId)>> {
    let timers = db.due_timers(now.millis(), limit)?;
    timers.last().map_or(Ok(()), |&last| db.delete_timers_through(last))?;
    Ok(timers.into_iter().map(|(due_at, id)| (Time::from_millis(due_at), id)).collect())
}
