//! The results of one run, scenario by scenario.

use itertools::Itertools;
use serde::Serialize;
use steadycat_core::counted;

use crate::backing::Provided;
use crate::check::Exchange;
use crate::failure::Counterexample;
use crate::findings::{Finding, Findings};
use crate::plan::{Challenge, Focus, Plan, possible_orders};
use crate::provider::Traffic;
use crate::suite::{Case, Source};
use crate::tree::Provenance;
use crate::trial::{Mark, Trial};

#[derive(Debug, Clone, Serialize)]
pub struct Run {
    pub side: Side,
    pub tree: Provenance,
    /// Why it was cut short.
    pub halted: Option<String>,
    /// The end of the app's output, if it was cut short, failed a control or refused an event.
    pub log: Option<String>,
    pub provided: Provided,
    #[serde(skip)]
    pub first_purchase: Option<Exchange>,
    pub traffic: Traffic,
    pub seconds: f64,
    pub scenarios: Vec<ScenarioResult>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Side {
    Tested,
    Old,
    Patched,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    /// It ran, but the app did not settle or could not be observed.
    Unproven,
    /// It should have run, but the run did not get that far.
    NotReached,
    /// The config lacks something that it needs.
    NotRun,
    Waived,
    NotSelected,
}

#[derive(Debug, Clone, Serialize)]
pub struct ScenarioResult {
    pub name: String,
    pub description: String,
    pub control: bool,
    #[serde(skip)]
    pub is_gate: bool,
    pub challenge: Challenge,
    pub status: Status,
    /// Why it has neither passed nor failed.
    pub reason: Option<String>,
    pub events: Vec<String>,
    pub expected: Vec<String>,
    pub orders_exercised: usize,
    /// `None` if there are more than 2^64.
    pub orders_possible: Option<u64>,
    pub duplicates: usize,
    pub retries: usize,
    pub failed_api_reads: u32,
    #[serde(skip)]
    pub overtook_read: bool,
    pub findings: Findings,
    pub counterexample: Option<Counterexample>,
    pub trials: Vec<TrialResult>,
    #[serde(skip)]
    pub event_kinds: Vec<String>,
    #[serde(skip)]
    pub orders: Vec<Vec<usize>>,
    /// What it seems to test, and did not.
    #[serde(skip)]
    pub gaps: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct TrialResult {
    /// By the events' numbers.
    pub delivery: String,
    pub mark: Mark,
    pub observed: String,
    #[serde(skip)]
    pub plan: Plan,
    /// For each check in focus, and then for the answers. It is empty if there is no telling.
    #[serde(skip)]
    pub is_right: Vec<bool>,
}

impl Run {
    pub fn counterexamples(&self) -> impl Iterator<Item = &Counterexample> {
        self.scenarios.iter().filter_map(|result| result.counterexample.as_ref())
    }

    pub fn ran(&self) -> impl Iterator<Item = &ScenarioResult> {
        self.scenarios.iter().filter(|result| !result.trials.is_empty())
    }

    /// As a sentence.
    pub fn left_out(&self) -> String {
        let kinds = [(Status::NotRun, "not run"), (Status::Waived, "waived"), (Status::NotSelected, "not selected")];
        let counts =
            kinds.map(|(status, words)| (self.scenarios.iter().filter(|it| it.status == status).count(), words));
        let parts = counts.iter().filter(|(number, _)| *number > 0).map(|(number, words)| format!("{number} {words}"));
        match counts.iter().map(|(number, _)| number).sum() {
            0 => "No scenario was left out.".into(),
            total => format!("Left out: {} ({}).", counted(total, "scenario"), parts.format(", ")),
        }
    }

