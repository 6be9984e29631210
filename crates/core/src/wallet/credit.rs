//! What one lot grants of one currency, cycle by cycle, and the entries that the ledger lacks for it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::schedule::Schedule;
use crate::{Cause, Time, is_default};

/// Of the cycles that are heard of late, only this many get entries of their own.
const MOST_CYCLES_POSTED: usize = 400;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Credit {
    /// In each cycle. With no schedule there is only one.
    pub(super) amount: i64,
    pub(super) starts_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) expires_at: Option<Time>,
    /// When it would have expired, if a change of plan or a transfer has ended it sooner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) bought_until: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) schedule: Option<Schedule>,
    /// What the customer has had for this time already, in an opening balance or from an earlier plan.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) given_before: i64,
    /// The most that one cycle leaves to the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) rollover: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) carry: Option<Carry>,
    /// The lots that ran earlier in this paid period. What was spent of them comes off the first cycle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) follows: Vec<String>,
    /// Only their cycles that were to end after this count. `None` stands for its own start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) follows_since: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) spent_before: i64,
    /// In the first cycle, and in each later one.
    #[serde(default, skip_serializing_if = "is_default")]
    drawn: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    drawn_later: Vec<i64>,
    posted: Posted,
}

/// Credits that roll over from another lot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Carry {
    pub from: String,
    pub at: Time,
    pub amount: i64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Cycle {
    index: usize,
    pub start: Time,
    /// When it was due to end as a spend drew on it. A later change of plan does not move that spend.
    pub due_at: Time,
    pub granted: i64,
    pub carried: i64,
    drawn: i64,
}

/// What the ledger holds for a credit so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Posted {
    granted: i64,
    #[serde(skip_serializing_if = "is_default")]
    carried: i64,
    /// What expired between its cycles.
    #[serde(skip_serializing_if = "is_default")]
    lapsed: i64,
    /// Set once the period has ended, even if nothing was left.
    #[serde(skip_serializing_if = "is_default")]
    expired: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    refunded: i64,
    /// The latest time at which the clock began a cycle or carried credits in.
    #[serde(skip_serializing_if = "is_default")]
    through: Option<Time>,
}

/// What a credit's lot says about it.
#[derive(Clone, Copy)]
pub(super) struct Settling {
    pub beginning: Cause,
    pub ending: Cause,
    pub refunded_at: Option<Time>,
    /// Of a refund or its reversal.
    pub refund_entry: (Cause, Time),
}

/// An amount, its cause, and when it took effect.
type Entry = (i64, Cause, Time);

impl Cycle {
    pub fn unused(self) -> i64 {
        self.granted + self.carried - self.drawn
    }
}

impl Credit {
    pub fn new(amount: i64, starts_at: Time, expires_at: Option<Time>) -> Self {
        Self {
            amount,
            starts_at,
            expires_at,
            bought_until: None,
            schedule: None,
            given_before: 0,
            rollover: 0,
            carry: None,
            follows: Vec::new(),
            follows_since: None,
            spent_before: 0,
            drawn: 0,
            drawn_later: Vec::new(),
            posted: Posted::default(),
        }
    }

    pub(super) fn cut_short(&mut self, at: Time) {
        if self.expires_at > Some(at) {
            self.bought_until = self.bought_until.or(self.expires_at.replace(at));
        }
        if let Some(schedule) = &mut self.schedule {
            schedule.stops_at = Some(schedule.stops_at.map_or(at, |known| known.min(at)));
        }
    }

    /// Whether time alone changes it.
    pub(super) fn is_timed(&self) -> bool {
        self.expires_at.is_some() || self.schedule.is_some()
    }

    /// Whether any of it may roll over into a later credit.
    pub(super) fn can_carry(&self) -> bool {
        self.rollover > 0 || self.carry.is_some()
    }

