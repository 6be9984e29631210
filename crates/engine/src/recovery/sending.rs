//! A message between its claim and the record of how its sending ended.

use itertools::Itertools;
use steadycat_core::{Case, Channel, Environment, MessageStatus, SendResult, Step, UserId};
use steadycat_store::Lock;

use super::suppressions::suppress;
use super::{CaseWrites, Contact, Message};
use crate::storage::queue;
use crate::{Recovery, Result, Suppressible, SuppressionKey};

/// Knows the channels: which are set up, and what each takes for an address.
pub trait Reach {
    /// The error is why there is none.
    fn recipient(
        &self,
        channel: Channel,
        environment: Environment,
        contact: &Contact,
    ) -> Result<Recipient, &'static str>;

    /// The subject or title that the message would have. The error is why it is not fit to send.
    fn subject(&self, draft: &Draft) -> Result<String, &'static str>;

    /// Whether this process has the channel, the template and the settings that the step needs.
    fn is_set_up_for(&self, _: &Step) -> bool {
        true
    }

    /// Whether it can take no more sends for now.
    fn is_busy(&self, _: Channel) -> bool {
        false
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Recipient {
    Email { address: String, normalized: String },
    Fcm(String),
    Apns(String),
    Webhook,
    InApp,
}

impl Recipient {
    pub fn suppression_key(&self) -> Option<SuppressionKey> {
        match self {
            Self::Email { normalized, .. } => Some(Suppressible::Email(normalized).key()),
            Self::Fcm(token) | Self::Apns(token) => Some(Suppressible::PushToken(token).key()),
            Self::Webhook | Self::InApp => None,
        }
    }
}

/// All that one message is written from.
#[derive(Debug, Clone, PartialEq)]
pub struct Draft {
    pub case: Case,
    pub customer: UserId,
    pub contact: Contact,
    pub step: Step,
}

impl Draft {
    pub fn template(&self) -> String {
        self.step.template(self.case.kind, self.case.stage)
    }
}

/// A message that is claimed, and must be sent at most once.
#[derive(Debug, Clone)]
pub struct Dispatch {
    pub id: String,
    pub case_id: String,
    pub case: Case,
    pub customer: UserId,
    pub contact: Contact,
    pub recipient: Recipient,
    /// `None` for the notice that a case is over.
    pub step: Option<Step>,
    pub(super) message: Message,
}

impl Dispatch {
    pub fn channel(&self) -> Channel {
        self.message.channel
    }
}

impl Recovery<'_> {
    pub fn record_sent(&self, dispatch: &Dispatch, result: &SendResult) -> Result<()> {
        let (now, Dispatch { case_id, case, message, recipient, .. }) = (self.now(), dispatch);
        let (status, wait) = MessageStatus::after(result, message.channel, message.attempts as usize);
        self.database.write(Lock::State, |db| {
            let before: Vec<_> = db.messages([case_id.as_str()])?.into_iter().map(Message::of).try_collect()?;
            // An erasure may have cleared it meanwhile.
            let subject = before.iter().find(|it| it.step == message.step).and_then(|it| it.subject.clone());
            let reason = result.cause().map(Into::into);
            let settled = Message { status, reason, at: now + wait, subject, ..message.clone() };
            let mut writes = CaseWrites::default();
            writes.add_messages(case_id, case, &before, &[settled], now);
            writes.save(db)?;
            if let (SendResult::Unreachable { .. }, Some(key)) = (result, recipient.suppression_key()) {
                suppress(db, &[key], "unreachable", Some(dispatch.customer.as_str()), now)?;
            }
            let customer = db.customer_ids([dispatch.customer.as_str()])?;
            Ok(db.request_jobs(queue::REVIEW, customer.into_iter().map(|(_, id)| (id.0, now.millis())))?)
        })
    }
}
