//! The cases of all customers, as they were last reviewed.

use axum::Json;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use steadycat_core::{Case, Time};
use steadycat_engine::sheet::inert;
use steadycat_engine::{CaseRow, CaseSearch, Engine};
use utoipa::{IntoParams, ToSchema};

use super::shapes::{InEnvironment, List, Period, chosen, page_size};
use crate::bodies::CaseSummary;
use crate::http::auth::Growth;
use crate::http::download::csv_download;
use crate::http::extract::Query;
use crate::problem::Problem;

const CASES_PER_CHUNK: usize = 1000;
const CSV_HEADER: &str = "case,customer,environment,kind,standing,arm,opened_at,recovered_at,at_risk_usd,recovered_usd";

/// List cases, newest first
#[utoipa::path(
    get, path = "/v1/cases", tag = "recovery", security(("admin_key" = [])), params(CaseQuery, InEnvironment, Period),
    responses((status = OK, body = List<ListedCase>, description = "A page of the cases that opened in the period")),
)]
pub(crate) async fn find_cases(
    Growth(app): Growth,
    Query(query): Query<CaseQuery>,
    Query(environment): Query<InEnvironment>,
    Query(period): Query<Period>,
) -> Result<Json<List<ListedCase>>, Problem> {
    let (search, limit) = (query.search(environment, &period)?, page_size(query.limit));
    let after = query.after.map(|id| id.replace('\0', ""));
    let cases = app.query(move |engine| engine.recovery().find_cases(&search, after.as_deref(), limit)).await?;
    let next = cases.get(limit - 1).map(|(row, _)| row.key.clone());
    Ok(Json(List { items: cases.into_iter().map(Into::into).collect(), next }))
}

/// Export cases
#[utoipa::path(
    get, path = "/v1/recovery/cases.csv", tag = "recovery", security(("admin_key" = [])), params(CaseQuery, InEnvironment, Period),
    responses((status = OK, body = String, content_type = "text/csv", description = "One row for each case")),
)]
pub(crate) async fn export_cases(
    Growth(app): Growth,
    Query(query): Query<CaseQuery>,
    Query(environment): Query<InEnvironment>,
    Query(period): Query<Period>,
) -> Result<Response, Problem> {
    let search = query.search(environment, &period)?;
    let name = format!("cases-{}", search.environment);
    let page = move |after: Option<String>| {
        let (app, search) = (app.clone(), search.clone());
        async move {
            let find = move |engine: &Engine| engine.recovery().find_cases(&search, after.as_deref(), CASES_PER_CHUNK);
            let cases = app.query(find).await?;
            let next = cases.get(CASES_PER_CHUNK - 1).map(|(row, _)| row.key.clone());
            Ok((cases.iter().map(|(row, case)| cells(row, case)).collect(), next))
        }
    };
    Ok(csv_download(&name, CSV_HEADER, page))
}

fn cells(row: &CaseRow, case: &Case) -> Vec<String> {
    let time = |millis| Time::from_millis(millis).to_string();
    let recovered_at = row.recovered_after.map(|after| time(row.opened_at + after)).unwrap_or_default();
    let texts = [&row.key, &row.alias, &row.environment, &row.kind, &row.standing, &row.arm].map(|text| inert(text));
    let money =
        [case.at_risk_usd_micros, case.recovered_usd_micros].map(|micros| format!("{:.2}", micros as f64 / 1e6));
    texts.into_iter().chain([time(row.opened_at), recovered_at]).chain(money).collect()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct CaseQuery {
    /// `billing_issue`, `trial_cancelled`, `cancelled` or `price_consent`.
    kind: Option<String>,
    /// `open`, `recovered`, `lost` or `closed`; the stage `at_risk` or `lapsed`; or `contacted`.
    status: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// At most 1000; 100 by default.
    pub limit: Option<usize>,
}

#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Standing {
    Open,
    AtRisk,
    Lapsed,
    Recovered,
    Lost,
    Closed,
    Contacted,
}

impl CaseQuery {
    fn search(&self, InEnvironment { environment }: InEnvironment, period: &Period) -> Result<CaseSearch, Problem> {
        let standing = chosen::<Standing>("status", self.status.as_deref())?.map(Into::into);
        Ok(CaseSearch { environment, kind: chosen("kind", self.kind.as_deref())?, standing, opened: period.times()? })
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ListedCase {
    customer: String,
    #[serde(flatten)]
    summary: CaseSummary,
    arm: String,
}

impl From<(CaseRow, Case)> for ListedCase {
    fn from((row, case): (CaseRow, Case)) -> Self {
        let mut summary = CaseSummary::new(&row.key, &case);
        // An erasure closes the row, and leaves the case as it was.
        if row.standing == "closed" {
            summary.status = "closed";
        }
        Self { customer: row.alias, summary, arm: row.arm }
    }
}
