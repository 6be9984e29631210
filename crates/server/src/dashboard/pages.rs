//! Each page gathers the admin API's answers, and hands them to its template.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use steadycat_core::{Environment, Reason};
use steadycat_engine::{Engine, Series};
use steadycat_revenuecat::webhook::EventType;
use strum::VariantNames;

use super::login::Operator;
use super::lost::is_from_browser;
use super::render::Failure;
use crate::http::extract::{Path, Query};
use crate::problem::{Problem, ProblemKind};
use crate::routes::shapes::{InEnvironment, Paging};
use crate::routes::uncredited::UncreditedCount;
use crate::routes::wallets::statement;
use crate::routes::{
    audit, campaigns, case_list, events, feed, funnel, overview, previews, reads, reconciliation, review_window,
    support, suppressions, tables,
};

pub(super) type Page = Result<Response, Failure>;

const ROWS: usize = 25;
const DEFAULT_WEEKS: u16 = 13;

#[derive(Deserialize)]
struct Id {
    id: String,
    /// What the page's forms are known by.
    form: Option<String>,
}

pub(super) async fn overview(operator: Operator) -> Page {
    let overview = data(overview::show_overview(operator.may()?, operator.query()?, operator.query()?).await?);
    let alerts = data(overview::list_alerts(operator.may()?).await?);
    let app = &operator.app;
    let totals = |engine: &Engine| {
        let series = [Series::Authentic, Series::Inauthentic, Series::Arrivals(Environment::Sandbox)];
        series.into_iter().map(|series| Ok(engine.totals(series)?.values().sum())).collect::<Result<Vec<i64>, _>>()
    };
    let webhooks = app.query(totals).await?;
    let setup = context! {
        public_url => app.messenger.public_url.as_ref().map(|url| url.as_str().trim_end_matches('/').to_owned()),
        accepted => webhooks[0],
        refused => webhooks[1],
        in_sandbox => webhooks[2],
        read_back => app.read_back.is_some(),
        alerts => !app.operations.destinations.is_empty(),
    };
    let uncredited = app.query(|engine| engine.wallets().withheld_counts()).await?;
    let uncredited = data(Json(uncredited.into_iter().map(UncreditedCount::from).collect::<Vec<_>>()));
    let review = match operator.may() {
        Ok(support) => Some(data(review_window::show_review_window(support).await?)),
        Err(_) => None,
    };
    operator.page("overview", context! { overview, alerts, setup, uncredited, review }).await
}

pub(super) async fn customers(operator: Operator) -> Page {
    let (search, paging) = (operator.query::<support::Search>()?, Query(operator.paging()?));
    let mut of_transaction = events::EventQuery::default();
    of_transaction.transaction = Some(search.0.q.clone()).filter(|text| !text.is_empty());
    let found = data(support::find_customers(operator.may()?, search, operator.query()?, paging).await?);
    // With a search these are the event of that transaction, and otherwise the latest.
    let events = operator.events(of_transaction, Paging::first(ROWS)).await?;
    let (statuses, can_sync) = (Reason::VARIANTS.to_vec(), operator.app.read_back.is_some());
    operator.page("customers", context! { found, events, statuses, can_sync }).await
}

pub(super) async fn customers_csv(operator: Operator) -> Page {
    let export = support::export_customers(operator.may()?, operator.query()?, operator.query()?).await?;
    operator.app.audit(operator.actor, "export_customers".into(), None, StatusCode::OK).await;
    Ok(export)
}

pub(super) async fn customer(operator: Operator, headers: HeaderMap) -> Page {
    let (Query(Id { id, form }), app) = (operator.query()?, &operator.app);
    let nonce = hex::encode(rand::random::<[u8; 8]>());
    // A browser loads the page afresh on going back, so only its address can tell that its forms are the same.
    if form.is_none() && is_from_browser(&headers) {
        return Ok(Redirect::to(&format!("/customer?{}&form={nonce}", operator.uri.query().unwrap_or_default()))
            .into_response());
    }
    let explanation = data(support::explain_customer(operator.may()?, Path(id.clone()), operator.query()?).await?);
    let wallet = data(statement::show_wallet(operator.may()?, Path(id.clone()), operator.query()?).await?);
    let ledger =
        data(statement::list_ledger(operator.may()?, Path(id), operator.query()?, Query(operator.paging()?)).await?);
    let kept_here: Vec<_> = app.engine.config().currencies.keys().cloned().collect();
    let (nonce, can_sync) = (form.unwrap_or(nonce), app.read_back.is_some());
    operator.page("customer", context! { it => explanation, wallet, ledger, kept_here, nonce, can_sync }).await
}

