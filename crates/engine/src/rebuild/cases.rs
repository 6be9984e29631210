//! Compares the cases that are stored for the report with those that each customer's history gives.

use itertools::Itertools;
use steadycat_store::{CaseRow, CustomerId, Db, Lock};

use super::{Difference, Rebuilt, Repair};
use crate::recovery::Dossier;
use crate::{Engine, Result};

impl Engine {
    pub(super) fn check_cases(&self, repair: Repair, report: &mut Rebuilt) -> Result<()> {
        self.in_pages_of_customers(report, |ids, report| {
            let differing = self.store.snapshot(|db| self.differing_cases(db, ids))?;
            if repair != Repair::No && !differing.is_empty() {
                self.store.write(Lock::State, |db| {
                    for (id, holder) in db.holders_by_id(differing.iter().map(|&(id, _)| id).dedup())? {
                        Dossier::of(self, db, holder)?.save(db)?;
                        db.request_reviews([(id, self.now().millis())])?;
                    }
                    Result::<_>::Ok(())
                })?;
            }
            differing.into_iter().for_each(|(_, difference)| report.differ(difference));
            Ok(())
        })
    }

    fn differing_cases(&self, db: &mut Db, ids: &[CustomerId]) -> Result<Vec<(CustomerId, Difference)>> {
        let mut differing = Vec::new();
        let mut dossiers = Vec::new();
        for (id, holder) in db.holders_by_id(ids.iter().copied())?.into_iter().sorted_by_key(|&(id, _)| id) {
            dossiers.push((id, Dossier::of(self, db, holder)?));
        }
        // The stored cases of a customer who awaits a review are known to be behind.
        let now = self.now().millis();
        let awaiting =
            db.review_times(ids.iter().copied())?.into_iter().filter(|&(_, due_at)| due_at <= now).collect_vec();
        for (id, dossier) in dossiers.iter().filter(|(id, _)| awaiting.iter().all(|(other, _)| other != id)) {
            for (stored, derived) in dossier.changes() {
                let key = stored.or(derived.as_ref()).map_or("", |row| &row.key);
                let subject = format!("case {key}");
                let (stored, derived) = (stored.map(summary), derived.as_ref().map(summary));
                differing.extend((stored != derived).then_some((*id, Difference { subject, stored, derived })));
            }
        }
        Ok(differing)
    }
}

/// What the report counts.
fn summary(row: &CaseRow) -> String {
    format!("{}, {}, {} cents", row.kind, row.standing, row.cents)
}
