//! One customer's place in an endpoint's queue, and how often it has been tried.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use steadycat_core::{Environment, SendResult, Time};
use steadycat_store::{CustomerId, JobRow};

use crate::Result;
use crate::storage::json;

/// The seconds before each further try, about a day in all. After the last, the change is a dead letter.
const BACKOFF_SECONDS: [u64; 9] = [5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600];

/// The job of telling an endpoint of one customer, for as long as its lease lasts.
#[derive(Debug, Clone)]
pub struct Claim {
    pub customer: CustomerId,
    environment: Environment,
    pub(super) attempts: Attempts,
}

/// The detail of a job.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Attempts {
    /// Only the latest claim may settle the job.
    pub claim: i64,
    pub attempts: usize,
    pub cause: Option<String>,
}

/// What is left to do about a change after a try.
#[derive(Debug, Clone, PartialEq)]
pub enum Sequel {
    Done,
    /// With no wait, it becomes a dead letter.
    Retry {
        wait: Option<Duration>,
        cause: Option<String>,
    },
}

impl Claim {
    pub(super) fn new(customer: CustomerId, environment: Environment, token: i64) -> Self {
        Self { customer, environment, attempts: Attempts { claim: token, ..Attempts::default() } }
    }

    pub(super) fn again(job: &JobRow, token: i64) -> Result<Self> {
        let (customer, environment) = subject(job);
        Ok(Self { customer, environment, attempts: Attempts { claim: token, ..Attempts::of(job)? } })
    }

    pub fn earlier_attempts(&self) -> usize {
        self.attempts.attempts
    }

    pub(super) fn sequel_of(&self, result: &SendResult) -> Sequel {
        let backoff = BACKOFF_SECONDS.get(self.attempts.attempts).map(|&seconds| Duration::from_secs(seconds));
        let wait = match result {
            SendResult::Accepted => return Sequel::Done,
            SendResult::Temporary { retry_after, .. } => backoff.map(|wait| wait.max(retry_after.unwrap_or_default())),
            SendResult::Unknown { .. } => backoff,
            SendResult::Rejected { .. } | SendResult::Unreachable { .. } => None,
        };
        Sequel::Retry { wait, cause: result.cause().map(Into::into) }
    }

    /// A customer may have a job in each environment, so the last bit says which.
    pub(super) fn subject(&self) -> i64 {
        self.customer.0 << 1 | self.environment as i64
    }

    pub(super) fn job(&self, due_at: Option<Time>) -> JobRow {
        let (due_at, detail) = (due_at.map(Time::millis), Some(json::encode(&self.attempts)));
        JobRow { subject: self.subject(), priority: 0, due_at, detail }
    }
}

impl Attempts {
    pub(super) fn of(job: &JobRow) -> Result<Self> {
        job.detail.as_deref().map_or(Ok(Self::default()), json::decode)
    }
}

pub(super) fn subject(job: &JobRow) -> (CustomerId, Environment) {
    (CustomerId(job.subject >> 1), Environment::ALL[job.subject as usize & 1])
}
