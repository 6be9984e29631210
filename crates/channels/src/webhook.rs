//! Outgoing webhooks, signed as <https://www.standardwebhooks.com> specifies.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::Sha256;
use url::Url;

use crate::setup::{SetupError, invalid};
use crate::{SendResult, http};

const SECRET_PREFIX: &str = "whsec_";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    /// Secret, because many services put a credential in the path.
    pub url: SecretString,
    pub secret: SecretString,
    /// Allows `http://` beyond loopback, as on a private network.
    #[serde(default)]
    pub allow_http: bool,
}

pub fn new_webhook_secret() -> SecretString {
    format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>())).into()
}

#[derive(Clone)]
pub struct WebhookEndpoint {
    client: Client,
    url: Url,
    signer: Signer,
}

impl WebhookEndpoint {
    pub fn new(settings: &WebhookSettings) -> Result<Self, SetupError> {
        let url = Url::parse(settings.url.expose_secret()).map_err(|_| invalid("url", "is not a URL"))?;
        if !(settings.allow_http && url.scheme() == "http") {
            http::require_private("url", &url).map_err(|_| {
                invalid("url", "must start with https://; http:// needs loopback or `allow_http = true`")
            })?;
        }
        let signer = Signer::new("secret", &settings.secret)?;
        Ok(Self { client: http::client(&url, Client::builder())?, url, signer })
    }

    /// Scheme, host and port: the part of the URL that is safe to show.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Posts a JSON `body`. Receivers drop repeats of an `id`, so unlike on other channels, a retry with the same
    /// `id` is safe after [`SendResult::Unknown`] too. Never [`SendResult::Unreachable`]: an endpoint is not a customer.
    pub async fn send(&self, id: &str, now_seconds: i64, body: &[u8]) -> SendResult {
        let request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now_seconds)
            .header("webhook-signature", self.signer.sign(id, now_seconds, body))
            .body(body.to_vec());
        let answer = match http::exchange("the endpoint", request, now_seconds).await {
            Ok(answer) => answer,
            Err(outcome) => return outcome,
        };
        let cause = format!("the endpoint answered {}", answer.status);
        match answer.status {
            status if status.is_success() => SendResult::Accepted,
            StatusCode::GONE => SendResult::Rejected { cause },
            _ => answer.temporary(cause),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Signer(Hmac<Sha256>);

impl Signer {
    pub fn new(setting: &'static str, secret: &SecretString) -> Result<Self, SetupError> {
        let encoded = secret.expose_secret().trim().strip_prefix(SECRET_PREFIX).map(|it| it.trim_end_matches('='));
        let key =
            encoded.and_then(|it| BASE64_STANDARD_NO_PAD.decode(it).ok()).filter(|key| (24..=64).contains(&key.len()));
        let hmac = key.and_then(|key| Hmac::new_from_slice(&key).ok());
        hmac.map(Self).ok_or(invalid(setting, "must be `whsec_` followed by 24 to 64 bytes in base64"))
    }

    pub fn sign(&self, id: &str, seconds: i64, body: &[u8]) -> String {
        let signature = self.0.clone().chain_update(format!("{id}.{seconds}.")).chain_update(body).finalize();
        format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()))
    }
}
