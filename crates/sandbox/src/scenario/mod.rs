//! Histories that people write down: steps, how their events are delivered, and what must be true at the end.

mod parse;
mod play;
mod run;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use play::{History, StepError, fresh_user_id};
pub(crate) use run::compare_app;
use serde::Deserialize;

use crate::{Action, Balances, DeliveryPlan, Environment, Interval, ReadingChoice, WorldConfig};

#[derive(Debug, Clone)]
pub struct Scenario {
    pub path: PathBuf,
    /// The file's name unless it gives another.
    pub name: String,
    pub description: Option<String>,
    /// Its seed is replaced by that of each run.
    pub world: WorldConfig,
    /// Made on top of the world's readings, with the seed of each run.
    pub readings: Vec<ReadingChoice>,
    pub steps: Vec<Step>,
    pub delivery: DeliveryPlan,
    pub expectations: Vec<Expectation>,
}

#[derive(Debug, Clone)]
pub struct Step {
    pub line: usize,
    pub user: String,
    pub deed: Deed,
    /// What becomes of this step's events about `user`, on top of the delivery plan.
    pub fate: Option<Fate>,
}

#[derive(Debug, Clone)]
pub enum Deed {
    Act(Action),
    Wait(Interval),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fate {
    Dropped,
    /// Delivered after all the others.
    Late,
    /// Delivered in turn, and again after all the others.
    Repeated,
    Overlapping,
    Interrupted,
}

/// What is not named is not checked.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    pub user: String,
    #[serde(default)]
    pub environment: Environment,
    /// Whether each is active.
    #[serde(default)]
    pub entitlements: BTreeMap<String, bool>,
    /// Of the currencies that RevenueCat keeps.
    #[serde(default)]
    pub balances: Balances,
    /// The balance that the app keeps. Only the verifier, which knows what each product is worth, checks it.
    pub credits: Option<i64>,
}
