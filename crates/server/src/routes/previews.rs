//! Messages to a made-up customer under the real settings.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse, Response};
use serde::{Deserialize, Serialize};
use steadycat_channels::{ApnsToken, EmailAddress};
use steadycat_core::{Channel, Stage};
use steadycat_engine::Recipient;
use utoipa::{IntoParams, ToSchema};

use super::campaigns::{StepBody, case_kind};
use super::shapes::List;
use crate::http::auth::Growth;
use crate::http::extract::{Path, Query, read_json};
use crate::messenger::{Example, Letter, Messenger, Words, email_recipient};
use crate::problem::{Problem, ProblemKind};

/// An email has inline styles and a logo, and may have anything else that its template does.
const EMAIL_POLICY: &str =
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src https:; frame-ancestors 'self'";

/// Render each template for a made-up customer
#[utoipa::path(
    get, path = "/v1/templates", tag = "recovery", security(("admin_key" = [])), params(Reader),
    responses((status = OK, body = List<TemplateBody>, description = "Every template")),
)]
pub(crate) async fn list_templates(Growth(app): Growth, Query(reader): Query<Reader>) -> Json<List<TemplateBody>> {
    let messenger = &app.messenger;
    let preview = |name: &str| {
        let example = reader.example(name);
        // Only its name says whether a template asks for a payment.
        let names_its_kind = name.starts_with(&example.kind.to_string());
        let [(email, email_lacks_link), (notice, notice_lacks_link)] = [Channel::Email, Channel::Push].map(|channel| {
            let letter = messenger.write_template(name, channel, &example).ok();
            let lacks_link = letter.as_ref().is_some_and(|letter| letter.lacks_link(example.kind, channel));
            (letter, names_its_kind && lacks_link)
        });
        TemplateBody {
            name: name.into(),
            subject: email.map(|email| email.subject().into()),
            title: notice.as_ref().map(|notice| notice.subject().into()),
            body: notice.map(|notice| notice.text().into()),
            action_url: messenger.sample(&example).action_url.map(Into::into),
            email_lacks_link,
            notice_lacks_link,
        }
    };
    Json(List { items: messenger.templates.names().map(preview).collect(), next: None })
}

/// Render a template's email for a made-up customer
#[utoipa::path(
    get, path = "/v1/templates/{name}/email", tag = "recovery", security(("admin_key" = [])),
    params(("name" = String, Path, example = "billing_issue.at_risk"), Reader),
    responses((status = OK, body = String, content_type = "text/html", description = "The email")),
)]
pub(crate) async fn preview_email(
    Growth(app): Growth,
    Path(name): Path<String>,
    Query(reader): Query<Reader>,
) -> Result<Response, Problem> {
    let email = app.messenger.templates.email(&name, &app.messenger.sample(&reader.example(&name)));
    Ok(email_page(email.map_err(|_| ProblemKind::UnknownTemplate)?.html))
}

pub(crate) fn email_page(html: String) -> Response {
    ([(CONTENT_SECURITY_POLICY, EMAIL_POLICY)], Html(html)).into_response()
}

