//! What operators have done.

use crate::driver::{row, values};
use crate::{Db, Result};

row! {
    pub struct AuditRow {
        pub id: i64,
        pub at: i64,
        pub actor: String,
        pub action: String,
        pub subject: Option<String>,
        pub outcome: String,
    }
}

impl Db {
    /// The row's `id` is not used: it gets the next one. Needs [`Lock::KeyValues`](crate::Lock::KeyValues).
    pub fn append_audit(&mut self, row: &AuditRow) -> Result<()> {
        self.execute(
            "INSERT INTO steadycat.audit (id, at, actor, action, subject, outcome)
             SELECT coalesce(max(id), 0) + 1, $1, $2, $3, $4, $5 FROM steadycat.audit",
            &values![row.at, &row.actor, &row.action, &row.subject, &row.outcome],
        )
    }

    /// Newest first.
    pub fn audit_before(&mut self, before: i64, limit: usize) -> Result<Vec<AuditRow>> {
        self.query(
            "SELECT id, at, actor, action, subject, outcome FROM steadycat.audit WHERE id < $1 ORDER BY id DESC LIMIT $2",
            &values![before, limit],
        )
    }
}
