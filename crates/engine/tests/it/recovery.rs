//! Each history gives the same cases and the same revenue in every order, and a case tells what comes next.

use std::time::Duration;

use itertools::Itertools;
use steadycat_core::{Campaign, CaseKind, Channel, Environment, Step, UserId};
use steadycat_engine::{AppContact, Config};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START, id, later, purchase, refund_of};

on_both_databases!(each_history_gives_its_cases_in_every_order);

fn day(day: i64) -> i64 {
    START + day * DAY_MS
}

/// A history, a day, and A's cases on that day. `%` stands for the trial's number.
fn histories() -> Vec<(Vec<Webhook>, i64, &'static str)> {
    let bought = purchase("%bought", "%A");
    let cancel = |of: &Webhook, at, reason| later(of, "CANCELLATION", at).with("cancel_reason", reason);
    let expire = |of: &Webhook, at, reason| later(of, "EXPIRATION", at).with("expiration_reason", reason);
    let renewal = |at| Webhook::new("RENEWAL", &format!("%renewal{at}"), "%A", day(at));
    let elsewhere = |at| {
        purchase("%web", "%A")
            .with("store", "STRIPE")
            .with("purchased_at_ms", day(at))
            .with("event_timestamp_ms", day(at))
            .with("expiration_at_ms", day(at + 30))
    };
    let (issue, unpaid) = (later(&bought, "BILLING_ISSUE", day(30)), cancel(&bought, day(30), "BILLING_ERROR"));
    let (grace, lapse) =
        (issue.clone().with("grace_period_expiration_at_ms", day(37)), expire(&bought, day(30), "BILLING_ERROR"));
    let (quit, stripe) =
        (cancel(&bought, day(5), "UNSUBSCRIBE"), |event: &Webhook| event.clone().with("store", "STRIPE"));
    let consent = |what, at| later(&bought, &format!("PRICE_INCREASE_CONSENT_{what}"), day(at));
    let lifetime =
        purchase("%life", "%A").with("original_transaction_id", "%life").with("expiration_at_ms", None::<i64>);
    let trial = bought.clone().with("period_type", "TRIAL").with("price", 0);
    vec![
        (vec![bought.clone(), issue.clone(), unpaid.clone(), lapse.clone()], 31, "billing_issue lapsed open lapsed"),
        (vec![grace.clone(), unpaid.clone()], 33, "billing_issue at_risk open opened"),
        (vec![grace.clone(), unpaid.clone()], 38, "billing_issue lapsed open lapsed"),
        (vec![grace.clone(), unpaid.clone()], 98, "billing_issue lapsed lost window_ended"),
        (
            vec![bought.clone(), grace.clone(), unpaid.clone(), renewal(32)],
            40,
            "billing_issue at_risk recovered paid 9.99",
        ),
        (
            vec![issue.clone(), lapse.clone(), renewal(35), refund_of(&renewal(35), day(36)).with("price", -4)],
            40,
            "billing_issue lapsed recovered paid 5.99",
        ),
        (vec![issue.clone(), lapse.clone(), renewal(100)], 101, "billing_issue lapsed lost window_ended"),
        (
            vec![issue.clone(), renewal(31), later(&renewal(365), "BILLING_ISSUE", day(395))],
            396,
            "billing_issue lapsed recovered paid 9.99; billing_issue lapsed open lapsed",
        ),
        (
            vec![grace.clone(), elsewhere(33), expire(&bought, day(37), "BILLING_ERROR")],
            40,
            "billing_issue at_risk recovered paid 9.99",
        ),
        (vec![stripe(&issue), stripe(&renewal(31)).with("price", 0)], 32, "billing_issue at_risk open opened"),
        (vec![bought.clone(), renewal(30), expire(&bought, day(31), "BILLING_ERROR")], 32, ""),
        (
            vec![grace.clone(), cancel(&bought, day(32), "UNSUBSCRIBE")],
            33,
            "billing_issue at_risk closed rerouted; cancelled at_risk open opened",
        ),
        (vec![bought.clone(), quit.clone()], 6, "cancelled at_risk open opened"),
        (vec![quit.clone(), expire(&bought, day(30), "UNSUBSCRIBE")], 31, "cancelled lapsed open lapsed"),
        (vec![expire(&bought, day(30), "UNSUBSCRIBE")], 31, "cancelled lapsed open lapsed"),
        (vec![quit.clone(), later(&bought, "UNCANCELLATION", day(6))], 7, "cancelled at_risk recovered uncancelled"),
        (
            vec![quit.clone(), later(&bought, "UNCANCELLATION", day(6)), cancel(&bought, day(7), "UNSUBSCRIBE")],
            8,
            "cancelled at_risk open opened",
        ),
        (vec![trial.clone(), cancel(&trial, day(2), "UNSUBSCRIBE")], 3, "trial_cancelled at_risk open opened"),
        (vec![quit.clone(), refund_of(&bought, day(6))], 7, "cancelled at_risk closed refunded"),
        (vec![bought.clone(), refund_of(&bought, day(4)), quit.clone()], 7, ""),
        (
            vec![quit.clone(), later(&bought, "PRODUCT_CHANGE", day(6)), expire(&bought, day(30), "UNSUBSCRIBE")],
            31,
            "cancelled at_risk closed product_changed",
        ),
        (
            vec![bought.clone(), quit.clone(), Webhook::transfer("%t", "%A", "%B", day(6))],
            7,
            "cancelled at_risk closed transferred",
        ),
        (
            vec![lifetime.clone(), grace.clone().with("entitlement_ids", vec!["pro", "gold"])],
            33,
            "billing_issue at_risk open opened",
        ),
        (
            vec![
                expire(&bought, day(30), "UNSUBSCRIBE"),
                expire(&elsewhere(35), day(65), "UNSUBSCRIBE"),
                renewal(70).with("original_transaction_id", "%annual").with("price", 79.99),
            ],
            71,
            "cancelled lapsed closed other_access; cancelled lapsed recovered paid 79.99",
        ),
        (
            vec![
                bought.clone().with("store", "PLAY_STORE"),
                cancel(&bought, START + 4000, "BILLING_ERROR").with("store", "PLAY_STORE"),
            ],
            1,
            "",
        ),
        (vec![lifetime, quit.clone()], 31, "cancelled at_risk closed other_access"),
        (vec![later(&bought, "SUBSCRIPTION_PAUSED", day(5)), expire(&bought, day(30), "SUBSCRIPTION_PAUSED")], 31, ""),
        (
            vec![
                quit.clone().with("is_family_share", true),
                quit.clone().with("id", "%promo").with("store", "PROMOTIONAL"),
            ],
            6,
            "",
        ),
        (
            vec![
                cancel(&bought, day(5), "DEVELOPER_INITIATED"),
                quit.clone().with("environment", "SANDBOX").with("id", "%s"),
            ],
            6,
            "",
        ),
        (vec![bought.clone(), consent("REQUIRED", 5)], 6, "price_consent at_risk open opened"),
        (
            vec![bought.clone(), consent("REQUIRED", 5), consent("APPROVED", 6)],
            7,
            "price_consent at_risk recovered consent_given",
        ),
        (
            vec![bought.clone(), consent("REQUIRED", 5), cancel(&bought, day(29), "PRICE_INCREASE")],
            31,
            "price_consent lapsed open lapsed",
        ),
    ]
}