/// Render one step, saved or not, for a made-up customer
#[utoipa::path(
    post, path = "/v1/campaigns/{name}/preview", tag = "recovery", security(("admin_key" = [])), request_body = TrialBody,
    params(("name" = String, Path, description = "The kind of case", example = "billing_issue")),
    responses((status = OK, body = PreviewBody, description = "The message")),
)]
pub(crate) async fn preview_step(
    Growth(app): Growth,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<PreviewBody>, Problem> {
    let trial: TrialBody = read_json(body).await?;
    let letter = trial.write(&name, &app.messenger)?;
    let (subject, text) = (letter.subject().to_owned(), letter.text().to_owned());
    let lacks_link = letter.lacks_link(case_kind(&name)?, trial.step.channel);
    let (html, button) = match letter.words {
        Words::Email(email) => (Some(email.html), None),
        Words::Notice(notice) => (None, Some(notice.button)),
    };
    Ok(Json(PreviewBody { subject, text, html, button, action_url: letter.action_url.map(Into::into), lacks_link }))
}

/// Send one step, saved or not, as a test
///
/// It goes at once, even while sending is paused.
#[utoipa::path(
    post, path = "/v1/campaigns/{name}/test", tag = "recovery", security(("admin_key" = [])), request_body = TrialBody,
    params(("name" = String, Path, description = "The kind of case", example = "billing_issue")),
    responses((status = NO_CONTENT, description = "The mail server or push service accepted it")),
)]
pub(crate) async fn test_step(
    Growth(app): Growth,
    Path(name): Path<String>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let (trial, messenger): (TrialBody, _) = (read_json(body).await?, &app.messenger);
    let to = trial.to.as_deref().unwrap_or_default().trim();
    let recipient = match trial.step.channel {
        Channel::Email => to
            .parse::<EmailAddress>()
            .as_ref()
            .map(email_recipient)
            .map_err(|_| "Give one email address to send the test to."),
        Channel::Push if messenger.apns.is_some() && to.parse::<ApnsToken>().is_ok() => Ok(Recipient::Apns(to.into())),
        Channel::Push => Ok(Recipient::Fcm(to.into())),
        Channel::InApp | Channel::Webhook => Err("Only an email or a push can be sent as a test."),
    };
    let recipient = recipient.map_err(|cause| ProblemKind::InvalidBody.because(cause))?;
    if let Recipient::Email { normalized, .. } = recipient.clone()
        && !app.query(move |engine| engine.recovery().suppressions_of(Some(&normalized), None)).await?.is_empty()
    {
        return Err(ProblemKind::NotSent.because("The test was not sent, because that address is suppressed."));
    }
    let (letter, id) = (trial.write(&name, messenger)?, format!("test_{}", hex::encode(rand::random::<[u8; 12]>())));
    let result = messenger.send_to(&recipient, &id, &letter, app.engine.now()).await;
    match result.map_or_else(Some, |result| result.cause().map(String::from)) {
        Some(cause) => Err(ProblemKind::NotSent.because(format!("The test was not sent: {cause}."))),
        None => Ok(StatusCode::NO_CONTENT),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Reader {
    /// Where the customer pays; `app_store` by default.
    store: Option<String>,
    #[param(example = "pt-BR")]
    locale: Option<String>,
}

impl Reader {
    fn example(&self, template: &str) -> Example {
        Example::for_template(template, self.store.clone(), self.locale.clone())
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StepTrial)]
pub(crate) struct TrialBody {
    step: StepBody,
    /// Where the customer pays; `app_store` by default.
    store: Option<String>,
    locale: Option<String>,
    /// For a step with no stage: whether to write it as if access had ended.
    #[serde(default)]
    lapsed: bool,
    /// For a test: the email address or the device's push token.
    to: Option<String>,
}

impl TrialBody {
    fn write(&self, name: &str, messenger: &Messenger) -> Result<Letter, Problem> {
        let stage = self.step.stage.unwrap_or(if self.lapsed { Stage::Lapsed } else { Stage::AtRisk });
        let example =
            Example::for_template(&format!("{}.{stage}", case_kind(name)?), self.store.clone(), self.locale.clone());
        let step = self.step.checked(messenger);
        let letter = step.and_then(|step| messenger.write_example(&step, &example).map_err(|error| error.to_string()));
        letter.map_err(|cause| ProblemKind::InvalidBody.because(cause))
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Preview)]
pub(crate) struct PreviewBody {
    subject: String,
    text: String,
    /// Of an email.
    pub html: Option<String>,
    /// Of any other message.
    button: Option<String>,
    action_url: Option<String>,
    /// Whether it would be skipped, unless RevenueCat gives the customer a `management_url`.
    lacks_link: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Template)]
pub(crate) struct TemplateBody {
    name: String,
    /// Null if it has no email.
    subject: Option<String>,
    /// Of a push or an in-app message.
    title: Option<String>,
    body: Option<String>,
    action_url: Option<String>,
    /// Whether its email would be skipped, unless RevenueCat gives the customer a `management_url`.
    email_lacks_link: bool,
    /// The same of its push or in-app message.
    notice_lacks_link: bool,
}
