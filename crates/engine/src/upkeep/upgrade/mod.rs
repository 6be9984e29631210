//! The part of the migration from format 1 that needs the rules. Each step is safe to kill, and to run twice at once.

mod tables;

use steadycat_store::{CustomerId, Db, Lock};

use crate::ledger::Crediting;
use crate::{Error, Result, Upkeep};

/// The migration sets this one.
const DERIVE_AGAIN: &str = "derive_again";
const CREDIT_AGAIN: &str = "credit_again";
const CUSTOMERS_AT_ONCE: usize = 500;

pub(super) fn request_crediting(db: &mut Db) -> Result<()> {
    Ok(db.set_cursor(CREDIT_AGAIN, 1)?)
}

impl Upkeep<'_> {
    /// Another replica's step may keep the lock for as long as the database is large.
    pub(crate) fn upgrade(&self) -> Result<()> {
        let mut result = self.try_upgrade();
        while let Err(Error::Database(steadycat_store::Error::Locked)) = result {
            tracing::info!("upgrading the database: waiting for another process");
            result = self.database.write(Lock::State, |_| Ok(())).and_then(|()| self.try_upgrade());
        }
        result
    }

    fn try_upgrade(&self) -> Result<()> {
        self.move_format_1_tables()?;
        if self.database.read(|db| db.cursor(DERIVE_AGAIN))? > 0 {
            let mut progress = Progress::new("deriving customers and purchases under this release's rules");
            self.derive_state_again(|done, total| progress.report(done, total))?;
            self.database.write(Lock::State, |db| db.set_cursor(DERIVE_AGAIN, 0))?;
        }
        let settings = self.database.snapshot(|db| self.settings(db))?;
        if settings.are_inherited() { self.adopt_settings() } else { self.credit_after_upgrade() }
    }

    /// Credits what was applied before the settings were stored, and notes what format 1 left without credits.
    pub(super) fn credit_after_upgrade(&self) -> Result<()> {
        if self.database.read(|db| db.cursor(CREDIT_AGAIN))? == 0 {
            return Ok(());
        }
        let mut progress = Progress::new("going over each customer's payments");
        let total = self.database.read(Db::last_customer_id)?;
        // The position is one more than the last customer that is done.
        while let Some(done) = self.database.write(Lock::State, |db| {
            let next = db.cursor(CREDIT_AGAIN)?;
            let ids =
                if next == 0 { Vec::new() } else { db.customer_ids_after(CustomerId(next - 1), CUSTOMERS_AT_ONCE)? };
            db.set_cursor(CREDIT_AGAIN, ids.last().map_or(0, |last| last.0 + 1))?;
            let mut state = self.working_set(db)?;
            let sound = state.load_sound(&ids)?;
            state.with_ledger(|ledger| ledger.credit_customers(&sound, &Crediting::default()))?;
            state.save().map(|()| ids.last().copied())
        })? {
            progress.report(done.0 as u64, total.0 as u64);
        }
        Ok(())
    }
}

/// Logs one step of the upgrade at each tenth.
struct Progress {
    step: &'static str,
    tenths: Option<u64>,
}

impl Progress {
    fn new(step: &'static str) -> Self {
        Self { step, tenths: None }
    }

    fn report(&mut self, done: u64, total: u64) {
        let tenths = (done * 10 / total.max(1)).min(10);
        if self.tenths.replace(tenths) != Some(tenths) {
            tracing::info!("upgrading the database: {}, {}%", self.step, tenths * 10);
        }
    }
}
