//! The `[contact]` and `[campaigns.KIND]` tables, and those of the channels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use secrecy::SecretString;
use serde::Deserialize;
use steadycat_channels::{
    Apns, ApnsSettings, Brand, Color, EmailAddress, EmailSettings, Fcm, FcmSettings, FeedbackSource, Mailer, Templates,
    WebhookEndpoint, WebhookSettings,
};
use steadycat_core::{Campaign, CaseKind, Channel, ContactPolicy, QuietHours, Stage, Step};
use steadycat_engine::RecoveryConfig;
use url::Url;

use super::duration::Written;
use super::{SettingsError, invalid};
use crate::messenger::{Link, Messenger, Voice};

pub(crate) const DEFAULT_HOLDOUT: f64 = 0.1;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ContactTable {
    from: Option<String>,
    reply_to: Option<String>,
    app_name: Option<String>,
    logo_url: Option<Url>,
    color: Color,
    locale: Option<String>,
    postal_address: Option<String>,
    quiet_hours: Option<String>,
    time_zone: Option<String>,
    min_gap: Option<Written>,
    max_lateness: Option<Written>,
    lost_after: Option<Written>,
    win_back_needs_consent: Option<bool>,
    dry_run: bool,
    sandbox_email: Option<EmailAddress>,
    templates: Option<PathBuf>,
    products: BTreeMap<String, String>,
    links: BTreeMap<String, Link>,
    webhook: Option<WebhookSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CampaignTable {
    holdout: Option<f64>,
    steps: Vec<StepTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StepTable {
    after: Written,
    stage: Option<Stage>,
    channel: Channel,
    template: Option<String>,
}

/// All that the file and the environment say about recovery.
pub(super) struct Tables<'a> {
    pub contact: ContactTable,
    pub campaigns: BTreeMap<CaseKind, CampaignTable>,
    pub email: EmailSettings,
    pub fcm: Option<FcmSettings>,
    pub apns: Option<ApnsSettings>,
    pub smtp_url: Option<SecretString>,
    pub resend_secret: Option<SecretString>,
    pub postmark_password: Option<SecretString>,
    pub public_url: Option<Url>,
    /// Paths are relative to it.
    pub folder: &'a Path,
}

impl Tables<'_> {
    pub fn resolve(self) -> Result<(RecoveryConfig, Messenger), SettingsError> {
        let Self { contact, mut email, folder, .. } = self;
        let (defaults, lost_after) = (ContactPolicy::default(), RecoveryConfig::default().lost_after);
        let time_zone = contact
            .time_zone
            .as_deref()
            .map(TimeZone::get)
            .transpose()
            .map_err(|cause| invalid("contact.time_zone", cause))?;
        let policy = ContactPolicy {
            quiet_hours: contact.quiet_hours.as_deref().map_or(Ok(defaults.quiet_hours), quiet_hours)?,
            time_zone,
            min_gap: contact.min_gap.map_or(defaults.min_gap, |gap| gap.0),
            max_lateness: contact.max_lateness.map_or(defaults.max_lateness, |lateness| lateness.0),
            win_back_needs_consent: contact.win_back_needs_consent.unwrap_or(defaults.win_back_needs_consent),
        };

        email.url = self.smtp_url.or(email.url);
        email.ca_file = email.ca_file.map(|file| folder.join(file));
        let mailer = email.url.as_ref().and(contact.from.as_ref()).map(|from| Mailer::new(&email, from));
        let mailer =
            mailer.transpose().map_err(|cause| invalid("email (STEADYCAT_SMTP_URL and contact.from)", cause))?;
        let mailer = match (mailer, &contact.reply_to) {
            (Some(mailer), Some(address)) => {
                Some(mailer.with_reply_to(address).map_err(|cause| invalid("contact", cause))?)
            }
            (mailer, _) => mailer,
        };
        let resend = self.resend_secret.or(email.resend_secret).as_ref().map(FeedbackSource::resend);
        let postmark = self.postmark_password.or(email.postmark_password).as_ref().map(FeedbackSource::postmark);
        if contact.logo_url.as_ref().is_some_and(|url| url.scheme() != "https") {
            return Err(invalid("contact.logo_url", "it must start with https://"));
        }
        let fcm = self
            .fcm
            .map(|fcm| Fcm::new(&FcmSettings { service_account_file: folder.join(&fcm.service_account_file), ..fcm }));
        let apns = self.apns.map(|apns| Apns::new(&ApnsSettings { key_file: folder.join(&apns.key_file), ..apns }));
        let sender = contact
            .from
            .as_deref()
            .map(|from| from.split_once('<').map_or(from.rsplit('@').next().unwrap_or(from), |(name, _)| name));
        let app_name = contact
            .app_name
            .as_deref()
            .or(mailer.as_ref().and_then(Mailer::sender_name))
            .or(sender)
            .map(|name| name.trim().trim_matches('"'));
        let voice = Voice {
            brand: Brand {
                app_name: app_name.filter(|name| !name.is_empty()).unwrap_or("app").to_owned(),
                postal_address: contact.postal_address,
                logo_url: contact.logo_url,
                color: contact.color,
            },
            products: contact.products,
            links: contact.links,
            policy: policy.clone(),
        };
        let messenger = Messenger {
            templates: Templates::load(
                contact.templates.map(|path| folder.join(path)).as_deref(),
                contact.locale.as_deref(),
            )
            .map_err(|cause| invalid("contact.templates", cause))?,
            voice,
            mailer,
            fcm: fcm.transpose().map_err(|cause| invalid("fcm", cause))?,
            apns: apns.transpose().map_err(|cause| invalid("apns", cause))?,
            webhook: contact
                .webhook
                .as_ref()
                .map(WebhookEndpoint::new)
                .transpose()
                .map_err(|cause| invalid("contact.webhook", cause))?,
            sandbox_email: contact.sandbox_email,
            public_url: self.public_url,
            resend: resend.transpose().map_err(|cause| invalid("email", cause))?,
            postmark: postmark.transpose().map_err(|cause| invalid("email", cause))?,
        };

        let campaigns = self
            .campaigns
            .into_iter()
            .map(|(kind, table)| Ok((kind, campaign(kind, table, &messenger, email.url.is_some())?)));
        let lost_after = contact.lost_after.map_or(lost_after, |window| window.0);
        Ok((
            RecoveryConfig {
                campaigns: campaigns.collect::<Result<_, _>>()?,
                policy,
                lost_after,
                dry_run: contact.dry_run,
            },
            messenger,
        ))
    }
}

