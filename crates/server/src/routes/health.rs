use std::sync::Arc;

use axum::extract::State;

use crate::app::App;
use crate::problem::Problem;

/// Liveness
#[utoipa::path(get, path = "/healthz", tag = "health", responses((status = OK, body = str, description = "The process runs")))]
pub(crate) async fn check_health() -> &'static str {
    "ok"
}

/// Readiness
#[utoipa::path(get, path = "/readyz", tag = "health", responses((status = OK, body = str, description = "The database answers")))]
pub(crate) async fn check_readiness(State(app): State<Arc<App>>) -> Result<&'static str, Problem> {
    app.ping().await.map(|()| "ok")
}
