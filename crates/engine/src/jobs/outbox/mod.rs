//! The feed, pushed to endpoints. Each follows the feed with a cursor of its own, and keeps what it could not deliver.

mod claim;
mod cursor;

use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Environment, SendResult, UserId};
use steadycat_store::{ChangeRow, Db, JobRow, Lock};

use self::claim::{Attempts, subject};
pub use self::claim::{Claim, Sequel};
pub(crate) use self::cursor::restart_endpoints;
use self::cursor::{save_cursor, stored_cursor, take_changes};
use crate::queries::customers::views;
use crate::queries::feed::{Position, states};
use crate::storage::queue;
use crate::{CustomerView, Jobs, Result};

/// Longer than a send can take. After it, a change whose process died is sent again.
const LEASE: Duration = Duration::from_secs(45);

/// A customer's state, claimed for sending.
#[derive(Debug, Clone)]
pub struct OutgoingChange {
    pub view: CustomerView,
    claim: Claim,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replay {
    DeadLetters,
    Everyone,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EndpointStatus {
    /// Changes not yet tried.
    pub behind: i64,
    pub retrying: i64,
    pub dead_letters: i64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeadLetter {
    pub cursor: i64,
    /// `None` if the customer has since been merged into another.
    pub customer: Option<UserId>,
    pub environment: Environment,
    pub attempts: i64,
    pub cause: String,
}

impl OutgoingChange {
    /// The same for each attempt at the same state.
    pub fn id(&self) -> String {
        format!("chg_{}_{}_{}", self.claim.customer.0, self.view.environment, self.view.version)
    }
}

impl Jobs<'_> {
    /// Takes retries that are due, and new changes. `None` if there is nothing to do.
    pub fn claim_changes(&self, endpoint: &str, limit: usize) -> Result<Option<Vec<OutgoingChange>>> {
        self.with_due_work(endpoint, limit, |db, retries, changes| {
            let (mut state, token) = (self.working_set(db)?, rand::random());
            let fresh = |(customer, view): (_, CustomerView)| OutgoingChange {
                claim: Claim::new(customer, view.environment, token),
                view,
            };
            let mut claimed = states(&mut state, &changes)?.into_iter().map(fresh).collect_vec();
            let mut obsolete = Vec::new();
            for (job, view) in retries.iter().zip(views(&mut state, &retries.iter().map(subject).collect_vec())?) {
                match view {
                    _ if claimed.iter().any(|change| change.claim.subject() == job.subject) => {}
                    Some(view) => claimed.push(OutgoingChange { view, claim: Claim::again(job, token)? }),
                    // The customer was merged into another, whose change is in the feed.
                    None => obsolete.push(job.subject),
                }
            }
            db.delete_jobs(&queue::endpoint(endpoint), obsolete)?;
            self.lease(db, endpoint, claimed.iter().map(|change| &change.claim)).map(|()| claimed)
        })
    }

    /// The same in one environment, for an endpoint that reads the customers' states itself.
    pub fn claim_customers(
        &self,
        endpoint: &str,
        environment: Environment,
        limit: usize,
    ) -> Result<Option<Vec<Claim>>> {
        self.with_due_work(endpoint, limit, |db, retries, changes| {
            let (token, here) = (rand::random(), <&str>::from(environment));
            let fresh = changes.iter().filter(|row| row.environment == here);
            let fresh = fresh.map(|row| Ok(Claim::new(row.customer, environment, token)));
            let all = fresh.chain(retries.iter().map(|job| Claim::again(job, token)));
            let claimed: Vec<_> = all.process_results(|all| all.unique_by(Claim::subject).collect())?;
            self.lease(db, endpoint, &claimed).map(|()| claimed)
        })
    }

    fn with_due_work<T>(
        &self,
        endpoint: &str,
        limit: usize,
        claim: impl FnOnce(&mut Db, Vec<JobRow>, Vec<ChangeRow>) -> Result<T>,
    ) -> Result<Option<T>> {
        let (queue, now) = (queue::endpoint(endpoint), self.now());
        let has_work = |db: &mut Db| {
            let is_behind = stored_cursor(db, endpoint)? != Position::at(db.last_change()?);
            Result::<_>::Ok(is_behind || db.count_due_jobs(&queue, 0, now.millis(), 1)? > 0)
        };
        if !self.database.snapshot(has_work)? {
            return Ok(None);
        }
        self.database.write(Lock::Outbox, |db| {
            // Retries get half at most, so that a few that always fail cannot starve the rest.
            let retries = db.due_jobs(&queue, 0, now.millis(), limit.div_ceil(2))?;
            let changes = take_changes(db, endpoint, (limit - retries.len()).max(1), now)?;
            claim(db, retries, changes).map(Some)
        })
    }

    fn lease<'a>(&self, db: &mut Db, endpoint: &str, claims: impl IntoIterator<Item = &'a Claim>) -> Result<()> {
        let jobs = claims.into_iter().map(|claim| claim.job(Some(self.now() + LEASE))).collect_vec();
        Ok(db.save_jobs(&queue::endpoint(endpoint), &jobs)?)
    }

    pub fn settle_changes(&self, endpoint: &str, results: Vec<(OutgoingChange, SendResult)>) -> Result<()> {
        let with_sequel = |(OutgoingChange { claim, .. }, result): (_, SendResult)| {
            let sequel = claim.sequel_of(&result);
            (claim, sequel)
        };
        self.follow_up_changes(endpoint, results.into_iter().map(with_sequel).collect())
    }

    pub fn follow_up_changes(&self, endpoint: &str, results: Vec<(Claim, Sequel)>) -> Result<()> {
        let (queue, now) = (queue::endpoint(endpoint), self.now());
        self.database.write(Lock::Outbox, |db| {
            let jobs = db.jobs(&queue, results.iter().map(|(change, _)| change.subject()))?;
            let claims: HashMap<_, _> =
                jobs.iter().map(|job| Attempts::of(job).map(|it| (job.subject, it.claim))).try_collect()?;
            let (mut delivered, mut failed) = (Vec::new(), Vec::new());
            for (mut change, sequel) in results {
                if claims.get(&change.subject()) != Some(&change.attempts.claim) {
                    continue;
                }
                let Sequel::Retry { wait, cause } = sequel else {
                    delivered.push(change.subject());
                    continue;
                };
                change.attempts.attempts += 1;
                change.attempts.cause = cause;
                failed.push(change.job(wait.map(|wait| now + wait)));
            }
            db.delete_jobs(&queue, delivered)?;
            Ok(db.save_jobs(&queue, &failed)?)
        })
    }

    pub fn replay(&self, endpoint: &str, replay: Replay) -> Result<()> {
        self.database.write(Lock::Outbox, |db| match replay {
            Replay::DeadLetters => Ok(db.revive_dead_jobs(&queue::endpoint(endpoint), self.now().millis())?),
            Replay::Everyone => Position::everyone(db).and_then(|cursor| save_cursor(db, endpoint, cursor)),
        })
    }

    pub fn endpoint_status(&self, endpoint: &str) -> Result<EndpointStatus> {
        self.database.snapshot(|db| {
            let (retrying, dead_letters) = db.count_jobs(&queue::endpoint(endpoint))?;
            Ok(EndpointStatus {
                behind: db.last_change()? - stored_cursor(db, endpoint)?.position,
                retrying,
                dead_letters,
            })
        })
    }

    pub fn dead_letters(&self, endpoint: &str, after: Option<i64>, limit: usize) -> Result<Vec<DeadLetter>> {
        self.inspect(|state| {
            let jobs = state.db.dead_jobs(&queue::endpoint(endpoint), after.unwrap_or(0), limit)?;
            let views = views(state, &jobs.iter().map(subject).collect_vec())?;
            let letter = |(job, view): (&JobRow, Option<CustomerView>)| {
                let Attempts { attempts, cause, .. } = Attempts::of(job)?;
                Ok(DeadLetter {
                    cursor: job.subject,
                    customer: view.and_then(|view| view.customer.identity.preferred().cloned()),
                    environment: subject(job).1,
                    attempts: attempts as i64,
                    cause: cause.unwrap_or_default(),
                })
            };
            jobs.iter().zip(views).map(letter).collect()
        })
    }
}