fn each_history_gives_its_cases_in_every_order(database: &TestDatabase) {
    let harness = Harness::new(database);
    let (mut trial, mut wrong) = (0, Vec::new());
    for (number, (events, today, expected)) in histories().into_iter().enumerate() {
        harness.set_clock(day(today));
        for order in events.iter().permutations(events.len()) {
            trial += 1;
            let order = order.iter().map(|event| event.numbered(trial)).collect_vec();
            order.iter().for_each(|event| drop(harness.deliver([event, &order[0]])));

            let cases =
                harness.recovery().cases(&UserId::new(format!("{trial}-A")).unwrap(), Environment::Production).unwrap();
            let mut described = cases.iter().map(|record| &record.case).map(|case| {
                let revenue = Some(case.recovered_usd_micros)
                    .filter(|&micros| micros != 0)
                    .map(|micros| format!(" {}", micros as f64 / 1e6));
                format!(
                    "{} {} {} {}{}",
                    case.kind,
                    case.stage,
                    case.status(),
                    case.last_transition().reason,
                    revenue.unwrap_or_default()
                )
            });
            wrong.extend(
                Some(described.join("; "))
                    .filter(|found| found != expected)
                    .map(|found| format!("history {number}: wanted `{expected}`, got `{found}`")),
            );
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.iter().unique().join("\n"));
}

#[test]
fn a_step_that_will_be_win_back_comes_next_only_with_consent() {
    let (database, mut config) = (TestDatabase::sqlite(), Config::default());
    let step = |days: u64, channel| Step::new(Duration::from_hours(24 * days), channel);
    let campaign = Campaign::new(0.0, vec![step(40, Channel::Email), step(50, Channel::InApp)]);
    config.recovery.campaigns.insert(CaseKind::Cancelled, campaign);
    let (harness, bought) = (Harness::with_config(&database, config), purchase("e1", "A"));
    harness.deliver([&bought, &later(&bought, "CANCELLATION", START).with("cancel_reason", "UNSUBSCRIBE")]);

    let next = || harness.recovery().cases(&id("A"), Environment::Production).unwrap().remove(0).next.unwrap();
    assert_eq!(next().channel, Channel::InApp);
    let consenting = AppContact { marketing_consent: Some(true), ..AppContact::default() };
    harness.recovery().set_contact(&id("A"), consenting).unwrap();
    assert_eq!((next().channel, next().template.as_str()), (Channel::Email, "cancelled.lapsed"));
}
