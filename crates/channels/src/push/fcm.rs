//! Firebase Cloud Messaging's HTTP v1 API.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::{Client, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::service_account::ServiceAccount;
use super::{FcmToken, Push, TIME_TO_LIVE_SECONDS, describe, unless_from_gateway};
use crate::http::{self, Answer};
use crate::{SendResult, SetupError};

const ORIGIN: &str = "https://fcm.googleapis.com";
/// What Google asks for when a 429 names no delay.
const QUOTA_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FcmSettings {
    /// The JSON key from the Firebase console.
    pub service_account_file: PathBuf,
    /// Replaces FCM's origin.
    pub url: Option<Url>,
    /// Replaces the key's `token_uri`.
    pub token_url: Option<Url>,
}

/// Share one between tasks: it caches the access token.
pub struct Fcm {
    client: Client,
    send_url: String,
    account: ServiceAccount,
}

impl Fcm {
    pub fn new(settings: &FcmSettings) -> Result<Self, SetupError> {
        let account = ServiceAccount::load(&settings.service_account_file, settings.token_url.as_ref())?;
        let (client, origin) = http::service(settings.url.as_ref(), ORIGIN, Client::builder())?;
        Ok(Self { client, send_url: format!("{origin}/v1/projects/{}/messages:send", account.project_id), account })
    }

    pub async fn send(&self, to: &FcmToken, push: &Push<'_>, now_seconds: i64) -> SendResult {
        self.post(&message(to, push, now_seconds), now_seconds)
            .await
            .map_or_else(|outcome| outcome, |answer| judge(&answer))
    }

    /// Gets an access token, but sends nothing. The error is safe to log.
    pub async fn check(&self, now_seconds: i64) -> Result<(), String> {
        self.account
            .access_token(now_seconds)
            .await
            .map(drop)
            .map_err(|outcome| outcome.cause().unwrap_or_default().into())
    }

    async fn post(&self, message: &Value, now_seconds: i64) -> Result<Answer, SendResult> {
        let token = self.account.access_token(now_seconds).await?;
        let request = self.client.post(&self.send_url).bearer_auth(token.expose_secret());
        let answer = http::exchange("FCM", request.json(&json!({ "message": message })), now_seconds).await?;
        if answer.status == StatusCode::UNAUTHORIZED {
            self.account.forget(&token);
        }
        Ok(answer)
    }
}

fn message(to: &FcmToken, push: &Push<'_>, now_seconds: i64) -> Value {
    let mut message = json!({
        "token": to.as_str(),
        "notification": { "title": push.title, "body": push.body },
        "android": { "ttl": format!("{TIME_TO_LIVE_SECONDS}s") },
        "apns": { "headers": { "apns-expiration": (now_seconds + TIME_TO_LIVE_SECONDS).to_string() } },
    });
    if let Some(url) = push.url {
        message["data"] = json!({ "url": url });
    }
    if let Some(id) = push.collapse_header() {
        message["android"]["notification"] = json!({ "tag": id });
        message["apns"]["headers"]["apns-collapse-id"] = json!(id);
    }
    message
}

fn judge(answer: &Answer) -> SendResult {
    if answer.status == StatusCode::OK {
        return SendResult::Accepted;
    }
    let error = &answer.json()["error"];
    let code = items(&error["details"]).find_map(|detail| detail["errorCode"].as_str());
    let code = code.or(error["status"].as_str()).unwrap_or_default();
    let cause = describe("FCM", answer, code);
    match code {
        // Not any 404: a wrong project is one too.
        "UNREGISTERED" => SendResult::Unreachable { cause },
        "INVALID_ARGUMENT" if blames_token(error) => SendResult::Unreachable { cause },
        "INVALID_ARGUMENT" => SendResult::Rejected { cause },
        _ if answer.status == StatusCode::TOO_MANY_REQUESTS => {
            SendResult::Temporary { cause, retry_after: answer.retry_after.or(Some(QUOTA_DELAY)) }
        }
        _ => unless_from_gateway(answer, cause),
    }
}

/// FCM has one code for a bad token and a bad message, and two ways to say that it means the token.
fn blames_token(error: &Value) -> bool {
    let mut violations = items(&error["details"]).flat_map(|detail| items(&detail["fieldViolations"]));
    violations.any(|violation| violation["field"] == "message.token")
        || error["message"].as_str().is_some_and(|text| text.contains("not a valid FCM registration token"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
