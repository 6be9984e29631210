//! The page on which a campaign is edited. With no script, each button sends the whole draft, and gets it back.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect};
use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::{Deserialize, Serialize};
use serde_json::json;
use steadycat_core::Channel;

use super::login::{Operator, read_form};
use super::pages::{Page, data};
use crate::http::auth::By;
use crate::http::extract::{Path, Query};
use crate::problem::{Problem, ProblemKind};
use crate::routes::campaigns::{self, CampaignBody, MOST_STEPS, StepBody};
use crate::routes::previews;

#[derive(Deserialize)]
struct Address {
    kind: String,
    /// An earlier one to start from.
    version: Option<i64>,
}

/// What the form holds.
#[derive(Default, Serialize)]
struct Draft {
    based_on: i64,
    /// In percent, as it was typed.
    holdout: String,
    steps: Vec<StepBody>,
    /// These are of previews and tests.
    store: String,
    locale: String,
    lapsed: bool,
    to: String,
}

/// A button's value is its name and, if it belongs to a step, that step's place.
#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
enum Button {
    Preview,
    Save,
    Add,
    Remove,
    Test,
    Email,
}

/// What the page says of the last button.
#[derive(Default, Serialize)]
struct Outcome {
    error: Option<String>,
    /// The place of the step that it is about.
    step: Option<usize>,
    tested: bool,
    unsaved: bool,
}

pub(super) async fn open(operator: Operator) -> Page {
    let Query(Address { kind, version }) = operator.query()?;
    let versions = campaigns::list_versions(operator.may()?, Path(kind.clone())).await?.0.items;
    let CampaignBody { holdout, steps, .. } =
        versions.iter().find(|it| Some(it.version) == version).unwrap_or(&versions[0]);
    let percent = ((holdout * 1e6).round() / 1e4).to_string();
    let draft = Draft { based_on: versions[0].version, holdout: percent, steps: steps.clone(), ..Draft::default() };
    show(&operator, &kind, draft, Outcome { unsaved: version.is_some(), ..Outcome::default() }).await
}

pub(super) async fn submit(operator: Operator, headers: HeaderMap, body: Body) -> Page {
    let (Query(Address { kind, .. }), form): (_, BTreeMap<String, String>) =
        (operator.query()?, read_form(&headers, body).await?);
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    if !operator.has_issued(field("csrf")) {
        return Err(Problem::from(ProblemKind::ForgedRequest).into());
    }
    let mut draft = Draft::read(field)?;
    let (button, place) = field("do").split_once('.').unwrap_or((field("do"), ""));
    let step = place.parse().ok().filter(|&place| place < draft.steps.len());
    let mut outcome = Outcome { step, unsaved: true, ..Outcome::default() };
    let done = match (button.parse().unwrap_or(Button::Preview), step) {
        (Button::Save, _) => {
            let saved = save(&operator, &kind, &draft).await;
            operator.audit("save_campaign", &kind, &saved).await;
            if saved.is_ok() {
                let page = format!("/campaign?kind={kind}&environment={}&done=save", operator.environment()?);
                return Ok(Redirect::to(&page).into_response());
            }
            saved
        }
        (Button::Test, Some(place)) => {
            outcome.tested = true;
            let sent = previews::test_step(operator.may()?, Path(kind.clone()), draft.trial(place)).await.map(drop);
            operator.audit("send_test", &kind, &sent).await;
            sent
        }
        (Button::Email, Some(place)) => {
            let preview = previews::preview_step(operator.may()?, Path(kind), draft.trial(place)).await?;
            return Ok(previews::email_page(preview.0.html.unwrap_or_default()));
        }
        (Button::Remove, Some(place)) => {
            draft.steps.remove(place);
            Ok(())
        }
        (Button::Add, _) if draft.steps.len() < MOST_STEPS => {
            draft.add_step(operator.app.messenger.has(Channel::Email));
            Ok(())
        }
        _ => Ok(()),
    };
    outcome.error = done.err().map(|problem| match problem.cause {
        ProblemKind::CampaignChanged => {
            "This campaign has been saved since you opened it. Open it again to see that version.".into()
        }
        cause => problem.detail.unwrap_or_else(|| format!("{}.", cause.describe().1)),
    });
    show(&operator, &kind, draft, outcome).await
}

async fn save(operator: &Operator, kind: &str, draft: &Draft) -> Result<(), Problem> {
    let percent = draft.holdout.trim().parse::<f64>().ok().filter(|percent| (0.0..=100.0).contains(percent));
    let percent = percent.ok_or_else(|| ProblemKind::InvalidBody.because("The holdout must be from 0 to 100%."))?;
    let body = json!({ "based_on": draft.based_on, "holdout": percent / 100.0, "steps": draft.steps });
    campaigns::edit_campaign(operator.may()?, By(operator.caller.clone()), Path(kind.into()), body.to_string().into())
        .await
        .map(drop)
}

async fn show(operator: &Operator, kind: &str, draft: Draft, outcome: Outcome) -> Page {
    let versions = data(campaigns::list_versions(operator.may()?, Path(kind.into())).await?);
    let mut previews = Vec::new();
    for place in 0..draft.steps.len() {
        let preview = previews::preview_step(operator.may()?, Path(kind.into()), draft.trial(place)).await;
        previews.push(preview.map_or_else(|problem| context! { error => problem.detail }, data));
    }
    let messenger = &operator.app.messenger;
    let templates: Vec<_> = messenger.templates.names().map(String::from).collect();
    let channels = [Channel::Email, Channel::Push, Channel::InApp, Channel::Webhook];
    let channels: Vec<_> = channels.into_iter().filter(|&it| messenger.has(it)).map(|it| it.to_string()).collect();
    let (draft, outcome) = (Value::from(Serde(draft)), Value::from(Serde(outcome)));
    operator.page("campaign", context! { versions, draft, outcome, previews, templates, channels }).await
}

impl Draft {
    fn read<'a>(field: impl Fn(&str) -> &'a str) -> Result<Self, Problem> {
        let step = |place: usize| {
            let of_step = |name: &str| Some(field(&format!("{name}.{place}")).to_owned()).filter(|it| !it.is_empty());
            Some(StepBody {
                channel: of_step("channel")?.parse().ok()?,
                id: of_step("id"),
                after: of_step("after").unwrap_or_default(),
                stage: of_step("stage").and_then(|stage| stage.parse().ok()),
                template: of_step("template"),
                subject: of_step("subject"),
                text: of_step("text"),
                button: of_step("button"),
            })
        };
        Ok(Self {
            based_on: field("based_on").parse().map_err(|_| ProblemKind::ForgedRequest)?,
            holdout: field("holdout").into(),
            steps: (0..MOST_STEPS).map_while(step).collect(),
            store: field("store").into(),
            locale: field("locale").into(),
            lapsed: !field("lapsed").is_empty(),
            to: field("to").into(),
        })
    }

    fn add_step(&mut self, has_email: bool) {
        let channel = if has_email { Channel::Email } else { Channel::InApp };
        let after = if self.steps.is_empty() { "1h" } else { "3d" }.into();
        let (id, stage, template, subject, text, button) = Default::default();
        self.steps.push(StepBody { id, after, stage, channel, template, subject, text, button });
    }

    /// The request for a preview or a test of one step.
    fn trial(&self, place: usize) -> Body {
        let Self { steps, store, locale, lapsed, to, .. } = self;
        json!({ "step": steps[place], "store": store, "locale": locale, "lapsed": lapsed, "to": to }).to_string().into()
    }
}
