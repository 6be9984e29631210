//! One HTTP exchange, and what its failure says about delivery.

use std::error::Error;
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, redirect};
use url::Url;

use crate::SendResult;
use crate::setup::{SetupError, invalid, is_loopback};

/// Shorter than any request's timeout, so that a host that never answers is known not to have the message.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_BODY_BYTES: usize = 64 * 1024;

pub(crate) struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

impl Answer {
    /// Null if the body is anything else, such as a proxy's error page.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn temporary(&self, cause: String) -> SendResult {
        SendResult::Temporary { cause, retry_after: self.retry_after }
    }
}

pub(crate) fn client(url: &Url, builder: ClientBuilder) -> Result<Client, SetupError> {
    let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
    builder
        .user_agent(concat!("steadycat/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(|error| SetupError::Tls(error.into()))
}

/// A client for a service, and the base of its URLs: `usual`, unless the `url` setting replaces it.
pub(crate) fn service(url: Option<&Url>, usual: &str, builder: ClientBuilder) -> Result<(Client, String), SetupError> {
    let url = Url::parse(url.map_or(usual, Url::as_str)).map_err(|_| invalid("url", "is not a URL"))?;
    require_private("url", &url)?;
    Ok((client(&url, builder)?, url.as_str().trim_end_matches('/').into()))
}

pub(crate) fn require_private(setting: &'static str, url: &Url) -> Result<(), SetupError> {
    match url.scheme() {
        "https" => Ok(()),
        "http" if is_loopback(url) => Ok(()),
        _ => Err(invalid(setting, "must start with https://, or with http:// on loopback")),
    }
}

pub(crate) async fn exchange(peer: &str, request: RequestBuilder, now_seconds: i64) -> Result<Answer, SendResult> {
    let mut response = request.send().await.map_err(|error| unanswered(peer, error))?;
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| delay(value.to_str().ok()?, now_seconds));
    // The status has already said whether the message was taken, so a broken body is only a short one.
    let mut body = Vec::new();
    while body.len() < MAX_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    Ok(Answer { status: response.status(), retry_after, body })
}

fn unanswered(peer: &str, error: reqwest::Error) -> SendResult {
    // The URL can hold a device token or a credential.
    let error = error.without_url();
    let mut root: &dyn Error = &error;
    while let Some(source) = root.source() {
        root = source;
    }
    if error.is_builder() {
        SendResult::Rejected { cause: format!("cannot make a request for {peer}: {root}") }
    } else if error.is_connect() {
        SendResult::temporary(format!("cannot connect to {peer}: {root}"))
    } else {
        SendResult::Unknown { cause: format!("no answer from {peer}: {root}") }
    }
}

/// `Retry-After` is either seconds or a date.
fn delay(retry_after: &str, now_seconds: i64) -> Option<Duration> {
    let seconds = retry_after.parse().ok().or_else(|| {
        let until = DateTimeParser::new().parse_timestamp(retry_after).ok()?;
        Some(u64::try_from(until.as_second() - now_seconds).unwrap_or(0))
    })?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}
