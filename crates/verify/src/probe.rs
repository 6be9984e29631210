//! What will be run: one config, one choice of cases and one seed. `prove` uses the same probe on both trees.

use std::collections::HashMap;

use crate::config::Config;
use crate::failure::{Fault, Fixture};
use crate::plan::Plan;
use crate::receipt::Status;
use crate::suite::{self, Case, Source, Unfit};
use crate::{Error, Options};

pub struct Probe {
    pub config: Config,
    pub seed: u64,
    /// Every scenario there is, run or not.
    pub entries: Vec<Entry>,
    /// Those asked for by name or by fixture.
    pub named: Vec<String>,
    replayed: Option<Fixture>,
    /// The old code's counterexamples, by scenario. They are known once it is the patched code's turn.
    pub old_failures: Option<HashMap<String, Plan>>,
}

pub struct Entry {
    pub source: Source,
    pub case: Result<Case, Skip>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Skip {
    #[error("it was not selected")]
    NotSelected,
    #[error("{0}")]
    Waived(String),
    #[error("{0}")]
    Policy(&'static str),
    #[error(transparent)]
    Unfit(Unfit),
}

/// What runs besides the scenarios that were named. If none was, all run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Besides {
    TheirControls,
    Everything,
}

impl Probe {
    pub fn new(mut config: Config, options: &Options, besides: Besides) -> Result<Self, Error> {
        config.scenarios.orders = options.orders.unwrap_or(config.scenarios.orders);
        let replayed = options.replay.as_deref().map(Fixture::load).transpose()?;
        let mut sources = suite::sources(&config)?;
        let mut named = options.scenarios.clone();
        if let Some(Fixture { scenario, .. }) = &replayed {
            // A built-in scenario is taken from this version, and the user's own from the fixture.
            if !scenario.is_built_in() {
                sources.retain(|source| source.name != scenario.name);
                sources.push(scenario.clone());
            }
            named = vec![scenario.name.clone()];
        }
        if let Some(unknown) = named.iter().find(|name| !sources.iter().any(|source| source.name == **name)) {
            return Err(Error::UnknownScenario(unknown.clone()));
        }

        let mut entries = Vec::new();
        for source in sources {
            let is_named = named.contains(&source.name);
            let is_wanted = is_named || named.is_empty() || source.is_control() || besides == Besides::Everything;
            let ruled_out = source.traits.premise.and_then(|premise| config.policy.rules_out(premise));
            let case = match config.waive.get(&source.name) {
                Some(reason) if !is_named => Err(Skip::Waived(reason.clone())),
                _ if !is_wanted => Err(Skip::NotSelected),
                _ if let Some(reason) = ruled_out => Err(Skip::Policy(reason)),
                _ => source.fit(&config)?.map_err(Skip::Unfit),
            };
            entries.push(Entry { source, case });
        }
        let mut probe = Self { config, seed: options.seed_or_fresh(), entries, named, replayed, old_failures: None };
        probe.drop_idle_controls();
        probe.check_fixture(options).map(|()| probe)
    }

    pub fn cases(&self) -> impl Iterator<Item = &Case> {
        self.entries.iter().filter_map(|entry| entry.case.as_ref().ok())
    }

    pub fn plans(&self, case: &Case) -> Vec<Plan> {
        let usual = || case.source.traits.challenge.plans(&case.outline, &self.config, self.seed);
        let replayed = self.replayed.as_ref().filter(|fixture| fixture.scenario.name == case.source.name);
        let mut plans = match replayed {
            Some(Fixture { plan, .. }) if plan.is_forged() => vec![plan.clone()],
            Some(Fixture { plan, .. }) => [plan.orderly()].into_iter().chain(plan.tries()).collect(),
            None => usual(),
        };
        if let Some(failures) = &self.old_failures {
            // A patch might mend the fixture's order, and break another.
            plans.extend(replayed.into_iter().flat_map(|_| usual()));
            plans.extend(failures.get(&case.source.name).into_iter().flat_map(Plan::tries));
        }
        plans
    }

    /// Leaves only the first control, which is one plain purchase.
    pub fn keep_one_purchase(&mut self) {
        let others = self.entries.iter_mut().filter(|entry| entry.case.is_ok()).skip(1);
        others.for_each(|entry| entry.case = Err(Skip::NotSelected));
    }

    /// The fault that the replayed fixture showed.
    pub fn replayed_fault(&self) -> Option<Fault> {
        self.replayed.as_ref().map(|fixture| fixture.fault)
    }

    /// Whether the scenario has to pass, as opposed to merely not getting worse.
    pub fn targets(&self, name: &str) -> bool {
        self.named.is_empty() || self.named.iter().any(|named| named == name)
    }

    fn drop_idle_controls(&mut self) {
        let is_needed = |control: &Case| {
            self.targets(&control.source.name)
                || self.cases().any(|case| {
                    !case.source.is_gate()
                        && case.rests_on(control)
                        && (!case.source.is_control() || self.targets(&case.source.name))
                })
        };
        let idle = self.cases().filter(|case| case.source.is_control() && !is_needed(case));
        let idle: Vec<_> = idle.map(|control| control.source.name.clone()).collect();
        for entry in self.entries.iter_mut().filter(|entry| idle.contains(&entry.source.name)) {
            entry.case = Err(Skip::NotSelected);
        }
    }

    fn check_fixture(&self, options: &Options) -> Result<(), Error> {
        let Some((fixture, path)) = self.replayed.as_ref().zip(options.replay.clone()) else { return Ok(()) };
        match self.cases().find(|case| case.source.name == fixture.scenario.name) {
            Some(case) if !fixture.suits(case, &self.config) => {
                Err(Error::Fixture { path, cause: "its plan does not fit its scenario under this config".into() })
            }
            _ => Ok(()),
        }
    }
}

impl Skip {
    pub fn status(&self) -> Status {
        match self {
            Self::NotSelected => Status::NotSelected,
            Self::Waived(_) => Status::Waived,
            Self::Policy(_) | Self::Unfit(_) => Status::NotRun,
        }
    }
}
