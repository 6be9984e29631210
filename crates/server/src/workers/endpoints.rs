//! Pushes the feed to one of the app's endpoints.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use steadycat_channels::{SendResult, WebhookEndpoint};
use steadycat_engine::{Engine, OutgoingChange, Result};

use super::{POLL, on_engine};
use crate::bodies::CustomerBody;

const CHANGES_AT_ONCE: usize = 32;
const PAUSE_FOR_DEAD_ENDPOINT: Duration = Duration::from_secs(1);

pub(super) async fn push_changes(engine: Arc<Engine>, name: String, endpoint: WebhookEndpoint) -> Result<Duration> {
    let claimant = name.clone();
    let Some(changes) =
        on_engine(&engine, move |engine| engine.jobs().claim_changes(&claimant, CHANGES_AT_ONCE)).await?
    else {
        return Ok(POLL);
    };
    let send = async |change: OutgoingChange| {
        let (now, data) = (engine.now(), CustomerBody::from(change.view.clone()));
        let body = json!({ "type": "customer.changed", "timestamp": now.to_string(), "data": data });
        let result = endpoint.send(&change.id(), now.seconds(), body.to_string().as_bytes()).await;
        (change, result)
    };
    let results = join_all(changes.into_iter().map(send)).await;
    let failed = results.iter().filter(|(_, result)| *result != SendResult::Accepted).count();
    if failed > 0 {
        tracing::warn!(endpoint = name, failed, "changes were not delivered");
    }
    let rest = if failed > 0 && failed == results.len() { PAUSE_FOR_DEAD_ENDPOINT } else { Duration::ZERO };
    on_engine(&engine, move |engine| engine.jobs().settle_changes(&name, results)).await.map(|()| rest)
}
