//! The ledger, its sums, and the lots and transactions that its entries come from.

use crate::driver::{row, values};
use crate::{Db, Result};

row! {
    pub struct LedgerRow {
        pub id: i64,
        pub alias: String,
        pub environment: String,
        pub currency: String,
        pub amount: i64,
        pub cause: String,
        pub reference: Option<String>,
        pub detail: Option<String>,
        pub at: i64,
        pub recorded_at: i64,
    }
}

row! {
    pub struct BalanceRow {
        pub alias: String,
        pub environment: String,
        pub currency: String,
        pub balance: i64,
        pub state: String,
    }
}

row! {
    /// A row of `lots` or of `transactions`.
    pub struct WalletRow {
        pub key: String,
        pub alias: String,
        pub environment: String,
        /// When a lot's allowances end, or when a transaction was made or reversed.
        pub time: Option<i64>,
        pub state: String,
    }
}

impl Db {
    pub fn append_ledger(&mut self, entries: &[LedgerRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.ledger (id, alias, environment, currency, amount, cause, reference, detail, at, recorded_at) {rows}",
            entries.iter().map(|e| {
                values![e.id, &e.alias, &e.environment, &e.currency, e.amount, &e.cause, &e.reference, &e.detail, e.at, e.recorded_at]
            }),
        )
    }

    pub fn last_ledger_id(&mut self) -> Result<i64> {
        self.number("SELECT max(id) FROM steadycat.ledger", &[])
    }

    /// Newest first.
    pub fn ledger_before(
        &mut self,
        alias: &str,
        environment: &str,
        before: i64,
        limit: usize,
    ) -> Result<Vec<LedgerRow>> {
        self.query(
            "SELECT id, alias, environment, currency, amount, cause, reference, detail, at, recorded_at FROM steadycat.ledger
             WHERE alias = $1 AND environment = $2 AND id < $3 ORDER BY id DESC LIMIT $4",
            &values![alias, environment, before, limit],
        )
    }

    pub fn balances<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<Vec<BalanceRow>> {
        self.query_keys(
            "SELECT alias, environment, currency, balance, state FROM steadycat.balances WHERE alias {keys}",
            aliases,
        )
    }

    pub fn save_balances(&mut self, rows: &[BalanceRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.balances (alias, environment, currency, balance, state) {rows}
             ON CONFLICT (alias, environment, currency) DO UPDATE SET balance = excluded.balance, state = excluded.state",
            rows.iter().map(|b| values![&b.alias, &b.environment, &b.currency, b.balance, &b.state]),
        )
    }

    /// Each balance of these aliases that is not the ledger's sum: the row as it should be, and what is stored.
    pub fn unbalanced<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<Vec<(BalanceRow, i64)>> {
        self.query_keys(
            "SELECT alias, environment, currency, CAST(sum(entered) AS BIGINT), max(state), CAST(sum(stored) AS BIGINT)
             FROM (SELECT alias, environment, currency, amount AS entered, 0 AS stored, '' AS state
                   FROM steadycat.ledger WHERE alias {keys}
                   UNION ALL SELECT alias, environment, currency, 0, balance, state
                   FROM steadycat.balances WHERE alias {keys}) sides
             GROUP BY alias, environment, currency HAVING sum(entered) <> sum(stored)",
            aliases,
        )
    }

    pub fn lots<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<WalletRow>> {
        self.query_keys("SELECT key, alias, environment, expires_at, state FROM steadycat.lots WHERE key {keys}", keys)
    }

    pub fn lots_of<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<Vec<WalletRow>> {
        self.query_keys(
            "SELECT key, alias, environment, expires_at, state FROM steadycat.lots WHERE alias {keys}",
            aliases,
        )
    }

    pub fn transactions_of<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<Vec<WalletRow>> {
        self.query_keys(
            "SELECT key, alias, environment, last_at, state FROM steadycat.transactions WHERE alias {keys}",
            aliases,
        )
    }

    /// How many ids hold some of a currency, or owe it.
    pub fn count_holders(&mut self, currency: &str) -> Result<i64> {
        self.number("SELECT count(*) FROM steadycat.balances WHERE currency = $1 AND balance <> 0", &values![currency])
    }

    pub fn allowances_ending_after(&mut self, alias: &str, time: i64) -> Result<Vec<WalletRow>> {
        self.query(
            "SELECT key, alias, environment, expires_at, state FROM steadycat.lots WHERE alias = $1 AND expires_at > $2",
            &values![alias, time],
        )
    }

    pub fn save_lots(&mut self, rows: &[WalletRow]) -> Result<()> {
        self.save_wallet_rows(
            "INSERT INTO steadycat.lots (key, alias, environment, expires_at, state) {rows}
             ON CONFLICT (key) DO UPDATE SET alias = excluded.alias, expires_at = excluded.expires_at, state = excluded.state",
            rows,
        )
    }

    pub fn transactions<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<WalletRow>> {
        self.query_keys(
            "SELECT key, alias, environment, last_at, state FROM steadycat.transactions WHERE key {keys}",
            keys,
        )
    }

    pub fn transactions_since(&mut self, alias: &str, time: i64) -> Result<Vec<WalletRow>> {
        self.query(
            "SELECT key, alias, environment, last_at, state FROM steadycat.transactions WHERE alias = $1 AND last_at >= $2",
            &values![alias, time],
        )
    }

    pub fn save_transactions(&mut self, rows: &[WalletRow]) -> Result<()> {
        self.save_wallet_rows(
            "INSERT INTO steadycat.transactions (key, alias, environment, last_at, state) {rows}
             ON CONFLICT (key) DO UPDATE SET last_at = excluded.last_at, state = excluded.state",
            rows,
        )
    }

    fn save_wallet_rows(&mut self, sql: &'static str, rows: &[WalletRow]) -> Result<()> {
        self.insert(sql, rows.iter().map(|r| values![&r.key, &r.alias, &r.environment, r.time, &r.state]))
    }
}
