use serde::Serialize;
use steadycat_engine::Alert;
use utoipa::ToSchema;

use super::Timestamp;

#[derive(Serialize, ToSchema)]
#[schema(as = Alert)]
pub(crate) struct AlertBody {
    #[schema(example = "volume_dropped")]
    kind: String,
    title: &'static str,
    evidence: String,
    next_step: &'static str,
    fired_at: Timestamp,
    resolved_at: Option<Timestamp>,
}

impl From<Alert> for AlertBody {
    fn from(Alert { kind, evidence, fired_at, resolved_at }: Alert) -> Self {
        let ((title, next_step), resolved_at) = (kind.describe(), resolved_at.map(Timestamp));
        Self { kind: kind.to_string(), title, evidence, next_step, fired_at: Timestamp(fired_at), resolved_at }
    }
}
