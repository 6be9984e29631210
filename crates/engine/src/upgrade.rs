//! The part of the migration from format 1 that needs the rules. Each step is safe to kill, and to run twice at once.

use std::collections::BTreeMap;

use serde::Deserialize;
use steadycat_core::{CaseKind, Currency, StepHistory, Time};
use steadycat_store::{CustomerId, Db, Lock, Seq};

use crate::settings::{Settings, Version};
use crate::{Config, Engine, Result, json};

/// The migration sets the first two.
const INHERITED_THROUGH: &str = "format_1_applied";
const DERIVE_AGAIN: &str = "derive_again";
const CREDIT_AGAIN: &str = "credit_again";

pub(crate) fn inherited_through(db: &mut Db) -> Result<Seq> {
    Ok(Seq(db.cursor(INHERITED_THROUGH)?))
}

/// Whether format 1 has used the database, and no version of the settings is stored yet.
pub(crate) fn is_inherited(settings: &Settings) -> bool {
    let Version { set_up_at, steps, .. } = &settings.latest;
    settings.number == 0 && (settings.inherited_through > Seq(0) || !set_up_at.is_empty() || !steps.is_empty())
}

/// All that format 1 kept of its settings: when each currency and each step of a campaign came into use.
pub(crate) fn format_1_settings(db: &mut Db) -> Result<Version> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Recovery {
        added_at: BTreeMap<CaseKind, BTreeMap<String, Time>>,
    }
    let set_up_at: BTreeMap<String, Time> =
        db.note("currencies_set_up_at")?.map(|note| json::state(&note)).transpose()?.unwrap_or_default();
    let recovery: Recovery = db.note("recovery")?.map(|note| json::state(&note)).transpose()?.unwrap_or_default();
    let history = |(name, added_at)| (name, StepHistory { added_at, retimed: None });
    let steps = recovery.added_at.into_iter().map(|(kind, steps)| (kind, steps.into_iter().map(history).collect()));
    let currencies = set_up_at.keys().map(|code| (code.clone(), Currency::default())).collect();
    Ok(Version { config: Config { currencies, ..Config::default() }, set_up_at, steps: steps.collect() })
}

pub(crate) fn request_crediting(db: &mut Db) -> Result<()> {
    Ok(db.set_cursor(CREDIT_AGAIN, 1)?)
}

impl Engine {
    pub(crate) fn upgrade(&self) -> Result<()> {
        if self.store.read(|db| db.cursor(DERIVE_AGAIN))? > 0 {
            tracing::info!("upgrading the database: deriving customers and purchases under this release's rules");
            self.derive_state_again()?;
            self.store.write(Lock::State, |db| db.set_cursor(DERIVE_AGAIN, 0))?;
        }
        let settings = self.store.snapshot(|db| self.settings(db))?;
        if is_inherited(&settings) { self.adopt_settings() } else { self.credit_after_upgrade() }
    }

    /// Credits what was applied before the settings were stored, and notes what format 1 left without credits.
    pub(crate) fn credit_after_upgrade(&self) -> Result<()> {
        if self.store.read(|db| db.cursor(CREDIT_AGAIN))? == 0 {
            return Ok(());
        }
        tracing::info!("upgrading the database: going over each customer's payments");
        let mut after = Some(CustomerId(0));
        while let Some(id) = after {
            after = self.credit_customers_after(id)?;
        }
        Ok(self.store.write(Lock::State, |db| db.set_cursor(CREDIT_AGAIN, 0))?)
    }
}
