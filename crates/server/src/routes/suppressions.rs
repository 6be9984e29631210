//! Who must not be contacted.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_channels::{ApnsToken, EmailAddress, Feedback, FeedbackError, FeedbackSource, Harm};
use steadycat_core::{Time, UserId};
use steadycat_engine::{Engine, Suppressed, Suppressible, Suppression, SuppressionKey};
use utoipa::{IntoParams, ToSchema};

use super::shapes::{List, page_size};
use crate::app::App;
use crate::bodies::Timestamp;
use crate::http::auth::{Api, Support};
use crate::http::extract::{Query, read_body, read_json};
use crate::problem::{Problem, ProblemKind};

/// List who must not be contacted, newest first
#[utoipa::path(
    get, path = "/v1/suppressions", tag = "recovery", security(("admin_key" = [])), params(SuppressionQuery),
    responses((status = OK, body = List<ListedSuppression>, description = "A page, or all that match `q`")),
)]
pub(crate) async fn list_suppressions(
    Support(app): Support,
    Query(SuppressionQuery { q, after, limit }): Query<SuppressionQuery>,
) -> Result<Json<List<ListedSuppression>>, Problem> {
    if let Some(text) = q.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
        let (address, user) = (text.parse::<EmailAddress>().ok().map(|it| it.normalized()), UserId::new(text));
        let found = app.query(move |engine| engine.recovery().suppressions_of(address.as_deref(), user.as_ref()));
        return Ok(Json(List { items: found.await?.into_iter().map(Into::into).collect(), next: None }));
    }
    let before = after.as_deref().map(parse_cursor).transpose()?;
    let limit = page_size(limit);
    let page =
        move |engine: &Engine| engine.recovery().suppressions(before.as_ref().map(|(at, key)| (*at, &**key)), limit);
    let page = app.query(page).await?;
    let next = page.get(limit - 1).map(|last| format!("{}.{}", last.at.millis(), last.key.0));
    Ok(Json(List { items: page.into_iter().map(Into::into).collect(), next }))
}

fn parse_cursor(cursor: &str) -> Result<(Time, String), Problem> {
    let parts = cursor.split_once('.').filter(|(_, key)| is_key(key));
    let parsed = parts.and_then(|(at, key)| Some((Time::from_millis(at.parse().ok()?), key.to_owned())));
    parsed.ok_or_else(|| ProblemKind::InvalidParameter.because("The list has no such page."))
}

fn is_key(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Suppress an address, a push token or a customer
#[utoipa::path(
    post, path = "/v1/suppressions", tag = "recovery", security(("api_key" = [])), request_body = SuppressionBody,
    responses((status = NO_CONTENT, description = "Suppressed")),
)]
pub(crate) async fn suppress(Api(app): Api, body: Body) -> Result<StatusCode, Problem> {
    let body: SuppressionBody = read_json(body).await?;
    let (named, reason) = (Named::by(&body)?, body.reason.unwrap_or(SuppressionReason::Manual));
    if named.subjects().is_empty() {
        return Err(nothing_named());
    }
    app.update(move |engine| engine.recovery().suppress(&named.subjects(), reason.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lift a suppression
///
/// An unsubscribe suppresses both the address and the customer, so name both to undo one.
#[utoipa::path(
    post, path = "/v1/suppressions/lift", tag = "recovery", security(("api_key" = [])), request_body = SuppressionBody,
    responses((status = NO_CONTENT, description = "No longer suppressed")),
)]
pub(crate) async fn lift_suppression(Api(app): Api, body: Body) -> Result<StatusCode, Problem> {
    let body: SuppressionBody = read_json(body).await?;
    let named = Named::by(&body)?;
    let by_id = body.id.filter(|id| is_key(id)).map(SuppressionKey);
    let mut keys = named.subjects().into_iter().map(Suppressible::key).collect_vec();
    if keys.is_empty() && by_id.is_none() {
        return Err(nothing_named());
    }
    let lift = move |engine: &Engine| {
        let customer =
            named.user.map(|user| engine.queries().customer(&user, Default::default())).transpose()?.flatten();
        let aliases = customer.iter().flat_map(|view| view.customer.identity.aliases());
        keys.extend(aliases.map(|alias| Suppressible::Customer(alias).key()));
        by_id.iter().try_for_each(|key| engine.recovery().lift_entry(key))?;
        engine.recovery().unsuppress(&keys)
    };
    app.update(lift).await.map(|()| StatusCode::NO_CONTENT)
}

/// Receive a bounce or a complaint from Resend
///
/// It must be signed with `email.resend_secret`. Other events are acknowledged, and change nothing.
#[utoipa::path(
    post, path = "/webhooks/resend", tag = "recovery", request_body = Object,
    responses((status = OK, description = "Any suppression is stored")),
)]
pub(crate) async fn receive_resend(State(app): State<Arc<App>>, headers: HeaderMap, body: Body) -> Result<(), Problem> {
    receive(&app, app.messenger.resend.as_ref(), "email.resend_secret", &headers, body).await
}

