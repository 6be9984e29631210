//! Scenario files.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::{Spanned, Table};

use super::{Deed, Expectation, Fate, Scenario, Step};
use crate::{Catalogue, DeliveryPlan, FileError, Interval, ReadingChoice, Readings, WorldConfig, file};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScenarioFile {
    name: Option<String>,
    description: Option<String>,
    #[serde(default)]
    echo_api_currency: bool,
    #[serde(default)]
    expiration_after_refund: bool,
    #[serde(default)]
    readings: Vec<ReadingChoice>,
    product: Option<Catalogue>,
    /// Read by the verifier.
    #[serde(rename = "verify")]
    _verify: Option<IgnoredAny>,
    #[serde(default)]
    delivery: DeliveryPlan,
    step: Vec<Spanned<Table>>,
    expect: Vec<Spanned<Expectation>>,
}

#[derive(Deserialize)]
struct StepTable {
    user: Option<String>,
    delivery: Option<Fate>,
    wait: Option<Interval>,
    #[serde(flatten)]
    action: Table,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{}", .0.message())]
    Malformed(#[from] toml::de::Error),
    #[error("the first step must name its `user`")]
    NoUser,
    #[error("a step needs `action` or `wait`")]
    NoDeed,
    #[error("a step with `wait` cannot have `{0}`")]
    BesideWait(String),
    #[error("no step names the user `{0}`")]
    UnknownUser(String),
    #[error("no product grants `{0}`")]
    NotInCatalogue(String),
    #[error("an expectation needs `entitlements`, `balances` or `credits`")]
    NothingExpected,
}

impl Scenario {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&file::read_text(path)?, path)
    }

    /// `path` is for messages and the default name.
    pub fn parse(text: &str, path: &Path) -> Result<Self, FileError> {
        Self::parse_selling(text, path, Catalogue::default())
    }

    /// As `parse`, with the products for a file that lists none.
    pub fn parse_selling(text: &str, path: &Path, catalogue: Catalogue) -> Result<Self, FileError> {
        let file: ScenarioFile = file::parse(text, path)?;
        let catalogue = file.product.unwrap_or(catalogue);
        let line_at = |offset: usize| 1 + text[..offset].matches('\n').count();
        let invalid = |line, problem| FileError::Invalid { path: path.into(), line, problem };

        let mut steps: Vec<Step> = Vec::new();
        for (number, table) in (1..).zip(file.step) {
            let line = line_at(table.span().start);
            let step = parse_step(table.into_inner(), line, steps.last());
            steps.push(step.map_err(|problem| invalid(line, format!("step {number}: {problem}")))?);
        }
        for expectation in &file.expect {
            check_expectation(expectation.get_ref(), &steps, &catalogue)
                .map_err(|problem| invalid(line_at(expectation.span().start), problem.to_string()))?;
        }
        let readings = Readings {
            echo_api_currency: file.echo_api_currency,
            expiration_after_refund: file.expiration_after_refund,
            ..Readings::default()
        };
        Ok(Self {
            path: path.into(),
            name: file.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().display().to_string()),
            description: file.description,
            world: WorldConfig { seed: 0, catalogue, readings },
            readings: file.readings,
            steps,
            delivery: file.delivery,
            expectations: file.expect.into_iter().map(Spanned::into_inner).collect(),
        })
    }
}

fn parse_step(table: Table, line: usize, previous: Option<&Step>) -> Result<Step, Problem> {
    let StepTable { user, delivery, wait, action } = table.try_into()?;
    let deed = match (wait, action.keys().next()) {
        (Some(length), None) => Deed::Wait(length),
        (Some(_), Some(key)) => return Err(Problem::BesideWait(key.clone())),
        (None, _) if !action.contains_key("action") => return Err(Problem::NoDeed),
        (None, _) => Deed::Act(action.try_into()?),
    };
    let user = user.or_else(|| Some(previous?.user.clone())).ok_or(Problem::NoUser)?;
    Ok(Step { line, user, deed, fate: delivery })
}

/// A misspelt name would be inactive or zero, and so could pass.
fn check_expectation(expected: &Expectation, steps: &[Step], catalogue: &Catalogue) -> Result<(), Problem> {
    let names_user = |step: &Step| match step.deed.clone() {
        _ if step.user == expected.user => true,
        Deed::Act(mut action) => action.other_user_mut().is_some_and(|other| *other == expected.user),
        Deed::Wait(_) => false,
    };
    let entitlement = expected.entitlements.keys().find(|key| !catalogue.entitlements().any(|known| known == *key));
    let currency = expected.balances.keys().find(|code| !catalogue.currencies().any(|known| known == *code));
    if !steps.iter().any(names_user) {
        Err(Problem::UnknownUser(expected.user.clone()))
    } else if let Some(name) = entitlement.or(currency) {
        Err(Problem::NotInCatalogue(name.clone()))
    } else if expected.entitlements.is_empty() && expected.balances.is_empty() && expected.credits.is_none() {
        Err(Problem::NothingExpected)
    } else {
        Ok(())
    }
}
