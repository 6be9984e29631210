//! The plans for reads of RevenueCat, as jobs: loaded in bulk, changed in memory, saved in bulk.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{ReadPlan, Time, UserId};
use steadycat_store::{CustomerId, Db, JobRow};

use crate::Result;
use crate::storage::hashes::user_hash;
use crate::storage::{json, queue};

/// Who is to be read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReadSubject {
    Customer(CustomerId),
    /// RevenueCat lists them, and they have no record here.
    Stranger(UserId),
}

#[derive(Serialize, Deserialize)]
struct Detail {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stranger: Option<UserId>,
    plan: ReadPlan,
}

/// `None` is a job to delete. All that are here are saved.
#[derive(Default)]
pub(crate) struct ReadPlans(pub BTreeMap<ReadSubject, Option<ReadPlan>>);

impl ReadSubject {
    /// Customers' are positive.
    pub fn key(&self) -> i64 {
        match self {
            Self::Customer(id) => id.0,
            Self::Stranger(user) => user_hash(user) | i64::MIN,
        }
    }
}

impl ReadPlans {
    /// What is already in memory is newer than its job, and stays.
    pub fn load(&mut self, db: &mut Db, subjects: impl IntoIterator<Item = ReadSubject>) -> Result<()> {
        let wanted = subjects.into_iter().filter(|subject| !self.0.contains_key(subject)).map(|subject| subject.key());
        for job in db.jobs(queue::READ, wanted.sorted_unstable().dedup())? {
            self.admit(&job);
        }
        Ok(())
    }

    /// A plan that cannot be decoded is reported, and gives way to a read of everything, which settles any plan.
    pub fn admit(&mut self, job: &JobRow) -> ReadSubject {
        let due_at = Time::from_millis(job.due_at.unwrap_or_default());
        let detail = json::decode(job.detail.as_deref().unwrap_or_default());
        let Detail { stranger, mut plan } = detail.unwrap_or_else(|_| {
            tracing::error!(subject = job.subject, "a stored plan to read RevenueCat cannot be decoded");
            Detail { stranger: None, plan: ReadPlan::routine(due_at) }
        });
        plan.due_at = due_at;
        let subject = stranger.map_or(ReadSubject::Customer(CustomerId(job.subject)), ReadSubject::Stranger);
        self.0.insert(subject.clone(), Some(plan));
        subject
    }

    pub fn get_or(&mut self, subject: ReadSubject, routine_at: Time) -> &mut ReadPlan {
        self.0.entry(subject).or_default().get_or_insert_with(|| ReadPlan::routine(routine_at))
    }

    /// Its job is deleted, unless it gets another plan.
    pub fn take(&mut self, subject: &ReadSubject) -> Option<ReadPlan> {
        self.0.get_mut(subject)?.take()
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        let (mut jobs, mut done) = (Vec::new(), Vec::new());
        for (subject, plan) in self.0 {
            let Some(plan) = plan else {
                done.push(subject.key());
                continue;
            };
            let (key, priority, due_at) = (subject.key(), plan.priority(), Some(plan.due_at.millis()));
            let stranger = if let ReadSubject::Stranger(user) = subject { Some(user) } else { None };
            jobs.push(JobRow {
                subject: key,
                priority,
                due_at,
                detail: Some(json::encode(&Detail { stranger, plan })),
            });
        }
        db.delete_jobs(queue::READ, done)?;
        Ok(db.save_jobs(queue::READ, &jobs)?)
    }
}
