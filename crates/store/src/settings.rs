//! The versions of the settings that decide state.

use crate::driver::{row, values};
use crate::{Db, Result};

row! {
    pub struct SettingsRow {
        pub version: i64,
        pub holds_from: i64,
        pub value: String,
    }
}

impl Db {
    /// Oldest first.
    pub fn settings_after(&mut self, version: i64) -> Result<Vec<SettingsRow>> {
        self.query(
            "SELECT version, holds_from, value FROM steadycat.settings WHERE version > $1 ORDER BY version",
            &values![version],
        )
    }

    pub fn add_settings(&mut self, row: &SettingsRow) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.settings (version, holds_from, value) {rows}",
            [values![row.version, row.holds_from, &row.value]],
        )
    }
}
