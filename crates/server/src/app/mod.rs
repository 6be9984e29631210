//! What routes and workers share, and their way into the blocking engine. It imports neither.

mod applier;
mod batcher;
mod blocking;
mod credentials;
mod due_reads;
mod keyring;
mod own_alerts;
mod roles;
mod stats;
mod throttle;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use steadycat_channels::{UnsubscribeKey, WebhookEndpoint};
use steadycat_core::{Access, Environment, UserId};
use steadycat_engine::{
    CustomerView, Delivery, Engine, Operation, Receipt, Refusal, StoredAnswer, StoredCustomer, Transacted,
};
use steadycat_readback::ReadBack;
use steadycat_tables::{Table, Writer};
use tokio::sync::Semaphore;

pub(crate) use self::applier::Applier;
use self::applier::Waker;
use self::batcher::Batcher;
pub(crate) use self::blocking::off_thread;
pub(crate) use self::credentials::Credentials;
use self::due_reads::DueReads;
pub(crate) use self::keyring::Caller;
use self::keyring::Keyring;
use self::own_alerts::OwnAlerts;
pub(crate) use self::roles::Right;
use self::stats::Stats;
use self::throttle::Traffic;
use crate::StartError;
use crate::messenger::{self, Messenger};
use crate::problem::{Problem, ProblemKind};
use crate::settings::{Operations, Settings};

const QUEUED_WEBHOOK_BYTES: usize = 32 * 1024 * 1024;
/// What a queued webhook costs beyond its body.
const WEBHOOK_OVERHEAD_BYTES: usize = 2048;
const ID_OVERHEAD_BYTES: usize = 48;
const QUEUED_READS: usize = 8192;
const QUEUED_TRANSACTIONS: usize = 4096;
/// Of each kind: lookups, operators' queries and updates.
const CONCURRENT_CALLS: usize = 3;

pub(crate) struct App {
    pub engine: Arc<Engine>,
    pub credentials: Credentials,
    pub keyring: Keyring,
    pub applier: Waker,
    pub read_back: Option<Arc<ReadBack>>,
    pub endpoints: BTreeMap<String, WebhookEndpoint>,
    pub tables: Vec<Table>,
    pub messenger: Arc<Messenger>,
    pub unsubscribe_key: UnsubscribeKey,
    pub operations: Operations,
    pub traffic: Traffic,
    pub own_alerts: OwnAlerts,
    intake: Batcher<Delivery, Receipt>,
    checks: Batcher<UserId, StoredAnswer>,
    lookups: Batcher<UserId, Option<StoredCustomer>>,
    transactions: Batcher<Operation, Result<Transacted, Refusal>>,
    stats: Stats,
    recent_due_reads: Mutex<DueReads>,
    pings: Arc<Semaphore>,
    lookup_turns: Arc<Semaphore>,
    queries: Arc<Semaphore>,
    updates: Arc<Semaphore>,
}

