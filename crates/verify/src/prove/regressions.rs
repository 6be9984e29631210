//! Whether a patch made a scenario worse. One that was failing already can get worse too, so trials are compared.

use itertools::{Itertools, izip};

use crate::receipt::{ScenarioResult, Status, TrialResult};
use crate::trial::Mark;

pub fn got_worse(old: &ScenarioResult, patched: &ScenarioResult) -> bool {
    // One seed gives both sides the same plans, in the same order.
    let pairs = old.trials.iter().zip(&patched.trials);
    let (races, others): (Vec<_>, Vec<_>) = pairs.partition(|(before, _)| before.plan.depends_on_timing());
    // Who wins a race is partly chance, so only a large change counts.
    let newly_lost = races.iter().filter(|(before, after)| before.mark == Mark::Right && after.mark == Mark::Wrong);
    let is_right_in_order = old.trials.first().is_some_and(|orderly| orderly.mark == Mark::Right);
    let races_got_worse = is_right_in_order && 4 * newly_lost.count() > 3 * races.len();
    patched.status == Status::Failed
        && (old.status == Status::Passed
            || races_got_worse
            || others.iter().any(|(before, after)| broke(old, before, after)))
}

/// Where the old code is wrong about a check even in order, a disorder that made it right was luck.
fn broke(old: &ScenarioResult, before: &TrialResult, after: &TrialResult) -> bool {
    let orderly = old.trials.iter().find(|trial| trial.plan == before.plan.orderly()).unwrap_or(before);
    izip!(&orderly.is_right, &before.is_right, &after.is_right).contains(&(&true, &true, &false))
}

/// A trial that ended right can no longer be observed, as when the access check now fails for its customer.
pub fn lost_sight(old: &ScenarioResult, patched: &ScenarioResult) -> bool {
    old.trials
        .iter()
        .zip(&patched.trials)
        .any(|(before, after)| before.mark == Mark::Right && after.is_right.is_empty())
}
