//! The dashboard: pages with no script, made from what the admin API's own handlers answer.

mod actions;
mod editor;
mod login;
mod lost;
mod pages;
mod render;
mod sessions;

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{Redirect, Response};
use axum::routing::get;

pub(crate) use self::login::sign_in_path;
pub(crate) use self::lost::unknown_address;
use crate::app::App;

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; frame-src 'self'; form-action 'self'; \
    base-uri 'none'; frame-ancestors 'none'";

pub(crate) fn router() -> Router<Arc<App>> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(pages::overview))
        .route("/customers", get(pages::customers))
        .route("/customers.csv", get(pages::customers_csv))
        .route("/cases", get(pages::cases))
        .route("/customer", get(pages::customer))
        .route("/events", get(pages::events))
        .route("/event", get(pages::event))
        .route("/recovery", get(pages::recovery))
        .route("/recovery/cases.csv", get(pages::cases_csv))
        .route("/campaigns", get(pages::campaigns))
        .route("/campaign", get(editor::open).post(editor::submit))
        .route("/suppressions", get(pages::suppressions))
        .route("/templates", get(pages::templates))
        .route("/templates/{name}/email", get(pages::email))
        .route("/reconciliation", get(pages::reconciliation))
        .route("/audit", get(pages::audit))
        .route("/actions", get(async || Redirect::to("/")).post(actions::act))
        .route("/login", get(login::ask).post(login::sign_in))
        .route("/login/{ticket}", get(login::redeem))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("../../dashboard/style.css")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../../dashboard/icon.svg")))
        .layer(axum::middleware::map_response(harden))
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
