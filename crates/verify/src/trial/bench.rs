//! Running many trials against one app. Their customers are independent, so they go side by side and settle together.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use steadycat_sandbox::{Environment, Outcome, RETRY_DELAYS, Sandbox};
use strum::VariantArray;
use tokio::time::sleep;

use super::{Mark, Trial, Unsettled};
use crate::app::{App, Halt, Stop};
use crate::config::Call;
use crate::placeholders::USER;
use crate::plan::{Move, Plan, Stage};
use crate::provider::Provider;
use crate::state::Question;
use crate::suite::Case;

/// RevenueCat's first wait, of 150 seconds, becomes 50 ms.
const RETRY_SPEED_UP: u32 = 3_000;

pub struct Bench<'a> {
    pub app: App<'a>,
    provider: &'a Provider,
    /// The app came up. Until then, whatever a hook reaches is not the app.
    is_open: bool,
    /// A control that passed. One more of it, sent last, shows when the app has worked off its queue.
    marker: Option<&'a Case>,
    /// A marker never showed, and no more are waited for.
    is_behind: bool,
    /// How long the controls took to show.
    lag: Duration,
    /// Those whom `setup` may have made.
    accounts: Vec<String>,
    one_reconcile_at_a_time: tokio::sync::Mutex<()>,
}

impl<'a> Bench<'a> {
    pub fn new(app: App<'a>, provider: &'a Provider) -> Self {
        let (marker, lag, accounts) = (None, Duration::ZERO, Vec::new());
        Self {
            app,
            provider,
            is_open: false,
            marker,
            is_behind: false,
            lag,
            accounts,
            one_reconcile_at_a_time: Default::default(),
        }
    }

    pub async fn open(&mut self) -> Result<(), Halt> {
        self.app.build().await?;
        self.app.start().await?;
        self.is_open = true;
        let setup = &self.app.config.hooks.setup;
        if is_per_user(setup) { Ok(()) } else { self.app.hook("setup", setup, None).await }
    }

    /// Takes how the run ended, and gives the first halt.
    pub async fn tear_down(&self, outcome: Result<(), Halt>) -> Result<(), Halt> {
        if !self.is_open || matches!(outcome, Err(Halt::PortTaken(_))) {
            return outcome;
        }
        outcome.and(self.hook("teardown", &self.app.config.hooks.teardown, &self.accounts).await)
    }

