//! Finds transactions by their id, and by the idempotency key that they were made with.

use itertools::Itertools;
use sha2::{Digest, Sha256};
use steadycat_core::{Loan, UserId};

use super::request::{Answer, Refusal, Request, Term};
use crate::Result;
use crate::ledger::{Account, Ledger, Made, StoredTransaction};
use crate::storage::hashes::short_hash;
use crate::storage::json;

/// A request, with the ids that an earlier transaction under its idempotency key may have.
pub(super) struct Located<'a> {
    pub request: &'a Request,
    /// `None` for an unknown customer.
    pub account: Option<Account>,
    pub possible_ids: Vec<String>,
}

/// A transaction that the app knows by its id.
pub(super) struct Found {
    pub account: Account,
    pub made: Made,
    /// The keys of its shares, in the order that they were drawn on: that in the sandbox, if any, and its own.
    pub shares: Vec<String>,
}

impl Request {
    pub(super) fn transaction_id(&self) -> String {
        transaction_id(&self.user, &self.idempotency_key)
    }
}

impl<'a> Located<'a> {
    /// Someone who was erased may have used the key under an id that is now gone. Only the key's own hash finds that.
    pub fn new(ledger: &mut Ledger<'_, '_>, request: &'a Request) -> Result<Self> {
        let Some(customer) = ledger.state.find_payer(&request.user)? else {
            return Ok(Self { request, account: None, possible_ids: Vec::new() });
        };
        let (aliases, key) = (ledger.state.customer(customer)?.identity.aliases(), &request.idempotency_key);
        let mut possible_ids =
            aliases.iter().chain([&request.user]).unique().map(|it| transaction_id(it, key)).collect_vec();
        if aliases.iter().any(UserId::is_pseudonym) {
            let hash = short_hash(key);
            for row in ledger.state.db.transactions_with(customer, &hash.to_string())? {
                let made: Made = json::decode(&row.state)?;
                possible_ids.extend((made.key_hash == Some(hash)).then_some(row.key));
            }
        }
        Ok(Self { request, account: Some(Account { customer, environment: request.environment }), possible_ids })
    }

    /// The transactions under its possible ids must have been loaded.
    pub fn earlier_answer(&self, ledger: &Ledger<'_, '_>) -> Option<Answer> {
        let Request { environment, adjustments, term, .. } = self.request;
        let answers = self.possible_ids.iter().filter_map(|key| {
            let StoredTransaction { account, made, .. } = ledger.transaction(key)?;
            let is_same = account.environment == *environment
                && made.adjustments() == *adjustments
                && Term::of(&made.transaction) == *term;
            Some(if is_same { Ok(made.answer(key)) } else { Err(Refusal::KeyReused) })
        });
        answers.max_by_key(Result::is_ok)
    }
}

pub(super) fn earlier_answer(ledger: &mut Ledger<'_, '_>, request: &Request) -> Result<Option<Answer>> {
    let located = Located::new(ledger, request)?;
    ledger.load_transactions(located.possible_ids.clone())?;
    Ok(located.earlier_answer(ledger))
}

/// Their wallet has then caught up.
pub(super) fn find(ledger: &mut Ledger<'_, '_>, user: &UserId, key: &str) -> Result<Option<Found>> {
    let Some(customer) = ledger.state.find_payer(user)?.filter(|_| could_be_id(key)) else { return Ok(None) };
    ledger.catch_up(customer)?;
    ledger.load_transactions(vec![key.to_owned()])?;
    let stored = ledger.transaction(key).filter(|stored| stored.account.customer == customer).cloned();
    let Some(StoredTransaction { account, made, .. }) = stored else { return Ok(None) };
    let in_sandbox = (!made.sandbox_share.is_empty()).then(|| Loan::key(key));
    let shares = in_sandbox.into_iter().chain([key.to_owned()]).collect_vec();
    ledger.load_transactions(shares.clone())?;
    Ok(Some(Found { account, made, shares }))
}

pub(super) fn could_be_id(key: &str) -> bool {
    !key.contains(['\0', '/'])
}

/// A merge keeps both customers' keys, so a key is looked for under each alias.
fn transaction_id(alias: &UserId, idempotency_key: &str) -> String {
    let digest = Sha256::new().chain_update(alias.as_str()).chain_update([0]).chain_update(idempotency_key).finalize();
    format!("txn_{}", hex::encode(&digest[..16]))
}
