//! What support needs of a customer.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{Access, Environment, FactKind, Subscription, UserId};
use steadycat_engine::sheet::inert;
use steadycat_engine::{CustomerPage, CustomerView, Engine, EventRecord, Explanation, recovery_note};
use utoipa::{IntoParams, ToSchema};

use super::cases::CaseBody;
use super::events::EventBody;
use super::shapes::{InEnvironment, List, Paging, chosen};
use crate::bodies::CustomerBody;
use crate::http::auth::{Admin, Support};
use crate::http::download::csv_download;
use crate::http::extract::{Path, Query};
use crate::problem::{Problem, ProblemKind};

const TIMELINE_SHOWN: usize = 200;

/// Find customers, or list those of one status
///
/// A page of one status can be short, or empty, and still have a `next`.
#[utoipa::path(
    get, path = "/v1/customers", tag = "operations", security(("admin_key" = [])), params(Search, InEnvironment, Paging),
    responses((status = OK, body = List<CustomerBody>, description = "Up to 100 matches, or a page")),
)]
pub(crate) async fn find_customers(
    Support(app): Support,
    Query(search): Query<Search>,
    Query(InEnvironment { environment }): Query<InEnvironment>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<CustomerBody>>, Problem> {
    let status = chosen("status", search.status.as_deref())?.filter(|_| search.q.is_empty());
    let find = move |engine: &Engine| match status {
        Some(status) => engine.queries().customers_with_status(status, environment, paging.after, paging.limit()),
        None => Ok(CustomerPage { customers: engine.queries().find_customers(&search.q, environment)?, next: None }),
    };
    let CustomerPage { customers, next } = app.query(find).await?;
    Ok(Json(List { items: customers.into_iter().map(Into::into).collect(), next: next.map(|it| it.to_string()) }))
}

/// Export the customers of one status
#[utoipa::path(
    get, path = "/v1/customers.csv", tag = "operations", security(("admin_key" = [])), params(WithStatus, InEnvironment),
    responses((status = OK, body = String, content_type = "text/csv", description = "One row for each of their entitlements")),
)]
pub(crate) async fn export_customers(
    Support(app): Support,
    Query(WithStatus { status }): Query<WithStatus>,
    Query(InEnvironment { environment }): Query<InEnvironment>,
) -> Result<Response, Problem> {
    let status = chosen("status", Some(&status))?;
    let status = status.ok_or_else(|| ProblemKind::InvalidParameter.because("Choose a status."))?;
    let page = move |after| {
        let app = app.clone();
        async move {
            let find = move |engine: &Engine| engine.queries().customers_with_status(status, environment, after, 500);
            let CustomerPage { customers, next } = app.query(find).await?;
            Ok((customers.iter().flat_map(csv_rows).collect(), next))
        }
    };
    Ok(csv_download(&format!("customers-{environment}"), "customer,entitlement,active,reason,expires_at", page))
}

fn csv_rows(view: &CustomerView) -> impl Iterator<Item = Vec<String>> {
    let id = inert(view.customer.identity.preferred().map_or("", UserId::as_str));
    view.holdings.entitlements.iter().map(move |(name, decision)| {
        let Access { active, expires_at, reason } = decision.access;
        let expires_at = expires_at.map(|time| time.to_string()).unwrap_or_default();
        vec![id.clone(), inert(name), active.to_string(), reason.to_string(), expires_at]
    })
}

/// Explain a customer's access, with their events, reads and cases
#[utoipa::path(
    get, path = "/v1/customers/{id}/explanation", tag = "operations", security(("admin_key" = [])),
    params(("id" = String, Path, description = "Any alias"), InEnvironment),
    responses((status = OK, body = ExplanationBody, description = "The customer in one environment")),
)]
pub(crate) async fn explain_customer(
    Support(app): Support,
    Path(id): Path<String>,
    Query(InEnvironment { environment }): Query<InEnvironment>,
) -> Result<Json<ExplanationBody>, Problem> {
    let user = UserId::new(id).ok_or(ProblemKind::UnknownCustomer)?;
    let explain = move |engine: &Engine| {
        let contact = engine.recovery().contact(&user)?;
        Ok(engine
            .queries()
            .explain(&user)?
            .map(|it| ExplanationBody::new(it, environment, contact.name, contact.email)))
    };
    Ok(Json(app.query(explain).await?.ok_or(ProblemKind::UnknownCustomer)?))
}

