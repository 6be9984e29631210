//! The real binary takes over a timeline for its last weeks, whose webhooks all arrive at once and in any order.

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use rand::prelude::*;
use serde_json::json;
use steadycat_engine::{Engine, Request};
use steadycat_sandbox::{Chance, Courier, Delivery, DeliveryPlan, Endpoint, Fault, Interval, Sender, World};
use steadycat_testkit::{ADMIN_KEY, API_KEY, SIGNING_SECRET, TestDatabase, on_both_databases};
use tokio::runtime::Runtime;

use super::compare::{Answer, Judge, Stage, Tally, as_the_sandbox_says};
use super::plans::currencies_toml;
use super::setting;
use super::story::{story, wants_stories};
use super::timeline::{CHANGE_DAY, Conditions, Record, Timeline, random_spend};
use crate::served::{LocalRevenueCat, Served, answer, eventually, outcome, steadycat};

on_both_databases!(webhooks_alone_are_right_wherever_they_tell, reconciliation_repairs_what_was_dropped);

const RESTARTS: usize = 4;

/// A database that has been through a cut-over, spends and a change of settings, and the webhooks that it has missed.
pub struct Takeover {
    pub runtime: Arc<Runtime>,
    pub revenuecat: LocalRevenueCat,
    pub record: Record,
    pub deliveries: Vec<Delivery>,
    /// Kept open only if stories are wanted.
    engine: Option<Arc<Engine>>,
}

impl Takeover {
    pub fn prepare(database: &TestDatabase, lost: f64) -> Self {
        let (seed, people) = (setting("SIMULATION_SEED", 1), setting("SIMULATION_PEOPLE", 300) as usize);
        let runtime = Arc::new(Runtime::new().unwrap());
        let mut timeline = Timeline::new(
            database,
            Conditions { seed, people, lost, reads: false, ends_at: Timestamp::now() },
            runtime.clone(),
        );
        timeline.live_until(CHANGE_DAY + 1);
        timeline.go_offline_to_the_end();
        let Timeline { revenuecat, record, on_their_way, engine, .. } = timeline;
        let events: Vec<_> = on_their_way.into_iter().map(|(_, event)| event).collect();
        let plan = DeliveryPlan { reorder: true, overlap: Chance::percent(5), ..DeliveryPlan::default() };
        Self {
            runtime,
            revenuecat,
            record,
            deliveries: plan.schedule(&events, seed),
            engine: wants_stories().then_some(engine),
        }
    }

    pub fn world(&self) -> World {
        self.revenuecat.sandbox.world().clone()
    }

    /// By the end of these, the API has caught up with the events before them.
    pub fn lose_the_last_minutes(&mut self) {
        self.record.lost.extend_from_slice(self.revenuecat.sandbox.world().advance(Interval::minutes(3)));
    }

    pub fn reconcile(&self, database: &TestDatabase) -> String {
        let (code, report) = outcome(self.revenuecat.steadycat(database).arg("reconcile"));
        assert_eq!(code, 0, "{report}");
        report
    }

    /// First the operator credits whatever has turned up of the product that was mapped late.
    pub fn compare(&self, served: &Served, stage: Stage) -> Tally {
        // A 503 asks for another try, as when replicas with a backlog of reads keep the database busy.
        let credit = async || {
            let request = served.client.post(served.url("/v1/uncredited/credit")).bearer_auth(ADMIN_KEY);
            Some(answer(request).await.0).filter(|&status| status != 503)
        };
        assert_eq!(self.runtime.block_on(eventually("the withheld payments to be credited", credit)), 200);
        let world = self.world();
        let mut judge = Judge::new(&world, &self.record, stage);
        let (_, listed) = self.runtime.block_on(answer(served.admin("/v1/uncredited?limit=1000")));
        let in_doubt = listed["items"].as_array().unwrap().iter().filter(|item| item["reason"] == "maybe_duplicate");
        judge.in_doubt = in_doubt.map(|item| item["customer"].as_str().unwrap().to_owned()).collect();
        let ask = async |(user, environment)| {
            // Only its webhook or a sync makes the server look for one.
            while world.truth(user, as_the_sandbox_says(environment)).temporary_grant {
                let sync = served.client.post(served.url(&format!("/v1/customers/{user}/sync"))).bearer_auth(API_KEY);
                if answer(sync).await.0 != 503 {
                    break;
                }
            }
            let asked_at = Timestamp::now();
            let (_, body) = answer(served.get(&format!("/v1/customers/{user}?environment={environment}"))).await;
            (user, environment, Answer::from(&body), asked_at..=Timestamp::now())
        };
        let answers: Vec<_> = self.runtime.block_on(stream::iter(judge.questions()).map(ask).buffered(32).collect());
        for (user, environment, answer, during) in answers {
            if !judge.check(user, environment, &answer, during)
                && let Some(engine) = &self.engine
            {
                println!(
                    "{}\n{}",
                    judge.tally.wrong.last().unwrap(),
                    story(&world, &self.record, engine, user, environment)
                );
            }
        }
        judge.tally
    }

