//! Simulated traffic, on a clock that the test moves.

use rand::prelude::*;
use steadycat_core::{Environment, Time};
use steadycat_engine::{Alert, AlertKind, Counts, Series};
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::harness::{Harness, START, purchase};

on_both_databases!(each_trouble_fires_once_and_resolves, two_replicas_send_each_notice_once_and_in_order);

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

impl Harness {
    /// Such as `+queue_stuck` for an alert that fires, and `-queue_stuck` for one that resolves.
    pub fn changes_at(&self, millis: i64) -> String {
        self.set_clock(millis);
        self.index_all();
        while self.jobs().follow_clock().unwrap() {}
        let change = |alert: Alert| format!("{}{}", if alert.resolved_at.is_some() { '-' } else { '+' }, alert.kind);
        self.upkeep().check_alerts(&["slack"]).unwrap().into_iter().map(change).collect()
    }

    fn count(&self, series: Series, label: &str, times: usize) {
        let mut counts = Counts::default();
        (0..times).for_each(|_| counts.count(series, self.now(), label));
        self.add_counts(&counts).unwrap();
    }
}

/// How many arrive in a minute, at random. Nights are `1 / night` as busy, and weekends half.
fn arrivals(dice: &mut StdRng, at: i64, per_minute: f64, night: f64) -> usize {
    let (hour, weekday) = (at / HOUR_MS % 24, (at / DAY_MS + 3) % 7);
    let rate = per_minute / if hour < 7 { night } else { 1.0 } / if weekday >= 5 { 2.0 } else { 1.0 };
    (0..100).filter(|_| dice.random_bool(rate / 100.0)).count()
}

#[test]
fn a_stall_on_a_busy_app_is_caught_within_15_minutes_and_its_nights_raise_nothing() {
    let (database, mut dice) = (TestDatabase::sqlite(), StdRng::seed_from_u64(1));
    let (harness, mut past) = (Harness::new(&database), Counts::default());
    for at in (START - 28 * DAY_MS..START).step_by(MINUTE_MS as usize) {
        for _ in 0..arrivals(&mut dice, at, 5.0, 20.0) {
            past.count(Series::Arrivals(Environment::Production), Time::from_millis(at), "");
        }
    }
    harness.add_counts(&past).unwrap();
    let mut live = |minute: i64, stalled: bool| {
        let at = START + minute * MINUTE_MS;
        harness.set_clock(at);
        let event = |number| Webhook::new("INITIAL_PURCHASE", &format!("{at}-{number}"), &format!("{at}-{number}"), at);
        let count = if stalled { 0 } else { arrivals(&mut dice, at, 5.0, 20.0) };
        harness.deliver(&(0..count).map(event).collect::<Vec<_>>());
        Some((minute, harness.changes_at(at))).filter(|(_, changes)| !changes.is_empty())
    };
    // From a Tuesday evening, through the night and into the morning; then nothing until the next night is under way.
    let (stall, repair) = (12 * 60, 29 * 60);
    let changes: Vec<_> = (0..repair).filter_map(|minute| live(minute, minute >= stall)).collect();
    let [(minute, change)] = &changes[..] else { panic!("{changes:?}") };
    println!("caught after {} minutes", minute - stall + 1);
    assert!(change == "+volume_dropped" && (stall..stall + 15).contains(minute), "{changes:?}");
    let after: Vec<_> = (repair..repair + 12 * 60).filter_map(|minute| live(minute, false)).map(|it| it.1).collect();
    assert_eq!(after, ["-volume_dropped"]);
}