/// Erase a customer
///
/// Under all their aliases and in both environments. Nobody loses access that was paid for. It is safe to repeat.
#[utoipa::path(
    delete, path = "/v1/customers/{id}", tag = "operations", security(("admin_key" = [])),
    params(("id" = String, Path, description = "Any alias")),
    responses((status = NO_CONTENT, description = "They are erased, now or before")),
)]
pub(crate) async fn erase_customer(Admin(app): Admin, Path(id): Path<String>) -> Result<StatusCode, Problem> {
    let user = UserId::new(id).ok_or(ProblemKind::UnknownCustomer)?;
    let known = app.update(move |engine| engine.upkeep().erase(&user)).await?;
    Ok(known.then_some(StatusCode::NO_CONTENT).ok_or(ProblemKind::UnknownCustomer)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Search {
    /// A store's transaction id, or the start of an id or of an email address, in any case.
    #[serde(default)]
    pub q: String,
    /// Without `q`: `active`, or the reason of a check, such as `grace_period`.
    pub status: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct WithStatus {
    /// `active`, or the reason of a check, such as `grace_period`.
    status: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Explanation)]
pub(crate) struct ExplanationBody {
    customer: CustomerBody,
    /// Why they have or lack access, in a sentence.
    verdict: String,
    /// The subscriptions that they are charged for at the same time, if there are several.
    double_payments: Vec<String>,
    name: Option<String>,
    email: Option<String>,
    /// The id of the event or read that decides each entitlement.
    decided_by: BTreeMap<String, String>,
    /// Whether they have purchases in the other environment too.
    elsewhere: bool,
    /// The latest 200, in event order.
    events: Vec<Moment>,
    /// Reads of RevenueCat, likewise.
    reads: Vec<Moment>,
    cases: Vec<CaseBody>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = TimelineEvent)]
struct Moment {
    #[serde(flatten)]
    event: EventBody,
    /// Its place in the order of arrival, from 1.
    arrived: usize,
    /// The state that it left.
    result: String,
    recovery: String,
}

impl ExplanationBody {
    fn new(explanation: Explanation, environment: Environment, name: Option<String>, email: Option<String>) -> Self {
        let charged = |it: &Subscription| {
            format!("{} ({})", it.standing.terms.product.as_deref().unwrap_or("a subscription"), it.key.store.as_str())
        };
        let double_payments = explanation.double_payments(environment).into_iter().map(charged).collect();
        let verdict = explanation.verdict(environment);
        let Explanation { production, sandbox, timeline, mut cases, .. } = explanation;
        let (here, other) =
            if environment == Environment::Production { (production, sandbox) } else { (sandbox, production) };
        cases.retain(|record| record.case.purchase.environment == environment);
        let timeline = timeline.into_iter().filter(|it| it.fact.environment().is_none_or(|named| named == environment));
        let (reads, events) = timeline.partition(|record| matches!(record.fact.kind, FactKind::Read(_)));
        let [reads, events] = [reads, events].map(|mut records: Vec<EventRecord>| {
            records.drain(..records.len().saturating_sub(TIMELINE_SHOWN));
            let arrivals = records.iter().map(|record| record.seq).sorted().collect_vec();
            let moment = |record: EventRecord| Moment {
                arrived: arrivals.partition_point(|&seq| seq <= record.seq),
                result: record.narration(),
                recovery: recovery_note(&cases, &record),
                event: record.into(),
            };
            records.into_iter().map(moment).collect()
        });
        let decisions = here.holdings.entitlements.iter();
        Self {
            decided_by: decisions.map(|(name, decision)| (name.clone(), decision.decided_by.to_string())).collect(),
            elsewhere: !other.holdings.subscriptions.is_empty(),
            customer: here.into(),
            cases: cases.into_iter().map(Into::into).collect(),
            verdict,
            double_payments,
            name,
            email,
            events,
            reads,
        }
    }
}
