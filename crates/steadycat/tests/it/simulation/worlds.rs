//! The whole timeline, in one process, for many seeds.

use std::ops::Range;
use std::sync::Arc;

use steadycat_core::UserId;
use steadycat_engine::Repair;
use steadycat_testkit::{TestDatabase, on_both_databases};

use super::compare::{Answer, Judge, Stage, Tally, as_the_sandbox_says};
use super::setting;
use super::story::{story, wants_stories};
use super::timeline::{Conditions, DAYS, Timeline};

on_both_databases!(webhooks_alone, webhooks_and_reads, lost_webhooks_and_reads, lost_webhooks_and_one_reconcile);

fn webhooks_alone(database: &TestDatabase) {
    run(database, 1000, 0.0, false);
}

fn webhooks_and_reads(database: &TestDatabase) {
    run(database, 2000, 0.0, true);
}

fn lost_webhooks_and_reads(database: &TestDatabase) {
    run(database, 3000, 0.1, true);
}

fn lost_webhooks_and_one_reconcile(database: &TestDatabase) {
    run(database, 4000, 0.1, false);
}

/// On Play, one of its people changes plan five hours before the renewal, and a read shows the old period cut short.
#[test]
fn a_read_takes_no_rollover_away() {
    play(&TestDatabase::sqlite(), 4001..4002, 250, 0.1, false);
}

fn run(database: &TestDatabase, first_seed: u64, lost: f64, reads: bool) {
    let first_seed = first_seed + setting("SIMULATION_SEED", 0);
    let worlds = setting("SIMULATION_WORLDS", if database.is_sqlite() { 3 } else { 1 });
    play(database, first_seed..first_seed + worlds, setting("SIMULATION_PEOPLE", 100) as usize, lost, reads);
}

fn play(database: &TestDatabase, seeds: Range<u64>, people: usize, lost: f64, reads: bool) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let runtime = Arc::new(runtime);
    let ends_at = "2026-12-01T15:00:00Z".parse().unwrap();
    let (mut before, mut after, mut events) = (Tally::default(), Tally::default(), 0);
    let (mut calls, mut changed) = (0, 0);
    for seed in seeds {
        let database = database.sibling();
        let mut timeline = Timeline::new(&database, Conditions { seed, people, lost, reads, ends_at }, runtime.clone());
        timeline.live_until(DAYS);
        timeline.finish();
        before += compare(&timeline, Stage::BeforeReconcile);
        timeline.reconcile();
        after += compare(&timeline, Stage::AfterReconcile);
        assert_eq!(timeline.engine.queries().status().unwrap().retried, 0, "seed {seed}");
        let rebuilt = timeline.engine.upkeep().rebuild(Repair::No, |_, _| {}).unwrap();
        after.wrong.extend(rebuilt.examples.iter().map(|difference| format!("seed {seed}, rebuild: {difference:?}")));
        (calls, changed) = (calls + timeline.budget.calls, changed + timeline.budget.changed_customers);
        events += timeline.revenuecat.sandbox.world().events().len();
    }
    println!("{events} events. Before `reconcile`, {before}. After it, {after}.");
    if reads {
        println!("{:.3} calls for each of {changed} changed customers.", calls as f64 / changed as f64);
    }
    before += after;
    before.assert_right();
}

/// First the operator credits whatever has turned up of the product that was mapped late.
fn compare(timeline: &Timeline, stage: Stage) -> Tally {
    timeline.engine.wallets().credit_withheld().unwrap();
    let world = timeline.revenuecat.sandbox.world().clone();
    let mut judge = Judge::new(&world, &timeline.record, stage);
    let withheld = timeline.engine.wallets().withheld("", 10_000).unwrap().into_iter();
    judge.in_doubt = withheld.filter(|row| row.reason == "maybe_duplicate").map(|row| row.alias).collect();
    for (user, environment) in judge.questions() {
        // Only its webhook or a sync makes the server look for one.
        if world.truth(user, as_the_sandbox_says(environment)).temporary_grant {
            timeline.sync(user);
        }
        let view = timeline.engine.queries().customer(&UserId::new(user).unwrap(), environment).unwrap();
        let answer = view.map(Answer::from).unwrap_or_default();
        if !judge.check(user, environment, &answer, world.now()..=world.now()) && wants_stories() {
            let story = story(&world, &timeline.record, &timeline.engine, user, environment);
            println!("{}\n{story}", judge.tally.wrong.last().unwrap());
        }
    }
    judge.tally
}