    /// The first, and each other that has begun by then.
    pub(super) fn cycles(&self, time: Time) -> impl Iterator<Item = Cycle> {
        let mut deduction = self.given_before + self.spent_before;
        let mut carried = self.carry.as_ref().filter(|carry| carry.at <= time).map_or(0, |carry| carry.amount);
        let begun = self.spans().enumerate().take_while(move |(index, span)| *index == 0 || span.start <= time);
        begun.map(move |(index, span)| {
            let deducted = deduction.min(self.amount.max(0));
            deduction -= deducted;
            // Each cycle of an allowance begins afresh.
            if self.expires_at.is_some() {
                carried = (carried - std::mem::take(&mut deduction)).max(0);
            }
            let drawn = index.checked_sub(1).map_or(Some(&self.drawn), |later| self.drawn_later.get(later));
            let cycle = Cycle {
                index,
                start: if index == 0 { self.starts_at } else { span.start },
                due_at: span.end,
                granted: self.amount - deducted,
                carried,
                drawn: drawn.copied().unwrap_or(0),
            };
            carried = cycle.unused().clamp(0, self.rollover);
            cycle
        })
    }

    /// The one that runs then, or else the nearest.
    pub(super) fn cycle_at(&self, time: Time) -> Cycle {
        self.cycles(time).last().expect("there is always a first cycle")
    }

    pub(super) fn next_cycle(&self, after: Time) -> Option<Cycle> {
        let start = self.spans().skip(1).map(|span| span.start).find(|&start| start > after)?;
        Some(self.cycle_at(start))
    }

    /// What a credit that follows it from then on takes over as spent.
    pub(super) fn spent_since(&self, time: Time) -> i64 {
        let running = self.cycles(self.expires_at.unwrap_or(time)).filter(|cycle| cycle.due_at > time);
        running.map(|cycle| cycle.drawn + if cycle.index == 0 { self.given_before } else { 0 }).sum()
    }

    /// What rolls over into `successor`, which is its renewal or takes its place in mid-cycle.
    pub(super) fn carried_into(&self, successor: &Self, carry: &Carry) -> i64 {
        let last = self.cycle_at(carry.at);
        let goes_on = successor.follows.contains(&carry.from) && last.due_at > carry.at;
        match (goes_on, last.index) {
            (true, 0) => self.carry.as_ref().map_or(0, |carry| carry.amount),
            (true, _) => last.carried,
            (false, _) => last.unused().clamp(0, self.rollover),
        }
    }

    /// For a spend that was made at `time`. A negative amount gives credits back.
    pub(super) fn draw(&mut self, time: Time, amount: i64) {
        let Some(later) = self.cycle_at(time).index.checked_sub(1) else { return self.drawn += amount };
        self.drawn_later.resize(self.drawn_later.len().max(later + 1), 0);
        self.drawn_later[later] += amount;
    }

    pub(super) fn forget_draws(&mut self) {
        (self.drawn, self.drawn_later) = (0, Vec::new());
    }

    /// All that decides it, but for spends.
    pub(super) fn terms(&self) -> impl PartialEq {
        let carry = self.carry.as_ref().map(|carry| (&carry.from, carry.at));
        let cycles = (self.schedule, self.given_before, self.rollover, carry);
        (self.amount, self.starts_at, self.expires_at, self.bought_until, &self.follows, self.follows_since, cycles)
    }

    /// What its entries in the ledger add up to.
    pub(super) fn posted(&self) -> i64 {
        let Posted { granted, carried, lapsed, expired, refunded, .. } = self.posted;
        granted + carried - lapsed - expired.unwrap_or(0) - refunded
    }

    /// Takes the place of `old` in the ledger. Returns what had expired and must now come back.
    pub(super) fn replace(&mut self, old: Self, now: Time) -> i64 {
        self.posted = old.posted;
        if self.expires_at.is_some() {
            (self.drawn, self.drawn_later) = (old.drawn, old.drawn_later);
        }
        let runs_again = self.expires_at != old.expires_at && self.expires_at.is_none_or(|end| end > now);
        self.posted.expired.take_if(|_| runs_again).unwrap_or(0)
    }

