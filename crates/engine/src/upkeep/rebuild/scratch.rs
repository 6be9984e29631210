//! A temporary database in which the log is replayed.

use std::sync::Arc;

use foldhash::HashMap;
use steadycat_store::{Db, Page, Seq};

use super::compare::Comparison;
use super::{Rebuilt, Repair};
use crate::apply::derive;
use crate::records::WorkingSet;
use crate::settings::Settings;
use crate::storage::log::{LoggedFact, applied_after, applied_through};
use crate::{Engine, Error, Result};

const FACTS_AT_ONCE: usize = 2000;

pub(super) struct Scratch<'a> {
    engine: &'a Engine,
    derived: Db,
    settings: Arc<Settings>,
    /// How many facts had been rewritten when it was begun.
    rewrites: i64,
    replayed: Seq,
}

impl<'a> Scratch<'a> {
    pub fn new(engine: &'a Engine) -> Result<Self> {
        let (settings, rewrites) =
            engine.database.snapshot(|db| Result::<_>::Ok((engine.settings(db)?, db.rewrites()?)))?;
        Ok(Self { engine, derived: Db::scratch()?, settings, rewrites, replayed: Seq(0) })
    }

    /// Returns whether more facts may be left.
    pub fn replay_page(&mut self, live: &mut Db, progress: &mut impl FnMut(u64, u64)) -> Result<bool> {
        // To repair from facts as they were before an erasure would undo it.
        if live.rewrites()? != self.rewrites {
            return Err(Error::Rewritten);
        }
        let Page { rows, is_full } = applied_after(live, self.replayed, FACTS_AT_ONCE)?;
        self.replay(&LoggedFact::decode_all(&rows)?)?;
        self.replayed = rows.last().map_or(self.replayed, |row| row.seq);
        progress(self.replayed.0 as u64, applied_through(live)?.0 as u64);
        Ok(is_full)
    }

    /// Catches up with the moment that `live` shows, and compares the two.
    pub fn compare(&mut self, live: &mut Db, repair: Repair) -> Result<Rebuilt> {
        while self.replay_page(live, &mut |_, _| {})? {}
        self.replay_confirmations(live)?;
        let (settings, now) = (self.settings.clone(), self.engine.now());
        let report = Comparison::new(live, &mut self.derived, settings, now, repair).run()?;
        Ok(Rebuilt { facts: self.replayed.0, ..report })
    }

    /// They change in place, so only those of the moment that is compared will do.
    fn replay_confirmations(&mut self, live: &mut Db) -> Result<()> {
        let mut after = Seq(0);
        loop {
            let rows = live.confirmations_after(after, FACTS_AT_ONCE)?;
            let Some(last) = rows.last() else { return Ok(()) };
            after = last.seq;
            let confirmations: HashMap<_, _> = rows.iter().map(|row| (row.seq, row)).collect();
            let reads = LoggedFact::decode_all(&live.facts(rows.iter().map(|row| row.seq))?)?;
            self.replay(&reads.iter().map(|read| read.confirmed(confirmations[&read.seq])).collect::<Vec<_>>())?;
        }
    }

    fn replay(&mut self, facts: &[LoggedFact]) -> Result<()> {
        let mut state = WorkingSet::new(&mut self.derived, self.settings.clone(), self.engine.now());
        derive(&mut state, facts)?;
        if self.settings.keeps_reports() {
            state.file_reports(facts)?;
        }
        state.save_states()
    }
}
