//! Wallets: an append-only ledger, written in the transaction that applies its cause.

mod audit;
mod books;
mod credit;
mod draws;
mod follow;
mod mirror;
mod opening;
mod purse;
mod reports;
mod transact;
mod withheld;

use itertools::Itertools;
use steadycat_core::{Cause, Environment, Time, UserId};
use steadycat_store::{Db, LedgerRow};

pub(crate) use self::books::Books;
pub(crate) use self::credit::Crediting;
pub(crate) use self::follow::follow;
pub use self::opening::{Opened, OpeningBalance};
pub(crate) use self::purse::{BalancesByEnvironment, read_balances};
pub(crate) use self::reports::{Backfill, file_facts, link_hashes, rename_reports};
pub use self::transact::{Refusal, Request, Transacted};
pub(crate) use self::withheld::count_withheld;
use crate::{Config, Engine, Result};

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

impl Config {
    fn is_mirrored(&self, currency: &str) -> bool {
        !self.currencies.contains_key(currency)
    }
}

impl Engine {
    /// Newest first. An unknown customer has none.
    pub fn ledger(
        &self,
        user: &UserId,
        environment: Environment,
        before: Option<i64>,
        limit: usize,
    ) -> Result<Vec<LedgerEntry>> {
        let Some(view) = self.customer(user, environment)? else { return Ok(Vec::new()) };
        self.store.snapshot(|db| {
            entries(db, view.customer.identity.aliases(), environment, before.unwrap_or(i64::MAX), limit)
        })
    }
}

pub(crate) fn entries<'a>(
    db: &mut Db,
    aliases: impl IntoIterator<Item = &'a UserId>,
    environment: Environment,
    before: i64,
    limit: usize,
) -> Result<Vec<LedgerEntry>> {
    let pages: Vec<_> = aliases
        .into_iter()
        .map(|alias| db.ledger_before(alias.as_str(), environment.into(), before, limit))
        .try_collect()?;
    let entry = |row: LedgerRow| LedgerEntry {
        id: row.id,
        currency: row.currency,
        amount: row.amount,
        cause: row.cause.parse().unwrap_or(Cause::Correction),
        reference: row.reference,
        detail: row.detail,
        at: Time::from_millis(row.at),
        recorded_at: Time::from_millis(row.recorded_at),
    };
    Ok(pages.into_iter().kmerge_by(|a, b| a.id > b.id).take(limit).map(entry).collect())
}
