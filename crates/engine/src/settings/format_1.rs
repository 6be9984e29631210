//! All that format 1 kept of its settings.

use std::collections::BTreeMap;

use serde::Deserialize;
use steadycat_core::{CaseKind, Currency, StepHistory, Time};
use steadycat_store::{Db, Seq};

use super::{Config, Version};
use crate::Result;
use crate::storage::key_values;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RecoveryValue {
    added_at: BTreeMap<CaseKind, BTreeMap<String, Time>>,
}

/// The migration sets it.
pub(super) fn applied_through(db: &mut Db) -> Result<Seq> {
    Ok(Seq(db.cursor("format_1_applied")?))
}

/// When each currency and each step of a campaign came into use.
pub(super) fn settings(db: &mut Db) -> Result<Version> {
    let set_up_at: BTreeMap<String, Time> = key_values::read(db, "currencies_set_up_at")?;
    let recovery: RecoveryValue = key_values::read(db, "recovery")?;
    let history = |(name, added_at)| (name, StepHistory { added_at, retimed: None });
    let steps = recovery.added_at.into_iter().map(|(kind, steps)| (kind, steps.into_iter().map(history).collect()));
    let currencies = set_up_at.keys().map(|code| (code.clone(), Currency::default())).collect();
    Ok(Version {
        config: Config { currencies, ..Config::default() },
        set_up_at,
        steps: steps.collect(),
        ..Version::default()
    })
}
