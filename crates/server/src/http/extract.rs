//! Reads a request's parts, answering with a problem where axum would answer in plain text.

use axum::body::{Body, HttpBody};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use steadycat_revenuecat::webhook::MAX_BODY_BYTES;

use crate::http::listener::CLIENT_TIMEOUT;
use crate::problem::{Problem, ProblemKind};

pub(crate) struct Path<T>(pub T);
pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| ProblemKind::InvalidParameter.because(rejection.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| ProblemKind::InvalidParameter.because(rejection.body_text()))
    }
}

pub(crate) async fn read_body(body: Body) -> Result<Bytes, Problem> {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(ProblemKind::BodyTooLarge.into());
    }
    match tokio::time::timeout(CLIENT_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(ProblemKind::BodyTooLarge.into()),
        Ok(Err(_)) => Err(ProblemKind::IncompleteBody.into()),
        Err(_) => Err(ProblemKind::SlowClient.into()),
    }
}

pub(crate) async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    let parsed = serde_json::from_slice(&read_body(body).await?);
    parsed.map_err(|error| if error.is_data() { ProblemKind::InvalidBody } else { ProblemKind::NotJson }.because(error))
}
