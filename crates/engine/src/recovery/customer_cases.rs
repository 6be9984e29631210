//! One customer's cases as they stand now, with what is stored about each.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use sha2::{Digest, Sha256};
use steadycat_core::{Arm, Case, CaseStatus, Channel, Environment, Identity, Stage, Step, Time, UserId, cases};
use steadycat_store::{CaseRow, CustomerId, Db, MessageRow, Seq};

use super::{CLOSED_NOTICE, CaseRecord, Message, NextMessage};
use crate::records::WorkingSet;
use crate::settings::Settings;
use crate::storage::json;
use crate::storage::log::LoggedFact;
use crate::storage::prices::usual_price;
use crate::{Error, Result, Source, Suppressible, SuppressionKey};

pub(crate) struct CustomerCases {
    pub id: CustomerId,
    pub identity: Identity,
    pub cases: Vec<CaseRecord>,
    /// Each webhook that names the customer: its place in the log, and when it was generated.
    pub(super) events: Vec<(Seq, Time)>,
    /// When they were last interrupted in each environment, even about a case that is no longer derived.
    pub(super) last_contact: HashMap<Environment, Time>,
    settings: Arc<Settings>,
    stored: HashMap<String, CaseRow>,
    with_messages: BTreeSet<String>,
}

/// A case, with its id and the hash that assigns its arm.
type Derived = ((String, u64), Case);

/// The rows of several customers' cases.
struct Stored<'a> {
    by_alias: std::collections::HashMap<&'a str, Vec<&'a CaseRow>>,
    by_key: HashMap<&'a str, &'a CaseRow>,
    messages: std::collections::HashMap<&'a str, Vec<&'a MessageRow>>,
}

impl CustomerCases {
    pub fn of_user(state: &mut WorkingSet<'_>, user: &UserId) -> Result<Option<Self>> {
        state.find(user)?.map(|id| Self::of(state, id)).transpose()
    }

    pub fn of(state: &mut WorkingSet<'_>, id: CustomerId) -> Result<Self> {
        Ok(Self::of_all(state, &[id])?.remove(0))
    }

    /// The number of queries does not grow with that of customers.
    pub fn of_all(state: &mut WorkingSet<'_>, ids: &[CustomerId]) -> Result<Vec<Self>> {
        let mut troubled = Vec::new();
        for &id in ids {
            let customer = state.customer(id)?;
            troubled.extend((customer.troubled && !customer.identity.is_erased()).then_some(id));
        }
        let mut histories = histories(state.db, &troubled)?;
        let derive = |id: &CustomerId| Self::derive(state, *id, &histories.remove(id).unwrap_or_default());
        let all: Vec<(Self, Vec<Derived>)> = ids.iter().map(derive).try_collect()?;

        let is_troubled = |(theirs, _): &&(Self, _)| troubled.contains(&theirs.id);
        let aliases = all.iter().filter(is_troubled).flat_map(|(theirs, _)| theirs.identity.aliases());
        let mut rows = state.db.cases_of(aliases.map(UserId::as_str))?;
        // After a transfer, another customer may have had a case under the same key.
        let keys = all.iter().flat_map(|(_, derived)| derived).map(|((key, _), _)| key.as_str()).unique();
        let own_keys: BTreeSet<String> = rows.iter().map(|row| row.key.clone()).collect();
        rows.extend(state.db.cases(keys.filter(|key| !own_keys.contains(*key)))?);
        let messages = state.db.messages(rows.iter().map(|row| row.key.as_str()))?;
        let stored = Stored {
            by_alias: rows.iter().into_group_map_by(|row| row.alias.as_str()),
            by_key: rows.iter().map(|row| (row.key.as_str(), row)).collect(),
            messages: messages.iter().into_group_map_by(|row| row.case_key.as_str()),
        };
        let mut prices = HashMap::default();
        let complete = |(mut theirs, derived): (Self, _)| {
            theirs.attach(derived, &stored)?;
            theirs.estimate_risks(state.db, &mut prices).map(|()| theirs)
        };
        all.into_iter().map(complete).collect()
    }

    pub fn preferred_id(&self) -> Result<UserId> {
        self.identity.preferred().cloned().ok_or(Error::DamagedState)
    }

