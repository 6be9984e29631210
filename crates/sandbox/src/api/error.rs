//! RevenueCat's error answers.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Permission;
use crate::ActionError;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("{message}")]
    Parameter { param: &'static str, message: String },
    #[error("{0}")]
    InvalidRequest(String),
    #[error("Invalid API key.")]
    WrongKey,
    #[error("You're trying to use a legacy API key to access API v2.")]
    LegacyKey,
    #[error("The API key needs at least the {0} permission defined")]
    MissingPermission(Permission),
    #[error("Could not find {0}")]
    Missing(&'static str),
    #[error("A customer with this id already exists")]
    CustomerExists,
    #[error("Idempotency key already used with a different request")]
    KeyReused,
    #[error("{message}")]
    Unprocessable { param: &'static str, message: String },
    #[error("Another request is changing this resource")]
    Locked { backoff_ms: u32 },
    #[error("Rate limit exceeded")]
    RateLimited { retry_after_seconds: u32 },
    #[error("There was an internal server error")]
    Server(u16),
}

impl ApiError {
    pub fn parameter(param: &'static str, message: impl ToString) -> Self {
        Self::Parameter { param, message: message.to_string() }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status_and_type().0).expect("every status here has three digits")
    }

    pub fn v2_body(&self) -> Value {
        let kind = self.status_and_type().1;
        let mut body = json!({
            "object": "error",
            "type": kind,
            "message": self.to_string(),
            "retryable": matches!(self, Self::Locked { .. } | Self::RateLimited { .. } | Self::Server(_)),
            "doc_url": format!("https://errors.rev.cat/{}", kind.replace('_', "-")),
        });
        match self {
            Self::Parameter { param, .. } | Self::Unprocessable { param, .. } => body["param"] = json!(param),
            Self::Locked { backoff_ms } => body["backoff_ms"] = json!(backoff_ms),
            Self::RateLimited { retry_after_seconds } => {
                body["backoff_ms"] = json!(u64::from(*retry_after_seconds) * 1000)
            }
            _ => {}
        }
        body
    }

    pub fn v1_body(&self) -> Value {
        let code = match self {
            Self::WrongKey => 7225,
            Self::Parameter { .. } | Self::InvalidRequest(_) => 7226,
            _ => 7110,
        };
        json!({ "code": code, "message": self.to_string() })
    }

    fn status_and_type(&self) -> (u16, &'static str) {
        match self {
            Self::Parameter { .. } => (400, "parameter_error"),
            Self::InvalidRequest(_) => (400, "invalid_request"),
            Self::WrongKey | Self::LegacyKey => (401, "authentication_error"),
            Self::MissingPermission(_) => (403, "authorization_error"),
            Self::Missing(_) => (404, "resource_missing"),
            Self::CustomerExists => (409, "resource_already_exists"),
            Self::KeyReused => (409, "idempotency_error"),
            Self::Unprocessable { .. } => (422, "unprocessable_entity_error"),
            Self::Locked { .. } => (423, "resource_locked_error"),
            Self::RateLimited { .. } => (429, "rate_limit_error"),
            Self::Server(status) => (*status, "server_error"),
        }
    }
}

impl From<ActionError> for ApiError {
    fn from(error: ActionError) -> Self {
        let message = error.to_string();
        match error {
            ActionError::UnknownCustomer(_) => Self::Missing("customer"),
            ActionError::NotGranted(_) => Self::Missing("a granted entitlement"),
            ActionError::InvalidUserId(_) => Self::parameter("id", message),
            ActionError::ZeroLength => Self::parameter("expires_at", "expires_at must be in the future"),
            ActionError::UnknownCurrency(_) => Self::parameter("adjustments", message),
            ActionError::NotEnough { .. } | ActionError::BalanceTooHigh(_) => {
                Self::Unprocessable { param: "adjustments", message }
            }
            _ => Self::InvalidRequest(message),
        }
    }
}
