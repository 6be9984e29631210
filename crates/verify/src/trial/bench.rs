//! Running many trials against one app. Their customers are independent, so they go side by side and settle together.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use steadycat_sandbox::{Environment, Interval, Outcome};
use strum::VariantArray;
use tokio::time::sleep;

use super::hooks::is_per_user;
use super::{Mark, Trial, Unsettled};
use crate::app::{App, Halt, Stop};
use crate::config::Premise;
use crate::plan::{Move, Plan, Stage};
use crate::provider::Provider;
use crate::state::Question;
use crate::suite::Case;

/// A period that is to run out does so this long before its history ends.
const LAST_WAIT: Interval = Interval::seconds(1);

pub struct Bench<'a> {
    pub app: App<'a>,
    pub(super) provider: &'a Provider,
    /// The app came up. Until then, whatever a hook reaches is not the app.
    is_open: bool,
    /// A control that passed. One more of it, sent last, shows when the app has worked off its queue.
    pub(super) marker: Option<&'a Case>,
    /// A marker never showed, and no more are waited for.
    pub(super) is_behind: bool,
    /// How long the controls took to show.
    pub(super) lag: Duration,
    /// Those whom `setup` may have made.
    accounts: Vec<String>,
    pub(super) one_reconcile_at_a_time: tokio::sync::Mutex<()>,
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
        self.app.start_services().await?;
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
    pub async fn run_controls(&mut self, controls: &[&'a Case]) -> Result<Vec<Trial<'a>>, Halt> {
        let mut trials = controls.iter().map(|control| self.orderly_trial(control)).collect_vec();
        let patience = Duration::from(self.app.config.settle.deadline) / 2;
        self.lag = self.run_stage(Stage::Calm, &mut trials.iter_mut().collect_vec(), patience).await?;
        self.marker =
            controls.iter().zip(&trials).find(|(_, trial)| trial.mark() == Mark::Right).map(|(control, _)| *control);
        Ok(trials)
    }

    /// `patience` is how long a wrong state must last. After a halt, the trials of earlier stages are concluded still.
    pub async fn run(&mut self, groups: &mut [Vec<Trial<'a>>], patience: Duration) -> Result<(), Halt> {
        for &stage in Stage::VARIANTS {
            let mut staged = groups.iter_mut().flatten().filter(|trial| trial.stage() == stage).collect_vec();
            if !staged.is_empty() {
                self.run_stage(stage, &mut staged, patience).await?;
            }
        }
        Ok(())
    }

    pub fn trials(&self, case: &'a Case, plans: Vec<Plan>) -> Vec<Trial<'a>> {
        plans.into_iter().map(|plan| Trial::new(case, plan, self.app.config, Interval::ZERO)).collect()
    }

    pub fn orderly_trial(&self, case: &'a Case) -> Trial<'a> {
        let plan = Plan::of((0..case.outline.events.len()).map(Move::Deliver));
        Trial::new(case, plan, self.app.config, Interval::ZERO)
    }

    async fn run_stage(
        &mut self,
        stage: Stage,
        trials: &mut [&mut Trial<'a>],
        patience: Duration,
    ) -> Result<Duration, Halt> {
        let accounts = match stage {
            Stage::RunningOut => self.deliver_and_run_out(trials).await?,
            _ => self.deliver(stage, trials, patience).await?,
        };
        self.hook("expire", &self.app.config.hooks.expire, &accounts).await?;
        let lag = self.settle(trials, patience).await;
        self.ensure_alive(trials).await?;
        for trial in trials {
            // What stayed wrong through a whole deadline is wrong, but what looks right may yet be spoilt.
            if self.is_behind && trial.looks_right() {
                trial.unsettled.get_or_insert(Unsettled::Behind);
            }
            trial.note_reads(self.provider);
            trial.read_back = self.read_back(trial);
            trial.concluded = true;
        }
        Ok(lag)
    }

    /// Carries out the plans, until the app has caught up. Returns the ids of their accounts.
    async fn deliver(
        &mut self,
        stage: Stage,
        trials: &mut [&mut Trial<'a>],
        patience: Duration,
    ) -> Result<Vec<String>, Halt> {
        let (accounts, was_behind) = (self.admit(trials).await?, self.is_behind);
        self.advance(trials).await?;
        match stage {
            Stage::Calm | Stage::RunningOut | Stage::Reconcile => {}
            Stage::Outage => {
                self.catch_up(&accounts).await?;
                // An app that uses the API and refused nothing may yet read it in the background.
                if self.provider.traffic().reads > 0 && !trials.iter().any(|trial| trial.was_refused()) {
                    sleep(patience).await;
                }
                trials.iter_mut().for_each(|trial| trial.end_outage(&self.provider.sandbox));
                // A queue that keeps its order rightly held the markers back until now.
                self.is_behind = was_behind;
            }
            Stage::Restart => {
                self.retry(trials).await?;
                self.catch_up(&accounts).await?;
                sleep(2 * self.lag).await;
                self.app.restart(Stop::Gracefully).await?;
            }
            Stage::Crash => self.app.restart(Stop::Abruptly).await?,
        }
        trials.iter_mut().for_each(|trial| trial.pass_restart());
        self.advance(trials).await?;
        self.retry(trials).await?;
        self.catch_up(&accounts).await?;
        trials.iter_mut().for_each(|trial| trial.reveal_all(self.provider));
        Ok(accounts)
    }

    /// The histories are played again, so that their periods end just after the deliveries. If those take longer than
    /// was allowed, an app could have seen that the period is over, and they are played with more time.
    async fn deliver_and_run_out(&mut self, trials: &mut [&mut Trial<'a>]) -> Result<Vec<String>, Halt> {
        let config = self.app.config;
        let moves = trials.iter().map(|trial| trial.plan.moves.len()).max().unwrap_or(0);
        let mut allowed = Duration::from_secs(1) + self.pause() * (moves as u32 + 1);
        loop {
            let lead = Interval::millis(allowed.as_millis() as u64) + LAST_WAIT;
            let runs_out_at = Timestamp::now() + allowed;
            for trial in trials.iter_mut() {
                **trial = Trial::new(trial.case, trial.plan.clone(), config, lead);
            }
            let accounts = self.deliver(Stage::RunningOut, trials, Duration::ZERO).await?;
            sleep(self.pause()).await;
            self.side_by_side(trials.iter_mut().map(|trial| trial.look_before_the_end(self))).await;
            if Timestamp::now() < runs_out_at {
                let ends_at = trials.iter().map(|trial| trial.history.ends_at).max().unwrap_or_default();
                sleep(Interval::between(Timestamp::now(), ends_at).into()).await;
                return Ok(accounts);
            }
            if allowed > Duration::from(config.settle.deadline) {
                trials.iter_mut().for_each(|trial| trial.unsettled = Some(Unsettled::TooSlow));
                return Ok(accounts);
            }
            allowed *= 3;
        }
    }

    /// Makes the trials' customers known to the app. Returns their ids.
    pub(super) async fn admit(&mut self, trials: &[&mut Trial<'a>]) -> Result<Vec<String>, Halt> {
        let accounts = trials.iter().flat_map(|trial| trial.history.ids.accounts()).collect_vec();
        self.accounts.extend_from_slice(&accounts);
        let setup = &self.app.config.hooks.setup;
        if is_per_user(setup) {
            self.hook("setup", setup, &accounts).await?;
        }
        Ok(accounts)
    }

    pub(super) async fn ensure_alive(&self, trials: &[&mut Trial<'a>]) -> Result<(), Halt> {
        let was_unreachable =
            trials.iter().flat_map(|trial| &trial.attempts).any(|attempt| attempt.outcome == Outcome::Unreachable);
        if was_unreachable && !self.app.is_listening().await { Err(Halt::Died) } else { Ok(()) }
    }

    fn read_back(&self, trial: &Trial<'_>) -> Vec<Option<bool>> {
        // In Play's renewal gap the API is itself wrong.
        let is_known = trial.history.timeline.is_some() && trial.case.source.traits.premise != Some(Premise::Leeway);
        let answers = trial.checks().map(|(_, check)| match &check.question {
            Question::Access { entitlement } if is_known => {
                Some(self.provider.sandbox.read_back(&check.user, Environment::Production).contains(entitlement))
            }
            _ => None,
        });
        answers.collect()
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
