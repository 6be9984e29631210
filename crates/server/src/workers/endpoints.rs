//! Pushes the feed to one of the app's endpoints. A send that hangs goes on beside the later ones.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use steadycat_channels::{SendResult, WebhookEndpoint};
use steadycat_engine::{Engine, OutgoingChange, Result};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::{POLL, on_engine};
use crate::bodies::CustomerBody;

const CHANGES_AT_ONCE: usize = 64;
const MOST_UNDER_WAY: usize = 256;
/// How long a round waits for its sends, so that their results share a commit.
const PATIENCE: Duration = Duration::from_millis(250);
const PAUSE_FOR_DEAD_ENDPOINT: Duration = Duration::from_secs(1);

type Sent = (OutgoingChange, SendResult);

#[derive(Serialize)]
struct Message {
    r#type: &'static str,
    timestamp: String,
    data: CustomerBody,
}

pub(super) struct Pusher {
    engine: Arc<Engine>,
    name: String,
    endpoint: WebhookEndpoint,
    under_way: Mutex<JoinSet<Sent>>,
}

impl Pusher {
    pub fn new(engine: Arc<Engine>, name: String, endpoint: WebhookEndpoint) -> Arc<Self> {
        Arc::new(Self { engine, name, endpoint, under_way: Mutex::default() })
    }

    pub async fn round(self: Arc<Self>) -> Result<Duration> {
        let mut under_way = self.under_way.lock().await;
        let (name, room) = (self.name.clone(), CHANGES_AT_ONCE.min(MOST_UNDER_WAY.saturating_sub(under_way.len())));
        let claimed = match room {
            0 => None,
            _ => on_engine(&self.engine, move |engine| engine.jobs().claim_changes(&name, room)).await?,
        };
        let is_idle = claimed.is_none() && under_way.is_empty();
        for change in claimed.into_iter().flatten() {
            under_way.spawn(self.send(change));
        }

        let (deadline, mut results) = (Instant::now() + PATIENCE, Vec::new());
        while results.len() < CHANGES_AT_ONCE
            && let Ok(Some(sent)) = timeout_at(deadline, under_way.join_next()).await
        {
            // One that panicked is claimed again when its lease ends.
            results.extend(sent.ok());
        }
        if results.is_empty() {
            return Ok(if is_idle { POLL } else { Duration::ZERO });
        }
        let failed = results.iter().filter(|(_, result)| *result != SendResult::Accepted).count();
        if failed > 0 {
            tracing::warn!(endpoint = self.name, failed, "changes were not delivered");
        }
        let name = self.name.clone();
        on_engine(&self.engine, move |engine| engine.jobs().settle_changes(&name, results)).await?;
        Ok(if failed == CHANGES_AT_ONCE { PAUSE_FOR_DEAD_ENDPOINT } else { Duration::ZERO })
    }

    fn send(&self, change: OutgoingChange) -> impl Future<Output = Sent> + use<> {
        let (now, endpoint, data) = (self.engine.now(), self.endpoint.clone(), CustomerBody::from(change.view.clone()));
        async move {
            let message = Message { r#type: "customer.changed", timestamp: now.to_string(), data };
            let body = serde_json::to_vec(&message).expect("it is plain data");
            let result = endpoint.send(&change.id(), now.seconds(), &body).await;
            (change, result)
        }
    }
}
