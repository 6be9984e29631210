//! Carries the messages that the engine has claimed. Whether one should go is not decided here.

mod content;

use steadycat_channels::{
    Apns, ApnsToken, Email, EmailAddress, Fcm, FcmToken, Mailer, Push, SendResult, Slack, Templates, UnsubscribeKey,
    WebhookEndpoint,
};
use steadycat_core::{Audience, Channel, Environment, Time};
use steadycat_engine::{Contact, Dispatch, Engine, Reach, Recipient, Suppressible, SuppressionKey};
use url::Url;

pub use self::content::Voice;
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
}

/// Where alerts go.
#[derive(Clone)]
pub(crate) enum Destination {
    Slack(Slack),
    Webhook(WebhookEndpoint),
    Email(Mailer, EmailAddress),
}

/// The key of unsubscribe links lives in the database, so that links outlive a change of any other secret.
pub(crate) fn unsubscribe_key(engine: &Engine) -> steadycat_engine::Result<UnsubscribeKey> {
    let key =
        engine.update_value("unsubscribe_key", |key: &mut Option<[u8; 32]>| *key.get_or_insert_with(rand::random))?;
    Ok(UnsubscribeKey::new(&key))
}

/// What a link's token unsubscribes, if the token is ours.
pub(crate) fn unsubscribed_by(key: &UnsubscribeKey, token: &str) -> Option<Vec<SuppressionKey>> {
    Some(String::from_utf8(key.verify(token)?).ok()?.split(' ').map(|key| SuppressionKey(key.into())).collect())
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
        let Dispatch { id, case, customer, contact, recipient, template, .. } = dispatch;
        let mut context = self.voice.context(case, contact);
        let keys = recipient.suppression_key().into_iter().chain([Suppressible::Customer(customer).key()]);
        let token = key.sign(keys.map(|key| key.0).collect::<Vec<_>>().join(" ").as_bytes());
        context.unsubscribe_url = self
            .public_url
            .as_ref()
            .and_then(|base| format!("{}/unsubscribe/{token}", base.as_str().trim_end_matches('/')).parse().ok());

        let result = match (recipient, template) {
            (Recipient::Webhook, _) => {
                let notice = template.as_ref().and_then(|name| self.templates.notice(name, &context).ok());
                let body = serde_json::json!({
                    "type": if template.is_some() { "recovery.message" } else { "recovery.case_closed" },
                    "timestamp": now.to_string(),
                    "data": {
                        "customer": customer, "case": CaseSummary::new(&dispatch.case_id, case), "template": template,
                        "title": notice.as_ref().map(|it| &it.title), "body": notice.as_ref().map(|it| &it.body),
                        "action_url": context.action_url, "unsubscribe_url": context.unsubscribe_url,
                        "email": contact.email.as_ref().filter(|email| email.parse::<EmailAddress>().is_ok()), "locale": contact.locale,
                    },
                });
                match &self.webhook {
                    Some(endpoint) => Ok(endpoint.send(id, now.seconds(), body.to_string().as_bytes()).await),
                    None => Err("the webhook channel is not set up".to_owned()),
                }
            }
            (_, name) => self.send_to(recipient, id, name.as_deref().unwrap_or_default(), &context, now).await,
        };
        result.unwrap_or_else(|cause| SendResult::Rejected { cause })
    }

    /// Sends an email or a push. The error is why nothing could be tried.
    pub async fn send_to(
        &self,
        recipient: &Recipient,
        id: &str,
        template: &str,
        context: &steadycat_channels::TemplateContext,
        now: Time,
    ) -> Result<SendResult, String> {
        let text = |error: &dyn std::fmt::Display| error.to_string();
        if let Recipient::Email { address, .. } = recipient {
            let (mailer, to) =
                (self.mailer.as_ref().ok_or("email is not set up")?, address.parse().map_err(|error| text(&error))?);
            let parts = self.templates.email(template, context).map_err(|error| text(&error))?;
            let email = Email {
                html: Some(&parts.html),
                unsubscribe_url: context.unsubscribe_url.as_ref(),
                ..Email::plain(id, &to, &parts.subject, &parts.text)
            };
            return Ok(mailer.send(&email, now.seconds()).await);
        }
        let notice = self.templates.notice(template, context).map_err(|error| text(&error))?;
        // A case's later message replaces its earlier one on the device.
        let push = Push {
            title: &notice.title,
            body: &notice.body,
            url: context.action_url.as_ref(),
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
}
