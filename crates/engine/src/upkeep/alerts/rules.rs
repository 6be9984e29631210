//! What is wrong now. A firing alert takes less to keep than it took to raise, so that none flaps.

use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{Channel, Environment, Time, Withheld, counted};
use steadycat_store::Db;

use super::{Alerts, volume};
use crate::records::count_withheld;
use crate::settings::Settings;
use crate::upkeep::tables;
use crate::{Backlog, Result, Series};

pub(super) const DEEP_QUEUE: i64 = 1000;
pub(super) const GROWING_MINUTES: usize = 3;
const OLD_QUEUE: Duration = Duration::from_mins(2);
const QUARTER_HOUR: Duration = Duration::from_mins(15);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const WEEK_HOURS: u32 = 7 * 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertKind {
    /// This and the next two are raised by each process for itself.
    DatabaseDown,
    WebhooksNotStored,
    ClockWrong,
    QueueStuck,
    EventsFailing,
    WebhooksRejected,
    RevenuecatKeyRejected,
    ApiKeyRejected,
    DriftRising,
    EmailFailing,
    PushFailing,
    WebhookChannelFailing,
    VolumeDropped,
    PurchasesUncredited,
    TableFailing,
}

impl AlertKind {
    /// A title, and the next step.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::DatabaseDown => (
                "The database is unavailable",
                "Check the database and its disk. RevenueCat retries a webhook for 80 minutes, and then drops it.",
            ),
            Self::WebhooksNotStored => (
                "Webhooks are not being stored",
                "Look in the logs for `a request failed`, and check the database's disk and load. RevenueCat drops a webhook after 80 minutes; `steadycat reconcile` repairs what was lost.",
            ),
            Self::ClockWrong => ("A clock is wrong", "Set that clock, and turn on time synchronisation."),
            Self::QueueStuck => (
                "Events are stored but not being applied",
                "Nothing is lost, but access is out of date. Look in the logs for `events cannot be applied`, and check the database's load and disk.",
            ),
            Self::EventsFailing => (
                "Events keep failing",
                "Open Events, where failures are grouped by cause. Fix the cause, and then reprocess its group.",
            ),
            Self::WebhooksRejected => (
                "Webhooks are being rejected",
                "Compare webhook_secret and webhook_authorization with the webhook in RevenueCat, and check this server's clock. RevenueCat drops an event after 80 minutes; `steadycat reconcile` repairs what was lost.",
            ),
            Self::RevenuecatKeyRejected => (
                "RevenueCat rejects the API key",
                "Run `steadycat doctor`, and set a v2 secret key with the permissions that it names. Until then nothing is read back and messages wait.",
            ),
            Self::ApiKeyRejected => (
                "Requests to this server carry a wrong key",
                "Check that your backend has the current api_key. If it does not, your customers' checks of access are failing.",
            ),
            Self::DriftRising => (
                "Reads of RevenueCat find more drift than usual",
                "Webhooks are probably being lost. Check the webhook's event filters and failed deliveries in RevenueCat, and then run `steadycat reconcile`.",
            ),
            Self::EmailFailing => (
                "Email is failing",
                "Run `steadycat doctor`, which tries the mail server. Recovery shows each message's cause.",
            ),
            Self::PushFailing => (
                "Push is failing",
                "Check the [fcm] and [apns] credentials with `steadycat doctor`. Recovery shows each message's cause.",
            ),
            Self::WebhookChannelFailing => (
                "The webhook channel is failing",
                "Check that the URL in [contact.webhook] answers 2xx. Recovery shows each message's cause.",
            ),
            Self::PurchasesUncredited => (
                "Paid purchases are granting no credits",
                "Map each product under [currencies], or list it under `no_credits` in [wallets], and restart. Then press Credit them on the Overview page, or call POST /v1/uncredited/credit.",
            ),
            Self::TableFailing => (
                "Your table is not being written",
                "Run `steadycat doctor`, which tries the statement under [feed.tables]. Nothing is lost: each write is tried again until it succeeds.",
            ),
            Self::VolumeDropped => (
                "Far fewer webhooks than usual are arriving",
                "Send a test event from RevenueCat's webhook page. If it does not arrive, check DNS, TLS and the proxy in front of this server. Afterwards run `steadycat reconcile`.",
            ),
        }
    }
}

pub(super) struct Findings {
    pub troubles: Vec<(AlertKind, String)>,
    pub queued: i64,
}

pub(super) fn check(db: &mut Db, alerts: &Alerts, settings: &Settings, now: Time) -> Result<Findings> {
    let backlog = Backlog::read(db, Environment::Production, now)?;
    let mut check = Check { db, alerts, now };
    let found = [
        (AlertKind::QueueStuck, check.queue(&backlog)),
        (AlertKind::EventsFailing, check.failures()?),
        (AlertKind::WebhooksRejected, check.rejected_webhooks()?),
        (AlertKind::RevenuecatKeyRejected, check.revenuecat_key()),
        (AlertKind::ApiKeyRejected, check.api_key()?),
        (AlertKind::DriftRising, check.drift()?),
        (AlertKind::EmailFailing, check.channel(AlertKind::EmailFailing, Channel::Email)?),
        (AlertKind::PushFailing, check.channel(AlertKind::PushFailing, Channel::Push)?),
        (AlertKind::WebhookChannelFailing, check.channel(AlertKind::WebhookChannelFailing, Channel::Webhook)?),
        (AlertKind::PurchasesUncredited, check.uncredited(settings)?),
        (AlertKind::TableFailing, check.tables()?),
        (AlertKind::VolumeDropped, volume::check(check.db, &backlog, alerts.fired_at(AlertKind::VolumeDropped), now)?),
    ];
    let troubles = found.into_iter().filter_map(|(kind, evidence)| Some((kind, evidence?))).collect();
    Ok(Findings { troubles, queued: backlog.queued })
}

