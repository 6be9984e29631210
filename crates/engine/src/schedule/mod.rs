//! When each customer is next read from RevenueCat, and why.

mod follow;
mod plan;

use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{API_LAG, Environment, Lists, Time, Trigger, UserId};
use steadycat_store::{CustomerId, Db, Lock};

pub(crate) use self::follow::{follow, mark_balances};
use self::plan::{Plan, Plans};
use crate::{Engine, Result, json};

/// A claimed read falls due again after this long, in case its process died. It outlasts a wait for the budget.
const LEASE: Duration = Duration::from_secs(90);
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_mins(10);
/// People who have bought nothing are read this many times less often.
const STRANGER_FACTOR: u32 = 10;
const MISSING_RETRIES: u32 = 2;
const ENROLLED: &str = "enrolled";
const ENROL_PAGE: usize = 500;

/// Fresh events have a lane of their own, so that the sweep never holds them up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Events,
    Sweep,
}

impl Lane {
    fn priorities(self) -> std::ops::RangeInclusive<i64> {
        if self == Self::Events { 0..=0 } else { 1..=3 }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReadTask {
    pub user: UserId,
    pub trigger: Trigger,
    pub lists: Lists,
}

/// A read that gave no fact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    /// RevenueCat does not know the customer, or neither of us knows of anything they have.
    Nothing,
    /// With the least pause that RevenueCat asked for.
    Failed { backoff: Duration },
}

impl Engine {
    /// Takes the most pressing reads that are due.
    pub fn claim_reads(&self, lane: Lane, limit: usize) -> Result<Vec<ReadTask>> {
        let now = self.now();
        let due = |db: &mut Db| {
            let mut rows = Vec::new();
            for priority in lane.priorities() {
                rows.extend(db.due_reads(priority, now.millis(), limit - rows.len())?);
            }
            Ok(rows)
        };
        if self.store.read(due)?.is_empty() {
            return Ok(Vec::new());
        }
        self.store.write(Lock::State, |db| {
            let rows = due(db)?;
            let order = rows.iter().filter_map(|row| UserId::new(&row.alias)).collect_vec();
            let mut plans = Plans::of(rows);
            let tasks = order.into_iter().filter_map(|user| {
                let plan = plans.0.get_mut(&user)?.as_mut()?;
                plan.due_at = now + LEASE;
                Some(ReadTask { trigger: plan.trigger.clone(), lists: plan.lists, user })
            });
            let tasks = tasks.collect();
            plans.save(db).map(|()| tasks)
        })
    }

    pub fn count_due_reads(&self, lane: Lane, limit: usize) -> Result<i64> {
        let now = self.now().millis();
        Ok(self.store.read(|db| lane.priorities().map(|priority| db.count_due_reads(priority, now, limit)).sum())?)
    }

    /// Plans what follows reads, all asked at `asked_at`, that gave no fact.
    pub fn reschedule(&self, unread: &[(UserId, Unread)], asked_at: Time) -> Result<()> {
        let (Some(reread_every), false) = (self.config().reread_every, unread.is_empty()) else { return Ok(()) };
        let now = self.now();
        self.store.write(Lock::State, |db| {
            let mut plans = Plans::load(db, unread.iter().map(|(user, _)| user))?;
            let known = db.customer_ids(unread.iter().map(|(user, _)| user.as_str()).unique())?;
            for (user, outcome) in unread {
                let plan = plans.0.entry(user.clone()).or_default().get_or_insert_with(|| Plan::routine(now));
                let is_known = known.iter().any(|(alias, _)| alias == user.as_str());
                match outcome {
                    // A customer that an event has just named may not be in the API yet.
                    Unread::Nothing if is_known && plan.priority() == 0 && plan.failures < MISSING_RETRIES => {
                        (plan.due_at, plan.failures) = (now + API_LAG, plan.failures + 1);
                    }
                    &Unread::Failed { backoff } => {
                        let usual = LONGEST_BACKOFF.min(FIRST_BACKOFF * 2_u32.pow(plan.failures.min(16)));
                        plan.due_at = now + usual.max(backoff);
                        plan.failures += 1;
                    }
                    Unread::Nothing if plan.marked_at >= asked_at => {}
                    // A known customer who is missing may only be missing from the wrong project.
                    Unread::Nothing if is_known => *plan = Plan::routine(now + reread_every),
                    Unread::Nothing => {
                        *plan = Plan { complete: true, ..Plan::routine(now + reread_every * STRANGER_FACTOR) }
                    }
                }
            }
            plans.save(db)
        })
    }

