//! How many customers await a read. A short queue is counted on request, and a long one by a worker.

use steadycat_engine::{Lane, Result};

use super::App;

/// PostgreSQL counts this many in a few milliseconds.
const MOST_COUNTED_ON_REQUEST: usize = 2000;

#[derive(Clone, Copy, Default)]
pub(crate) struct DueReads {
    pub events: i64,
    pub sweep: i64,
}

impl App {
    /// It blocks.
    pub fn due_reads(&self) -> Result<DueReads> {
        let (now, recently) = (self.count_due_reads(MOST_COUNTED_ON_REQUEST)?, *self.recent_due_reads.lock());
        let best = |now: i64, recently| if now < MOST_COUNTED_ON_REQUEST as i64 { now } else { now.max(recently) };
        Ok(DueReads { events: best(now.events, recently.events), sweep: best(now.sweep, recently.sweep) })
    }

    /// It blocks.
    pub fn recount_due_reads(&self) -> Result<()> {
        self.count_due_reads(usize::MAX).map(|due| *self.recent_due_reads.lock() = due)
    }

    fn count_due_reads(&self, limit: usize) -> Result<DueReads> {
        let count = |lane| self.engine.jobs().count_due_reads(lane, limit);
        Ok(DueReads { events: count(Lane::Events)?, sweep: count(Lane::Sweep)? })
    }
}
