//! However late a payment's events are, the wallet ends as a simple model that hears of everything on time.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use steadycat_core::UserId;
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START, credits, refund_of};

on_both_databases!(late_events_end_in_the_balance_of_punctual_ones);

/// So large that no spend is refused, whatever has yet to arrive.
const RESERVE: i64 = 10_000;
const DAYS: i64 = 24;

/// One happens each day.
#[derive(Debug, Clone)]
enum Deed {
    Allowance {
        days: i64,
    },
    /// Of the allowance or the spend this many deeds ago, if that is one.
    Undo {
        ago: usize,
    },
    Spend {
        amount: i64,
    },
}

fn model(deeds: &[Deed]) -> i64 {
    // Each allowance's end and what is left of it, by the day that it began.
    let mut left: Vec<Option<(usize, i64)>> = vec![None; deeds.len()];
    let mut draws: Vec<Option<Vec<(usize, i64)>>> = vec![None; deeds.len()];
    let (mut refunded, mut balance) = (vec![false; deeds.len()], RESERVE);
    for (today, deed) in deeds.iter().enumerate() {
        match *deed {
            Deed::Allowance { days } => (left[today], balance) = (Some((today + days as usize, 50)), balance + 50),
            Deed::Spend { amount } => {
                let open = (0..today).filter(|&day| !refunded[day] && left[day].is_some_and(|(end, _)| today < end));
                let (mut owed, mut drawn) = (amount, Vec::new());
                for day in open.sorted_by_key(|&day| left[day].map(|(end, _)| end)) {
                    let rest = &mut left[day].as_mut().unwrap().1;
                    let taken = owed.min(*rest);
                    (*rest, owed) = (*rest - taken, owed - taken);
                    drawn.push((day, taken));
                }
                (draws[today], balance) = (Some(drawn), balance - amount);
            }
            Deed::Undo { ago } => {
                let day = today.saturating_sub(ago);
                refunded[day] = left[day].is_some();
                if let (Some(drawn), Deed::Spend { amount }) = (draws[day].take(), &deeds[day]) {
                    drawn.into_iter().for_each(|(day, taken)| left[day].as_mut().unwrap().1 += taken);
                    balance += amount;
                }
            }
        }
    }
    // By the end each allowance has been refunded or has expired.
    balance
        - left
            .iter()
            .zip(refunded)
            .filter_map(|(left, refunded)| left.map(|(_, rest)| if refunded { 50 } else { rest }))
            .sum::<i64>()
}

fn late_events_end_in_the_balance_of_punctual_ones(database: &TestDatabase) {
    let harness = Harness::with_config(database, credits());
    let deed = prop_oneof![
        (1..12_i64).prop_map(|days| Deed::Allowance { days }),
        (1..6_usize).prop_map(|ago| Deed::Undo { ago }),
        (1..70_i64).prop_map(|amount| Deed::Spend { amount }),
    ];
    // Each deed comes with how many days late its event is, and which of two ids, merged at some point, does it.
    let history = (prop::collection::vec((deed, 0..15_i64, any::<bool>()), 1..DAYS as usize), 0..40_i64);
    let config = Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let case = std::cell::Cell::new(0);

    let result = TestRunner::new(config).run(&history, |(history, merge_day)| {
        let number = case.replace(case.get() + 1);
        let users = ["A", "B"].map(|name| format!("{name}{number}"));
        harness.set_clock(START);
        users.iter().for_each(|user| drop(harness.adjust(user, "reserve", RESERVE / 2).unwrap()));
        let merge = Webhook::new("SUBSCRIBER_ALIAS", &format!("merge{number}"), &users[0], START)
            .with("aliases", users.to_vec());
        let (mut post, mut bought, mut spent) =
            (vec![(merge_day, merge)], vec![None; history.len()], vec![None; history.len()]);
        for today in 0..DAYS + 16 {
            let (now, index) = (START + today * DAY_MS, today as usize);
            harness.set_clock(now);
            if let Some((deed, delay, which)) = history.get(index) {
                let (user, id) = (&users[usize::from(*which)], format!("{number}-{today:02}"));
                match *deed {
                    Deed::Allowance { days } => {
                        let event =
                            Webhook::new("RENEWAL", &id, user, now).with("expiration_at_ms", now + days * DAY_MS);
                        let event = event.with("transaction_id", &*id).with("original_transaction_id", id);
                        post.push((today + delay, bought[index].insert(event).clone()));
                    }
                    Deed::Spend { amount } => {
                        spent[index] = Some((user, harness.adjust(user, &id, -amount).unwrap().id))
                    }
                    Deed::Undo { ago } => {
                        let day = index.saturating_sub(ago);
                        post.extend(bought[day].take().map(|event| (today + delay, refund_of(&event, now))));
                        if let Some((user, id)) = &spent[day] {
                            harness.wallets().reverse(&UserId::new(*user).unwrap(), id, None).unwrap().unwrap();
                        }
                    }
                }
            }
            if post.iter().any(|&(day, _)| day == today) {
                harness.deliver(post.iter().filter(|&&(day, _)| day == today).map(|(_, event)| event));
                harness.balance(&users[0]);
            }
        }
        let deeds = history.iter().map(|(deed, ..)| deed.clone()).collect_vec();
        prop_assert_eq!(harness.balance(&users[0]), model(&deeds));
        Ok(())
    });
    result.unwrap();
}
