//! An address that leads nowhere. A program gets a problem, and a person gets a page.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Redirect, Response};

use super::harden;
use super::login::local;
use super::render::Failure;
use crate::app::App;
use crate::problem::{Problem, ProblemKind};
use crate::routes::unsubscribe;

pub(crate) async fn unknown_address(State(app): State<Arc<App>>, uri: Uri, headers: HeaderMap) -> Response {
    let (path, problem) = (uri.path(), Problem::from(ProblemKind::UnknownRoute));
    let trimmed = path.trim_end_matches('/');
    let is_unsubscribing = trimmed == "/unsubscribe" || path.starts_with("/unsubscribe/");
    if !is_unsubscribing && (!is_from_browser(&headers) || path.starts_with("/v1/")) {
        problem.into_response()
    } else if trimmed != path && trimmed != "/unsubscribe" {
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Redirect::temporary(local(&format!("{trimmed}{query}"))).into_response()
    } else if is_unsubscribing {
        unsubscribe::page(&app, None)
    } else {
        harden(Failure(problem).into_response()).await
    }
}

pub(super) fn is_from_browser(headers: &HeaderMap) -> bool {
    headers.get(ACCEPT).and_then(|kinds| kinds.to_str().ok()).is_some_and(|kinds| kinds.contains("text/html"))
}
