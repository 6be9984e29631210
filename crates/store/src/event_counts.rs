//! Running counts, kept in the transactions that they count so that they survive a restart.

use crate::driver::{row, values};
use crate::{Db, Result};

row! {
    pub struct EventCount {
        pub type_name: String,
        pub outcome: String,
        /// Empty if the outcome has none.
        pub reason: String,
        pub count: i64,
        /// Those that have left `count` again.
        pub reprocessed: i64,
    }
}

impl Db {
    /// Adds each `count`, which may be negative.
    pub fn add_event_counts(&mut self, counts: &[EventCount]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.tallies AS t (type, outcome, reason, count, reprocessed) {rows}
             ON CONFLICT (type, outcome, reason)
             DO UPDATE SET count = t.count + excluded.count, reprocessed = t.reprocessed + excluded.reprocessed",
            counts.iter().map(|t| values![&t.type_name, &t.outcome, &t.reason, t.count, t.reprocessed]),
        )
    }

    pub fn event_counts(&mut self) -> Result<Vec<EventCount>> {
        self.query("SELECT type, outcome, reason, count, reprocessed FROM steadycat.tallies", &[])
    }
}