    /// With the server killed between parts, while it may still be applying. Half-way, its amounts change.
    fn deliver(&mut self, database: &TestDatabase, access: &str) -> Served {
        let world = self.world();
        let (users, mut dice) = (world.user_ids().collect::<Vec<_>>(), StdRng::seed_from_u64(world.config().seed));
        for (number, part) in self.deliveries.chunks(self.deliveries.len().div_ceil(RESTARTS)).enumerate() {
            let settings = format!("{access}\n{}", currencies_toml(if number < RESTARTS / 2 { 1 } else { 2 }));
            std::fs::write(database.folder.path().join("steadycat.toml"), settings).unwrap();
            let served = Served::start(database);
            let endpoint = Endpoint {
                signing_secret: Some(SIGNING_SECRET.into()),
                ..Endpoint::new(served.url("/webhooks/revenuecat").parse().unwrap())
            };
            let mut courier =
                Courier::new(Sender::new(&endpoint).unwrap()).with_concurrency(NonZeroUsize::new(32).unwrap());
            courier.enqueue(part.iter().cloned(), world.now());
            assert!(self.runtime.block_on(courier.deliver_all()).iter().all(|attempt| !attempt.gave_up()));
            for user in users.sample(&mut dice, users.len() / 10).collect::<Vec<_>>() {
                let (request, at) = (random_spend(user, &mut dice), Timestamp::now());
                if self.runtime.block_on(answer(spend(&served, &request))).0 == 200 {
                    self.record.note_spend(&request, at);
                }
            }
        }
        // The last server has no settings file, and must go by what the others stored.
        std::fs::remove_file(database.folder.path().join("steadycat.toml")).unwrap();
        let served = Served::start(database);
        assert_eq!(self.runtime.block_on(served.settled())["failed"], 0);
        served
    }
}

pub fn spend(served: &Served, request: &Request) -> reqwest::RequestBuilder {
    let url = served.url(&format!("/v1/customers/{}/wallet/transactions", request.user));
    let post = served.client.post(url).bearer_auth(API_KEY).header("idempotency-key", &request.idempotency_key);
    post.json(&json!({ "adjustments": request.adjustments }))
}

#[track_caller]
pub fn assert_rebuilds(database: &TestDatabase) {
    let (code, report) = outcome(steadycat(database).args(["rebuild", "--dry-run"]));
    assert_eq!(code, 0, "{report}");
}

fn webhooks_alone_are_right_wherever_they_tell(database: &TestDatabase) {
    let mut takeover = Takeover::prepare(database, 0.0);
    let served = takeover.deliver(database, "");
    takeover.compare(&served, Stage::BeforeReconcile).assert_right();
    assert_rebuilds(database);
}

fn reconciliation_repairs_what_was_dropped(database: &TestDatabase) {
    let mut takeover = Takeover::prepare(database, 0.2);
    drop(takeover.deliver(database, ""));
    takeover.lose_the_last_minutes();
    let served = Served::run(takeover.revenuecat.steadycat(database).arg("serve"));
    takeover.compare(&served, Stage::BeforeReconcile).assert_right();
    assert!(!takeover.compare(&served, Stage::AfterReconcile).wrong.is_empty(), "there is nothing to repair");

    let sandbox = &takeover.revenuecat.sandbox;
    sandbox.add_fault(Fault::UNAVAILABLE.at_rate(Chance::percent(5)));
    sandbox.add_fault(Fault::RateLimited { retry_after_seconds: 0 }.at_rate(Chance::percent(2)));
    sandbox.add_fault(Fault::Locked { backoff_ms: 5 }.at_rate(Chance::percent(2)));
    sandbox.add_fault(Fault::Slow { delay: Interval::millis(5) }.at_rate(Chance::percent(2)));
    assert!(takeover.reconcile(database).contains("are repaired"));
    takeover.compare(&served, Stage::AfterReconcile).assert_right();
    assert_rebuilds(database);
}

/// Access is meant to end with the period, give or take six hours. Here it lasts two days more.
#[test]
fn a_rule_broken_on_purpose_is_caught() {
    let database = TestDatabase::sqlite();
    let mut takeover = Takeover::prepare(&database, 0.0);
    let served = takeover.deliver(&database, "[access]\nrenewal_leeway = '2d'");
    assert!(!takeover.compare(&served, Stage::BeforeReconcile).wrong.is_empty());
}
