//! Faults to switch on.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Route;
use crate::chance::{Dice, Stream};
use crate::{Chance, Interval};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "fault", rename_all = "snake_case", deny_unknown_fields)]
#[command(rename_all = "snake_case")]
pub enum Fault {
    /// Answer 429 with this Retry-After
    RateLimited { retry_after_seconds: u32 },
    /// Answer 423 with this backoff_ms, as when another request is changing the customer
    Locked { backoff_ms: u32 },
    /// Answer with this status, from 500 to 599, and do nothing
    ServerError { status: ServerStatus },
    /// Work out the answer, then hold it back for this much real time
    Slow { delay: Interval },
    /// Show a customer as they were before their changes of the last minute (reads)
    Stale {},
    /// Apply the request, hang for this much real time, then answer 504 (writes)
    AppliedThenTimedOut { hang: Interval },
}

/// A status from 500 to 599.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u16")]
pub struct ServerStatus(pub(super) u16);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the status of a server error is from 500 to 599")]
pub struct InvalidServerStatus;

/// When a fault strikes. Of several rules, the first that strikes decides a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct FaultRule {
    #[serde(flatten)]
    #[command(subcommand)]
    pub fault: Fault,
    /// Share of calls to strike; default: all
    #[arg(long, global = true, value_name = "SHARE")]
    pub rate: Option<Chance>,
    /// Stop after striking this many calls
    #[arg(long, global = true)]
    pub calls: Option<u32>,
    /// Strike only this route
    #[arg(long, global = true)]
    pub route: Option<Route>,
}

impl Fault {
    pub const UNAVAILABLE: Self = Self::ServerError { status: ServerStatus(503) };
    pub const STALE: Self = Self::Stale {};

    pub fn always(self) -> FaultRule {
        FaultRule { fault: self, rate: None, calls: None, route: None }
    }

    pub fn for_next(self, calls: u32) -> FaultRule {
        FaultRule { calls: Some(calls), ..self.always() }
    }

    pub fn at_rate(self, rate: Chance) -> FaultRule {
        FaultRule { rate: Some(rate), ..self.always() }
    }
}

impl FaultRule {
    pub fn on(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    fn applies_to(&self, route: Route) -> bool {
        let suits = match self.fault {
            Fault::Stale {} => !route.writes(),
            Fault::AppliedThenTimedOut { .. } => route.writes(),
            _ => true,
        };
        suits && self.calls != Some(0) && self.route.is_none_or(|only| only == route)
    }
}

impl TryFrom<u16> for ServerStatus {
    type Error = InvalidServerStatus;

    fn try_from(status: u16) -> Result<Self, InvalidServerStatus> {
        if (500..600).contains(&status) { Ok(Self(status)) } else { Err(InvalidServerStatus) }
    }
}

impl std::str::FromStr for ServerStatus {
    type Err = InvalidServerStatus;

    fn from_str(text: &str) -> Result<Self, InvalidServerStatus> {
        text.parse::<u16>().map_err(|_| InvalidServerStatus)?.try_into()
    }
}

pub(crate) struct Faults {
    pub rules: Vec<FaultRule>,
    /// By the user id in a call's path, with the number of calls struck.
    pub by_user: HashMap<String, (Fault, u32)>,
    dice: Dice,
}

impl Faults {
    pub(super) fn new(seed: u64) -> Self {
        Self { rules: Vec::new(), by_user: HashMap::new(), dice: Stream::Faults.dice(seed) }
    }

    pub(super) fn draw(&mut self, route: Route, user: &str) -> Option<Fault> {
        if let Some((fault, struck)) = self.by_user.get_mut(user) {
            *struck += 1;
            return Some(*fault);
        }
        let mut rules = self.rules.iter_mut().filter(|rule| rule.applies_to(route));
        let rule = rules.find(|rule| rule.rate.is_none_or(|rate| rate.happens(&mut self.dice)))?;
        rule.calls = rule.calls.map(|calls| calls - 1);
        Some(rule.fault)
    }
}
