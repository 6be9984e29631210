//! One customer's cases as they stand now, with what is stored about each.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use sha2::{Digest, Sha256};
use steadycat_core::{Arm, Case, CaseStatus, Customer, Environment, EventId, Fact, Heard, Time, UserId, cases};
use steadycat_store::{CaseRow, Db, FactRow, Holder, Seq};

use super::{CaseRecord, Message, SWITCHES, Switches};
use crate::hashes::user_hash;
use crate::settings::Settings;
use crate::{Engine, Result, Source, json};

pub(crate) struct Dossier {
    pub customer: Customer,
    pub cases: Vec<CaseRecord>,
    /// Each webhook that names the customer: its place in the log, and when it was generated.
    pub(super) events: Vec<(Seq, Time)>,
    pub(super) switches: Switches,
    pub(super) settings: Arc<Settings>,
    /// When they were last interrupted in each environment, even about a case that is no longer derived.
    pub(super) last_contact: HashMap<Environment, Time>,
    stored: HashMap<String, CaseRow>,
    with_messages: BTreeSet<String>,
}

impl Dossier {
    pub fn of_user(engine: &Engine, db: &mut Db, user: &UserId) -> Result<Option<Self>> {
        db.holders([user.as_str()])?.into_values().next().map(|holder| Self::of(engine, db, holder)).transpose()
    }

    pub fn of(engine: &Engine, db: &mut Db, holder: Holder) -> Result<Self> {
        let (customer, holder): (Customer, _) = (json::state(&holder.customer.state)?, holder.into());
        let (events, switches, last_contact, stored, with_messages) = Default::default();
        let settings = engine.settings.read().clone();
        let mut dossier =
            Self { customer, cases: Vec::new(), events, switches, settings, last_contact, stored, with_messages };
        if !dossier.customer.troubled || dossier.customer.identity.is_erased() {
            return Ok(dossier);
        }
        dossier.settings = engine.settings(db)?;
        let (own, config) = (dossier.customer.identity.aliases().clone(), dossier.settings.config.clone());
        let history = history(db, &own)?;
        let heard = history.iter().map(|(row, id, fact)| {
            let imported = Source::of(row).is_history(fact);
            Heard { id, fact, received_at: Time::from_millis(row.received_at), imported }
        });
        let heard = heard.collect_vec();
        let about_them = history.iter().filter(|(row, _, fact)| {
            Source::of(row) != Source::Internal && fact.users.iter().any(|user| own.contains(user))
        });
        dossier.events = about_them.map(|(row, _, fact)| (row.seq, fact.at.unwrap_or(Time::EPOCH))).collect();

        let mut derived = Vec::new();
        for &environment in &config.policy.environments {
            if history.iter().any(|(.., fact)| fact.environment() == Some(environment)) {
                let holdings = engine.view(&holder, environment)?.holdings;
                derived.extend(cases(&heard, &own, &holdings, environment, config.recovery.lost_after, engine.now()));
            }
        }
        dossier.attach(db, derived, &own).map(|()| dossier)
    }

    fn attach(&mut self, db: &mut Db, derived: Vec<Case>, own: &BTreeSet<UserId>) -> Result<()> {
        let derived = derived.into_iter().map(|case| (identify(&case), case)).collect_vec();
        self.stored =
            db.cases_of(own.iter().map(UserId::as_str))?.into_iter().map(|row| (row.key.clone(), row)).collect();
        // After a transfer, another customer may have had a case under the same key.
        let elsewhere =
            db.cases(derived.iter().map(|((id, _), _)| id.as_str()).filter(|id| !self.stored.contains_key(*id)))?;
        self.stored.extend(elsewhere.into_iter().map(|row| (row.key.clone(), row)));
        self.switches = db.note(SWITCHES)?.map(|note| json::state(&note)).transpose()?.unwrap_or_default();

        let rows = db.messages(self.stored.keys().map(String::as_str))?;
        let mut messages = rows.into_iter().map(|row| (row.case_key.clone(), Message::of(row))).into_group_map();
        self.with_messages = messages.keys().cloned().collect();
        for (id, all) in &messages {
            let contacts = all.iter().filter(|it| {
                it.status.is_contact() && it.channel.interrupts() && it.step != super::review::CLOSED_NOTICE
            });
            for message in contacts {
                let last = self
                    .last_contact
                    .entry(self.stored[id].environment.parse().unwrap_or_default())
                    .or_insert(message.at);
                *last = message.at.max(*last);
            }
        }
        for ((id, hash), case) in derived {
            let arm =
                self.stored.get(&id).and_then(|row| row.arm.parse().ok()).unwrap_or_else(|| self.assign(&case, hash));
            let messages =
                messages.remove(&id).unwrap_or_default().into_iter().sorted_by_key(|message| message.at).collect();
            self.cases.push(CaseRecord { id, case, arm, messages });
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

    /// Stores the cases that have changed.
    pub fn save(&self, db: &mut Db) -> Result<()> {
        let changes = self.changes();
        super::census::count_cases(db, changes.iter().map(|(stored, derived)| (*stored, derived.as_ref())))?;
        let dropped = changes.iter().filter(|(_, derived)| derived.is_none()).filter_map(|&(stored, _)| stored);
        db.delete_cases(dropped.map(|row| row.key.as_str()))?;
        Ok(db.save_cases(&changes.into_iter().filter_map(|(_, derived)| derived).collect_vec())?)
    }

    /// Each row that differs, as stored and as derived. A case that later facts have explained away is kept only for
    /// its messages.
    pub fn changes(&self) -> Vec<(Option<&CaseRow>, Option<CaseRow>)> {
        let Some(alias) = self.customer.identity.preferred() else { return Vec::new() };
        let is_ours = |row: &CaseRow| {
            UserId::new(&row.alias).is_some_and(|user| self.customer.identity.aliases().contains(&user))
        };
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

fn history(db: &mut Db, own: &BTreeSet<UserId>) -> Result<Vec<(FactRow, EventId, Fact)>> {
    let seqs = db.mentions(own.iter().map(user_hash).unique())?;
    let facts = db
        .facts(seqs.into_iter().unique())?
        .into_iter()
        .map(|row| json::fact(&row).map(|fact| (EventId(row.event_id.clone()), fact, row)));
    facts
        .filter_ok(|(_, fact, _)| fact.parties().flatten().any(|user| own.contains(user)))
        .map_ok(|(id, fact, row)| (row, id, fact))
        .collect()
}
