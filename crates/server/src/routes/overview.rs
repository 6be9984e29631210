use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use serde::{Deserialize, Serialize};
use steadycat_core::{Environment, Time, counted};
use steadycat_engine::{Alert, AlertKind, Backlog, Engine, LATENCY_BOUNDS_MS, Series, Volume};
use utoipa::{IntoParams, ToSchema};

use super::shapes::{InEnvironment, List};
use crate::bodies::AlertBody;
use crate::bodies::Timestamp;
use crate::http::auth::Staff;
use crate::http::extract::Query;
use crate::problem::Problem;

/// A webhook this recent means that things are moving.
const RECENT: Duration = Duration::from_mins(15);
const NOTICEABLE_WAIT: Duration = Duration::from_secs(10);

/// Say whether the pipeline is moving, and chart its volume and latency
#[utoipa::path(
    get, path = "/v1/overview", tag = "operations", security(("admin_key" = [])), params(InEnvironment, Over),
    responses((status = OK, body = OverviewBody, description = "One environment's pipeline")),
)]
pub(crate) async fn show_overview(
    Staff(app): Staff,
    Query(InEnvironment { environment }): Query<InEnvironment>,
    Query(Over { range }): Query<Over>,
) -> Result<Json<OverviewBody>, Problem> {
    let (hours, steps) = match range {
        Range::Day => (1, 24),
        Range::Month => (24, 30),
        Range::Quarter => (24, 90),
    };
    let source = app.clone();
    let overview = move |engine: &Engine| {
        let history = |series| engine.history(series, Duration::from_hours(hours), steps);
        let (outcomes, latency) = (history(Series::Outcomes(environment))?, history(Series::Latency(environment))?);
        let (backlog, firing) = (engine.queries().backlog(environment)?, source.alerts()?.firing);
        let volume = (environment == Environment::Production).then(|| engine.upkeep().volume()).transpose()?;
        let (state, sentence) = verdict(&firing, &backlog, volume, engine.now());
        let total = Interval::new(outcomes[0].0, &merged(&outcomes), &merged(&latency));
        let steps =
            outcomes.iter().zip(&latency).map(|((at, outcomes), (_, latency))| Interval::new(*at, outcomes, latency));
        let alerts = firing.into_iter().map(Into::into).collect();
        Ok(OverviewBody { state, sentence, queued: backlog.queued, alerts, range, total, steps: steps.collect() })
    };
    Ok(Json(app.query(overview).await?))
}

/// List the alerts that are firing, and then the last 20 that resolved
#[utoipa::path(
    get, path = "/v1/alerts", tag = "operations", security(("admin_key" = [])),
    responses((status = OK, body = List<AlertBody>, description = "Alerts")),
)]
pub(crate) async fn list_alerts(Staff(app): Staff) -> Result<Json<List<AlertBody>>, Problem> {
    let source = app.clone();
    let alerts = app.query(move |_| source.alerts()).await?;
    Ok(Json(List { items: alerts.firing.into_iter().chain(alerts.resolved).map(Into::into).collect(), next: None }))
}

fn verdict(firing: &[Alert], backlog: &Backlog, volume: Option<Volume>, now: Time) -> (State, String) {
    let stoppages =
        [AlertKind::WebhooksNotStored, AlertKind::QueueStuck, AlertKind::WebhooksRejected, AlertKind::VolumeDropped];
    if let Some(alert) = firing.iter().find(|alert| stoppages.contains(&alert.kind)) {
        return (State::Stalled, format!("{}.", alert.kind.describe().0));
    }
    if let Some(waited) = backlog.oldest_queued.filter(|&waited| waited >= NOTICEABLE_WAIT) {
        return (
            State::Behind,
            format!(
                "The queue has {}, and the oldest has waited {} s.",
                counted(backlog.queued, "event"),
                waited.as_secs()
            ),
        );
    }
    let Some(silence) = backlog.last_arrival.map(|last| now.since(last)) else {
        return (State::Waiting, "No webhook has arrived in this environment yet.".into());
    };
    let last = format!("The last webhook arrived {} and none is held up", ago(silence));
    let against = match volume {
        None => String::new(),
        Some(Volume { arrived, usual: Some(usual @ 1..), .. }) if silence < RECENT => {
            format!("; {arrived} came in the last hour, where {usual} is usual")
        }
        Some(Volume { arrived, .. }) if silence < RECENT => format!("; {arrived} came in the last hour"),
        Some(Volume { usual, silent_renewals, .. }) => {
            let usual = usual.map_or("there is too little history to say what is usual".into(), |usual| {
                format!("{usual} an hour is usual at this time")
            });
            format!("; {usual}, and {} fell due since", counted(silent_renewals, "renewal"))
        }
    };
    (if silence < RECENT { State::Moving } else { State::Quiet }, format!("{last}{against}."))
}

pub(crate) fn ago(age: Duration) -> String {
    match age.as_secs() / 60 {
        0 => "just now".into(),
        minutes @ 1..120 => format!("{minutes} min ago"),
        minutes @ 120..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

type ByLabel = BTreeMap<String, i64>;

fn merged(history: &[(Time, ByLabel)]) -> ByLabel {
    let mut all = ByLabel::new();
    for (label, count) in history.iter().flat_map(|(_, counts)| counts) {
        *all.entry(label.clone()).or_default() += count;
    }
    all
}

/// Each bound, with the number of events that took no longer.
fn cumulative(latency: &ByLabel) -> impl Iterator<Item = (Option<i64>, i64)> {
    let bounds = LATENCY_BOUNDS_MS.into_iter().map(Some).chain([None]);
    bounds.enumerate().scan(0, |so_far, (bucket, bound)| {
        *so_far += latency.get(&bucket.to_string()).unwrap_or(&0);
        Some((bound, *so_far))
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Over {
    #[serde(default)]
    #[param(inline)]
    range: Range,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
enum Range {
    #[serde(rename = "24h")]
    Day,
    #[default]
    #[serde(rename = "30d")]
    Month,
    #[serde(rename = "90d")]
    Quarter,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PipelineState)]
enum State {
    Moving,
    Quiet,
    Waiting,
    Behind,
    Stalled,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Overview)]
pub(crate) struct OverviewBody {
    state: State,
    /// How we know.
    sentence: String,
    queued: i64,
    alerts: Vec<AlertBody>,
    range: Range,
    total: Interval,
    /// Hours or days in UTC, oldest first.
    steps: Vec<Interval>,
}

/// Webhooks by their first outcome, and the time from their receipt to the state.
#[derive(Serialize, ToSchema)]
#[schema(as = OverviewStep)]
struct Interval {
    at: Timestamp,
    events: i64,
    processed: i64,
    skipped: i64,
    failed: i64,
    /// The upper end of the percentile's bucket, and at most 600,000.
    p50_ms: Option<i64>,
    p99_ms: Option<i64>,
}

impl Interval {
    fn new(at: Time, outcomes: &ByLabel, latency: &ByLabel) -> Self {
        let [processed, skipped, failed] = ["processed", "skipped", "failed"].map(|it| *outcomes.get(it).unwrap_or(&0));
        let events = processed + skipped + failed;
        let [p50_ms, p99_ms] = [50, 99].map(|percent| {
            let (bound, _) = cumulative(latency).find(|&(_, within)| within > 0 && within * 100 >= events * percent)?;
            bound.or(LATENCY_BOUNDS_MS.last().copied())
        });
        Self { at: Timestamp(at), events, processed, skipped, failed, p50_ms, p99_ms }
    }
}
