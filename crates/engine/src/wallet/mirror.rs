//! Currencies that RevenueCat keeps. Its newest balance is the truth, and correction entries make the ledger agree.

use std::collections::BTreeSet;

use steadycat_core::{API_LAG, Balances, Cause, Credit, CurrencyEvent, Environment, News, Posting, Time, UserId};

use super::books::{Account, Books};
use super::credit::Changed;
use super::{LedgerEntry, entries};
use crate::apply::Applied;
use crate::{Config, Result, Source};

/// RevenueCat's balance has no environment. It, and any event that names none, counts as production's.
const TRUTH: Environment = Environment::Production;
/// How far back a read looks for entries that it is too early to include.
const RECENT_ENTRIES: usize = 200;

pub(super) fn concerns(applied: &Applied<'_>) -> bool {
    match &applied.fact.news {
        News::Currency(_) => true,
        News::Read(reading) => reading.balances.is_some(),
        _ => false,
    }
}

pub(super) fn event_key(applied: &Applied<'_>) -> Option<String> {
    let News::Currency(event) = &applied.fact.news else { return None };
    Some(format!("revenuecat/{}", event.transaction.as_ref().unwrap_or(&applied.id.0)))
}

/// Returns the balances that a read corrected.
pub(super) fn follow(config: &Config, books: &mut Books<'_, '_>, applied: &mut Applied<'_>) -> Result<Changed> {
    let Some(user) = applied.fact.users.first() else { return Ok(Changed::new()) };
    match &applied.fact.news {
        News::Currency(event) => mirror_event(config, books, applied, user, event).map(|()| Changed::new()),
        News::Read(reading) => {
            let Some(balances) = &reading.balances else { return Ok(Changed::new()) };
            let read = BalanceRead { user, balances, asked_at: reading.asked_at, may_lag: true, detail: &applied.id.0 };
            let (corrected, doubted) = read.apply(config, books)?;
            applied.effect.doubted = doubted;
            Ok(corrected.into_iter().map(|currency| (TRUTH, currency)).collect())
        }
        _ => Ok(Changed::new()),
    }
}

fn mirror_event(
    config: &Config,
    books: &mut Books<'_, '_>,
    applied: &Applied<'_>,
    user: &UserId,
    event: &CurrencyEvent,
) -> Result<()> {
    let account = Account { user: user.clone(), environment: event.environment.unwrap_or(TRUTH) };
    // It may be the echo of a spend made through us, and nothing says which. The read that it causes settles that.
    let may_be_echo = config.reread_every.is_some()
        && applied.source == Source::Webhook
        && event.source.as_deref() == Some("server_api");
    let Some(key) =
        event_key(applied).filter(|_| !may_be_echo && config.policy.environments.contains(&account.environment))
    else {
        return Ok(());
    };
    let (id, at) = (books.state.customer_of(user)?, applied.fact.at.unwrap_or(Time::EPOCH));
    for (currency, &amount) in
        event.adjustments.iter().filter(|&(code, &amount)| amount != 0 && config.is_mirrored(code))
    {
        if !books.lot_mut(&key, &account).value.grant(currency, Credit::new(amount, at, None)) {
            continue;
        }
        books.settle(&key, Cause::Revenuecat, Some(&applied.id.0))?;
        books.purse_mut(&account, currency).mirrored = true;
        if account.environment == TRUTH && last_read(books, id, currency)?.is_some_and(|(_, through)| at <= through) {
            let undone = Posting { currency: currency.clone(), amount: -amount, cause: Cause::Correction, at };
            books.post(&account, undone, Some(&key), Some("a read had already covered this event"))?;
        }
    }
    Ok(())
}

fn last_read(
    books: &mut Books<'_, '_>,
    id: steadycat_store::CustomerId,
    currency: &str,
) -> Result<Option<(Time, Time)>> {
    Ok(books
        .purses_of(id, TRUTH)?
        .into_iter()
        .filter(|&(code, _)| code == currency)
        .filter_map(|(_, purse)| purse.last_read)
        .max())
}

pub(super) struct BalanceRead<'a> {
    pub user: &'a UserId,
    pub balances: &'a Balances,
    pub asked_at: Time,
    /// The answer to a write is current. That to a read may lack recent changes.
    pub may_lag: bool,
    pub detail: &'a str,
}

impl BalanceRead<'_> {
    /// Returns the currencies that it corrected, and whether it seemed to lack a recent change and was not believed.
    pub fn apply(&self, config: &Config, books: &mut Books<'_, '_>) -> Result<(Vec<String>, bool)> {
        let (id, through) = (books.state.customer_of(self.user)?, self.balances.through);
        let ours = books.balances(id, TRUTH)?;
        let mirrored = books.purses_of(id, TRUTH)?.into_iter().filter(|(_, purse)| purse.mirrored);
        let mirrored: Vec<String> = mirrored.map(|(currency, _)| currency.into()).collect();
        let mut currencies: BTreeSet<_> = mirrored.iter().chain(self.balances.amounts.keys()).collect();
        currencies.retain(|code| config.is_mirrored(code));
        let account = Account { user: self.user.clone(), environment: TRUTH };
        let (mut corrected, mut doubted, mut recent) = (Vec::new(), false, None);
        for currency in currencies {
            if last_read(books, id, currency)?.is_some_and(|(asked_at, _)| asked_at > self.asked_at) {
                continue;
            }
            let recent: &Vec<LedgerEntry> = match &mut recent {
                Some(recent) => recent,
                empty => {
                    books.flush_entries()?;
                    let aliases = books.aliases(id)?;
                    empty.insert(entries(books.state.db(), &aliases, TRUTH, i64::MAX, RECENT_ENTRIES)?)
                }
            };
            let changes =
                || recent.iter().filter(|entry| entry.currency == *currency && entry.cause != Cause::Correction);
            let too_late: i64 = changes().filter(|entry| entry.at > through).map(|entry| entry.amount).sum();
            let gap = self.balances.amounts.get(currency).unwrap_or(&0) + too_late - ours.get(currency).unwrap_or(&0);
            let fresh = changes().filter(|entry| (through - API_LAG..=through).contains(&entry.at));
            let mut without_latest = fresh.scan(gap, |gap, entry| {
                *gap += entry.amount;
                Some(*gap)
            });
            if gap != 0 && self.may_lag && without_latest.any(|gap| gap == 0) {
                doubted = true;
                continue;
            }
            let purse = books.purse_mut(&account, currency);
            (purse.last_read, purse.mirrored) = (Some((self.asked_at, through)), true);
            if gap != 0 {
                let correction =
                    Posting { currency: currency.clone(), amount: gap, cause: Cause::Correction, at: through };
                books.post(&account, correction, None, Some(self.detail))?;
                corrected.push(currency.clone());
            }
        }
        Ok((corrected, doubted))
    }
}
