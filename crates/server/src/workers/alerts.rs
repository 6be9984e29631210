//! Checks for trouble, and tells whoever is on call.

use std::sync::Arc;
use std::time::Duration;

use itertools::iproduct;
use parking_lot::Mutex;
use serde_json::json;
use steadycat_channels::{Email, SendResult};
use steadycat_core::Time;
use steadycat_engine::{Alert, AlertNotice, Result};
use steadycat_revenuecat::api::ApiError;

use super::on_engine;
use crate::app::{App, off_thread};
use crate::bodies::AlertBody;
use crate::messenger::Destination;

const CHECK_EVERY: Duration = Duration::from_secs(5);
const CHECK_OWN_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Alerting {
    app: Arc<App>,
    key_rejected_at: Mutex<Option<Time>>,
}

/// Each notice is delivered by a task of its own, so that a destination that hangs delays no other.
impl Alerting {
    pub fn new(app: Arc<App>) -> Arc<Self> {
        Arc::new(Self { app, key_rejected_at: Mutex::default() })
    }

    pub async fn round(self: Arc<Self>) -> Result<Duration> {
        let this = self.clone();
        let checked = off_thread(move || this.check()).await;
        self.app
            .own_alerts
            .note_database(checked.as_ref().is_err_and(|error| error.is_outage()), self.app.engine.now());
        for notice in checked? {
            let this = self.clone();
            tokio::spawn(async move {
                if this.deliver(&notice).await {
                    // If this fails, the notice is sent again.
                    let _ =
                        on_engine(&this.app.engine, move |engine| engine.upkeep().settle_alert_notice(&notice)).await;
                }
            });
        }
        Ok(CHECK_EVERY)
    }

    /// It touches no database.
    pub async fn own_round(self: Arc<Self>) -> Result<Duration> {
        let App { engine, own_alerts, operations, .. } = &*self.app;
        let changes = own_alerts.check(engine.clock_skew(), engine.now());
        changes.iter().for_each(log);
        for (alert, destination) in iproduct!(changes, operations.destinations.keys().cloned()) {
            let this = self.clone();
            tokio::spawn(async move { this.deliver(&AlertNotice { alert, destination }).await });
        }
        Ok(CHECK_OWN_EVERY)
    }

    fn check(&self) -> Result<Vec<AlertNotice>> {
        let App { engine, operations, read_back, .. } = &*self.app;
        self.app.save_counts()?;
        let health = read_back.as_ref().map(|read_back| read_back.health()).unwrap_or_default();
        let rejected = matches!(health.last_error, Some(ApiError::KeyRejected | ApiError::Forbidden));
        let since = *self.key_rejected_at.lock();
        let rejected_at = rejected.then(|| since.unwrap_or(engine.now()));
        *self.key_rejected_at.lock() = rejected_at;
        // With read-back turned off, there is no key to be wrong.
        engine.upkeep().note_key_health(
            if read_back.is_some() { health.last_success_at } else { Some(engine.now()) },
            rejected_at,
        )?;

        let destinations: Vec<_> = operations.destinations.keys().map(String::as_str).collect();
        engine.upkeep().check_alerts(&destinations)?.iter().for_each(log);
        engine.upkeep().claim_alert_notices()
    }

    /// Returns whether the notice is done with.
    async fn deliver(&self, notice: &AlertNotice) -> bool {
        let Some(destination) = self.app.operations.destinations.get(&notice.destination) else { return true };
        let (now, id, Alert { kind, evidence, resolved_at, fired_at }) =
            (self.app.engine.now(), notice.id(), &notice.alert);
        let (title, next_step) = kind.describe();
        let link = self.app.messenger.public_url.as_ref().map(|url| format!("\n{url}")).unwrap_or_default();
        let (r#type, subject, text) = match resolved_at {
            None => ("alert.fired", format!("steadycat: {title}"), format!("{evidence}\nNext step: {next_step}{link}")),
            Some(at) => {
                let text = format!("It lasted {} min.", at.since(*fired_at).as_secs().div_ceil(60));
                ("alert.resolved", format!("steadycat, resolved: {title}"), text)
            }
        };
        let outcome = match destination {
            Destination::Slack(slack) => slack.post(&format!("*{subject}*\n{text}"), now.seconds()).await,
            Destination::Email(mailer, to) => mailer.send(&Email::plain(&id, to, &subject, &text), now.seconds()).await,
            Destination::Webhook(endpoint) => {
                let body = json!({ "type": r#type, "timestamp": now.to_string(), "data": AlertBody::from(notice.alert.clone()) });
                endpoint.send(&id, now.seconds(), body.to_string().as_bytes()).await
            }
        };
        if let Some(cause) = outcome.cause() {
            tracing::error!(alert = %kind, destination = notice.destination, cause, "an alert was not delivered");
        }
        // An alert that may have been lost is better repeated.
        !matches!(outcome, SendResult::Temporary { .. } | SendResult::Unknown { .. })
    }
}

fn log(Alert { kind, evidence, resolved_at, .. }: &Alert) {
    match resolved_at {
        None => tracing::warn!(alert = %kind, evidence, next_step = kind.describe().1, "alert fired"),
        Some(_) => tracing::info!(alert = %kind, "alert resolved"),
    }
}
