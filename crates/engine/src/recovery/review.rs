//! Decides what to send. A message is claimed in the transaction that checks it, and only then handed to a channel.

use std::time::Duration;

use steadycat_core::{Arm, Case, Channel, Environment, Step, StepHistory, Time, UserId};
use steadycat_store::{CustomerId, Db, Lock};

use super::{
    CaseRecord, Contact, Dossier, Message, MessageStatus, PAUSED_RECHECK, Suppressible, SuppressionKey, message_id,
};
use crate::{Engine, Error, Result};

/// Few enough that a review never keeps events from being applied for long.
const CUSTOMERS_AT_ONCE: usize = 8;
/// Far longer than a send can take. A message that is still being sent by then has lost its process.
const SENDING_LIMIT: Duration = Duration::from_mins(2);
const RETRY_SECONDS: [u64; 7] = [5, 30, 120, 600, 3600, 3 * 3600, 6 * 3600];
const READ_WAIT: (Duration, Duration) = (Duration::from_secs(5), Duration::from_mins(10));
const DAMAGED_RECHECK: Duration = Duration::from_mins(10);
const SETTINGS_RECHECK: Duration = Duration::from_secs(30);
/// The step that tells the webhook channel that a case is over.
pub(super) const CLOSED_NOTICE: &str = "closed";

/// Knows the channels: which are set up, and what each takes for an address.
pub trait Reach {
    /// The error is why there is none.
    fn recipient(
        &self,
        channel: Channel,
        environment: Environment,
        contact: &Contact,
    ) -> Result<Recipient, &'static str>;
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
    pub template: Option<String>,
    message: Message,
}

#[derive(Debug, Clone)]
pub enum Sent {
    Accepted,
    /// Certainly not delivered.
    Later {
        cause: String,
        retry_after: Option<Duration>,
    },
    Unreachable {
        cause: String,
    },
    Failed {
        cause: String,
    },
    Unknown {
        cause: String,
    },
}

#[derive(Debug, Default)]
pub struct Reviewed {
    pub customers: usize,
    pub dispatches: Vec<Dispatch>,
    /// Those with a message that waits only for a fresh read of RevenueCat, and then for [`Engine::review_after_read`].
    pub to_read: Vec<UserId>,
}

impl Engine {
    /// Reviews a few of the customers who are due.
    pub fn review_due(&self, reach: &dyn Reach) -> Result<Reviewed> {
        let due = |db: &mut Db| db.due_reviews(self.now().millis(), CUSTOMERS_AT_ONCE);
        if self.store.read(due)?.is_empty() {
            return Ok(Reviewed::default());
        }
        self.store.write(Lock::State, |db| {
            let ids = due(db)?;
            self.review(db, &ids, reach, self.own.reread_every.is_none())
        })
    }

    pub fn review_after_read(&self, user: &UserId, reach: &dyn Reach) -> Result<Reviewed> {
        self.store.write(Lock::State, |db| {
            let ids: Vec<_> = db.customer_ids([user.as_str()])?.into_iter().map(|(_, id)| id).collect();
            self.review(db, &ids, reach, true)
        })
    }

    pub fn record_sent(&self, dispatch: &Dispatch, sent: Sent) -> Result<()> {
        let (now, Dispatch { message, recipient, .. }) = (self.now(), dispatch);
        let backoff = RETRY_SECONDS.get(message.attempts as usize - 1).map(|&seconds| Duration::from_secs(seconds));
        let (status, reason, at) = match (sent.clone(), backoff) {
            (Sent::Accepted, _) => (MessageStatus::Sent, None, now),
            (Sent::Later { cause, retry_after }, Some(wait)) => {
                (MessageStatus::Retrying, Some(cause), now + wait.max(retry_after.unwrap_or_default()))
            }
            // A webhook's receiver drops repeats by their id.
            (Sent::Unknown { cause }, Some(wait)) if *recipient == Recipient::Webhook => {
                (MessageStatus::Retrying, Some(cause), now + wait)
            }
            (Sent::Unknown { cause }, _) => (MessageStatus::Unknown, Some(cause), now),
            (Sent::Later { cause, .. } | Sent::Unreachable { cause } | Sent::Failed { cause }, _) => {
                (MessageStatus::Failed, Some(cause), now)
            }
        };
        self.store.write(Lock::State, |db| {
            let settled = [Message { status, reason, at, ..message.clone() }];
            let before: Vec<_> = db.messages([dispatch.case_id.as_str()])?.into_iter().map(Message::of).collect();
            super::census::count_messages(db, &dispatch.case, &before, &settled, now)?;
            // The row is gone if the customer was erased meanwhile.
            if !before.is_empty() {
                db.save_messages(&settled.map(|message| message.row(&dispatch.case_id)))?;
            }
            if let (Sent::Unreachable { .. }, Some(key)) = (sent, recipient.suppression_key()) {
                db.suppress([key.0.as_str()], "unreachable", now.millis())?;
            }
            let customer = db.customer_ids([dispatch.customer.as_str()])?;
            Ok(db.request_reviews(customer.into_iter().map(|(_, id)| (id, now.millis())))?)
        })
    }

