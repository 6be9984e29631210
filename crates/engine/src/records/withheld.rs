//! The rows that list payments whose credits are withheld.

use std::collections::BTreeMap;

use itertools::Itertools;
use steadycat_core::{Award, Payment, Withheld};
use steadycat_store::{Db, WithheldCount, WithheldRow};

use crate::settings::Settings;
use crate::storage::hashes::event_key;
use crate::{Flag, Result};

/// The rows that one transaction's crediting concerns, as stored and as they should be.
#[derive(Default)]
pub(crate) struct WithheldChanges {
    stored: BTreeMap<String, WithheldRow>,
    right: BTreeMap<String, WithheldRow>,
}

impl WithheldChanges {
    /// Starts afresh with the payments under these keys.
    pub fn load<'a>(&mut self, db: &mut Db, keys: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
        keys.clone().for_each(|key| _ = self.right.remove(key));
        let rows = if db.has_withheld()? { db.withheld(keys.map(String::as_str).unique())? } else { Vec::new() };
        self.stored.extend(rows.into_iter().map(|row| (row.key.clone(), row)));
        Ok(())
    }

    pub fn note<'a>(&mut self, awards: impl Iterator<Item = (&'a Payment<'a>, &'a Award)>) {
        for (payment, award, reason) in awards.filter_map(|(payment, award)| Some((payment, award, award.withheld?))) {
            let row = WithheldRow {
                key: award.key.clone(),
                alias: payment.payer.to_string(),
                environment: payment.lead.purchase.environment.to_string(),
                product: payment.terms().product.clone().unwrap_or_default(),
                reason: reason.to_string(),
                source: payment.proof.source.0.clone(),
                charged_at: payment.charged_at.millis(),
            };
            self.right.insert(award.key.clone(), row);
        }
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        let (flag, source) = (Flag::Uncredited.into(), |row: &WithheldRow| event_key(&row.source));
        let outdated = self.stored.values().filter(|row| self.right.get(&row.key) != Some(row)).collect_vec();
        outdated.iter().try_for_each(|row| db.delete_flag(&source(row), flag))?;
        db.delete_withheld(outdated.iter().map(|row| row.key.as_str()))?;

        let new = self.right.into_values().filter(|row| self.stored.get(&row.key) != Some(row)).collect_vec();
        let flagged = new.iter().filter(|row| is_unmapped(&row.reason)).map(source).unique().collect_vec();
        db.add_flags(flagged.iter().map(|key| (key, flag)))?;
        Ok(db.add_withheld(&new)?)
    }
}

pub(crate) fn is_unmapped(reason: &str) -> bool {
    reason == <&str>::from(Withheld::Unmapped)
}

/// By environment, product and reason, less the products that have since been declared to grant nothing.
pub(crate) fn count_withheld(db: &mut Db, settings: &Settings) -> Result<Vec<WithheldCount>> {
    Ok(db.count_withheld()?.into_iter().filter(|count| !settings.config.no_credits.contains(&count.product)).collect())
}
