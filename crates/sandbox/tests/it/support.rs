use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use steadycat_revenuecat::http::client_builder;
use steadycat_sandbox::{
    Action, ActionError, ApiConfig, Catalogue, Clock, Environment, Event, Interval, Readings, Sandbox, Server, Truth,
    World, WorldConfig,
};

/// On a whole minute.
pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const ANONYMOUS: &str = "$RCAnonymousID:phone";

pub fn world() -> World {
    world_with(WorldConfig::default())
}

pub fn world_with(config: WorldConfig) -> World {
    World::with_config(config, Clock::Frozen(START))
}

/// Sells the three tiers, and has the switches that `names` lists turned on.
pub fn world_reading(names: &str) -> World {
    let choices: Vec<_> = names.split_whitespace().map(|name| name.parse().unwrap()).collect();
    world_with(WorldConfig {
        seed: 0,
        catalogue: Catalogue::with_tiers(),
        readings: Readings::default().choose(&choices, 0),
    })
}

/// The events of `a`'s steps under these readings, currency aside.
#[track_caller]
pub fn purchase_events(readings: &str, steps: &str) -> Vec<Value> {
    let mut events = play(&mut world_reading(readings), "a", steps);
    events.retain(|event| event["type"] != "VIRTUAL_CURRENCY_TRANSACTION");
    events
}

/// Each event as `TYPE(reason)@day`.
pub fn outline(events: &[Value]) -> String {
    let brief = |event: &Value| {
        let reason = event["cancel_reason"].as_str().or(event["expiration_reason"].as_str());
        let reason = reason.map(|reason| format!("({reason})")).unwrap_or_default();
        format!("{}{reason}@{}", event["type"].as_str().unwrap(), day_of(&event["event_timestamp_ms"]))
    };
    events.iter().map(brief).collect::<Vec<_>>().join(" ")
}

pub fn day_of(millis: &Value) -> i64 {
    (millis.as_i64().unwrap() - START.as_millisecond()) / 86_400_000
}

pub fn day_ms(days: u64) -> i64 {
    day(days).as_millisecond()
}

pub fn day(days: u64) -> Timestamp {
    START + Interval::days(days)
}

/// From steps such as `purchase product=pro_monthly trial=true; wait 3d`.
pub fn try_play(world: &mut World, user: &str, steps: &str) -> Result<Vec<Value>, ActionError> {
    let seen = world.events().len();
    for step in steps.split(';').map(str::trim) {
        match step.strip_prefix("wait ") {
            Some(length) => world.advance(length.parse().unwrap()),
            None => world.apply(user, &action(step))?,
        };
    }
    Ok(world.events()[seen..].iter().map(fields).collect())
}

#[track_caller]
pub fn play(world: &mut World, user: &str, steps: &str) -> Vec<Value> {
    try_play(world, user, steps).unwrap()
}

fn action(step: &str) -> Action {
    let pair = |word: &str| {
        let (key, value) = word.split_once('=').unwrap_or(("action", word));
        (key.to_owned(), value.parse().unwrap_or(Value::from(value)))
    };
    serde_json::from_value(step.split(' ').map(pair).collect()).unwrap()
}

pub fn fields(event: &Event) -> Value {
    serde_json::from_slice::<Value>(&event.body()).unwrap()["event"].take()
}

pub fn truth(world: &World, user: &str) -> Truth {
    world.truth(user, Environment::Production)
}

pub fn column(objects: &[Value], key: &str) -> Value {
    objects.iter().map(|object| object[key].clone()).collect()
}

/// The values of the keys that `keys` lists.
pub fn row(object: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| object[key].clone()).collect()
}

pub struct Served {
    pub sandbox: Sandbox,
    pub server: Server,
    pub client: reqwest::Client,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Served {
    pub async fn start(world: World) -> Self {
        let sandbox = Sandbox::new(world, ApiConfig::default());
        Self { server: sandbox.start().await.unwrap(), sandbox, client: client_builder().no_proxy().build().unwrap() }
    }

    /// With one customer, `a`, who has taken these steps.
    pub async fn after(steps: &str) -> Self {
        Self::reading("", steps).await
    }

    /// As `after`, under these readings.
    pub async fn reading(names: &str, steps: &str) -> Self {
        let served = Self::start(world_reading(names)).await;
        served.play("a", steps);
        served
    }

    /// The newest of `a`, with its entitlements as a list of lookup keys.
    pub async fn subscription(&self) -> Value {
        let mut found = self.all("/customers/a/subscriptions").await.pop().unwrap();
        found["entitlements"] = column(found["entitlements"]["items"].as_array().unwrap(), "lookup_key");
        found
    }

    /// Of `a`'s newest subscription.
    pub async fn transactions(&self) -> Vec<Value> {
        self.all(&format!("/subscriptions/{}/transactions", self.subscription().await["id"].as_str().unwrap())).await
    }

    /// When each of `a`'s ends.
    pub async fn active_entitlements(&self) -> Value {
        column(&self.all("/customers/a/active_entitlements").await, "expires_at")
    }

    /// Whether `a` truly has `pro`, and whether webhooks can tell.
    pub fn access_and_coverage(&self) -> Value {
        let world = self.sandbox.world();
        json!([truth(&world, "a").is_active("pro"), world.webhook_coverage("a").access])
    }

    #[track_caller]
    pub fn play(&self, user: &str, steps: &str) -> Vec<Value> {
        play(&mut self.sandbox.world(), user, steps)
    }

    pub fn v2(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, &format!("/v2/projects/{}{path}", ApiConfig::PROJECT_ID), ApiConfig::V2_KEY)
    }

    pub fn request(&self, method: Method, path: &str, key: &str) -> RequestBuilder {
        self.client.request(method, self.server.url(path)).bearer_auth(key)
    }

    pub async fn get(&self, path: &str) -> Answer {
        send(self.v2(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        send(self.v2(Method::POST, path).json(&body)).await
    }

    pub async fn all(&self, path: &str) -> Vec<Value> {
        self.follow(self.get(path).await.body).await
    }

    /// The items of this page and of all that follow.
    pub async fn follow(&self, mut page: Value) -> Vec<Value> {
        let mut items = Vec::new();
        loop {
            items.extend_from_slice(page["items"].as_array().unwrap_or_else(|| panic!("no list: {page}")));
            let Some(next) = page["next_page"].as_str() else { return items };
            page = send(self.request(Method::GET, next, ApiConfig::V2_KEY)).await.body;
        }
    }
}

pub async fn send(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        body: response.json().await.unwrap(),
    }
}

impl Answer {
    pub fn error(&self) -> (u16, &str) {
        (self.status, self.body["type"].as_str().unwrap_or("no error"))
    }
}
