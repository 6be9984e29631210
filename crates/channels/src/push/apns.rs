//! APNs over HTTP/2, with a provider token.

use std::path::PathBuf;

use jsonwebtoken::errors::Error as SigningError;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use reqwest::{Client, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{ApnsToken, Push, TIME_TO_LIVE_SECONDS, describe, is_identifier, unless_from_gateway};
use crate::SendResult;
use crate::http::{self, Answer};
use crate::setup::{SetupError, invalid, read_setting};

/// Apple refuses a provider token older than an hour, and a new one within 20 minutes of the last.
const TOKEN_LIFE_SECONDS: i64 = 40 * 60;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApnsSettings {
    /// The `.p8` file from Apple's developer site.
    pub key_file: PathBuf,
    pub key_id: String,
    pub team_id: String,
    /// The app's bundle id.
    pub topic: String,
    #[serde(default)]
    pub environment: ApnsEnvironment,
    /// Replaces the environment's origin.
    pub url: Option<Url>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApnsEnvironment {
    /// App Store and TestFlight builds.
    #[default]
    Production,
    /// Development builds.
    Sandbox,
}

/// Share one between tasks: Apple counts how often the provider token changes.
pub struct Apns {
    client: Client,
    origin: String,
    settings: ApnsSettings,
    key: EncodingKey,
    token: Mutex<Option<ProviderToken>>,
}

struct ProviderToken {
    jwt: SecretString,
    issued_at_seconds: i64,
}

impl Apns {
    pub fn new(settings: &ApnsSettings) -> Result<Self, SetupError> {
        for (setting, id) in [("key_id", &settings.key_id), ("team_id", &settings.team_id)] {
            if id.len() != 10 || !is_identifier(id) {
                return Err(invalid(setting, "must be the 10 characters that Apple shows"));
            }
        }
        if !is_identifier(&settings.topic) {
            return Err(invalid("topic", "must be the app's bundle id"));
        }
        let (client, origin) = http::service(
            settings.url.as_ref(),
            settings.environment.origin(),
            Client::builder().http2_prior_knowledge(),
        )?;
        let pem = SecretString::from(read_setting("key_file", &settings.key_file)?);
        let key = EncodingKey::from_ec_pem(pem.expose_secret().as_bytes())
            // Only signing shows that the key is on the right curve.
            .and_then(|key| sign(settings, &key, 0).map(|_| key))
            .map_err(|_| invalid("key_file", "is not a .p8 file with a P-256 private key"))?;
        Ok(Self { client, origin, settings: settings.clone(), key, token: Mutex::default() })
    }

    pub async fn send(&self, to: &ApnsToken, push: &Push<'_>, now_seconds: i64) -> SendResult {
        let Ok(jwt) = self.provider_token(now_seconds) else {
            return SendResult::temporary("cannot sign the APNs provider token");
        };
        let mut payload = json!({ "aps": { "alert": { "title": push.title, "body": push.body } } });
        if let Some(url) = push.url {
            payload["url"] = json!(url);
        }
        let mut request = self
            .client
            .post(format!("{}/3/device/{}", self.origin, to.as_str()))
            .bearer_auth(jwt.expose_secret())
            .header("apns-topic", &self.settings.topic)
            .header("apns-push-type", "alert")
            .header("apns-expiration", now_seconds + TIME_TO_LIVE_SECONDS)
            .json(&payload);
        if let Some(id) = push.collapse_header() {
            request = request.header("apns-collapse-id", id);
        }
        http::exchange("APNs", request, now_seconds).await.map_or_else(|outcome| outcome, |answer| judge(&answer))
    }

    fn provider_token(&self, now_seconds: i64) -> Result<SecretString, SigningError> {
        let mut cached = self.token.lock();
        // In either direction, so that a token from a clock that has since been set back is replaced too.
        if let Some(token) =
            cached.as_ref().filter(|token| (now_seconds - token.issued_at_seconds).abs() < TOKEN_LIFE_SECONDS)
        {
            return Ok(token.jwt.clone());
        }
        let jwt = sign(&self.settings, &self.key, now_seconds)?;
        *cached = Some(ProviderToken { jwt: jwt.clone(), issued_at_seconds: now_seconds });
        Ok(jwt)
    }
}

impl ApnsEnvironment {
    fn origin(self) -> &'static str {
        match self {
            Self::Production => "https://api.push.apple.com",
            Self::Sandbox => "https://api.sandbox.push.apple.com",
        }
    }
}

fn sign(settings: &ApnsSettings, key: &EncodingKey, now_seconds: i64) -> Result<SecretString, SigningError> {
    let mut header = Header::new(Algorithm::ES256);
    header.kid = Some(settings.key_id.clone());
    jsonwebtoken::encode(&header, &json!({ "iss": settings.team_id, "iat": now_seconds }), key).map(Into::into)
}

fn judge(answer: &Answer) -> SendResult {
    if answer.status == StatusCode::OK {
        return SendResult::Accepted;
    }
    let body = answer.json();
    let reason = body["reason"].as_str().unwrap_or_default();
    let cause = describe("APNs", answer, reason);
    match reason {
        "Unregistered" | "ExpiredToken" => SendResult::Unreachable { cause },
        "PayloadTooLarge" | "PayloadEmpty" | "BadCollapseId" => SendResult::Rejected { cause },
        // Good tokens get these two answers when our settings are wrong.
        "BadDeviceToken" => answer.temporary(format!("{cause}: if every token fails, check `environment`")),
        "DeviceTokenNotForTopic" => answer.temporary(format!("{cause}: if every token fails, check `topic`")),
        _ => unless_from_gateway(answer, cause),
    }
}
