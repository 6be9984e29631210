//! Asking the app what it believes.

use jiff::Timestamp;
use serde_json::Value;

use super::caller::CallError;
use super::{App, excerpt, value};
use crate::config::{Call, Null};
use crate::error::with_causes;
use crate::placeholders::{ENTITLEMENT, Placeholders, USER};
use crate::state::{Check, Question, State};

/// An observer that failed, or gave something that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("observe.{observer} failed: {cause}")]
pub struct ObserveError {
    observer: &'static str,
    cause: String,
}

#[derive(Debug, Clone)]
pub struct Sighting {
    pub state: State,
    pub expiry: Option<Timestamp>,
    /// What the observers gave, such as `active: 0, expires_at: null`.
    pub raw: String,
}

impl App<'_> {
    pub async fn observe(&self, check: &Check, now: Timestamp) -> Result<Sighting, ObserveError> {
        let observers = &self.config.observe;
        let mut look = Look { app: self, values: self.caller.values.clone().with(USER, &check.user), raw: Vec::new() };
        let mut shown_expiry = None;
        let state = match &check.question {
            Question::Balance => {
                let balance = look.at("balance", &observers.balance, |_, value| value.map(value::number).transpose());
                State::Balance(balance.await?.flatten().unwrap_or(self.config.users.starting_balance))
            }
            Question::Access { entitlement } => {
                look.values = look.values.with(ENTITLEMENT, entitlement);
                let flag =
                    |call: &Call, value: Option<&Value>| value::flag(value.unwrap_or_default(), call.one_of.as_deref());
                let flag = look.at("active", &observers.active, flag).await?;
                let expiry = look.at("expires_at", &observers.expires_at, |call, value| {
                    let never_ends = flag == Some(true) || (value.is_some() && call.null == Null::Lifetime);
                    let if_null = (!never_ends).then_some(Timestamp::MIN);
                    Ok(value::time(value.unwrap_or_default())?.or(if_null))
                });
                let expiry = expiry.await?;
                shown_expiry = expiry.flatten();
                match (flag, expiry) {
                    (Some(false), _) => State::Inactive,
                    (_, Some(expiry)) => check.state_until(expiry, now, self.config),
                    (_, None) => State::Active,
                }
            }
        };
        Ok(Sighting { state, expiry: shown_expiry, raw: look.raw.join(", ") })
    }
}

struct Look<'a> {
    app: &'a App<'a>,
    values: Placeholders,
    raw: Vec<String>,
}

impl Look<'_> {
    /// `None` if the config has no such observer.
    async fn at<T>(
        &mut self,
        observer: &'static str,
        call: &Option<Call>,
        interpret: impl FnOnce(&Call, Option<&Value>) -> Result<T, value::Unreadable>,
    ) -> Result<Option<T>, ObserveError> {
        let Some(call) = call else { return Ok(None) };
        let failed = |error: CallError| ObserveError { observer, cause: with_causes(&error) };
        let value = self.app.caller.read(call, &self.values).await.map_err(failed)?;
        let shown = value.as_ref().map_or("nothing found".into(), |value| excerpt(&value.to_string()));
        self.raw.push(format!("{observer}: {shown}"));
        interpret(call, value.as_ref()).map(Some).map_err(|error| failed(error.into()))
    }
}
