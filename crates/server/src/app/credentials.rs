//! Who may call what. Every comparison with a secret takes constant time.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use steadycat_core::Time;
use steadycat_revenuecat::signature::{self, SignatureError, SigningSecret};
use subtle::ConstantTimeEq;

use crate::problem::{Problem, ProblemKind};
use crate::settings::{Settings, SettingsError};

pub(crate) struct Credentials {
    signing_secret: Option<SigningSecret>,
    authorization: Option<SecretString>,
    api_key: SecretString,
    admin_key: SecretString,
}

impl Credentials {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        settings.require_credentials()?;
        Ok(Self {
            signing_secret: settings.webhook_secret.as_ref().map(|secret| SigningSecret::new(secret.expose_secret())),
            authorization: settings.webhook_authorization.clone(),
            api_key: settings.api_key.clone().expect("it was just required"),
            admin_key: settings.admin_key.clone().expect("it was just required"),
        })
    }

    /// The checks of a webhook that need no body, so that a stranger's is never read.
    pub fn check_webhook_head(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let given = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        if self.authorization.as_ref().is_some_and(|expected| !is(given, expected)) {
            return Err(ProblemKind::WrongAuthorization.into());
        }
        if self.signing_secret.is_some() && !headers.contains_key(signature::HEADER) {
            return Err(ProblemKind::MissingSignature.into());
        }
        Ok(())
    }

    pub fn check_webhook_body(&self, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), Problem> {
        let Some(secret) = &self.signing_secret else { return Ok(()) };
        let header = headers.get(signature::HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default();
        secret.verify(header, body, now.seconds()).map_err(|error| match error {
            SignatureError::Malformed => ProblemKind::MalformedSignature.because(error),
            SignatureError::Mismatch => ProblemKind::WrongSignature.because(error),
            SignatureError::Expired => ProblemKind::ExpiredSignature.because(error),
        })
    }

    pub fn is_admin(&self, headers: &HeaderMap) -> bool {
        matches!(self.role(headers), Ok(Role::Admin))
    }

    pub fn is_admin_key(&self, given: &str) -> bool {
        is(given.trim().as_bytes(), &self.admin_key)
    }

    /// A digest that changes with the admin key, so that a new key ends every session.
    pub fn seal(&self, purpose: &str, token: &str) -> String {
        let parts = [purpose, token, self.admin_key.expose_secret()];
        hex::encode(Sha256::digest(parts.join("\0")))
    }

    pub fn role(&self, headers: &HeaderMap) -> Result<Role, ProblemKind> {
        let value = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        match value.split_at_checked("bearer ".len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")) {
            Some((_, key)) if is(key.trim_ascii(), &self.admin_key) => Ok(Role::Admin),
            Some((_, key)) if is(key.trim_ascii(), &self.api_key) => Ok(Role::Api),
            _ => Err(ProblemKind::WrongKey),
        }
    }
}

fn is(given: &[u8], secret: &SecretString) -> bool {
    given.ct_eq(secret.expose_secret().as_bytes()).into()
}

pub(crate) enum Role {
    Api,
    Admin,
}
