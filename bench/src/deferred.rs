//! Waits for the work that a server does after it has applied an event.

use std::time::Duration;

use steadycat_core::Environment;
use steadycat_engine::{Clock, Config, Engine};
use steadycat_testkit::TestDatabase;

/// Looks at the server's database from outside.
pub struct Deferred(std::sync::Arc<Engine>);

impl Deferred {
    pub async fn of(database: &TestDatabase) -> Self {
        let location = database.url.parse().unwrap();
        let open = move || Engine::open(location, Config::default(), Clock::system()).unwrap();
        Self(tokio::task::spawn_blocking(open).await.unwrap().into())
    }

    /// Returns once the indexer, the clock, reviews and the endpoint have nothing left. Reads wait for RevenueCat.
    pub async fn done(&self) {
        let engine = self.0.clone();
        let wait = move || {
            while !is_done(&engine) {
                std::thread::sleep(Duration::from_millis(20));
            }
        };
        tokio::task::spawn_blocking(wait).await.unwrap();
    }
}

fn is_done(engine: &Engine) -> bool {
    let (backlog, endpoint) =
        (engine.queries().backlog(Environment::Production).unwrap(), engine.jobs().endpoint_status("app").unwrap());
    let is_indexed = backlog.queued == 0 && backlog.counts_behind.is_zero();
    is_indexed && engine.queries().count_due_jobs(1).unwrap() == 0 && endpoint.behind + endpoint.retrying == 0
}
