//! Erases a customer. Their bodies and contacts are deleted, and their ids become random pseudonyms in facts
//! and state alike. So every purchase still counts, and `rebuild` finds no difference.
//!
//! The feed has their ids until it is pruned. After that only a hash of each is kept, to recognise what arrives later.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use steadycat_core::{Environment, Fact, FactKind, Observed, Renaming, UserId};
use steadycat_store::{Compressed, CustomerId, Db, ErasureRow, EventFilter, FactRow, Lock, PartId, Seq};

use super::tables::{is_in_comparisons, take_erased_out_of_comparisons};
use crate::ledger::{OPENING_PREFIX, opening_keys};
use crate::records::{ReadSubject, WorkingSet};
use crate::recovery::CaseWrites;
use crate::storage::erasures::{erasure_key, erasures};
use crate::storage::hashes::user_hash;
use crate::storage::log::{LoggedFact, awaiting_retry, unapplied};
use crate::storage::{json, queue};
use crate::{Result, Resulting, Upkeep};

impl Upkeep<'_> {
    /// Under all their aliases, in both environments. Returns whether anything is, or ever was, known of the id.
    pub fn erase(&self, user: &UserId) -> Result<bool> {
        self.apply_pending()?;
        self.database.write(Lock::State, |db| db.erasing(|db| self.erase_now(db, user)))
    }

    fn erase_now(&self, db: &mut Db, user: &UserId) -> Result<bool> {
        let mut state = self.working_set(db)?;
        let (id, was_erased) = (state.find(user)?, !erasures(state.db, [user])?.is_empty());
        let aliases = match id {
            Some(id) => state.customer(id)?.identity.aliases().clone(),
            None => BTreeSet::from([user.clone()]),
        };
        let bodies = state.db.take_bodies_with_ids(aliases.iter().map(user_hash))?;
        state.db.delete_bodies(&bodies.iter().copied().unique().collect_vec())?;
        if id.is_none() && (was_erased || (bodies.is_empty() && !is_on_file(state.db, user)?)) {
            return Ok(db.delete_contacts([user.as_str()]).map(|()| was_erased)?);
        }
        let renaming = Renaming::to_pseudonyms(&aliases, rand::random());
        let connected = Connected::with(&mut state, id)?;
        rename_in_log(state.db, connected.facts, &renaming)?;
        connected.customers.into_iter().try_for_each(|other| rename_in_record(&mut state, other, &renaming))?;
        if let Some(id) = id {
            for (old, new) in &renaming.0 {
                state.point_alias(old, None);
                state.point_alias(new, Some(id));
            }
            state.db.redact_ledger(id, OPENING_PREFIX)?;
            state.publish_erasure(aliases.iter().filter(|alias| !alias.is_pseudonym()).collect())?;
        }
        state.save()?;

        CaseWrites::close_all(db, &aliases)?;
        db.delete_contacts(aliases.iter().map(UserId::as_str))?;
        let readers = aliases.iter().cloned().map(ReadSubject::Stranger).chain(id.map(ReadSubject::Customer));
        db.delete_jobs(queue::READ, readers.map(|subject| subject.key()))?;
        renaming.0.iter().try_for_each(|(old, new)| db.rename_alias(old.as_str(), new.as_str()))?;
        let (real, erased_at) = (renaming.0.iter().filter(|(old, _)| !old.is_pseudonym()), self.now().millis());
        let rows = real.map(|(old, new)| ErasureRow {
            key: erasure_key(old),
            alias: new.to_string(),
            erased_at,
            returned_at: None,
        });
        db.save_erasures(&rows.collect_vec())?;
        take_erased_out_of_comparisons(db).map(|()| true)
    }
}

/// Someone who has bought nothing may still have contact details, or be on the sweep's list or in a comparison.
fn is_on_file(db: &mut Db, user: &UserId) -> Result<bool> {
    let reads = db.jobs(queue::READ, [ReadSubject::Stranger(user.clone()).key()])?;
    Ok(!reads.is_empty() || !db.contacts([user.as_str()])?.is_empty() || is_in_comparisons(db, user)?)
}

