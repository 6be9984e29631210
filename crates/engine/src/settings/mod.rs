//! The settings that decide state. They live in the database, in versions, so that every process applies a fact alike
//! whatever file it was started with.

mod format_1;
mod project;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use steadycat_core::{
    Admission, Campaign, CaseKind, ContactPolicy, Currency, CurrencyHistory, CurrencySettings, Environment, Policy,
    StepHistory, Time, Viewpoint,
};
use steadycat_store::{Db, Seq, SettingsRow};

use crate::storage::hashes::short_hash;
use crate::storage::json;
use crate::{Engine, Error, Result};

/// What a process was started with. Only [`adopt_settings`](crate::Upkeep::adopt_settings) puts it in force.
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
    /// The campaigns that were made in the dashboard or through the API, and are in no file.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub edited: BTreeSet<CaseKind>,
}

impl Version {
    pub fn decode(row: &SettingsRow) -> Result<Self> {
        serde_json::from_str(&row.value).map_err(|_| Error::DamagedSettings { version: row.version })
    }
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
    pub fingerprints: Fingerprints,
    /// The facts up to this one were applied under format 1.
    pub inherited_through: Seq,
}

/// Of the settings of access. A stored answer carries one, and holds only while that is the same.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Fingerprints {
    pub whole: u32,
    pub without_review: u32,
}

impl Config {
    /// `None` unless exactly one is kept here.
    pub fn only_currency(&self) -> Option<String> {
        self.currencies.keys().next().filter(|_| self.currencies.len() == 1).cloned()
    }

    /// The products whose credits expire.
    pub fn expiring_products(&self) -> BTreeSet<&str> {
        let grants = self.currencies.values().flat_map(|currency| &currency.products);
        grants.filter(|(_, grant)| grant.expires).map(|(product, _)| product.as_str()).collect()
    }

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
        let (inherited_through, fingerprints) = (format_1::applied_through(db)?, Fingerprints::of(&config.policy));
        Ok(Self { latest, config, inherited_through, fingerprints, ..Self::default() })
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

    /// Under format 1 a transfer moved no credits.
    pub fn transfers_count_from(&self) -> Time {
        let first = self.currencies.0.first().filter(|_| self.inherited_through > Seq(0));
        first.map_or(Time::EPOCH, |first| first.holds_from)
    }

    pub fn viewpoint(&self, environment: Environment, admission: Option<Admission>, now: Time) -> Viewpoint<'_> {
        Viewpoint { environment, settings: &self.currencies, admission, now }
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
        self.fingerprints = Fingerprints::of(policy);
        self.config = Arc::new(Config { reread_every: own.reread_every.or(*reread_every), ..version.config.clone() });
        (self.number, self.latest) = (number, version);
    }
}

impl Fingerprints {
    fn of(policy: &Policy) -> Self {
        let hash = |policy: &Policy| short_hash(&json::encode(policy)) as u32;
        Self { whole: hash(policy), without_review: hash(&Policy { review: None, ..policy.clone() }) }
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
            settings.push(row.version, Time::from_millis(row.holds_from), Version::decode(&row)?, &self.own);
        }
        let (settings, mut cached) = (Arc::new(settings), self.settings.write());
        if settings.number > cached.number {
            *cached = settings.clone();
        }
        Ok(settings)
    }
}
