//! The ledger, as it is read.

use steadycat_core::{Cause, Time};
use steadycat_store::{Db, LedgerRow};

use super::Account;
use crate::Result;
use crate::storage::json;

#[derive(Debug, Clone, PartialEq)]
pub struct LedgerEntry {
    pub id: i64,
    pub currency: String,
    pub amount: i64,
    pub cause: Cause,
    /// The payment or the transaction that it belongs to.
    pub reference: Option<String>,
    /// The event or read that caused it, or the reason that the app gave.
    pub detail: Option<String>,
    /// When it took effect, which for a late event is before it was recorded.
    pub at: Time,
    pub recorded_at: Time,
}

impl LedgerEntry {
    pub(super) fn of(row: LedgerRow) -> Result<Self> {
        let LedgerRow { id, currency, amount, reference, detail, .. } = row;
        let [at, recorded_at] = [row.at, row.recorded_at].map(Time::from_millis);
        Ok(Self { id, currency, amount, cause: json::parse(&row.cause)?, reference, detail, at, recorded_at })
    }
}

/// Newest first.
pub(crate) fn entries(db: &mut Db, account: Account, before: i64, limit: usize) -> Result<Vec<LedgerEntry>> {
    let rows = db.ledger_before(account.customer, account.environment.into(), before, limit)?;
    rows.into_iter().map(LedgerEntry::of).collect()
}
