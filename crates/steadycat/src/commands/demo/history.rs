//! Months of a simulated app, played through the real engine on a clock that is set back.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;
use rand::prelude::*;
use steadycat_core::{Environment, MessageStatus, SendResult, Time};
use steadycat_engine::{Clock, Counts, Delivery, Engine, Reviewed, Series, Source};
use steadycat_sandbox::{Action, Chance, DeliveryPlan, Interval, Lifecycles, Population, Target, World};
use steadycat_server::settings::Settings;

const DAYS: u64 = 120;
const PEOPLE: usize = 1100;
/// Of the simulated customers who get a message, the share who act on it.
const ACT_ON_MESSAGE: f64 = 0.35;
/// One event in this many lacks a field, so that there are failures to look at.
const MALFORMED_EVERY: u32 = 900;
/// One in this many of the last day's events is lost, so that there is drift to find.
const LOST_EVERY: u32 = 25;

pub struct History {
    pub world: World,
    /// Customers who have had a webhook lost.
    pub drifted: Vec<String>,
}

/// It blocks, and ends at the present.
pub fn play(settings: &Settings, seed: u64) -> Result<History> {
    let mut world = World::new(seed, steadycat_sandbox::Clock::frozen_ago(Interval::days(DAYS)));
    let population =
        Population { arrivals_over: Interval::days(DAYS), longest_pause: Interval::days(24), ..Population::of(PEOPLE) };
    let mut lifecycles = Lifecycles::new(&world, population);
    // The clock runs, so the latencies that are recorded are real.
    let behind = Arc::new(AtomicI64::new(0));
    let clock = Clock::new({
        let behind = behind.clone();
        move || Time::from_millis(Timestamp::now().as_millisecond() - behind.load(Relaxed))
    });
    let set_clock = |to: Timestamp| behind.store(Timestamp::now().as_millisecond() - to.as_millisecond(), Relaxed);
    set_clock(world.now());
    let mut settings = settings.clone();
    settings.engine.reread_every = None;
    let engine = steadycat_server::open_engine(&settings, clock)?;
    engine.upkeep().adopt_settings()?;

    let mut player = Player { engine, settings, dice: StdRng::seed_from_u64(seed), delivered: 0, drifted: Vec::new() };
    // Days end half a day from now, or their batches would look like what is usual at this hour.
    let steps = [vec![12], vec![24; DAYS as usize - 5], vec![8; 9], vec![1; 36]].concat();
    for (left, hours) in (0..steps.len()).rev().zip(steps) {
        lifecycles.run(&mut world, Interval::minutes(60 * hours));
        set_clock(world.now());
        player.deliver(&world, left < 24)?;
        player.send_messages(&mut world)?;
        match left {
            20 => player.check_alerts_after(Series::Inauthentic)?,
            19 => player.check_alerts_after(Series::Authentic)?,
            _ => {}
        }
    }
    while player.engine.jobs().follow_clock()? | player.engine.upkeep().index_events()? {}
    player.deliver(&world, false)?;
    Ok(History { world, drifted: player.drifted.into_iter().unique().collect() })
}

struct Player {
    engine: Engine,
    settings: Settings,
    dice: StdRng,
    delivered: usize,
    drifted: Vec<String>,
}

impl Player {
    fn deliver(&mut self, world: &World, lossy: bool) -> Result<()> {
        let events = &world.events()[std::mem::replace(&mut self.delivered, world.events().len())..];
        let plan = DeliveryPlan { reorder: true, duplicate: Chance::percent(3), ..DeliveryPlan::default() };
        let mut bodies = Vec::new();
        for delivery in plan.schedule(events, self.dice.random()) {
            let mut body = delivery.event.json();
            if lossy && self.dice.random_ratio(1, LOST_EVERY) {
                self.drifted.extend(body["event"]["app_user_id"].as_str().map(String::from));
                continue;
            }
            if self.dice.random_ratio(1, MALFORMED_EVERY) {
                body["event"]["purchased_at_ms"].take();
            }
            bodies.push(body.to_string());
        }
        let parse = |body: String| Delivery::parse(body, Source::Webhook, self.engine.now());
        self.engine.receive(&bodies.into_iter().map(parse).collect::<Result<Vec<_>, _>>()?)?;
        Ok(self.engine.apply_pending()?)
    }

    /// Nothing leaves the process: each message is only recorded as accepted.
    fn send_messages(&mut self, world: &mut World) -> Result<()> {
        let started = self.engine.now();
        while let Reviewed { customers: 1.., dispatches, .. } =
            self.engine.recovery().review_due(&*self.settings.messenger)?
        {
            dispatches
                .iter()
                .try_for_each(|dispatch| self.engine.recovery().record_sent(dispatch, &SendResult::Accepted))?;
        }
        let latest = self.engine.recovery().latest_messages(Environment::Production, 100)?.into_iter();
        let sent = latest.filter(|it| it.message.at >= started && it.message.status == MessageStatus::Sent);
        for customer in sent.map(|it| it.customer).sorted().filter(|_| self.dice.random_bool(ACT_ON_MESSAGE)) {
            // The world refuses what is not possible for them.
            for remedy in [Action::Recover(Target::LATEST), Action::Uncancel(Target::LATEST)] {
                world.apply(&customer, &remedy).ok();
            }
        }
        Ok(())
    }

    /// An hour with a wrong secret leaves an alert to look at.
    fn check_alerts_after(&self, webhooks: Series) -> Result<()> {
        let mut counts = Counts::default();
        (0..5).for_each(|_| counts.count(webhooks, self.engine.now(), ""));
        self.engine.add_counts(&counts)?;
        Ok(self.engine.upkeep().check_alerts(&[]).map(drop)?)
    }
}
