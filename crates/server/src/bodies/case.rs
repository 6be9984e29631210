use serde::Serialize;
use steadycat_core::Case;
use utoipa::ToSchema;

use super::Timestamp;

#[derive(Serialize, ToSchema)]
pub(crate) struct CaseSummary {
    id: String,
    /// `billing_issue`, `trial_cancelled`, `cancelled` or `price_consent`.
    kind: &'static str,
    /// `at_risk` or `lapsed`.
    stage: &'static str,
    /// `open`, `recovered`, `lost` or `closed`.
    pub status: &'static str,
    /// What last moved it.
    reason: &'static str,
    store: String,
    product_id: Option<String>,
    opened_at: Timestamp,
    closed_at: Option<Timestamp>,
    access_ends_at: Option<Timestamp>,
    at_risk_usd: f64,
    /// Whether that is what others pay for the product, since this customer has yet to pay for it.
    at_risk_is_estimate: bool,
    /// Net of any refund.
    recovered_usd: f64,
}

impl CaseSummary {
    pub fn new(id: &str, case: &Case) -> Self {
        Self {
            id: id.into(),
            kind: case.kind.into(),
            stage: case.stage.into(),
            status: case.status().into(),
            reason: case.last_transition().reason.into(),
            store: case.purchase.store.as_str().into(),
            product_id: case.product.clone(),
            opened_at: Timestamp(case.opened_at()),
            closed_at: case.closed_at().map(Timestamp),
            access_ends_at: case.access_ends.map(Timestamp),
            at_risk_usd: case.at_risk_usd_micros as f64 / 1e6,
            at_risk_is_estimate: case.at_risk_is_estimate,
            recovered_usd: case.recovered_usd_micros as f64 / 1e6,
        }
    }
}
