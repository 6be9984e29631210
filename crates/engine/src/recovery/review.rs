//! Decides what to send. A message is claimed in the transaction that checks it, and only then handed to a channel.

use std::time::Duration;

use foldhash::HashSet;
use itertools::Itertools;
use steadycat_core::{
    Arm, Channel, Circumstances, Environment, Interruption, MessageStatus, Step, StepHistory, Time, UserId, Verdict,
};
use steadycat_store::{CustomerId, Db};

use super::{
    CLOSED_NOTICE, CaseRecord, CaseWrites, Contact, CustomerCases, Dispatch, Draft, Message, Reach, Recipient,
    SWITCHES, Switches, message_id,
};
use crate::records::WorkingSet;
use crate::storage::log::{LoggedFact, applied_through, awaiting_retry};
use crate::storage::restores::restored_at;
use crate::storage::{key_values, queue};
use crate::{Config, Error, Recovery, Result};

/// Few enough that a review never keeps events from being applied for long.
const CUSTOMERS_AT_ONCE: usize = 128;
/// A review ends once it has this many messages and reads for its caller.
const TASKS_AT_ONCE: usize = 32;
/// Far longer than a send can take. A message that is still being sent by then has lost its process.
const SENDING_LIMIT: Duration = Duration::from_mins(2);
const DAMAGED_RECHECK: Duration = Duration::from_mins(10);
/// With more facts than this waiting, any customer may have one.
const MOST_UNAPPLIED: usize = 2000;

#[derive(Debug, Default)]
pub struct Reviewed {
    pub customers: usize,
    pub dispatches: Vec<Dispatch>,
    /// Those with a message that waits only for a fresh read of RevenueCat, and then for [`Recovery::review_after_read`].
    pub to_read: Vec<UserId>,
}

impl Recovery<'_> {
    /// Reviews some of the customers who are due.
    pub fn review_due(&self, reach: &dyn Reach) -> Result<Reviewed> {
        let due = |db: &mut Db| {
            let jobs = db.due_jobs(queue::REVIEW, 0, self.now().millis(), CUSTOMERS_AT_ONCE)?;
            Ok(jobs.iter().map(|job| CustomerId(job.subject)).collect_vec())
        };
        if self.database.read(due)?.is_empty() {
            return Ok(Reviewed::default());
        }
        self.review(due, reach, self.own.reread_every.is_none())
    }

    pub fn review_after_read(&self, user: &UserId, reach: &dyn Reach) -> Result<Reviewed> {
        self.review(|db| Ok(db.customer_ids([user.as_str()])?.into_iter().map(|(_, id)| id).collect()), reach, true)
    }

    fn review(
        &self,
        choose: impl Fn(&mut Db) -> steadycat_store::Result<Vec<CustomerId>>,
        reach: &dyn Reach,
        is_fresh: bool,
    ) -> Result<Reviewed> {
        let prepare = |db: &mut Db| {
            let (ids, is_paused) = (choose(db)?, key_values::read::<Switches>(db, SWITCHES)?.paused);
            let (state, (writes, reviewed, next_at, contact, awaiting)) = (self.working_set(db)?, Default::default());
            let (own, restored_at) = (&self.own, restored_at(state.db)?);
            Review { state, own, reach, is_fresh, is_paused, restored_at, writes, reviewed, next_at, contact, awaiting }
                .run(&ids)
        };
        self.database.update(prepare, |db, (writes, reviewed)| writes.save(db).map(|()| reviewed))
    }
}

struct Review<'a> {
    state: WorkingSet<'a>,
    own: &'a Config,
    reach: &'a dyn Reach,
    is_fresh: bool,
    is_paused: bool,
    restored_at: Option<Time>,
    writes: CaseWrites,
    reviewed: Reviewed,
    /// These two are of the customer at hand.
    next_at: Option<Time>,
    contact: Option<Contact>,
    awaiting: Option<Awaiting>,
}

/// Whom the facts name that are stored and not yet applied.
enum Awaiting {
    These(HashSet<UserId>),
    Anyone,
}

/// One step of one case, and what is to become of it.
struct Decision<'a> {
    step: &'a str,
    channel: Channel,
    /// `None` if it is not to be sent, or is the notice that a case is over.
    draft: Option<Draft>,
    verdict: Verdict,
    /// The error is why there is none.
    recipient: Result<Recipient, &'static str>,
}

