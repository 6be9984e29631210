//! Bounces and complaints, as mail providers post them.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::{EmailAddress, sender};
use crate::setup::{SetupError, invalid};
use crate::webhook::Signer;

/// As in Svix's own libraries. Each retry is signed afresh.
const TOLERANCE_SECONDS: u64 = 300;
const SHORTEST_PASSWORD: usize = 16;

/// An address that must get no more mail.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Feedback {
    pub address: EmailAddress,
    pub harm: Harm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    Bounce,
    Complaint,
    Unsubscribed,
}

#[derive(Debug, thiserror::Error)]
pub enum FeedbackError {
    #[error("the request is not authentic")]
    NotAuthentic,
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
}

#[derive(Clone)]
pub struct FeedbackSource(Provider);

#[derive(Clone)]
enum Provider {
    Resend(Signer),
    Postmark { password: SecretString },
}

impl FeedbackSource {
    pub fn resend(secret: &SecretString) -> Result<Self, SetupError> {
        Signer::new("resend_secret", secret).map(|signer| Self(Provider::Resend(signer)))
    }

    /// Postmark signs nothing. It sends the user and password of its webhook's URL by Basic authentication.
    pub fn postmark(password: &SecretString) -> Result<Self, SetupError> {
        if password.expose_secret().len() < SHORTEST_PASSWORD {
            return Err(invalid("postmark_password", "must have at least 16 characters"));
        }
        Ok(Self(Provider::Postmark { password: password.clone() }))
    }

    /// Empty for any other kind of report, such as a delivery or a full mailbox.
    pub fn read(&self, headers: &HeaderMap, body: &[u8], now_seconds: i64) -> Result<Vec<Feedback>, FeedbackError> {
        let (harm, recipients) = match &self.0 {
            Provider::Resend(signer) if is_signed(signer, headers, body, now_seconds) => {
                serde_json::from_slice::<ResendEvent>(body)?.meaning()
            }
            Provider::Postmark { password } if has_password(headers, password) => {
                serde_json::from_slice::<PostmarkRecord>(body)?.meaning()
            }
            _ => return Err(FeedbackError::NotAuthentic),
        };
        let addresses = recipients.iter().filter_map(|to| Some(EmailAddress(sender(to)?.email)));
        let feedback = addresses.filter_map(|address| Some(Feedback { address, harm: harm? }));
        Ok(feedback.filter(|it| !(it.harm == Harm::Bounce && it.address.is_apples_relay())).collect())
    }
}

fn is_signed(signer: &Signer, headers: &HeaderMap, body: &[u8], now_seconds: i64) -> bool {
    let [Some(id), Some(timestamp), Some(signatures)] =
        ["svix-id", "svix-timestamp", "svix-signature"].map(|name| headers.get(name)?.to_str().ok())
    else {
        return false;
    };
    timestamp.parse().is_ok_and(|seconds: i64| {
        let expected = signer.sign(id, seconds, body);
        seconds.abs_diff(now_seconds) <= TOLERANCE_SECONDS
            && signatures.split(' ').any(|given| given.as_bytes().ct_eq(expected.as_bytes()).into())
    })
}

fn has_password(headers: &HeaderMap, password: &SecretString) -> bool {
    let given = || {
        let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let credentials = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        Some(credentials.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?.1.to_owned())
    };
    given().is_some_and(|given| given.as_bytes().ct_eq(password.expose_secret().as_bytes()).into())
}

#[derive(Deserialize)]
struct ResendEvent {
    r#type: String,
    #[serde(default)]
    data: ResendEmail,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResendEmail {
    to: Vec<String>,
    bounce: Option<ResendBounce>,
}

#[derive(Deserialize)]
struct ResendBounce {
    r#type: Option<String>,
}

impl ResendEvent {
    fn meaning(self) -> (Option<Harm>, Vec<String>) {
        let is_permanent = self.data.bounce.and_then(|it| it.r#type).is_none_or(|kind| kind == "Permanent");
        let harm = match self.r#type.as_str() {
            "email.bounced" if is_permanent => Some(Harm::Bounce),
            "email.complained" => Some(Harm::Complaint),
            _ => None,
        };
        (harm, self.data.to)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PostmarkRecord {
    record_type: String,
    r#type: Option<String>,
    email: Option<String>,
    /// These two are of a change to Postmark's own list of suppressions. The reason is null when one is lifted.
    recipient: Option<String>,
    suppression_reason: Option<String>,
}

impl PostmarkRecord {
    fn meaning(self) -> (Option<Harm>, Vec<String>) {
        let harm = match (self.record_type.as_str(), self.r#type.or(self.suppression_reason).as_deref()) {
            ("SpamComplaint", _) | (_, Some("SpamComplaint")) => Some(Harm::Complaint),
            (_, Some("HardBounce" | "BadEmailAddress")) => Some(Harm::Bounce),
            (_, Some("Unsubscribe" | "ManualSuppression")) => Some(Harm::Unsubscribed),
            _ => None,
        };
        (harm, self.email.or(self.recipient).into_iter().collect())
    }
}
