//! Reading and editing campaigns.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{Campaign, CaseKind, Channel, Stage, Step, Wording};
use steadycat_engine::{CampaignEdit, CampaignVersion, EditRefusal, Engine};
use strum::VariantArray;
use utoipa::ToSchema;

use super::shapes::List;
use crate::bodies::Timestamp;
use crate::http::auth::{By, Growth};
use crate::http::extract::{Path, read_json};
use crate::messenger::Messenger;
use crate::problem::{Problem, ProblemKind};
use crate::settings::duration::Written;
use crate::settings::recovery::DEFAULT_HOLDOUT;

pub(crate) const MOST_STEPS: usize = 20;
const LONGEST_DELAY: Duration = Duration::from_hours(366 * 24);

/// List the campaign of each kind of case
#[utoipa::path(
    get, path = "/v1/campaigns", tag = "recovery", security(("admin_key" = [])),
    responses((status = OK, body = List<CampaignBody>, description = "One for each kind, on or off")),
)]
pub(crate) async fn list_campaigns(Growth(app): Growth) -> Result<Json<List<CampaignBody>>, Problem> {
    let all = |engine: &Engine| CaseKind::VARIANTS.iter().map(|&kind| latest(engine, kind)).collect();
    Ok(Json(List { items: app.query(all).await?, next: None }))
}

/// List the versions of a campaign, newest first
#[utoipa::path(
    get, path = "/v1/campaigns/{name}/versions", tag = "recovery", security(("admin_key" = [])),
    params(("name" = String, Path, description = "The kind of case", example = "billing_issue")),
    responses((status = OK, body = List<CampaignBody>, description = "Every version")),
)]
pub(crate) async fn list_versions(
    Growth(app): Growth,
    Path(name): Path<String>,
) -> Result<Json<List<CampaignBody>>, Problem> {
    let kind = case_kind(&name)?;
    let versions = app.query(move |engine| engine.upkeep().campaign_versions(kind)).await?;
    Ok(Json(List { items: versions.into_iter().map(|it| CampaignBody::new(kind, it)).collect(), next: None }))
}

/// Replace a campaign
///
/// It holds at once on every replica. With no steps, the campaign is off.
#[utoipa::path(
    put, path = "/v1/campaigns/{name}", tag = "recovery", security(("admin_key" = [])), request_body = EditBody,
    params(("name" = String, Path, description = "The kind of case", example = "billing_issue")),
    responses((status = OK, body = CampaignBody, description = "The version that now holds")),
)]
pub(crate) async fn edit_campaign(
    Growth(app): Growth,
    By(caller): By,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<CampaignBody>, Problem> {
    let (kind, EditBody { based_on, holdout, steps }) = (case_kind(&name)?, read_json(body).await?);
    let holdout = Some(holdout.unwrap_or(DEFAULT_HOLDOUT)).filter(|share| (0.0..=1.0).contains(share));
    let holdout =
        holdout.ok_or_else(|| ProblemKind::InvalidBody.because("The holdout must be from 0 to 1, which is 100%."))?;
    if steps.len() > MOST_STEPS {
        return Err(ProblemKind::InvalidBody.because(format!("A campaign may have {MOST_STEPS} steps at most.")));
    }
    let checked = (1..).zip(steps).map(|(number, body): (usize, StepBody)| {
        let step = body.checked(&app.messenger).and_then(|step| match app.messenger.has(step.channel) {
            true => Ok(step),
            false => Err(format!("{} is not set up in the settings file", step.channel)),
        });
        step.map(|step| (body.id, step))
            .map_err(|cause| ProblemKind::InvalidBody.because(format!("Step {number}: {cause}.")))
    });
    let edit = CampaignEdit { based_on, author: caller.name.clone(), holdout, steps: checked.try_collect()? };
    app.update(move |engine| engine.upkeep().edit_campaign(kind, edit)).await?.map_err(|refusal| match refusal {
        EditRefusal::InFile => ProblemKind::CampaignInFile,
        EditRefusal::Outdated => ProblemKind::CampaignChanged,
    })?;
    Ok(Json(app.query(move |engine| latest(engine, kind)).await?))
}

pub(crate) fn case_kind(name: &str) -> Result<CaseKind, Problem> {
    name.parse().map_err(|_| ProblemKind::UnknownCampaign.into())
}

fn latest(engine: &Engine, kind: CaseKind) -> steadycat_engine::Result<CampaignBody> {
    Ok(CampaignBody::new(kind, engine.upkeep().campaign_versions(kind)?.swap_remove(0)))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Campaign)]
pub(crate) struct CampaignBody {
    kind: &'static str,
    /// Zero if the kind has never had a campaign.
    pub version: i64,
    since: Option<Timestamp>,
    /// The name of the key that saved it. Null if a settings file made the change.
    author: Option<String>,
    /// Whether the settings file defines it, which makes it read-only here.
    pub in_file: bool,
    pub holdout: f64,
    /// Empty while it is off.
    pub steps: Vec<StepBody>,
}

impl CampaignBody {
    fn new(kind: CaseKind, CampaignVersion { number, since, author, is_from_file, campaign }: CampaignVersion) -> Self {
        Self {
            kind: kind.into(),
            version: number,
            since: since.map(Timestamp),
            author,
            in_file: is_from_file,
            holdout: campaign.as_ref().map_or(DEFAULT_HOLDOUT, |campaign| campaign.holdout),
            steps: campaign.iter().flat_map(Campaign::steps).map(StepBody::new).collect(),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = CampaignEdit)]
pub(crate) struct EditBody {
    /// The `version` that you read. If there is a newer one, the answer is 409.
    based_on: Option<i64>,
    /// The share of cases that get no message; 0.1 by default.
    holdout: Option<f64>,
    steps: Vec<StepBody>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Step)]
pub(crate) struct StepBody {
    /// Send it back with the step, so that no case gets the step twice. Leave it out for a new one.
    pub id: Option<String>,
    #[schema(example = "3d")]
    pub after: String,
    #[schema(value_type = Option<String>, pattern = "^(at_risk|lapsed)$")]
    pub stage: Option<Stage>,
    #[schema(value_type = String, pattern = "^(email|push|in_app|webhook)$")]
    pub channel: Channel,
    pub template: Option<String>,
    /// These three take the place of the template's words, but not of its translations.
    pub subject: Option<String>,
    pub text: Option<String>,
    pub button: Option<String>,
}

impl StepBody {
    fn new((name, step): (&str, &Step)) -> Self {
        let Step { after, stage, channel, template, wording: Wording { subject, text, button } } = step.clone();
        Self {
            id: Some(name.into()),
            after: Written(after).to_string(),
            stage,
            channel,
            template,
            subject,
            text,
            button,
        }
    }

    /// The error is what is wrong with it.
    pub fn checked(&self, messenger: &Messenger) -> Result<Step, String> {
        let Written(after) = self.after.clone().try_into()?;
        if after > LONGEST_DELAY {
            return Err("the delay may be a year at most".into());
        }
        let filled = |text: &Option<String>| {
            text.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(|it| it.replace("\r\n", "\n"))
        };
        let wording =
            Wording { subject: filled(&self.subject), text: filled(&self.text), button: filled(&self.button) };
        let step = Step { after, stage: self.stage, channel: self.channel, template: filled(&self.template), wording };
        messenger.check_step(&step).map(|()| step)
    }
}