impl Review<'_> {
    fn run(mut self, ids: &[CustomerId]) -> Result<(CaseWrites, Reviewed)> {
        let mut keys_taken = HashSet::default();
        for mut theirs in self.load(ids)? {
            // After a transfer two customers can share a case. The second stays due, and sees what the first did.
            if theirs.keys().any(|key| keys_taken.contains(key)) {
                continue;
            }
            keys_taken.extend(theirs.keys().cloned());
            self.writes.add_cases(&theirs)?;
            (self.next_at, self.contact) = (None, None);
            for mut record in std::mem::take(&mut theirs.cases) {
                self.case(&mut theirs, &mut record)?;
            }
            self.writes.reviewed.push((theirs.id, self.next_at));
            if self.reviewed.dispatches.len() + self.reviewed.to_read.len() >= TASKS_AT_ONCE {
                break;
            }
        }
        self.reviewed.customers = self.writes.reviewed.len();
        Ok((self.writes, self.reviewed))
    }

    /// Also ends the jobs of those who are merged away, and puts off those of the damaged.
    fn load(&mut self, ids: &[CustomerId]) -> Result<Vec<CustomerCases>> {
        let is_damage = |error: &Error| matches!(error, Error::DamagedState | Error::DamagedFact { .. });
        let (mut sound, later) = (self.state.load_sound(ids)?, self.state.now + DAMAGED_RECHECK);
        let others = ids.iter().filter(|id| !sound.contains(id));
        self.writes.reviewed.extend(others.map(|&id| (id, self.state.is_damaged(id).then_some(later))));
        match CustomerCases::of_all(&mut self.state, &sound) {
            Err(error) if is_damage(&error) => {}
            result => return result,
        }
        let damaged =
            sound.extract_if(.., |id| CustomerCases::of(&mut self.state, *id).is_err_and(|error| is_damage(&error)));
        self.writes.reviewed.extend(damaged.map(|id| (id, Some(later))));
        CustomerCases::of_all(&mut self.state, &sound)
    }

    fn case(&mut self, theirs: &mut CustomerCases, record: &mut CaseRecord) -> Result<()> {
        let (before, now) = (record.messages.clone(), self.state.now);
        self.wake_at(record.case.review_at);
        for message in record.messages.iter_mut().filter(|message| message.status == MessageStatus::Sending) {
            if now < message.at + SENDING_LIMIT {
                self.wake_at(Some(message.at + SENDING_LIMIT));
            } else {
                let status =
                    if message.channel == Channel::Webhook { MessageStatus::Retrying } else { MessageStatus::Unknown };
                (message.status, message.reason) = (status, Some("the server stopped while sending".into()));
            }
        }
        if record.case.is_open() {
            self.open_case(theirs, record)?
        } else {
            self.finished_case(theirs, record)?
        }
        self.writes.add_messages(&record.id, &record.case, &before, &record.messages, now);
        Ok(())
    }

    fn open_case(&mut self, theirs: &mut CustomerCases, record: &mut CaseRecord) -> Result<()> {
        let settings = self.state.settings.clone();
        let recovery = &settings.config.recovery;
        let campaign = recovery.campaigns.get(&record.case.kind);
        let is_removed = |name: &str| name != CLOSED_NOTICE && campaign.is_none_or(|it| it.step(name).is_none());
        for message in record.messages.iter_mut().filter(|it| !it.status.is_settled() && is_removed(&it.step)) {
            message.skip("step_removed", self.state.now);
        }
        let Some(campaign) = campaign.filter(|_| record.arm != Arm::Unassigned) else { return Ok(()) };
        let is_settled =
            |name: &str| record.messages.iter().any(|message| message.step == name && message.status.is_settled());
        let history = |name: &str| {
            let known = settings.latest.steps.get(&record.case.kind).and_then(|steps| steps.get(name));
            known.copied().unwrap_or(StepHistory { added_at: Time::MAX, retimed: None })
        };
        let last_sent = |channel| {
            record.messages.iter().filter(|it| it.channel == channel && it.status.is_contact()).map(|it| it.at).max()
        };
        let plan =
            campaign.plan(&record.case, is_settled, history, last_sent, recovery.policy.max_lateness, self.state.now);
        self.wake_at(plan.next_at);
        for (name, step, reason) in plan.skipped {
            let (verdict, recipient) = (Verdict::Skip(reason.into()), Err(reason));
            self.carry_out(
                theirs,
                record,
                Decision { step: name, channel: step.channel, draft: None, verdict, recipient },
            )?;
        }
        for (name, step, due_at) in plan.due {
            if !self.is_backing_off(record, name) {
                let decision = self.decide(theirs, record, name, step, due_at)?;
                self.carry_out(theirs, record, decision)?;
            }
        }
        Ok(())
    }

    fn finished_case(&mut self, theirs: &mut CustomerCases, record: &mut CaseRecord) -> Result<()> {
        let now = self.state.now;
        let may_have_arrived = |message: &Message| message.attempts > 0 && message.status != MessageStatus::DryRun;
        let told =
            record.messages.iter().any(|message| message.channel == Channel::Webhook && may_have_arrived(message));
        for message in
            record.messages.iter_mut().filter(|message| !message.status.is_settled() && message.step != CLOSED_NOTICE)
        {
            message.skip("case_over", now);
        }
        let noticed =
            record.messages.iter().any(|message| message.step == CLOSED_NOTICE && message.status.is_settled());
        if !told || noticed || self.is_backing_off(record, CLOSED_NOTICE) {
            return Ok(());
        }
        // It says nothing that a read or a later event could make wrong.
        let circumstances = Circumstances {
            arm: record.arm,
            due_at: now,
            may_have_gone: false,
            is_paused: self.is_paused,
            channel_is_busy: self.reach.is_busy(Channel::Webhook),
            process_has_step: !self.own.local.without_file,
            interruption: None,
            is_fresh: true,
            has_unapplied_facts: false,
        };
        let (channel, verdict) =
            (Channel::Webhook, circumstances.verdict(&self.state.settings.config.recovery.policy, now));
        let recipient = self.reach.recipient(channel, Environment::Production, &Contact::default());
        self.carry_out(theirs, record, Decision { step: CLOSED_NOTICE, channel, draft: None, verdict, recipient })
    }

    fn is_backing_off(&mut self, record: &CaseRecord, name: &str) -> bool {
        let retry =
            record.messages.iter().find(|message| message.step == name && message.status == MessageStatus::Retrying);
        let until = retry.map(|message| message.at).filter(|&at| at > self.state.now);
        self.wake_at(until);
        until.is_some()
    }

    fn decide<'s>(
        &mut self,
        theirs: &CustomerCases,
        CaseRecord { case, arm, .. }: &CaseRecord,
        name: &'s str,
        step: &Step,
        due_at: Time,
    ) -> Result<Decision<'s>> {
        let (settings, environment, contact) =
            (self.state.settings.clone(), case.purchase.environment, self.contact(theirs)?);
        let (policy, recipient) =
            (&settings.config.recovery.policy, self.reach.recipient(step.channel, environment, &contact));
        let mut interruption = None;
        if step.channel.interrupts() {
            let mut keys = theirs.suppression_keys();
            keys.extend(recipient.as_ref().ok().and_then(Recipient::suppression_key));
            interruption = Some(Interruption {
                suppression: self
                    .state
                    .db
                    .suppressions(keys.iter().map(|key| key.0.as_str()))?
                    .pop()
                    .map(|it| it.reason),
                is_win_back: step.is_win_back(case),
                marketing_consent: contact.marketing_consent,
                zone: contact.zone(policy),
                last_contact: theirs.last_contact.get(&environment).copied(),
            });
        }
        let process_has_step = if settings.latest.edited.contains(&case.kind) {
            self.reach.is_set_up_for(step) && (step.channel == Channel::InApp || !self.own.local.without_file)
        } else {
            let own_step = self.own.recovery.campaigns.get(&case.kind).and_then(|campaign| campaign.step(name));
            own_step.is_some_and(|own| own.template == step.template)
        };
        let circumstances = Circumstances {
            arm: *arm,
            due_at,
            may_have_gone: self.restored_at.is_some_and(|at| step.may_have_gone_before(at, case)),
            is_paused: self.is_paused,
            channel_is_busy: self.reach.is_busy(step.channel),
            process_has_step,
            interruption,
            is_fresh: self.is_fresh,
            has_unapplied_facts: self.is_fresh && self.has_unapplied_facts(theirs)?,
        };
        let verdict = circumstances.verdict(policy, self.state.now);
        let draft = Draft { case: case.clone(), customer: theirs.preferred_id()?, contact, step: step.clone() };
        Ok(Decision { step: name, channel: step.channel, draft: Some(draft), verdict, recipient })
    }

    fn has_unapplied_facts(&mut self, theirs: &CustomerCases) -> Result<bool> {
        if self.awaiting.is_none() {
            let applied = applied_through(self.state.db)?;
            let (new, retries) =
                (self.state.db.facts_after(applied, MOST_UNAPPLIED)?, awaiting_retry(self.state.db, MOST_UNAPPLIED)?);
            let facts = new.rows.iter().chain(&retries).flat_map(LoggedFact::decode);
            self.awaiting = Some(match !new.is_full && retries.len() < MOST_UNAPPLIED {
                true => {
                    Awaiting::These(facts.flat_map(|it| it.fact.parties().flatten().cloned().collect_vec()).collect())
                }
                false => Awaiting::Anyone,
            });
        }
        let Some(Awaiting::These(named)) = &self.awaiting else { return Ok(true) };
        Ok(theirs.identity.aliases().iter().any(|alias| named.contains(alias)))
    }

    fn carry_out(&mut self, theirs: &mut CustomerCases, record: &mut CaseRecord, decision: Decision<'_>) -> Result<()> {
        let (Decision { step, channel, draft, verdict, recipient }, now) = (decision, self.state.now);
        let attempts =
            record.messages.extract_if(.., |message| message.step == step).next().map_or(0, |it| it.attempts);
        let subject = draft.as_ref().map(|draft| self.reach.subject(draft)).transpose();
        let recipient = recipient.and_then(|recipient| subject.as_ref().map(|_| recipient).map_err(|&reason| reason));
        let (template, subject) = (draft.as_ref().map(Draft::template), subject.ok().flatten());
        let message = |status, reason: Option<&str>, at| Message {
            step: step.into(),
            channel,
            status,
            reason: reason.map(Into::into),
            attempts,
            at,
            template: template.clone(),
            subject: subject.clone(),
        };
        let customer = theirs.preferred_id()?;
        let message = match (verdict, recipient) {
            (Verdict::Skip(reason), _) => message(MessageStatus::Skipped, Some(&reason), now),
            (Verdict::Send, Err(reason)) => message(MessageStatus::Skipped, Some(reason), now),
            (Verdict::Wait(reason, until), _) => message(MessageStatus::Waiting, Some(reason), until),
            (Verdict::AwaitRead(until), _) => {
                if !self.reviewed.to_read.contains(&customer) {
                    self.reviewed.to_read.push(customer);
                }
                message(MessageStatus::Waiting, Some("awaiting_read"), until)
            }
            (Verdict::Send, Ok(recipient)) => {
                if channel.interrupts() && draft.is_some() {
                    theirs.last_contact.insert(record.case.purchase.environment, now);
                }
                if self.state.settings.config.recovery.dry_run || record.arm == Arm::DryRun {
                    message(MessageStatus::DryRun, None, now)
                } else if recipient == Recipient::InApp {
                    message(MessageStatus::Sent, None, now)
                } else {
                    let claimed = Message { attempts: attempts + 1, ..message(MessageStatus::Sending, None, now) };
                    let (id, case_id, case) = (message_id(&record.id, step), record.id.clone(), record.case.clone());
                    let (contact, message) = (self.contact(theirs)?, claimed.clone());
                    self.reviewed.dispatches.push(Dispatch {
                        id,
                        case_id,
                        case,
                        customer,
                        contact,
                        recipient,
                        step: draft.map(|draft| draft.step),
                        message,
                    });
                    self.wake_at(Some(now + SENDING_LIMIT));
                    claimed
                }
            }
        };
        self.wake_at(Some(message.at));
        record.messages.push(message);
        Ok(())
    }

    fn contact(&mut self, theirs: &CustomerCases) -> Result<Contact> {
        let contact = self.contact.take().map_or_else(|| theirs.contact(self.state.db), Ok)?;
        Ok(self.contact.insert(contact).clone())
    }

    /// A time that has come is ignored.
    fn wake_at(&mut self, at: Option<Time>) {
        self.next_at = self.next_at.into_iter().chain(at.filter(|&at| at > self.state.now)).min();
    }
}
