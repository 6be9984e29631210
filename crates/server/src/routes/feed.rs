use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use steadycat_engine::{BadCursor, DeadLetter, Replay};
use utoipa::{IntoParams, ToSchema};

use super::shapes::{List, Paging, page_size};
use crate::app::App;
use crate::bodies::CustomerBody;
use crate::http::auth::{Admin, Api, Support};
use crate::http::extract::{Path, Query};
use crate::problem::{Problem, ProblemKind};

/// Follow changes
///
/// Each item is a customer's whole state in one environment: store it if its `version` is higher than yours. Keep
/// `next`. You have caught up when it equals `after`.
#[utoipa::path(
    get, path = "/v1/changes", tag = "feed", security(("api_key" = [])), params(FeedQuery),
    responses((status = OK, body = ChangesBody, description = "A page of customers")),
)]
pub(crate) async fn list_changes(Api(app): Api, Query(query): Query<FeedQuery>) -> Result<Json<ChangesBody>, Problem> {
    let after = query.after.filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse()).transpose()?;
    let page = app.look_up(move |engine| engine.queries().changes(after, page_size(query.limit))).await?;
    if let Err(BadCursor::Restored { unnoticed: Some(version) }) = page {
        app.update(move |engine| engine.upkeep().recover_from_restore_since(version)).await?;
    }
    let page = page?;
    Ok(Json(ChangesBody { items: page.items.into_iter().map(Into::into).collect(), next: page.next.to_string() }))
}

/// List the endpoints that changes are pushed to
#[utoipa::path(
    get, path = "/v1/endpoints", tag = "feed", security(("admin_key" = [])),
    responses((status = OK, body = List<EndpointBody>, description = "Every endpoint")),
)]
pub(crate) async fn list_endpoints(Support(app): Support) -> Result<Json<List<EndpointBody>>, Problem> {
    let mut items = Vec::new();
    for (name, endpoint) in &app.endpoints {
        let wanted = name.clone();
        let status = app.query(move |engine| engine.jobs().endpoint_status(&wanted)).await?;
        let (behind, retrying, dead_letters) = (status.behind, status.retrying, status.dead_letters);
        items.push(EndpointBody { name: name.clone(), origin: endpoint.origin(), behind, retrying, dead_letters });
    }
    Ok(Json(List { items, next: None }))
}

/// List what an endpoint never accepted
#[utoipa::path(
    get, path = "/v1/endpoints/{name}/dead-letters", tag = "feed", security(("admin_key" = [])),
    params(("name" = String, Path), Paging),
    responses((status = OK, body = List<DeadLetterBody>, description = "A page of dead letters")),
)]
pub(crate) async fn list_dead_letters(
    Support(app): Support,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<DeadLetterBody>>, Problem> {
    require_endpoint(&app, &name)?;
    let letters = app.query(move |engine| engine.jobs().dead_letters(&name, paging.after, paging.limit())).await?;
    Ok(Json(paging.list(letters, |letter| letter.cursor)))
}

/// Send an endpoint its dead letters again, or every customer
#[utoipa::path(
    post, path = "/v1/endpoints/{name}/replay", tag = "feed", security(("admin_key" = [])),
    params(("name" = String, Path), ReplayQuery),
    responses((status = ACCEPTED, description = "They are queued, with their current states")),
)]
pub(crate) async fn replay_endpoint(
    Admin(app): Admin,
    Path(name): Path<String>,
    Query(query): Query<ReplayQuery>,
) -> Result<StatusCode, Problem> {
    require_endpoint(&app, &name)?;
    let replay = if query.everyone { Replay::Everyone } else { Replay::DeadLetters };
    app.update(move |engine| engine.jobs().replay(&name, replay)).await.map(|()| StatusCode::ACCEPTED)
}

fn require_endpoint(app: &App, name: &str) -> Result<(), ProblemKind> {
    app.endpoints.contains_key(name).then_some(()).ok_or(ProblemKind::UnknownEndpoint)
}

impl From<BadCursor> for Problem {
    fn from(cursor: BadCursor) -> Self {
        if cursor == BadCursor::Unknown { ProblemKind::InvalidParameter } else { ProblemKind::CursorPruned }
            .because(cursor)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct FeedQuery {
    /// The `next` of the page before. Leave it out to start from the beginning.
    after: Option<String>,
    /// At most 1000; 100 by default.
    limit: Option<usize>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ReplayQuery {
    /// Send every customer, as to fill a new copy.
    #[serde(default)]
    everyone: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Changes)]
pub(crate) struct ChangesBody {
    items: Vec<CustomerBody>,
    /// Pass it as `after` for the next page.
    next: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Endpoint)]
pub(crate) struct EndpointBody {
    pub name: String,
    origin: String,
    /// Changes not yet tried.
    behind: i64,
    retrying: i64,
    dead_letters: i64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeadLetter)]
pub(crate) struct DeadLetterBody {
    /// Null if the customer has since been merged into another.
    customer: Option<String>,
    environment: &'static str,
    attempts: i64,
    cause: String,
}

impl From<DeadLetter> for DeadLetterBody {
    fn from(DeadLetter { customer, environment, attempts, cause, .. }: DeadLetter) -> Self {
        Self { customer: customer.map(|id| id.to_string()), environment: environment.into(), attempts, cause }
    }
}
