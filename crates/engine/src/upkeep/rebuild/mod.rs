//! Derives all state again, in a scratch database, and compares it with the live state.

mod cases;
mod compare;
mod records;
mod repair;
mod scratch;
mod wallets;

use steadycat_core::{Environment, UserId};
use steadycat_store::Lock;

use self::scratch::Scratch;
use crate::{Error, Result, Upkeep};

const EXAMPLES: usize = 20;
const ATTEMPTS: usize = 3;
const CUSTOMERS_AT_ONCE: usize = 500;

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

impl Upkeep<'_> {
    /// It is safe beside a running server, and takes the state lock only if there is something to repair.
    /// `progress` is given the facts replayed so far, and their total.
    pub fn rebuild(&self, repair: Repair, mut progress: impl FnMut(u64, u64)) -> Result<Rebuilt> {
        if repair != Repair::No {
            self.apply_pending()?;
        }
        // Most runs find nothing, so the records are looked at while the log is replayed.
        let (state, first_look) = std::thread::scope(|scope| {
            let looking = scope.spawn(|| self.check_records(Repair::No));
            (self.check_state(repair, &mut progress), looking.join().unwrap_or(Err(Error::Panicked)))
        });
        let state = state?;
        if repair != Repair::No && state.differences > 0 {
            // Events that the damage had held up can be applied now.
            self.reprocess_failed()?;
            self.apply_pending()?;
        }
        let is_sound = |rest: &Rebuilt| state.differences + rest.differences == 0 && rest.excesses.is_empty();
        let rest = match first_look {
            Ok(rest) if repair == Repair::No || is_sound(&rest) => rest,
            _ => self.check_records(repair)?,
        };
        let (differences, examples) =
            (state.differences + rest.differences, state.examples.iter().chain(&rest.examples));
        let examples = examples.take(EXAMPLES).cloned().collect();
        Ok(Rebuilt { facts: state.facts, customers: state.customers, differences, examples, ..rest })
    }

    /// For an upgrade, after which the same facts give other summaries.
    pub(super) fn derive_state_again(&self, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        self.check_state(Repair::Yes, &mut progress).map(drop)
    }

    fn check_state(&self, repair: Repair, progress: &mut impl FnMut(u64, u64)) -> Result<Rebuilt> {
        let mut attempts = (0..ATTEMPTS).map(|_| self.try_check_state(repair, progress));
        attempts.find(|attempt| !matches!(attempt, Err(Error::Rewritten))).unwrap_or(Err(Error::Rewritten))
    }

    fn try_check_state(&self, repair: Repair, progress: &mut impl FnMut(u64, u64)) -> Result<Rebuilt> {
        let mut scratch = Scratch::new(self)?;
        // The bulk is replayed in short snapshots, and only the tail in the one that is compared.
        while self.database.snapshot(|live| scratch.replay_page(live, progress))? {}
        let report = self.database.snapshot(|live| scratch.compare(live, Repair::No))?;
        if report.differences == 0 || repair == Repair::No {
            return Ok(report);
        }
        self.database.write(Lock::State, |live| scratch.compare(live, Repair::Yes))
    }
}
