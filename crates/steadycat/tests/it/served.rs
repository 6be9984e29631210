use std::process::{Command, Output};
use std::time::{Duration, Instant};

use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use steadycat_revenuecat::signature::{self, SigningSecret};
use steadycat_sandbox::{Action, ApiConfig, RateLimits, Sandbox, World};
use steadycat_testkit::{ADMIN_KEY, API_KEY, SIGNING_SECRET, ServerProcess, TestDatabase, Webhook, now_ms};

pub const BINARY: &str = env!("CARGO_BIN_EXE_steadycat");

pub fn steadycat(database: &TestDatabase) -> Command {
    steadycat_testkit::steadycat(BINARY, database)
}

/// The exit code, and both output streams.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

pub fn purchase(user: &str) -> Webhook {
    Webhook::new("INITIAL_PURCHASE", &format!("bought-by-{user}"), user, now_ms())
}

/// Polls another process until `check` gives something.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// A server process, and a client for it.
pub struct Served {
    pub process: ServerProcess,
    pub client: Client,
}

impl Served {
    pub fn start(database: &TestDatabase) -> Self {
        Self::run(steadycat(database).arg("serve"))
    }

    pub fn run(command: &mut Command) -> Self {
        Self { process: ServerProcess::start(command), client: Client::builder().no_proxy().build().unwrap() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.process.address)
    }

    pub fn unsigned(&self, body: impl Into<Vec<u8>>) -> RequestBuilder {
        self.client.post(self.url("/webhooks/revenuecat")).body(body.into())
    }

    pub fn signed(&self, body: impl Into<Vec<u8>>) -> RequestBuilder {
        let body = body.into();
        let signature = SigningSecret::new(SIGNING_SECRET).sign(&body, now_ms() / 1000);
        self.unsigned(body).header(signature::HEADER, signature)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(self.url(path)).bearer_auth(API_KEY)
    }

    pub fn admin(&self, path: &str) -> RequestBuilder {
        self.client.get(self.url(path)).bearer_auth(ADMIN_KEY)
    }

    /// Delivers each in turn, and waits until all are applied.
    pub async fn deliver(&self, webhooks: &[Webhook]) {
        for webhook in webhooks {
            assert_eq!(answer(self.signed(webhook.body())).await.0, 200);
        }
        self.settled().await;
    }

    /// The event counts, once nothing is pending.
    pub async fn settled(&self) -> Value {
        let counts = async || {
            Some(answer(self.admin("/v1/status")).await.1["events"].take()).filter(|counts| counts["pending"] == 0)
        };
        eventually("events to be applied", counts).await
    }

    pub async fn is_pro(&self, user: &str) -> bool {
        answer(self.get(&format!("/v1/customers/{user}/entitlements/pro"))).await.1["active"].as_bool().unwrap()
    }
}

/// The status and the JSON body. Every error must be a problem document.
pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    assert!(status < 400 || response.headers()["content-type"] == "application/problem+json");
    (status, response.json().await.unwrap_or_default())
}

/// Such as `400 no-event-id`.
pub async fn refusal(request: RequestBuilder) -> String {
    let (status, body) = answer(request).await;
    format!("{status} {}", body["type"].as_str().unwrap_or_default().trim_start_matches("urn:steadycat:problem:"))
}

/// The sandbox's API, with a rate limit that no test reaches.
pub struct LocalRevenueCat {
    pub sandbox: Sandbox,
    api: steadycat_sandbox::Server,
}

impl LocalRevenueCat {
    pub async fn start(world: World) -> Self {
        let limits = RateLimits {
            customer_information: u32::MAX,
            virtual_currencies: u32::MAX,
            project_configuration: u32::MAX,
        };
        let sandbox = Sandbox::new(world, ApiConfig { rate_limits: Some(limits), ..ApiConfig::default() });
        Self { api: sandbox.start().await.unwrap(), sandbox }
    }

    pub fn url(&self) -> reqwest::Url {
        self.api.url("")
    }

    /// The binary, pointed at this API.
    pub fn steadycat(&self, database: &TestDatabase) -> Command {
        let mut command = steadycat(database);
        command.env("STEADYCAT_REVENUECAT_URL", self.api.origin());
        command
            .env("STEADYCAT_REVENUECAT_API_KEY", ApiConfig::V2_KEY)
            .env("STEADYCAT_REVENUECAT_PROJECT_ID", ApiConfig::PROJECT_ID);
        command
    }

    pub fn act(&self, user: &str, action: Action) -> Vec<Webhook> {
        self.sandbox
            .world()
            .apply(user, &action)
            .unwrap()
            .iter()
            .map(|event| Webhook(event.json()["event"].take()))
            .collect()
    }
}

/// The same command, unable to write past so many blocks of any file. That stands in for a full disk: either way, a
/// write fails part of the way through.
pub fn limit_file_size(command: &Command, blocks: u32) -> Command {
    under_ulimit(command, &format!("-f {blocks}"))
}

pub fn under_ulimit(command: &Command, limit: &str) -> Command {
    let mut limited = Command::new("/bin/sh");
    limited
        .args(["-c", &format!(r#"trap '' XFSZ; ulimit {limit}; exec "$0" "$@""#)])
        .arg(command.get_program())
        .args(command.get_args());
    limited
        .env_clear()
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(command.get_current_dir().unwrap());
    limited
}
