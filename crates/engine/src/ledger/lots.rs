//! Finds lots, changes their terms, and posts what the ledger lacks for them.

use std::collections::BTreeMap;

use itertools::Itertools;
use steadycat_core::{Cause, Environment, Lot, Time, UserId};
use steadycat_store::{CustomerId, PartId};

use super::{Account, Ledger};
use crate::Result;
use crate::storage::hashes::short_hash;
use crate::storage::json;

pub(crate) const OPENING_PREFIX: &str = "opening/";

pub(crate) fn opening_key(user: &UserId, environment: Environment) -> String {
    opening_prefix(environment) + user.as_str()
}

pub(super) fn opening_prefix(environment: Environment) -> String {
    format!("{OPENING_PREFIX}{environment}/")
}

/// How the lot under `key` was, and how it is now.
pub(crate) struct Revision {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Ledger<'_, '_> {
    /// Makes the lots of this part, and of its customer's record, findable.
    pub fn open(&mut self, id: PartId) -> Result<()> {
        self.wallet(id)?;
        self.wallet(PartId::new(id.customer(), 0)).map(drop)
    }

    /// Makes those of these lots findable that are in anyone's archive.
    pub fn load_archived_lots<'k>(&mut self, keys: impl Iterator<Item = &'k String>) -> Result<()> {
        let hashes = keys.filter(|key| !self.lots.contains_key(*key)).map(|key| short_hash(key)).collect_vec();
        self.state.load_links(hashes.iter().copied())?;
        let parts = hashes.into_iter().flat_map(|hash| self.state.linked(hash)).collect_vec();
        parts.into_iter().try_for_each(|id| self.open(id))
    }

    /// With its owner. It must be findable.
    pub fn lot(&self, key: &str) -> Option<(Account, &Lot)> {
        let id = *self.lots.get(key)?;
        let (environment, lot) = self.state.loaded_part(id)?.decoded_wallet()?.lots.get(key)?;
        Some((Account { customer: id.customer(), environment: *environment }, lot))
    }

    /// A lot that is new here belongs to `account`, and goes in that day of its archive, or at zero in its record.
    pub fn lot_mut(&mut self, key: &str, account: Account, day: u16) -> Result<&mut Lot> {
        let new_place = PartId::new(account.customer, day);
        self.open(new_place)?;
        let id = *self.lots.entry(key.to_owned()).or_insert(new_place);
        let lots = &mut self.wallet_mut(id)?.lots;
        Ok(&mut lots.entry(key.to_owned()).or_insert_with(|| (account.environment, Lot::default())).1)
    }

    /// Brings the ledger up to date with a lot.
    pub fn settle(&mut self, key: &str, cause: Cause, detail: Option<&str>) -> Result<()> {
        let Some((account, _)) = self.lot(key) else { return Ok(()) };
        let now = self.state.now;
        let lot = self.lot_mut(key, account, 0)?;
        let was_open = open_currencies(lot);
        let postings = lot.settle(cause, now);
        let still_open: BTreeMap<_, _> = lot.coming_expiries().map(|(code, end)| (code.to_owned(), end)).collect();
        for currency in was_open {
            let open = &mut self.balance_mut(account, &currency)?.open;
            match still_open.get(&currency) {
                Some(&end) if open.insert(key.to_owned(), end).is_none() => self.state.wake_at(account.customer, end),
                Some(_) => {}
                None => drop(open.remove(key)),
            }
        }
        postings.into_iter().try_for_each(|posting| self.post(account, posting, Some(key), detail))
    }

    /// Makes a lot `account`'s, and grant what `right` does. It must then be settled. `day` is that of its payment.
    pub(super) fn revise(
        &mut self,
        key: &str,
        account: Account,
        day: u16,
        right: Lot,
        detail: Option<&str>,
    ) -> Result<()> {
        let (earlier, mut lot) = self.take_lot(key)?.unwrap_or((account, Lot::default()));
        let describe =
            |lot: &Lot| Some(lot).filter(|lot| self.revisions.is_some() && !lot.is_blank()).map(json::encode);
        let (before, was_open, now) = (describe(&lot), open_currencies(&lot), self.state.now);
        let mut undone = if earlier == account { Vec::new() } else { lot.revise(Lot::default(), now) };
        undone.extend(lot.revise(right, now));
        let after = describe(&lot);
        if let Some(revisions) = &mut self.revisions {
            revisions.push(Revision { key: key.into(), before, after });
        }
        // Every spend needs the allowances.
        let day = if lot.allowance_span().is_some() { 0 } else { day };
        *self.lot_mut(key, account, day)? = lot;

        for currency in was_open {
            self.balance_mut(earlier, &currency)?.open.remove(key);
        }
        undone.into_iter().try_for_each(|posting| self.post(earlier, posting, Some(key), detail))
    }

    /// Posts the expiry of each allowance that has ended. Returns when the next one does.
    pub fn expire(&mut self, account: Account) -> Result<Option<Time>> {
        let now = self.state.now;
        let (ended, running): (Vec<_>, Vec<_>) =
            self.open_allowances(account)?.into_iter().partition(|&(_, end)| end <= now);
        ended.iter().try_for_each(|(key, _)| self.settle(key, Cause::Purchase, None))?;
        Ok(running.into_iter().map(|(_, end)| end).min())
    }

    /// The same, in both environments.
    pub fn expire_all(&mut self, customer: CustomerId) -> Result<Option<Time>> {
        let ends = Environment::ALL.into_iter().map(|environment| self.expire(Account { customer, environment }));
        ends.process_results(|ends| ends.flatten().min())
    }

    pub fn open_allowances(&mut self, account: Account) -> Result<BTreeMap<String, Time>> {
        Ok(self.balances(account)?.flat_map(|(_, balance)| balance.open.clone()).collect())
    }

    fn take_lot(&mut self, key: &str) -> Result<Option<(Account, Lot)>> {
        let Some(id) = self.lots.remove(key) else { return Ok(None) };
        let taken = self.wallet_mut(id)?.lots.remove(key);
        Ok(taken.map(|(environment, lot)| (Account { customer: id.customer(), environment }, lot)))
    }
}

fn open_currencies(lot: &Lot) -> Vec<String> {
    lot.coming_expiries().map(|(currency, _)| currency.to_owned()).collect()
}
