//! Waiting until the app has made up its mind. A right answer is not believed at first sight, since a duplicate may
//! still be queued, and a wrong one is given longer still.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Bench, Trial, Unsettled};
use crate::app::{ObserveError, Sighting};
use crate::state::State;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// The first look finds everything new, and slow observers may take until the deadline for one more.
const FEWEST_LOOKS: usize = 3;

impl Trial<'_> {
    /// Returns whether anything differs from the last look.
    async fn look(&mut self, bench: &Bench<'_>) -> bool {
        let before = self.states();
        self.sightings = self.observe(bench, self.history.ends_at).await;
        // An app may revoke by storing the present as the expiry, and that is later than the history's end.
        let since_the_end = self.history.ends_at..=Timestamp::now();
        for sighting in self.sightings.iter_mut().flatten() {
            if sighting.expiry.is_some_and(|expiry| since_the_end.contains(&expiry)) {
                sighting.state = State::Inactive;
            }
        }
        before != self.states()
    }

    pub(super) async fn look_before_the_end(&mut self, bench: &Bench<'_>) {
        let sightings = self.observe(bench, Timestamp::now() - bench.app.config.policy.leeway).await;
        self.was_running = sightings.iter().flatten().any(|sighting| sighting.state.gives_access());
    }

    async fn observe(&self, bench: &Bench<'_>, now: Timestamp) -> Vec<Result<Sighting, ObserveError>> {
        let mut sightings = Vec::new();
        for (_, check) in self.checks().collect::<Vec<_>>() {
            sightings.push(bench.app.observe(check, now).await);
        }
        sightings
    }
}

impl Bench<'_> {
    /// Returns how long the app took to arrive at its last state.
    pub(super) async fn settle(&self, trials: &mut [&mut Trial<'_>], patience: Duration) -> Duration {
        let (started, deadline) = (Instant::now(), Duration::from(self.app.config.settle.deadline));
        let mut changed_at = started;
        for looks in 1.. {
            let look_began = Instant::now();
            let changes = self.side_by_side(trials.iter_mut().map(|trial| trial.look(self))).await;
            let wait =
                if trials.iter().all(|trial| trial.looks_right()) { self.quiet() } else { self.quiet().max(patience) };
            if looks == 1 || changes.contains(&true) {
                changed_at = Instant::now();
                // One customer's change may be the sign of a queue that still holds work for the others.
                if looks >= FEWEST_LOOKS && started.elapsed() > deadline {
                    trials.iter_mut().for_each(|trial| trial.unsettled = Some(Unsettled::StillChanging));
                    break;
                }
            } else if look_began - changed_at >= wait {
                break;
            }
            let pause = (4 * look_began.elapsed()).max(SHORTEST_PAUSE).min(wait / 2);
            sleep(pause.min(wait.saturating_sub(changed_at.elapsed()))).await;
        }
        changed_at - started
    }

    /// How long the trial took to come right, if it did before the deadline.
    pub(super) async fn await_right(&self, trial: &mut Trial<'_>) -> Option<Duration> {
        let started = Instant::now();
        loop {
            let waited = started.elapsed();
            trial.look(self).await;
            if trial.looks_right() || waited > Duration::from(self.app.config.settle.deadline) {
                return trial.looks_right().then_some(waited);
            }
            sleep(SHORTEST_PAUSE).await;
        }
    }
}
