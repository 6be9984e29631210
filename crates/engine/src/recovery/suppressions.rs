//! Who must not be contacted. The list holds hashes, so that an unsubscribe outlives an erasure.

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Time, UserId};
use steadycat_store::{Db, Lock, SuppressionRow};

use crate::{Recovery, Result, Suppressible, SuppressionKey};

#[derive(Debug, Clone, PartialEq)]
pub struct Suppression {
    pub key: SuppressionKey,
    pub reason: String,
    pub at: Time,
    /// `None` if no customer was known by it.
    pub customer: Option<String>,
    pub subject: Suppressed,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Suppressed {
    Email(String),
    Customer,
    /// A push token, or a hash of something that is not on file.
    Unknown,
}

impl Recovery<'_> {
    pub fn suppress(&self, subjects: &[Suppressible<'_>], reason: &str) -> Result<()> {
        self.database.write(Lock::State, |db| {
            for &subject in subjects {
                let alias = match subject {
                    Suppressible::Email(address) => db.alias_with_email(address)?,
                    Suppressible::Customer(user) => Some(user.to_string()),
                    Suppressible::PushToken(_) => None,
                };
                suppress(db, &[subject.key()], reason, alias.as_deref(), self.now())?;
            }
            Ok(())
        })
    }

    /// For the link in a message about this case. Links from format 1 name none.
    pub fn unsubscribe(&self, keys: &[SuppressionKey], case_id: Option<&str>) -> Result<()> {
        self.database.write(Lock::State, |db| {
            let alias = db.cases(case_id)?.pop().map(|row| row.alias);
            suppress(db, keys, "unsubscribed", alias.as_deref(), self.now())
        })
    }

    pub fn unsuppress(&self, keys: &[SuppressionKey]) -> Result<()> {
        Ok(self.database.write(Lock::State, |db| db.unsuppress(keys.iter().map(|key| key.0.as_str()).unique()))?)
    }

    /// Also lifts what was suppressed together with it.
    pub fn lift_entry(&self, key: &SuppressionKey) -> Result<()> {
        Ok(self.database.write(Lock::State, |db| {
            let together = db.suppressed_with(&key.0)?;
            db.unsuppress(together.iter().chain([&key.0]).map(String::as_str).unique())
        })?)
    }

    /// Newest first, from just before this time and key.
    pub fn suppressions(&self, before: Option<(Time, &str)>, limit: usize) -> Result<Vec<Suppression>> {
        let before = before.map_or((i64::MAX, ""), |(at, key)| (at.millis(), key));
        self.database.snapshot(|db| {
            let rows = db.suppressions_before(before, limit)?;
            self.identify(db, rows, &[])
        })
    }

    /// All that keeps messages from this address or this customer.
    pub fn suppressions_of(&self, address: Option<&str>, user: Option<&UserId>) -> Result<Vec<Suppression>> {
        self.database.snapshot(|db| {
            let mut users = user.into_iter().cloned().collect_vec();
            if let Some(address) = address {
                users.extend(db.alias_with_email(address)?.and_then(UserId::new));
            }
            let mut known = self.known_subjects(db, &users)?;
            known.extend(address.map(|it| (Suppressible::Email(it).key(), Suppressed::Email(it.into()))));
            let rows = db.suppressions(known.iter().map(|(key, _)| key.0.as_str()).unique())?;
            self.identify(db, rows, &known)
        })
    }

    /// Tells what each hash is of, by hashing what its customer has had.
    fn identify(
        &self,
        db: &mut Db,
        rows: Vec<SuppressionRow>,
        also: &[(SuppressionKey, Suppressed)],
    ) -> Result<Vec<Suppression>> {
        let users = rows.iter().filter_map(|row| UserId::new(row.alias.as_deref()?)).unique().collect_vec();
        let known: HashMap<_, _> = self.known_subjects(db, &users)?.into_iter().chain(also.iter().cloned()).collect();
        let suppression = |row: SuppressionRow| {
            let key = SuppressionKey(row.key);
            let subject = known.get(&key).cloned().unwrap_or(Suppressed::Unknown);
            Suppression { key, reason: row.reason, at: Time::from_millis(row.at), customer: row.alias, subject }
        };
        Ok(rows.into_iter().map(suppression).collect())
    }

    /// Each id and each address of these users' customers.
    fn known_subjects(&self, db: &mut Db, users: &[UserId]) -> Result<Vec<(SuppressionKey, Suppressed)>> {
        let (mut state, mut aliases) = (self.working_set(db)?, users.to_vec());
        for user in users {
            if let Some(id) = state.find(user)? {
                aliases.extend(state.aliases(id)?);
            }
        }
        let addresses = state.db.emails_of(aliases.iter().map(UserId::as_str).unique())?;
        let addresses = addresses.into_iter().map(|it| (Suppressible::Email(&it).key(), Suppressed::Email(it)));
        Ok(aliases.iter().map(|it| (Suppressible::Customer(it).key(), Suppressed::Customer)).chain(addresses).collect())
    }
}

/// The alias is kept only if a customer has it, since no erasure would find it otherwise. A pseudonym beside the
/// hash of an address would lead from that address to an erased customer.
pub(super) fn suppress(
    db: &mut Db,
    keys: &[SuppressionKey],
    reason: &str,
    alias: Option<&str>,
    at: Time,
) -> Result<()> {
    let alias = db.customer_ids(alias)?.pop().map(|(alias, _)| alias);
    let alias = alias.filter(|alias| UserId::new(alias).is_some_and(|user| !user.is_pseudonym()));
    let row = |key: &SuppressionKey| SuppressionRow {
        key: key.0.clone(),
        reason: reason.into(),
        at: at.millis(),
        alias: alias.clone(),
    };
    Ok(db.suppress(&keys.iter().unique().map(row).collect_vec())?)
}
