use std::collections::BTreeMap;

use axum::Json;
use serde::Serialize;
use steadycat_engine::Status;
use utoipa::ToSchema;

use super::uncredited::UncreditedCount;
use crate::bodies::Timestamp;
use crate::http::auth::Support;
use crate::problem::Problem;

/// Count events by what became of them
#[utoipa::path(
    get, path = "/v1/status", tag = "operations", security(("admin_key" = [])),
    responses((status = OK, body = StatusBody, description = "Counts since the database was made")),
)]
pub(crate) async fn show_status(Support(app): Support) -> Result<Json<StatusBody>, Problem> {
    let source = app.clone();
    let (mut status, due, uncredited) = app
        .query(move |engine| Ok((engine.queries().status()?, source.due_reads()?, engine.wallets().withheld_counts()?)))
        .await?;
    let read_back = app.read_back.as_ref().map(|read_back| read_back.health()).map(|health| ReadBackStatus {
        reads: status.reads,
        drift_by_kind: std::mem::take(&mut status.drift_by_kind),
        due_for_events: due.events,
        due_for_sweep: due.sweep,
        last_success_at: health.last_success_at.map(Timestamp),
        last_error: health.last_error.map(|error| error.to_string()),
    });
    let mode = if read_back.is_some() { "webhooks and read-back" } else { "webhooks only" };
    let uncredited = uncredited.into_iter().map(Into::into).collect();
    Ok(Json(StatusBody { version: env!("CARGO_PKG_VERSION"), mode, events: status.into(), read_back, uncredited }))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Status)]
pub(crate) struct StatusBody {
    version: &'static str,
    /// `webhooks only` without a RevenueCat key, else `webhooks and read-back`.
    mode: &'static str,
    events: EventCounts,
    pub(super) read_back: Option<ReadBackStatus>,
    /// Payments whose credits are withheld.
    uncredited: Vec<UncreditedCount>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ReadBackStatus {
    reads: i64,
    drift_by_kind: BTreeMap<String, i64>,
    /// Customers waiting for a read. From 2,000 on, they are as counted a little while ago.
    due_for_events: i64,
    due_for_sweep: i64,
    /// Of this process's calls.
    last_success_at: Option<Timestamp>,
    /// Null if the last call succeeded.
    last_error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct EventCounts {
    /// Distinct events stored.
    accepted: i64,
    processed: i64,
    /// Duplicate deliveries included.
    skipped: i64,
    /// Attempts that failed and were scheduled again.
    retried: i64,
    failed: i64,
    /// Stored, and not yet in the state.
    pending: i64,
    duplicates: i64,
    skipped_by_reason: BTreeMap<String, i64>,
    failed_by_reason: BTreeMap<String, i64>,
    flagged: BTreeMap<String, i64>,
}

impl From<Status> for EventCounts {
    fn from(status: Status) -> Self {
        let Status { accepted, processed, skipped, retried, failed, pending, duplicates, .. } = status;
        let Status { skipped_by_reason, failed_by_reason, flagged, .. } = status;
        Self {
            accepted,
            processed,
            skipped,
            retried,
            failed,
            pending,
            duplicates,
            skipped_by_reason,
            failed_by_reason,
            flagged,
        }
    }
}