    /// For each claim, in how many scenarios it held and in how many it was broken.
    pub fn tally(&self) -> Vec<(&'static str, usize, usize)> {
        let claims = Findings::default().by_claim().into_iter().enumerate();
        let count =
            |place: usize, finding| self.ran().filter(|result| result.findings.by_claim()[place].1 == finding).count();
        claims.map(|(place, (claim, _))| (claim, count(place, Finding::Held), count(place, Finding::Broken))).collect()
    }
}

impl Status {
    /// It was meant to pass, and did not.
    pub fn is_setback(self) -> bool {
        matches!(self, Self::Failed | Self::Unproven | Self::NotReached)
    }
}

impl ScenarioResult {
    pub fn skipped(source: &Source, status: Status, reason: String) -> Self {
        Self {
            name: source.name.clone(),
            description: source.description.clone(),
            control: source.is_control(),
            is_gate: source.is_gate(),
            challenge: source.traits.challenge,
            status,
            reason: Some(reason),
            events: Vec::new(),
            expected: Vec::new(),
            orders_exercised: 0,
            orders_possible: Some(0),
            duplicates: 0,
            retries: 0,
            failed_api_reads: 0,
            overtook_read: false,
            findings: Findings::default(),
            counterexample: None,
            trials: Vec::new(),
            event_kinds: Vec::new(),
            orders: Vec::new(),
            gaps: Vec::new(),
        }
    }

    pub fn of(case: &Case, trials: &[Trial<'_>]) -> Self {
        let (status, reason) = match trials.iter().find_map(Trial::doubt) {
            _ if trials.iter().any(|trial| trial.mark() == Mark::Wrong) => (Status::Failed, None),
            Some(doubt) => (Status::Unproven, Some(doubt)),
            None => (Status::Passed, None),
        };
        let events = &case.outline.events;
        let is_whole = |trial: &&Trial| trial.plan.focus == Focus::Everything && trial.mark() != Mark::Unknown;
        let orders = trials.iter().filter(is_whole).filter_map(|trial| trial.plan.order()).unique().collect_vec();
        let checks = trials.first().into_iter().flat_map(Trial::checks);
        let accepted = trials.iter().flat_map(Trial::accepted_forgeries).unique().join("; ");
        let forgeries = (status == Status::Passed && !accepted.is_empty()).then(|| {
            format!("that credentials are checked, since these changed nothing but were answered 2xx: {accepted}")
        });
        let balances =
            case.expects_currency().then(|| "`balances` was checked against the sandbox, not in the app".into());
        let had_ended = case.source.traits.runs_out && !trials.iter().any(|trial| trial.was_running);
        let ran_out =
            had_ended.then(|| "that access ends by the clock, since it had ended before the leeway ran out".into());
        Self {
            reason,
            overtook_read: trials.iter().any(|trial| trial.overtook_read),
            gaps: forgeries.into_iter().chain(balances).chain(ran_out).collect(),
            events: events.iter().map(|event| event.label.clone()).collect(),
            event_kinds: events.iter().map(|event| event.kind.clone()).collect(),
            expected: checks.map(|(_, check)| format!("{check}: {}", check.expected)).collect(),
            orders_exercised: orders.len(),
            orders_possible: possible_orders(events.len()),
            orders,
            duplicates: trials.iter().map(|trial| trial.plan.duplicates()).sum(),
            retries: trials.iter().flat_map(|trial| &trial.attempts).filter(|attempt| attempt.step.is_none()).count(),
            failed_api_reads: trials.iter().map(|trial| trial.failed_reads).sum(),
            findings: Findings::of(trials),
            trials: trials.iter().map(TrialResult::of).collect(),
            ..Self::skipped(&case.source, status, String::new())
        }
    }

    /// Why it has no verdict, as a sentence.
    pub fn doubt(&self) -> String {
        format!(
            "{} has no verdict: {}.",
            self.name,
            self.reason.as_deref().unwrap_or("it failed").trim_end_matches('.')
        )
    }
}

impl TrialResult {
    fn of(trial: &Trial) -> Self {
        let observed =
            trial.states().map_or_else(|| trial.doubt().unwrap_or_default(), |states| states.iter().join(", "));
        let is_right = trial.states().map(|states| {
            let checks = trial.checks().zip(states).map(|((_, check), state)| state == check.expected);
            checks.chain([trial.first_refused().is_none()]).collect()
        });
        let (plan, is_right) = (trial.plan.clone(), is_right.unwrap_or_default());
        Self { delivery: plan.to_string(), mark: trial.mark(), observed, plan, is_right }
    }
}