#[test]
fn thirty_quiet_but_healthy_days_of_a_small_app_raise_nothing_and_its_silent_renewals_do() {
    let (database, mut dice) = (TestDatabase::sqlite(), StdRng::seed_from_u64(2));
    let harness = Harness::new(&database);
    // About four purchases a day and none at night. Each renews weekly, and is announced up to an hour late.
    let (mut renewals, mut delivered) = (Vec::<(i64, String)>::new(), 0);
    for at in (START..START + 30 * DAY_MS).step_by(10 * MINUTE_MS as usize) {
        let late = dice.random_range(0..HOUR_MS);
        let mut due: Vec<_> =
            renewals.extract_if(.., |(start, _)| *start + late <= at).map(|it| ("RENEWAL", it)).collect();
        let buyers = 0..arrivals(&mut dice, at, 0.045, f64::INFINITY);
        due.extend(buyers.map(|number| ("INITIAL_PURCHASE", (at, format!("{at}-{number}")))));
        harness.set_clock(at);
        for (event_type, (start, user)) in due {
            let event = Webhook::new(event_type, &format!("{user}-{start}"), &user, start);
            delivered += harness.deliver([&event.with("expiration_at_ms", start + 7 * DAY_MS)]).len();
            renewals.push((start + 7 * DAY_MS, user));
        }
        assert_eq!(harness.changes_at(at), "", "after {} hours", (at - START) / HOUR_MS);
    }
    println!("{delivered} events");
    assert!((150..600).contains(&delivered), "{delivered}");
    let changes = (1..=48).map(|hour| harness.changes_at(START + 30 * DAY_MS + hour * HOUR_MS));
    assert_eq!(changes.collect::<String>(), "+volume_dropped");
    assert!(harness.upkeep().alerts().unwrap().firing[0].evidence.contains("renewals"));
}

fn each_trouble_fires_once_and_resolves(database: &TestDatabase) {
    let harness = Harness::new(database);
    let after = |minutes: i64| harness.changes_at(harness.now().millis() + minutes * MINUTE_MS);

    harness.store([&purchase("held up", "A")]);
    assert_eq!([1, 1, 1].map(after), ["", "+queue_stuck", ""]);
    harness.apply_pending().unwrap();
    assert_eq!(after(1), "-queue_stuck");

    harness.deliver(&[0, 1, 2, 3, 4].map(|number| purchase(&format!("bad{number}"), "A").without("purchased_at_ms")));
    assert_eq!([1, 30, 31].map(after), ["+events_failing", "", "-events_failing"]);

    harness.count(Series::Inauthentic, "", 2);
    assert_eq!(after(10), "");
    harness.count(Series::Inauthentic, "", 1);
    assert_eq!([0, 3000].map(after), ["+webhooks_rejected", ""]);
    harness.count(Series::Authentic, "", 1);
    assert_eq!(after(0), "-webhooks_rejected");

    harness.upkeep().note_key_health(Some(Time::from_millis(START)), Some(harness.now())).unwrap();
    assert_eq!(after(1), "+revenuecat_key_rejected");
    harness.upkeep().note_key_health(Some(harness.now()), None).unwrap();
    assert_eq!(after(1), "-revenuecat_key_rejected");

    harness.count(Series::Rejections, "wrong-key", 30);
    assert_eq!([1, 15].map(after), ["+api_key_rejected", "-api_key_rejected"]);
    harness.count(Series::Drift, "", 10);
    assert_eq!([1, 60].map(after), ["+drift_rising", "-drift_rising"]);

    harness.count(Series::Messages, "email/retrying", 3);
    assert_eq!([1, 600].map(after), ["+email_failing", ""]);
    harness.count(Series::Messages, "email/sent", 1);
    assert_eq!(after(0), "-email_failing");
}

fn two_replicas_send_each_notice_once_and_in_order(database: &TestDatabase) {
    let replicas = [Harness::new(database), Harness::new(database)];
    replicas[0].store([&purchase("held up", "A")]);
    let check = |minutes| replicas.each_ref().map(|replica| replica.changes_at(START + minutes * MINUTE_MS));
    assert_eq!(check(3), ["+queue_stuck", ""]);
    let [lost, none] = replicas.each_ref().map(|replica| replica.upkeep().claim_alert_notices().unwrap());
    assert_eq!((lost[0].alert.kind, none), (AlertKind::QueueStuck, vec![]));

    replicas[1].apply_pending().unwrap();
    assert_eq!(check(5), ["-queue_stuck", ""]);
    let mut sent = Vec::new();
    while let [notice] = &replicas[1].upkeep().claim_alert_notices().unwrap()[..] {
        replicas[1].upkeep().settle_alert_notice(notice).unwrap();
        sent.push(notice.id());
    }
    assert_eq!(sent, [lost[0].id(), lost[0].id().replace("firing", "resolved")]);
}
