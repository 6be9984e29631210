use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use steadycat_engine::{
    Engine, EventDetail, EventFilter, EventPage, EventRecord, EventSearch, FailureGroup, Seq, recovery_note,
};
use utoipa::{IntoParams, ToSchema};

use super::shapes::{List, Paging, Period};
use crate::bodies::Timestamp;
use crate::http::auth::{Admin, Support};
use crate::http::extract::{Path, Query};
use crate::problem::{Problem, ProblemKind};

/// List events, newest first
///
/// A filtered page can be short, or empty, and still have a `next`.
#[utoipa::path(
    get, path = "/v1/events", tag = "operations", security(("admin_key" = [])), params(EventQuery, Period, Paging),
    responses((status = OK, body = EventList, description = "A page of events")),
)]
pub(crate) async fn list_events(
    Support(app): Support,
    Query(query): Query<EventQuery>,
    Query(period): Query<Period>,
    Query(paging): Query<Paging>,
) -> Result<Json<EventList>, Problem> {
    let among = match query.only {
        None => EventFilter::All,
        Some(Only::Failed) => EventFilter::Failed,
        Some(Only::Flagged) => EventFilter::Flagged,
    };
    let [type_name, outcome, cause, transaction] =
        [query.r#type, query.status, query.cause, query.transaction].map(|text| text.filter(|text| !text.is_empty()));
    let search =
        EventSearch { among, environment: query.environment, type_name, outcome, cause, received: period.times()? };
    let find = move |engine: &Engine| {
        let queries = engine.queries();
        if let Some(id) = transaction {
            return Ok((EventPage { records: Vec::from_iter(queries.event_of_transaction(&id)?), next: None }, None));
        }
        Ok((queries.search_events(&search, paging.after.map(Seq), paging.limit())?, queries.count_events(&search)?))
    };
    let (page, total) = app.query(find).await?;
    let items = page.records.into_iter().map(Into::into).collect();
    Ok(Json(EventList { items, next: page.next.map(|seq| seq.0.to_string()), total }))
}

/// Group the newest 10,000 failed events by cause
#[utoipa::path(
    get, path = "/v1/failed-events", tag = "operations", security(("admin_key" = [])),
    responses((status = OK, body = List<FailureBody>, description = "The commonest causes")),
)]
pub(crate) async fn list_failures(Support(app): Support) -> Result<Json<List<FailureBody>>, Problem> {
    let body = |FailureGroup { reason, cause, events, last_failed_at }| FailureBody {
        reason,
        cause,
        events,
        last_failed_at: Timestamp::from_millis(last_failed_at),
    };
    Ok(Json(List {
        items: app.query(|engine| engine.queries().failures_by_cause()).await?.into_iter().map(body).collect(),
        next: None,
    }))
}

/// Show an event with its raw body and its repeated deliveries
#[utoipa::path(
    get, path = "/v1/events/{id}", tag = "operations", security(("admin_key" = [])), params(("id" = String, Path)),
    responses((status = OK, body = EventDetailBody, description = "The event")),
)]
pub(crate) async fn show_event(
    Support(app): Support,
    Path(id): Path<String>,
) -> Result<Json<EventDetailBody>, Problem> {
    let find = move |engine: &Engine| {
        let Some(detail) = engine.queries().event(&id)? else { return Ok(None) };
        let fact = &detail.record.fact;
        let cases = fact.parties().map(|party| {
            engine.recovery().cases(&party[0], fact.environment().unwrap_or_default()).unwrap_or_default()
        });
        let recovery = recovery_note(&cases.flatten().collect::<Vec<_>>(), &detail.record);
        Ok(Some(EventDetailBody::new(detail, recovery)))
    };
    Ok(Json(app.query(find).await?.ok_or(ProblemKind::UnknownEvent)?))
}

/// Apply an event again
#[utoipa::path(
    post, path = "/v1/events/{id}/reprocess", tag = "operations", security(("admin_key" = [])), params(("id" = String, Path)),
    responses((status = ACCEPTED, body = Queued, description = "The event is queued")),
)]
pub(crate) async fn reprocess_event(
    Admin(app): Admin,
    Path(id): Path<String>,
) -> Result<(StatusCode, Json<Queued>), Problem> {
    app.update(move |engine| engine.reprocess(&id)).await?.then_some(()).ok_or(ProblemKind::UnknownEvent)?;
    app.applier.wake();
    Ok((StatusCode::ACCEPTED, Json(Queued { queued: 1 })))
}

