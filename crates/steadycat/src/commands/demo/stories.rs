//! Ordinary histories that hand-written handlers get wrong.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use steadycat_sandbox::{Action, Clock, Decline, Interval, Target, World};

pub struct Story {
    pub customer: &'static str,
    pub summary: &'static str,
    pub world: World,
}

/// Each story starts some days ago, has a day between its actions, and runs on until now.
pub fn play() -> Result<Vec<Story>> {
    let monthly = || Action::purchase("pro_monthly");
    let (expire, refund) = (|| Action::Expire(Target::LATEST), Action::Refund(Target::LATEST));
    let fail = Action::FailBilling(Decline { grace: Some(Interval::days(16)), ..Decline::default() });
    let upgrade =
        Action::ChangeProduct { to: "premium_monthly".into(), timing: None, mode: None, target: Target::LATEST };
    let restore =
        Action::Restore { from: "old-phone".into(), store: Default::default(), environment: Default::default() };
    let plots = [
        ("came-back", "lapsed, then subscribed again", 35, vec![monthly(), expire(), monthly()]),
        ("loyal", "renewed three times", 100, vec![monthly()]),
        ("in-grace", "card declined, 16 days of grace", 35, vec![monthly(), fail]),
        ("refunded", "bought a year, got a refund", 9, vec![Action::purchase("pro_annual"), refund]),
        ("upgraded", "changed to a higher tier", 9, vec![monthly(), upgrade]),
        ("for-life", "monthly ran out, bought lifetime", 40, vec![monthly(), expire(), Action::purchase("lifetime")]),
        ("new-phone", "restored another account's purchase", 9, vec![restore]),
        ("churned", "cancelled and left", 40, vec![monthly(), expire()]),
    ];
    let play = |(seed, (customer, summary, days_ago, actions)): (u64, (_, _, u64, Vec<Action>))| {
        // Far from the history's seed, which would give the same event ids.
        let mut world = World::new(u64::MAX - seed, Clock::frozen_ago(Interval::days(days_ago)));
        for action in &actions {
            if let Action::Restore { from, .. } = action {
                world.apply(from, &monthly())?;
                world.advance(Interval::days(1));
            }
            world.apply(customer, action)?;
            world.advance(Interval::days(1));
        }
        world.advance_to(Timestamp::now());
        Ok(Story { customer, summary, world })
    };
    (1..).zip(plots).map(play).collect()
}

/// What a handler concludes if it keeps the expiry of whichever event about the user arrived last.
pub fn last_write_wins(arrivals: &[Value], user: &str) -> bool {
    let last = arrivals.iter().map(|body| &body["event"]).rfind(|event| event["app_user_id"] == user);
    last.is_some_and(|event| {
        event["expiration_at_ms"].as_i64().is_none_or(|end| end > Timestamp::now().as_millisecond())
    })
}
