use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use steadycat_core::{Transition, UserId};
use steadycat_engine::{CaseRecord, Message, NextMessage};
use utoipa::ToSchema;

use super::shapes::{InEnvironment, List};
use crate::bodies::CaseSummary;
use crate::bodies::Timestamp;
use crate::http::auth::{Api, Service};
use crate::http::extract::{Path, Query};
use crate::messenger::{Letter, Words};
use crate::problem::{Problem, ProblemKind};

/// List a customer's recovery cases, oldest first
#[utoipa::path(
    get, path = "/v1/customers/{id}/cases", tag = "recovery", security(("api_key" = [])),
    params(("id" = String, Path, description = "Any alias"), InEnvironment),
    responses((status = OK, body = List<CaseBody>, description = "Every case, as it stands at this moment")),
)]
pub(crate) async fn list_cases(
    Service(app): Service,
    Path(id): Path<String>,
    Query(InEnvironment { environment }): Query<InEnvironment>,
) -> Result<Json<List<CaseBody>>, Problem> {
    let cases = app
        .look_up(move |engine| {
            UserId::new(id).map_or(Ok(Vec::new()), |user| engine.recovery().cases(&user, environment))
        })
        .await?;
    Ok(Json(List { items: cases.into_iter().map(Into::into).collect(), next: None }))
}

/// List the in-app messages that apply now
#[utoipa::path(
    get, path = "/v1/customers/{id}/messages", tag = "recovery", security(("api_key" = [])),
    params(("id" = String, Path, description = "Any alias"), InEnvironment),
    responses((status = OK, body = List<InAppBody>, description = "At most one for each open case")),
)]
pub(crate) async fn list_messages(
    Api(app): Api,
    Path(id): Path<String>,
    Query(InEnvironment { environment }): Query<InEnvironment>,
) -> Result<Json<List<InAppBody>>, Problem> {
    let messages = app
        .look_up(move |engine| {
            UserId::new(id).map_or(Ok(Vec::new()), |user| engine.recovery().in_app_messages(&user, environment))
        })
        .await?;
    let items = messages.into_iter().filter_map(|message| {
        let letter = app.messenger.write(&message.draft, None);
        let letter = letter
            .inspect_err(|_| tracing::error!(template = message.draft.template(), "a template could not be rendered"));
        let Ok(Letter { words: Words::Notice(notice), action_url, .. }) = letter else { return None };
        Some(InAppBody {
            id: message.id,
            case_id: message.case_id,
            kind: message.draft.case.kind.into(),
            title: notice.title,
            body: notice.body,
            button: notice.button,
            action_url: action_url.map(Into::into),
            created_at: Timestamp(message.created_at),
        })
    });
    Ok(Json(List { items: items.collect(), next: None }))
}

/// Dismiss an in-app message
#[utoipa::path(
    post, path = "/v1/customers/{id}/messages/{message}/dismiss", tag = "recovery", security(("api_key" = [])),
    params(("id" = String, Path, description = "Any alias"), ("message" = String, Path)),
    responses((status = NO_CONTENT, description = "It is dismissed, now or before")),
)]
pub(crate) async fn dismiss_message(
    Api(app): Api,
    Path((id, message)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    let found = app
        .update(move |engine| UserId::new(id).map_or(Ok(false), |user| engine.recovery().dismiss(&user, &message)))
        .await?;
    Ok(found.then_some(StatusCode::NO_CONTENT).ok_or(ProblemKind::UnknownMessage)?)
}

#[derive(Serialize, ToSchema)]
#[schema(as = Case)]
pub(crate) struct CaseBody {
    #[serde(flatten)]
    summary: CaseSummary,
    /// `treated`, `holdout`, `dry_run` or `unassigned`.
    arm: &'static str,
    transitions: Vec<TransitionBody>,
    messages: Vec<MessageBody>,
    /// What is to come if the case stays open. Quiet hours and the gap between messages may put it off.
    next: Option<NextBody>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = NextMessage)]
struct NextBody {
    channel: &'static str,
    template: String,
    due_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Transition)]
struct TransitionBody {
    at: Timestamp,
    reason: &'static str,
    /// Null if the clock alone did it.
    event_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Message)]
pub(crate) struct MessageBody {
    step: String,
    channel: &'static str,
    status: &'static str,
    reason: Option<String>,
    /// These two are null for a step that was passed over, and for a message from release 0.1.0.
    template: Option<String>,
    subject: Option<String>,
    attempts: i64,
    /// When it came to this status or, if it waits, until when.
    at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[schema(as = InAppMessage)]
pub(crate) struct InAppBody {
    id: String,
    case_id: String,
    kind: &'static str,
    title: String,
    body: String,
    button: String,
    action_url: Option<String>,
    created_at: Timestamp,
}

impl From<CaseRecord> for CaseBody {
    fn from(CaseRecord { id, case, arm, messages, next }: CaseRecord) -> Self {
        let transition = |Transition { at, reason, event }| TransitionBody {
            at: Timestamp(at),
            reason: reason.into(),
            event_id: event.map(|id| id.0),
        };
        Self {
            summary: CaseSummary::new(&id, &case),
            arm: arm.into(),
            transitions: case.transitions.into_iter().map(transition).collect(),
            messages: messages.into_iter().map(Into::into).collect(),
            next: next.map(|NextMessage { channel, template, due_at }| NextBody {
                channel: channel.into(),
                template,
                due_at: Timestamp(due_at),
            }),
        }
    }
}

impl From<Message> for MessageBody {
    fn from(Message { step, channel, status, reason, attempts, at, template, subject }: Message) -> Self {
        Self {
            step,
            channel: channel.into(),
            status: status.into(),
            reason,
            template,
            subject,
            attempts,
            at: Timestamp(at),
        }
    }
}
