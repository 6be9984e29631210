//! The settings that decide state. They live in the database, in versions, so that every process applies a fact alike
//! whatever file it was started with.

mod format_1;
mod project;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use steadycat_core::{
    Campaign, CaseKind, ContactPolicy, Currency, CurrencyHistory, CurrencySettings, Policy, StepHistory, Time,
};
use steadycat_store::{Db, Seq};

use crate::storage::hashes::short_hash;
use crate::storage::json;
use crate::{Engine, Error, Result};

/// What a process was started with. Only [`Upkeep::adopt_settings`] puts it in force.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub policy: Policy,
    /// How often a customer is read from RevenueCat for no particular reason. `None` if nothing can read.
    pub reread_every: Option<Duration>,
    /// The currencies that are kept here, by code.
    pub currencies: BTreeMap<String, Currency>,
    /// Consumables that are meant to grant nothing.
    pub no_credits: BTreeSet<String>,
    pub recovery: RecoveryConfig,
    #[serde(skip)]
    pub local: LocalConfig,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecoveryConfig {
    pub campaigns: BTreeMap<CaseKind, Campaign>,
    pub policy: ContactPolicy,
    /// How long a case stays open once access has ended. The report counts recoveries within as long of the opening.
    pub lost_after: Duration,
    pub dry_run: bool,
}

impl Default for RecoveryConfig {
    fn default() -> Self {
        Self {
            campaigns: BTreeMap::new(),
            policy: ContactPolicy::default(),
            lost_after: Duration::from_hours(60 * 24),
            dry_run: false,
        }
    }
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
    /// Stored answers carry it, and hold only under the same settings of access.
    pub policy_fingerprint: u32,
    /// The facts up to this one were applied under format 1.
    pub inherited_through: Seq,
}

impl Config {
    /// Whether RevenueCat keeps it.
    pub(crate) fn is_mirrored(&self, currency: &str) -> bool {
        !self.currencies.contains_key(currency)
    }
}

impl Settings {
    /// What holds until a version is stored.
    pub fn provisional(db: &mut Db, own: &Config) -> Result<Self> {
        let mut latest = format_1::settings(db)?;
        latest.config = Config { currencies: latest.config.currencies, ..own.clone() };
        let config = Arc::new(latest.config.clone());
        let (inherited_through, policy_fingerprint) = (format_1::applied_through(db)?, fingerprint(&config.policy));
        Ok(Self { latest, config, inherited_through, policy_fingerprint, ..Self::default() })
    }

    /// Reports of payments are kept from when the first currency is set up.
    pub fn keeps_reports(&self) -> bool {
        self.currencies.first_set_up_at().is_some()
    }

    /// Whether format 1 has used the database, and no version is stored yet.
    pub fn are_inherited(&self) -> bool {
        let Version { set_up_at, steps, .. } = &self.latest;
        self.number == 0 && (self.inherited_through > Seq(0) || !set_up_at.is_empty() || !steps.is_empty())
    }

    /// Every currency that is kept here is listed, even at zero.
    pub fn with_zeros(&self, mut balances: BTreeMap<String, i64>) -> BTreeMap<String, i64> {
        self.config.currencies.keys().for_each(|code| _ = balances.entry(code.clone()).or_insert(0));
        balances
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
        self.policy_fingerprint = fingerprint(policy);
        self.config = Arc::new(Config { reread_every: own.reread_every.or(*reread_every), ..version.config.clone() });
        (self.number, self.latest) = (number, version);
    }
}

fn fingerprint(policy: &Policy) -> u32 {
    short_hash(&json::encode(policy)) as u32
}

impl Engine {
    /// The settings in force, as of this process's last look.
    pub fn config(&self) -> Arc<Config> {
        self.settings.read().config.clone()
    }

    pub fn with_zeros(&self, balances: BTreeMap<String, i64>) -> BTreeMap<String, i64> {
        self.settings.read().with_zeros(balances)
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
