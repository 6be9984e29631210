//! Recovery, as growth people look at it.

use std::collections::BTreeMap;

use axum::Json;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{CaseKind, Environment};
use steadycat_engine::{AddressedMessage, CaseWeek, Engine, Series};
use strum::VariantArray;
use utoipa::{IntoParams, ToSchema};

use super::cases::MessageBody;
use super::recovery::ExperimentBody;
use super::shapes::InEnvironment;
use crate::bodies::Timestamp;
use crate::http::auth::Growth;
use crate::http::extract::Query;
use crate::problem::Problem;

const MESSAGES_SHOWN: usize = 15;
/// For all time.
const WEEKS_CHARTED: u16 = 52;
const MOST_WEEKS: u16 = 520;
const HELD_COUNTED: usize = 5000;

/// Count cases and their revenue by kind, with the latest messages
#[utoipa::path(
    get, path = "/v1/recovery/funnel", tag = "recovery", security(("admin_key" = [])), params(InEnvironment, Weeks),
    responses((status = OK, body = FunnelBody, description = "The cases of one environment")),
)]
pub(crate) async fn show_funnel(
    Growth(app): Growth,
    Query(InEnvironment { environment }): Query<InEnvironment>,
    Query(Weeks { weeks }): Query<Weeks>,
) -> Result<Json<FunnelBody>, Problem> {
    let weeks = weeks.filter(|&weeks| weeks > 0).map(|weeks| weeks.min(MOST_WEEKS));
    let source = app.clone();
    let funnel = move |engine: &Engine| {
        let by_week = engine.recovery().case_weeks(environment, weeks.unwrap_or(WEEKS_CHARTED))?;
        let (cases, cents) = match weeks {
            Some(_) => (sum(by_week.iter().map(|it| &it.cases)), sum(by_week.iter().map(|it| &it.cents))),
            None => (engine.totals(Series::Cases(environment))?, engine.totals(Series::Cents(environment))?),
        };
        let stages = |kind: &CaseKind| {
            let [count, cents] = [&cases, &cents].map(|totals| {
                move |standings: &[&str]| {
                    standings.iter().filter_map(|it| totals.get(&format!("{kind}/{it}"))).sum::<i64>()
                }
            });
            KindBody {
                kind: kind.into(),
                has_campaign: engine.config().recovery.campaigns.contains_key(kind),
                opened: count(&["at_risk", "lapsed", "recovered", "lost", "closed"]),
                contacted: count(&["contacted"]),
                at_risk: count(&["at_risk"]),
                lapsed: count(&["lapsed"]),
                recovered: count(&["recovered"]),
                lost: count(&["lost"]),
                closed: count(&["closed"]),
                at_risk_usd: cents(&["at_risk", "lapsed"]) as f64 / 100.0,
                recovered_usd: cents(&["recovered"]) as f64 / 100.0,
            }
        };
        let experiments =
            if environment == Environment::Production { source.recent_report()?.experiments } else { Vec::new() };
        let held = engine.recovery().held_messages(environment, HELD_COUNTED)?;
        Ok(FunnelBody {
            since: weeks.and(by_week.first()).map(|week| Timestamp(week.start)),
            weeks: by_week.iter().map(Into::into).collect(),
            paused: engine.recovery().is_paused()?,
            dry_run: engine.config().recovery.dry_run,
            kinds: CaseKind::VARIANTS.iter().map(stages).collect(),
            experiments: experiments.into_iter().map(Into::into).collect(),
            messages: engine
                .recovery()
                .latest_messages(environment, MESSAGES_SHOWN)?
                .into_iter()
                .map(Into::into)
                .collect(),
            held: groups(held),
        })
    };
    Ok(Json(app.query(funnel).await?))
}

fn sum<'a>(counts: impl Iterator<Item = &'a BTreeMap<String, i64>>) -> BTreeMap<String, i64> {
    counts.flatten().map(|(label, &count)| (label.clone(), count)).into_grouping_map().sum().into_iter().collect()
}

/// Those with the same channel and reason make one group.
fn groups(held: Vec<AddressedMessage>) -> Vec<HeldBody> {
    let cause = |it: &AddressedMessage| (it.message.channel, it.message.status, it.message.reason.clone());
    let counts = held.iter().counts_by(cause);
    held.into_iter()
        .unique_by(cause)
        .map(|first| HeldBody { count: counts[&cause(&first)], first: first.into() })
        .collect()
}

#[derive(Serialize, ToSchema)]
#[schema(as = Funnel)]
pub(crate) struct FunnelBody {
    /// The counts are of the cases that opened since then. Null for all time.
    since: Option<Timestamp>,
    /// For all time, the last 52.
    weeks: Vec<WeekBody>,
    paused: bool,
    dry_run: bool,
    kinds: Vec<KindBody>,
    /// As `GET /v1/recovery` gave them a little while ago. The sandbox has none.
    experiments: Vec<ExperimentBody>,
    messages: Vec<Addressed>,
    /// The messages that wait or are being retried, by cause. Only the next 5,000 are counted.
    held: Vec<HeldBody>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Weeks {
    /// The period, in weeks from Monday, of which the last is this one. Leave it out, or give 0, for all time.
    pub weeks: Option<u16>,
}

/// The cases that opened in one week, by where they stand now.
#[derive(Serialize, ToSchema)]
#[schema(as = CaseWeek)]
struct WeekBody {
    at: Timestamp,
    open: i64,
    recovered: i64,
    /// Lost or closed.
    ended: i64,
}

impl From<&CaseWeek> for WeekBody {
    fn from(week: &CaseWeek) -> Self {
        let count = |standings: &[&str]| {
            let is_wanted = |label: &str| label.split_once('/').is_some_and(|(_, it)| standings.contains(&it));
            week.cases.iter().filter(|(label, _)| is_wanted(label)).map(|(_, count)| count).sum()
        };
        let (open, recovered, ended) =
            (count(&["at_risk", "lapsed"]), count(&["recovered"]), count(&["lost", "closed"]));
        Self { at: Timestamp(week.start), open, recovered, ended }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = FunnelOfKind)]
struct KindBody {
    kind: &'static str,
    has_campaign: bool,
    opened: i64,
    contacted: i64,
    at_risk: i64,
    lapsed: i64,
    recovered: i64,
    lost: i64,
    closed: i64,
    /// In the cases that are open.
    at_risk_usd: f64,
    recovered_usd: f64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = AddressedMessage)]
struct Addressed {
    customer: String,
    kind: String,
    #[serde(flatten)]
    message: MessageBody,
}

impl From<AddressedMessage> for Addressed {
    fn from(AddressedMessage { customer, kind, message }: AddressedMessage) -> Self {
        Self { customer, kind, message: message.into() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = HeldMessages)]
struct HeldBody {
    count: usize,
    /// The one that is tried next.
    first: Addressed,
}