pub(super) async fn events(operator: Operator) -> Page {
    let events = operator.events(operator.query()?.0, operator.paging()?).await?;
    let failures = data(events::list_failures(operator.may()?).await?);
    operator.page("events", context! { events, failures, types => EventType::VARIANTS.to_vec() }).await
}

pub(super) async fn event(operator: Operator) -> Page {
    let (Query(Id { id, .. }), shown) = (operator.query()?, operator.environment()?);
    let event = events::show_event(operator.may()?, Path(id.clone())).await?;
    if let Some(own) = event.event.environment.filter(|&own| own != <&str>::from(shown)) {
        let query = serde_urlencoded::to_string([("id", id.as_str()), ("environment", own)]).unwrap_or_default();
        return Ok(Redirect::to(&format!("/event?{query}")).into_response());
    }
    operator.page("event", context! { event => data(event) }).await
}

pub(super) async fn recovery(operator: Operator) -> Page {
    let weeks = operator.query::<funnel::Weeks>()?.0.weeks.unwrap_or(DEFAULT_WEEKS);
    let period = Query(funnel::Weeks { weeks: Some(weeks) });
    let funnel = data(funnel::show_funnel(operator.may()?, operator.query()?, period).await?);
    operator.page("recovery", context! { funnel, weeks }).await
}

pub(super) async fn cases(operator: Operator) -> Page {
    let mut query = operator.query::<case_list::CaseQuery>()?;
    query.0.limit = Some(ROWS);
    let cases = data(case_list::find_cases(operator.may()?, query, operator.query()?, operator.query()?).await?);
    operator.page("cases", context! { cases }).await
}

pub(super) async fn cases_csv(operator: Operator) -> Page {
    let export =
        case_list::export_cases(operator.may()?, operator.query()?, operator.query()?, operator.query()?).await?;
    operator.app.audit(operator.actor, "export_cases".into(), None, StatusCode::OK).await;
    Ok(export)
}

pub(super) async fn templates(operator: Operator) -> Page {
    let templates = data(previews::list_templates(operator.may()?, operator.query()?).await);
    operator.page("templates", context! { templates }).await
}

pub(super) async fn email(operator: Operator, name: Path<String>) -> Page {
    Ok(previews::preview_email(operator.may()?, name, operator.query()?).await?)
}

pub(super) async fn campaigns(operator: Operator) -> Page {
    operator.page("campaigns", context! { campaigns => data(campaigns::list_campaigns(operator.may()?).await?) }).await
}

pub(super) async fn suppressions(operator: Operator) -> Page {
    let mut query = operator.query::<suppressions::SuppressionQuery>()?;
    query.0.limit = Some(ROWS);
    let list = data(suppressions::list_suppressions(operator.may()?, query).await?);
    operator.page("suppressions", context! { list }).await
}

pub(super) async fn reconciliation(operator: Operator) -> Page {
    let status = data(reconciliation::show_reconciliation(operator.may()?).await?);
    let here = Query(reads::DriftQuery { environment: Some(operator.environment()?) });
    let drifted = data(reads::list_drift(operator.may()?, here, Query(operator.paging()?)).await?);
    let mut endpoints = Vec::new();
    for endpoint in feed::list_endpoints(operator.may()?).await?.0.items {
        let letters = feed::list_dead_letters(operator.may()?, Path(endpoint.name.clone()), Query(Paging::first(ROWS)));
        endpoints.push(context! { letters => data(letters.await?), ..data(Json(endpoint)) });
    }
    let tables = data(tables::list_tables(operator.may()?).await?);
    operator.page("reconciliation", context! { status, drifted, endpoints, tables }).await
}

pub(super) async fn audit(operator: Operator) -> Page {
    let trail = data(audit::list_audit(operator.may()?, Query(operator.paging()?)).await?);
    operator.page("audit", context! { trail }).await
}

pub(super) fn data(Json(body): Json<impl Serialize>) -> Value {
    Value::from(Serde(body))
}

impl Operator {
    /// A page takes the same parameters as the routes behind it.
    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<Query<T>, Problem> {
        let parsed = serde_urlencoded::from_str(self.uri.query().unwrap_or_default());
        parsed.map(Query).map_err(|_| ProblemKind::InvalidParameter.into())
    }

    fn paging(&self) -> Result<Paging, Problem> {
        let mut paging = Paging::first(ROWS);
        paging.after = self.query::<Paging>()?.0.after;
        Ok(paging)
    }

    /// Unlike the API, a page never lists both environments.
    async fn events(&self, mut query: events::EventQuery, paging: Paging) -> Result<Value, Problem> {
        query.environment = Some(self.environment()?);
        events::list_events(self.may()?, Query(query), self.query()?, Query(paging)).await.map(data)
    }

    pub(super) fn environment(&self) -> Result<Environment, Problem> {
        Ok(self.query::<InEnvironment>()?.0.environment)
    }
}