    fn review(&self, db: &mut Db, ids: &[CustomerId], reach: &dyn Reach, fresh: bool) -> Result<Reviewed> {
        let (now, mut reviewed, mut next) =
            (self.now(), Reviewed { customers: ids.len(), ..Reviewed::default() }, Vec::new());
        let applied = crate::apply::applied_through(db)?;
        db.delete_reviews(ids.iter().copied())?;
        for (id, holder) in db.holders_by_id(ids.iter().copied())? {
            let mut dossier = match Dossier::of(self, db, holder) {
                Err(Error::DamagedState | Error::DamagedFact { .. }) => {
                    next.push((id, (now + DAMAGED_RECHECK).millis()));
                    continue;
                }
                other => other?,
            };
            dossier.save(db)?;
            let mut review = Review {
                engine: self,
                db,
                reach,
                fresh,
                applied,
                now,
                next_at: None,
                contact: None,
                reviewed: &mut reviewed,
            };
            for mut record in std::mem::take(&mut dossier.cases) {
                review.case(&mut dossier, &mut record)?;
            }
            next.extend(review.next_at.map(|at| (id, at.millis())));
        }
        db.request_reviews(next)?;
        Ok(reviewed)
    }
}

/// One customer's review.
struct Review<'a> {
    engine: &'a Engine,
    db: &'a mut Db,
    reach: &'a dyn Reach,
    /// Whether the state is as current as it can be made.
    fresh: bool,
    applied: steadycat_store::Seq,
    now: Time,
    next_at: Option<Time>,
    contact: Option<Contact>,
    reviewed: &'a mut Reviewed,
}

enum Verdict {
    Send(Recipient),
    Wait(&'static str, Time),
    Skip(String),
}

impl Review<'_> {
    fn case(&mut self, dossier: &mut Dossier, record: &mut CaseRecord) -> Result<()> {
        let before = record.messages.clone();
        self.wake_at(record.case.review_at);
        for message in record.messages.iter_mut().filter(|message| message.status == MessageStatus::Sending) {
            if self.now < message.at + SENDING_LIMIT {
                self.wake_at(Some(message.at + SENDING_LIMIT));
            } else {
                let status =
                    if message.channel == Channel::Webhook { MessageStatus::Retrying } else { MessageStatus::Unknown };
                (message.status, message.reason) = (status, Some("the server stopped while sending".into()));
            }
        }
        if record.case.is_open() {
            self.open_case(dossier, record)?
        } else {
            self.finished_case(dossier, record)?
        }
        super::census::count_messages(self.db, &record.case, &before, &record.messages, self.now)?;
        let changed = record.messages.iter().filter(|message| !before.contains(message));
        Ok(self.db.save_messages(&changed.map(|message| message.row(&record.id)).collect::<Vec<_>>())?)
    }

