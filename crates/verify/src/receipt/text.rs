//! The receipt for a terminal.

use std::fmt;

use itertools::Itertools;
use steadycat_core::counted;

use super::{Receipt, Run, ScenarioResult, Side, Status};
use crate::failure::Counterexample;
use crate::trial::Mark;

const WIDTH: usize = 110;

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sections = vec![self.scenario_lines()];
        for run in &self.runs {
            // What fails alike on both sides is shown once, for the patched code.
            let persists = |failure: &Counterexample| {
                run.side == Side::Old
                    && self.runs[1].counterexamples().any(|later| later.fixture_sha256 == failure.fixture_sha256)
            };
            let groups = run
                .failures_by_cause()
                .into_iter()
                .filter(|failures| !failures.iter().all(|failure| persists(failure)));
            sections.extend(groups.map(|failures| failure_section(run.side, &failures)));
            sections.extend(run.log.iter().map(|log| format!("The {} app's last output\n{}", run.side, indent(log))));
        }
        for result in self.own_probe.iter().flat_map(|probe| &probe.results) {
            sections.push(format!("On the {} code the probe {}\n{}", result.side, result.ending, indent(&result.log)));
        }
        let pinned = self
            .pinned_files
            .iter()
            .map(|file| format!("Both sides used the {} code's {}.", file.taken_from, file.path.display()));
        sections.push(pinned.into_iter().join("\n"));
        sections.extend(self.runs.last().filter(|run| run.ran().next().is_some()).map(findings_section));
        let used = self.runs.last().map(|run| &run.provided.used).filter(|used| !used.is_empty());
        sections.extend(used.map(|used| list("Provided for the run", used)));
        sections.push(list("Not verified", &self.not_verified));
        sections.extend((!self.causes.is_empty()).then(|| list("Causes, worst first", &self.causes)));

        let seconds: f64 = self.runs.iter().map(|run| run.seconds).sum();
        let facts = (self.seed.map(|seed| format!("seed {seed}, {seconds:.1} s")).into_iter())
            .chain(self.saved_in.iter().map(|folder| format!("receipt in {}", folder.display())));
        sections.push(format!("{}: {}\n{}", self.verdict.to_string().to_uppercase(), self.summary, facts.format(", ")));
        let text = sections.iter().map(|section| section.trim_end()).filter(|section| !section.is_empty()).join("\n\n");
        writeln!(f, "{}", printable(&text))
    }
}

impl Receipt {
    fn scenario_lines(&self) -> String {
        let Some(last) = self.runs.last() else { return String::new() };
        let has_run = |place: &usize| self.runs.iter().any(|run| !run.scenarios[*place].trials.is_empty());
        let places = (0..last.scenarios.len()).filter(has_run).collect_vec();
        let width = places.iter().map(|&place| last.scenarios[place].name.len()).max().unwrap_or(0);
        let lines = places.iter().map(|&place| {
            let marks = self.runs.iter().map(|run| format!("{:4}", mark(run.scenarios[place].status))).join(" -> ");
            let result = &last.scenarios[place];
            format!("{marks}  {:width$}  {}", result.name, extent(result))
        });
        lines.format("\n").to_string()
    }
}

fn list(title: &str, items: &[impl ToString]) -> String {
    format!("{title}\n{}", items.iter().map(|item| wrap("  - ", &item.to_string())).join("\n"))
}

fn mark(status: Status) -> &'static str {
    match status {
        Status::Passed => "ok",
        Status::Failed => "FAIL",
        _ => "?",
    }
}

fn extent(result: &ScenarioResult) -> String {
    let wrong = result.trials.iter().filter(|trial| trial.mark == Mark::Wrong).count();
    let orders = result.orders_possible.filter(|_| result.orders_exercised > 1);
    [
        Some(counted(result.trials.len(), "trial")),
        orders.map(|possible| format!("{} of {possible} orders", result.orders_exercised)),
        (result.duplicates > 0).then(|| counted(result.duplicates, "duplicate")),
        (wrong > 0).then(|| format!("{wrong} wrong")),
    ]
    .into_iter()
    .flatten()
    .join(", ")
}

/// One counterexample stands for all of its kind. The files of the receipt hold the others.
fn failure_section(side: Side, failures: &[&Counterexample]) -> String {
    let (first, others) = (failures[0], &failures[1..]);
    let place = if side == Side::Tested { String::new() } else { format!(" on the {side} code") };
    let mut lines = vec![
        format!("{} fails{place}. {}. Likely fault: {}.\n", first.scenario, first.harm, first.likely_fault),
        indent(&first.to_string()),
    ];
    lines.push(wrap("  Remedy    ", first.remedy));
    if !others.is_empty() {
        lines.push(wrap("  Likewise  ", &others.iter().map(|failure| &failure.scenario).join(", ")));
    }
    lines.join("\n")
}

fn findings_section(run: &Run) -> String {
    let mut lines =
        vec![if run.side == Side::Tested { "Findings".into() } else { format!("Findings on the {} code", run.side) }];
    lines.extend(run.tally().into_iter().map(|(claim, held, broken)| match (held, broken) {
        (0, 0) => format!("  {claim:35}not checked"),
        (_, 0) => format!("  {claim:35}yes, in {}", counted(held, "scenario")),
        _ => format!("  {claim:35}NO, in {broken} of {}", counted(held + broken, "scenario")),
    }));
    lines.push(format!("  {:35}{}", "Reads of RevenueCat's API", run.traffic.reads));
    let refused = run.traffic.refused.iter().map(|(host, times)| format!("{host} ({})", counted(times, "time")));
    lines.extend(
        (!run.traffic.refused.is_empty()).then(|| format!("  {:35}{}", "Outside hosts refused", refused.format(", "))),
    );
    lines.join("\n")
}

pub fn indent(text: &str) -> String {
    textwrap::indent(text, "  ")
}

pub fn wrap(lead: &str, text: &str) -> String {
    let hanging = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&hanging).break_words(false);
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

/// What an app printed or answered cannot control the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
