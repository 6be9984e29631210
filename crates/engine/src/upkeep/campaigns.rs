//! Campaigns that operators edit. Each edit is a version of the settings, so that all processes follow it at once.

use std::collections::BTreeMap;

use steadycat_core::{Campaign, CaseKind, Step, Time};
use steadycat_store::{Db, Lock};

use super::adopt::step_histories;
use crate::settings::Version;
use crate::storage::{json, key_values};
use crate::{Result, Upkeep};

/// Who saved each version, by its number.
const AUTHORS: &str = "campaign_authors";

/// One kind's campaign, from a change until the next.
#[derive(Debug, Clone, PartialEq)]
pub struct CampaignVersion {
    /// That of the settings. Zero if the kind has never had a campaign.
    pub number: i64,
    pub since: Option<Time>,
    /// `None` if a settings file made the change.
    pub author: Option<String>,
    pub is_from_file: bool,
    /// `None` while it is off.
    pub campaign: Option<Campaign>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CampaignEdit {
    /// The version that the author saw, if it matters that nobody has saved another since.
    pub based_on: Option<i64>,
    pub author: String,
    pub holdout: f64,
    /// Each with its name, if it has been saved before. With none, the campaign is off.
    pub steps: Vec<(Option<String>, Step)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EditRefusal {
    InFile,
    Outdated,
}

impl Upkeep<'_> {
    /// Newest first, and never empty.
    pub fn campaign_versions(&self, kind: CaseKind) -> Result<Vec<CampaignVersion>> {
        self.database.snapshot(|db| versions(db, kind))
    }

    pub fn edit_campaign(&self, kind: CaseKind, edit: CampaignEdit) -> Result<Result<(), EditRefusal>> {
        self.database
            .write(Lock::State, |db| {
                let (settings, versions) = (self.settings(db)?, versions(db, kind)?);
                let (current, number) = (&versions[0], settings.number + 1);
                if current.is_from_file || settings.are_inherited() {
                    return Ok(Err(EditRefusal::InFile));
                }
                if edit.based_on.is_some_and(|seen| seen != current.number) {
                    return Ok(Err(EditRefusal::Outdated));
                }
                let mut version = settings.latest.clone();
                if edit.steps.is_empty() {
                    version.edited.remove(&kind);
                    version.steps.remove(&kind);
                    version.config.recovery.campaigns.remove(&kind);
                } else {
                    let campaign = Campaign::of_named(edit.holdout, name_steps(edit.steps, &versions, number));
                    version.edited.insert(kind);
                    version.steps.insert(kind, step_histories(kind, &campaign, &settings.latest, self.now()));
                    version.config.recovery.campaigns.insert(kind, campaign);
                }
                if version != settings.latest {
                    let mut authors: BTreeMap<i64, String> = key_values::read(db, AUTHORS)?;
                    authors.insert(number, edit.author);
                    db.set_value(AUTHORS, &json::encode(&authors))?;
                    self.store_version(db, &settings, &version)?;
                }
                Ok(Ok(()))
            })
            .and_then(|outcome| self.database.snapshot(|db| self.settings(db)).map(|_| outcome))
    }
}

/// A step keeps a name that any version has given it, so that no case gets it twice. Other steps get new ones.
fn name_steps(steps: Vec<(Option<String>, Step)>, versions: &[CampaignVersion], number: i64) -> Vec<(String, Step)> {
    let is_known = |name: &str| versions.iter().flat_map(|it| &it.campaign).any(|it| it.step(name).is_some());
    let mut named: Vec<(String, Step)> = Vec::new();
    for (place, (name, step)) in (1..).zip(steps) {
        let kept = name.filter(|name| is_known(name) && named.iter().all(|(taken, _)| taken != name));
        named.push((kept.unwrap_or_else(|| format!("step.{number}.{place}")), step));
    }
    named
}

fn versions(db: &mut Db, kind: CaseKind) -> Result<Vec<CampaignVersion>> {
    let mut authors: BTreeMap<i64, String> = key_values::read(db, AUTHORS)?;
    let never = CampaignVersion { number: 0, since: None, author: None, is_from_file: false, campaign: None };
    let mut versions = vec![never];
    for row in db.settings_after(0)? {
        let Version { mut config, edited, .. } = Version::decode(&row)?;
        let campaign = config.recovery.campaigns.remove(&kind);
        versions.push(CampaignVersion {
            number: row.version,
            since: Some(Time::from_millis(row.holds_from)),
            author: authors.remove(&row.version),
            is_from_file: campaign.is_some() && !edited.contains(&kind),
            campaign,
        });
    }
    versions
        .dedup_by(|later, earlier| (later.is_from_file, &later.campaign) == (earlier.is_from_file, &earlier.campaign));
    versions.reverse();
    Ok(versions)
}