    fn open_case(&mut self, dossier: &mut Dossier, record: &mut CaseRecord) -> Result<()> {
        let settings = dossier.settings.clone();
        let recovery = &settings.config.recovery;
        let Some(campaign) = recovery.campaigns.get(&record.case.kind).filter(|_| record.arm != Arm::Unassigned) else {
            return Ok(());
        };
        let is_settled =
            |name: &str| record.messages.iter().any(|message| message.step == name && message.status.is_settled());
        let history = |name: &str| {
            let known = settings.latest.steps.get(&record.case.kind).and_then(|steps| steps.get(name));
            known.copied().unwrap_or(StepHistory { added_at: Time::MAX, retimed: None })
        };
        let last_sent = |channel| {
            record.messages.iter().filter(|it| it.channel == channel && it.status.is_contact()).map(|it| it.at).max()
        };
        let plan = campaign.plan(&record.case, is_settled, history, last_sent, recovery.policy.max_lateness, self.now);
        self.wake_at(plan.next_at);
        for (name, step, reason) in plan.skipped {
            self.carry_out(dossier, record, name, step.channel, None, Verdict::Skip(reason.into()))?;
        }
        for (name, step, due_at) in plan.due {
            if !self.is_backing_off(record, name) {
                let verdict = self.judge(dossier, record, name, step, due_at)?;
                self.carry_out(dossier, record, name, step.channel, Some(step.template(&record.case)), verdict)?;
            }
        }
        Ok(())
    }

    fn finished_case(&mut self, dossier: &mut Dossier, record: &mut CaseRecord) -> Result<()> {
        let may_have_arrived = |message: &Message| message.attempts > 0 && message.status != MessageStatus::DryRun;
        let told =
            record.messages.iter().any(|message| message.channel == Channel::Webhook && may_have_arrived(message));
        for message in
            record.messages.iter_mut().filter(|message| !message.status.is_settled() && message.step != CLOSED_NOTICE)
        {
            (message.status, message.reason, message.at) = (MessageStatus::Skipped, Some("case_over".into()), self.now);
        }
        let noticed =
            record.messages.iter().any(|message| message.step == CLOSED_NOTICE && message.status.is_settled());
        if !told || noticed || self.is_backing_off(record, CLOSED_NOTICE) {
            return Ok(());
        }
        let verdict = match self.reach.recipient(Channel::Webhook, Environment::Production, &Contact::default()) {
            _ if dossier.switches.paused => Verdict::Wait("paused", self.now + PAUSED_RECHECK),
            _ if self.engine.own.local.without_file => Verdict::Wait("awaiting_settings", self.now + SETTINGS_RECHECK),
            Ok(recipient) => Verdict::Send(recipient),
            Err(reason) => Verdict::Skip(reason.into()),
        };
        self.carry_out(dossier, record, CLOSED_NOTICE, Channel::Webhook, None, verdict)
    }

    fn is_backing_off(&mut self, record: &CaseRecord, name: &str) -> bool {
        let retry =
            record.messages.iter().find(|message| message.step == name && message.status == MessageStatus::Retrying);
        let until = retry.map(|message| message.at).filter(|&at| at > self.now);
        self.wake_at(until);
        until.is_some()
    }

    /// Every check that stands between a step that is due and its sending.
    fn judge(
        &mut self,
        dossier: &Dossier,
        record: &CaseRecord,
        name: &str,
        step: &Step,
        due_at: Time,
    ) -> Result<Verdict> {
        let (policy, environment) = (&dossier.settings.config.recovery.policy, record.case.purchase.environment);
        if record.arm == Arm::Holdout {
            return Ok(Verdict::Skip("holdout".into()));
        }
        if dossier.switches.paused {
            return Ok(Verdict::Wait("paused", self.now + PAUSED_RECHECK));
        }
        // Channels and templates come from a process's own file. One that lacks this step may lack those too.
        let own = self.engine.own.recovery.campaigns.get(&record.case.kind).and_then(|campaign| campaign.step(name));
        if own.is_none_or(|own| own.template != step.template) {
            return Ok(Verdict::Wait("awaiting_settings", self.now + SETTINGS_RECHECK));
        }
        let contact = self.contact(dossier)?;
        let recipient = self.reach.recipient(step.channel, environment, &contact);
        if step.channel.interrupts() {
            let mut keys: Vec<_> =
                dossier.customer.identity.aliases().iter().map(|alias| Suppressible::Customer(alias).key()).collect();
            keys.extend(recipient.as_ref().ok().and_then(Recipient::suppression_key));
            if let Some((_, reason)) = self.db.suppressions(keys.iter().map(|key| key.0.as_str()))?.pop() {
                return Ok(Verdict::Skip(format!("suppressed: {reason}")));
            }
            if step.is_win_back(&record.case) && !contact.marketing_consent.unwrap_or(!policy.win_back_needs_consent) {
                return Ok(Verdict::Skip("no_consent".into()));
            }
            let zone = contact.zone(policy);
            let last_contact = dossier.last_contact.get(&environment).copied();
            let earliest = policy.earliest(&zone, last_contact, self.now);
            if earliest > self.now {
                let too_soon = last_contact.is_some_and(|last| self.now < last + policy.min_gap);
                return Ok(Verdict::Wait(if too_soon { "min_gap" } else { "quiet_hours" }, earliest));
            }
        }
        if !self.fresh {
            let reader = dossier.customer.identity.preferred().filter(|user| !self.reviewed.to_read.contains(user));
            self.reviewed.to_read.extend(reader.cloned());
            // The longer that RevenueCat has been failing, the less often it is asked.
            return Ok(Verdict::Wait(
                "awaiting_read",
                self.now + (self.now.since(due_at) / 4).clamp(READ_WAIT.0, READ_WAIT.1),
            ));
        }
        if self.has_unapplied_facts(dossier)? {
            return Ok(Verdict::Wait("awaiting_events", self.now + Duration::from_secs(1)));
        }
        Ok(recipient.map_or_else(|reason| Verdict::Skip(reason.into()), Verdict::Send))
    }