/// Receive a bounce or a complaint from Postmark
///
/// It must carry `email.postmark_password` by Basic authentication. Other events are acknowledged, and change nothing.
#[utoipa::path(
    post, path = "/webhooks/postmark", tag = "recovery", request_body = Object,
    responses((status = OK, description = "Any suppression is stored")),
)]
pub(crate) async fn receive_postmark(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), Problem> {
    receive(&app, app.messenger.postmark.as_ref(), "email.postmark_password", &headers, body).await
}

async fn receive(
    app: &App,
    source: Option<&FeedbackSource>,
    setting: &str,
    headers: &HeaderMap,
    body: Body,
) -> Result<(), Problem> {
    let refusal =
        || ProblemKind::UnknownProvider.because(format!("the request does not match {setting}, or that is not set"));
    let source = source.ok_or_else(refusal)?;
    let feedback = source.read(headers, &read_body(body).await?, app.engine.now().seconds());
    let feedback = feedback.map_err(|error| match error {
        FeedbackError::NotAuthentic => refusal(),
        FeedbackError::Malformed(_) => ProblemKind::InvalidBody.because(error),
    })?;
    for Feedback { address, harm } in feedback {
        let reason = match harm {
            Harm::Bounce => SuppressionReason::Bounce,
            Harm::Complaint => SuppressionReason::Complaint,
            Harm::Unsubscribed => SuppressionReason::Unsubscribed,
        };
        app.update(move |engine| {
            engine.recovery().suppress(&[Suppressible::Email(&address.normalized())], reason.into())
        })
        .await?;
    }
    Ok(())
}

fn nothing_named() -> Problem {
    ProblemKind::InvalidBody.because("name an `email`, a `push_token` or a `customer`")
}

/// What a request names, in the forms that are hashed.
struct Named {
    address: Option<String>,
    tokens: Vec<String>,
    user: Option<UserId>,
}

impl Named {
    fn by(body: &SuppressionBody) -> Result<Self, Problem> {
        let address = body.email.as_deref().map(str::parse::<EmailAddress>).transpose();
        let address = address.map_err(|_| ProblemKind::InvalidBody.because("`email` must be one bare address"))?;
        let apns = body.push_token.as_deref().and_then(|token| token.parse::<ApnsToken>().ok());
        Ok(Self {
            address: address.map(|address| address.normalized()),
            tokens: body.push_token.clone().into_iter().chain(apns.map(|token| token.as_str().into())).collect(),
            user: body.customer.as_deref().and_then(UserId::new),
        })
    }

    fn subjects(&self) -> Vec<Suppressible<'_>> {
        let (address, user) =
            (self.address.as_deref().map(Suppressible::Email), self.user.as_ref().map(Suppressible::Customer));
        self.tokens.iter().map(|token| Suppressible::PushToken(token)).chain(address).chain(user).collect()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct SuppressionQuery {
    /// A whole email address or customer id.
    q: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// At most 1000; 100 by default.
    pub limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Suppression)]
pub(crate) struct SuppressionBody {
    email: Option<String>,
    push_token: Option<String>,
    /// Any alias.
    customer: Option<String>,
    /// To lift one by its `id` in the list, with any other that was made together with it.
    id: Option<String>,
    #[schema(inline)]
    reason: Option<SuppressionReason>,
}

#[derive(Clone, Copy, Deserialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum SuppressionReason {
    Bounce,
    Complaint,
    Unsubscribed,
    Manual,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ListedSuppression {
    id: String,
    /// `email` or `customer`. It is `unknown` for a push token, and for an address or id that is not on file.
    kind: &'static str,
    email: Option<String>,
    customer: Option<String>,
    /// `bounce`, `complaint`, `unsubscribed`, `manual` or `unreachable`.
    reason: String,
    at: Timestamp,
}

impl From<Suppression> for ListedSuppression {
    fn from(Suppression { key, reason, at, customer, subject }: Suppression) -> Self {
        let (kind, email) = match subject {
            Suppressed::Email(address) => ("email", Some(address)),
            Suppressed::Customer => ("customer", None),
            Suppressed::Unknown => ("unknown", None),
        };
        Self { id: key.0, kind, email, customer, reason, at: Timestamp(at) }
    }
}
