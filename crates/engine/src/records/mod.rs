//! Customers' records. A transaction loads those that it needs in bulk, changes them in memory, and ends with the
//! [`Writes`] that save them. Until then it writes nothing.

mod answer;
mod heirs;
mod part;
mod purchases;
mod read_plans;
mod record;
mod reports;
mod tombstones;
mod withheld;
mod writes;

use std::collections::btree_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use steadycat_core::{Admission, Customer, Environment, Holdings, PurchaseKey, Time, Transfer, UserId};
use steadycat_store::{ArchiveRow, CustomerId, CustomerRow, Db, PartId};

pub(crate) use self::answer::Answer;
pub(crate) use self::part::{Part, State};
pub(crate) use self::read_plans::{ReadPlans, ReadSubject};
pub(crate) use self::record::{Importance, Record};
pub(crate) use self::reports::Circle;
pub(crate) use self::tombstones::Tombstone;
pub(crate) use self::withheld::{count_withheld, is_unmapped};
pub(crate) use self::writes::Writes;
use crate::settings::Settings;
use crate::storage::erasures::erasures;
use crate::{Engine, Error, Result};

pub(crate) struct WorkingSet<'db> {
    pub db: &'db mut Db,
    pub settings: Arc<Settings>,
    pub now: Time,
    pub writes: Writes,
    /// `None` marks what was looked for and is not stored.
    aliases: HashMap<UserId, Option<CustomerId>>,
    records: HashMap<CustomerId, Box<Record>>,
    /// Those whose record cannot be decoded. Only the work that needs one of them fails.
    damaged: HashSet<CustomerId>,
    /// Into whom each customer has just been merged.
    survivors: HashMap<CustomerId, CustomerId>,
    /// Where each purchase in memory is.
    purchases: HashMap<PurchaseKey, PartId>,
    /// The parts that each hash which has been looked up leads to.
    links: HashMap<i64, Vec<PartId>>,
}

