//! Pieces of requests and answers that several routes share.

use std::ops::Range;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use steadycat_core::{Environment, Time};
use utoipa::{IntoParams, ToSchema};

use crate::problem::{Problem, ProblemKind};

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

#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Period {
    /// The first day, in UTC, or a time with its zone.
    from: Option<String>,
    /// The last day, or the time before which the period ends.
    to: Option<String>,
}

impl Period {
    pub fn times(&self) -> Result<Range<Time>, Problem> {
        let time =
            |text: &Option<String>, days_later: i64, default| match text.as_deref().filter(|text| !text.is_empty()) {
                None => Ok(default),
                Some(text) => {
                    let midnight = || Date::strptime("%F", text).ok()?.in_tz("UTC").ok().map(|it| it.timestamp());
                    let by_day = || midnight()?.checked_add(SignedDuration::from_hours(24 * days_later)).ok();
                    let time = text.parse::<Timestamp>().ok().or_else(by_day);
                    time.map(|time| Time::from_millis(time.as_millisecond())).ok_or_else(|| {
                        ProblemKind::InvalidParameter
                            .because("Write each end of the period as a date, such as 2027-03-31.")
                    })
                }
            };
        Ok(time(&self.from, 0, Time::EPOCH)?..time(&self.to, 1, Time::MAX)?)
    }
}

/// A form sends an empty value for "any".
pub(crate) fn chosen<T: FromStr>(name: &str, value: Option<&str>) -> Result<Option<T>, Problem> {
    let unknown = |value| ProblemKind::InvalidParameter.because(format!("There is no {name} `{value:.40}`."));
    value.filter(|value| !value.is_empty()).map(|value| value.parse().map_err(|_| unknown(value))).transpose()
}
