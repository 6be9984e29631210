//! Runs each history of `cases.txt` in every order, with duplicates. That file explains its format.

use itertools::Itertools;
use serde_json::Value;
use steadycat_core::{Environment, Policy, UserId};
use steadycat_engine::{CustomerView, Receipt, Repair};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START};

on_both_databases!(every_case_holds_in_every_order);

fn every_case_holds_in_every_order(database: &TestDatabase) {
    let cases = include_str!("cases.txt").split("\n== ").skip(1).map(Case::parse).collect_vec();
    assert!(cases.len() > 40);
    let trials = cases
        .iter()
        .flat_map(|case| (0..case.events.len()).permutations(case.events.len()).map(move |order| (case, order)));
    let trials = trials
        .enumerate()
        .map(|(number, (case, order))| Trial { case, order, suffix: format!("~{number}") })
        .collect_vec();
    let sandbox_testers = trials.iter().map(|trial| UserId::new(trial.id("Tester")).unwrap()).collect();
    let harness = Harness::with_policy(database, Policy { sandbox_testers, ..Policy::default() });

    // The trials run side by side. Each round delivers the next event of each, and an earlier one again.
    harness.set_clock(START + 800 * DAY_MS);
    for round in 0..cases.iter().map(|case| case.events.len()).max().unwrap() {
        let next = trials.iter().filter_map(|trial| trial.webhook(round)).collect_vec();
        assert!(harness.deliver(&next).iter().all(|&receipt| receipt == Receipt::Accepted));
        let again = trials.iter().filter_map(|trial| trial.webhook(round / 2)).collect_vec();
        assert!(harness.deliver(&again).iter().all(|&receipt| receipt == Receipt::Duplicate));
    }
    let wrong = trials.iter().filter_map(|trial| Some((trial.case.name, trial.check(&harness).err()?)));
    let wrong = wrong.unique_by(|(name, _)| *name).map(|(name, error)| format!("{name}: {error}")).join("\n");
    assert!(wrong.is_empty(), "{wrong}");
    harness.set_clock(START + 800 * DAY_MS);
    assert_eq!(harness.upkeep().rebuild(Repair::No, |_, _| {}).unwrap().examples, []);
}

struct Case {
    name: &'static str,
    events: Vec<&'static str>,
    expectations: Vec<&'static str>,
}

impl Case {
    fn parse(text: &'static str) -> Self {
        let mut lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let name = lines.next().unwrap();
        let (expectations, events): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("=> "));
        assert!(!expectations.is_empty(), "{name} expects nothing");
        Self { name, events, expectations }
    }
}

/// One order of one case, with ids of its own.
struct Trial<'a> {
    case: &'a Case,
    order: Vec<usize>,
    suffix: String,
}

impl Trial<'_> {
    fn id(&self, name: &str) -> String {
        format!("{name}{}", self.suffix)
    }

    fn ids(&self, names: &str) -> Vec<String> {
        names.split(',').map(|name| self.id(name)).collect()
    }

    fn webhook(&self, position: usize) -> Option<Webhook> {
        let index = *self.order.get(position)?;
        let mut words = self.case.events[index].split_whitespace();
        let (at, event_type) = (time(words.next()?), words.next()?);
        let (id, user) = (self.id(&format!("event{index}")), self.id("A"));
        let mut webhook = match event_type {
            "TRANSFER" => Webhook::transfer(&id, "", "", at),
            _ => Webhook::new(event_type, &id, &user, at).with("original_transaction_id", self.id("1")),
        };
        for word in words {
            webhook = match word.split_once('=') {
                None => {
                    let (start, end) = word.split_once("..").expect(word);
                    webhook
                        .with("purchased_at_ms", time(start))
                        .with("expiration_at_ms", (!end.is_empty()).then(|| time(end)))
                }
                Some((field, "")) => webhook.without(field),
                Some(("user", names)) => {
                    let ids = self.ids(names);
                    webhook.with("app_user_id", &*ids[0]).with("original_app_user_id", &*ids[0]).with("aliases", ids)
                }
                Some((field @ ("from" | "to"), names)) => {
                    webhook.with(&format!("transferred_{field}"), self.ids(names))
                }
                Some((field @ ("redeemed_from" | "redeemed_by"), names)) => webhook.with(field, self.ids(names)),
                Some(("purchase", name)) => webhook.with("original_transaction_id", self.id(name)),
                Some(("grace", end)) => webhook.with("grace_period_expiration_at_ms", time(end)),
                Some(("grants", keys)) => webhook.with("entitlement_ids", keys.split(',').collect_vec()),
                Some((field, value)) => {
                    webhook.with(field, serde_json::from_str::<Value>(value).unwrap_or(value.into()))
                }
            };
        }
        Some(webhook)
    }

    fn check(&self, harness: &Harness) -> Result<(), String> {
        for line in &self.case.expectations {
            let (subject, expected) = line.split_once(": ").expect(line);
            let words = subject.split_whitespace().collect_vec();
            harness.set_clock(START.max(time(words[1])));
            let environment = words.get(3).map_or(Environment::Production, |name| name.parse().unwrap());
            let view = harness.view_of(&self.id(words[2]), environment);
            let actual = match expected.split_once(' ') {
                Some(("aliases", _)) => {
                    format!("aliases {}", view.iter().flat_map(|view| view.customer.identity.aliases()).format(","))
                }
                Some(("will_renew", _)) => {
                    format!("will_renew {}", view.unwrap().holdings.subscriptions[0].standing.will_renew())
                }
                _ => view.map_or("unknown".into(), |view| entitlements(&view)),
            };
            let actual = actual.replace(&self.suffix, "");
            if actual != expected {
                return Err(format!("in order {:?}, wanted `{line}` and got `{actual}`", self.order));
            }
        }
        Ok(())
    }
}

fn entitlements(view: &CustomerView) -> String {
    let each = view.holdings.entitlements.iter().map(|(name, decision)| {
        let access = decision.access;
        let end = access.expires_at.map_or("never".into(), |end| offset(end.millis()));
        format!("{name} {} {end} {}", if access.active { "until" } else { "ended" }, access.reason)
    });
    Some(each.collect_vec().join("; ")).filter(|text| !text.is_empty()).unwrap_or("nothing".into())
}

const UNITS: [(&str, i64); 4] = [("d", DAY_MS), ("h", 3_600_000), ("m", 60_000), ("ms", 1)];

/// `30d+6h` as milliseconds since the epoch.
fn time(text: &str) -> i64 {
    let part = |part: &str| {
        let (count, unit) = part.split_at(part.find(char::is_alphabetic).expect(part));
        count.parse::<i64>().expect(part) * UNITS.iter().find(|(name, _)| *name == unit).expect(part).1
    };
    START + text.split('+').map(part).sum::<i64>()
}

fn offset(millis: i64) -> String {
    let mut rest = millis - START;
    let parts = UNITS.iter().filter_map(|(name, size)| {
        let count = rest / size;
        rest %= size;
        (count != 0 || *name == "d").then(|| format!("{count}{name}"))
    });
    parts.collect_vec().join("+")
}
