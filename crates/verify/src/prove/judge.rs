//! When a patch counts as proven. Each condition returns the verdict for not meeting it.

use itertools::Itertools;

use super::OwnProbe;
use super::regressions::{got_worse, lost_sight};
use crate::Verdict::{self, Failed, Proven, Unproven};
use crate::failure::Fault;
use crate::probe::Probe;
use crate::receipt::{Run, ScenarioResult, Status};

const NO_PATCH: &str = "There is no patch: both sides have the same source files, so their results differ by chance, \
    by ignored files or by state outside the trees.";

type Objection = (Verdict, String);

pub fn judge(has_patch: bool, own: Option<&OwnProbe>, scenarios: Option<(&Probe, &Run, &Run)>) -> (Verdict, String) {
    let own_claim = own.map(judge_own);
    let scenario_claim = scenarios.map(|(probe, old, patched)| {
        // Beside the user's own check, scenarios that nobody named only have to get no worse.
        let is_target = |name: &str| probe.targets(name) && (own.is_none() || !probe.named.is_empty());
        judge_scenarios(probe, old, patched, &is_target)
    });
    match own_claim.into_iter().chain(scenario_claim).collect::<Result<Vec<_>, _>>() {
        Ok(_) if !has_patch => (Unproven, NO_PATCH.into()),
        Ok(claims) => (Proven, claims.join(" ")),
        Err(objection) => objection,
    }
}

fn judge_own(OwnProbe { results: [old, patched], .. }: &OwnProbe) -> Result<String, Objection> {
    match (old.exit_status, patched.exit_status) {
        (Some(1), Some(0)) => Ok("The probe fails on the old code and passes on the patched code.".into()),
        (Some(1), Some(1)) => Err((Failed, "The probe still fails on the patched code.".into())),
        (Some(1), _) => {
            Err((Unproven, format!("On the patched code the probe {}, which is neither 0 nor 1.", patched.ending)))
        }
        (Some(0), _) => Err((Unproven, "The bug does not reproduce: the probe passes on the old code.".into())),
        _ => Err((
            Unproven,
            format!("On the old code the probe {}; only status 1 means that it found the bug.", old.ending),
        )),
    }
}

fn judge_scenarios(
    probe: &Probe,
    old: &Run,
    patched: &Run,
    is_target: &dyn Fn(&str) -> bool,
) -> Result<String, Objection> {
    if let Some((side, halt)) = [old, patched].iter().find_map(|run| Some((run.side, run.halted.as_ref()?))) {
        return Err((Unproven, format!("The run on the {side} code was cut short, because {halt}")));
    }
    let comparison = Comparison { probe, old, patched, is_target };
    comparison.bug_reproduces()?;
    comparison.nothing_fails()?;
    comparison.nothing_is_in_doubt()?;
    Ok(comparison.claim())
}

/// The same scenarios, run on the old code and on the patched.
struct Comparison<'a> {
    probe: &'a Probe,
    old: &'a Run,
    patched: &'a Run,
    is_target: &'a dyn Fn(&str) -> bool,
}

