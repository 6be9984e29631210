//! The cases and messages that one transaction has worked out, ready to be saved.

use steadycat_core::{Case, CaseStatus, Time, UserId};
use steadycat_store::{CaseRow, CustomerId, Db, MessageRow};

use super::counts::{CaseCounts, is_open};
use super::{CustomerCases, Message};
use crate::Result;
use crate::storage::queue;

#[derive(Default)]
#[must_use]
pub(crate) struct CaseWrites {
    cases: Vec<CaseRow>,
    dropped: Vec<String>,
    messages: Vec<MessageRow>,
    counts: CaseCounts,
    /// Those whose job is done, each with when their next review is.
    pub reviewed: Vec<(CustomerId, Option<Time>)>,
}

impl CaseWrites {
    /// Those that have changed.
    pub fn add_cases(&mut self, theirs: &CustomerCases) -> Result<()> {
        for (stored, derived) in theirs.changes() {
            self.counts.count_case(stored, derived.as_ref())?;
            match derived {
                Some(row) => self.cases.push(row),
                None => self.dropped.extend(stored.map(|row| row.key.clone())),
            }
        }
        Ok(())
    }

    /// `before` is all of the case's messages, and `after` has at least those that changed.
    pub fn add_messages(&mut self, case_id: &str, case: &Case, before: &[Message], after: &[Message], now: Time) {
        self.counts.count_messages(case, before, after, now);
        self.messages.extend(after.iter().filter(|message| !before.contains(message)).map(|it| it.row(case_id)));
    }

    /// The cases stay so that the experiment's arms keep their sizes, and their messages so that none is sent again.
    pub fn close_all<'a>(db: &mut Db, aliases: impl IntoIterator<Item = &'a UserId>) -> Result<()> {
        let (rows, mut writes) = (db.cases_of(aliases.into_iter().map(UserId::as_str))?, Self::default());
        db.clear_subjects(rows.iter().map(|row| row.key.as_str()))?;
        for row in rows.iter().filter(|row| is_open(row)) {
            let closed = CaseRow { standing: CaseStatus::Closed.to_string(), cents: 0, ..row.clone() };
            writes.counts.count_case(Some(row), Some(&closed))?;
            writes.cases.push(closed);
        }
        writes.save(db)
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        db.delete_cases(self.dropped.iter().map(String::as_str))?;
        db.save_cases(&self.cases)?;
        db.save_messages(&self.messages)?;
        db.delete_jobs(queue::REVIEW, self.reviewed.iter().map(|(id, _)| id.0))?;
        db.request_jobs(queue::REVIEW, self.reviewed.iter().filter_map(|&(id, next)| Some((id.0, next?.millis()))))?;
        self.counts.save(db)
    }
}
