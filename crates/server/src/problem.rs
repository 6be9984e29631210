//! Errors as `application/problem+json` (RFC 9457).

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use steadycat_revenuecat::api::ApiError;
use utoipa::ToSchema;

/// Each has its own stable `type`, made from its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum ProblemKind {
    NotJson,
    NestedTooDeep,
    NoEvent,
    NoEventId,
    NoEventType,
    IncompleteBody,
    InvalidParameter,
    InvalidBody,
    InvalidAmount,
    NoIdempotencyKey,
    WrongAuthorization,
    MissingSignature,
    MalformedSignature,
    WrongSignature,
    ExpiredSignature,
    WrongKey,
    UnknownProvider,
    AdminKeyRequired,
    OverLimit,
    UnknownRoute,
    UnknownCustomer,
    UnknownEvent,
    UnknownTransaction,
    UnknownHold,
    UnknownEndpoint,
    UnknownMessage,
    UnknownTemplate,
    UnknownCampaign,
    ForgedRequest,
    MethodNotAllowed,
    SlowClient,
    WebhooksOnly,
    KeyReused,
    CampaignInFile,
    CampaignChanged,
    HoldLapsed,
    HoldClosed,
    CursorPruned,
    BodyTooLarge,
    UnknownEntitlement,
    NotGranted,
    UnknownCurrency,
    MixedCurrencies,
    NotEnough,
    BalanceOverflow,
    MoreThanHeld,
    TooManyHolds,
    DamagedState,
    NotSent,
    RevenuecatRefused,
    RevenuecatUnavailable,
    RevenuecatRateLimited,
    DatabaseUnavailable,
    QueueFull,
    TooManyUploads,
}

impl ProblemKind {
    pub fn describe(self) -> (u16, &'static str) {
        match self {
            Self::NotJson => (400, "The body is not JSON"),
            Self::NestedTooDeep => (400, "The body is nested too deeply"),
            Self::NoEvent => (400, "The body has no event"),
            Self::NoEventId => (400, "The event has no id"),
            Self::NoEventType => (400, "The event has no type"),
            Self::IncompleteBody => (400, "The body did not arrive whole"),
            Self::InvalidParameter => (400, "A parameter is not valid"),
            Self::InvalidBody => (400, "The body is not what this route takes"),
            Self::InvalidAmount => (400, "An amount must be a whole number other than zero"),
            Self::NoIdempotencyKey => (400, "Send an Idempotency-Key header of 1 to 255 ASCII characters"),
            Self::WrongAuthorization => (401, "The Authorization header is not the configured value"),
            Self::MissingSignature => (401, "The X-RevenueCat-Webhook-Signature header is missing"),
            Self::MalformedSignature => (401, "The signature is malformed"),
            Self::WrongSignature => (401, "The signature is wrong"),
            Self::ExpiredSignature => (401, "The signature is not recent"),
            Self::WrongKey => (401, "Send a valid key as `Authorization: Bearer KEY`"),
            Self::UnknownProvider => (401, "The request is not from the mail provider in the settings"),
            Self::AdminKeyRequired => (403, "This needs a key with another role"),
            Self::OverLimit => (403, "The amount is above this key's limit"),
            Self::UnknownRoute => (404, "There is no such route"),
            Self::UnknownCustomer => (404, "No customer has this id"),
            Self::UnknownEvent => (404, "No event has this id"),
            Self::UnknownTransaction => (404, "This customer has no such transaction"),
            Self::UnknownHold => (404, "This customer has no such hold"),
            Self::UnknownEndpoint => (404, "No endpoint has this name"),
            Self::UnknownMessage => (404, "This customer has no such in-app message"),
            Self::UnknownTemplate => (404, "No email template has this name"),
            Self::UnknownCampaign => (404, "No kind of case has this name"),
            Self::ForgedRequest => (403, "The form is out of date, or came from another site"),
            Self::MethodNotAllowed => (405, "The route does not take this method"),
            Self::SlowClient => (408, "The body took too long to arrive"),
            Self::WebhooksOnly => (409, "The server has no RevenueCat key"),
            Self::KeyReused => (409, "The Idempotency-Key was used for another request"),
            Self::CampaignInFile => (409, "The settings file defines this campaign, so it can be changed only there"),
            Self::CampaignChanged => (409, "The campaign has changed since this version"),
            Self::HoldLapsed => (409, "The hold has lapsed"),
            Self::HoldClosed => (409, "The hold has been released, or settled for other amounts"),
            Self::CursorPruned => (410, "The cursor is older than the feed"),
            Self::BodyTooLarge => (413, "The body is larger than 1 MiB"),
            Self::UnknownEntitlement => (422, "RevenueCat has no such entitlement"),
            Self::NotGranted => (409, "The access is not from a grant that can be revoked here"),
            Self::UnknownCurrency => (422, "The currency is unknown"),
            Self::MixedCurrencies => (422, "The currencies are not all kept in one place"),
            Self::NotEnough => (422, "The balance is not enough"),
            Self::BalanceOverflow => (422, "The balance would be too large"),
            Self::MoreThanHeld => (422, "The amount is more than was held"),
            Self::TooManyHolds => (422, "The customer has too many open holds"),
            Self::DamagedState => (500, "Stored state cannot be read"),
            Self::NotSent => (422, "The test message was not sent"),
            Self::RevenuecatRefused => (502, "RevenueCat refused the server's call"),
            Self::RevenuecatUnavailable => (503, "RevenueCat is unavailable; try again"),
            Self::RevenuecatRateLimited => (503, "RevenueCat's rate limit is used up; try again"),
            Self::DatabaseUnavailable => (503, "The database is unavailable; try again"),
            Self::TooManyUploads => (503, "Too many large bodies are arriving; try again"),
            Self::QueueFull => (503, "Too many requests are waiting for the database; try again"),
        }
    }

