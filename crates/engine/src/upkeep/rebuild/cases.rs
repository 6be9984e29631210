//! Compares the cases that are stored for the report with those that each customer's history gives.

use steadycat_store::{CaseRow, CustomerId, Lock};

use super::Difference;
use crate::records::WorkingSet;
use crate::recovery::{CaseWrites, CustomerCases};
use crate::storage::queue;
use crate::{Result, Upkeep};

impl Upkeep<'_> {
    pub(super) fn store_cases(&self, id: CustomerId) -> Result<()> {
        self.database.write(Lock::State, |db| {
            let (mut state, mut writes) = (self.working_set(db)?, CaseWrites::default());
            for id in state.load_sound(&[id])? {
                writes.add_cases(&CustomerCases::of(&mut state, id)?)?;
                writes.reviewed.push((id, Some(state.now)));
            }
            writes.save(db)
        })
    }
}

pub(super) fn differing_cases(state: &mut WorkingSet<'_>, ids: &[CustomerId]) -> Result<Vec<(CustomerId, Difference)>> {
    let mut ids = state.load_sound(ids)?;
    ids.retain(|&id| state.customer(id).is_ok_and(|customer| customer.troubled));
    // The stored cases of a customer who awaits a review are known to be behind.
    let mut awaiting = state.db.jobs(queue::REVIEW, ids.iter().map(|id| id.0))?;
    awaiting.retain(|job| job.due_at <= Some(state.now.millis()));
    ids.retain(|id| awaiting.iter().all(|job| job.subject != id.0));
    let mut differing = Vec::new();
    for theirs in CustomerCases::of_all(state, &ids)? {
        for (stored, derived) in theirs.changes() {
            let subject = format!("case {}", stored.or(derived.as_ref()).map_or("", |row| &row.key));
            let (stored, derived) = (stored.map(summary), derived.as_ref().map(summary));
            differing.extend((stored != derived).then_some((theirs.id, Difference { subject, stored, derived })));
        }
    }
    Ok(differing)
}

/// What the report counts.
fn summary(row: &CaseRow) -> String {
    format!("{}, {}, {} cents", row.kind, row.standing, row.cents)
}
