//! What an operator can do. Each action is a call to the admin API's handler, and is audited.

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName};
use axum::response::{IntoResponse, Redirect, Response};
use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use steadycat_core::{Amounts, Environment, UserId};
use steadycat_engine::parse_expiry;

use super::login::{Operator, local, read_form};
use super::render::{Failure, render};
use super::sessions::Pass;
use crate::bodies::Timestamp;
use crate::http::auth::{By, Service};
use crate::http::extract::{Path, Query};
use crate::problem::{Problem, ProblemKind};
use crate::routes::shapes::InEnvironment;
use crate::routes::wallets::transactions;
use crate::routes::{events, feed, grants, recovery, review_window, support, suppressions, uncredited};

/// An adjustment of this size is asked about first.
const LARGE_AMOUNT: u64 = 1000;
const CONFIRMED: &str = "confirmed";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Action {
    SyncCustomer,
    AdjustBalance,
    GrantAccess,
    RevokeAccess,
    EraseCustomer,
    ReprocessEvent,
    ReprocessFailures,
    CreditUncredited,
    PauseSending,
    ResumeSending,
    LiftSuppression,
    ReplayDeadLetters,
    OpenReviewWindow,
    CloseReviewWindow,
    SignOut,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Form {
    csrf: String,
    action: Option<Action>,
    /// The id of what is acted on.
    subject: String,
    environment: Environment,
    back: String,
    currency: String,
    entitlement: String,
    amount: String,
    reason: String,
    expires_at: String,
    days: String,
    /// It is in the page's address, so it is the same after going back.
    nonce: String,
    confirm: String,
}

pub(super) async fn act(operator: Operator, headers: HeaderMap, body: Body) -> Result<Response, Failure> {
    let form: Form = read_form(&headers, body).await?;
    let action =
        form.action.filter(|_| operator.has_issued(&form.csrf)).ok_or(Problem::from(ProblemKind::ForgedRequest))?;
    if action == Action::AdjustBalance && needs_confirming(&operator, &form) {
        let question = format!("Change the balance of {} by {} {}?", form.subject, form.amount.trim(), form.currency);
        let confirmed = Form { confirm: CONFIRMED.into(), ..form };
        return Ok(offer(&confirmed, "That is a large amount", &question, "Yes, adjust it"));
    }

    let done = perform(&operator, action, &form).await;
    let status = operator.audit(&action.to_string(), &form.subject, &done).await;
    if let Err(problem) = &done
        && status.is_server_error()
    {
        let cause = problem.detail.as_deref().unwrap_or(problem.cause.describe().1).trim_end_matches('.');
        let text = format!("{cause}. This button sends the same request again, and it then counts only once.");
        return Ok((status, offer(&form, "It may or may not have been done", &text, "Send it again")).into_response());
    }
    done?;
    let back = local(&form.back);
    let place = if action == Action::AdjustBalance { "#ledger" } else { "" };
    Ok(Redirect::to(&format!("{back}{}done={action}{place}", if back.contains('?') { '&' } else { '?' }))
        .into_response())
}

fn needs_confirming(operator: &Operator, form: &Form) -> bool {
    let Ok(amount) = form.amount() else { return false };
    let is_allowed = operator.caller.require_within_limit(&Amounts::from([(form.currency.clone(), amount)])).is_ok();
    is_allowed && amount.unsigned_abs() >= LARGE_AMOUNT && form.confirm != CONFIRMED
}

/// A page with one button, which sends `form`.
fn offer(form: &Form, title: &str, text: &str, button: &str) -> Response {
    let (fields, back) = (Value::from(Serde(form.clone())), local(&form.back).to_owned());
    render(
        "again.html",
        context! { title => title.to_owned(), text => text.to_owned(), button => button.to_owned(), fields, back },
    )
}

async fn perform(operator: &Operator, action: Action, form: &Form) -> Result<(), Problem> {
    let (subject, by) = (Path(form.subject.clone()), By(operator.caller.clone()));
    let environment = Query(InEnvironment { environment: form.environment });
    match action {
        Action::SyncCustomer => {
            let (Service(app), user) = (operator.may()?, UserId::new(subject.0).ok_or(ProblemKind::UnknownCustomer)?);
            let unknown = "RevenueCat does not know this id, so nothing has changed. Ids are case-sensitive there.";
            app.read_back()?
                .sync(user)
                .await?
                .then_some(())
                .ok_or_else(|| ProblemKind::UnknownCustomer.because(unknown))
        }
        Action::AdjustBalance => {
            let adjustments = json!({ &form.currency: form.amount()? });
            let body = json!({ "adjustments": adjustments, "reason": form.reason()?, "expires_at": form.expiry()? });
            let (key, body) = form.keyed(action, &body);
            transactions::create_transaction(operator.may()?, by, subject, environment, key, body).await.map(drop)
        }
        Action::GrantAccess => {
            let until = form.expiry()?.ok_or_else(|| ProblemKind::InvalidBody.because("Give the grant's last day."))?;
            let body = json!({ "entitlement": form.entitlement.trim(), "expires_at": until, "reason": form.reason()? });
            let (key, body) = form.keyed(action, &body);
            grants::grant_access(operator.may()?, by, subject, environment, key, body).await.map(drop)
        }
        Action::RevokeAccess => {
            let (key, body) = form.keyed(action, &json!({ "entitlement": form.entitlement, "reason": form.reason()? }));
            grants::revoke_access(operator.may()?, by, subject, environment, key, body).await.map(drop)
        }
        Action::EraseCustomer if form.confirm != "erase" => {
            Err(ProblemKind::InvalidBody.because("Type `erase` to confirm."))
        }
        Action::EraseCustomer => support::erase_customer(operator.may()?, subject).await.map(drop),
        Action::ReprocessEvent => {
            _ = events::reprocess_event(operator.may()?, subject).await?;
            operator.app.update(|engine| engine.apply_pending()).await
        }
        Action::ReprocessFailures => {
            _ = events::reprocess_failed_events(operator.may()?, Query(events::OfCause { cause: Some(subject.0) }))
                .await?;
            // The next page shows what came of it.
            operator.app.update(|engine| engine.apply_pending()).await
        }
        Action::CreditUncredited => uncredited::credit_uncredited(operator.may()?).await.map(drop),
        Action::PauseSending => recovery::pause_sending(operator.may()?).await.map(drop),
        Action::ResumeSending => recovery::resume_sending(operator.may()?).await.map(drop),
        Action::LiftSuppression => {
            suppressions::lift_suppression(operator.may()?, json!({ "id": subject.0 }).to_string().into())
                .await
                .map(drop)
        }
        Action::ReplayDeadLetters => {
            feed::replay_endpoint(operator.may()?, subject, Query(Default::default())).await.map(drop)
        }
        Action::OpenReviewWindow => {
            let [days, credits] = [&form.days, &form.amount].map(|text| text.trim().parse::<i64>().unwrap_or(-1));
            let body = json!({ "days": days.max(0), "credits": credits });
            review_window::open_review_window(operator.may()?, body.to_string().into()).await.map(drop)
        }
        Action::CloseReviewWindow => review_window::close_review_window(operator.may()?).await.map(drop),
        Action::SignOut => {
            let (app, caller, token) = (operator.app.clone(), operator.caller.clone(), operator.token.clone());
            operator.app.update(move |_| app.revoke(Pass::Session, &caller, &token)).await.map(drop)
        }
    }
}

impl Form {
    fn amount(&self) -> Result<i64, Problem> {
        Ok(self.amount.trim().parse().map_err(|_| ProblemKind::InvalidAmount)?)
    }

    fn reason(&self) -> Result<&str, Problem> {
        Some(self.reason.trim())
            .filter(|it| !it.is_empty())
            .ok_or_else(|| ProblemKind::InvalidBody.because("Give a reason."))
    }

    fn expiry(&self) -> Result<Option<Timestamp>, Problem> {
        let time = Some(self.expires_at.trim()).filter(|text| !text.is_empty()).map(parse_expiry).transpose();
        Ok(time.map_err(|fault| ProblemKind::InvalidBody.because(fault))?.map(Timestamp))
    }

    /// The same values from the same page get the same idempotency key, and other values another.
    fn keyed(&self, action: Action, body: &serde_json::Value) -> (HeaderMap, Body) {
        let digest = Sha256::digest(format!("{} {action} {} {body}", self.nonce, self.environment));
        let key = format!("dashboard-{}", hex::encode(digest)).parse().expect("it is plain text");
        (HeaderMap::from_iter([(HeaderName::from_static("idempotency-key"), key)]), body.to_string().into())
    }
}
