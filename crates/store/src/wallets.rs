//! The ledger, and the app's spends and grants.

use crate::driver::{row, values};
use crate::{CustomerId, Db, Result};

row! {
    pub struct LedgerRow {
        pub id: i64,
        pub customer: CustomerId,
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
    pub struct LedgerSum {
        pub customer: CustomerId,
        pub environment: String,
        pub currency: String,
        pub amount: i64,
    }
}

row! {
    pub struct TransactionRow {
        pub key: String,
        pub customer: CustomerId,
        pub environment: String,
        /// When it was made or reversed.
        pub last_at: i64,
        pub state: String,
    }
}

macro_rules! select_transactions {
    ($rest:literal) => {
        concat!("SELECT key, customer, environment, last_at, state FROM steadycat.transactions ", $rest)
    };
}

impl Db {
    pub fn append_ledger(&mut self, entries: &[LedgerRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.ledger
             (id, customer, environment, currency, amount, cause, reference, detail, at, recorded_at) {rows}",
            entries.iter().map(|e| {
                values![
                    e.id,
                    e.customer,
                    &e.environment,
                    &e.currency,
                    e.amount,
                    &e.cause,
                    &e.reference,
                    &e.detail,
                    e.at,
                    e.recorded_at
                ]
            }),
        )
    }

    /// Newest first.
    pub fn ledger_before(
        &mut self,
        customer: CustomerId,
        environment: &str,
        before: i64,
        limit: usize,
    ) -> Result<Vec<LedgerRow>> {
        self.query(
            "SELECT id, customer, environment, currency, amount, cause, reference, detail, at, recorded_at
             FROM steadycat.ledger WHERE customer = $1 AND environment = $2 AND id < $3 ORDER BY id DESC LIMIT $4",
            &values![customer, environment, before, limit],
        )
    }

    pub fn ledger_sums(&mut self, customers: impl IntoIterator<Item = CustomerId>) -> Result<Vec<LedgerSum>> {
        self.query_keys(
            "SELECT customer, environment, currency, CAST(sum(amount) AS BIGINT) FROM steadycat.ledger
             WHERE customer {keys} GROUP BY customer, environment, currency",
            customers,
        )
    }

    /// How many customers hold some of a currency, or owe it.
    pub fn count_holders(&mut self, currency: &str) -> Result<i64> {
        self.number(
            "SELECT count(DISTINCT customer) FROM steadycat.customer_balances WHERE currency = $1 AND balance <> 0",
            &values![currency],
        )
    }

    pub fn transactions<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<TransactionRow>> {
        self.query_keys(select_transactions!("WHERE key {keys}"), keys)
    }

    pub fn transactions_of(&mut self, customers: impl IntoIterator<Item = CustomerId>) -> Result<Vec<TransactionRow>> {
        self.query_keys(select_transactions!("WHERE customer {keys}"), customers)
    }

    /// Those whose state has this text in it.
    pub fn transactions_with(&mut self, customer: CustomerId, text: &str) -> Result<Vec<TransactionRow>> {
        let sql = select_transactions!("WHERE customer = $1 AND replace(state, $2, '') <> state");
        self.query(sql, &values![customer, text])
    }

    pub fn transactions_since(&mut self, customer: CustomerId, time: i64) -> Result<Vec<TransactionRow>> {
        self.query(select_transactions!("WHERE customer = $1 AND last_at >= $2"), &values![customer, time])
    }

    pub fn save_transactions(&mut self, rows: &[TransactionRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.transactions (key, customer, environment, last_at, state) {rows}
             ON CONFLICT (key) DO UPDATE SET last_at = excluded.last_at, state = excluded.state",
            rows.iter().map(|t| values![&t.key, t.customer, &t.environment, t.last_at, &t.state]),
        )
    }
}