impl Comparison<'_> {
    fn bug_reproduces(&self) -> Result<(), Objection> {
        let targets = self.old.scenarios.iter().filter(|old| self.is_target(old)).collect_vec();
        if targets.iter().any(|old| old.status == Status::NotReached) {
            object(
                Unproven,
                "A control does not pass on the old code (if that is the bug, name it with --scenario)",
                self.names(|old, _| old.is_gate && old.status.is_setback() && !self.is_named(old)),
            )?;
        }
        if targets.is_empty() || targets.iter().any(|old| self.is_reproduced(old)) {
            return Ok(());
        }
        let doubt = self.old.scenarios.iter().find(|old| self.is_named(old) && old.reason.is_some());
        let why = match (doubt, self.probe.replayed_fault()) {
            (Some(result), _) => result.doubt(),
            (None, Some(_)) => "The old code does not fail as the fixture did.".into(),
            (None, None) => "No scenario fails repeatably on the old code.".into(),
        };
        Err((Unproven, format!("The bug does not reproduce. {why}")))
    }

    fn nothing_fails(&self) -> Result<(), Objection> {
        object(Failed, "The patch breaks", self.names(got_worse))?;
        let failed_targets = self.names(|_, patched| patched.status == Status::Failed && self.is_target(patched));
        object(Failed, "The patched code still fails", failed_targets)?;
        let of_order = [Fault::LastWriteWins, Fault::OrdersBySignature];
        if self.old.scenarios.iter().any(|old| self.is_reproduced(old) && has_fault(old, &of_order)) {
            let falling_back = self.names(|_, patched| has_fault(patched, &[Fault::FallsBackToArrival]));
            object(Failed, "The order of arrival still decides while RevenueCat's API fails", falling_back)?;
        }
        let failed_controls =
            self.names(|_, patched| patched.status == Status::Failed && self.underlies_target(patched));
        object(Failed, "The patched code fails a control", failed_controls)
    }

    fn nothing_is_in_doubt(&self) -> Result<(), Objection> {
        let must_pass = |old: &ScenarioResult| {
            old.status == Status::Passed
                || self.underlies_target(old)
                || self.is_named(old)
                || (self.is_target(old) && old.status.is_setback())
        };
        let is_in_doubt = |old: &ScenarioResult, patched: &ScenarioResult| {
            (must_pass(old) && patched.status != Status::Passed)
                || matches!(
                    (old.status, patched.status),
                    (Status::Failed, Status::Unproven) | (Status::Unproven, Status::Failed)
                )
        };
        if let Some((_, result)) = self.pairs().find(|(old, patched)| is_in_doubt(old, patched)) {
            return Err((Unproven, format!("On the patched code, {}", result.doubt())));
        }
        object(Unproven, "Trials that ended right can no longer be observed, in", self.names(lost_sight))
    }

    fn claim(&self) -> String {
        let list = |lead: &str, names: String| (!names.is_empty()).then(|| format!("{lead}: {names}."));
        let intact = self.pairs().filter(|(old, _)| old.status == Status::Passed).count();
        let sentences = [
            list("Fails on the old code and passes on the patched code", self.names(|old, _| self.is_reproduced(old))),
            Some(format!("Of the {intact} that passed before, none broke, and no other got worse.")),
            list("Still failing, and no target", self.names(|_, patched| patched.status == Status::Failed)),
            Some(self.patched.left_out()),
        ];
        sentences.into_iter().flatten().join(" ")
    }

    /// A failed control shows that the probe is blind, unless it is itself the bug that was named.
    fn is_reproduced(&self, old: &ScenarioResult) -> bool {
        let same_reason = |fault| self.probe.replayed_fault().is_none_or(|replayed| replayed == fault);
        self.is_target(old)
            && (!old.is_gate || self.is_named(old))
            && old.counterexample.as_ref().is_some_and(|failure| failure.reproduced && same_reason(failure.fault))
    }

    /// A target that passes means little if the app cannot get the plainest case of its kind right.
    fn underlies_target(&self, result: &ScenarioResult) -> bool {
        let targets = || self.probe.cases().filter(|case| (self.is_target)(&case.source.name));
        let mut controls =
            self.probe.cases().filter(|case| case.source.is_control() && case.source.name == result.name);
        controls.any(|control| targets().any(|target| target.rests_on(control)))
    }

    fn is_target(&self, result: &ScenarioResult) -> bool {
        (self.is_target)(&result.name)
    }

    fn is_named(&self, result: &ScenarioResult) -> bool {
        self.probe.named.contains(&result.name)
    }

    fn pairs(&self) -> impl Iterator<Item = (&ScenarioResult, &ScenarioResult)> {
        self.old.scenarios.iter().zip(&self.patched.scenarios)
    }

    fn names(&self, keep: impl Fn(&ScenarioResult, &ScenarioResult) -> bool) -> String {
        self.pairs().filter(|(old, patched)| keep(old, patched)).map(|(old, _)| &old.name).join(", ")
    }
}

fn object(verdict: Verdict, complaint: &str, names: String) -> Result<(), Objection> {
    if names.is_empty() { Ok(()) } else { Err((verdict, format!("{complaint}: {names}."))) }
}

fn has_fault(result: &ScenarioResult, faults: &[Fault]) -> bool {
    result.counterexample.as_ref().is_some_and(|failure| faults.contains(&failure.fault))
}
