//! Spends, grants and their reversal.

use std::collections::BTreeMap;

use itertools::Itertools;
use sha2::{Digest, Sha256};
use steadycat_core::{Balances, Cause, Environment, Fact, MAX_BALANCE, News, Posting, Time, Transaction, UserId};
use steadycat_store::{CustomerId, Lock};

use super::books::{Account, Books, Made};
use super::credit::Crediting;
use super::mirror::BalanceRead;
use crate::settings::Settings;
use crate::working_set::WorkingSet;
use crate::{Delivery, Engine, Result, schedule};

#[derive(Debug, Clone)]
pub struct Request {
    pub user: UserId,
    pub environment: Environment,
    pub idempotency_key: String,
    /// None is zero.
    pub adjustments: BTreeMap<String, i64>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Transacted {
    pub id: String,
    pub adjustments: BTreeMap<String, i64>,
    /// Right after it. A repeat of the request gets the same.
    pub balances: BTreeMap<String, i64>,
    pub reversed: bool,
    /// Whether it is in currencies that RevenueCat keeps.
    pub remote: bool,
}

/// Why nothing was written.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this Idempotency-Key was used for another request")]
    KeyReused,
    #[error("the balance of {currency} is {balance}, which is not enough")]
    NotEnough { currency: String, balance: i64 },
    #[error("the balance of {currency} would pass {MAX_BALANCE}")]
    Overflow { currency: String },
    #[error("this customer has no such transaction")]
    UnknownTransaction,
}

type Answer = Result<Transacted, Refusal>;

/// A merge keeps both customers' keys, so a key is looked for under each alias.
fn transaction_id(alias: &UserId, idempotency_key: &str) -> String {
    let digest = Sha256::new().chain_update(alias.as_str()).chain_update([0]).chain_update(idempotency_key).finalize();
    format!("txn_{}", hex::encode(&digest[..16]))
}

impl Engine {
    /// Applies requests in currencies that are kept here, each whole or not at all, in one durable commit.
    pub fn transact(&self, requests: &[Request]) -> Result<Vec<Answer>> {
        let gifts = requests.iter().filter(|request| request.adjustments.values().all(|&change| change > 0));
        self.introduce(gifts.map(|request| &request.user))?;
        self.with_books(|books, _| {
            let customers = prepare(books, requests)?;
            requests.iter().zip(customers).map(|(request, id)| self.make(books, request, id)).collect()
        })
    }

    /// What a repeat of `request` is answered, if its key has been used.
    pub fn earlier_answer(&self, request: &Request) -> Result<Option<Answer>> {
        self.store.snapshot(|db| {
            let mut state = WorkingSet::new(db, self.now());
            let mut books = Books::new(&mut state, self.now());
            let id = prepare(&mut books, std::slice::from_ref(request))?[0];
            id.map_or(Ok(None), |id| earlier(&mut books, request, id))
        })
    }

    /// Records a transaction that RevenueCat has made, and the balances that it answered with.
    pub fn record_remote(&self, request: &Request, balances: &Balances, asked_at: Time) -> Result<Answer> {
        self.introduce([&request.user])?;
        self.with_books(|books, _| {
            let id = books.state.customer_of(&request.user)?;
            prepare(books, std::slice::from_ref(request))?;
            if let Some(answer) = earlier(books, request, id)? {
                return Ok(answer);
            }
            let (key, account) = (transaction_id(&request.user, &request.idempotency_key), request.account());
            let transaction = Transaction::new(request.adjustments.clone(), balances.through.min(books.now));
            post(books, &account, &key, &transaction, request.reason.as_deref())?;
            self.take_remote_answer(books, &request.user, balances, asked_at, &key)?;
            self.keep(books, id, key, account, transaction).map(Ok)
        })
    }

    pub fn transaction(&self, user: &UserId, key: &str) -> Result<Answer> {
        self.store.snapshot(|db| {
            let mut state = WorkingSet::new(db, self.now());
            Ok(find(&mut Books::new(&mut state, self.now()), user, key)?.map(|(_, _, made)| made.answer(key)))
        })
    }

