//! Finds a purchase in whichever record holds it.

use itertools::Itertools;
use steadycat_core::{Purchase, PurchaseKey};
use steadycat_store::{CustomerId, PartId};

use super::{Part, WorkingSet};
use crate::storage::hashes::short_hash;
use crate::{Error, Result};

/// Once a record has this many purchases, further one-time ones go to the archive, as all consumables do.
const MOST_IN_RECORD: usize = 32;

impl WorkingSet<'_> {
    /// Most are in the records that are loaded already.
    pub fn load_purchases<'a>(&mut self, keys: impl IntoIterator<Item = &'a PurchaseKey>) -> Result<()> {
        let elsewhere = keys.into_iter().filter(|key| !self.purchases.contains_key(key));
        let hashes = elsewhere.map(|key| short_hash(&key.original_transaction)).collect_vec();
        self.load_links(hashes.iter().copied())?;
        let is_damaged = |&hash: &i64| self.linked(hash).any(|part| self.is_damaged(part.customer()));
        if hashes.iter().any(is_damaged) { Err(Error::DamagedState) } else { Ok(()) }
    }

    /// With its holder.
    pub fn find_purchase(&mut self, key: &PurchaseKey) -> Result<Option<(CustomerId, &Purchase)>> {
        let Some((id, index)) = self.locate(key)? else { return Ok(None) };
        Ok(Some((id.customer(), &self.part(id)?.state().purchases[index])))
    }

    /// For one that must exist.
    pub fn purchase(&mut self, key: &PurchaseKey) -> Result<(CustomerId, &Purchase)> {
        self.find_purchase(key)?.ok_or(Error::DamagedState)
    }

    pub fn purchase_mut(&mut self, key: &PurchaseKey) -> Result<Option<&mut Purchase>> {
        let Some((id, index)) = self.locate(key)? else { return Ok(None) };
        Ok(Some(&mut self.part(id)?.state_mut().purchases[index]))
    }

    pub fn add_purchase(&mut self, purchase: Purchase, holder: CustomerId) -> Result<()> {
        let is_crowded = self.record(holder)?.head.state().purchases.len() >= MOST_IN_RECORD;
        let archived = (purchase.is_consumable() || is_crowded).then(|| purchase.standing());
        let archived = archived.filter(|standing| purchase.is_consumable() || standing.is_one_time());
        let id = PartId::new(holder, archived.map_or(0, |standing| standing.terms.start.day()));
        self.purchases.insert(purchase.key.clone(), id);
        self.part(id)?.state_mut().put_purchase(purchase);
        Ok(())
    }

    pub fn hand_over(&mut self, key: &PurchaseKey, holder: CustomerId) -> Result<()> {
        let (id, index) = self.locate(key)?.ok_or(Error::DamagedState)?;
        let purchase = self.part(id)?.state_mut().purchases.remove(index);
        if !purchase.is_consumable() {
            self.renew_answer(id.customer())?;
        }
        self.add_purchase(purchase, holder)
    }

    /// The purchases that a customer holds now, consumables aside.
    pub fn held_by(&mut self, id: CustomerId) -> Result<Vec<PurchaseKey>> {
        Ok(self.holder(id)?.purchases().map(|purchase| purchase.key.clone()).collect())
    }

    pub(super) fn locate_purchases(&mut self, id: PartId, part: &Part) {
        self.purchases.extend(part.state().purchases.iter().map(|purchase| (purchase.key.clone(), id)));
    }

    fn locate(&mut self, key: &PurchaseKey) -> Result<Option<(PartId, usize)>> {
        if !self.purchases.contains_key(key) {
            self.load_purchases([key])?;
        }
        let Some(&id) = self.purchases.get(key) else { return Ok(None) };
        Ok(Some((id, self.part(id)?.state().purchase_index(key).map_err(|_| Error::DamagedState)?)))
    }
}