    /// When the clock next changes what the ledger should hold for it.
    pub(super) fn next_change(&self, is_refunded: bool) -> Option<Time> {
        let mut starts = self.spans().skip(1).map(|span| span.start);
        let is_coming = |&time: &Time| Some(time) > self.posted.through;
        let carry_at = self.carry.as_ref().map(|carry| carry.at).filter(is_coming);
        let gains = [starts.find(is_coming), carry_at].into_iter().flatten().filter(|_| !is_refunded);
        gains.chain(self.expires_at).min().filter(|_| self.posted.expired.is_none())
    }

    /// The entries that bring the ledger up to date, some of which may be of nothing.
    pub(super) fn settle(&mut self, settling: Settling, now: Time) -> Vec<Entry> {
        let Settling { refunded_at, refund_entry: (refund_cause, refund_time), .. } = settling;
        let was = self.posted;
        let ended = self.expires_at.filter(|&end| end <= now || was.expired.is_some());
        // Another replica's clock may have been further on.
        let now = [ended, was.through].into_iter().flatten().fold(now, Time::max);
        let cycles: Vec<_> = self.cycles(refunded_at.map_or(now, |at| at.min(now))).collect();
        let (mut entries, last) = (self.settle_cycles(&cycles, settling.beginning), cycles[cycles.len() - 1]);

        let expired = ended.map(|end| if refunded_at.is_some_and(|at| at < end) { 0 } else { last.unused() });
        let carry_at = self.carry.as_ref().map(|carry| carry.at).filter(|&at| at <= now);
        let through = carry_at.max((last.index > 0).then_some(last.start));
        self.posted = Posted { expired, refunded: 0, through, ..self.posted };
        // A refund takes back all that has not expired, spent or not, which is where a debt comes from. What was
        // spent of credits that had rolled over was paid for earlier.
        if refunded_at.is_some() {
            self.posted.refunded = self.posted() - cycles[0].carried.min(cycles.iter().map(|it| it.drawn).sum());
        }
        entries.push((was.expired.unwrap_or(0) - expired.unwrap_or(0), settling.ending, ended.unwrap_or(now)));
        entries.push((was.refunded - self.posted.refunded, refund_cause, refund_time));
        entries
    }

    /// Each new cycle gets its own entries. Those that the ledger has already are corrected together.
    fn settle_cycles(&mut self, cycles: &[Cycle], beginning: Cause) -> Vec<Entry> {
        let known = cycles.iter().rposition(|cycle| Some(cycle.start) <= self.posted.through).unwrap_or(0);
        let first_posted = known.max(cycles.len().saturating_sub(MOST_CYCLES_POSTED));
        let carry_at = self.carry.as_ref().map_or(self.starts_at, |carry| carry.at);
        let carried = cycles[0].carried - std::mem::replace(&mut self.posted.carried, cycles[0].carried);
        let (mut entries, mut granted, mut lapsed) = (vec![(carried, Cause::Rollover, carry_at)], 0, 0);
        for (index, cycle) in cycles.iter().enumerate() {
            granted += cycle.granted;
            if index > 0 && self.expires_at.is_some() {
                lapsed += cycles[index - 1].unused() - cycle.carried;
            }
            if index >= first_posted {
                let cause = match (index > known, self.posted.granted) {
                    (true, _) => Cause::Allowance,
                    (false, 0) => beginning,
                    (false, _) => Cause::Correction,
                };
                entries.push((self.posted.lapsed - lapsed, Cause::Expiry, cycle.start));
                entries.push((granted - self.posted.granted, cause, cycle.start));
                (self.posted.granted, self.posted.lapsed) = (granted, lapsed);
            }
        }
        entries
    }

    fn spans(&self) -> impl Iterator<Item = Range<Time>> + use<> {
        let (start, due_at) = (self.starts_at, self.bought_until.or(self.expires_at).unwrap_or(Time::MAX));
        let scheduled = self.schedule.into_iter().flat_map(move |schedule| schedule.cycles_from(start));
        scheduled.chain(self.schedule.is_none().then_some(start..due_at))
    }
}