    /// Undoes a transaction, once. What it spent goes back into the allowances that it came from, even if they have
    /// since expired. For a currency that RevenueCat keeps, `remote` is its answer to the same reversal.
    pub fn reverse(&self, user: &UserId, key: &str, remote: Option<(&Balances, Time)>) -> Result<Answer> {
        self.with_books(|books, settings| {
            let (id, account, mut made) = match find(books, user, key)? {
                Ok(found) => found,
                Err(refusal) => return Ok(Err(refusal)),
            };
            books.expire(id, account.environment)?;
            if made.transaction.reversed_at.is_none() {
                let undone =
                    made.transaction.adjustments.iter().map(|(currency, change)| (currency.clone(), -change)).collect();
                if let (Err(refusal), None) =
                    (check(&lasting_balances(books, id, account.environment)?, &undone), remote)
                {
                    return Ok(Err(refusal));
                }
                let at = remote.map_or(next_moment(books, id, account.environment)?, |(balances, _)| {
                    balances.through.min(books.now)
                });
                for (currency, amount) in undone {
                    books.post(&account, Posting { currency, amount, cause: Cause::Reversal, at }, Some(key), None)?;
                }
                books.give_back(id, account.environment, &made.transaction, key)?;
                made.transaction.reversed_at = Some(at.max(made.transaction.at));
                books.keep_transaction(key, account.clone(), made.clone());
                // The plan that replaced one of those allowances may be another customer's.
                if made.transaction.drawn_lots().any(|lot| books.lot(lot).is_some_and(|it| it.value.was_replaced())) {
                    books.credit_customers(&[id], settings, &Crediting::default())?;
                }
                if let Some((balances, asked_at)) = remote {
                    self.take_remote_answer(books, user, balances, asked_at, key)?;
                }
            }
            Ok(Ok(Transacted {
                balances: self.with_zeros(books.balances(id, account.environment)?),
                ..made.answer(key)
            }))
        })
    }

    /// Makes customers of those who are unknown, through the log, so that `rebuild` keeps them.
    pub(super) fn introduce<'a>(&self, users: impl IntoIterator<Item = &'a UserId>) -> Result<()> {
        for users in users.into_iter().unique().collect_vec().chunks(5000) {
            let known = self.store.read(|db| db.customer_ids(users.iter().map(|user| user.as_str())))?;
            let known: foldhash::HashSet<_> = known.iter().map(|(alias, _)| alias.as_str()).collect();
            let fact =
                |user: &&UserId| Fact { at: Some(self.now()), users: vec![(*user).clone()], news: News::Identity };
            let strangers = users.iter().filter(|user| !known.contains(user.as_str()));
            let introductions =
                strangers.map(|user| Delivery::internal("WALLET_OPENED", &fact(user), self.now())).collect_vec();
            if !introductions.is_empty() {
                self.receive(&introductions)?;
                self.apply_pending()?;
            }
        }
        Ok(())
    }

    /// Every currency that is kept here is listed, even at zero.
    pub fn with_zeros(&self, mut balances: BTreeMap<String, i64>) -> BTreeMap<String, i64> {
        self.config().currencies.keys().for_each(|code| _ = balances.entry(code.clone()).or_insert(0));
        balances
    }

    pub(crate) fn with_books<T>(&self, work: impl FnOnce(&mut Books<'_, '_>, &Settings) -> Result<T>) -> Result<T> {
        self.store.write(Lock::State, |db| {
            let (settings, now) = (self.settings(db)?, self.now());
            let mut state = WorkingSet::new(db, now);
            let mut books = Books::new(&mut state, now);
            let value = work(&mut books, &settings)?;
            books.save()?;
            state.save().map(|()| value)
        })
    }

    fn make(&self, books: &mut Books<'_, '_>, request: &Request, id: Option<CustomerId>) -> Result<Answer> {
        let Some(id) = id else {
            return Ok(Err(check(&BTreeMap::new(), &request.adjustments).err().unwrap_or(Refusal::UnknownTransaction)));
        };
        if let Some(answer) = earlier(books, request, id)? {
            return Ok(answer);
        }
        let (key, account) = (transaction_id(&request.user, &request.idempotency_key), request.account());
        books.expire(id, account.environment)?;
        if let Err(refusal) = check(&books.balances(id, account.environment)?, &request.adjustments) {
            return Ok(Err(refusal));
        }
        let mut transaction =
            Transaction::new(request.adjustments.clone(), next_moment(books, id, account.environment)?);
        let open = books.open_allowances(id, account.environment)?.into_keys().collect_vec();
        let aliases = books.aliases(id)?;
        books.with_allowances(&aliases, &open, |allowances| transaction.draw(allowances));
        post(books, &account, &key, &transaction, request.reason.as_deref())?;
        self.keep(books, id, key, account, transaction).map(Ok)
    }

    fn keep(
        &self,
        books: &mut Books<'_, '_>,
        id: CustomerId,
        key: String,
        account: Account,
        transaction: Transaction,
    ) -> Result<Transacted> {
        let remote = transaction.adjustments.keys().all(|code| self.config().is_mirrored(code));
        let made = Made { transaction, remote, balances: self.with_zeros(books.balances(id, account.environment)?) };
        let answer = made.answer(&key);
        books.keep_transaction(&key, account, made);
        Ok(answer)
    }

    fn take_remote_answer(
        &self,
        books: &mut Books<'_, '_>,
        user: &UserId,
        balances: &Balances,
        asked_at: Time,
        key: &str,
    ) -> Result<()> {
        BalanceRead { user, balances, asked_at, may_lag: false, detail: key }.apply(&self.config(), books)?;
        // RevenueCat answers a repeated key with the balances of the first time, which may be out of date.
        schedule::mark_balances(books.state, user, key, &self.config(), books.now)
    }
}

