//! The pages behind the link at the foot of a message.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use steadycat_channels::UnsubscribePage;

use crate::app::App;
use crate::http::extract::Path;
use crate::messenger::Unsubscription;
use crate::problem::Problem;

/// Ask whether to unsubscribe
///
/// Mail scanners open links, so this changes nothing.
#[utoipa::path(
    get, path = "/unsubscribe/{token}", tag = "recovery", params(("token" = String, Path)),
    responses((status = OK, content_type = "text/html", body = str), (status = NOT_FOUND, content_type = "text/html", body = str)),
)]
pub(crate) async fn ask_to_unsubscribe(State(app): State<Arc<App>>, Path(token): Path<String>) -> Response {
    page(&app, Unsubscription::from_token(&token, &app.unsubscribe_key).map(|_| UnsubscribePage::Ask))
}

/// Unsubscribe with one click (RFC 8058)
#[utoipa::path(
    post, path = "/unsubscribe/{token}", tag = "recovery", params(("token" = String, Path)),
    responses((status = OK, content_type = "text/html", body = str), (status = NOT_FOUND, content_type = "text/html", body = str)),
)]
pub(crate) async fn unsubscribe(State(app): State<Arc<App>>, Path(token): Path<String>) -> Result<Response, Problem> {
    let Some(Unsubscription { keys, case_id }) = Unsubscription::from_token(&token, &app.unsubscribe_key) else {
        return Ok(page(&app, None));
    };
    app.update(move |engine| engine.recovery().unsubscribe(&keys, case_id.as_deref())).await?;
    Ok(page(&app, Some(UnsubscribePage::Done)))
}

pub(crate) fn page(app: &App, page: Option<UnsubscribePage>) -> Response {
    let headers = [
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
        ),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let status = if page.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    (status, headers, Html(page.unwrap_or(UnsubscribePage::InvalidLink).html(&app.messenger.voice.brand.app_name)))
        .into_response()
}
