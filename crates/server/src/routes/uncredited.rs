//! Payments that one would expect to grant credits, and that have none.

use axum::Json;
use serde::{Deserialize, Serialize};
use steadycat_engine::{WithheldCount, WithheldRow};
use utoipa::{IntoParams, ToSchema};

use super::shapes::{List, page_size};
use crate::bodies::Timestamp;
use crate::http::auth::{Admin, Support};
use crate::http::extract::Query;
use crate::problem::{Problem, ProblemKind};

/// List the payments whose credits are withheld
#[utoipa::path(
    get, path = "/v1/uncredited", tag = "wallets", security(("admin_key" = [])), params(KeyPaging),
    responses((status = OK, body = List<UncreditedBody>, description = "A page of payments")),
)]
pub(crate) async fn list_uncredited(
    Support(app): Support,
    Query(KeyPaging { after, limit }): Query<KeyPaging>,
) -> Result<Json<List<UncreditedBody>>, Problem> {
    let (after, limit) = (after.unwrap_or_default(), page_size(limit));
    if after.contains('\0') {
        return Err(ProblemKind::InvalidParameter.because("`after` must be the `next` of an earlier page"));
    }
    let mut rows = app.query(move |engine| engine.wallets().withheld(&after, limit)).await?;
    let (next, config) = (rows.get(limit - 1).map(|last| last.key.clone()), app.engine.config());
    rows.retain(|row| !config.no_credits.contains(&row.product));
    Ok(Json(List { items: rows.into_iter().map(Into::into).collect(), next }))
}

/// Credit the payments whose products have been mapped since
///
/// Each gets what the current settings grant, once. It is safe to repeat.
#[utoipa::path(
    post, path = "/v1/uncredited/credit", tag = "wallets", security(("admin_key" = [])),
    responses((status = OK, body = Credited, description = "They are credited")),
)]
pub(crate) async fn credit_uncredited(Admin(app): Admin) -> Result<Json<Credited>, Problem> {
    let credited = app.update(|engine| engine.wallets().credit_withheld()).await?;
    let left = app.query(|engine| engine.wallets().withheld_counts()).await?;
    Ok(Json(Credited {
        credited,
        still_unmapped: left.iter().filter(|it| it.reason == "unmapped").map(|it| it.count).sum(),
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct KeyPaging {
    /// The `next` of the page before.
    after: Option<String>,
    /// At most 1000; 100 by default.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = UncreditedPayment)]
pub(crate) struct UncreditedBody {
    /// What the ledger will call it.
    reference: String,
    customer: String,
    environment: String,
    product_id: String,
    /// `unmapped`, `unconfirmed` or `maybe_duplicate`.
    reason: String,
    /// The event or the read that told of it.
    event_id: String,
    charged_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct UncreditedCount {
    environment: String,
    product_id: String,
    reason: String,
    count: i64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Credited {
    credited: usize,
    /// Payments whose products the settings do not name. Add those, restart, and call this again.
    still_unmapped: i64,
}

impl From<WithheldRow> for UncreditedBody {
    fn from(WithheldRow { key, alias, environment, product, reason, source, charged_at }: WithheldRow) -> Self {
        let charged_at = Timestamp::from_millis(charged_at);
        Self { reference: key, customer: alias, environment, product_id: product, reason, event_id: source, charged_at }
    }
}

impl From<WithheldCount> for UncreditedCount {
    fn from(WithheldCount { environment, product, reason, count }: WithheldCount) -> Self {
        Self { environment, product_id: product, reason, count }
    }
}
