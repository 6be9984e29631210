//! Erases a customer. Their bodies, contacts and messages are deleted, and their ids become random pseudonyms in facts
//! and state alike. So every purchase still counts, and `rebuild` finds no difference.
//!
//! Only a hash of each id is kept, to recognise what arrives for them later.

mod screen;

use std::collections::BTreeSet;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Customer, Fact, News, Purchase, Renaming, UserId};
use steadycat_store::{CustomerRow, Db, ErasureRow, EventFilter, FactRow, Holder, Lock, Seq};

pub(crate) use self::screen::screen;
use crate::apply::applied_through;
use crate::hashes::user_hash;
use crate::{Engine, Result, Resulting, Suppressible, json, recovery, wallet};

impl Engine {
    /// Under all their aliases, in both environments. Returns whether anything is, or ever was, known of the id.
    pub fn erase(&self, user: &UserId) -> Result<bool> {
        self.apply_pending()?;
        self.store.write(Lock::State, |db| {
            db.erasing(|db| {
                let aliases = &match db.holders([user.as_str()])?.into_values().next() {
                    Some(holder) => json::state::<Customer>(&holder.customer.state)?.identity.aliases().clone(),
                    None if is_on_file(db, user)? && erasures(db, [user])?.is_empty() => [user.clone()].into(),
                    None => {
                        db.delete_contacts([user.as_str()])?;
                        return Ok(!erasures(db, [user])?.is_empty());
                    }
                };
                let renaming = Renaming::to_pseudonyms(aliases, rand::random());
                rewrite(db, user, &renaming)?;
                wallet::rename_reports(db, &renaming)?;
                recovery::forget_cases(db, aliases)?;
                db.delete_contacts(aliases.iter().map(UserId::as_str))?;
                db.unschedule_reads(aliases.iter().map(UserId::as_str))?;
                for (old, new) in &renaming.0 {
                    db.rename_alias((old.as_str(), user_hash(old)), (new.as_str(), user_hash(new)))?;
                }
                let erased_at = self.now().millis();
                let real = renaming.0.iter().filter(|(old, _)| !old.is_pseudonym());
                let rows = real.map(|(old, new)| ErasureRow {
                    key: key(old),
                    alias: new.to_string(),
                    erased_at,
                    returned_at: None,
                });
                db.save_erasures(&rows.collect_vec())?;
                Ok(true)
            })
        })
    }
}

/// Someone who has bought nothing may still have contact details, or be on the sweep's list.
fn is_on_file(db: &mut Db, user: &UserId) -> Result<bool> {
    Ok(!db.contacts([user.as_str()])?.is_empty() || !db.scheduled_reads([user.as_str()])?.is_empty())
}

fn key(user: &UserId) -> String {
    Suppressible::Customer(user).key().0
}

/// Of those ids that have ever been erased.
pub(crate) fn erasures<'a>(
    db: &mut Db,
    users: impl IntoIterator<Item = &'a UserId>,
) -> steadycat_store::Result<HashMap<UserId, ErasureRow>> {
    let by_key: HashMap<_, _> = users.into_iter().map(|user| (key(user), user)).collect();
    let rows = db.erasures(by_key.keys().map(String::as_str))?;
    Ok(rows.into_iter().map(|row| (by_key[&row.key].clone(), row)).collect())
}

/// The pseudonymous customers that these erased ids have become.
pub(crate) fn holders<'a>(
    db: &mut Db,
    users: impl IntoIterator<Item = &'a UserId>,
) -> steadycat_store::Result<HashMap<UserId, Holder>> {
    let erased = erasures(db, users)?;
    let holders = db.holders(erased.values().map(|erasure| erasure.alias.as_str()).unique())?;
    Ok(erased.into_iter().filter_map(|(user, erasure)| Some((user, holders.get(&erasure.alias)?.clone()))).collect())
}

