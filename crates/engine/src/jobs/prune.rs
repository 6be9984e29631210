//! Deletes what is older than its retention.

use std::time::Duration;

use itertools::Itertools;
use steadycat_store::{Db, Lock, Seq};

use crate::queries::feed::PRUNED_THROUGH;
use crate::storage::log::indexed_through;
use crate::{Jobs, Result};

const CHANGES_AT_ONCE: usize = 5000;
const BODIES_AT_ONCE: usize = 500;
const BODIES_PRUNED: &str = "bodies_pruned";

impl Jobs<'_> {
    /// Deletes a page of the changes that are older than `retention`, and such erased ids. Returns whether there may be more.
    pub fn prune_changes(&self, retention: Duration) -> Result<bool> {
        let cutoff = (self.now() - retention).millis();
        if self.database.read(Db::oldest_tombstone_at)?.is_some_and(|at| at < cutoff) {
            self.database.write(Lock::State, |db| db.delete_tombstones_before(cutoff))?;
        }
        if self.database.read(|db| db.changes_after(0, 2))?.get(1).is_none_or(|second| second.at >= cutoff) {
            return Ok(false);
        }
        self.database.write(Lock::State, |db| {
            // The newest stays, since the next position follows from it.
            let last = db.last_change()?;
            let old = db
                .changes_after(0, CHANGES_AT_ONCE)?
                .into_iter()
                .take_while(|row| row.at < cutoff && row.position < last);
            let Some(through) = old.last() else { return Ok(false) };
            db.delete_changes_through(through.position)?;
            db.set_cursor(PRUNED_THROUGH, through.position)?;
            Ok(true)
        })
    }

    /// Deletes a page of the raw bodies that are older than `retention`. Returns whether there may be more.
    pub fn prune_bodies(&self, retention: Duration) -> Result<bool> {
        let before = (self.now() - retention).millis();
        self.database.write(Lock::State, |db| {
            let (pruned, indexed) = (Seq(db.cursor(BODIES_PRUNED)?), indexed_through(db)?);
            let rows = db.facts_after(pruned, BODIES_AT_ONCE)?.rows;
            let old = rows.iter().take_while(|row| row.seq <= indexed && row.received_at < before);
            let old = old.map(|row| row.seq).collect_vec();
            let Some(last) = old.last() else { return Ok(false) };
            db.delete_bodies(&old)?;
            db.set_cursor(BODIES_PRUNED, last.0)?;
            Ok(true)
        })
    }
}
