//! Background work, each kind in a loop of its own so that none waits for another.

mod alerts;
mod endpoints;
mod messages;
mod upkeep;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use steadycat_engine::{Engine, Result};
use steadycat_tables::Writer;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::{App, off_thread};

const POLL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// Webhooks come first. What lags during a flood of them catches up afterwards.
const REST_UNDER_LOAD: Duration = Duration::from_millis(200);

/// Every worker has this one type, since each other type would add a copy of Tokio's task code to the binary.
type Round = Box<dyn Fn() -> BoxFuture<'static, Result<Duration>> + Send + Sync>;

pub(crate) struct Workers<'a> {
    pub app: &'a Arc<App>,
    pub tasks: &'a TaskTracker,
    pub stopping: &'a CancellationToken,
}

impl Workers<'_> {
    pub fn spawn(&self, feed_retention: Duration) {
        if let Some(read_back) = self.app.read_back.clone() {
            let stopping = self.stopping.clone();
            self.tasks.spawn(async move { read_back.run(stopping).await });
        }
        self.tasks.spawn(messages::run(self.app.clone(), self.stopping.clone()));
        self.repeat_blocking("clock", |engine| Ok(if engine.jobs().follow_clock()? { Duration::ZERO } else { POLL }));
        self.repeat_blocking("republishing", |engine| {
            Ok(if engine.jobs().republish()? { Duration::ZERO } else { POLL })
        });
        upkeep::spawn(self, feed_retention);
        for (name, endpoint) in &self.app.endpoints {
            let pusher = endpoints::Pusher::new(self.app.engine.clone(), name.clone(), endpoint.clone());
            self.repeat("endpoint", move || pusher.clone().round());
        }
        for writer in self.app.tables.iter().filter_map(Writer::new) {
            let (engine, writer) = (self.app.engine.clone(), Arc::new(Mutex::new(writer)));
            self.repeat("table", move || {
                let writer = writer.clone();
                on_engine(&engine, move |engine| Ok(writer.lock().round(engine)?.unwrap_or(POLL)))
            });
        }
    }

    /// `round` says how long to rest at least before the next. Shutdown cuts a round short, so each must leave its work due.
    fn repeat<F: Future<Output = Result<Duration>> + Send + 'static>(
        &self,
        worker: &'static str,
        round: impl Fn() -> F + Send + Sync + 'static,
    ) {
        self.spawn_loop(worker, Box::new(move || round().boxed()));
    }

    fn spawn_loop(&self, worker: &'static str, round: Round) {
        let mut throttle = self.app.traffic.throttle();
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                let started = Instant::now();
                let rest = round().await.inspect_err(|error| tracing::error!(worker, %error, "background work failed"));
                tokio::time::sleep(rest.unwrap_or(PAUSE_AFTER_ERROR).max(throttle.rest_after(started))).await;
            }
        }));
    }

    fn repeat_blocking(
        &self,
        worker: &'static str,
        round: impl Fn(&Engine) -> Result<Duration> + Copy + Send + Sync + 'static,
    ) {
        let engine = self.app.engine.clone();
        self.repeat(worker, move || on_engine(&engine, round));
    }
}

fn on_engine<T: Send + 'static, F: FnOnce(&Engine) -> T + Send + 'static>(
    engine: &Arc<Engine>,
    work: F,
) -> impl Future<Output = T> + use<T, F> {
    let engine = engine.clone();
    off_thread(move || work(&engine))
}
