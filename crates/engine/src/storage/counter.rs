//! Numbers that are handed out under the state lock, and never twice.

use steadycat_core::Time;
use steadycat_store::{CustomerId, Db};

use crate::Result;

const LAST_CUSTOMER_ID: &str = "last_customer_id";
const LAST_LEDGER_ID: &str = "last_ledger_id";
pub(crate) const LAST_VERSION: &str = "last_version";

/// What one transaction has taken so far.
#[derive(Default)]
pub(crate) struct Counters {
    customer_id: Option<i64>,
    ledger_id: Option<i64>,
    version: Option<i64>,
}

impl Counters {
    pub fn next_customer_id(&mut self, db: &mut Db) -> Result<CustomerId> {
        next(db, LAST_CUSTOMER_ID, &mut self.customer_id).map(CustomerId)
    }

    pub fn next_ledger_id(&mut self, db: &mut Db) -> Result<i64> {
        next(db, LAST_LEDGER_ID, &mut self.ledger_id)
    }

    /// It is above every earlier one, whoever's that was, so a customer's version grows through merges, transfers and
    /// repairs alike. It follows the clock, so that it is also above those that a restore has lost.
    pub fn next_version(&mut self, db: &mut Db, now: Time) -> Result<i64> {
        let next = next(db, LAST_VERSION, &mut self.version)?;
        Ok(*self.version.insert(next.max(version_at(now))))
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        for (name, last) in
            [(LAST_CUSTOMER_ID, self.customer_id), (LAST_LEDGER_ID, self.ledger_id), (LAST_VERSION, self.version)]
        {
            last.map_or(Ok(()), |last| db.set_cursor(name, last))?;
        }
        Ok(())
    }
}

/// A thousand to the millisecond, which stays below 2^53 for two centuries.
fn version_at(time: Time) -> i64 {
    time.millis() * 1000
}

fn next(db: &mut Db, name: &str, taken: &mut Option<i64>) -> Result<i64> {
    let last = taken.map_or_else(|| db.cursor(name), Ok)?;
    Ok(*taken.insert(last + 1))
}
