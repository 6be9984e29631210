//! The settings that decide state. They live in the database, in versions, so that every process applies a fact alike
//! whatever file it was started with.

mod adopt;
mod project;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use steadycat_core::{CaseKind, Currency, CurrencyHistory, CurrencySettings, Policy, StepHistory, Time};
use steadycat_store::{Db, Seq};

use crate::{Engine, Error, Recovery, Result, upgrade};

/// What a process was started with. Only [`Engine::adopt_settings`] puts it in force.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub policy: Policy,
    /// How often a customer is read from RevenueCat for no particular reason. `None` if nothing can read.
    pub reread_every: Option<Duration>,
    /// The currencies that are kept here, by code.
    pub currencies: BTreeMap<String, Currency>,
    /// Consumables that are meant to grant nothing.
    pub no_credits: BTreeSet<String>,
    pub recovery: Recovery,
    #[serde(skip)]
    pub local: LocalConfig,
}

/// The part that is about one process, and is not stored.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LocalConfig {
    /// It found no settings file, so the rest are only defaults.
    pub without_file: bool,
    /// The RevenueCat project that it reads.
    pub project: Option<String>,
    /// Currencies that may be dropped although customers hold some.
    pub retired: BTreeSet<String>,
}

/// One row of the table of settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub config: Config,
    /// When each currency came into use.
    pub set_up_at: BTreeMap<String, Time>,
    pub steps: BTreeMap<CaseKind, BTreeMap<String, StepHistory>>,
}

/// All versions so far.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    /// That of the latest, from 1. Zero if none is stored.
    pub number: i64,
    pub latest: Version,
    /// The latest, but reading RevenueCat if this process can.
    pub config: Arc<Config>,
    pub currencies: CurrencyHistory,
    pub policies: Vec<Policy>,
    /// The facts up to this one were applied under format 1.
    pub inherited_through: Seq,
}

impl Settings {
    /// What holds until a version is stored.
    pub fn provisional(db: &mut Db, own: &Config) -> Result<Self> {
        let mut latest = upgrade::format_1_settings(db)?;
        latest.config = Config { currencies: latest.config.currencies, ..own.clone() };
        let config = Arc::new(latest.config.clone());
        Ok(Self { latest, config, inherited_through: upgrade::inherited_through(db)?, ..Self::default() })
    }

    /// Reports of payments are kept from when the first currency is set up.
    pub fn keeps_reports(&self) -> bool {
        self.currencies.first_set_up_at().is_some()
    }

    fn push(&mut self, number: i64, holds_from: Time, version: Version, own: &Config) {
        let Config { policy, currencies, reread_every, .. } = &version.config;
        self.currencies.0.push(CurrencySettings {
            holds_from,
            currencies: currencies.clone(),
            set_up_at: version.set_up_at.clone(),
            environments: policy.environments.clone(),
        });
        self.policies.push(policy.clone());
        self.config = Arc::new(Config { reread_every: own.reread_every.or(*reread_every), ..version.config.clone() });
        (self.number, self.latest) = (number, version);
    }
}

impl Engine {
    /// The settings in force, as of this process's last look.
    pub fn config(&self) -> Arc<Config> {
        self.settings.read().config.clone()
    }

    pub fn has_set_up<'a>(&self, mut currencies: impl Iterator<Item = &'a String>) -> bool {
        let settings = self.settings.read();
        currencies.all(|code| settings.latest.set_up_at.contains_key(code))
    }

    /// The settings in force. Whatever decides state calls this within its own transaction.
    pub(crate) fn settings(&self, db: &mut Db) -> Result<Arc<Settings>> {
        let known = self.settings.read().clone();
        let newer = db.settings_after(known.number)?;
        if newer.is_empty() {
            return Ok(known);
        }
        let mut settings = Settings::clone(&known);
        for row in newer {
            let version =
                serde_json::from_str(&row.value).map_err(|_| Error::DamagedSettings { version: row.version })?;
            settings.push(row.version, Time::from_millis(row.holds_from), version, &self.own);
        }
        let (settings, mut cached) = (Arc::new(settings), self.settings.write());
        if settings.number > cached.number {
            *cached = settings.clone();
        }
        Ok(settings)
    }
}