    /// Schedules those of RevenueCat's customers that are new to us.
    pub fn discover(&self, listed: &[UserId]) -> Result<()> {
        let now = self.now();
        self.store.write(Lock::State, |db| {
            let scheduled = Plans::load(db, listed)?;
            let strangers = strangers(db, listed)?.into_iter().filter(|user| !scheduled.0.contains_key(user));
            Plans(strangers.map(|user| (user, Some(Plan::routine(now)))).collect()).save(db)
        })
    }

    /// Schedules a page of the customers that no webhook has marked, such as imported ones. Returns if there may be more.
    pub fn enrol(&self) -> Result<bool> {
        let page =
            |db: &mut Db| db.cursor(ENROLLED).and_then(|after| db.customers_after(CustomerId(after), ENROL_PAGE));
        if self.store.read(page)?.is_empty() {
            return Ok(false);
        }
        self.store.write(Lock::State, |db| {
            let rows = page(db)?;
            let Some(last) = rows.last() else { return Ok(false) };
            db.set_cursor(ENROLLED, last.id.0)?;
            let unscheduled = self.standing_plans(db, rows.iter().map(|row| row.id))?.into_iter().filter(|it| !it.2);
            Plans(unscheduled.map(|(user, plan, _)| (user, Some(plan))).collect()).save(db).map(|()| true)
        })
    }

    /// Every customer that we know or that RevenueCat has `listed`, each once, riskiest first. With `only_unread`, it
    /// leaves out those whose lists have all been read before.
    pub fn customers_to_read(&self, listed: &[UserId], only_unread: bool) -> Result<Vec<UserId>> {
        let (mut ranked, mut after, now) = (Vec::new(), CustomerId(0), self.now());
        let mut rank = |user: UserId, plan: Plan| {
            if !(user.is_pseudonym() || only_unread && plan.complete) {
                ranked.push((if plan.due_at <= now { plan.priority() } else { i64::MAX }, plan.due_at, user));
            }
        };
        while self.store.snapshot(|db| {
            let rows = db.customers_after(after, ENROL_PAGE)?;
            self.standing_plans(db, rows.iter().map(|row| row.id))?
                .into_iter()
                .for_each(|(user, plan, _)| rank(user, plan));
            Result::<_>::Ok(rows.last().inspect(|last| after = last.id).is_some())
        })? {}
        for page in listed.chunks(ENROL_PAGE) {
            self.store.snapshot(|db| {
                let mut scheduled = Plans::load(db, page)?;
                for user in strangers(db, page)? {
                    let plan = scheduled.0.remove(&user).flatten();
                    rank(user, plan.unwrap_or(Plan::routine(now)));
                }
                Result::<_>::Ok(())
            })?;
        }
        Ok(ranked.into_iter().sorted_unstable().map(|(.., user)| user).dedup().collect())
    }

    /// Each customer's id and plan, and whether that plan is in the schedule. Damaged customers are left to `rebuild`.
    fn standing_plans(&self, db: &mut Db, ids: impl Iterator<Item = CustomerId>) -> Result<Vec<(UserId, Plan, bool)>> {
        let rows = db.customers(ids)?;
        let customers =
            rows.iter().filter_map(|row| json::state::<steadycat_core::Customer>(&row.state).ok()).collect_vec();
        let mut scheduled = Plans::load(db, customers.iter().flat_map(|customer| customer.identity.aliases()))?;
        let users = customers.iter().filter_map(|customer| customer.identity.preferred());
        let mut holders = db.holders(users.clone().map(UserId::as_str))?;
        let plan = |(user, customer): (&UserId, &steadycat_core::Customer)| {
            if let Some(plan) = customer.identity.aliases().iter().find_map(|alias| scheduled.0.remove(alias)?) {
                return (user.clone(), plan, true);
            }
            let view = holders
                .remove(user.as_str())
                .and_then(|holder| self.view(&holder.into(), Environment::Production).ok());
            (
                user.clone(),
                Plan::routine(self.now()).resting(view.and_then(|view| view.holdings.next_risk(Time::EPOCH))),
                false,
            )
        };
        Ok(users.zip(&customers).map(plan).collect())
    }
}

fn strangers(db: &mut Db, users: &[UserId]) -> Result<Vec<UserId>> {
    let known: HashMap<_, _> = db.customer_ids(users.iter().map(UserId::as_str).unique())?.into_iter().collect();
    let erased = crate::erasure::erasures(db, users)?;
    Ok(users
        .iter()
        .filter(|user| !known.contains_key(user.as_str()) && !erased.contains_key(user))
        .unique()
        .cloned()
        .collect())
}
