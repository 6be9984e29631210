//! The `[alerts]`, `[retention]` and `[dashboard]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use secrecy::SecretString;
use serde::Deserialize;
use steadycat_channels::{EmailAddress, Slack, WebhookEndpoint, WebhookSettings};

use super::duration::Written;
use super::{SettingsError, invalid};
use crate::messenger::{Destination, Messenger};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AlertsTable {
    slack_url: Option<SecretString>,
    email: Vec<EmailAddress>,
    webhook: Option<WebhookSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RetentionTable {
    raw_bodies: Option<Written>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DashboardTable {
    banner: Option<String>,
}

#[derive(Clone)]
pub struct Operations {
    /// Where alerts go, by a name that is safe to log.
    pub(crate) destinations: BTreeMap<String, Destination>,
    pub body_retention: Option<Duration>,
    pub banner: Option<String>,
}

impl Operations {
    pub(super) fn resolve(
        alerts: AlertsTable,
        retention: RetentionTable,
        dashboard: DashboardTable,
        slack_url: Option<String>,
        messenger: &Messenger,
    ) -> Result<Self, SettingsError> {
        let mut destinations = BTreeMap::new();
        if let Some(url) = slack_url.map(Into::into).or(alerts.slack_url) {
            let slack = Slack::new(&url).map_err(|cause| invalid("alerts.slack_url (STEADYCAT_SLACK_URL)", cause))?;
            destinations.insert("slack".into(), Destination::Slack(slack));
        }
        if let Some(webhook) = &alerts.webhook {
            let endpoint = WebhookEndpoint::new(webhook).map_err(|cause| invalid("alerts.webhook", cause))?;
            destinations.insert("webhook".into(), Destination::Webhook(endpoint));
        }
        for (number, address) in (1..).zip(alerts.email) {
            let mailer = messenger.mailer.clone();
            let mailer =
                mailer.ok_or_else(|| invalid("alerts.email", "it needs STEADYCAT_SMTP_URL and contact.from"))?;
            destinations.insert(format!("email {number}"), Destination::Email(mailer, address));
        }
        Ok(Self { destinations, body_retention: retention.raw_bodies.map(|it| it.0), banner: dashboard.banner })
    }
}
