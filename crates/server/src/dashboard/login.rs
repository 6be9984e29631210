//! Signing in with a key.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::http::header::{COOKIE, HOST, ORIGIN, REFERER, RETRY_AFTER, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use minijinja::context;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;

use super::render::{Failure, render};
use super::sessions::{ATTEMPT_WINDOW, LIFETIME, Pass};
use crate::app::{App, Caller, Right};
use crate::http::auth::Authorized;
use crate::http::extract::{Path, Query, read_body};
use crate::problem::{Problem, ProblemKind};

const COOKIE_NAME: &str = "steadycat_session";

/// Someone who is signed in, or who reads a page with a key in a header.
pub(super) struct Operator {
    pub app: Arc<App>,
    pub caller: Arc<Caller>,
    pub actor: String,
    pub token: String,
    pub uri: Uri,
}

impl Operator {
    /// What a handler of the API takes, if their key has the right to call it.
    pub fn may<T: Authorized>(&self) -> Result<T, Problem> {
        T::authorize(&self.app, &self.caller)
    }

    /// Every form carries it.
    pub fn has_issued(&self, csrf_token: &str) -> bool {
        csrf_token.as_bytes().ct_eq(self.csrf_token().as_bytes()).into()
    }

    pub fn csrf_token(&self) -> String {
        self.caller.seal("form", &self.token)
    }

    /// Returns the status that the API would have answered with. An empty `subject` is none.
    pub async fn audit(&self, action: &str, subject: &str, done: &Result<(), Problem>) -> StatusCode {
        let refusal = done.as_ref().err().and_then(|problem| StatusCode::from_u16(problem.cause.describe().0).ok());
        let status = refusal.unwrap_or(StatusCode::OK);
        let subject = (!subject.is_empty()).then(|| subject.to_owned());
        self.app.audit(self.actor.clone(), action.into(), subject, status).await;
        status
    }
}

impl FromRequestParts<Arc<App>> for Operator {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let cookies = parts.headers.get_all(COOKIE).iter().flat_map(|line| line.to_str()).flat_map(Cookie::split_parse);
        let token =
            cookies.flatten().find(|it| it.name() == COOKIE_NAME).map(|it| it.value().to_owned()).unwrap_or_default();
        let is_get = parts.method == Method::GET;
        let holder = match app.caller(&parts.headers).await.ok().filter(|caller| is_get && may_sign_in(caller)) {
            Some(caller) => Some((caller.clone(), caller.name.clone())),
            None => {
                let (source, token) = (app.clone(), token.clone());
                let holder = app.query(move |_| source.holder_of_pass(Pass::Session, &token)).await;
                holder.map_err(|problem| Failure(problem).into_response())?
            }
        };
        let (caller, actor) = holder.ok_or_else(|| to_sign_in(parts).into_response())?;
        Ok(Self { app: app.clone(), caller, actor, token, uri: parts.uri.clone() })
    }
}

/// After a form, it leads back to the page that the form was on.
fn to_sign_in(parts: &Parts) -> Redirect {
    let is_form = parts.method != Method::GET;
    let referrer = parts.headers.get(REFERER).and_then(|url| Uri::try_from(url.as_bytes()).ok());
    let page = if is_form { referrer.as_ref() } else { Some(&parts.uri) };
    let next =
        page.and_then(Uri::path_and_query).map(|it| it.as_str()).filter(|&next| !["/", "/actions"].contains(&next));
    let query =
        serde_urlencoded::to_string([("next", next), ("dropped", is_form.then_some("true"))]).unwrap_or_default();
    Redirect::to(format!("/login?{query}").trim_end_matches('?'))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Form {
    key: String,
    next: String,
    /// An action was sent after the session had ended.
    dropped: bool,
}

pub(super) async fn ask(State(app): State<Arc<App>>, Query(form): Query<Form>) -> Response {
    page(&app, &form, form.dropped.then_some("Your session had ended, so that was not done. Sign in, and do it again."))
}

pub(super) async fn sign_in(State(app): State<Arc<App>>, headers: HeaderMap, body: Body) -> Result<Response, Failure> {
    let form: Form = read_form(&headers, body).await?;
    if let Some(caller) = app.holder_of(form.key.trim().as_bytes()).await?.filter(|caller| may_sign_in(caller)) {
        return open_session(app, caller, &headers, &form.next).await;
    }
    let source = app.clone();
    let page = page(&app, &form, Some("That key does not open the dashboard."));
    if app.update(move |_| source.note_wrong_key()).await? {
        return Ok((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, ATTEMPT_WINDOW.as_secs())], page).into_response());
    }
    app.audit("unknown".into(), "sign_in".into(), None, StatusCode::UNAUTHORIZED).await;
    Ok((StatusCode::UNAUTHORIZED, page).into_response())
}

fn may_sign_in(caller: &Caller) -> bool {
    caller.has(Right::SeeOverview)
}

/// It blocks.
pub(crate) fn sign_in_path(app: &App) -> steadycat_engine::Result<String> {
    app.issue(Pass::Ticket, &app.keyring.owner).map(|(ticket, _)| format!("/login/{ticket}"))
}

pub(super) async fn redeem(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Path(ticket): Path<String>,
) -> Result<Response, Failure> {
    let source = app.clone();
    let redeem = move |_: &_| {
        let is_valid = source.holder_of_pass(Pass::Ticket, &ticket)?.is_some();
        Ok(is_valid && source.revoke(Pass::Ticket, &source.keyring.owner, &ticket)?)
    };
    if app.update(redeem).await? {
        open_session(app.clone(), app.keyring.owner.clone(), &headers, "/").await
    } else {
        Ok(Redirect::to("/").into_response())
    }
}

pub(super) async fn read_form<T: DeserializeOwned>(headers: &HeaderMap, body: Body) -> Result<T, Problem> {
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
        return Err(ProblemKind::ForgedRequest.into());
    }
    serde_urlencoded::from_bytes(&read_body(body).await?).map_err(|error| ProblemKind::InvalidBody.because(error))
}

/// `path` if it stays on this server, and otherwise the first page.
pub(super) fn local(path: &str) -> &str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

async fn open_session(
    app: Arc<App>,
    caller: Arc<Caller>,
    headers: &HeaderMap,
    next: &str,
) -> Result<Response, Failure> {
    let source = app.clone();
    let (token, actor) = app.update(move |_| source.issue(Pass::Session, &caller)).await?;
    app.audit(actor, "sign_in".into(), None, StatusCode::OK).await;
    let cookie = Cookie::build((COOKIE_NAME, token))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(!is_plain_http(headers))
        .max_age(LIFETIME.try_into().unwrap_or_default());
    Ok(([(SET_COOKIE, cookie.to_string())], Redirect::to(local(next))).into_response())
}

/// A browser would drop a `Secure` cookie then. TLS ends at a proxy, so only the browser's own word can tell.
fn is_plain_http(headers: &HeaderMap) -> bool {
    let starts = |name, prefix: &str| headers.get(name).map(|value| value.as_bytes().starts_with(prefix.as_bytes()));
    starts(ORIGIN, "http://")
        .unwrap_or(starts(HOST, "127.0.0.1:") == Some(true) && !headers.contains_key("x-forwarded-proto"))
}

fn page(app: &App, form: &Form, error: Option<&str>) -> Response {
    render("login.html", context! { banner => app.operations.banner.clone(), next => form.next.clone(), error })
}