impl Engine {
    /// With the settings in force in that transaction.
    pub(crate) fn working_set<'db>(&self, db: &'db mut Db) -> Result<WorkingSet<'db>> {
        let settings = self.settings(db)?;
        Ok(WorkingSet::new(db, settings, self.now()))
    }

    /// Changes state in one durable commit. `work` may run twice.
    pub(crate) fn update<T>(&self, mut work: impl FnMut(&mut WorkingSet<'_>) -> Result<T>) -> Result<T> {
        let prepare = |db: &mut Db| {
            let mut state = self.working_set(db)?;
            let value = work(&mut state)?;
            Ok((value, state.finish()?))
        };
        self.database.update(prepare, |db, (value, writes)| writes.save(db).map(|()| value))
    }

    /// Whatever `work` changes is dropped.
    pub(crate) fn inspect<T>(&self, work: impl FnOnce(&mut WorkingSet<'_>) -> Result<T>) -> Result<T> {
        self.database.snapshot(|db| work(&mut self.working_set(db)?))
    }
}

impl<'db> WorkingSet<'db> {
    pub fn new(db: &'db mut Db, settings: Arc<Settings>, now: Time) -> Self {
        let (writes, aliases, records, damaged, survivors, purchases, links) = Default::default();
        Self { db, settings, now, writes, aliases, records, damaged, survivors, purchases, links }
    }

    pub fn load_users<'a>(&mut self, users: impl IntoIterator<Item = &'a UserId>) -> Result<()> {
        let wanted = users.into_iter().filter(|user| is_new(&mut self.aliases, user)).collect_vec();
        if wanted.is_empty() {
            return Ok(());
        }
        let found = self.db.customer_ids(wanted.into_iter().map(UserId::as_str).sorted_unstable())?;
        self.load_records(found.iter().map(|&(_, id)| id))?;
        self.aliases.extend(found.into_iter().filter_map(|(alias, id)| Some((UserId::new(alias)?, Some(id)))));
        Ok(())
    }

    pub fn load_records(&mut self, ids: impl IntoIterator<Item = CustomerId>) -> Result<()> {
        let is_known = |id: &CustomerId| {
            self.records.contains_key(id) || self.damaged.contains(id) || self.survivors.contains_key(id)
        };
        let wanted = ids.into_iter().filter(|id| !is_known(id)).sorted_unstable().dedup();
        self.db.customers(wanted)?.into_iter().for_each(|row| self.admit(row));
        Ok(())
    }

    /// Those of the customers who still exist, and are not damaged.
    pub fn load_sound(&mut self, ids: &[CustomerId]) -> Result<Vec<CustomerId>> {
        self.load_records(ids.iter().copied())?;
        Ok(ids.iter().copied().filter(|id| self.records.contains_key(id)).collect())
    }

    /// The same, with their archives. Someone counts as damaged if any day of that is.
    pub fn load_whole(&mut self, ids: &[CustomerId]) -> Result<Vec<CustomerId>> {
        let sound = self.load_sound(ids)?;
        for row in self.db.archives(sound.iter().copied())? {
            let id = row.id.customer();
            if self.records.contains_key(&id) && self.admit_day(row).is_err() {
                self.records.remove(&id);
                self.damaged.insert(id);
            }
        }
        sound.iter().for_each(|id| _ = self.records.entry(*id).and_modify(|record| record.has_whole_archive = true));
        self.load_sound(&sound)
    }

    /// Of one who has been looked for: whether they exist, and are not damaged.
    pub fn is_sound(&self, id: CustomerId) -> bool {
        self.records.contains_key(&id)
    }

    pub fn is_damaged(&self, id: CustomerId) -> bool {
        self.damaged.contains(&id)
    }

    /// Takes the row of a customer of whom nothing is stored yet.
    pub fn admit_new(&mut self, row: CustomerRow) {
        let id = row.id;
        self.admit(row);
        self.records.entry(id).and_modify(|record| record.has_whole_archive = true);
    }

    fn admit(&mut self, row: CustomerRow) {
        let id = row.id;
        let Ok(record) = Record::decode(row) else {
            self.damaged.insert(id);
            return;
        };
        self.locate_purchases(PartId::new(id, 0), &record.head);
        self.records.insert(id, Box::new(record));
    }

    /// Loads these days, with their customers' records.
    pub fn load_parts(&mut self, ids: impl IntoIterator<Item = PartId>) -> Result<()> {
        let ids = ids.into_iter().map(|id| self.after_merges(id)).collect_vec();
        self.load_records(ids.iter().map(|id| id.customer()))?;
        let mut wanted = Vec::new();
        for id in ids.into_iter().filter(|id| id.day() > 0) {
            let Some(record) = self.records.get_mut(&id.customer()) else { continue };
            if let Entry::Vacant(day) = record.archive.entry(id.day()) {
                day.insert(Part::empty(id));
                wanted.extend((!record.has_whole_archive).then_some(id));
            }
        }
        self.db.archive_days(wanted)?.into_iter().try_for_each(|row| self.admit_day(row))
    }

    pub fn load_archives(&mut self, ids: impl IntoIterator<Item = CustomerId>) -> Result<()> {
        let mut wanted = Vec::new();
        for id in ids {
            if !std::mem::replace(&mut self.record_mut(id)?.has_whole_archive, true) {
                wanted.push(id);
            }
        }
        for row in self.db.archives(wanted)? {
            if !self.record(row.id.customer())?.archive.contains_key(&row.id.day()) {
                self.admit_day(row)?;
            }
        }
        Ok(())
    }

    pub fn find(&mut self, user: &UserId) -> Result<Option<CustomerId>> {
        if let Some(&known) = self.aliases.get(user) {
            return Ok(known);
        }
        self.load_users([user])?;
        Ok(self.aliases[user])
    }

    /// Also finds the customer whom an id named before it was erased, who keeps what they have paid for.
    pub fn find_payer(&mut self, user: &UserId) -> Result<Option<CustomerId>> {
        if let Some(id) = self.find(user)? {
            return Ok(Some(id));
        }
        let pseudonym = erasures(self.db, [user])?.into_values().find_map(|it| UserId::new(it.alias));
        pseudonym.map_or(Ok(None), |pseudonym| self.find(&pseudonym))
    }

    /// For an id that state refers to, which must therefore be known.
    pub fn customer_of(&mut self, user: &UserId) -> Result<CustomerId> {
        self.find(user)?.ok_or(Error::DamagedState)
    }

    pub fn record(&mut self, id: CustomerId) -> Result<&Record> {
        self.record_mut(id).map(|record| &*record)
    }

    pub fn record_mut(&mut self, id: CustomerId) -> Result<&mut Record> {
        if !self.records.contains_key(&id) {
            self.load_records([id])?;
        }
        self.records.get_mut(&id).map(|record| &mut **record).ok_or(Error::DamagedState)
    }

    pub fn customer(&mut self, id: CustomerId) -> Result<&Customer> {
        self.record(id).map(Record::customer)
    }

    pub fn aliases(&mut self, id: CustomerId) -> Result<Vec<UserId>> {
        Ok(self.customer(id)?.identity.aliases().iter().cloned().collect())
    }

    /// If they are loaded.
    pub fn loaded_customer(&self, user: &UserId) -> Option<&Customer> {
        Some(self.records.get(&(*self.aliases.get(user)?)?)?.customer())
    }

    /// These users' customers, and all whom `next` leads to from them.
    fn reach(&mut self, mut users: Vec<UserId>, next: impl Fn(&Customer) -> Vec<&UserId>) -> Result<Vec<CustomerId>> {
        let (mut reached, mut seen) = (Vec::new(), HashSet::default());
        while !users.is_empty() {
            self.load_users(&users)?;
            for user in std::mem::take(&mut users) {
                if let Some(id) = self.find(&user)?.filter(|&id| seen.insert(id)) {
                    reached.push(id);
                    users.extend(next(self.customer(id)?).into_iter().unique().cloned());
                }
            }
        }
        Ok(reached)
    }

    /// These users' customers, and everyone from whom a chain of transfers leads to them.
    pub fn with_senders(&mut self, users: Vec<UserId>) -> Result<Vec<CustomerId>> {
        self.reach(users, |customer| customer.senders().collect())
    }

    /// These users' customers, and everyone to whom a chain of the transfers that count leads from them.
    pub fn with_receivers(
        &mut self,
        users: Vec<UserId>,
        counts: impl Fn(&Transfer) -> bool,
    ) -> Result<Vec<CustomerId>> {
        self.reach(users, |customer| {
            customer.outgoing_since(Time::EPOCH).filter(|it| counts(it)).map(|it| &it.to).collect()
        })
    }

    /// If it is loaded.
    pub fn loaded_part(&self, id: PartId) -> Option<&Part> {
        let record = self.records.get(&id.customer())?;
        if id.day() == 0 { Some(&record.head) } else { record.archive.get(&id.day()) }
    }

    pub fn part(&mut self, id: PartId) -> Result<&mut Part> {
        if self.loaded_part(id).is_none() {
            self.load_parts([id])?;
        }
        let record = self.record_mut(id.customer())?;
        if id.day() == 0 { Ok(&mut record.head) } else { record.archive.get_mut(&id.day()).ok_or(Error::DamagedState) }
    }

    /// With all that may give them access.
    pub fn holder(&mut self, id: CustomerId) -> Result<&mut Record> {
        if self.record(id)?.lacks_purchases() {
            self.load_archives([id])?;
        }
        self.record_mut(id)
    }

    /// What a customer has at `time`, in production and in the sandbox.
    pub fn holdings(&mut self, id: CustomerId, time: Time) -> Result<[Holdings; 2]> {
        let config = self.settings.config.clone();
        Ok(self.holder(id)?.both_holdings(&config.policy, time))
    }

    pub fn create_customer(&mut self) -> Result<CustomerId> {
        let id = self.writes.counters.next_customer_id(self.db)?;
        self.records.insert(id, Box::new(Record::new(id)));
        Ok(id)
    }

    /// `None` makes the id name nobody.
    pub fn point_alias(&mut self, user: &UserId, id: Option<CustomerId>) {
        if self.aliases.get(user) != Some(&id) {
            self.aliases.insert(user.clone(), id);
            self.writes.aliases.insert(user.clone(), id);
        }
    }

    /// Gives the customer a new version in that environment, and a place in the feed.
    pub fn publish(&mut self, id: CustomerId, environment: Environment, importance: Importance) -> Result<()> {
        let pending = &mut self.record_mut(id)?.unpublished[environment as usize];
        *pending = Some(importance).max(*pending);
        Ok(())
    }

    pub fn publish_access(&mut self, id: CustomerId, environment: Environment) -> Result<()> {
        self.publish_purchases(id, environment)?;
        self.request_review(id)
    }

    /// Some customers' sandbox purchases count in production too.
    pub fn publish_purchases(&mut self, id: CustomerId, environment: Environment) -> Result<()> {
        if environment == Environment::Sandbox && self.admission(id)?.is_some() {
            self.publish(id, Environment::Production, Importance::Major)?;
        }
        self.publish(id, environment, Importance::Major)
    }

    pub fn admission(&mut self, id: CustomerId) -> Result<Option<Admission>> {
        let (config, now) = (self.settings.config.clone(), self.now);
        Ok(config.policy.admission(self.customer(id)?, now))
    }

    /// Has the stored answer judged again, and the clock's job set by it.
    pub fn renew_answer(&mut self, id: CustomerId) -> Result<()> {
        self.record_mut(id).map(|record| record.needs_answer = true)
    }

    /// Has the customer's recovery cases looked at, if they can have any.
    pub fn request_review(&mut self, id: CustomerId) -> Result<()> {
        if self.customer(id)?.troubled {
            self.writes.reviews.insert(id);
        }
        Ok(())
    }

    /// Has the customer looked at again then, or at once if that has passed.
    pub fn wake_at(&mut self, id: CustomerId, at: Time) {
        self.writes.wake_at(id, at.max(self.now));
    }

    pub fn merge(&mut self, absorbed: CustomerId, survivor: CustomerId) -> Result<()> {
        self.load_archives([absorbed])?;
        let Record { head, archive, unpublished, .. } = *self.records.remove(&absorbed).ok_or(Error::DamagedState)?;
        self.survivors.insert(absorbed, survivor);
        self.writes.merges.push((absorbed, survivor));
        for alias in head.state().customer.identity.aliases() {
            self.point_alias(alias, Some(survivor));
        }
        for (environment, importance) in Environment::ALL.into_iter().zip(unpublished) {
            importance.map_or(Ok(()), |importance| self.publish(survivor, environment, importance))?;
        }
        for (day, mut part) in std::iter::once((0, head)).chain(archive) {
            let (from, to) = (PartId::new(absorbed, day), PartId::new(survivor, day));
            self.locate_purchases(to, &part);
            let state = std::mem::take(part.state_mut());
            self.part(to)?.state_mut().merge(state);
            if part.has_wallet() {
                let wallet = std::mem::take(part.wallet_mut()?);
                self.part(to)?.wallet_mut()?.merge(wallet);
            }
            self.writes.relink(from, &part);
            self.writes.emptied_days.extend((day > 0).then_some(from));
        }
        // Their allowances still expire, though their own job no longer names anyone.
        self.wake_at(survivor, self.now);
        Ok(())
    }

    /// The ids under which a customer's rows may still be stored: their own, and those just merged into it.
    pub fn stored_ids(&self, id: CustomerId) -> Vec<CustomerId> {
        let absorbed = self.survivors.keys().copied().filter(|&other| self.survivor_of(other) == id);
        absorbed.chain([id]).collect()
    }

    pub fn survivor_of(&self, mut id: CustomerId) -> CustomerId {
        while let Some(&survivor) = self.survivors.get(&id) {
            id = survivor;
        }
        id
    }

    /// The parts that each of these hashes leads to are then loaded, and given by [`WorkingSet::linked`].
    pub fn load_links(&mut self, hashes: impl IntoIterator<Item = i64>) -> Result<()> {
        let wanted = hashes.into_iter().filter(|hash| is_new(&mut self.links, hash)).sorted_unstable();
        let found = self.db.links(wanted)?;
        found.iter().for_each(|&(hash, part)| self.links.entry(hash).or_default().push(part));
        self.load_parts(found.into_iter().map(|(_, part)| part))
    }

    pub fn linked(&self, hash: i64) -> impl Iterator<Item = PartId> {
        let parts = self.links.get(&hash).into_iter().flatten().map(|&part| self.after_merges(part));
        // A repair may leave a link to someone who is gone.
        parts.filter(|part| self.records.contains_key(&part.customer()) || self.is_damaged(part.customer()))
    }

    /// Adds the links that should lead to these customers' loaded parts and do not. Returns who lacked any.
    pub fn restore_links(&mut self, ids: &[CustomerId]) -> Result<Vec<CustomerId>> {
        let mut wanted = Vec::new();
        for &id in ids {
            for (day, part) in self.record(id)?.parts() {
                wanted.extend(part.links().into_iter().map(|hash| (hash, PartId::new(id, day))));
            }
        }
        let hashes = wanted.iter().map(|&(hash, _)| hash).sorted_unstable().dedup();
        let stored: HashSet<_> = self.db.links(hashes)?.into_iter().collect();
        wanted.retain(|link| !stored.contains(link));
        self.writes.new_links.extend(&wanted);
        Ok(wanted.into_iter().map(|(_, part)| part.customer()).dedup().collect())
    }

    /// Saves what has changed, within a write that the caller has begun.
    pub fn save(mut self) -> Result<()> {
        self.take_writes()?.save(self.db)
    }

    /// The same for a scratch database: it judges no answer, and has no consequences.
    pub fn save_states(mut self) -> Result<()> {
        for record in self.records.into_values().sorted_unstable_by_key(|record| record.id) {
            record.encode(false, &mut self.writes);
        }
        self.writes.save_states(self.db)
    }

    pub fn finish(mut self) -> Result<Writes> {
        self.take_writes()
    }

    fn take_writes(&mut self) -> Result<Writes> {
        let (mut writes, records) = (std::mem::take(&mut self.writes), std::mem::take(&mut self.records));
        let has_news = records.values().any(|record| record.has_news());
        let version = if has_news { writes.counters.next_version(self.db, self.now)? } else { 0 };
        writes.now = self.now.millis();
        for record in records.into_values().sorted_unstable_by_key(|record| record.id) {
            record.finish(version, &self.settings, self.now, &mut writes)?;
        }
        Ok(writes)
    }

    fn after_merges(&self, part: PartId) -> PartId {
        PartId::new(self.survivor_of(part.customer()), part.day())
    }

    fn admit_day(&mut self, ArchiveRow { id, state, wallet }: ArchiveRow) -> Result<()> {
        let part = Part::decode(id, state, wallet)?;
        self.locate_purchases(id, &part);
        self.record_mut(id.customer())?.archive.insert(id.day(), part);
        Ok(())
    }
}

/// Marks a key as looked for, and returns whether it had not been.
pub(crate) fn is_new<K: Clone + Eq + std::hash::Hash, V: Default>(known: &mut HashMap<K, V>, key: &K) -> bool {
    !known.contains_key(key) && known.insert(key.clone(), V::default()).is_none()
}
