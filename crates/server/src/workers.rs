//! Background work, each kind in a loop of its own so that none waits for another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use steadycat_channels::{Outcome, WebhookEndpoint};
use steadycat_engine::{Attempted, Engine, Parcel, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::{App, off_thread};
use crate::routes::CustomerBody;

pub(crate) const POLL: Duration = Duration::from_millis(200);
pub(crate) const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
pub(crate) const PRUNE_EVERY: Duration = Duration::from_mins(10);
/// Webhooks come first. What lags during a flood of them catches up afterwards.
pub(crate) const REST_UNDER_LOAD: Duration = Duration::from_millis(500);
const PARCELS_AT_ONCE: usize = 32;
const PAUSE_FOR_DEAD_ENDPOINT: Duration = Duration::from_secs(1);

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
        self.tasks.spawn(crate::messenger::run(self.app.clone(), self.stopping.clone()));
        self.repeat_blocking("timers", |engine| Ok(if engine.fire_timers()? { Duration::ZERO } else { POLL }));
        self.repeat_blocking("republishing", |engine| Ok(if engine.republish()? { Duration::ZERO } else { POLL }));
        self.repeat_blocking("pruning", move |engine| {
            Ok(if engine.prune_changes(feed_retention)? { POLL } else { PRUNE_EVERY })
        });
        self.repeat_blocking("views", |engine| {
            Ok(match engine.refresh_views()? {
                true if engine.is_flooded()? => REST_UNDER_LOAD,
                true => Duration::ZERO,
                false => POLL,
            })
        });
        crate::watch::spawn(self);
        for (name, endpoint) in &self.app.endpoints {
            let (engine, name, endpoint) = (self.app.engine.clone(), name.clone(), endpoint.clone());
            self.repeat("endpoint", move || push_changes(engine.clone(), name.clone(), endpoint.clone()));
        }
    }

    /// `round` says how long to rest at least before the next. Shutdown cuts a round short, so each must leave its work due.
    pub fn repeat<F: Future<Output = Result<Duration>> + Send>(
        &self,
        worker: &'static str,
        round: impl Fn() -> F + Send + Sync + 'static,
    ) {
        let mut pace = self.app.traffic.pace();
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                let started = Instant::now();
                let rest = round().await.inspect_err(|error| tracing::error!(worker, %error, "background work failed"));
                tokio::time::sleep(rest.unwrap_or(PAUSE_AFTER_ERROR).max(pace.rest_after(started))).await;
            }
        }));
    }

    pub fn repeat_blocking(
        &self,
        worker: &'static str,
        round: impl Fn(&Engine) -> Result<Duration> + Copy + Send + Sync + 'static,
    ) {
        let engine = self.app.engine.clone();
        self.repeat(worker, move || on_engine(&engine, round));
    }
}

pub(crate) fn on_engine<T: Send + 'static, F: FnOnce(&Engine) -> T + Send + 'static>(
    engine: &Arc<Engine>,
    work: F,
) -> impl Future<Output = T> + use<T, F> {
    let engine = engine.clone();
    off_thread(move || work(&engine))
}

async fn push_changes(engine: Arc<Engine>, name: String, endpoint: WebhookEndpoint) -> Result<Duration> {
    let claimant = name.clone();
    let Some(parcels) = on_engine(&engine, move |engine| engine.claim_parcels(&claimant, PARCELS_AT_ONCE)).await?
    else {
        return Ok(POLL);
    };
    let send = async |parcel: Parcel| {
        let now = engine.now();
        let body = json!({ "type": "customer.changed", "timestamp": now.to_string(), "data": CustomerBody::from(parcel.view.clone()) });
        let attempted = match endpoint.send(&parcel.id(), now.seconds(), body.to_string().as_bytes()).await {
            Outcome::Accepted => Attempted::Delivered,
            Outcome::Temporary { cause, retry_after } => Attempted::Failed { cause, retry_after },
            Outcome::Unknown { cause } => Attempted::Failed { cause, retry_after: None },
            Outcome::Rejected { cause } | Outcome::Unreachable { cause } => Attempted::Refused { cause },
        };
        (parcel, attempted)
    };
    let attempts = join_all(parcels.into_iter().map(send)).await;
    let failed = attempts.iter().filter(|(_, attempted)| !matches!(attempted, Attempted::Delivered)).count();
    if failed > 0 {
        tracing::warn!(endpoint = name, failed, "changes were not delivered");
    }
    let rest = if failed > 0 && failed == attempts.len() { PAUSE_FOR_DEAD_ENDPOINT } else { Duration::ZERO };
    on_engine(&engine, move |engine| engine.settle_parcels(&name, attempts)).await.map(|()| rest)
}
