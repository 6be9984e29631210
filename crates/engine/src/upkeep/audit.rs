//! The record of what operators have done.

use steadycat_core::Time;
use steadycat_store::{AuditRow, Lock};

use crate::storage::erasures::erasures;
use crate::{Result, Upkeep, storable};

pub type AuditEntry = AuditRow;

impl Upkeep<'_> {
    /// `subject` is the id of whatever was acted on. If that is a customer's, their erasure replaces it.
    pub fn audit(&self, actor: &str, action: &str, subject: Option<&str>, outcome: &str) -> Result<()> {
        self.database.write(Lock::KeyValues, |db| {
            let user = subject.and_then(steadycat_core::UserId::new);
            let erasure = erasures(db, &user)?.into_values().find(|it| it.returned_at.is_none());
            let subject = erasure.map(|it| it.alias).or(user.map(|user| user.to_string())).or(subject.map(storable));
            let (actor, action, outcome) = (actor.into(), action.into(), outcome.into());
            Ok(db.append_audit(&AuditRow { id: 0, at: Time::millis(self.now()), actor, action, subject, outcome })?)
        })
    }

    /// Newest first.
    pub fn audit_trail(&self, before: Option<i64>, limit: usize) -> Result<Vec<AuditEntry>> {
        Ok(self.database.read(|db| db.audit_before(before.unwrap_or(i64::MAX), limit))?)
    }
}
