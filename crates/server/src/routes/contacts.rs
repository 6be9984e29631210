use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use steadycat_channels::{ApnsToken, EmailAddress, FcmToken};
use steadycat_core::UserId;
use steadycat_engine::AppContact;
use utoipa::ToSchema;

use crate::http::auth::{Api, Service};
use crate::http::extract::{Path, read_json};
use crate::problem::{Problem, ProblemKind};

const MAX_TEXT_BYTES: usize = 500;

type Test = fn(&str) -> bool;

/// Set a customer's contact details
///
/// It replaces what was set before, and takes priority over RevenueCat's attributes. Leave a field out to use the
/// attribute, or send an empty string to say that there is none.
#[utoipa::path(
    put, path = "/v1/customers/{id}/contact", tag = "recovery", security(("api_key" = [])),
    params(("id" = String, Path, description = "Any alias, known yet or not")), request_body = ContactBody,
    responses((status = NO_CONTENT, description = "Stored")),
)]
pub(crate) async fn set_contact(Api(app): Api, Path(id): Path<String>, body: Body) -> Result<StatusCode, Problem> {
    let user = UserId::new(id).ok_or(ProblemKind::InvalidParameter)?;
    let contact = checked(read_json(body).await?)?;
    app.update(move |engine| engine.recovery().set_contact(&user, contact)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Change some of a customer's contact details
///
/// A field that is left out stays as it is. An empty string says that there is none.
#[utoipa::path(
    patch, path = "/v1/customers/{id}/contact", tag = "recovery", security(("api_key" = [])),
    params(("id" = String, Path, description = "Any alias, known yet or not")), request_body = ContactBody,
    responses((status = NO_CONTENT, description = "Stored")),
)]
pub(crate) async fn change_contact(Api(app): Api, Path(id): Path<String>, body: Body) -> Result<StatusCode, Problem> {
    let user = UserId::new(id).ok_or(ProblemKind::InvalidParameter)?;
    let news = checked(read_json(body).await?)?;
    let change = |contact: &mut AppContact| *contact = news.or(std::mem::take(contact));
    app.update(move |engine| engine.recovery().change_contact(&user, change)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Show the contact details that messages would use
#[utoipa::path(
    get, path = "/v1/customers/{id}/contact", tag = "recovery", security(("api_key" = [])),
    params(("id" = String, Path, description = "Any alias, known yet or not")),
    responses((status = OK, body = ContactBody, description = "What the app has set, over RevenueCat's attributes")),
)]
pub(crate) async fn show_contact(Service(app): Service, Path(id): Path<String>) -> Result<Json<ContactBody>, Problem> {
    let user = UserId::new(id).ok_or(ProblemKind::InvalidParameter)?;
    let AppContact { email, name, apns_token, fcm_token, time_zone, locale, marketing_consent, .. } =
        app.look_up(move |engine| engine.recovery().contact(&user)).await?;
    Ok(Json(ContactBody { email, name, apns_token, fcm_token, time_zone, locale, marketing_consent }))
}

fn checked(body: ContactBody) -> Result<AppContact, Problem> {
    let ContactBody { email, name, apns_token, fcm_token, time_zone, locale, marketing_consent } = body;
    let is_text = |text: &str| text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control);
    let checks: [(_, _, Test, _); 6] = [
        ("email", &email, |text| text.parse::<EmailAddress>().is_ok(), "one bare address"),
        ("name", &name, is_text, "one line of at most 500 bytes"),
        ("apns_token", &apns_token, |text| text.parse::<ApnsToken>().is_ok(), "one device token"),
        ("fcm_token", &fcm_token, |text| text.parse::<FcmToken>().is_ok(), "one registration token"),
        ("time_zone", &time_zone, |text| TimeZone::get(text).is_ok(), "a name such as Europe/Paris"),
        ("locale", &locale, is_text, "a language tag such as pt-BR"),
    ];
    let fault = checks
        .into_iter()
        .find(|(_, value, is_valid, _)| value.as_deref().is_some_and(|text| !text.is_empty() && !is_valid(text)));
    fault.map_or(Ok(()), |(field, .., expected)| {
        Err(ProblemKind::InvalidBody.because(format!("`{field}` must be {expected}")))
    })?;
    Ok(AppContact { email, name, apns_token, fcm_token, time_zone, locale, marketing_consent, ..AppContact::default() })
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Contact)]
pub(crate) struct ContactBody {
    email: Option<String>,
    name: Option<String>,
    apns_token: Option<String>,
    fcm_token: Option<String>,
    #[schema(example = "Europe/Paris")]
    time_zone: Option<String>,
    #[schema(example = "pt-BR")]
    locale: Option<String>,
    /// Win-back messages need it.
    marketing_consent: Option<bool>,
}
