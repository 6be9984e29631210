//! Stores what was read from RevenueCat, and reports how it differed from our state.

use std::collections::BTreeSet;

use itertools::Itertools;
use steadycat_core::{Customer, Drift, DriftKind, Environment, Fact, Holdings, UserId};
use steadycat_store::{Lock, Seq};

use crate::events::records;
use crate::receive::append;
use crate::{Delivery, Engine, Error, EventRecord, Result, Resulting, json};

const TYPE_NAME: &str = "READ";

/// What we hold to be true of a customer, in both environments.
#[derive(Default)]
pub(crate) struct Belief {
    pub aliases: BTreeSet<UserId>,
    pub holdings: [Holdings; 2],
}

impl Belief {
    pub fn compared_with(self, after: Self) -> Resulting {
        let kind = if self.aliases.is_empty() { DriftKind::UnknownCustomer } else { DriftKind::MissingAlias };
        let learned =
            after.aliases.difference(&self.aliases).take(if self.aliases.is_empty() { 1 } else { usize::MAX });
        let mut drift = learned
            .map(|alias| Drift { kind, environment: Environment::Production, subject: alias.to_string() })
            .collect_vec();
        for ((old, new), environment) in self.holdings.iter().zip(&after.holdings).zip(Environment::ALL) {
            drift.extend(old.drift(new, environment));
        }
        let [production, _] = after.holdings;
        let active = production.entitlements.into_iter().filter(|(_, decision)| decision.access.active);
        Resulting::Read { active: active.map(|(name, _)| name).collect(), drift }
    }
}

impl Engine {
    /// Stores and applies facts of [`News::Read`](steadycat_core::News::Read), and returns the drift that each repaired.
    pub fn record_readings(&self, readings: &[Fact]) -> Result<Vec<Vec<Drift>>> {
        let deliveries = self.as_deliveries(readings);
        let last = self.store.write(Lock::Log, |db| append(db, &deliveries).and_then(|_| Ok(db.last_seq()?)))?;
        self.apply_pending()?;
        let seqs = (last.0 - deliveries.len() as i64 + 1..=last.0).map(Seq);
        let outcomes =
            self.store.read(|db| db.outcomes(seqs.clone()))?.into_iter().sorted_by_key(|outcome| outcome.seq);
        let drift =
            |result: Option<String>| json::state(&result.ok_or(Error::DamagedState)?).map(Resulting::into_drift);
        outcomes.map(|outcome| drift(outcome.result)).collect()
    }

    /// The drift that each would repair. Nothing is stored.
    pub fn preview_readings(&self, readings: &[Fact]) -> Result<Vec<Vec<Drift>>> {
        let rows = self.as_deliveries(readings).iter().map(Delivery::as_unstored_row).collect_vec();
        let effects = self.store.rehearse(|db| self.apply_rows(db, &rows, &[]))?;
        Ok(effects.into_iter().map(|effect| effect.resulting.map(Resulting::into_drift).unwrap_or_default()).collect())
    }

    /// Whether a read of this customer should look for a temporary grant.
    pub fn may_have_temporary_grant(&self, user: &UserId) -> Result<bool> {
        let rows = self.store.read(|db| {
            let ids = db.customer_ids([user.as_str()])?;
            db.customers(ids.into_iter().map(|(_, id)| id))
        })?;
        let customer: Option<Customer> = rows.first().map(|row| json::state(&row.state)).transpose()?;
        Ok(customer.is_some_and(|customer| customer.temporary.may_be_running(self.now())))
    }

    /// The readings that found drift, newest first.
    pub fn drifted(&self, before: Option<Seq>, limit: usize) -> Result<Vec<EventRecord>> {
        self.store.snapshot(|db| {
            let rows = db.drifted_before(before.unwrap_or(Seq(i64::MAX)), limit)?;
            records(db, rows)
        })
    }

    fn as_deliveries(&self, readings: &[Fact]) -> Vec<Delivery> {
        readings.iter().map(|fact| Delivery::internal(TYPE_NAME, fact, self.now())).collect()
    }
}