    /// Nothing is known yet of how slow the app is, so a wrong state is given half of the deadline.
    pub async fn run_controls(&mut self, controls: &[&'a Case]) -> Result<Vec<Trial>, Halt> {
        let mut trials = controls.iter().map(|control| self.orderly_trial(control)).collect_vec();
        let patience = Duration::from(self.app.config.settle.deadline) / 2;
        self.lag = self.run_stage(Stage::Calm, &mut trials.iter_mut().collect_vec(), patience).await?;
        self.marker =
            controls.iter().zip(&trials).find(|(_, trial)| trial.mark() == Mark::Right).map(|(control, _)| *control);
        Ok(trials)
    }

    /// `patience` is how long a wrong state must last. After a halt, the trials of earlier stages are concluded still.
    pub async fn run(&mut self, groups: &mut [Vec<Trial>], patience: Duration) -> Result<(), Halt> {
        for &stage in Stage::VARIANTS {
            let mut staged = groups.iter_mut().flatten().filter(|trial| trial.plan.stage() == stage).collect_vec();
            if !staged.is_empty() {
                self.run_stage(stage, &mut staged, patience).await?;
            }
        }
        Ok(())
    }

    pub fn trials(&self, case: &Case, plans: Vec<Plan>) -> Vec<Trial> {
        plans.into_iter().map(|plan| Trial::new(case, plan, self.app.config)).collect()
    }

    async fn run_stage(
        &mut self,
        stage: Stage,
        trials: &mut [&mut Trial],
        patience: Duration,
    ) -> Result<Duration, Halt> {
        let known_to_api = trials.iter().map(|trial| trial.history.world.is_some()).collect_vec();
        let accounts = self.admit(trials).await?;

        self.advance(trials).await?;
        match stage {
            Stage::Calm | Stage::Reconcile => {}
            Stage::Outage => {
                self.catch_up(&accounts).await?;
                // An app that uses the API and refused nothing may yet read it in the background.
                if self.provider.traffic().reads > 0 && !trials.iter().any(|trial| trial.was_refused()) {
                    sleep(patience).await;
                }
                trials.iter_mut().for_each(|trial| trial.end_outage(self.sandbox()));
            }
            Stage::Restart => {
                self.retry(trials).await?;
                self.catch_up(&accounts).await?;
                sleep(2 * self.lag).await;
                self.app.restart(Stop::Gracefully).await?;
            }
            Stage::Crash => self.app.restart(Stop::Abruptly).await?,
        }
        self.advance(trials).await?;
        self.retry(trials).await?;
        self.catch_up(&accounts).await?;
        let lag = self.settle(trials, patience).await;
        self.ensure_alive(trials).await?;
        for (trial, known) in trials.iter_mut().zip(known_to_api) {
            // What stayed wrong through a whole deadline is wrong, but what looks right may yet be spoilt.
            if self.is_behind && trial.looks_right() {
                trial.unsettled.get_or_insert(Unsettled::Behind);
            }
            trial.read_back = self.read_back(trial, known);
            trial.concluded = true;
        }
        Ok(lag)
    }

    /// Makes the trials' customers known to the API and to the app. Returns their ids.
    async fn admit(&mut self, trials: &mut [&mut Trial]) -> Result<Vec<String>, Halt> {
        let accounts = trials.iter().flat_map(|trial| trial.history.ids.accounts()).collect_vec();
        trials
            .iter_mut()
            .filter_map(|trial| trial.history.world.take())
            .for_each(|world| self.sandbox().world().absorb(world));
        self.accounts.extend_from_slice(&accounts);
        let setup = &self.app.config.hooks.setup;
        if is_per_user(setup) {
            self.hook("setup", setup, &accounts).await?;
        }
        Ok(accounts)
    }

    async fn advance(&self, trials: &mut [&mut Trial]) -> Result<(), Halt> {
        self.side_by_side(trials.iter_mut().map(|trial| trial.advance(self))).await.into_iter().collect()
    }

    /// After a round in which nothing was accepted, one refusal of each kind is tried before all the others are. That
    /// keeps a handler which always fails from being sent the whole suite six times.
    async fn retry(&self, trials: &mut [&mut Trial]) -> Result<(), Halt> {
        let mut is_stalled = false;
        for delay in RETRY_DELAYS {
            if !trials.iter().any(|trial| trial.wants_retry()) {
                break;
            }
            sleep(Duration::from(delay) / RETRY_SPEED_UP).await;
            let mut kinds = HashSet::new();
            let owing = trials.iter_mut().filter(|trial| trial.wants_retry());
            let (scouts, others): (Vec<_>, Vec<_>) = owing.partition(|trial| kinds.insert(trial.refusals()));
            let mut accepted = self.side_by_side(scouts.into_iter().map(|trial| trial.retry(self))).await;
            if !is_stalled || accepted.contains(&true) {
                accepted.extend(self.side_by_side(others.into_iter().map(|trial| trial.retry(self))).await);
            }
            is_stalled = !accepted.contains(&true);
        }
        self.ensure_alive(trials).await
    }

    /// Waits until the app has worked through all that was sent, as far as can be told from outside.
    async fn catch_up(&mut self, accounts: &[String]) -> Result<(), Halt> {
        let mut marker = self.marker.filter(|_| !self.is_behind).map(|control| self.orderly_trial(control));
        let markers = &mut marker.iter_mut().collect_vec();
        let own_accounts = self.admit(markers).await?;
        self.advance(markers).await?;
        self.retry(markers).await?;
        self.hook("drain", &self.app.config.hooks.drain, &[accounts, &own_accounts].concat()).await?;
        if let Some(marker) = &mut marker {
            self.is_behind = !self.await_right(marker).await;
        }
        Ok(())
    }

    async fn ensure_alive(&self, trials: &[&mut Trial]) -> Result<(), Halt> {
        let was_unreachable =
            trials.iter().flat_map(|trial| &trial.attempts).any(|attempt| attempt.outcome == Outcome::Unreachable);
        if was_unreachable && !self.app.is_listening().await { Err(Halt::Died) } else { Ok(()) }
    }

    fn read_back(&self, trial: &Trial, known_to_api: bool) -> Vec<Option<bool>> {
        let answers = trial.checks().map(|(_, check)| match &check.question {
            Question::Access { entitlement } if known_to_api => {
                Some(self.sandbox().read_back(&check.user, Environment::Production).contains(entitlement))
            }
            _ => None,
        });
        answers.collect()
    }

    pub(super) async fn reconcile(&self, accounts: &[String]) -> Result<(), Halt> {
        let _turn = self.one_reconcile_at_a_time.lock().await;
        self.hook("reconcile", &self.app.config.hooks.reconcile, accounts).await
    }

    async fn hook(&self, name: &'static str, call: &Option<Call>, accounts: &[String]) -> Result<(), Halt> {
        if !is_per_user(call) {
            return self.app.hook(name, call, None).await;
        }
        self.side_by_side(accounts.iter().map(|user| self.app.hook(name, call, Some(user)))).await.into_iter().collect()
    }

    fn orderly_trial(&self, case: &Case) -> Trial {
        Trial::new(case, Plan::of((0..case.outline.events.len()).map(Move::Deliver)), self.app.config)
    }

    pub(super) fn sandbox(&self) -> &'a Sandbox {
        &self.provider.sandbox
    }

    pub(super) fn quiet(&self) -> Duration {
        Duration::from(self.app.config.settle.quiet).max(2 * self.lag)
    }

    /// The results come in no particular order.
    pub(super) fn side_by_side<F: Future>(
        &self,
        jobs: impl Iterator<Item = F>,
    ) -> stream::Collect<Jobs<F>, Vec<F::Output>> {
        stream::iter(jobs.collect_vec()).buffer_unordered(self.app.config.scenarios.parallel.get()).collect()
    }
}

type Jobs<F> = stream::BufferUnordered<stream::Iter<std::vec::IntoIter<F>>>;

fn is_per_user(hook: &Option<Call>) -> bool {
    hook.as_ref().is_some_and(|call| call.mentions(USER))
}
