//! Currencies that RevenueCat keeps. Its newest balance is the truth, and correction entries make the ledger agree.

use std::collections::BTreeSet;

use itertools::Itertools;
use steadycat_core::{
    Balances, Cause, Credit, CurrencyEvent, Drift, Environment, FactKind, Posting, StatedBalance, Time, UserId,
};

use super::{Account, Ledger, LedgerEntry, entries};
use crate::storage::log::LoggedFact;
use crate::{Result, Source};

pub(crate) const CURRENCY_EVENT_PREFIX: &str = "revenuecat/";
/// RevenueCat's balance has no environment. It, and any event that names none, counts as production's.
const TRUTH: Environment = Environment::Production;
/// How far back a read looks for entries that it is too early to include.
const RECENT_ENTRIES: usize = 200;

pub(crate) struct BalanceRead<'a> {
    pub user: &'a UserId,
    pub balances: &'a Balances,
    pub asked_at: Time,
    /// The answer to a write is current. That to a read may lack recent changes.
    pub may_lag: bool,
    pub detail: &'a str,
}

#[derive(Default)]
pub(crate) struct Mirrored {
    pub corrected: Vec<Drift>,
    /// Whether a balance seemed to lack a recent change, and was not believed.
    pub doubted: bool,
}

/// The key of its lot, if it is a currency event.
pub(crate) fn currency_event_key(logged: &LoggedFact) -> Option<String> {
    let FactKind::Currency(event) = &logged.fact.kind else { return None };
    Some(format!("{CURRENCY_EVENT_PREFIX}{}", event.transaction.as_ref().unwrap_or(&logged.id.0)))
}

impl Ledger<'_, '_> {
    /// Its lot must be findable, if there is one.
    pub fn mirror_event(&mut self, logged: &LoggedFact, user: &UserId, event: &CurrencyEvent) -> Result<()> {
        let (config, account) =
            (self.state.settings.config.clone(), self.account(user, event.environment.unwrap_or(TRUTH))?);
        // It may be the echo of a spend made through us, and nothing says which. The read that it causes settles that.
        let may_be_echo = config.reread_every.is_some()
            && logged.source == Source::Webhook
            && event.source.as_deref() == Some("server_api");
        let counts = !may_be_echo && config.policy.environments.contains(&account.environment);
        let Some(key) = currency_event_key(logged).filter(|_| counts) else { return Ok(()) };
        let at = logged.fact.at.unwrap_or(Time::EPOCH);
        for (currency, &amount) in
            event.adjustments.iter().filter(|&(code, &amount)| amount != 0 && config.is_mirrored(code))
        {
            if !self.lot_mut(&key, account, at.day())?.grant(currency, Credit::new(amount, at, None)) {
                continue;
            }
            self.settle(&key, Cause::Revenuecat, Some(&logged.id.0))?;
            let balance = self.balance_mut(account, currency)?;
            balance.mirrored = true;
            if balance.last_read.is_some_and(|(_, through)| at <= through) {
                let undone = Posting { currency: currency.clone(), amount: -amount, cause: Cause::Correction, at };
                self.post(account, undone, Some(&key), Some("a read had already covered this event"))?;
            }
        }
        Ok(())
    }

    pub fn mirror_read(&mut self, read: &BalanceRead<'_>) -> Result<Mirrored> {
        let (config, account) = (self.state.settings.config.clone(), self.account(read.user, TRUTH)?);
        let mirrored = self.balances(account)?.filter(|(_, balance)| balance.mirrored).map(|(code, _)| code);
        let currencies: BTreeSet<_> =
            mirrored.chain(read.balances.amounts.keys()).filter(|code| config.is_mirrored(code)).cloned().collect();
        let recent = if currencies.is_empty() { Vec::new() } else { self.recent_entries(account)? };
        let (through, mut outcome) = (read.balances.through, Mirrored::default());
        for currency in currencies {
            let balance = self.balances(account)?.find(|(code, _)| **code == currency).map(|(_, it)| it.clone());
            let balance = balance.unwrap_or_default();
            if balance.last_read.is_some_and(|(asked_at, _)| asked_at > read.asked_at) {
                continue;
            }
            let changes = recent.iter().filter(|entry| entry.currency == currency && entry.cause != Cause::Correction);
            let amount = read.balances.amounts.get(&currency).copied().unwrap_or(0);
            let stated = StatedBalance { amount, through, may_lag: read.may_lag };
            let Some(gap) = balance.correction(stated, &changes.map(|entry| (entry.at, entry.amount)).collect_vec())
            else {
                outcome.doubted = true;
                continue;
            };
            let balance = self.balance_mut(account, &currency)?;
            (balance.last_read, balance.mirrored) = (Some((read.asked_at, through)), true);
            if gap != 0 {
                let correction =
                    Posting { currency: currency.clone(), amount: gap, cause: Cause::Correction, at: through };
                self.post(account, correction, None, Some(read.detail))?;
                outcome.corrected.push(Drift::of_balance(TRUTH, currency, gap, amount));
            }
        }
        Ok(outcome)
    }

    /// Newest first, with those that this transaction adds.
    fn recent_entries(&mut self, account: Account) -> Result<Vec<LedgerEntry>> {
        let mut stored = Vec::new();
        for customer in self.state.stored_ids(account.customer) {
            stored.extend(entries(self.state.db, Account { customer, ..account }, i64::MAX, RECENT_ENTRIES)?);
        }
        stored.sort_by_key(|entry| -entry.id);
        let is_theirs = |row: &&steadycat_store::LedgerRow| {
            row.customer == account.customer && row.environment == <&str>::from(account.environment)
        };
        let new = self.new_entries().iter().rev().filter(is_theirs).cloned().map(LedgerEntry::of);
        new.chain(stored.into_iter().map(Ok)).collect()
    }
}
