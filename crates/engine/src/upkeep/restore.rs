//! Notices that the database has been put back to an earlier moment, and makes that safe for those who saw a later one.
//!
//! There are three signs. A copy has another origin. A database that is put back in place has a lower version than this
//! process, or a file beside it, has seen. And a reader of the feed may bring a cursor from the time that was lost.

use std::sync::atomic::Ordering::Relaxed;

use steadycat_store::{Db, Lock, ORIGIN};

use crate::jobs::restart_endpoints;
use crate::storage::counter::{Counters, LAST_VERSION};
use crate::storage::restores::{CURSOR_KEY, RESTORED_AT, RESTORED_VERSION};
use crate::{Result, Upkeep};

/// The highest version that is known to have been given out before a restore that no server has dealt with yet.
const PENDING: &str = "restore_pending";

impl Upkeep<'_> {
    /// Any process looks as it opens the database, since what it then writes would hide the signs.
    pub(crate) fn look_for_restore(&self) -> Result<()> {
        let witness = self.database.witness_file();
        // The file is only one more sign, so it may be missing or unwritable.
        let on_file = witness.as_ref().and_then(|path| std::fs::read_to_string(path).ok()?.parse().ok());
        let (seen, origin) = (self.seen_version.load(Relaxed).max(on_file.unwrap_or(0)), self.database.origin()?);
        let (recorded, version) = self.database.read(|db| Ok((db.value(ORIGIN)?, db.cursor(LAST_VERSION)?)))?;
        if recorded.as_ref() != Some(&origin) || version < seen {
            self.database.write(Lock::State, |db| {
                // Another replica may have dealt with it in the meantime.
                let is_copy = db.value(ORIGIN)?.is_some_and(|recorded| recorded != origin);
                let is_new = db.cursor(CURSOR_KEY)? == 0;
                if is_new {
                    db.set_cursor(CURSOR_KEY, rand::random_range(1..i64::MAX))?;
                }
                // The file may be that of a database which has been deleted.
                let version = db.cursor(LAST_VERSION)?;
                if is_copy || (version < seen && !(is_new && version == 0)) {
                    note_restore(db, seen)?;
                }
                Result::<_>::Ok(db.set_value(ORIGIN, &origin)?)
            })?;
        }
        self.seen_version.store(version, Relaxed);
        if let Some(path) = witness.filter(|_| on_file != Some(version)) {
            let _ = std::fs::write(path, version.to_string());
        }
        Ok(())
    }

    /// For a server, as it starts and then every second. Returns whether there had been a restore.
    pub fn recover_from_restore(&self) -> Result<bool> {
        self.look_for_restore()?;
        if self.database.read(|db| db.cursor(PENDING))? == 0 {
            return Ok(false);
        }
        self.database.write(Lock::State, |db| self.recover(db))
    }

    /// For a cursor that was given out at `version`, in a time that this database knows nothing of.
    pub fn recover_from_restore_since(&self, version: i64) -> Result<bool> {
        self.database.write(Lock::State, |db| {
            if db.cursor(RESTORED_VERSION)? < version {
                note_restore(db, version)?;
            }
            self.recover(db)
        })
    }

    fn recover(&self, db: &mut Db) -> Result<bool> {
        let (given_out, now) = (db.cursor(PENDING)?, self.now());
        if given_out == 0 {
            return Ok(false);
        }
        let version = Counters::default().next_version(db, now)?.max(given_out + 1);
        for (name, value) in
            [(LAST_VERSION, version), (RESTORED_VERSION, version), (RESTORED_AT, now.millis()), (PENDING, 0)]
        {
            db.set_cursor(name, value)?;
        }
        db.set_all_versions(version)?;
        db.also_lock(Lock::Outbox)?;
        restart_endpoints(db)?;
        tracing::warn!(
            "the database has been restored: readers of the feed start again, and messages that have fallen due are not \
             sent; run `steadycat reconcile`"
        );
        Ok(true)
    }
}

fn note_restore(db: &mut Db, given_out: i64) -> Result<()> {
    let highest = db.cursor(PENDING)?.max(given_out).max(1);
    Ok(db.set_cursor(PENDING, highest)?)
}
