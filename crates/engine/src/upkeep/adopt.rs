//! Puts a process's own settings in force for all.

use std::collections::{BTreeMap, BTreeSet};

use steadycat_core::{Campaign, CaseKind, Step, StepHistory, Time};
use steadycat_store::{Db, Lock, Page, Seq, SettingsRow};

use super::upgrade::request_crediting;
use crate::jobs::request_republishing;
use crate::settings::{Settings, Version};
use crate::storage::log::{LoggedFact, applied_after};
use crate::storage::{json, queue};
use crate::{Config, Error, Result, Upkeep};

const FACTS_AT_ONCE: usize = 4000;

impl Upkeep<'_> {
    /// Stores this process's settings as a new version, if they differ from the latest. With no settings file, those
    /// that are stored stay.
    pub fn adopt_settings(&self) -> Result<()> {
        let mut filed = Seq(0);
        // The first currency needs the reports of all earlier payments. Other work goes on between pages.
        while !self.database.write(Lock::State, |db| {
            let settings = self.settings(db)?;
            let Some(version) = self.next_version(db, &settings)? else { return Ok(true) };
            let is_first_currency = !settings.keeps_reports() && !version.config.currencies.is_empty();
            if is_first_currency && self.file_reports_after(db, &mut filed)? {
                return Ok(false);
            }
            self.store_version(db, &settings, &version).map(|()| true)
        })? {}
        self.database.snapshot(|db| self.settings(db))?;
        self.credit_after_upgrade()
    }

    /// Files the reports in a page of the applied facts. Returns whether more may be left.
    fn file_reports_after(&self, db: &mut Db, filed: &mut Seq) -> Result<bool> {
        let Page { rows, is_full } = applied_after(db, *filed, FACTS_AT_ONCE)?;
        // A damaged fact is left to `rebuild`.
        let mut facts: Vec<_> = rows.iter().flat_map(LoggedFact::decode).collect();
        facts.extend(LoggedFact::confirmations(db, &facts)?);
        let mut state = self.working_set(db)?;
        state.file_reports(&facts)?;
        state.save()?;
        *filed = rows.last().map_or(*filed, |last| last.seq);
        Ok(is_full)
    }

    fn next_version(&self, db: &mut Db, settings: &Settings) -> Result<Option<Version>> {
        let (own, latest, now) = (&self.own, &settings.latest, self.now());
        let mut config = match (own.local.without_file, settings.number) {
            // What format 1 ran with is only in a file, and is adopted once a process has that.
            (true, 0) if settings.are_inherited() => return Ok(None),
            (true, _) => Config { reread_every: own.reread_every, ..latest.config.clone() },
            (false, _) => own.clone(),
        };
        let edited: BTreeSet<_> =
            latest.edited.iter().copied().filter(|kind| !own.recovery.campaigns.contains_key(kind)).collect();
        let kept = latest.config.recovery.campaigns.iter().filter(|(kind, _)| edited.contains(kind));
        config.recovery.campaigns.extend(kept.map(|(&kind, campaign)| (kind, campaign.clone())));
        config.policy.review = latest.config.policy.review;
        for code in latest.config.currencies.keys().filter(|code| !config.currencies.contains_key(*code)) {
            let holders = db.count_holders(code)?;
            if holders > 0 && !own.local.retired.contains(code) {
                return Err(Error::CurrencyInUse { code: code.clone(), holders });
            }
        }
        let since = |code: &String| (code.clone(), latest.set_up_at.get(code).copied().unwrap_or(now));
        let steps = |(&kind, campaign)| (kind, step_histories(kind, campaign, latest, now));
        let version = Version {
            set_up_at: config.currencies.keys().map(since).collect(),
            steps: config.recovery.campaigns.iter().map(steps).collect(),
            config: Config { local: Default::default(), ..config },
            edited,
        };
        Ok(Some(version).filter(|version| settings.number == 0 || version != latest))
    }

    pub(super) fn store_version(&self, db: &mut Db, settings: &Settings, version: &Version) -> Result<()> {
        let (now, before) = (self.now().millis(), &settings.latest.config);
        let earliest = settings.currencies.0.last().map_or(now, |last| last.holds_from.millis() + 1);
        let row =
            SettingsRow { version: settings.number + 1, holds_from: now.max(earliest), value: json::encode(version) };
        db.add_settings(&row)?;
        let reaches_back =
            version.config.currencies.iter().any(|(code, it)| it.reaches_back(before.currencies.get(code)));
        if reaches_back || (settings.number == 0 && !settings.latest.set_up_at.is_empty()) {
            request_crediting(db)?;
        }
        // A stored answer lists every currency, and holds only under the policy that it was judged by.
        let has_other_currencies = version.config.currencies.keys().ne(before.currencies.keys());
        if settings.number == 0 || version.config.policy != before.policy || has_other_currencies {
            request_republishing(db, settings.number.max(1))?;
        }
        if version.config.recovery != before.recovery || version.config.policy != before.policy {
            db.hasten_jobs(queue::REVIEW, i64::MAX, now)?;
        }
        Ok(())
    }
}

/// Nothing that fell due before a step was added is ever sent.
pub(super) fn step_histories(
    kind: CaseKind,
    campaign: &Campaign,
    latest: &Version,
    now: Time,
) -> BTreeMap<String, StepHistory> {
    let history = |(name, step): (&str, &Step)| {
        let known = latest.steps.get(&kind).and_then(|steps| steps.get(name)).copied();
        let mut history = known.unwrap_or(StepHistory { added_at: now, retimed: None });
        let before = latest.config.recovery.campaigns.get(&kind).and_then(|campaign| campaign.step(name));
        if let Some(before) = before.filter(|before| before.after != step.after) {
            history.retimed = Some((now, before.after));
        }
        (name.to_owned(), history)
    };
    campaign.steps().map(history).collect()
}
