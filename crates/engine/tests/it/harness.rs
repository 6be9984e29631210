use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use steadycat_core::{Access, Channel, Currency, Environment, Grant, Policy, Statement, Time, UserId};
use steadycat_engine::{
    Clock, Closing, Config, Contact, CustomerView, Delivery, Draft, Engine, LedgerEntry, Operation, Outcome, Reach,
    Receipt, Recipient, Refusal, Repair, Request, Source, Term, Transacted,
};
use steadycat_testkit::{TestDatabase, Webhook};

/// Day zero of every history.
pub const START: i64 = 1_700_000_000_000;

/// An engine whose clock the test sets.
pub struct Harness {
    engine: Engine,
    now: Arc<AtomicI64>,
}

impl Harness {
    pub fn new(database: &TestDatabase) -> Self {
        Self::with_policy(database, Policy::default())
    }

    pub fn with_policy(database: &TestDatabase, policy: Policy) -> Self {
        Self::with_config(database, Config { policy, ..Config::default() })
    }

    pub fn with_config(database: &TestDatabase, config: Config) -> Self {
        Self::started_at(database, config, START)
    }

    pub fn started_at(database: &TestDatabase, config: Config, millis: i64) -> Self {
        let now = Arc::new(AtomicI64::new(millis));
        let shared = now.clone();
        let clock = Clock::new(move || Time::from_millis(shared.load(Ordering::Relaxed)));
        let engine = Engine::open(database.url.parse().unwrap(), config, clock).unwrap();
        engine.upkeep().adopt_settings().unwrap();
        Self { engine, now }
    }

    pub fn set_clock(&self, millis: i64) {
        self.now.store(millis, Ordering::Relaxed);
    }

    pub fn store<'a>(&self, webhooks: impl IntoIterator<Item = &'a Webhook>) -> Vec<Receipt> {
        let parse = |webhook: &Webhook| Delivery::parse(webhook.body(), Source::Webhook, self.now()).unwrap();
        self.receive(&webhooks.into_iter().map(parse).collect::<Vec<_>>()).unwrap()
    }

    /// Stores and applies.
    pub fn deliver<'a>(&self, webhooks: impl IntoIterator<Item = &'a Webhook>) -> Vec<Receipt> {
        let receipts = self.store(webhooks);
        self.apply_pending().unwrap();
        receipts
    }

    pub fn view_of(&self, user: &str, environment: Environment) -> Option<CustomerView> {
        self.queries().customer(&UserId::new(user).unwrap(), environment).unwrap()
    }

    pub fn version(&self, user: &str) -> i64 {
        self.view_of(user, Environment::Production).unwrap().version
    }

    pub fn is_pro(&self, user: &str) -> bool {
        self.pro(user, Environment::Production).active
    }

    /// The stored answer must be the one that their purchases give.
    pub fn pro(&self, user: &str, environment: Environment) -> Access {
        let user = UserId::new(user).unwrap();
        let access = self.queries().access(&user, "pro", environment).unwrap();
        assert_eq!(access, self.queries().judge_access(&user, "pro", environment).unwrap(), "{user}");
        access
    }

    pub fn outcome(&self, event_id: &str) -> Outcome {
        self.queries().event(event_id).unwrap().unwrap().record.outcome
    }
}

impl Deref for Harness {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

pub fn id(user: &str) -> UserId {
    UserId::new(user).unwrap()
}

pub fn purchase(id: &str, user: &str) -> Webhook {
    Webhook::new("INITIAL_PURCHASE", id, user, START)
}

/// `coins` is a pack of 100 credits, and `monthly` an allowance of 50.
pub fn credits() -> Config {
    let products = [
        ("coins".into(), Grant { amount: 100, expires: false, ..Grant::default() }),
        ("monthly".into(), Grant { amount: 50, expires: true, ..Grant::default() }),
    ];
    Config {
        currencies: [("credits".into(), Currency { products: products.into(), ..Currency::default() })].into(),
        ..Config::default()
    }
}

pub fn pack(id: &str, user: &str, transaction: &str) -> Webhook {
    let bought = Webhook::new("NON_RENEWING_PURCHASE", id, user, START).with("product_id", "coins");
    let bought = bought.with("transaction_id", transaction).with("original_transaction_id", transaction);
    bought.with("expiration_at_ms", None::<i64>).with("entitlement_ids", None::<&str>)
}

pub fn refund_of(bought: &Webhook, at: i64) -> Webhook {
    later(bought, "CANCELLATION", at).with("cancel_reason", "CUSTOMER_SUPPORT").with("price", -1)
}

/// Another event about the same transaction.
pub fn later(bought: &Webhook, event_type: &str, at: i64) -> Webhook {
    let id = format!("{}-{event_type}-{at}", bought.0["id"].as_str().unwrap());
    bought.clone().with("id", id).with("type", event_type).with("event_timestamp_ms", at)
}

pub fn request(user: &str, key: &str, amount: i64) -> Request {
    let (user, adjustments) = (UserId::new(user).unwrap(), [("credits".into(), amount)].into());
    let (environment, term) = (Environment::Production, Term::Lasting);
    Request { user, environment, idempotency_key: key.into(), adjustments, reason: None, term }
}

impl Harness {
    pub fn adjust(&self, user: &str, key: &str, amount: i64) -> Result<Transacted, Refusal> {
        self.make(request(user, key, amount))
    }

    pub fn make(&self, request: Request) -> Result<Transacted, Refusal> {
        self.wallets().transact(&[Operation::Make(request)]).unwrap().remove(0)
    }

    pub fn settle(&self, user: &str, hold: &str, used: i64) -> Result<Transacted, Refusal> {
        self.close(user, hold, Some(used))
    }

    pub fn close(&self, user: &str, hold: &str, used: Option<i64>) -> Result<Transacted, Refusal> {
        let used = used.map(|amount| [("credits".into(), amount)].into());
        self.wallets()
            .transact(&[Operation::Close(Closing { user: id(user), hold: hold.into(), used })])
            .unwrap()
            .remove(0)
    }

    pub fn statement(&self, user: &str) -> Statement {
        self.queries().statements(&id(user), Environment::Production).unwrap().remove("credits").unwrap()
    }

    pub fn spendable(&self, user: &str) -> i64 {
        let Statement { balance, parts, .. } = self.statement(user);
        assert_eq!(balance, parts.iter().map(|part| part.amount).sum::<i64>());
        balance
    }

    #[track_caller]
    pub fn assert_rebuilds_alike(&self) {
        assert_eq!(self.upkeep().rebuild(Repair::No, |_, _| {}).unwrap().examples, []);
    }

    pub fn ledger_of(&self, user: &str) -> Vec<LedgerEntry> {
        self.queries().ledger(&UserId::new(user).unwrap(), Environment::Production, None, 10_000).unwrap()
    }

    /// It must be the same before and after expiries are posted, and then be the ledger's sum.
    pub fn balance(&self, user: &str) -> i64 {
        let read = || self.view_of(user, Environment::Production).map_or(0, |view| view.balances["credits"]);
        let before = read();
        while self.jobs().follow_clock().unwrap() {}
        assert_eq!([read(), self.ledger_of(user).iter().map(|entry| entry.amount).sum()], [before; 2], "{user}");
        before
    }
}

pub struct NoChannels;

impl Reach for NoChannels {
    fn recipient(&self, _: Channel, _: Environment, _: &Contact) -> Result<Recipient, &'static str> {
        Err("no_channel")
    }

    fn subject(&self, draft: &Draft) -> Result<String, &'static str> {
        Ok(draft.template())
    }
}
