//! Prometheus text. The values live in the database, so every replica gives the same and a restart resets none.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use itertools::Itertools;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use steadycat_core::Environment;
use steadycat_engine::{AlertKind, LATENCY_BOUNDS_MS, Result, Series};
use strum::VariantArray;

use crate::app::App;
use crate::http::auth::Scraper;
use crate::problem::Problem;

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "operations", security(("admin_key" = [])),
    responses((status = OK, body = String, content_type = "text/plain", description = "The text format")),
)]
pub(crate) async fn show_metrics(Scraper(app): Scraper) -> Result<impl IntoResponse, Problem> {
    let source = app.clone();
    let text = app.query(move |_| {
        let mut metrics = Metrics(Registry::with_prefix("steadycat"));
        // What cannot be saved now is kept, and a full disk is when metrics matter most.
        let _ = source.save_counts();
        for part in [Metrics::events, Metrics::queue, Metrics::read_back, Metrics::recovery, Metrics::alerts] {
            part(&mut metrics, &source)?;
        }
        let mut text = String::new();
        prometheus_text::encode(&mut text, &metrics.0).expect("a string takes any text");
        Ok(text)
    });
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text.await?))
}

/// Each scrape fills a registry of its own.
struct Metrics(Registry);

type Labels = Vec<(&'static str, String)>;

/// Unlike the library's own family, it is declared even while it has no samples.
#[derive(Debug)]
struct Family {
    is_counter: bool,
    samples: Vec<(Labels, i64)>,
}

/// By bucket, and under `sum` the milliseconds of all.
#[derive(Debug)]
struct Latency(BTreeMap<String, i64>);

impl Metrics {
    fn events(&mut self, app: &App) -> Result<()> {
        let (counts, status) = (app.engine.queries().event_counts()?, app.engine.queries().status()?);
        let by_type = counts.iter().map(|it| (format!("{}/{}", it.type_name, it.outcome), it.count + it.reprocessed));
        let by_type = by_type.into_grouping_map().sum().into_iter().sorted();
        self.family("events_total", "Events by type and outcome", &["type", "outcome"], by_type);
        let skipped =
            counts.iter().filter(|it| it.outcome == "skipped").map(|it| (&it.reason, it.count + it.reprocessed));
        let skipped = skipped.into_grouping_map().sum().into_iter().sorted();
        self.family("events_skipped_total", "Skipped events", &["reason"], skipped);
        self.family("events_failed", "Events that are parked until reprocessed", &["reason"], status.failed_by_reason);
        self.single("event_retries_total", "Attempts that failed and were scheduled again", status.retried);
        self.single("queue_depth", "Events that are stored and not yet in the state", status.pending);
        let rejections = app.engine.totals(Series::Rejections)?;
        self.family(
            "requests_rejected_total",
            "Refused webhooks, and requests with a wrong key",
            &["reason"],
            rejections,
        );
        self.single("reads_total", "Reads of RevenueCat that were stored", status.reads);
        self.family("drift_total", "Disagreements that reads repaired", &["kind"], status.drift_by_kind);

        let latency = Latency(app.engine.totals(Series::AllLatency)?);
        self.0.register("event_latency_seconds", "From a webhook's receipt to its first attempt at the state", latency);
        Ok(())
    }

    fn queue(&mut self, app: &App) -> Result<()> {
        let (backlog, volume) = (app.engine.queries().backlog(Environment::Production)?, app.engine.upkeep().volume()?);
        let waited = backlog.oldest_queued.unwrap_or_default().as_secs_f64();
        self.0.register(
            "queue_oldest_age_seconds",
            "How long the oldest untried event has waited",
            ConstGauge::new(waited),
        );
        self.single("webhooks_last_hour", "Production webhooks in the last hour", volume.arrived);
        self.family(
            "webhooks_usual_hour",
            "What is usual for this hour and weekday",
            &[],
            volume.usual.map(|it| ("", it)),
        );
        self.single("silent_renewals", "Renewals that fell due since the last webhook", volume.silent_renewals);
        Ok(())
    }

    fn read_back(&mut self, app: &App) -> Result<()> {
        let Some(read_back) = &app.read_back else { return Ok(()) };
        let (used, allowed) = read_back.budget_use()?;
        self.single("rate_limit_used", "Calls to RevenueCat for customers in the last minute", used.into());
        self.single("rate_limit_allowed", "The calls a minute that our share allows", allowed.into());
        let due = app.due_reads()?;
        let due = [("events", due.events), ("sweep", due.sweep)];
        self.family("reads_due", "Customers waiting for a read", &["lane"], due);
        Ok(())
    }

    fn recovery(&mut self, app: &App) -> Result<()> {
        let changes = app.engine.totals(Series::CaseChanges)?;
        for (change, help) in [
            ("opened", "Cases opened"),
            ("closed", "Cases that were recovered, lost or closed"),
            ("suppressed", "Cases in which a message was withheld"),
        ] {
            let of_change =
                changes.iter().filter_map(|(label, count)| Some((label.strip_prefix(change)?.get(1..)?, *count)));
            self.family(&format!("cases_{change}_total"), help, &["kind", "event_type"], of_change);
        }
        self.family("messages_total", "Messages", &["channel", "outcome"], app.engine.totals(Series::Messages)?);
        let endpoints = app.endpoints.keys().map(|name| Ok(app.engine.jobs().endpoint_status(name)?.dead_letters));
        self.single("dead_letters", "Changes that an endpoint never accepted", endpoints.sum::<Result<i64>>()?);
        Ok(())
    }

    fn alerts(&mut self, app: &App) -> Result<()> {
        let firing = app.alerts()?.firing;
        let state = |kind: &AlertKind| (kind.to_string(), i64::from(firing.iter().any(|alert| alert.kind == *kind)));
        self.family(
            "alert_firing",
            "Whether a built-in alert is firing",
            &["alert"],
            AlertKind::VARIANTS.iter().map(state),
        );
        Ok(())
    }

    fn single(&mut self, name: &str, help: &str, value: i64) {
        self.family(name, help, &[], [("", value)]);
    }

    /// Each sample has its label values, with a slash between them.
    fn family(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&'static str],
        samples: impl IntoIterator<Item = (impl AsRef<str>, i64)>,
    ) {
        let labelled = |values: &str| labels.iter().copied().zip(values.split('/').map(String::from)).collect();
        let samples = samples.into_iter().map(|(values, value)| (labelled(values.as_ref()), value)).collect();
        // The registry ends the help with a full stop, and a counter's name with `_total`.
        let counter = name.strip_suffix("_total");
        self.0.register(counter.unwrap_or(name), help, Family { is_counter: counter.is_some(), samples });
    }
}

impl EncodeMetric for Family {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        self.samples.iter().try_for_each(|(labels, value)| {
            let mut sample = encoder.encode_family(labels)?;
            match self.is_counter {
                true => sample.encode_counter::<NoLabelSet, u64, u64>(&(*value).try_into().unwrap_or(0), None),
                false => sample.encode_gauge(value),
            }
        })
    }

    fn metric_type(&self) -> MetricType {
        if self.is_counter { MetricType::Counter } else { MetricType::Gauge }
    }
}

impl EncodeMetric for Latency {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        let count = |label: &str| self.0.get(label).map_or(0, |&count| count.unsigned_abs());
        let bounds = LATENCY_BOUNDS_MS.into_iter().map(|millis| millis as f64 / 1000.0).chain([f64::INFINITY]);
        let buckets = bounds.enumerate().map(|(bucket, bound)| (bound, count(&bucket.to_string()))).collect_vec();
        let all = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(count("sum") as f64 / 1000.0, all, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
