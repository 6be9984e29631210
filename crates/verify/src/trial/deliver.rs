//! Making a trial's moves, and retrying as RevenueCat does.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use steadycat_sandbox::{Fault, Interval, Outcome, Sandbox};
use tokio::time::{sleep, timeout};

use super::{Attempt, Bench, Trial};
use crate::app::Halt;
use crate::plan::{Move, Stage, Tweak};

/// Well within the five minutes that handlers allow.
const OLDEST_SIGNATURE_SECONDS: usize = 30;
/// A handler that hangs would otherwise hold a run for six timeouts an event.
const MOST_TIMEOUTS: usize = 2;
/// How long a read is held for a delivery that does not end, as when the app locks the customer meanwhile.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// Some of the API's dates are in whole seconds.
const BETWEEN_READS: Duration = Duration::from_secs(1);

impl Trial<'_> {
    /// False at a restart or a crash, which is the bench's to carry out for all trials at once.
    pub(super) fn can_move(&self) -> bool {
        !matches!(self.plan.moves.get(self.made), None | Some(Move::Restart | Move::Crash))
    }

    pub(super) fn pass_restart(&mut self) {
        self.made += 1;
    }

    pub(super) async fn make_move(&mut self, bench: &Bench<'_>) -> Result<(), Halt> {
        let (place, provider) = (self.made, bench.provider);
        self.made += 1;
        match self.plan.moves[place].clone() {
            Move::Outage(status) => self.begin_outage(&provider.sandbox, status),
            Move::Reconcile => {
                self.reveal_all(provider);
                bench.reconcile(&self.history.ids.accounts()).await?;
            }
            Move::Overtake(events, passes) => self.overtake(bench, place, events, passes).await,
            step => {
                self.reveal(step.events(), provider);
                let sends = step.events().iter().map(|&event| self.send(bench, place, event));
                join_all(sends).await.into_iter().for_each(|attempt| self.record(attempt));
            }
        }
        Ok(())
    }

    async fn overtake(&mut self, bench: &Bench<'_>, place: usize, [slow, fast]: [usize; 2], passes: u32) {
        let (reads, users) = (bench.provider.reads(), self.history.ids.all());
        self.reveal(&[slow], bench.provider);
        let caught = reads.hold(users.clone(), passes);
        let first = self.send(bench, place, slow).shared();
        let held = tokio::select! {
            held = caught => held.ok(),
            () = first.clone().then(|_| sleep(bench.pause())) => None,
        };
        if held.is_some() {
            sleep(BETWEEN_READS).await;
        }
        self.reveal(&[fast], bench.provider);
        let (reads_before, second) = (reads.of(&users), self.send(bench, place, fast).shared());
        if let Some(_released_on_drop) = held {
            let is_answered = timeout(LONGEST_HOLD, second.clone()).await.is_ok();
            sleep(2 * bench.pause()).await;
            self.overtook_read = is_answered && reads.of(&users) > reads_before;
        }
        join_all([first, second]).await.into_iter().for_each(|attempt| self.record(attempt));
    }

    fn send<'b>(&self, bench: &'b Bench<'_>, place: usize, event: usize) -> impl Future<Output = Attempt> + use<'b> {
        let (step, body) = (self.plan.moves[place].clone(), self.history.events[event].body.clone());
        let (webhook, age) = (&bench.app.webhook, self.signature_age(place, event));
        async move {
            let (outcome, answer) = match step {
                Move::HangUp(_) => webhook.hang_up(&body).await,
                Move::Forge(_, forgery) => webhook.forge(&body, forgery).await,
                _ => webhook.deliver(&body, age).await,
            };
            Attempt { step: Some(place), event, outcome, answer }
        }
    }

    pub(super) fn wants_retry(&self) -> bool {
        // An app may rightly wait out an outage for longer than we wait for its answer.
        let counts = |attempt: &&Attempt| attempt.step.is_none() || self.plan.stage() != Stage::Outage;
        let timeouts = self.attempts.iter().filter(counts).filter(|it| it.outcome == Outcome::TimedOut).count();
        !self.owed.is_empty() && timeouts < MOST_TIMEOUTS
    }

    /// The kinds of event that are still owed.
    pub(super) fn refusals(&self) -> BTreeSet<String> {
        self.owed.iter().map(|&event| self.history.events[event].label.clone()).collect()
    }

    /// The same bodies, signed afresh. Returns whether any was accepted.
    pub(super) async fn retry(&mut self, bench: &Bench<'_>) -> bool {
        let owed_before = self.owed.len();
        let mut may_be_at_work = false;
        for event in self.owed.clone() {
            if may_be_at_work {
                sleep(bench.pause()).await;
            }
            let (outcome, answer) = bench.app.webhook.deliver(&self.history.events[event].body, Interval::ZERO).await;
            may_be_at_work = outcome.is_success();
            self.record(Attempt { step: None, event, outcome, answer });
        }
        self.owed.len() < owed_before
    }

    fn begin_outage(&self, sandbox: &Sandbox, status: u16) {
        let fault = status
            .try_into()
            .map_or(Fault::RateLimited { retry_after_seconds: 1 }, |status| Fault::ServerError { status });
        self.history.ids.accounts().iter().for_each(|user| sandbox.begin_outage(user, fault));
    }

    pub(super) fn end_outage(&mut self, sandbox: &Sandbox) {
        self.failed_reads += self.history.ids.accounts().iter().map(|user| sandbox.end_outage(user)).sum::<u32>();
    }

    /// Signatures count whole seconds, and a delivery takes less than one. Backdating keeps them in the intended order.
    fn signature_age(&self, place: usize, event: usize) -> Interval {
        let backdated =
            |still_to_come: usize| Interval::seconds((2 * still_to_come).min(OLDEST_SIGNATURE_SECONDS) as u64);
        if self.plan.tweak == Some(Tweak::SignedInEventOrder) {
            backdated(self.history.events.len() - event) + Interval::between(self.history.ends_at, Timestamp::now())
        } else {
            backdated(self.plan.moves.len() - place)
        }
    }

    /// One 200 settles an event, but a duplicate that never got through has tested nothing and is sent again.
    fn record(&mut self, attempt: Attempt) {
        let (event, got_through) = (attempt.event, attempt.outcome != Outcome::Unreachable);
        self.attempts.push(attempt);
        let was_accepted = self.attempts.iter().any(|made| made.event == event && made.outcome.is_success());
        if self.plan.is_forged() || (was_accepted && got_through) {
            self.owed.remove(&event);
        } else {
            self.owed.insert(event);
        }
    }
}
