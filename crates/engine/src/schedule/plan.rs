//! One customer's row in the schedule.

use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use steadycat_core::{EventId, Lists, Time, Trigger, UserId};
use steadycat_store::{Db, ScheduleRow};

use crate::{Result, json};

/// Events that are sent together arrive within this long, and share one read.
const COALESCE: Duration = Duration::from_secs(3);

pub(super) const SUBSCRIPTIONS: Lists = Lists { subscriptions: true, ..Lists::NONE };

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub trigger: Trigger,
    pub lists: Lists,
    #[serde(skip, default = "epoch")]
    pub due_at: Time,
    /// When an event last asked for it. A read that began earlier does not settle it.
    pub marked_at: Time,
    pub failures: u32,
    pub routine_at: Time,
    /// Whether all lists have ever been read.
    pub complete: bool,
}

fn epoch() -> Time {
    Time::EPOCH
}

impl Plan {
    pub fn routine(routine_at: Time) -> Self {
        Self {
            trigger: Trigger::Routine,
            lists: Lists::ALL,
            due_at: routine_at,
            marked_at: Time::EPOCH,
            failures: 0,
            routine_at,
            complete: false,
        }
    }

    /// The routine read, unless there is a reason for an earlier one.
    pub fn resting(self, risk: Option<(Time, Trigger)>) -> Self {
        let routine = Self { complete: self.complete, ..Self::routine(self.routine_at) };
        match risk.filter(|&(due_at, _)| due_at <= self.routine_at) {
            Some((due_at, Trigger::Recheck)) => {
                Self { trigger: Trigger::Recheck, lists: self.lists, due_at, ..routine }
            }
            Some((due_at, trigger)) => Self { trigger, lists: SUBSCRIPTIONS, due_at, ..routine },
            None => routine,
        }
    }

    pub fn mark(&mut self, event: &EventId, lists: Lists, now: Time) {
        if self.priority() > 0 || self.trigger == Trigger::ChangeDue {
            (self.lists, self.due_at) = (Lists::NONE, Time::MAX);
        }
        (self.trigger, self.lists) = (Trigger::Event(event.clone()), self.lists.union(lists));
        (self.marked_at, self.due_at) = (now, self.due_at.min(now + COALESCE));
    }

    pub fn priority(&self) -> i64 {
        match self.trigger {
            Trigger::Sync | Trigger::Contact | Trigger::Event(_) | Trigger::Recheck | Trigger::ChangeDue => 0,
            Trigger::PeriodEnded => 1,
            Trigger::BillingIssue => 2,
            Trigger::Routine | Trigger::Import => 3,
        }
    }
}

/// Rows of the schedule, loaded in bulk and saved in bulk. `None` is a row to delete.
#[derive(Default)]
pub(super) struct Plans(pub HashMap<UserId, Option<Plan>>);

impl Plans {
    pub fn load<'a>(db: &mut Db, users: impl IntoIterator<Item = &'a UserId>) -> Result<Self> {
        Ok(Self::of(db.scheduled_reads(users.into_iter().map(UserId::as_str).unique())?))
    }

    /// The schedule is only a to-do list, so a damaged row starts afresh.
    pub fn of(rows: Vec<ScheduleRow>) -> Self {
        let plan = |row: ScheduleRow| {
            let due_at = Time::from_millis(row.due_at);
            Some((
                UserId::new(row.alias)?,
                Some(Plan { due_at, ..json::state(&row.plan).unwrap_or(Plan::routine(due_at)) }),
            ))
        };
        Self(rows.into_iter().filter_map(plan).collect())
    }

    pub fn mark(&mut self, user: UserId, event: &EventId, lists: Lists, now: Time, reread_every: Duration) {
        self.0
            .entry(user)
            .or_default()
            .get_or_insert_with(|| Plan::routine(now + reread_every))
            .mark(event, lists, now);
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        let plans = self.0.iter().filter(|(user, _)| !user.is_pseudonym()).sorted_by_key(|&(user, _)| user);
        let row = |user: &UserId, plan: &Plan| ScheduleRow {
            alias: user.to_string(),
            priority: plan.priority(),
            due_at: plan.due_at.millis(),
            plan: json::encode(plan),
        };
        db.schedule_reads(&plans.clone().filter_map(|(user, plan)| Some(row(user, plan.as_ref()?))).collect_vec())?;
        Ok(db.unschedule_reads(plans.filter(|(_, plan)| plan.is_none()).map(|(user, _)| user.as_str()))?)
    }
}
