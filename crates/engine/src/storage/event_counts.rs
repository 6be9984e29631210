//! Running counts of events, by what became of them.

use std::collections::BTreeMap;

use steadycat_core::Drift;
use steadycat_store::{Db, EventCount, FactRow};

use super::series::type_label;
use crate::{Outcome, Result, Source};

/// Reads are counted beside events, under these outcomes and with no type.
pub(crate) const READ: &str = "read";
pub(crate) const DRIFT: &str = "drift";

/// Changes to the counts, gathered over one transaction.
#[derive(Default)]
pub(crate) struct EventCounts(BTreeMap<(&'static str, &'static str, &'static str), Change>);

#[derive(Default)]
struct Change {
    added: i64,
    reprocessed: i64,
}

impl EventCounts {
    pub fn count(&mut self, type_name: &str, outcome: &Outcome) {
        self.of(type_name, outcome).added += 1;
    }

    /// Facts of our own making are not events. One that is reprocessed leaves its `earlier` outcome.
    pub fn count_fact(&mut self, row: &FactRow, earlier: Option<&Outcome>, outcome: &Outcome) {
        if Source::of(row) != Source::Internal && earlier != Some(outcome) {
            earlier.inspect(|earlier| self.of(&row.type_name, earlier).reprocessed += 1);
            self.count(&row.type_name, outcome);
        }
    }

    pub fn count_read(&mut self, drift: &[Drift]) {
        for key in drift.iter().map(|drift| ("", DRIFT, drift.kind.into())).chain([("", READ, "")]) {
            self.0.entry(key).or_default().added += 1;
        }
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        let rows = self.0.into_iter().map(|((type_name, outcome, reason), change)| EventCount {
            type_name: type_name.into(),
            outcome: outcome.into(),
            reason: reason.into(),
            count: change.added - change.reprocessed,
            reprocessed: change.reprocessed,
        });
        Ok(db.add_event_counts(&rows.collect::<Vec<_>>())?)
    }

    fn of(&mut self, type_name: &str, outcome: &Outcome) -> &mut Change {
        self.0.entry((type_label(type_name), outcome.name(), outcome.reason().unwrap_or_default())).or_default()
    }
}
