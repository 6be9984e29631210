//! Push notifications, through Firebase Cloud Messaging and the Apple Push Notification service.

mod apns;
mod fcm;
mod service_account;
mod token;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::StatusCode;
use sha2::{Digest, Sha256};
use url::Url;

pub use apns::{Apns, ApnsEnvironment, ApnsSettings};
pub use fcm::{Fcm, FcmSettings};
pub use token::{ApnsToken, FcmToken, InvalidPushToken};

use crate::SendResult;
use crate::http::Answer;

/// A notification that waited longer for its phone may no longer be true.
const TIME_TO_LIVE_SECONDS: i64 = 24 * 3600;
const MAX_COLLAPSE_ID_BYTES: usize = 64;
const MAX_ERROR_CODE_BYTES: usize = 40;

#[derive(Clone, Copy)]
pub struct Push<'a> {
    pub title: &'a str,
    pub body: &'a str,
    /// Given to the app as the custom key `url`.
    pub url: Option<&'a Url>,
    /// A notification replaces an earlier one with the same id. Any text will do.
    pub collapse_id: Option<&'a str>,
}

impl Push<'_> {
    /// The collapse id, or its hash if it would not fit in Apple's header.
    fn collapse_header(&self) -> Option<String> {
        let id = self.collapse_id?;
        let fits = id.len() <= MAX_COLLAPSE_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_graphic());
        Some(if fits { id.into() } else { BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(id)) })
    }
}

/// Shows `code` only if it looks like one, and so cannot be a token.
fn describe(peer: &str, answer: &Answer, code: &str) -> String {
    let is_code = code.len() <= MAX_ERROR_CODE_BYTES && code.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_');
    format!("{peer} answered {} {}", answer.status.as_u16(), if is_code { code } else { "" }).trim_end().into()
}

/// The services ask for a retry after their own errors, but a gateway cannot know what happened behind it.
fn unless_from_gateway(answer: &Answer, cause: String) -> SendResult {
    match answer.status {
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => SendResult::Unknown { cause },
        _ => answer.temporary(cause),
    }
}

/// Whether a key id, bundle id, project id or token is safe in a header and in a URL's path.
fn is_identifier(text: &str) -> bool {
    text.bytes().any(|b| b.is_ascii_alphanumeric())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b))
}
