//! The JSON that is both answered by routes and sent to the app's endpoints.

mod alert;
mod case;
mod customer;

use serde::{Serialize, Serializer};
use steadycat_core::Time;
use utoipa::ToSchema;

pub(crate) use self::alert::AlertBody;
pub(crate) use self::case::CaseSummary;
pub(crate) use self::customer::{AccessBody, CustomerBody};

/// RFC 3339, in UTC.
#[derive(Clone, Copy, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub(crate) struct Timestamp(pub Time);

impl Timestamp {
    pub fn from_millis(millis: i64) -> Self {
        Self(Time::from_millis(millis))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