impl Request {
    fn account(&self) -> Account {
        Account { user: self.user.clone(), environment: self.environment }
    }
}

impl Made {
    fn answer(&self, key: &str) -> Transacted {
        let Transaction { adjustments, reversed_at, .. } = &self.transaction;
        Transacted {
            id: key.to_owned(),
            adjustments: adjustments.clone(),
            balances: self.balances.clone(),
            reversed: reversed_at.is_some(),
            remote: self.remote,
        }
    }
}

/// Loads all that the requests need, and returns the customer of each.
fn prepare(books: &mut Books<'_, '_>, requests: &[Request]) -> Result<Vec<Option<CustomerId>>> {
    books.state.load_users(requests.iter().map(|request| &request.user))?;
    let customers: Vec<_> = requests.iter().map(|request| books.state.find(&request.user)).try_collect()?;
    books.load(customers.iter().flatten().copied(), Vec::new())?;
    let mut keys = Vec::new();
    for (request, &id) in requests.iter().zip(&customers) {
        keys.extend(
            id.map_or(Ok(Vec::new()), |id| books.aliases(id))?
                .iter()
                .map(|alias| transaction_id(alias, &request.idempotency_key)),
        );
    }
    books.load_transactions(keys).map(|()| customers)
}

fn earlier(books: &mut Books<'_, '_>, request: &Request, id: CustomerId) -> Result<Option<Answer>> {
    let keys = books.aliases(id)?.iter().map(|alias| transaction_id(alias, &request.idempotency_key)).collect_vec();
    let answers = keys.iter().filter_map(|key| {
        let kept = books.transaction(key)?;
        let same = kept.account.environment == request.environment
            && kept.value.transaction.adjustments == request.adjustments;
        Some(if same { Ok(kept.value.answer(key)) } else { Err(Refusal::KeyReused) })
    });
    Ok(answers.max_by_key(Result::is_ok))
}

fn find(books: &mut Books<'_, '_>, user: &UserId, key: &str) -> Result<Result<(CustomerId, Account, Made), Refusal>> {
    let Some(id) = books.state.find(user)?.filter(|_| !key.contains('\0')) else {
        return Ok(Err(Refusal::UnknownTransaction));
    };
    books.load_transactions(vec![key.to_owned()])?;
    let aliases = books.aliases(id)?;
    let kept = books.transaction(key).filter(|kept| aliases.contains(&kept.account.user));
    Ok(kept.map(|kept| (id, kept.account.clone(), kept.value.clone())).ok_or(Refusal::UnknownTransaction))
}

/// A debt blocks spending, but not a grant that only lessens it.
fn check(balances: &BTreeMap<String, i64>, adjustments: &BTreeMap<String, i64>) -> Result<(), Refusal> {
    for (currency, &change) in adjustments {
        let balance = balances.get(currency).copied().unwrap_or(0);
        match balance.saturating_add(change) {
            after if change < 0 && after < 0 => return Err(Refusal::NotEnough { currency: currency.clone(), balance }),
            after if change > 0 && after > MAX_BALANCE => return Err(Refusal::Overflow { currency: currency.clone() }),
            _ => {}
        }
    }
    Ok(())
}

/// Without allowances. A grant is taken back from these, or their expiry would leave a debt.
fn lasting_balances(
    books: &mut Books<'_, '_>,
    id: CustomerId,
    environment: Environment,
) -> Result<BTreeMap<String, i64>> {
    let mut balances = books.balances(id, environment)?;
    for key in books.open_allowances(id, environment)?.keys() {
        for (currency, unused) in books.lot(key).into_iter().flat_map(|kept| kept.value.unused()) {
            *balances.entry(currency.into()).or_default() -= unused;
        }
    }
    Ok(balances)
}

/// Now, unless another replica's clock has dated a transaction later.
fn next_moment(books: &mut Books<'_, '_>, id: CustomerId, environment: Environment) -> Result<Time> {
    let now = books.now;
    Ok(books
        .purses_of(id, environment)?
        .into_iter()
        .filter_map(|(_, purse)| purse.last_transaction_at)
        .fold(now, Time::max))
}

fn post(
    books: &mut Books<'_, '_>,
    account: &Account,
    key: &str,
    transaction: &Transaction,
    reason: Option<&str>,
) -> Result<()> {
    for (currency, &amount) in &transaction.adjustments {
        let cause = if amount < 0 { Cause::Spend } else { Cause::Grant };
        books.post(
            account,
            Posting { currency: currency.clone(), amount, cause, at: transaction.at },
            Some(key),
            reason,
        )?;
    }
    Ok(())
}