    /// The ids of their cases, stored or derived.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.stored.keys().chain(self.cases.iter().map(|record| &record.id))
    }

    fn derive(state: &mut WorkingSet<'_>, id: CustomerId, history: &[LoggedFact]) -> Result<(Self, Vec<Derived>)> {
        let (settings, now, identity) = (state.settings.clone(), state.now, state.customer(id)?.identity.clone());
        let (own, config) = (identity.aliases(), &settings.config);
        let history =
            history.iter().filter(|it| it.fact.parties().flatten().any(|user| own.contains(user))).collect_vec();
        let heard = history.iter().map(|logged| logged.heard()).collect_vec();
        let mut derived = Vec::new();
        for &environment in &config.policy.environments {
            if history.iter().any(|logged| logged.fact.environment() == Some(environment)) {
                let holdings = state.holder(id)?.holdings(environment, &config.policy, now);
                let cases = cases(&heard, own, &holdings, environment, config.recovery.lost_after, now);
                derived.extend(cases.into_iter().map(|case| (identify(&case), case)));
            }
        }
        let about_them = history
            .iter()
            .filter(|it| it.source != Source::Internal && it.fact.users.iter().any(|user| own.contains(user)));
        let events = about_them.map(|logged| (logged.seq, logged.fact.at.unwrap_or(Time::EPOCH))).collect();
        let (cases, last_contact, stored, with_messages) = Default::default();
        Ok((Self { id, identity, cases, events, last_contact, settings, stored, with_messages }, derived))
    }

    fn attach(&mut self, derived: Vec<Derived>, all: &Stored<'_>) -> Result<()> {
        let own = self.identity.aliases().iter().filter_map(|alias| all.by_alias.get(alias.as_str())).flatten();
        let elsewhere = derived.iter().filter_map(|((key, _), _)| all.by_key.get(key.as_str()));
        self.stored = own.chain(elsewhere).map(|&row| (row.key.clone(), row.clone())).collect();

        let mut messages: HashMap<&str, Vec<Message>> = HashMap::default();
        for (row, rows) in self.stored.values().filter_map(|row| Some((row, all.messages.get(row.key.as_str())?))) {
            let theirs: Vec<_> = rows.iter().map(|&row| Message::of(row.clone())).try_collect()?;
            let contacts = theirs
                .iter()
                .filter(|it| it.status.is_contact() && it.channel.interrupts() && it.step != CLOSED_NOTICE);
            if let Some(at) = contacts.map(|message| message.at).max() {
                let last = self.last_contact.entry(json::parse(&row.environment)?).or_insert(at);
                *last = at.max(*last);
            }
            self.with_messages.insert(row.key.clone());
            messages.insert(&row.key, theirs);
        }
        for ((id, hash), case) in derived {
            let arm = self.stored.get(&id).map_or_else(|| Ok(self.assign(&case, hash)), |row| json::parse(&row.arm))?;
            let messages =
                messages.remove(id.as_str()).into_iter().flatten().sorted_by_key(|message| message.at).collect_vec();
            self.cases.push(CaseRecord { id, case, arm, messages, next: None });
        }
        Ok(())
    }

    /// Their cases, each with the message that is to come next.
    pub fn into_told(mut self, db: &mut Db) -> Result<Vec<CaseRecord>> {
        let mut cases = std::mem::take(&mut self.cases);
        if cases.iter().any(|record| record.case.is_open()) {
            let contact = self.contact(db)?;
            let address = contact.email.as_ref().map(|address| address.to_lowercase());
            let [as_customer, by_email] =
                [self.suppression_keys(), Vec::from_iter(address.as_deref().map(|it| Suppressible::Email(it).key()))]
                    .map(|keys| db.suppressions(keys.iter().map(|key| key.0.as_str())).map(|rows| !rows.is_empty()));
            let (as_customer, by_email, policy) = (as_customer?, by_email?, &self.settings.config.recovery.policy);
            let refuses_win_back = !contact.marketing_consent.unwrap_or(!policy.win_back_needs_consent);
            let is_barred = |step: &Step, case: &Case| {
                let is_unwanted = as_customer || (refuses_win_back && step.is_win_back(case));
                (step.channel.interrupts() && is_unwanted) || (step.channel == Channel::Email && by_email)
            };
            cases.iter_mut().for_each(|record| record.next = self.next_message(record, is_barred));
        }
        Ok(cases)
    }

    pub(super) fn suppression_keys(&self) -> Vec<SuppressionKey> {
        self.identity.aliases().iter().map(|alias| Suppressible::Customer(alias).key()).collect()
    }

    /// `is_barred` is given the case as it will stand when the step falls due.
    fn next_message(&self, record: &CaseRecord, is_barred: impl Fn(&Step, &Case) -> bool) -> Option<NextMessage> {
        let CaseRecord { case, arm, messages, .. } = record;
        let gets_messages = case.is_open() && matches!(arm, Arm::Treated | Arm::DryRun);
        let campaign = self.settings.config.recovery.campaigns.get(&case.kind).filter(|_| gets_messages)?;
        let stage_at =
            |time: Time| if case.access_ends.is_some_and(|end| end <= time) { Stage::Lapsed } else { case.stage };
        let unsent = campaign.schedule(case).filter(|(name, ..)| messages.iter().all(|it| it.step != *name));
        let allowed = unsent.filter(|&(_, step, at)| !is_barred(step, &Case { stage: stage_at(at), ..case.clone() }));
        let (_, step, due_at) = allowed.min_by_key(|&(.., at)| at)?;
        Some(NextMessage { channel: step.channel, template: step.template(case.kind, stage_at(due_at)), due_at })
    }

    /// Someone on a trial has paid nothing yet, so what others pay stands in. A case keeps its first estimate.
    fn estimate_risks(&mut self, db: &mut Db, prices: &mut HashMap<String, i64>) -> Result<()> {
        for CaseRecord { id, case, .. } in self.cases.iter_mut().filter(|it| it.case.at_risk_usd_micros == 0) {
            let stored: Option<Case> = self.stored.get(id).map(|row| json::decode(&row.state)).transpose()?;
            case.at_risk_usd_micros = match (stored.filter(|stored| stored.at_risk_is_estimate), &case.product) {
                (Some(stored), _) => stored.at_risk_usd_micros,
                (None, Some(product)) if case.is_open() => match prices.get(product) {
                    Some(&price) => price,
                    None => *prices.entry(product.clone()).or_insert(usual_price(db, product)?),
                },
                _ => 0,
            };
            case.at_risk_is_estimate = case.at_risk_usd_micros > 0;
        }
        Ok(())
    }

    fn assign(&self, case: &Case, hash: u64) -> Arm {
        let recovery = &self.settings.config.recovery;
        let steps = self.settings.latest.steps.get(&case.kind);
        let switched_on = steps.and_then(|steps| steps.values().map(|step| step.added_at).min());
        match recovery
            .campaigns
            .get(&case.kind)
            .filter(|_| case.live && switched_on.is_some_and(|at| at <= case.heard_at))
        {
            None => Arm::Unassigned,
            Some(_) if recovery.dry_run => Arm::DryRun,
            Some(campaign) => Arm::assign(hash, campaign.holdout),
        }
    }

    /// Each row that differs, as stored and as derived. A case that later facts have explained away is kept only for
    /// its messages.
    pub fn changes(&self) -> Vec<(Option<&CaseRow>, Option<CaseRow>)> {
        let Some(alias) = self.identity.preferred() else { return Vec::new() };
        let is_ours =
            |row: &CaseRow| UserId::new(&row.alias).is_some_and(|user| self.identity.aliases().contains(&user));
        let mut rows = Vec::new();
        for CaseRecord { id, case, arm, .. } in &self.cases {
            let stored = self.stored.get(id);
            let holdout =
                self.settings.config.recovery.campaigns.get(&case.kind).map_or(0.0, |campaign| campaign.holdout);
            let recovered_at = case.closed_at().filter(|_| case.status() == CaseStatus::Recovered);
            let row = CaseRow {
                key: id.clone(),
                alias: alias.to_string(),
                environment: case.purchase.environment.to_string(),
                kind: case.kind.to_string(),
                standing: if case.is_open() { case.stage.to_string() } else { case.status().to_string() },
                arm: arm.to_string(),
                holdout_ppm: stored.map_or((holdout * 1e6).round() as i64, |row| row.holdout_ppm),
                opened_at: case.opened_at().millis(),
                recovered_after: recovered_at.map(|at| at.millis() - case.opened_at().millis()),
                cents: if case.is_open() { case.at_risk_usd_micros } else { case.recovered_usd_micros } / 10_000,
                state: json::encode(case),
            };
            if stored.is_none_or(|stored| *stored != row && (is_ours(stored) || stored.opened_at < row.opened_at)) {
                rows.push(row);
            }
        }
        let gone =
            self.stored.values().filter(|row| is_ours(row) && self.cases.iter().all(|record| record.id != row.key));
        let (kept, dropped): (Vec<_>, Vec<_>) = gone.partition(|row| self.with_messages.contains(&row.key));
        let closed = CaseStatus::Closed.to_string();
        let kept = kept.into_iter().filter(|row| row.standing != closed);
        rows.extend(kept.map(|row| CaseRow {
            standing: closed.clone(),
            recovered_after: None,
            cents: 0,
            ..row.clone()
        }));
        let changed = rows.into_iter().map(|row| (self.stored.get(&row.key), Some(row)));
        changed.chain(dropped.into_iter().map(|row| (Some(row), None))).collect()
    }
}

/// A case's id, and the hash that assigns its arm.
fn identify(case: &Case) -> (String, u64) {
    let digest = Sha256::digest(case.key());
    (
        format!("case_{}", hex::encode(&digest[..12])),
        u64::from_le_bytes(*digest.last_chunk().expect("a digest has 32 bytes")),
    )
}

/// With the latest repeat of each read.
fn histories(db: &mut Db, ids: &[CustomerId]) -> Result<HashMap<CustomerId, Vec<LoggedFact>>> {
    let mentions = db.mentions(ids.iter().copied())?;
    let mut facts = LoggedFact::decode_all(&db.facts(mentions.iter().map(|&(_, seq)| seq).sorted_unstable().dedup())?)?;
    facts.extend(LoggedFact::confirmations(db, &facts)?);
    let customers = mentions.into_iter().map(|(id, seq)| (seq, id)).into_group_map();
    let mut histories: HashMap<_, Vec<_>> = HashMap::default();
    for logged in facts {
        let named = &customers[&logged.seq];
        for (id, logged) in named.iter().zip(std::iter::repeat_n(logged, named.len())) {
            histories.entry(*id).or_default().push(logged);
        }
    }
    Ok(histories)
}
