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
pub(crate) struct EventCounts(BTreeMap<(&'static str, &'static str, &'static str), i64>);

impl EventCounts {
    pub fn count(&mut self, type_name: &str, outcome: &Outcome, change: i64) {
        let type_name = type_label(type_name);
        *self.0.entry((type_name, outcome.name(), outcome.reason().unwrap_or_default())).or_default() += change;
    }

    /// Facts of our own making are not events.
    pub fn count_fact(&mut self, row: &FactRow, outcome: &Outcome, change: i64) {
        if Source::of(row) != Source::Internal {
            self.count(&row.type_name, outcome, change);
        }
    }

    pub fn count_read(&mut self, drift: &[Drift]) {
        for key in drift.iter().map(|drift| ("", DRIFT, drift.kind.into())).chain([("", READ, "")]) {
            *self.0.entry(key).or_default() += 1;
        }
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        let rows = self.0.into_iter().map(|((type_name, outcome, reason), count)| EventCount {
            type_name: type_name.into(),
            outcome: outcome.into(),
            reason: reason.into(),
            count,
        });
        Ok(db.add_event_counts(&rows.collect::<Vec<_>>())?)
    }
}
