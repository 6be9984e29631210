//! Slack's incoming webhooks.

use reqwest::Client;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::setup::{SetupError, invalid};
use crate::{SendResult, http};

#[derive(Clone)]
pub struct Slack {
    client: Client,
    url: Url,
}

impl Slack {
    pub fn new(url: &SecretString) -> Result<Self, SetupError> {
        let url = Url::parse(url.expose_secret()).map_err(|_| invalid("url", "is not a URL"))?;
        http::require_private("url", &url)?;
        Ok(Self { client: http::client(&url, Client::builder())?, url })
    }

    /// `text` can mention nobody.
    pub async fn post(&self, text: &str, now_seconds: i64) -> SendResult {
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let request = self.client.post(self.url.clone()).json(&serde_json::json!({ "text": text }));
        match http::exchange("Slack", request, now_seconds).await {
            Ok(answer) if answer.status.is_success() => SendResult::Accepted,
            Ok(answer) => answer.temporary(format!("Slack answered {}", answer.status)),
            Err(outcome) => outcome,
        }
    }
}
