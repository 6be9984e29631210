use axum::Json;
use serde::{Deserialize, Serialize};
use steadycat_core::{Drift, Environment, FactKind, UserId};
use steadycat_engine::{EventRecord, Resulting, Seq};
use utoipa::{IntoParams, ToSchema};

use super::shapes::{InEnvironment, List, Paging};
use crate::bodies::CustomerBody;
use crate::bodies::Timestamp;
use crate::http::auth::{Service, Support};
use crate::http::extract::{Path, Query};
use crate::problem::{Problem, ProblemKind};

/// Read a customer from RevenueCat now
///
/// Call it after a login, a restore or a purchase in the app: a login sends no webhook. If the read fails, nothing changes.
#[utoipa::path(
    post, path = "/v1/customers/{id}/sync", tag = "customers", security(("api_key" = [])),
    params(("id" = String, Path, description = "Any alias"), InEnvironment),
    responses((status = OK, body = CustomerBody, description = "What the customer has after the read")),
)]
pub(crate) async fn sync_customer(
    Service(app): Service,
    Path(id): Path<String>,
    Query(InEnvironment { environment }): Query<InEnvironment>,
) -> Result<Json<CustomerBody>, Problem> {
    app.read_back()?.sync(UserId::new(&id).ok_or(ProblemKind::UnknownCustomer)?).await?;
    Ok(Json(app.customer(id, environment).await?.ok_or(ProblemKind::UnknownCustomer)?.into()))
}

/// List the reads that found drift, newest first
///
/// A page of one environment can be short, or empty, and still have a `next`.
#[utoipa::path(
    get, path = "/v1/drift", tag = "operations", security(("admin_key" = [])), params(DriftQuery, Paging),
    responses((status = OK, body = List<DriftedBody>, description = "A page of reads")),
)]
pub(crate) async fn list_drift(
    Support(app): Support,
    Query(DriftQuery { environment }): Query<DriftQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<DriftedBody>>, Problem> {
    let page =
        app.query(move |engine| engine.queries().drifted(environment, paging.after.map(Seq), paging.limit())).await?;
    Ok(Json(List {
        items: page.records.into_iter().map(Into::into).collect(),
        next: page.next.map(|it| it.0.to_string()),
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct DriftQuery {
    /// Only the reads that found some there.
    #[param(value_type = Option<String>, pattern = "^(production|sandbox)$")]
    pub environment: Option<Environment>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DriftedRead)]
pub(crate) struct DriftedBody {
    customer: Option<String>,
    read_at: Timestamp,
    trigger: Option<&'static str>,
    drift: Vec<DriftBody>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Drift)]
struct DriftBody {
    #[schema(example = "missing_access")]
    kind: &'static str,
    environment: &'static str,
    /// The entitlement, alias or currency.
    subject: String,
    /// For an entitlement or a balance: what we had, in words.
    before: Option<String>,
    after: Option<String>,
}

impl From<Drift> for DriftBody {
    fn from(Drift { kind, environment, subject, change, balances }: Drift) -> Self {
        let words = change.map(|it| it.map(|access| access.to_string()));
        let words = words.or(balances.map(|it| it.map(|balance| balance.to_string())));
        let (before, after) = words.map(Into::into).unzip();
        Self { kind: kind.into(), environment: environment.into(), subject, before, after }
    }
}

impl From<EventRecord> for DriftedBody {
    fn from(record: EventRecord) -> Self {
        let drift = record.resulting.map(Resulting::into_drift).unwrap_or_default().into_iter();
        Self {
            customer: record.fact.users.first().map(ToString::to_string),
            read_at: Timestamp(record.received_at),
            trigger: if let FactKind::Read(reading) = &record.fact.kind {
                Some((&reading.trigger).into())
            } else {
                None
            },
            drift: drift.map(Into::into).collect(),
        }
    }
}
