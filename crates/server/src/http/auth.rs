//! Extractors that give the app only to a request with the right key.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::app::{App, Role};
use crate::problem::{Problem, ProblemKind};

/// The app, for a request that carries the API key or the admin key.
pub(crate) struct Api(pub Arc<App>);

/// The app, for a request that carries the admin key.
pub(crate) struct Admin(pub Arc<App>);

impl FromRequestParts<Arc<App>> for Api {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        app.credentials.role(&parts.headers).inspect_err(|&cause| app.count_rejection(cause))?;
        Ok(Self(app.clone()))
    }
}

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        match app.credentials.role(&parts.headers).inspect_err(|&cause| app.count_rejection(cause))? {
            Role::Admin => Ok(Self(app.clone())),
            Role::Api => Err(ProblemKind::AdminKeyRequired.into()),
        }
    }
}