struct Check<'a> {
    db: &'a mut Db,
    alerts: &'a Alerts,
    now: Time,
}

impl Check<'_> {
    fn threshold<T>(&self, kind: AlertKind, to_raise: T, to_keep: T) -> T {
        if self.alerts.fired_at(kind).is_some() { to_keep } else { to_raise }
    }

    fn queue(&self, backlog: &Backlog) -> Option<String> {
        let (queued, waited, depths) = (backlog.queued, backlog.oldest_queued?, &self.alerts.depths);
        let growing = depths.len() > GROWING_MINUTES && depths.iter().tuple_windows().all(|(a, b)| a.1 < b.1);
        (growing || waited >= self.threshold(AlertKind::QueueStuck, OLD_QUEUE, Duration::from_secs(10))).then(|| {
            format!("The queue has {}, and the oldest has waited {} s.", counted(queued, "event"), waited.as_secs())
        })
    }

    /// It fires until they are credited, or their products are declared to grant nothing.
    fn uncredited(&mut self, settings: &Settings) -> Result<Option<String>> {
        let (production, unmapped) = (Environment::Production.to_string(), Withheld::Unmapped.to_string());
        let mut counts = count_withheld(self.db, settings)?;
        counts.retain(|count| count.environment == production && count.reason == unmapped);
        let products = counts.iter().take(10).map(|count| format!("{} of {}", count.count, count.product)).join(", ");
        Ok((!counts.is_empty()).then(|| format!("These purchases granted nothing: {products}.")))
    }

    fn tables(&mut self) -> Result<Option<String>> {
        let failing = tables::failing(self.db, self.now)?;
        Ok((!failing.is_empty()).then(|| failing.iter().map(|(table, cause)| format!("{table}: {cause}.")).join(" ")))
    }

    fn failures(&mut self) -> Result<Option<String>> {
        let least = self.threshold(AlertKind::EventsFailing, 5, 1);
        let failures = Series::Failures.sum(self.db, self.now - HOUR..self.now)?;
        Ok((failures >= least).then(|| format!("{} failed in the last hour.", counted(failures, "event"))))
    }

    /// RevenueCat's third attempt at one event comes after 15 minutes, so even the quietest app is told in time.
    fn rejected_webhooks(&mut self) -> Result<Option<String>> {
        let accepted_at = Series::Authentic.span(self.db)?.map_or(Time::EPOCH, |(_, last)| last);
        let since = self.alerts.fired_at(AlertKind::WebhooksRejected).unwrap_or(self.now) - DAY;
        let run = Series::Inauthentic.sum(self.db, accepted_at.max(since)..self.now)?;
        Ok((run >= 3).then(|| format!("{run} webhooks in a row had a wrong signature or Authorization value.")))
    }

    fn revenuecat_key(&self) -> Option<String> {
        (self.alerts.key_rejected_at > self.alerts.key_accepted_at)
            .then(|| "The latest call was refused with 401 or 403.".into())
    }

    fn api_key(&mut self) -> Result<Option<String>> {
        let refused = Series::Rejections.during(self.db, self.now - QUARTER_HOUR..self.now)?.remove("wrong-key");
        let refused = refused.filter(|&refused| refused >= self.threshold(AlertKind::ApiKeyRejected, 30, 5));
        Ok(refused.map(|refused| format!("{refused} requests were refused in the last 15 minutes.")))
    }

    fn drift(&mut self) -> Result<Option<String>> {
        let drifted = Series::Drift.sum(self.db, self.now - HOUR..self.now)?;
        let (least, times_usual) = self.threshold(AlertKind::DriftRising, (10, 4), (3, 2));
        if drifted < least {
            return Ok(None);
        }
        let until = self.alerts.fired_at(AlertKind::DriftRising).unwrap_or(self.now) - HOUR;
        let usual = Series::Drift.sum(self.db, until - HOUR * WEEK_HOURS..until)? / i64::from(WEEK_HOURS);
        Ok((drifted >= usual * times_usual)
            .then(|| format!("{drifted} reads corrected access in the last hour; {usual} is usual.")))
    }

    /// Once it fires, only a message that is accepted resolves it.
    fn channel(&mut self, kind: AlertKind, channel: Channel) -> Result<Option<String>> {
        let fired_at = self.alerts.fired_at(kind);
        let counts = Series::Messages.during(self.db, fired_at.unwrap_or(self.now - HOUR)..self.now)?;
        let count = |status| counts.get(&format!("{channel}/{status}")).copied().unwrap_or(0);
        let (sent, failed) = (count("sent"), count("retrying") + count("failed") + count("unknown"));
        let failing = if fired_at.is_some() { sent == 0 || failed > sent } else { failed >= 3 && failed > 2 * sent };
        Ok(failing.then(|| format!("{failed} of {} attempts failed in the last hour.", sent + failed)))
    }
}