fn quiet_hours(text: &str) -> Result<Option<QuietHours>, SettingsError> {
    let time = |text: &str| jiff::civil::Time::strptime("%H:%M", text.trim()).ok();
    let hours = text.split_once(['-', '\u{2013}']).and_then(|(start, end)| Some(QuietHours(time(start)?, time(end)?)));
    if hours.is_some() || text == "off" {
        Ok(hours)
    } else {
        Err(invalid("contact.quiet_hours", r#"it must be like "21:00-08:00", or "off""#))
    }
}

fn campaign(
    kind: CaseKind,
    table: CampaignTable,
    messenger: &Messenger,
    has_smtp: bool,
) -> Result<Campaign, SettingsError> {
    let fault = |cause: &str| invalid(&format!("campaigns.{kind}"), cause);
    let holdout = Some(table.holdout.unwrap_or(DEFAULT_HOLDOUT)).filter(|share| (0.0..=1.0).contains(share));
    let step = |StepTable { after, stage, channel, template }| {
        let step = Step { stage, template, ..Step::new(after.0, channel) };
        if channel == Channel::Email && has_smtp && messenger.mailer.is_none() {
            return Err(fault("email needs contact.from"));
        }
        messenger.check_step(&step).map(|()| step).map_err(|cause| fault(&cause))
    };
    Ok(Campaign::new(
        holdout.ok_or_else(|| fault("holdout must be from 0 to 1"))?,
        table.steps.into_iter().map(step).collect::<Result<_, _>>()?,
    ))
}
