use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;
use steadycat_core::Time;
use steadycat_sandbox::{Action, ApiConfig, Clock, Decline, Event, Interval, Order, Sandbox, World};
use steadycat_server::Server;
use steadycat_server::settings::Settings;
use steadycat_testkit::TestDatabase;

/// The real server and the sandbox, on one frozen clock that starts at noon in UTC.
pub struct Shop<'a> {
    pub sandbox: Sandbox,
    pub database: &'a TestDatabase,
    pub servers: Vec<Server>,
    api: steadycat_sandbox::Server,
    client: reqwest::Client,
}

impl<'a> Shop<'a> {
    pub async fn new(database: &'a TestDatabase) -> Self {
        let world = World::new(1, Clock::Frozen("2026-01-01T12:00:00Z".parse().unwrap()));
        let sandbox = Sandbox::new(world, ApiConfig::default());
        Self {
            api: sandbox.start().await.unwrap(),
            sandbox,
            database,
            servers: Vec::new(),
            client: reqwest::Client::new(),
        }
    }

    /// The settings that turn read-back on.
    pub fn key(&self) -> String {
        format!(
            "[revenuecat]\nurl = '{}'\napi_key = '{}'\nproject_id = '{}'\nsweep = false\n",
            self.api.origin(),
            ApiConfig::V2_KEY,
            ApiConfig::PROJECT_ID
        )
    }

    /// Starts one more server.
    pub async fn start(&mut self, settings: &str) {
        let path = self.database.folder.path().join("steadycat.toml");
        let base = "listen = '127.0.0.1:0'\npublic_url = 'https://pay.example'\nwebhook_authorization = 'Bearer k'\napi_key = 'a'\nadmin_key = 'k'";
        std::fs::write(&path, format!("{base}\ndatabase_url = '{}'\n{settings}", self.database.url)).unwrap();
        let sandbox = self.sandbox.clone();
        let clock = steadycat_engine::Clock::new(move || Time::from_millis(sandbox.now().as_millisecond()));
        self.servers.push(Server::start(Settings::from_file_alone(&path).unwrap(), clock).await.unwrap());
    }

    pub async fn stop(&mut self) {
        while let Some(server) = self.servers.pop() {
            server.shutdown().await;
        }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.servers[0].address()))
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> (u16, String) {
        let request = self.request(method, path).bearer_auth("k");
        let response = request.body(body.map(|body| body.to_string()).unwrap_or_default()).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.call(Method::GET, path, None).await.1).unwrap()
    }

    /// Waits until what the indexer keeps, such as addresses and prices, is current.
    pub async fn index(&self) {
        let engine = self.servers[0].engine().clone();
        tokio::task::spawn_blocking(move || while engine.upkeep().index_events().unwrap() {}).await.unwrap();
        self.settle().await;
    }

    pub async fn post(&self, path: &str, body: Value) {
        let method = if path.ends_with("/contact") { Method::PUT } else { Method::POST };
        let (status, answer) = self.call(method, path, Some(body)).await;
        assert!(status < 300, "{path}: {answer}");
    }

    /// Returns the events, undelivered.
    pub fn act(&self, user: &str, action: Action) -> Vec<Event> {
        self.sandbox.world().apply(user, &action).unwrap().to_vec()
    }

    pub fn set_attribute(&self, user: &str, name: &str, value: &str) {
        self.act(user, Action::SetAttribute { name: name.into(), value: value.into() });
    }

    /// Subscribes each user, with an address, and has all their next renewals fail. Returns the events, undelivered.
    pub fn fail_billing(&self, users: &[&str], grace_days: u64) -> Vec<Event> {
        self.fail_billing_of(&Order::of("pro_monthly"), users, grace_days)
    }

    pub fn fail_billing_of(&self, order: &Order, users: &[&str], grace_days: u64) -> Vec<Event> {
        let (grace, mut events) = ((grace_days > 0).then(|| Interval::days(grace_days)), Vec::new());
        for user in users {
            self.set_attribute(user, "$email", &format!("{user}@example.com"));
            events.extend(self.act(user, Action::Purchase(order.clone())));
            self.act(user, Action::DeclineCard(Decline { grace, ..Decline::default() }));
        }
        events.extend_from_slice(self.sandbox.world().advance(Interval::seconds(30 * 86_400 + 1)));
        events
    }

    pub async fn deliver(&self, events: &[Event]) {
        for event in events {
            self.post("/webhooks/revenuecat", event.json()).await;
        }
        self.settle().await;
    }

    /// Moves the clock, delivers what happened meanwhile, and lets the servers finish what fell due.
    pub async fn wait(&self, length: &str) {
        let events = self.sandbox.world().advance(length.parse().unwrap()).to_vec();
        self.deliver(&events).await;
    }

    pub async fn settle(&self) {
        let now = self.sandbox.now().as_millisecond();
        // A read that fails leaves its message waiting, and one that succeeds is over before the server asks again.
        let busy = format!(
            "SELECT (SELECT count(*) FROM jobs WHERE queue = 'review' AND due_at <= {now}) + (SELECT count(*) FROM messages WHERE status = 'sending' AND at = {now})
                  + (SELECT count(*) FROM log) - (SELECT count(*) FROM outcomes)
                  + (SELECT count(*) FROM messages WHERE reason = 'awaiting_read' AND {})",
            self.sandbox.faults().is_empty()
        );
        let started = Instant::now();
        while self.database.sql(&busy) != "0" {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "the server never settled: {}",
                self.database.sql("SELECT * FROM messages")
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// What became of each step of the user's cases.
    pub async fn steps(&self, user: &str) -> Vec<String> {
        let cases = self.get(&format!("/v1/customers/{user}/cases")).await;
        let messages = cases["items"].as_array().unwrap().iter().flat_map(|case| case["messages"].as_array().unwrap());
        let words = |message: &Value| {
            ["step", "status", "reason"]
                .map(|field| message[field].as_str())
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" ")
        };
        let mut steps: Vec<String> = messages.map(words).collect();
        steps.sort();
        steps
    }
}

/// `contact` is further keys of `[contact]`.
pub fn mail_settings(smtp_url: &str, contact: &str) -> String {
    format!(
        "[email]\nurl = '{smtp_url}'\n[contact]\nfrom = 'Acme <billing@acme.example>'\ntime_zone = 'UTC'\n{contact}\n"
    )
}

/// The same, with these steps in the billing campaign.
pub fn campaign(smtp_url: &str, contact: &str, steps: &str) -> String {
    mail_settings(smtp_url, contact) + &format!("[campaigns.billing_issue]\nholdout = 0\nsteps = [{steps}]\n")
}

pub const ONE_EMAIL: &str = "{ after = '1h', channel = 'email' }";
