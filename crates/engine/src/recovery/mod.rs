//! Recovery cases and their messages.
//!
//! Cases are derived from a customer's history whenever they are asked for. A review stores them for the report, and
//! decides what to send. Applying an event only asks for a review, so its cost stays the same.

mod contacts;
mod counts;
mod customer_cases;
mod listing;
mod report;
mod review;
mod sending;
mod suppressions;
mod writes;

use serde::{Deserialize, Serialize};
use steadycat_core::{Arm, Case, Channel, Environment, MessageStatus, PAUSED_RECHECK, Time, UserId};
use steadycat_store::{Lock, MessageRow};

pub(crate) use self::contacts::Attributes;
pub use self::contacts::{AppContact, Contact, ManagementPage};
pub(crate) use self::customer_cases::CustomerCases;
pub use self::listing::{AddressedMessage, CaseSearch, CaseWeek};
pub use self::report::{Cohort, Experiment};
pub use self::review::Reviewed;
pub use self::sending::{Dispatch, Draft, Reach, Recipient};
pub use self::suppressions::{Suppressed, Suppression};
pub(crate) use self::writes::CaseWrites;
use crate::storage::{json, queue};
use crate::{Recovery, Result};

const SWITCHES: &str = "recovery";
/// The step that tells the webhook channel that a case is over.
const CLOSED_NOTICE: &str = "closed";

/// What all replicas must agree on.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Switches {
    paused: bool,
    /// What format 1 kept here, which stays until it is in a version of the settings.
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CaseRecord {
    pub id: String,
    pub case: Case,
    pub arm: Arm,
    pub messages: Vec<Message>,
    pub next: Option<NextMessage>,
}

/// What is to come if the case stays open.
#[derive(Debug, Clone, PartialEq)]
pub struct NextMessage {
    pub channel: Channel,
    pub template: String,
    pub due_at: Time,
}

/// What became of one step of one case.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub step: String,
    pub channel: Channel,
    pub status: MessageStatus,
    pub reason: Option<String>,
    pub attempts: i64,
    /// When it came to this status or, if it waits, until when.
    pub at: Time,
    /// These two are known once its step has fallen due and applies.
    pub template: Option<String>,
    pub subject: Option<String>,
}

impl Message {
    fn was_shown_in_app(&self) -> bool {
        self.channel == Channel::InApp && matches!(self.status, MessageStatus::Sent | MessageStatus::Dismissed)
    }

    fn skip(&mut self, reason: &str, now: Time) {
        (self.status, self.reason, self.at) = (MessageStatus::Skipped, Some(reason.into()), now);
    }

    fn of(row: MessageRow) -> Result<Self> {
        Ok(Self {
            step: row.step,
            channel: json::parse(&row.channel)?,
            status: json::parse(&row.status)?,
            reason: row.reason,
            attempts: row.attempts,
            at: Time::from_millis(row.at),
            template: row.template,
            subject: row.subject,
        })
    }

    fn row(&self, case_id: &str) -> MessageRow {
        MessageRow {
            case_key: case_id.into(),
            step: self.step.clone(),
            channel: self.channel.to_string(),
            status: self.status.to_string(),
            reason: self.reason.clone(),
            attempts: self.attempts,
            at: self.at.millis(),
            template: self.template.clone(),
            subject: self.subject.clone(),
        }
    }
}

/// An in-app message that applies now.
#[derive(Debug, Clone, PartialEq)]
pub struct InApp {
    pub id: String,
    pub case_id: String,
    pub draft: Draft,
    pub created_at: Time,
}

fn message_id(case_id: &str, step: &str) -> String {
    format!("{case_id}.{step}")
}

impl Recovery<'_> {
    pub fn is_paused(&self) -> Result<bool> {
        Ok(self.value::<Switches>(SWITCHES)?.paused)
    }

    /// Stops or resumes all sending, on every replica.
    pub fn set_paused(&self, paused: bool) -> Result<()> {
        self.update_value(SWITCHES, |switches: &mut Switches| switches.paused = paused)?;
        let now = self.now();
        Ok(self
            .database
            .write(Lock::State, |db| db.hasten_jobs(queue::REVIEW, (now + PAUSED_RECHECK).millis(), now.millis()))?)
    }

    /// Oldest first. An unknown customer has none.
    pub fn cases(&self, user: &UserId, environment: Environment) -> Result<Vec<CaseRecord>> {
        let told =
            self.inspect(|state| CustomerCases::of_user(state, user)?.map(|it| it.into_told(state.db)).transpose())?;
        let cases = told.into_iter().flatten();
        Ok(cases.filter(|record| record.case.purchase.environment == environment).collect())
    }

    /// The latest of each case that is open at this moment, unless it was dismissed.
    pub fn in_app_messages(&self, user: &UserId, environment: Environment) -> Result<Vec<InApp>> {
        self.inspect(|state| {
            let Some(theirs) = CustomerCases::of_user(state, user)? else { return Ok(Vec::new()) };
            let mut messages = Vec::new();
            for CaseRecord { id, case, messages: all, .. } in
                theirs.cases.iter().filter(|it| it.case.is_open() && it.case.purchase.environment == environment)
            {
                let shown = all.iter().filter(|it| it.was_shown_in_app());
                let Some(latest) = shown.max_by_key(|it| it.at).filter(|it| it.status == MessageStatus::Sent) else {
                    continue;
                };
                let campaign = state.settings.config.recovery.campaigns.get(&case.kind);
                let step = campaign.and_then(|campaign| campaign.step(&latest.step));
                if let Some(step) = step.filter(|step| step.stage.is_none_or(|stage| stage == case.stage)) {
                    let (customer, contact) = (theirs.preferred_id()?, theirs.contact(state.db)?);
                    let draft = Draft { case: case.clone(), customer, contact, step: step.clone() };
                    let (id, case_id) = (message_id(id, &latest.step), id.clone());
                    messages.push(InApp { id, case_id, draft, created_at: latest.at });
                }
            }
            Ok(messages)
        })
    }

    /// Returns whether the customer has such an in-app message.
    pub fn dismiss(&self, user: &UserId, id: &str) -> Result<bool> {
        self.database.write(Lock::State, |db| {
            let theirs = CustomerCases::of_user(&mut self.working_set(db)?, user)?;
            for record in theirs.into_iter().flat_map(|theirs| theirs.cases) {
                let mut shown = record.messages.into_iter().filter(|it| it.was_shown_in_app());
                if let Some(message) = shown.find(|it| message_id(&record.id, &it.step) == id) {
                    db.save_messages(&[Message { status: MessageStatus::Dismissed, ..message }.row(&record.id)])?;
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }
}