/// Renames the ids in every fact and outcome that has them, and deletes those facts' bodies.
fn rename_in_log(db: &mut Db, mut facts: BTreeMap<Seq, FactRow>, renaming: &Renaming) -> Result<()> {
    // Facts that were never applied are not indexed under anyone.
    let parked = db.facts_before(Seq(i64::MAX), EventFilter::Failed, usize::MAX)?;
    let others = [awaiting_retry(db, usize::MAX)?, parked, unapplied(db)?];
    facts.extend(others.into_iter().flatten().map(|row| (row.seq, row)));

    let mut theirs = Vec::new();
    for row in facts.values() {
        if let Some(fact) = renamed(&row.fact, |fact| rename_fact(fact, renaming)) {
            db.rewrite_fact(row.seq, row.environment.as_deref(), &fact)?;
            theirs.push(row.seq);
        }
    }
    db.delete_bodies(&theirs)?;
    for outcome in db.outcomes(facts.into_keys())? {
        if let Some(result) = outcome.result.and_then(|result| renamed(&result, |it| rename_result(it, renaming))) {
            db.set_result(outcome.seq, &result)?;
        }
    }
    Ok(())
}

fn rename_in_record(state: &mut WorkingSet<'_>, id: CustomerId, renaming: &Renaming) -> Result<()> {
    state.load_archives([id])?;
    for day in state.record(id)?.parts().map(|(day, _)| day).collect_vec() {
        let part = state.part(PartId::new(id, day))?;
        let mut renamed = part.state().clone();
        renamed.rename(renaming);
        if renamed != *part.state() {
            *part.state_mut() = renamed;
        }
    }
    let head = PartId::new(id, 0);
    for ((old, new), environment) in renaming.0.iter().cartesian_product(Environment::ALL) {
        for (old, new) in opening_keys(old, environment).into_iter().zip(opening_keys(new, environment)) {
            if state.part(head)?.wallet()?.lots.contains_key(&old) {
                state.part(head)?.wallet_mut()?.rename_lot(&old, &new);
                state.with_ledger(|ledger| ledger.change_draws_on(id, &old, |it| it.rename_lot(&old, &new)))?;
            }
        }
    }
    Ok(())
}

/// The value after `rename`, if that changes it. One that is damaged is left, or it would block the erasure for ever.
fn renamed<T>(stored: &Compressed, rename: impl FnOnce(&mut T)) -> Option<Compressed>
where
    T: Serialize + DeserializeOwned + Clone + PartialEq,
{
    let before: T = json::decompress(stored).ok()?;
    let mut after = before.clone();
    rename(&mut after);
    (after != before).then(|| json::compress(&after))
}

fn rename_fact(fact: &mut Fact, renaming: &Renaming) {
    if let FactKind::Remark(remark) = &mut fact.kind
        && renaming.0.contains_key(&fact.users[0])
    {
        remark.reason.clear();
    }
    renaming.apply(fact.ids_mut());
}

fn rename_result(result: &mut Resulting, renaming: &Renaming) {
    match result {
        Resulting::Purchase { holder, .. } => renaming.apply([holder]),
        Resulting::Read { drift, .. } => {
            for drift in drift {
                if let Some(new) = UserId::new(&drift.subject).and_then(|alias| renaming.0.get(&alias)) {
                    drift.subject = new.to_string();
                }
            }
        }
        Resulting::Transfer { .. } => {}
    }
}

/// A customer, everyone that a purchase or a transfer connects them with, and the facts of them all.
#[derive(Default)]
struct Connected {
    customers: BTreeSet<CustomerId>,
    facts: BTreeMap<Seq, FactRow>,
}

impl Connected {
    fn with(state: &mut WorkingSet<'_>, id: Option<CustomerId>) -> Result<Self> {
        let (mut connected, mut frontier) = (Self::default(), Vec::from_iter(id));
        while !frontier.is_empty() {
            let mentions = state.db.mentions(frontier.drain(..).filter(|&id| connected.customers.insert(id)))?;
            let (mut named, mut keys) = (BTreeSet::new(), BTreeSet::new());
            for row in state.db.facts(mentions.into_iter().map(|(_, seq)| seq).unique())? {
                let fact = LoggedFact::decode(&row)?.fact;
                named.extend(fact.ids().cloned());
                match &fact.kind {
                    FactKind::Purchase(event) => keys.extend([event.key.clone()]),
                    FactKind::Read(reading) => keys.extend(reading.observed.iter().map(Observed::key)),
                    _ => {}
                }
                connected.facts.insert(row.seq, row);
            }
            state.load_users(&named)?;
            state.load_purchases(&keys)?;
            for user in &named {
                frontier.extend(state.find(user)?);
            }
            for key in &keys {
                frontier.extend(state.find_purchase(key)?.map(|(holder, _)| holder));
            }
        }
        Ok(connected)
    }
}