    pub fn because(self, detail: impl ToString) -> Problem {
        Problem { detail: Some(detail.to_string()), ..self.into() }
    }
}

#[derive(Debug)]
pub(crate) struct Problem {
    pub cause: ProblemKind,
    pub detail: Option<String>,
    retry_after: Option<Duration>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub(crate) struct ProblemBody {
    /// Stable, and different for each cause.
    #[schema(example = "urn:steadycat:problem:no-event-id")]
    r#type: String,
    title: &'static str,
    status: u16,
    detail: String,
}

impl From<ProblemKind> for Problem {
    fn from(cause: ProblemKind) -> Self {
        Self { cause, detail: None, retry_after: None }
    }
}

impl From<steadycat_engine::Error> for Problem {
    fn from(error: steadycat_engine::Error) -> Self {
        tracing::error!(%error, "a request failed");
        match error {
            steadycat_engine::Error::DamagedState => ProblemKind::DamagedState.because(error),
            // The database's own words stay in the log: some routes need no key.
            _ => ProblemKind::DatabaseUnavailable.into(),
        }
    }
}

impl From<steadycat_readback::Error> for Problem {
    fn from(error: steadycat_readback::Error) -> Self {
        use steadycat_readback::Error::{Api, Engine};
        match error {
            Engine(error) => error.into(),
            Api(ApiError::RateLimited { retry_after }) => {
                Self { retry_after: Some(retry_after), ..ProblemKind::RevenuecatRateLimited.into() }
            }
            Api(ApiError::Locked { backoff }) => {
                Self { retry_after: Some(backoff), ..ProblemKind::RevenuecatUnavailable.because(error) }
            }
            Api(ApiError::Unavailable(_)) => ProblemKind::RevenuecatUnavailable.because(error),
            Api(_) => ProblemKind::RevenuecatRefused.because(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, title) = self.cause.describe();
        let r#type = format!("urn:steadycat:problem:{}", self.cause);
        let body = ProblemBody { r#type, title, status, detail: self.detail.unwrap_or_else(|| title.to_owned()) };
        let code = StatusCode::from_u16(status).expect("every cause has a valid status");
        let mut response = (code, [(header::CONTENT_TYPE, "application/problem+json")], Json(body)).into_response();
        if self.cause == ProblemKind::WrongKey {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(wait) = self.retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        }
        response
    }
}
