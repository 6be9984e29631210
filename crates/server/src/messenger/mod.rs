//! Carries the messages that the engine has claimed. Whether one should go is not decided here.

mod content;
mod letter;
mod link;
mod steps;
mod unsubscribe;

use steadycat_channels::{
    Apns, ApnsToken, Email, EmailAddress, Fcm, FcmToken, FeedbackSource, Mailer, Push, SendResult, Slack, Templates,
    UnsubscribeKey, WebhookEndpoint,
};
use steadycat_core::{Audience, Channel, Environment, Step, Time};
use steadycat_engine::{Contact, Dispatch, Draft, Reach, Recipient};
use url::Url;

pub use self::content::{Example, Voice};
pub use self::letter::{Letter, Words};
pub use self::link::Link;
pub(crate) use self::unsubscribe::{Unsubscription, unsubscribe_key};
use crate::bodies::CaseSummary;

/// The channels that are set up, and what their messages say.
pub struct Messenger {
    pub templates: Templates,
    pub voice: Voice,
    pub mailer: Option<Mailer>,
    pub fcm: Option<Fcm>,
    pub apns: Option<Apns>,
    pub webhook: Option<WebhookEndpoint>,
    /// The only place that a sandbox customer's email goes.
    pub sandbox_email: Option<EmailAddress>,
    pub public_url: Option<Url>,
    /// The mail providers that may report bounces and complaints.
    pub resend: Option<FeedbackSource>,
    pub postmark: Option<FeedbackSource>,
}

/// Where alerts go.
#[derive(Clone)]
pub(crate) enum Destination {
    Slack(Slack),
    Webhook(WebhookEndpoint),
    Email(Mailer, EmailAddress),
}

impl Messenger {
    pub fn has(&self, channel: Channel) -> bool {
        match channel {
            Channel::Email => self.mailer.is_some(),
            Channel::Push => self.fcm.is_some() || self.apns.is_some(),
            Channel::Webhook => self.webhook.is_some(),
            Channel::InApp => true,
        }
    }

    pub(crate) async fn send(&self, dispatch: &Dispatch, key: &UnsubscribeKey, now: Time) -> SendResult {
        let Dispatch { id, case, customer, contact, recipient, step, .. } = dispatch;
        let unsubscribe_url = self.public_url.as_ref().and_then(|base| Unsubscription::of(dispatch).url(base, key));
        let draft = step.clone().map(|step| Draft {
            case: case.clone(),
            customer: customer.clone(),
            contact: contact.clone(),
            step,
        });
        let result = match draft.as_ref().map(|draft| self.write(draft, unsubscribe_url.clone())).transpose() {
            Err(error) => Err(error.to_string()),
            Ok(Some(letter)) if *recipient != Recipient::Webhook => self.send_to(recipient, id, &letter, now).await,
            Ok(letter) => {
                let body = serde_json::json!({
                    "type": if letter.is_some() { "recovery.message" } else { "recovery.case_closed" },
                    "timestamp": now.to_string(),
                    "data": {
                        "customer": customer, "case": CaseSummary::new(&dispatch.case_id, case),
                        "template": draft.as_ref().map(Draft::template),
                        "title": letter.as_ref().map(Letter::subject), "body": letter.as_ref().map(Letter::text),
                        "action_url": self.voice.context(case, customer, contact).action_url, "unsubscribe_url": unsubscribe_url,
                        "email": contact.email.as_ref().filter(|email| email.parse::<EmailAddress>().is_ok()), "locale": contact.locale,
                    },
                });
                match &self.webhook {
                    Some(endpoint) => Ok(endpoint.send(id, now.seconds(), body.to_string().as_bytes()).await),
                    None => Err("the webhook channel is not set up".to_owned()),
                }
            }
        };
        result.unwrap_or_else(|cause| SendResult::Rejected { cause })
    }

    /// Sends an email or a push. The error is why nothing could be tried.
    pub async fn send_to(
        &self,
        recipient: &Recipient,
        id: &str,
        letter: &Letter,
        now: Time,
    ) -> Result<SendResult, String> {
        let text = |error: &dyn std::fmt::Display| error.to_string();
        if let (Recipient::Email { address, .. }, Words::Email(parts)) = (recipient, &letter.words) {
            let (mailer, to) =
                (self.mailer.as_ref().ok_or("email is not set up")?, address.parse().map_err(|error| text(&error))?);
            let email = Email {
                html: Some(&parts.html),
                unsubscribe_url: letter.unsubscribe_url.as_ref(),
                ..Email::plain(id, &to, &parts.subject, &parts.text)
            };
            return Ok(mailer.send(&email, now.seconds()).await);
        }
        // A case's later message replaces its earlier one on the device.
        let push = Push {
            title: letter.subject(),
            body: letter.text(),
            url: letter.action_url.as_ref(),
            collapse_id: id.split('.').next(),
        };
        match (recipient, &self.fcm, &self.apns) {
            (Recipient::Fcm(token), Some(fcm), _) => {
                Ok(fcm.send(&token.parse().map_err(|error| text(&error))?, &push, now.seconds()).await)
            }
            (Recipient::Apns(token), _, Some(apns)) => {
                Ok(apns.send(&token.parse().map_err(|error| text(&error))?, &push, now.seconds()).await)
            }
            _ => Err("that push service is not set up".into()),
        }
    }
}

pub fn email_recipient(address: &EmailAddress) -> Recipient {
    Recipient::Email { address: address.as_str().into(), normalized: address.normalized() }
}

impl Reach for Messenger {
    fn recipient(
        &self,
        channel: Channel,
        environment: Environment,
        contact: &Contact,
    ) -> Result<Recipient, &'static str> {
        match (channel, channel.audience(environment)) {
            _ if !self.has(channel) => Err("channel_not_set_up"),
            (_, Audience::Nobody) => Err("sandbox"),
            (_, Audience::Testers) => self.sandbox_email.as_ref().map(email_recipient).ok_or("sandbox"),
            (Channel::InApp, _) => Ok(Recipient::InApp),
            (Channel::Webhook, _) => Ok(Recipient::Webhook),
            (Channel::Email, _) => Ok(email_recipient(
                &contact.email.as_ref().ok_or("no_address")?.parse().map_err(|_| "invalid_address")?,
            )),
            (Channel::Push, _) => {
                let fcm = self.fcm.as_ref().and_then(|_| contact.fcm_token.as_ref()?.parse::<FcmToken>().ok());
                let apns = self.apns.as_ref().and_then(|_| contact.apns_token.as_ref()?.parse::<ApnsToken>().ok());
                fcm.map(|token| Recipient::Fcm(token.as_str().into()))
                    .or(apns.map(|token| Recipient::Apns(token.as_str().into())))
                    .ok_or("no_push_token")
            }
        }
    }

    fn is_set_up_for(&self, step: &Step) -> bool {
        self.has(step.channel) && self.check_settings_for(step).is_ok()
    }

    fn subject(&self, draft: &Draft) -> Result<String, &'static str> {
        let letter = self.write(draft, None).map_err(|_| "template_failed")?;
        if letter.lacks_link(draft.case.kind, draft.step.channel) {
            Err("no_link")
        } else {
            Ok(letter.subject().into())
        }
    }
}
