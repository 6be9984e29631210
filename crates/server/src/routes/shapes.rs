//! Pieces of requests and answers that several routes share.

use serde::{Deserialize, Serialize};
use steadycat_core::Environment;
use utoipa::{IntoParams, ToSchema};

#[derive(Serialize, ToSchema)]
pub(crate) struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page.
    #[schema(required)]
    pub next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct InEnvironment {
    /// `production` or `sandbox`.
    #[serde(default)]
    #[param(value_type = Option<String>, default = "production", pattern = "^(production|sandbox)$")]
    pub environment: Environment,
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next` of the page before.
    pub after: Option<i64>,
    /// At most 1000; 100 by default.
    limit: Option<usize>,
}

impl Paging {
    pub fn first(limit: usize) -> Self {
        Self { after: None, limit: Some(limit) }
    }

    pub fn limit(self) -> usize {
        page_size(self.limit)
    }

    /// A full page may have another after it.
    pub fn list<Row, Item: From<Row>>(self, rows: Vec<Row>, cursor: impl Fn(&Row) -> i64) -> List<Item> {
        let next = rows.get(self.limit() - 1).map(|last| cursor(last).to_string());
        List { items: rows.into_iter().map(Into::into).collect(), next }
    }
}

pub(crate) fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(100).clamp(1, 1000)
}