/// Apply every failed event again, or those of one cause
#[utoipa::path(
    post, path = "/v1/failed-events/reprocess", tag = "operations", security(("admin_key" = [])), params(OfCause),
    responses((status = ACCEPTED, body = Queued, description = "The events are queued")),
)]
pub(crate) async fn reprocess_failed_events(
    Admin(app): Admin,
    Query(OfCause { cause }): Query<OfCause>,
) -> Result<(StatusCode, Json<Queued>), Problem> {
    let queued = app.update(move |engine| engine.reprocess_failed_by(cause.as_deref())).await?;
    app.applier.wake();
    Ok((StatusCode::ACCEPTED, Json(Queued { queued })))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct EventQuery {
    #[param(inline)]
    only: Option<Only>,
    /// An event that names no environment is listed in both.
    #[param(value_type = Option<String>, pattern = "^(production|sandbox)$")]
    pub environment: Option<steadycat_core::Environment>,
    r#type: Option<String>,
    status: Option<String>,
    /// Of a failure, as `GET /v1/failed-events` gives it.
    cause: Option<String>,
    /// A store's id. It gives one event that has it, whatever the other filters say.
    pub transaction: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct EventList {
    items: Vec<EventBody>,
    /// Pass it as `after` for the next page.
    #[schema(required)]
    next: Option<String>,
    /// Of all pages. Null where counting would take long.
    total: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct OfCause {
    /// As `GET /v1/failed-events` gives it.
    pub cause: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = FailureGroup)]
pub(crate) struct FailureBody {
    reason: String,
    cause: String,
    events: i64,
    last_failed_at: Timestamp,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Only {
    Failed,
    Flagged,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Queued {
    queued: usize,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
pub(crate) struct EventBody {
    id: String,
    r#type: String,
    pub environment: Option<&'static str>,
    user_ids: Vec<String>,
    /// Null if the event's own stamp was missing or not believable.
    generated_at: Option<Timestamp>,
    received_at: Timestamp,
    /// `pending`, `processed`, `skipped`, `retried` or `failed`.
    status: &'static str,
    reason: Option<&'static str>,
    detail: Option<String>,
    attempts: i64,
    duplicates: i64,
    flags: Vec<&'static str>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = EventDetail)]
pub(crate) struct EventDetailBody {
    #[serde(flatten)]
    pub event: EventBody,
    /// As it was first received.
    body: Option<String>,
    /// What it did to a recovery case, or `no eligible recovery case`.
    recovery: String,
    /// The first 50.
    redeliveries: Vec<RedeliveryBody>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Redelivery)]
struct RedeliveryBody {
    received_at: Timestamp,
    /// Null if it was the same body again.
    differing_body: Option<String>,
}

impl From<EventRecord> for EventBody {
    fn from(record: EventRecord) -> Self {
        Self {
            id: record.id.0,
            r#type: record.type_name,
            environment: record.fact.environment().map(Into::into),
            user_ids: record.fact.parties().flatten().map(ToString::to_string).collect(),
            generated_at: record.fact.at.map(Timestamp),
            received_at: Timestamp(record.received_at),
            status: record.outcome.name(),
            reason: record.outcome.reason(),
            detail: record.outcome.detail().map(Into::into),
            attempts: record.attempts,
            duplicates: record.duplicates,
            flags: record.flags.into_iter().map(Into::into).collect(),
        }
    }
}

impl EventDetailBody {
    fn new(detail: EventDetail, recovery: String) -> Self {
        let text = |body: Vec<u8>| String::from_utf8_lossy(&body).into_owned();
        let redeliveries = detail.redeliveries.into_iter().map(|again| RedeliveryBody {
            received_at: Timestamp(again.received_at),
            differing_body: again.differing_body.map(text),
        });
        Self {
            event: detail.record.into(),
            body: detail.body.map(text),
            redeliveries: redeliveries.collect(),
            recovery,
        }
    }
}