    /// An event that is acknowledged and not yet applied may be the very payment that ends the case.
    fn has_unapplied_facts(&mut self, dossier: &Dossier) -> Result<bool> {
        const MOST_LOOKED_AT: usize = 2000;
        let mut rows = self.db.facts_after(self.applied, MOST_LOOKED_AT)?;
        let backlog = rows.len() == MOST_LOOKED_AT;
        let retries = self.db.due_retries(i64::MAX, MOST_LOOKED_AT)?;
        rows.extend(self.db.facts(retries)?);
        let own = dossier.customer.identity.aliases();
        Ok(backlog
            || rows
                .iter()
                .filter_map(|row| crate::json::fact(row).ok())
                .any(|fact| fact.parties().flatten().any(|user| own.contains(user))))
    }

    fn carry_out(
        &mut self,
        dossier: &mut Dossier,
        record: &mut CaseRecord,
        name: &str,
        channel: Channel,
        template: Option<String>,
        verdict: Verdict,
    ) -> Result<()> {
        let attempts =
            record.messages.extract_if(.., |message| message.step == name).next().map_or(0, |earlier| earlier.attempts);
        let mut message = Message {
            step: name.into(),
            channel,
            status: MessageStatus::Skipped,
            reason: None,
            attempts,
            at: self.now,
        };
        match verdict {
            Verdict::Skip(reason) => message.reason = Some(reason),
            Verdict::Wait(reason, until) => {
                (message.status, message.reason, message.at) = (MessageStatus::Waiting, Some(reason.into()), until);
                self.wake_at(Some(until));
            }
            Verdict::Send(recipient) => {
                message.status = match recipient {
                    _ if dossier.settings.config.recovery.dry_run || record.arm == Arm::DryRun => MessageStatus::DryRun,
                    Recipient::InApp => MessageStatus::Sent,
                    _ => MessageStatus::Sending,
                };
                if channel.interrupts() && template.is_some() {
                    dossier.last_contact.insert(record.case.purchase.environment, self.now);
                }
                if let (MessageStatus::Sending, Some(customer)) =
                    (message.status, dossier.customer.identity.preferred())
                {
                    message.attempts += 1;
                    self.wake_at(Some(self.now + SENDING_LIMIT));
                    let (id, case_id, case) = (message_id(&record.id, name), record.id.clone(), record.case.clone());
                    let (customer, contact, message) = (customer.clone(), self.contact(dossier)?, message.clone());
                    self.reviewed.dispatches.push(Dispatch {
                        id,
                        case_id,
                        case,
                        customer,
                        contact,
                        recipient,
                        template,
                        message,
                    });
                }
            }
        }
        record.messages.push(message);
        Ok(())
    }

    fn contact(&mut self, dossier: &Dossier) -> Result<Contact> {
        let contact = self.contact.take().map_or_else(|| dossier.contact(self.db), Ok)?;
        Ok(self.contact.insert(contact).clone())
    }

    fn wake_at(&mut self, at: Option<Time>) {
        self.next_at = self.next_at.into_iter().chain(at.filter(|&at| at > self.now)).min();
    }
}
