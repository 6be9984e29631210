//! Derives all state again, in a scratch database, and compares it with the live state.

mod cases;
mod compare;
mod wallets;

use steadycat_core::{Environment, UserId};
use steadycat_store::{Db, Location, Lock, Seq, Store};

use crate::apply::applied_through;
use crate::derive::derive;
use crate::working_set::WorkingSet;
use crate::{Engine, Error, Result, json, wallet};

const EXAMPLES: usize = 20;
const ATTEMPTS: usize = 3;
const FACTS_PER_PAGE: usize = 4000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    Yes,
    No,
    /// Also takes back what format 1 granted wrongly.
    AndTakeBack,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rebuilt {
    pub facts: i64,
    pub customers: usize,
    pub purchases: usize,
    pub differences: usize,
    /// The first few differences.
    pub examples: Vec<Difference>,
    /// Customers whose wallets or cases could not be checked, since their stored state cannot be read.
    pub unreadable: usize,
    pub excesses: Vec<Excess>,
}

/// Credits that format 1 granted and today's rules would not.
#[derive(Debug, Clone, PartialEq)]
pub struct Excess {
    pub customer: UserId,
    pub environment: Environment,
    pub currency: String,
    pub amount: i64,
    /// With the excess in it.
    pub balance: i64,
}

impl Rebuilt {
    fn differ(&mut self, difference: Difference) {
        self.differences += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push(difference);
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    /// Such as `customer alice`.
    pub subject: String,
    /// `None` where that side has no such row.
    pub stored: Option<String>,
    pub derived: Option<String>,
}

impl Engine {
    /// It is safe beside a running server, and takes the state lock only if there is something to repair.
    /// `progress` is given the facts replayed so far, and their total.
    pub fn rebuild(&self, repair: Repair, mut progress: impl FnMut(u64, u64)) -> Result<Rebuilt> {
        if repair != Repair::No {
            self.apply_pending()?;
        }
        let mut report = self.check_state(repair, &mut progress)?;
        if repair != Repair::No && report.differences > 0 {
            // Events that the damage had held up can be applied now.
            self.reprocess_failed()?;
            self.apply_pending()?;
        }
        self.check_wallets(repair, &mut report)?;
        self.check_cases(repair, &mut report)?;
        Ok(report)
    }

    /// For an upgrade, after which the same facts give other summaries.
    pub(crate) fn derive_state_again(&self) -> Result<()> {
        self.check_state(Repair::Yes, &mut |_, _| {}).map(drop)
    }

    fn check_state(&self, repair: Repair, progress: &mut impl FnMut(u64, u64)) -> Result<Rebuilt> {
        let mut attempts = (0..ATTEMPTS).map(|_| self.try_check_state(repair, progress));
        attempts.find(|attempt| !matches!(attempt, Err(Error::Rewritten))).unwrap_or(Err(Error::Rewritten))
    }

    fn try_check_state(&self, repair: Repair, progress: &mut impl FnMut(u64, u64)) -> Result<Rebuilt> {
        let settings = self.store.snapshot(|db| self.settings(db))?;
        let rewrites = self.store.read(Db::rewrites)?;
        let folder = tempfile::tempdir().map_err(|error| Error::Scratch(error.to_string()))?;
        let scratch = Store::open(Location::Sqlite(folder.path().join("rebuild.db")))?;
        let mut replayed = Seq(0);
        let mut replay_page = |live: &mut Db| -> Result<bool> {
            // To repair from facts as they were before an erasure would undo it.
            if live.rewrites()? != rewrites {
                return Err(Error::Rewritten);
            }
            let applied = applied_through(live)?;
            let rows = live.facts_after(replayed, FACTS_PER_PAGE.min((applied.0 - replayed.0) as usize))?;
            scratch.write(Lock::State, |db| {
                let mut state = WorkingSet::new(db, self.now());
                derive(&mut state, &json::facts(&rows)?, &settings.config.policy, self.now())?;
                state.save_quietly()?;
                if settings.keeps_reports() { wallet::file_facts(db, &rows, &settings) } else { Ok(()) }
            })?;
            replayed = rows.last().map_or(replayed, |row| row.seq);
            progress(replayed.0 as u64, applied.0 as u64);
            Ok(replayed < applied && !rows.is_empty())
        };
        // The bulk is replayed in short snapshots, and only the tail in the one that is compared.
        while self.store.snapshot(&mut replay_page)? {}
        let mut compare = |live: &mut Db, repair| {
            while replay_page(live)? {}
            let facts = applied_through(live)?.0;
            scratch.snapshot(|derived| {
                compare::run(live, derived, repair, settings.keeps_reports(), self.now())
                    .map(|report| Rebuilt { facts, ..report })
            })
        };
        let report = self.store.snapshot(|live| compare(live, Repair::No))?;
        if report.differences == 0 || repair == Repair::No {
            return Ok(report);
        }
        self.store.write(Lock::State, |live| compare(live, Repair::Yes))
    }
}