impl App {
    /// It blocks.
    pub fn new(
        engine: Arc<Engine>,
        settings: &Settings,
        credentials: Credentials,
        read_back: Option<ReadBack>,
        applier: Waker,
    ) -> Result<Arc<Self>, StartError> {
        let keyring = Keyring::new(settings);
        let prepare = || {
            keyring.read_named(&engine)?;
            settings.endpoints.keys().try_for_each(|name| engine.jobs().register_endpoint(name))?;
            settings.tables.iter().filter_map(Writer::new).try_for_each(|writer| writer.register(&engine))?;
            messenger::unsubscribe_key(&engine)
        };
        let unsubscribe_key =
            prepare().map_err(|cause| StartError::Database { location: settings.database.to_string(), cause })?;
        let (endpoints, messenger) = (settings.endpoints.clone(), settings.messenger.clone());
        let ([storing, checking, reading, spending], waker) = (std::array::repeat(engine.clone()), applier.clone());
        let intake = Batcher::spawn("intake", QUEUED_WEBHOOK_BYTES, move |deliveries| {
            let receipts = storing.receive(deliveries)?;
            waker.wake();
            std::thread::sleep(applier::backpressure(storing.apply_lag()));
            Ok(receipts)
        });
        let checks = Batcher::spawn("checks", QUEUED_READS, move |users| checking.queries().stored_answers(users));
        let lookups = Batcher::spawn("lookups", QUEUED_READS, move |users| reading.queries().stored_customers(users));
        let transactions =
            Batcher::spawn("transactions", QUEUED_TRANSACTIONS, move |batch| spending.wallets().transact(batch));
        let [lookup_turns, queries, updates] = [CONCURRENT_CALLS; 3].map(|turns| Arc::new(Semaphore::new(turns)));
        Ok(Arc::new(Self {
            engine,
            credentials,
            keyring,
            applier,
            read_back: read_back.map(Arc::new),
            endpoints,
            tables: settings.tables.clone(),
            messenger,
            unsubscribe_key,
            operations: settings.operations.clone(),
            stats: Stats::default(),
            recent_due_reads: Mutex::default(),
            traffic: Traffic::default(),
            own_alerts: OwnAlerts::default(),
            intake,
            checks,
            lookups,
            transactions,
            pings: Arc::new(Semaphore::new(1)),
            lookup_turns,
            queries,
            updates,
        }))
    }

    pub fn read_back(&self) -> Result<&ReadBack, Problem> {
        self.read_back.as_deref().ok_or_else(|| ProblemKind::WebhooksOnly.because(crate::WEBHOOKS_ONLY))
    }

    /// Returns once the event is durably stored.
    pub async fn store(&self, delivery: Delivery, body_bytes: usize) -> Result<Receipt, Problem> {
        self.traffic.count();
        let weight = body_bytes + delivery.ids().count() * ID_OVERHEAD_BYTES + WEBHOOK_OVERHEAD_BYTES;
        self.intake.submit(delivery, weight).await
    }

    pub async fn access(&self, id: String, entitlement: String, environment: Environment) -> Result<Access, Problem> {
        let Some(user) = UserId::new(id) else { return Ok(self.engine.config().policy.no_access(environment)) };
        self.traffic.count();
        let stored = self.checks.submit(user.clone(), 1).await?;
        match self.engine.queries().stored_access(&stored, &entitlement, environment) {
            Some(access) => Ok(access),
            None => self.look_up(move |engine| engine.queries().judge_access(&user, &entitlement, environment)).await,
        }
    }

    /// A large customer is decoded off the async threads, where they hold up nobody else.
    pub async fn customer(&self, id: String, environment: Environment) -> Result<Option<CustomerView>, Problem> {
        let Some(user) = UserId::new(id) else { return Ok(None) };
        self.traffic.count();
        let Some(stored) = self.lookups.submit(user.clone(), 1).await? else { return Ok(None) };
        match self.engine.queries().quick_view(stored, environment)? {
            Some(view) => Ok(Some(view)),
            None => self.look_up(move |engine| engine.queries().customer(&user, environment)).await,
        }
    }

    /// Returns once the transaction is durable, or refused.
    pub async fn transact(&self, operation: Operation) -> Result<Result<Transacted, Refusal>, Problem> {
        self.traffic.count();
        self.transactions.submit(operation, 1).await
    }

    /// Succeeds if the database answers. It waits behind no other call.
    pub async fn ping(&self) -> Result<(), Problem> {
        self.in_turn(&self.pings, Engine::ping).await
    }

    /// For the app's reads that are too rare to be worth batching.
    pub async fn look_up<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> steadycat_engine::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.in_turn(&self.lookup_turns, work).await
    }

    /// For operators' reads. They queue apart, so that a slow report holds up nothing else.
    pub async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> steadycat_engine::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.in_turn(&self.queries, work).await
    }

    /// For calls that write. They too queue apart, so that a long wait for a lock holds up no read.
    pub async fn update<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> steadycat_engine::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.in_turn(&self.updates, work).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Engine) -> steadycat_engine::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let engine = self.engine.clone();
        Ok(blocking::in_turn(turns, move || work(&engine)).await??)
    }
}