/// Renames the ids in every fact, outcome, customer and purchase that has them, and deletes those facts' bodies.
fn rewrite(db: &mut Db, user: &UserId, renaming: &Renaming) -> Result<()> {
    let mut circle = Circle::around(db, user)?;
    // Facts that were never applied are not indexed under anyone.
    let (applied, retries) = (applied_through(db)?, db.due_retries(i64::MAX, usize::MAX)?);
    let mut unapplied = db.facts_after(applied, usize::MAX)?;
    unapplied.extend(db.facts(retries)?);
    unapplied.extend(db.facts_before(Seq(i64::MAX), EventFilter::Failed, usize::MAX)?);
    circle.facts.extend(unapplied.into_iter().map(|row| (row.seq, row)));

    let mut theirs = Vec::new();
    for row in circle.facts.values() {
        if let Some(fact) = renamed(&row.fact, |fact: &mut Fact| renaming.apply(fact.ids_mut())) {
            db.rewrite_fact(row.seq, row.environment.as_deref(), &fact)?;
            theirs.push(row.seq);
        }
    }
    db.delete_bodies(&theirs)?;
    for outcome in db.outcomes(circle.facts.into_keys())? {
        if let Some(result) = outcome.result.and_then(|result| renamed(&result, |it| rename_result(it, renaming))) {
            db.set_result(outcome.seq, &result)?;
        }
    }
    for mut row in circle.customers {
        if let Some(state) = renamed(&row.state, |customer: &mut Customer| customer.rename(renaming)) {
            row.state = state;
            db.save_customers(&[row])?;
        }
    }
    for mut row in db.purchases(circle.purchases.iter().map(String::as_str))? {
        if let Some(state) = renamed(&row.state, |purchase: &mut Purchase| purchase.rename(renaming)) {
            row.state = state;
            db.save_purchase_states(&[row])?;
        }
    }
    Ok(())
}

/// The JSON after `rename`, if that changes it.
fn renamed<T>(stored: &str, rename: impl FnOnce(&mut T)) -> Option<String>
where
    T: serde::Serialize + serde::de::DeserializeOwned + Clone + PartialEq,
{
    let before: T = json::state(stored).ok()?;
    let mut after = before.clone();
    rename(&mut after);
    (after != before).then(|| json::encode(&after))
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

/// A customer, everyone that a purchase or a transfer connects them with, and the facts and purchases of them all.
#[derive(Default)]
struct Circle {
    customers: Vec<CustomerRow>,
    facts: HashMap<Seq, FactRow>,
    purchases: BTreeSet<String>,
}

impl Circle {
    fn around(db: &mut Db, user: &UserId) -> Result<Self> {
        let (mut circle, mut reached) = (Self::default(), BTreeSet::new());
        let mut frontier = db.customer_ids([user.as_str()])?.into_iter().map(|(_, id)| id).collect_vec();
        while !frontier.is_empty() {
            let rows = db.customers(frontier.drain(..).filter(|&id| reached.insert(id)))?;
            let customers: Vec<Customer> = rows.iter().map(|row| json::state(&row.state)).try_collect()?;
            let seqs = db.mentions(customers.iter().flat_map(|it| it.identity.aliases()).map(user_hash).unique())?;
            let (mut named, mut keys) = (BTreeSet::new(), BTreeSet::new());
            for row in db.facts(seqs.into_iter().unique())? {
                let mut fact = json::fact(&row)?;
                named.extend(fact.ids_mut().into_iter().map(|id| id.to_string()));
                match &fact.news {
                    News::Purchase(event) => keys.extend([event.key.to_string()]),
                    News::Read(reading) => keys.extend(reading.observed.iter().map(|it| it.key().to_string())),
                    _ => {}
                }
                circle.facts.insert(row.seq, row);
            }
            keys.extend(db.purchases_held_by(rows.iter().map(|row| row.id))?.into_iter().map(|row| row.key));
            frontier.extend(db.customer_ids(named.iter().map(String::as_str))?.into_iter().map(|(_, id)| id));
            frontier.extend(db.purchases(keys.iter().map(String::as_str))?.into_iter().map(|row| row.customer));
            circle.purchases.append(&mut keys);
            circle.customers.extend(rows);
        }
        Ok(circle)
    }
}
