//! When the database was last found to have been restored.

use steadycat_core::Time;
use steadycat_store::Db;

use crate::Result;

/// A random number that a database shares with its backups.
pub(crate) const CURSOR_KEY: &str = "cursor_key";
pub(crate) const RESTORED_AT: &str = "restored_at";
/// The version that everyone got then. Any lower one was given out before.
pub(crate) const RESTORED_VERSION: &str = "restored_version";

pub(crate) fn restored_at(db: &mut Db) -> Result<Option<Time>> {
    Ok(Some(db.cursor(RESTORED_AT)?).filter(|&millis| millis > 0).map(Time::from_millis))
}
