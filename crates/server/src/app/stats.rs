//! What this process counts and keeps for operators.

use parking_lot::Mutex;
use steadycat_engine::{Counts, Engine, Experiment, Result, Series};

use super::App;
use crate::problem::ProblemKind;

#[derive(Default)]
pub(crate) struct Stats {
    unsaved: Mutex<Counts>,
    report: Mutex<Option<CachedReport>>,
}

/// What takes a pass over a whole table, and so is made ahead of the pages that show it.
#[derive(Clone)]
pub(crate) struct CachedReport {
    pub experiments: Vec<Experiment>,
    pub scheduled_reads: i64,
}

impl CachedReport {
    fn make(engine: &Engine) -> Result<Self> {
        Ok(Self {
            experiments: engine.recovery().experiments()?,
            scheduled_reads: engine.queries().count_scheduled_reads()?,
        })
    }
}

impl App {
    pub fn count_authentic_webhook(&self) {
        self.stats.unsaved.lock().count(Series::Authentic, self.engine.now(), "");
    }

    pub fn count_rejection(&self, cause: ProblemKind) {
        let (now, mut unsaved) = (self.engine.now(), self.stats.unsaved.lock());
        unsaved.count(Series::Rejections, now, &cause.to_string());
        if cause.describe().0 == 401 && cause != ProblemKind::WrongKey {
            unsaved.count(Series::Inauthentic, now, "");
        }
    }

    /// It blocks. What cannot be saved is kept for the next time.
    pub fn save_counts(&self) -> Result<()> {
        let counts = std::mem::take(&mut *self.stats.unsaved.lock());
        self.engine.add_counts(&counts).inspect_err(|_| self.stats.unsaved.lock().absorb(counts))
    }

    /// It blocks.
    pub fn refresh_report(&self) -> Result<()> {
        CachedReport::make(&self.engine).map(|report| *self.stats.report.lock() = Some(report))
    }

    /// As the worker last made it. It blocks if it has not yet.
    pub fn recent_report(&self) -> Result<CachedReport> {
        let recent = self.stats.report.lock().clone();
        recent.map_or_else(|| CachedReport::make(&self.engine), Ok)
    }
}
