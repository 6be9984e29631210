//! One alias's balance of one currency in one environment.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{Cause, Environment, Lot, Time};
use steadycat_store::{BalanceRow, Db};

use crate::{Result, json};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Purse {
    #[serde(skip)]
    pub balance: i64,
    /// The lots whose allowances have yet to expire, and when they do.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub open: BTreeMap<String, Time>,
    /// When a transaction was last made or reversed. A fact that is later than this changes no draw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transaction_at: Option<Time>,
    /// For a currency that RevenueCat keeps: when its balance was last asked for, and the last moment that covered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_read: Option<(Time, Time)>,
    /// Whether RevenueCat has ever had a say in it. A currency that has left the settings is not its to zero.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mirrored: bool,
    #[serde(skip)]
    pub unsaved: bool,
}

impl Purse {
    pub fn of(row: &BalanceRow) -> Result<Self> {
        Ok(Self { balance: row.balance, ..json::state(&row.state)? })
    }
}

pub(crate) type BalancesByEnvironment = BTreeMap<Environment, BTreeMap<String, i64>>;

/// The balances of each alias at `now`, less what has expired and is not yet in the ledger. It scans no ledger.
pub(crate) fn read_balances<'a>(
    db: &mut Db,
    aliases: impl IntoIterator<Item = &'a str>,
    now: Time,
) -> steadycat_store::Result<HashMap<String, BalancesByEnvironment>> {
    let mut balances: HashMap<String, BalancesByEnvironment> = HashMap::default();
    let mut add = |alias, environment: &str, currency, amount: i64| {
        let environment = environment.parse().unwrap_or_default();
        *balances.entry(alias).or_default().entry(environment).or_default().entry(currency).or_default() += amount;
    };
    let mut ended = BTreeSet::new();
    for row in db.balances(aliases.into_iter().unique())? {
        let open = Purse::of(&row).map(|purse| purse.open).unwrap_or_default();
        ended.extend(open.into_iter().filter(|&(_, end)| end <= now).map(|(key, _)| key));
        add(row.alias, &row.environment, row.currency, row.balance);
    }
    for row in db.lots(ended.iter().map(String::as_str))? {
        for posting in json::state::<Lot>(&row.state).unwrap_or_default().settle(Cause::Purchase, now) {
            add(row.alias.clone(), &row.environment, posting.currency, posting.amount);
        }
    }
    Ok(balances)
}
