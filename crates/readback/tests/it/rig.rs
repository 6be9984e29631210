use std::ops::Deref;
use std::sync::Arc;

use steadycat_core::{Access, Environment, Time, UserId};
use steadycat_engine::{Config, Delivery, Engine, Lane, Repair, Source};
use steadycat_readback::{ReadBack, Settings};
use steadycat_revenuecat::api::Project;
use steadycat_sandbox::{
    Action, ApiConfig, Clock, Event, Interval, Permission, Readings, Sandbox, Server, World, WorldConfig,
};
use steadycat_testkit::TestDatabase;

/// An engine and its read-back against the sandbox, on one frozen clock, with nothing running in the background.
pub struct Rig {
    pub sandbox: Sandbox,
    pub engine: Arc<Engine>,
    pub settings: Settings,
    read_back: ReadBack,
    api: Server,
}

impl Rig {
    pub async fn new(database: &TestDatabase) -> Self {
        Self::configured(database, |_| {}).await
    }

    pub async fn configured(database: &TestDatabase, configure: impl FnOnce(&mut Config)) -> Self {
        Self::with_readings(database, Readings { echo_api_currency: true, ..Readings::default() }, configure).await
    }

    pub async fn with_readings(
        database: &TestDatabase,
        readings: Readings,
        configure: impl FnOnce(&mut Config),
    ) -> Self {
        Self::start(database, readings, ApiConfig::default(), configure).await
    }

    pub async fn without_permission(database: &TestDatabase, permission: Permission) -> Self {
        let mut api = ApiConfig::default();
        api.permissions.remove(&permission);
        Self::start(database, Readings::default(), api, |_| {}).await
    }

    async fn start(
        database: &TestDatabase,
        readings: Readings,
        api: ApiConfig,
        configure: impl FnOnce(&mut Config),
    ) -> Self {
        let clock = Clock::Frozen("2026-01-01T00:00:00Z".parse().unwrap());
        let world = World::with_config(WorldConfig { seed: 1, readings, ..WorldConfig::default() }, clock);
        let sandbox = Sandbox::new(world, api);
        let api = sandbox.start().await.unwrap();
        let project = Project { origin: api.url(""), id: ApiConfig::PROJECT_ID.into(), key: ApiConfig::V2_KEY.into() };
        let settings = Settings { project, share: 0.5, sweep: true };
        Self::open(sandbox, api, settings, database, configure)
    }

    /// The same RevenueCat, with other settings here.
    pub fn restarted(self, database: &TestDatabase, configure: impl FnOnce(&mut Config)) -> Self {
        Self::open(self.sandbox, self.api, self.settings, database, configure)
    }

    fn open(
        sandbox: Sandbox,
        api: Server,
        settings: Settings,
        database: &TestDatabase,
        configure: impl FnOnce(&mut Config),
    ) -> Self {
        let mut config = Config { reread_every: Some(std::time::Duration::from_hours(72)), ..Config::default() };
        configure(&mut config);
        let shared = sandbox.clone();
        let clock = steadycat_engine::Clock::new(move || Time::from_millis(shared.now().as_millisecond()));
        let engine = blocking(|| Engine::open(database.url.parse().unwrap(), config, clock)).unwrap();
        blocking(|| engine.upkeep().adopt_settings()).unwrap();
        let engine = Arc::new(engine);
        Self { read_back: ReadBack::new(engine.clone(), settings.clone()).unwrap(), sandbox, engine, settings, api }
    }

    /// Returns the events, undelivered.
    pub fn act(&self, user: &str, action: Action) -> Vec<Event> {
        self.sandbox.world().apply(user, &action).unwrap().to_vec()
    }

    /// Returns the events of that time, undelivered.
    pub fn wait(&self, length: &str) -> Vec<Event> {
        self.sandbox.world().advance(length.parse::<Interval>().unwrap()).to_vec()
    }

    pub fn deliver(&self, events: Vec<Event>) {
        self.deliver_bodies(events.iter().map(Event::body));
    }

    pub fn deliver_bodies(&self, bodies: impl IntoIterator<Item = Vec<u8>>) {
        let parse = |body: Vec<u8>| Delivery::parse(body, Source::Webhook, self.engine.now()).unwrap();
        let deliveries: Vec<_> = bodies.into_iter().map(parse).collect();
        blocking(|| self.engine.receive(&deliveries).and_then(|_| self.engine.apply_pending())).unwrap();
    }

    /// Works a lane until nothing in it is due.
    pub async fn drain(&self, lane: Lane) {
        while self.work(lane).await.unwrap() {}
    }

    pub async fn synced(&self, user: &str) -> String {
        self.sync(id(user)).await.unwrap();
        self.reason(user)
    }

    pub fn access(&self, user: &str, environment: Environment) -> Access {
        blocking(|| self.engine.queries().access(&id(user), "pro", environment)).unwrap()
    }

    /// Why the user has or lacks `pro` in production.
    pub fn reason(&self, user: &str) -> String {
        self.access(user, Environment::Production).reason.to_string()
    }

    pub fn assert_rebuilds(&self) {
        assert_eq!(blocking(|| self.engine.upkeep().rebuild(Repair::No, |_, _| {})).unwrap().examples, []);
    }
}

impl Deref for Rig {
    type Target = ReadBack;

    fn deref(&self) -> &ReadBack {
        &self.read_back
    }
}

pub fn id(user: &str) -> UserId {
    UserId::new(user).unwrap()
}

pub fn monthly() -> Action {
    Action::purchase("pro_monthly")
}

/// The balance, which must be the ledger's sum.
pub fn balance(rig: &Rig, user: &str, currency: &str) -> i64 {
    let (view, ledger) = blocking(|| {
        (
            rig.engine.queries().customer(&id(user), Environment::Production),
            rig.engine.queries().ledger(&id(user), Environment::Production, None, 100),
        )
    });
    let balance = view.unwrap().unwrap().balances.get(currency).copied().unwrap_or(0);
    assert_eq!(
        ledger.unwrap().iter().filter(|entry| entry.currency == currency).map(|entry| entry.amount).sum::<i64>(),
        balance
    );
    balance
}

/// The engine may not be called on an async thread.
pub fn blocking<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}
